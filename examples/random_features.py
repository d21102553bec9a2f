"""The loss of N random features falls like 1/N, in 5 dimensions as in 50.

python examples/random_features.py figure.png [--small]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright.landscape import random_feature_rate

SMALL = "--small" in sys.argv
ROWS, WIDTHS = (40, [4, 16, 64]) if SMALL else (600, 2 ** np.arange(2, 13))

figure = Figure((10, 4.4), layout="constrained")
for axes, d in zip(figure.subplots(1, 2, sharey=True), (5, 50), strict=True):
    x = np.random.default_rng(0).standard_normal((ROWS, d))
    rate = random_feature_rate(x, np.hypot(x[:, 0], 1) + x[:, 1], WIDTHS, repeats=20)
    print(f"d = {d}: slope {rate.slope:.3f}, constant {rate.constant:.3g}")
    axes.errorbar(rate.widths, rate.sampled, rate.standard_errors, fmt="o", label="weights g(w)/N")
    axes.plot(rate.widths, rate.floor + rate.constant / rate.widths, "k:", label="expected: C/N")
    axes.plot(rate.widths, rate.fitted, "s-", mfc="none", label="best output weights")
    axes.axvline(ROWS, color="0.6", label="as many units as points")
    axes.set(xscale="log", yscale="log", ylim=(1e-4, None), xlabel="units N")
    axes.set_title(f"√(1 + x₁²) + x₂, d = {d}: slope {rate.slope:.2f}")
    axes.grid(alpha=0.3)
figure.axes[0].set_ylabel("mean squared error on the data, estimated")
figure.axes[0].legend()
figure.savefig(sys.argv[1], dpi=120)
