"""Depth separations: the thresholds, and each network's size, cost and error in onnxruntime."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from _cases import conclude, run

from netwright.separation.families.bounds import separating_dimension, shallow_bound
from netwright.separation.families.targets import FAMILIES, HardTarget

NETWORKS = [
    ("oscillatory", 12, 0.1),
    ("oscillatory", 12, 0.01),
    ("oscillatory", 40, 0.1),
    ("inner-product", 9, 0.1),
    ("inner-product", 12, 0.1),
    ("radial", 20, 0.1),
    ("radial", 20, 0.01),
    ("sawtooth", 20, 0.1),
]
NETWORKS = [(*row, {}) for row in NETWORKS] + [
    ("oscillatory", 16, 0.1, {"r": "50", "w": "1 + k/d", "v": "cos(k)"}),
    ("inner-product", 9, 0.1, {"profile": "tanh(3*sin(pi*d^3*z))"}),
]
UNITS, BUDGETS = (1, 10**3, 10**6), (1e3, 1e6, 1e9)
THRESHOLDS = [
    ("oscillatory", "printed", "units", [53, 80, 106]),
    ("oscillatory", "appendix", "units", [79, 106, 132]),
    ("oscillatory", "derived", "units", [3, 12, 22]),
    ("inner-product", "printed", "budget", [8, 11, 14]),
    ("inner-product", "derived", "budget", [5, 7, 9]),
    ("inner-product", "derived", "units", [5, 9, 11]),
]


def measured(path: str, target: HardTarget) -> tuple[float, float]:
    """The error through onnxruntime, and its standard error."""
    session, points = onnxruntime.InferenceSession(path), target.sample(40_000, seed=1)
    values = np.vstack([session.run(None, {"input": x})[0] for x in np.split(points, 200)])
    power = 1 if target.norm == "l1" else 2
    losses = (abs(values - target(points)) ** power).sum(axis=1)
    error = losses.mean() ** (1 / power)
    return error, error and losses.std() / 200 / (power * error ** (power - 1))


targets = {}
with tempfile.TemporaryDirectory() as folder:
    paths = [str(Path(folder) / f"{k}.onnx") for k in range(len(NETWORKS))]
    runs = [  # all first: a child's peak memory starts from this process's
        run(
            *("separate", family, f"--dim={dim}", f"--tol={tol}", "-o", path, "--json"),
            *(f"--{name}={text}" for name, text in own.items()),
        )
        for (family, dim, tol, own), path in zip(NETWORKS, paths, strict=True)
    ]
    for (family, dim, tol, own), path, (output, seconds, peak) in zip(
        NETWORKS, paths, runs, strict=True
    ):
        facts = json.loads(output)
        error, spread = measured(path, HardTarget(family, dim, **own))
        name = family + " (own)" * bool(own)
        print(
            f"{name:19} d = {dim:<3} tol {tol:<5} {facts['units']:7,} units, "
            f"{Path(path).stat().st_size / 2**20:6.1f} MiB, {facts['evidence']} "
            f"{facts['error']:.4g}, onnxruntime {error:.4g} ± {spread:.1g}, as many shallow "
            f"units >= {facts['shallow_error_at_least']:.4f}, {seconds:.1f} s, peak {peak:.0f} MiB"
        )
        targets[f"{name} meets {tol} at d = {dim}"] = error - 3 * spread <= facts["error"] <= tol

for family, rule, by, expected in THRESHOLDS:
    rivals = [{"units": n} for n in UNITS]
    if by == "budget":
        rivals = [{"units": 1, "budget": budget} for budget in BUDGETS]
    found = [separating_dimension(family, rule=rule, **rival) for rival in rivals]
    targets[f"{family}, {rule}, by {by}: positive from d = {found}"] = found == expected
for family in FAMILIES[2:]:
    print(family, "is positive from d =", [separating_dimension(family, n) for n in UNITS])
square = shallow_bound("radial", 20, 10**9).error_at_least ** 2
targets[f"radial, d = 20, 10⁹ units: squared error >= {square:.4f}"] = abs(square - 0.473) < 5e-4
for family in FAMILIES:
    seconds = run("separate", family, "--dim=10000", "--tol=0.1", "--shallow-units=1e9")[1]
    targets[f"{family} bounds at d = 10,000 in {seconds:.1f} s, at most 5"] = seconds <= 5
conclude(targets)
