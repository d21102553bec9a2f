"""HiGHS's solve times for each encoding, and its rivals': python benchmarks/milp.py"""

import tempfile
import time
import warnings
from pathlib import Path

import highspy
import numpy as np
from _cases import conclude
from _landscapes import LANDSCAPES
from scipy import optimize, sparse

import netwright
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula

CURVE = "sin(x) + sin(10*x/3)", {"x": (2.7, 7.5)}, -1.899599349152113
RIVAL_LIMIT = 8  # seconds; the default encoding of a landscape gets the 60 of its target
MAX_GRID = 257

Run = tuple[float, str, float]  # seconds, size, and the value found (NaN if time ran out)


def function_of(formula: str, box: dict):
    root = Formula.parse(formula, box).root
    return lambda *columns: sample(root, dict(zip(map(variable, box), columns, strict=True)))


def network(case: tuple, tol: float, limit: float, encoding: str = "auto", **options) -> Run:
    formula, box, _ = case
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("time_limit", float(limit))
    solver.setOptionValue("mip_rel_gap", min(1e-4, tol / 10))  # the default, where it is enough
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mps")
        net = netwright.compile(formula, box, tol, **options)
        netwright.export(net, path, objective="min", encoding=encoding)
        solver.readModel(str(path))
    binaries = sum(kind == highspy.HighsVarType.kInteger for kind in solver.getLp().integrality_)
    start = time.perf_counter()
    solver.run()
    solved = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    value = solver.getInfo().objective_function_value if solved else np.nan
    return time.perf_counter() - start, f"{binaries} binaries", value


def grid(case: tuple, tol: float) -> Run:
    """A uniform Union Jack triangulation in the logarithmic encoding, refined until it fits."""
    formula, box, _ = case
    function, count = function_of(formula, box), 9
    while True:
        axes = (np.linspace(*ends, 2 * count - 1) for ends in box.values())
        fine = function(*np.meshgrid(*axes, indexing="ij"))
        values = fine[::2, ::2]
        error = max(
            abs(fine[1::2, ::2] - (values[1:] + values[:-1]) / 2).max(),
            abs(fine[::2, 1::2] - (values[:, 1:] + values[:, :-1]) / 2).max(),
        )
        if error <= tol or count >= MAX_GRID:
            break
        count = 2 * count - 1
    i, j = np.indices(values.shape).reshape(2, -1)
    pieces = np.arange(count - 1)
    codes = np.pad(pieces ^ (pieces >> 1), 1, mode="edge")
    bits = codes >> np.arange((count - 2).bit_length())[:, None] & 1
    beside = np.vstack([(bits[:, :-1] + bits[:, 1:])[:, axis] for axis in (i, j)])
    ones = np.vstack([beside == 2, (i % 2 == 0) & (j % 2 == 1)])
    zeros = np.vstack([beside == 0, (i % 2 == 1) & (j % 2 == 0)])
    eye = sparse.eye_array(binaries := len(ones))
    blocks = [[1.0 * ones, -eye], [1.0 * zeros, eye], [np.ones((1, i.size)), None]]
    upper = np.r_[np.zeros(binaries), np.ones(binaries + 1)]
    start = time.perf_counter()
    found = optimize.milp(
        np.r_[values.ravel(), np.zeros(binaries)],
        constraints=(sparse.block_array(blocks), np.r_[np.full(2 * binaries, -np.inf), 1], upper),
        integrality=np.r_[np.zeros(i.size), np.ones(binaries)],
        bounds=(0, 1),
        options={"time_limit": RIVAL_LIMIT, "presolve": False},  # presolve is slow on long rows
    )
    size = f"{binaries} binaries, {count}² knots, sampled error {error:.1g}"
    return time.perf_counter() - start, size, found.fun if found.success else np.nan


def bracket(case: tuple, tol: float) -> Run:
    start = time.perf_counter()
    found = netwright.minimize(*case[:2], tol, timeout=RIVAL_LIMIT)
    source = "HiGHS" if found.rests_on_solver else "intervals alone"
    return time.perf_counter() - start, source, found.upper if found.converged else np.nan


def direct(case: tuple) -> Run:
    function, start = function_of(*case[:2]), time.perf_counter()
    found = optimize.direct(lambda x: float(function(*x)), list(case[1].values()))
    return time.perf_counter() - start, "no bound", found.fun


def report(title: str, least: float, runs: dict[str, Run], rivals: dict[str, Run]) -> None:
    print(title)
    for name, (seconds, size, value) in (runs | rivals).items():
        outcome = "time ran out" if np.isnan(value) else f"off by {abs(value - least):.1g}"
        print(f"  {name:28}{seconds:7.2f} s  {outcome:14}{size}")
    best = min((seconds for seconds, _, value in runs.values() if value == value), default=np.inf)
    for name, (seconds, _, value) in rivals.items():
        if seconds < best and value == value:
            margin = f"{best / seconds:.1f}× the time" if best < np.inf else "none finished"
            print(f"  every exported network loses to {name}: {margin}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for tol in (1e-3, 1e-5):
        runs = {
            "shallow, log": network(CURVE, tol, RIVAL_LIMIT, depth=1),
            "shallow, big-M": network(CURVE, tol, RIVAL_LIMIT, "big-m", depth=1),
            "fewest units, big-M": network(CURVE, tol, RIVAL_LIMIT),
            "fewest switching, big-M": network(CURVE, tol, RIVAL_LIMIT, minimize="switching"),
        }
        rivals = {"netwright minimize": bracket(CURVE, tol), "SciPy's DIRECT": direct(CURVE)}
        report(f"{CURVE[0]} to {tol:g}", CURVE[2], runs, rivals)
    targets = {}
    for name, case in LANDSCAPES.items():
        runs = {
            "fewest units, big-M": (default := network(case, 1e-2, 60)),
            "fewest switching, big-M": network(case, 1e-2, RIVAL_LIMIT, minimize="switching"),
        }
        rivals = {
            "a triangulated grid, log": grid(case, 1e-2),
            "netwright minimize": bracket(case, 1e-2),
            "SciPy's DIRECT": direct(case),
        }
        report(f"{name} to 0.01", case[2], runs, rivals)
        text = f"{name} solves to within 0.01 in {default[0]:.1f} s (at most 60)"
        targets[text] = bool(abs(default[2] - case[2]) <= 1e-2)
    conclude(targets)
