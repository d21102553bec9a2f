"""Where one hidden layer is enough, and where it is not.

    python examples/sampled_shallow.py figure.png [--small]

Sampled networks converge like N^(-1/2) in 10 dimensions as in 100. Of two harmonics of one degree,
a few chosen units catch the zonal one, and hundreds hardly touch the spread one.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright.harmonics import dimension, gegenbauer
from netwright.separation import SpreadHarmonic, shallow_on_cube, shallow_on_sphere

SMALL = "--small" in sys.argv
SIZES = np.array([8, 16] if SMALL else [16, 64, 256, 1024, 4096])
CHOSEN = [10] if SMALL else [8, 16, 32, 64, 128, 256]
DIM, DEGREE = (6, 8) if SMALL else (8, 16)


def bell(d):
    return "exp(-(" + "+".join(f"x{k + 1}^2" for k in range(d)) + f")/{d})"


def zonal(points):
    """One term of the spread harmonic, with norm 1."""
    return np.sqrt(dimension(DIM, DEGREE)) * gegenbauer(DIM, DEGREE, points.sum(1) / np.sqrt(DIM))


def sampled(build, formula, d):
    """The root mean square over seeds of the error at each size."""
    seeds = range(1 if SMALL else 4)
    runs = [
        [build(formula, d, units=n + 2, refit=False, seed=s).error for s in seeds] for n in SIZES
    ]
    return np.sqrt(np.mean(np.square(runs), axis=1))


figure = Figure((12, 4.2), layout="constrained")
on_sphere, on_cube, hard = figure.subplots(1, 3)
for axes, title, build, formula in (
    (on_sphere, "x₁x₂x₃ on the sphere", shallow_on_sphere, lambda d: "x1*x2*x3"),
    (on_cube, "exp(−‖x‖²/d) on the cube", shallow_on_cube, bell),
):
    for d, marker in ((10, "o"), (100, "s")):
        errors = sampled(build, formula(d), d)
        axes.loglog(SIZES, errors, marker, ls="-", mfc="none", label=f"d = {d}")
        print(f"{title}, d = {d}:", *(f"{error:.2e}" for error in errors))
    axes.plot(SIZES, 2 * errors[0] * np.sqrt(SIZES[0] / SIZES), "k:", label="slope −1/2")
    axes.set(title=title, xlabel="sampled units N, no refit", ylabel="L² error, estimated")

spread = SpreadHarmonic(DIM, DEGREE)
shares = {}
for name, function, norm in (("spread", spread, spread.norm), ("zonal", zonal, 1)):
    results = [shallow_on_sphere(function, DIM, units=n, greedy=True) for n in CHOSEN]
    shares[name] = [result.error / norm for result in results]
    hard.loglog(CHOSEN, shares[name], "o-", label=name)
    print(f"{name} harmonic:", *(f"{share:.2e}" for share in shares[name]))
hard.set(xlabel="units allowed, chosen greedily", ylabel="L² error over the norm, estimated")
hard.set_title(f"harmonics of degree {DEGREE}, d = {DIM}")

print("weight that any shallow network needs to halve the spread harmonic of degree 16d², proved:")
for d in (4, 8) if SMALL else (4, 8, 12, 16, 20):
    harmonic = SpreadHarmonic(d, 16 * d * d)
    print(f"  d = {d}: at least {np.floor(10 * harmonic.weight_budget(harmonic.norm / 2)) / 10}")

for axes in figure.axes:
    axes.grid(alpha=0.3)
    axes.legend()
figure.savefig(sys.argv[1], dpi=120)
