"""Kolmogorov's superposition theorem in the plane: its inner and outer functions, and its error.

python examples/superposition.py figure.png [--small]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from netwright import kan

FORMULA = "sin(3*x1)*exp(x2)"


def main(path, small):
    built = kan.superposition(FORMULA, 2, 2 if small else 4)
    rms, largest = built.errors(100 if small else 1000)
    print("level  RMS error  largest seen  least distance between images")
    for k, spacing in enumerate(built.spacings, 1):
        print(f"{k:5}  {rms[k]:9.3f}  {largest[k]:12.3f}  {float(spacing):.1e}")

    figure = Figure((11, 7.5), layout="constrained")
    (inner, errors), outers = figure.subplots(2, 2)
    x = np.linspace(0, 1, 4001)
    inner.plot(x, [float(built.inner(each)) for each in x], linewidth=1)
    inner.set(xlabel="x", ylabel="ψ(x)", title="the inner function, the same for every f")
    errors.semilogy(largest, "s-", label="largest seen")
    errors.semilogy(rms, "o-", label="root mean square")
    errors.set(xlabel="levels", xticks=range(len(rms)), title=f"estimated error for {FORMULA}")
    errors.grid(alpha=0.3, which="both")
    errors.legend()
    for levels, axes, end in zip((1, 2), outers, (1.0, 0.03), strict=True):
        coarse, y = (
            kan.superposition(FORMULA, 2, levels),
            np.linspace(0, end, 300 if small else 6000),
        )
        y += (1 - end) / 2 * (levels - 1)
        axes.plot(y, [float(coarse.outer(0, each)) for each in y], linewidth=0.8)
        axes.set(xlabel="y", ylabel="Φ₀(y)")
    outers[0].set_title("one of the five outer functions, after one level")
    outers[1].set_title("a thirtieth of it, after two levels")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1], "--small" in sys.argv[2:])
