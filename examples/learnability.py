"""What deep networks can represent on the separating families, against what training finds.

    python examples/learnability.py docs/images/learnability.png [--small]

Every network is trained by Adam on the same points of the family's measure, and its error is taken
on fresh ones, as a share of the error of the best constant. Training needs PyTorch.
"""

import itertools
import sys

import numpy as np
import torch
from matplotlib.figure import Figure

import netwright

SMALL = "--small" in sys.argv
DIMS = {
    "oscillatory": (2, 3, 5),
    "inner-product": (2, 3, 5),
    "radial": (2, 4),
    "sawtooth": (2, 4, 8),
}
SEEDS, STEPS, POINTS = (range(1), 10, 500) if SMALL else (range(3), 1200, 30_000)
TOL, LEAST_WIDTH, NOISE = 0.2, 32, 0.01
# Each start with its step size: a random one must travel, and the construction must not be shaken.
STARTS = {
    "shallow, random start": 1e-2,
    "deep, random start": 1e-2,
    f"deep, construction with {NOISE:.0%} noise": 1e-3,
    "deep, from the construction": 1e-5,
}


def relu_chain(sizes):
    pairs = [(torch.nn.Linear(*pair), torch.nn.ReLU()) for pair in itertools.pairwise(sizes)]
    return torch.nn.Sequential(*itertools.chain(*pairs))[:-1]


def starting_model(start, network, x):
    """Random starts have the construction's layers, widened where those are tiny, or its units."""
    widths = [len(layer.bias) for layer in network.layers]
    if "construction" in start:
        model = relu_chain([x.shape[1], *widths])
        for linear, layer in zip(model[::2], network.layers, strict=True):
            for ours, given in ((linear.weight, layer.weight), (linear.bias, layer.bias)):
                ours.copy_(
                    torch.tensor(given) * (1 + NOISE * ("noise" in start) * torch.randn_like(ours))
                )
        return model
    hidden = [max(width, LEAST_WIDTH) for width in widths[:-1]]
    model = relu_chain([x.shape[1], *(hidden if "deep" in start else [sum(hidden)]), widths[-1]])
    values = x[:1000]
    for linear in model[:-1:2]:  # every unit starts with its bend among the data
        sums = values @ linear.weight.T
        linear.weight.div_((sums - sums.median(dim=0).values).abs().median())
        picks = values[torch.randint(len(values), (linear.out_features,))]
        linear.bias.copy_(-(linear.weight * picks).sum(axis=1))
        values = linear(values).relu()
    model[-1].weight.zero_()
    return model


def train(model, x, y, rate):
    """With a Huber loss, since two of the measures have heavy tails."""
    adam = torch.optim.Adam(model.parameters(), fused=True)
    for step in range(STEPS):
        adam.param_groups[0]["lr"] = rate * 0.01 ** (step / STEPS)
        batch = torch.randint(len(x), (128,))
        adam.zero_grad()
        torch.nn.functional.huber_loss(model(x[batch]), y[batch]).backward()
        adam.step()


def error(outputs, y, power):
    """The targets lie in [−1, 1], so outputs are clipped to it: the tails would drown the rest."""
    return float(((outputs.clip(-1, 1) - y).abs() ** power).sum(axis=1).mean() ** (1 / power))


def study(family, dim):
    """The construction's error, and those of each start for each seed."""
    found = netwright.separation.separate(family, dim, TOL)
    points, power = found.target.sample(POINTS + POINTS // 4), 1 + (found.target.norm == "l2")
    x, fresh_x = torch.tensor(points).float().split(POINTS)
    y, fresh_y = torch.tensor(found.target(points)).float().split(POINTS)
    trivial = error(y.mean(axis=0), fresh_y, power)
    errors = {start: [] for start in STARTS}
    for (start, rate), seed in itertools.product(STARTS.items(), SEEDS):
        torch.manual_seed(seed)
        with torch.no_grad():
            model = starting_model(start, found.network, x)
        train(model, x, y, rate)
        with torch.no_grad():
            errors[start].append(error(model(fresh_x), fresh_y, power) / trivial)
    built = torch.tensor(found.network(points[POINTS:]))
    return error(built, fresh_y, power) / trivial, errors


torch.set_num_threads(1)
figure, results = Figure((9, 6.2), layout="constrained"), {}
for axes, (family, dims) in zip(figure.subplots(2, 2, sharey=True).flat, DIMS.items(), strict=True):
    dims = dims[:1] if SMALL else dims
    for place, dim in enumerate(dims):
        built, errors = results[family, dim] = study(family, dim)
        medians = "  ".join(f"{np.median(each):.2f}" for each in errors.values())
        print(f"{family:14} d = {dim}: built {built:.2f}, trained {medians}", flush=True)
        axes.hlines(built, place - 0.4, place + 0.4, "k", label="representable: the construction")
        for k, (start, each) in enumerate(errors.items()):
            axes.plot(
                [place + 0.2 * k - 0.3] * len(each),
                each,
                "o",
                color=f"C{k}",
                alpha=0.7,
                label=start,
            )
    axes.axhline(1, color="0.5", linestyle=":", label="a constant")
    axes.set(title=family, xticks=range(len(dims)), xticklabels=dims)
    axes.set_xlabel("folds" if family == "sawtooth" else "dimension d")
figure.supylabel("error on fresh points, as a share of a constant's", fontsize="medium")
legend = {line.get_label(): line for line in figure.axes[0].get_legend_handles_labels()[0]}
figure.legend(legend.values(), legend, loc="outside lower center", ncols=3)
figure.savefig(sys.argv[1], dpi=150)
