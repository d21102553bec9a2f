"""The tangent kernel of a random network, and its smallest eigenvalue, settle as it widens.

python examples/tangent_kernel.py figure.png [--small]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright.landscape import limiting_kernel, random_network, tangent_kernel

SMALL = "--small" in sys.argv
WIDTHS, SEEDS = (np.array([8, 256]), 2) if SMALL else (2 ** np.arange(2, 12), 20)

x = np.random.default_rng(0).standard_normal((50, 8))
figure = Figure((11, 4.4), layout="constrained")
distance, smallest = figure.subplots(1, 2)
errors = {}
for activation, depth in (("relu", 1), ("relu", 3), ("tanh", 2)):
    name = f"{activation}, depth {depth}"
    limit = limiting_kernel(random_network(8, [1] * depth, activation), x)
    gaps, lowest = np.zeros((2, len(WIDTHS), SEEDS))
    for k, seed in np.ndindex(gaps.shape):
        network = random_network(8, [WIDTHS[k]] * depth, activation, seed=seed)
        kernel = tangent_kernel(network, x, scaled=True)
        gaps[k, seed] = np.linalg.norm(kernel.matrix - limit.matrix) / np.linalg.norm(limit.matrix)
        lowest[k, seed] = kernel.smallest_eigenvalue
    errors[name] = gaps.mean(axis=1)
    (line,) = distance.loglog(WIDTHS, errors[name], "o-", label=name)
    smallest.semilogx(WIDTHS, lowest.mean(axis=1), "o-", label=name)
    smallest.axhline(limit.smallest_eigenvalue, color=line.get_color(), linestyle="--")
    print(f"{name}: smallest eigenvalue {lowest[-1].mean():.4f} -> {limit.smallest_eigenvalue:.4f}")
distance.plot(WIDTHS, 2 / np.sqrt(WIDTHS), "k:", label="slope −1/2")
distance.set(title="distance to the limiting kernel", ylabel="relative Frobenius norm")
smallest.set(title="smallest eigenvalue on 50 points; dashed: the limit's")
for axes in figure.axes:
    axes.set_xlabel("width N")
    axes.grid(alpha=0.3)
    axes.legend()
figure.savefig(sys.argv[1], dpi=120)
