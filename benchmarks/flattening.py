"""Sizes and times of flattened networks: python benchmarks/flattening.py

The sources have 50 inputs and rows of norm 1: in l2 or l1 in the first layer, in l1 after it.
The typical one has 20 inputs, two layers of 16 tanh units, and weights of variance 1/inputs.
The error seen is the largest on 20,000 points. Times are processor seconds on one thread.
"""

import time

import numpy as np
from _cases import conclude
from threadpoolctl import threadpool_limits

from netwright.errors import UnreachableError
from netwright.network.network import Layer, Network
from netwright.separation import Ball, flatten, flatten_radial

INPUTS, MOST_UNITS = 50, 600
CASES = [  # the source's activation, hidden widths and first norm; the domain, tol and result
    ("tanh", (4, 4), 2, "ball", 0.01, "cos"),
    ("tanh", (4, 4), 1, "cube", 0.01, "cos"),
    ("tanh", (4, 4), 2, "cube", 0.01, "cos"),
    ("tanh", (4, 4), 2, "ball", 0.01, "relu"),
    ("tanh", (4, 4), 2, "ball", 1e-4, "cos"),
    ("tanh", (4, 4, 4), 2, "ball", 0.01, "cos"),
    ("tanh", (20, 8), 1, "cube", 0.01, "cos"),
    ("relu", (3, 4), 2, "ball", 0.1, "cos"),
    ("relu", (3, 4), 2, "cube", 0.1, "cos"),
    ("relu", (4, 4), 2, "cube", 0.1, "cos"),
    ("relu", (5, 4), 2, "ball", 0.1, "cos"),
    ("relu", (64, 64), 2, "cube", 0.01, "cos"),
]
TYPICAL = [(1.0, "cos"), (0.3, "cos"), (0.2, "cos"), (0.2, "relu")]  # on the ball
RADIAL = [("exp(-r^2)", 20, 0.01), ("cos(2*r)", 50, 0.01), ("r", 100, 0.1)]


def source(name: str, widths: tuple[int, ...], norm: int) -> Network:
    random, layers = np.random.default_rng(0), []
    for before, units in zip((INPUTS, *widths), (*widths, 1), strict=True):
        weight = random.normal(size=(units, before))
        weight /= np.linalg.norm(weight, 1 if layers else norm, axis=1, keepdims=True)
        kind = name if len(layers) < len(widths) else "identity"
        layers.append(Layer(weight, 0.1 * random.normal(size=units), kind))
    return Network(tuple(layers))


def typical() -> Network:
    random, layers = np.random.default_rng(0), []
    for before, units, kind in (20, 16, "tanh"), (16, 16, "tanh"), (16, 1, "identity"):
        weight = random.normal(size=(units, before)) / before**0.5
        layers.append(Layer(weight, 0.1 * random.normal(size=units), kind))
    return Network(tuple(layers))


def error_seen(deep: Network, flat: Network, domain: str) -> float:
    random, rows = np.random.default_rng(1), deep.layers[0].weight
    x = random.normal(size=(20_000, len(rows))) @ rows
    x = np.sign(x) if domain == "cube" else x / np.linalg.norm(x, axis=1, keepdims=True)
    x *= random.uniform(0, 2, (len(x), 1)).clip(0, 1)
    return float(abs(deep(x) - flat(x)).max())


def main() -> None:
    units, holds = [], True
    cases = [(f"{a} {b}, l{c} rows", source(a, b, c), *rest) for a, b, c, *rest in CASES]
    cases += [("typical", typical(), "ball", *rest) for rest in TYPICAL]
    for name, deep, domain, tol, activation in cases:
        title, start = f"{name}, {domain}, {tol:g}:", time.process_time()
        try:
            done = flatten(deep, Ball() if domain == "ball" else (-1, 1), tol, activation)
        except UnreachableError:
            units.append(np.inf)
            print(title, f"refused in {time.process_time() - start:.1f} s", flush=True)
            continue
        seconds, seen = time.process_time() - start, error_seen(deep, done.network, domain)
        units.append(done.network.units)
        holds &= seen <= done.error_bound <= tol
        print(
            title,
            f"{units[-1]:,} {activation} units by {done.method}, proved {done.error_bound:.3g},",
            f"seen {seen:.3g}, {seconds:.1f} s",
            flush=True,
        )
    for profile, dim, tol in RADIAL:
        done = flatten_radial(profile, dim, tol)
        print(f"{profile}, d = {dim}: {done.network.units:,} units, proved {done.error_bound:.3g}")
    conclude(
        {
            f"four tanh units of 50 inputs to 0.01 with at most {MOST_UNITS} cosines": (
                max(units[:3]) <= MOST_UNITS
            ),
            "no error seen is above its bound": holds,
        }
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
