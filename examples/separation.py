"""Trained shallow networks against the lower bound of each family.

    python examples/separation.py docs/images/separation.png [--small]

Each network has one hidden layer. Adam trains it on points of the family's measure, least squares
refit its output layer, and its error is measured on fresh points. Training needs PyTorch.
"""

import math
import sys

import numpy as np
import torch
from matplotlib.figure import Figure

from netwright.separation import separate

SMALL = "--small" in sys.argv
DIMS = {"oscillatory": 14, "inner-product": 9, "radial": 6, "sawtooth": 6}
# With fewer units the bounds come closer to the targets' norms than the sample can resolve.
SIZES = (8, 12) if SMALL else (16, 32, 64, 256, 1024)
STEPS, POINTS = (30, 4000) if SMALL else (2000, 60_000)


def trained_error(target, units):
    """The error of a trained network on fresh points, and its standard error."""
    torch.manual_seed(0)
    points = target.sample(2 * POINTS)
    x, y = torch.tensor(points).float(), torch.tensor(target(points)).float()
    # The radial measure has no variance, so one ReLU alone would make the error infinite.
    activation = torch.nn.Tanh() if target.family == "radial" else torch.nn.ReLU()
    first, last = torch.nn.Linear(target.inputs, units), torch.nn.Linear(units, y.shape[1])
    with torch.no_grad():  # every unit starts with its bend among the data
        first.weight.div_(x.abs().median())
        first.bias.copy_(-(first.weight * x[:units]).sum(axis=1))
        last.weight.zero_()
    model = torch.nn.Sequential(first, activation, last)
    adam = torch.optim.Adam(model.parameters())
    for step in range(STEPS):
        adam.param_groups[0]["lr"] = 0.1 / math.sqrt(units) * 0.01 ** (step / STEPS)
        batch = torch.randint(POINTS, (256,))
        adam.zero_grad()
        (model(x[batch]) - y[batch]).square().mean().backward()
        adam.step()
    model.double().requires_grad_(False)
    x, y = x.double(), y.double()
    refit(model, x[:POINTS], y[:POINTS])
    if target.family == "inner-product":
        assert max(each.abs().max() for each in model.parameters()) <= 2**target.dim
    power = 1 if target.norm == "l1" else 2
    fitted = torch.cat([model(block) for block in x[POINTS:].split(2048)])
    losses = ((fitted - y[POINTS:]).abs() ** power).sum(axis=1)
    error = float(losses.mean()) ** (1 / power)
    return error, float(losses.std()) / math.sqrt(POINTS) / (power * error ** (power - 1))


def refit(model, x, y):
    """Set the output layer by least squares, with the ridge that does best on held-back points."""

    def moments(x, y):
        gram, right = 0, 0
        for block, wanted in zip(x.split(2048), y.split(2048), strict=True):
            features = torch.nn.functional.pad(model[:2](block), (0, 1), value=1)
            gram, right = gram + features.T @ features, right + features.T @ wanted
        return gram, right

    (gram, right), (held, held_right) = map(moments, x.chunk(2), y.chunk(2))
    ridges = [len(x) * 10.0**k * torch.eye(len(gram)) for k in range(-12, 4, 2)]
    best = min(
        (torch.linalg.solve(gram + ridge, right) for ridge in ridges),
        key=lambda w: (w * (held @ w - 2 * held_right)).sum(),
    )
    model[2].weight.copy_(best[:-1].T)
    model[2].bias.copy_(best[-1])


def draw_bound(axes, found):
    """The lower bound against the number of units, until it vanishes, and the deep network."""
    target, deep, last = found.target, found.deep, max(SIZES)
    while found.bound_at(target.dim, last).error_at_least > 0.01:
        last *= 3
    sizes = np.unique(np.geomspace(1, last, 120).round())
    bounds = [found.bound_at(target.dim, int(size)) for size in sizes]
    best = [bound.error_at_least for bound in bounds]
    proved = [bound.proved_at_least for bound in bounds]
    if best != proved:
        axes.plot(sizes, best, "--", color="tab:red", label="shallow lower bound, estimated")
    axes.plot(sizes, proved, color="tab:red", label="shallow lower bound, proved")
    axes.fill_between(sizes, best, color="tab:red", alpha=0.1, linewidth=0)
    axes.axhline(found.tol, color="0.4", linestyle=":", label="tolerance")
    if deep is not None:
        axes.plot(deep.units, deep.error, "g*", markersize=14, label="deep network")
    axes.set(xscale="log", xlabel="units", ylabel=f"{target.norm.upper()} error")
    axes.set_title(f"{target.family}, d = {target.dim}", fontsize="medium")
    axes.grid(alpha=0.3)


torch.set_num_threads(1)
figure, rows = Figure((9, 6.4), layout="constrained"), []
for axes, (family, dim) in zip(figure.subplots(2, 2).flat, DIMS.items(), strict=True):
    found = separate(family, dim, 0.1, bounds_only=SMALL)
    draw_bound(axes, found)
    errors = [trained_error(found.target, units) for units in SIZES]
    for units, (error, spread) in zip(SIZES, errors, strict=True):
        bound = found.bound_at(dim, units).error_at_least
        rows.append((family, units, error, spread, bound))
        print(f"{family:14}{units:5} units: error {error:.4f} ± {spread:.4f}, bound {bound:.4f}")
    label = "trained shallow network"
    axes.plot(SIZES, [error for error, _ in errors], "o-", markersize=4, label=label)
figure.legend(*figure.axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig(sys.argv[1], dpi=150)
