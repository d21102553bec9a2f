"""Units under a relative error, with tanh, and from samples: python benchmarks/options.py

Every network is also compared with its function, at corners, on edges, on faces and inside.
"""

import math
import time
from contextlib import suppress

import numpy as np
from _cases import at_most_for_all, conclude, exact_values, probing_points
from scipy import special

import netwright

WIDE = (1e-3, 1e3)
RELATIVE = [
    ("exp(x)", {"x": (0, 20)}, 1e-3, {}),
    ("exp(x)", {"x": (0, 20)}, 1e-3, {"depth": 1}),
    ("exp(x)", {"x": (0, 20)}, 1e-6, {"side": "upper"}),
    ("x**3", {"x": WIDE}, 1e-4, {}),
    ("1/x", {"x": WIDE}, 1e-6, {}),
    ("1/x", {"x": WIDE}, 1e-3, {"dtype": "float32"}),
    ("sqrt(x)", {"x": WIDE}, 1e-6, {}),
    ("x*y/z", dict.fromkeys("xyz", WIDE), 1e-4, {}),
]
SMOOTH = {
    "sin(x)": {"x": (0, 2 * math.pi)},
    "x*y": dict.fromkeys("xy", (-1, 1)),
    "exp(-x**2/2)*sin(3*y)": {"x": (-2, 2), "y": (0, math.pi)},
    "(x + y + abs(x - y))/2": dict.fromkeys("xy", (-1, 1)),
}
# None of these can be traced, since each asks for a float.
SAMPLED = {
    "sin x": (math.sin, {"x": (0, math.pi)}, 1e-6),
    "J0(x)": (lambda x: special.j0(float(x)), {"x": (0, 20)}, 1e-6),
    "abs(sin x)": (lambda x: abs(math.sin(x)), {"x": (0, 10)}, 1e-6),
    "tanh(1000(x - 0.37))": (lambda x: math.tanh(1000 * (x - 0.37)), {"x": (0, 1)}, 1e-6),
    "B(x, y)": (lambda x, y: special.beta(float(x), float(y)), dict.fromkeys("xy", (1, 3)), 1e-6),
    "sin(x + y + z)": (lambda x, y, z: math.sin(x + y + z), dict.fromkeys("xyz", (0, 1)), 1e-4),
    "1/(2 + a + b + c + d)": (
        lambda a, b, c, d: 1 / (2 + float(a) + b + c + d),
        dict.fromkeys("abcd", (0, 1)),
        1e-4,
    ),
}


def errors(network, formula, box):
    """The network's errors, and the formula's values."""
    points = probing_points(box, 3000).astype(network.dtype)
    points = points[(points >= np.min([*box.values()], axis=1)).all(axis=1)]
    exact = exact_values({"formula": formula, "domain": box}, points)
    return abs(network(points)[:, 0] - exact), exact


def relative() -> dict[str, bool]:
    """Beside the units for one absolute tolerance, the least that the relative one allows."""
    print("| Formula | Options | rtol | Units | With one absolute tolerance |")
    shares = {}
    for formula, box, rtol, options in RELATIVE:
        network, uniform = netwright.compile(formula, box, rtol=rtol, **options), "–"
        misses, exact = errors(network, formula, box)
        shares[f"{formula} {options}"] = float((misses / abs(exact)).max()) / rtol
        with suppress(netwright.UnreachableError):
            uniform = netwright.compile(formula, box, rtol * float(exact.min()), **options).units
        print(f"| {formula} | {options} | {rtol:g} | {network.units} | {uniform} |", flush=True)
    return at_most_for_all("relative error seen, over rtol", shares, 1)


def smooth() -> dict[str, bool]:
    print("| Formula | Tolerance | Depth | tanh units | Largest weight | CPU seconds |")
    shares = {}
    for formula, box in SMOOTH.items():
        for tol in (1e-3, 1e-6, 1e-9):
            start = time.process_time()
            network = netwright.compile(formula, box, tol, activation="tanh")
            seconds = time.process_time() - start
            largest = max(abs(layer.weight).max() for layer in network.layers)
            shares[f"{formula} at {tol:g}"] = float(errors(network, formula, box)[0].max()) / tol
            cells = formula, f"{tol:g}", network.depth, network.units, f"{largest:.2g}"
            print("|", " | ".join(map(str, cells)), f"| {seconds:.1f} |", flush=True)
    return at_most_for_all("error seen with tanh, over the tolerance", shares, 1)


def sampled() -> dict[str, bool]:
    print("| Function | Tolerance | Samples | Units |")
    shares = {}
    for name, (function, box, tol) in SAMPLED.items():
        network, points = netwright.compile(function, box, tol), probing_points(box, 3000)
        exact = [function(*point) for point in points]
        shares[name] = float(abs(network(points)[:, 0] - exact).max()) / tol
        samples = network.certificate.method.partition(" samples")[0].split()[-1]
        print(f"| {name} | {tol:g} | {samples} | {network.units} |", flush=True)
    return at_most_for_all("error seen from samples, over the tolerance", shares, 1)


if __name__ == "__main__":
    conclude(relative() | smooth() | sampled())
