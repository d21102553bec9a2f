"""A dozen formulas as they are published, with their sizes and a plot of each error.

python examples/gallery.py docs/images/gallery.png
"""

import sys

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy import special

import netwright


def colebrook(Re, r):
    s = 8.0
    for _ in range(60):
        s = -2 * np.log10(r / 3.7 + 2.51 * s / Re)
    return 1 / s**2


def standard_atmosphere(h):
    above = 22632 * np.exp(-(h - 11000) / 6341.6)
    return np.where(h < 11000, 101325 * (1 - 2.25577e-5 * h) ** 5.25588, above)


def call_option(S, T):
    d1 = (np.log(S / 100) + 0.07 * T) / (0.2 * np.sqrt(T))
    return S * special.ndtr(d1) - 100 * np.exp(-0.05 * T) * special.ndtr(d1 - 0.2 * np.sqrt(T))


# Each has its text, its box, its options, and the same function in NumPy for the plot.
GALLERY = {
    "Sinc": ("sin(x)/x", {"x": (-10, 10)}, {"tol": 1e-4}, lambda x: np.sinc(x / np.pi)),
    "Binary entropy": (
        "-p*log2(p) - (1-p)*log2(1-p)",
        {"p": (0, 1)},
        {"tol": 1e-4},
        lambda p: (special.entr(p) + special.entr(1 - p)) / np.log(2),
    ),
    "sRGB": (
        "where(x <= 0.0031308, 12.92*x, 1.055*x^(1/2.4) - 0.055)",
        {"x": (0, 1)},
        {"tol": 1e-4},
        lambda x: np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055),
    ),
    "Standard atmosphere": (
        "101325*(1 - 2.25577e-5*h)^5.25588 if h < 11000 else 22632*exp(-(h - 11000)/6341.6)",
        {"h": (0, 20000)},
        {"tol": 1},
        standard_atmosphere,
    ),
    "Airy pattern": (
        "(2*besselj(1, x)/x)^2",
        {"x": (0, 12)},
        {"tol": 1e-5},
        lambda x: (special.j0(x) + special.jv(2, x)) ** 2,
    ),
    "Gaussian tail": ("erfc(x)", {"x": (0, 6)}, {"rtol": 1e-3}, special.erfc),
    "Log-mean difference": (
        "(a - b)/ln(a/b)",
        {"a": (5, 150), "b": (5, 150)},
        {"tol": 0.01},
        lambda a, b: b * special.exprel(np.log(a / b)),
    ),
    "Weymouth": (
        "sign(p - q)*sqrt(abs(p^2 - q^2))",
        {"p": (30, 70), "q": (30, 70)},
        {"tol": 0.05},
        lambda p, q: np.sign(p - q) * np.sqrt(abs(p**2 - q**2)),
    ),
    "Hill": (
        "x^4/(K^4 + x^4)",
        {"x": (0, 100), "K": (0.1, 10)},
        {"tol": 1e-3},
        lambda x, K: x**4 / (K**4 + x**4),
    ),
    "Hemisphere": (
        "sqrt(1 - x^2 - y^2)",
        {"x": (-1, 1), "y": (-1, 1)},
        {"tol": 1e-3, "where": ["x^2 + y^2 <= 1"]},
        lambda x, y: np.sqrt(1 - x**2 - y**2),
    ),
    "Black-Scholes": (
        "d = (ln(S/100) + 0.07*T)/(0.2*sqrt(T)); "
        "S*normcdf(d) - 100*exp(-0.05*T)*normcdf(d - 0.2*sqrt(T))",
        {"S": (50, 150), "T": (0.05, 2)},
        {"tol": 0.01},
        call_option,
    ),
    "Colebrook": (
        "s = solve(s = -2*log10(r/3.7 + 2.51*s/Re), s, 1, 20); 1/s^2",
        {"Re": (4e3, 1e8), "r": (1e-6, 0.05)},
        {"rtol": 1e-3},
        colebrook,
    ),
}

figure = Figure(figsize=(14, 8), layout="constrained")
rows = []
for axes, (name, case) in zip(figure.subplots(3, 4).flat, GALLERY.items(), strict=True):
    text, box, options, function = case
    network = netwright.compile(text, box, **options)
    scales = ["log" if 0 < 1e3 * lo < hi else "linear" for lo, hi in box.values()]
    ticks = [
        (np.geomspace if scale == "log" else np.linspace)(*ends, 3000 if len(box) == 1 else 300)
        for scale, ends in zip(scales, box.values(), strict=True)
    ]
    grid = np.meshgrid(*ticks)
    with np.errstate(invalid="ignore"):
        exact = function(*grid)
    values = network(np.column_stack([each.ravel() for each in grid])).reshape(exact.shape)
    share = (values - exact) / (options.get("tol", 0) + options.get("rtol", 0) * abs(exact))
    assert np.nanmax(abs(share)) <= 1
    if len(box) == 1:
        axes.plot(*ticks, share, linewidth=0.5)
        axes.set(ylim=(-1.05, 1.05), ylabel="error / tolerance")
    else:
        image = axes.pcolormesh(*grid, share, cmap="RdBu_r", norm=CenteredNorm())
        figure.colorbar(image, label="error / tolerance")
        axes.set(yscale=scales[1], ylabel=list(box)[1])
    axes.set(xscale=scales[0], xlabel=next(iter(box)), title=f"{name}: {network.units} units")
    ranges = ", ".join(f"{variable} {lo:g} to {hi:g}" for variable, (lo, hi) in box.items())
    ranges += "".join(f", where `{condition}`" for condition in options.get("where", ()))
    tolerance = f"{options['tol']:g}" if "tol" in options else f"{options['rtol']:.1%}"
    rows.append(
        f"| {name} | `{text}` | {ranges} | {tolerance} | {network.units} | {network.depth} |"
    )
figure.savefig(sys.argv[1], dpi=80)
print("\n".join(rows))
