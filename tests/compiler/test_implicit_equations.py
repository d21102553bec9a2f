"""Implicit equations from textbooks, against roots that SciPy finds."""

import itertools

import numpy as np
import pytest
from numpy import exp, log10, sin
from scipy.optimize import brentq

import netwright
from netwright.verify.formulas import check_formula

QUADRATIC = "solve(x^2 + b*x = c, x, 0, 10)", {"b": (0.5, 3), "c": (0, 5)}
QUICK = {
    "lambert": (
        "solve(x*exp(x) = y, x, 0, 3)",
        {"y": (0, 10)},
        {"tol": 1e-3, "depth": 1},
        lambda y: brentq(lambda x: x * exp(x) - y, 0, 3),
    ),
    "quadratic": (*QUADRATIC, {"tol": 1e-2}, lambda b, c: (np.sqrt(b * b + 4 * c) - b) / 2),
    "two cases": (
        "solve(where(y > 1, x^3, x) = y, x, -1, 3)",
        {"y": (0.5, 8)},
        {"tol": 1e-2},
        lambda y: min(y, y ** (1 / 3)),
    ),
    "in a branch": (
        "where(y > 1, solve(x^2 = y, x, 0.5, 3), y)",
        {"y": (-1, 4)},
        {"tol": 1e-2},
        lambda y: y if y <= 1 else y**0.5,
    ),
    "in logarithms": (
        "solve(x^b*exp(x) = c, x, 0.1, 9)",
        {"b": (1, 3), "c": (2, 500)},
        {"tol": 5e-2},
        lambda b, c: brentq(lambda x: x**b * exp(x) - c, 0.1, 9),
    ),
    "moving ends": (
        "solve(x^2 + b*x = c, x, 0, c/b)",
        {"b": (1, 3), "c": (1, 5)},
        {"tol": 3e-2},
        lambda b, c: (np.sqrt(b * b + 4 * c) - b) / 2,
    ),
}
LONG = {
    "colebrook": (
        "s = solve(s = -2*log10(r/3.7 + 2.51*s/Re), s, 1, 20); 1/s^2",
        {"Re": (4000, 1e8), "r": (1e-6, 0.05)},
        {"rtol": 1e-3},
        lambda re, r: brentq(lambda s: s + 2 * log10(r / 3.7 + 2.51 * s / re), 1, 20) ** -2,
    ),
    "kepler": (
        "solve(E - k*sin(E) = M, E, 0, pi)",
        {"M": (0, np.pi), "k": (0, 0.9)},
        {"tol": 1e-3},
        lambda m, k: brentq(lambda e: e - k * sin(e) - m, -1, 4),
    ),
    "single diode": (
        "solve(I = L - 1e-9*(exp((V + 0.3*I)/1.6) - 1) - (V + 0.3*I)/300, I, -20, 10)",
        {"V": (0, 37), "L": (2, 8.2)},
        {"tol": 1e-2},
        lambda v, j: brentq(
            lambda i: j - 1e-9 * (exp((v + 0.3 * i) / 1.6) - 1) - (v + 0.3 * i) / 300 - i, -20, 10
        ),
    ),
    "diode and resistor": (
        "solve(I = 1e-12*(exp((V - I*R)/0.02585) - 1), I, 0, V/R)",
        {"V": (0.1, 5), "R": (100, 1000)},
        {"tol": 1e-5},
        lambda v, r: brentq(lambda i: 1e-12 * (exp((v - i * r) / 0.02585) - 1) - i, 0, v / r),
    ),
    "van der waals": (
        "solve((p + 3/v^2)*(3*v - 1) = 8*T, v, 0.34, 50)",
        {"p": (0.5, 5), "T": (1.1, 2)},
        {"tol": 1e-2},
        lambda p, t: brentq(lambda v: (p + 3 / v**2) * (3 * v - 1) - 8 * t, 0.34, 50),
    ),
    "manning": (
        "solve(Q = (1/n)*(3*y)*(3*y/(3 + 2*y))^(2/3)*sqrt(S), y, 0, 20)",
        {"Q": (0.5, 20), "n": (0.012, 0.03), "S": (5e-4, 0.01)},
        {"tol": 1e-3},
        lambda q, n, s: brentq(
            lambda y: 3 * y * (3 * y / (3 + 2 * y)) ** (2 / 3) * s**0.5 / n - q, 0, 20
        ),
    ),
    "area and mach": (
        "solve(A = (1/M)*((2/2.4)*(1 + 0.2*M^2))^3, M, 1, 10)",
        {"A": (1.01, 25)},
        {"rtol": 1e-4},
        lambda a: brentq(lambda m: ((1 + 0.2 * m * m) / 1.2) ** 3 / m - a, 1, 10),
    ),
    "area, mach and gamma": (
        "solve(A = (1/M)*((2/(g + 1))*(1 + (g - 1)/2*M^2))^((g + 1)/(2*(g - 1))), M, 1, 10)",
        {"A": (1.2, 10), "g": (1.2, 1.67)},
        {"tol": 1e-2},
        lambda a, g: brentq(
            lambda m: ((2 + (g - 1) * m * m) / (g + 1)) ** ((g + 1) / (2 * g - 2)) / m - a, 1, 10
        ),
    ),
    "redlich and kwong": (
        "A = 0.42748*p/T^2.5; B = 0.08664*p/T; solve(Z^3 - Z^2 + (A - B - B^2)*Z = A*B, Z, B, 2)",
        {"p": (0.1, 5), "T": (1.2, 3)},
        {"tol": 1e-3},
        lambda p, t: brentq(
            lambda z, a, b: z**3 - z**2 + (a - b - b * b) * z - a * b,
            0,
            2,
            args=(0.42748 * p / t**2.5, 0.08664 * p / t),
        ),
    ),
    "rate of return": (
        "solve(a/(1 + r) + b/(1 + r)^2 + c/(1 + r)^3 = 100, r, -0.5, 1)",
        {"a": (20, 60), "b": (20, 60), "c": (20, 60)},
        {"tol": 1e-4},
        lambda *flows: brentq(lambda r: np.polyval([*flows[::-1], -100], 1 / (1 + r)), -0.5, 1),
    ),
}


@pytest.mark.parametrize(
    ("text", "box", "options", "exact"),
    [
        *(pytest.param(*case, id=name) for name, case in QUICK.items()),
        *(pytest.param(*case, id=name, marks=pytest.mark.long) for name, case in LONG.items()),
    ],
)
def test_the_bound_holds(text, box, options, exact):
    network, (lo, hi) = netwright.compile(text, box, **options), np.array([*box.values()], float).T
    shares = np.random.default_rng(0).uniform(size=(500, len(box)))
    points = np.vstack(
        [*itertools.product(*box.values()), lo + (hi - lo) * shares**4, hi - (hi - lo) * shares]
    )
    values = np.array([exact(*point) for point in points])

    assert network.certificate.proof is not None
    assert not network.certificate.clamped
    allowed = options.get("tol", 0) + options.get("rtol", 0) * abs(values)
    assert (abs(network(points)[:, 0] - values) <= allowed).all()


def test_a_root_of_one_quantity_is_a_spline():
    box = {"a": (0, 5), "b": (0, 5)}

    assert len(netwright.compile("solve(x*exp(x) = a + b, x, 0, 3)", box, 1e-2).layers) <= 4


@pytest.mark.long
def test_a_search_judges_a_network_against_a_root():
    text, box = QUADRATIC
    network = netwright.compile("(sqrt(b^2 + 4*c) - b)/2", box, 1e-2)

    assert check_formula(network, text, box, 0.012).verdict == "proved"
    assert check_formula(network, text, box, 0.001).verdict == "refuted"


@pytest.mark.long
def test_the_minimum_of_a_root():
    text, box = QUADRATIC
    found = netwright.minimize(f"(b - 1)^2 - {text}", box, 0.05)
    b = np.linspace(0.5, 3, 10_001)

    assert found.lower <= ((b - 1) ** 2 - (np.sqrt(b * b + 20) - b) / 2).min() <= found.lower + 0.05
