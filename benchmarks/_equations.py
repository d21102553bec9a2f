"""Transport problems with solutions that owe nothing to the product."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import erf

from netwright import rom

UNIT = {"x": (0, 1), "t": (0, 0.7)}


@dataclass(frozen=True)
class Problem:
    initial: str
    domain: dict
    options: dict
    exact: object  # (x, t, *parameters) -> u
    tol: float = 1e-3

    def build(self, tol=None):
        return rom.build(self.initial, self.domain, tol or self.tol, **self.options)

    def queries(self, count):
        """The corners where all are least and all greatest, then random rows."""
        lows, highs = np.array([v for k, v in self.domain.items() if k != "x"], float).T
        inner = np.random.default_rng(5).uniform(lows, highs, (count - 2, len(lows)))
        return np.vstack([lows, highs, inner])

    def error(self, function, row):
        """The L² distance of `function` of x from the solution, zooming in on their jumps."""
        x = np.linspace(*self.domain["x"], 1501)
        for _ in range(5):
            values = np.array([function(x), self.exact(x, *row)])
            rises = np.abs(np.diff(values)).max(0)
            steep = np.flatnonzero(rises > 0.02 * np.ptp(values[1]) + 1e-9)
            x = np.union1d(x, x[steep, None] + np.diff(x)[steep, None] * np.arange(40) / 40)
        return np.sqrt(np.trapezoid((function(x) - self.exact(x, *row)) ** 2, x))


def foot(x, t, m):
    """For the speed 1 + m·sin(2πx), whose travel time has a closed form."""
    root = np.sqrt(1 - m * m)
    turns = np.round(x)
    phase = np.arctan((np.tan(np.pi * (x - turns)) + m) / root) / np.pi + turns - root * t
    turns = np.round(phase)
    return np.arctan(root * np.tan(np.pi * (phase - turns)) - m) / np.pi + turns


def hump(x):
    return np.exp(-(((x - 0.3) / 0.1) ** 2))


def hopf_lax(data, integral):
    """Every root of the characteristic equation, by Brent's method, and the least action."""

    def solution(x, t, *mu):
        grid = np.linspace(-2, 3, 5001)
        u = []
        for place in x:
            misses = grid + t * data(grid, *mu) - place
            cells = np.flatnonzero((misses[:-1] <= 0) & (misses[1:] > 0))
            starts = np.array([
                brentq(lambda y, p=place: y + t * data(y, *mu) - p, *grid[k : k + 2], xtol=1e-14)
                for k in cells
            ])  # fmt: skip
            values = data(starts, *mu)
            u.append(values[np.argmin(integral(starts, *mu) + t * values**2 / 2)])
        return np.array(u)

    return solution


def pulse(x, t, a):
    """Burgers from a on (0.2, 0.4): a fan that overtakes the shock at t = 0.4 / a."""
    shock = 0.4 + a * t / 2 if a * t <= 0.4 else 0.2 + np.sqrt(0.4 * a * t)
    return np.minimum((x - 0.2) / max(t, 1e-300), a) * ((x > 0.2) & (x < shock))


def struck(x, t, c):
    spans = np.clip(x + c * t, 0.4, 0.6) - np.clip(x - c * t, 0.4, 0.6)
    return (hump(x - c * t) + hump(x + c * t)) / 2 + spans / (2 * c)


WAVY, HUMP = "1+m*sin(2*pi*x)", "exp(-((x-0.3)/0.1)^2)"
M, BURGERS = UNIT | {"m": (-0.5, 0.5)}, {"equation": "burgers"}
PROBLEMS = {
    "front": Problem("step(0.1-x)", M, {"speed": WAVY}, lambda *p: 1.0 * (foot(*p) < 0.1), 1e-4),
    "hump and jump": Problem(
        f"{HUMP}*step(0.35-x)", M, {"speed": WAVY}, lambda *p: hump(foot(*p)) * (foot(*p) < 0.35)
    ),
    "conserved": Problem(
        "step(0.5-x)",
        {"x": (0, 1), "t": (0, 1), "m": (0, 1)},
        {"speed": "m*x", "equation": "conservative"},
        lambda x, t, m: np.exp(-m * t) * (x < np.exp(m * t) / 2),
    ),
    "both ways": Problem(
        "abs(x-a)*step(x)",
        {"x": (-1, 1), "t": (0, 2), "a": (0.2, 0.5)},
        {"speed": "cos(3*t)"},
        lambda x, t, a: np.abs(x - np.sin(3 * t) / 3 - a) * (x > np.sin(3 * t) / 3),
    ),
    "wave": Problem(
        "step(-x)-step(x)",
        {"x": (-1, 1), "t": (0, 1), "c": (0, 1)},
        {"speed": "c", "equation": "wave"},
        lambda x, t, c: 1.0 * (x < -c * t) - (x > c * t),
    ),
    "struck wave": Problem(
        HUMP,
        UNIT | {"c": (0.5, 1)},
        {"speed": "c", "equation": "wave", "velocity": "step(x-0.4)*step(0.6-x)"},
        struck,
    ),
    "shock forms": Problem(
        f"a*{HUMP}",
        UNIT | {"a": (0.6, 1.2)},
        BURGERS,
        hopf_lax(lambda y, a: a * hump(y), lambda y, a: a * np.sqrt(np.pi) / 20 * erf(10 * y - 3)),
    ),
    "fan meets shock": Problem(
        "a*step(x-0.2)*step(0.4-x)", UNIT | {"a": (0.6, 1.2)}, BURGERS, pulse
    ),
}
