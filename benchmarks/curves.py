"""Fitting measured curves, alone and beside pwlf: python benchmarks/curves.py

pwlf minimises the sum of squares, by differential evolution over the breakpoints, so it has the
smaller root-mean-square error and netwright the smaller largest error. Both are printed. Times are
processor seconds on one thread, except the whole command's, which is by the clock.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pwlf
from _cases import conclude, run
from threadpoolctl import threadpool_limits

from netwright.optimize.curves.fit import fit

ROWS, SECONDS, SPEED_UP = 100_000, 1.0, 100
CURVES = {
    "pump": lambda x: 2 - 0.02 * x**2,
    "wave": np.sin,
    "saturation": lambda x: np.tanh(x - 4),
}
BESIDE_PWLF = [("pump", 1000, 5), ("wave", 1000, 6), ("saturation", 5000, 5)]


def measured(name: str, rows: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, rows)
    return x, CURVES[name](x) + noise * random.normal(size=rows)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def many_rows() -> dict[str, bool]:
    targets = {}
    goals = [{"tol": 0.05}, {"tol": 0.02}, {"pieces": 8}, {"pieces": 50}]
    for noise, goal in [*((0.01, goal) for goal in goals), (0, {"tol": 1e-4}), (0, {"pieces": 8})]:
        network, seconds = timed(fit, *measured("wave", ROWS, noise), **goal)
        text = f"{ROWS:,} rows, noise {noise}, {goal}: {network.units:,} pieces in {seconds:.2f} s"
        targets[f"{text} (at most {SECONDS:g})"] = seconds <= SECONDS
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data.csv")
        np.savetxt(data, np.column_stack(measured("wave", ROWS, 0.01)), "%.6f", ",")
        arguments = "fit", str(data), "--tol", "0.05", "-o", str(data.with_suffix(".onnx"))
        seconds = min(run(*arguments)[1] for _ in range(3))
    targets[f"the whole command: {seconds:.2f} s (at most {SECONDS:g})"] = seconds <= SECONDS
    return targets


def beside_pwlf(name: str, rows: int, pieces: int) -> dict[str, bool]:
    x, y = measured(name, rows, 0.01)
    network, ours = timed(fit, x, y, pieces=pieces)
    model = pwlf.PiecewiseLinFit(x, y, seed=0)
    _, theirs = timed(model.fit, pieces)
    errors = abs(np.array([network(x)[:, 0], model.predict(x)]) - y)
    largest, typical = errors.max(axis=1), np.sqrt(np.square(errors).mean(axis=1))
    case = f"{name}, {rows:,} rows, {pieces} pieces"
    print(f"{case}: root-mean-square error {typical[0]:.4f}, pwlf {typical[1]:.4f}")
    speed = f"{ours:.3f} s, pwlf {theirs:.1f} s: {theirs / ours:.0f}× (at least {SPEED_UP})"
    return {
        f"{case}: largest error {largest[0]:.4f}, pwlf {largest[1]:.4f}": largest[0] < largest[1],
        f"{case}: {speed}": theirs >= SPEED_UP * ours,
    }


def main() -> None:
    with threadpool_limits(1):
        targets = many_rows()
        for case in BESIDE_PWLF:
            targets |= beside_pwlf(*case)
    conclude(targets)


if __name__ == "__main__":
    main()
