"""Error against size for POD, a trained shallow network and the deep model, on one moving front.

    python examples/error_against_size.py docs/images/error_against_size.png [--small]

Size is the count of stored numbers. The error is the largest L² error in x over 200 values of
(t, m), against the front's exact path. The shallow networks need PyTorch.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import brentq

from netwright import rom

SMALL = "--small" in sys.argv
BOX = {"x": (0, 1), "t": (0, 0.7), "m": (-0.5, 0.5)}
X = (np.arange(1024) + 0.5) / 1024
random = np.random.default_rng(0)


def front(t, m):
    """Where the jump is, for the speed 1 + m·sin(2πx)."""
    root = np.sqrt(1 - m * m)
    phase = np.arctan((np.tan(0.1 * np.pi) + m) / root) + np.pi * root * t
    return np.arctan(root * np.tan(phase) - m) / np.pi + np.round(phase / np.pi)


def parameters(count):
    return random.uniform([0, -0.5], [0.7, 0.5], (count, 2))


def steps(params):
    return 1.0 * (front(*params.T)[:, None] > X)


TESTS = parameters(200)


def largest(predicted):
    return np.sqrt(((predicted - steps(TESTS)) ** 2).mean(1)).max()


def pod():
    """With the best coefficients for each test, which no real model has."""
    modes = np.linalg.svd(steps(parameters(2000)), full_matrices=False).Vh
    return [
        (k * len(X), largest(steps(TESTS) @ modes[:k].T @ modes[:k])) for k in 2 ** np.arange(9)
    ]


def shallow(width):
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)
    network, count = torch.nn.Sequential(*layers), 50 if SMALL else 12_000

    def answer(points):
        scaled = (points - [0.5, 0.35, 0]) / [0.5, 0.35, 0.5]
        return network(torch.tensor(scaled, dtype=torch.float32))[..., 0]

    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.3 / width**0.5, total_steps=count)
    for _ in range(count):
        params, x = parameters(512), random.random(512)
        truth = torch.tensor(x < front(*params.T), dtype=torch.float32)
        optimiser.zero_grad()
        ((answer(np.column_stack([x, params])) - truth) ** 2).mean().backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        predicted = [answer(np.column_stack([X, np.tile(row, (len(X), 1))])) for row in TESTS]
    return 5 * width + 1, largest(np.array(predicted))


def deep(tol):
    """A front that is off by δ costs √δ, which no grid would show."""
    model = rom.build("step(0.1-x)", BOX, tol, speed="1+m*sin(2*pi*x)")
    places = [brentq(lambda x, p=p: model(p, x) - 0.5, 0, 1, xtol=1e-15) for p in TESTS]
    return model.numbers, np.sqrt(np.abs(places - front(*TESTS.T)).max())


figure = Figure((6.4, 4.4), layout="constrained")
axes = figure.add_subplot()
curves = {
    "POD, 1 to 256 modes": pod(),
    "one hidden layer, trained": [shallow(w) for w in ((4, 16) if SMALL else (4, 16, 64, 256))],
    "deep reduced model": [deep(10.0**-k) for k in ((1, 2) if SMALL else (0.5, 1, 2, 3, 4, 5))],
}
for (label, points), marker in zip(curves.items(), "s^o", strict=True):
    axes.loglog(*np.transpose(points), f"{marker}-", label=label)
    print(label, *(f"{size}: {error:.1e}" for size, error in points), sep="\n  ")
axes.set(xlabel="numbers stored", ylabel="largest L² error in x, estimated")
axes.set_title("A step carried at the speed 1 + m·sin(2πx)")
axes.grid(alpha=0.3)
axes.legend()
figure.savefig(sys.argv[1], dpi=120)
