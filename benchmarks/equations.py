"""Models of equations: accuracy, size and export, with a finite-volume solver beside them."""

import json
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import onnxruntime
from _cases import box_options, conclude, run
from _equations import PROBLEMS, foot

from netwright import rom

CELLS = 1024


@numba.njit(fastmath=True)
def finite_volumes(t, m):
    """The example by second-order upwinding with the MC limiter, at a Courant number of 0.9."""
    edges = np.arange(CELLS + 1) / CELLS
    u = np.minimum(np.maximum((0.1 - np.arange(-2, CELLS + 1) / CELLS) * CELLS, 0), 1)
    steps = int(t * (1 + abs(m)) * CELLS / 0.9) + 1
    at_edges = (1 + m * np.sin(2 * np.pi * edges)) * t / steps * CELLS
    at_centres = (at_edges[1:] + at_edges[:-1]) / 2
    faces = np.empty(CELLS + 1)
    for _ in range(steps):
        for i in range(CELLS + 1):
            a, b = u[i + 1] - u[i], u[i + 2] - u[i + 1]
            limit = 2 * min(abs(a), abs(b)) * (a * b > 0)
            faces[i] = u[i + 1] + (1 - at_edges[i]) / 2 * max(min((a + b) / 2, limit), -limit)
        for i in range(CELLS):
            u[i + 2] -= at_centres[i] * (faces[i + 1] - faces[i])
        u[-1] = u[-2]
    return u[2:-1]


def seconds(function):
    function()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measured(problem, folder):
    model_file, network_file = str(folder / "m.nwr"), str(folder / "m.onnx")
    options = [f"--{key}={value}" for key, value in problem.options.items()]
    options += [
        f"--initial={problem.initial}",
        *box_options(problem.domain),
        f"--tol={problem.tol}",
    ]
    out, built, _ = run("rom", "build", *options, "-o", model_file, "--json")
    model, rows = rom.load(model_file), problem.queries(12)
    error = max(problem.error(lambda x, row=row: model(row, x), row) for row in rows)
    sizes, exported, _ = run("rom", "export", model_file, "-o", network_file, "--json")
    session, gap = onnxruntime.InferenceSession(network_file), 0.0
    for row in rows:
        points = np.column_stack([model.x, np.tile(row, (len(model.x), 1))])
        gaps = session.run(None, {"input": points})[0][:, 0] - model(row)
        gap = max(gap, np.sqrt(np.trapezoid(gaps**2, model.x)))
    return error, json.loads(out)["numbers"], built, json.loads(sizes)["units"], exported, gap


def main():
    print(f"{'problem':16}     tol   error numbers build s   units export s onnxruntime - predict")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, problem in PROBLEMS.items():
            results[name] = row = measured(problem, Path(folder))
            print(
                f"{name:16} {problem.tol:7.0e}",
                "{:7.1e} {:7} {:7.1f} {:7} {:8.1f} {:11.1e}".format(*row),
            )

    model, rows = PROBLEMS["front"].build(), PROBLEMS["front"].queries(200)[2:]
    x = (np.arange(CELLS) + 0.5) / CELLS
    solver = seconds(lambda: [finite_volumes(*row) for row in rows]) / len(rows)
    batch = seconds(lambda: model(rows, x)) / len(rows)
    single = seconds(lambda: [model(row, x) for row in rows]) / len(rows)
    exact = np.array([foot(x, *row) < 0.1 for row in rows])
    errors = [
        np.sqrt(((u - exact) ** 2).mean(1)).max()
        for u in (model(rows, x), np.array([finite_volumes(*row) for row in rows]))
    ]
    print(f"\ncompiled solver: {solver * 1e6:.0f} us, L2 error at the centres {errors[1]:.1e}")
    print(f"batch: {batch * 1e6:.1f} us, error {errors[0]:.1e}; alone: {single * 1e6:.0f} us")
    conclude(
        {
            "every error is within its tolerance": all(
                results[k][0] <= p.tol for k, p in PROBLEMS.items()
            ),
            "the example builds in 10 s": results["front"][2] <= 10,
            "and stores at most 5,000 numbers": results["front"][1] <= 5000,
            f"a query in a batch is 100x faster than the solver: {solver / batch:.0f}x": solver
            >= 100 * batch,
            "and more accurate": errors[0] < errors[1],
            "onnxruntime agrees within the tolerance": all(
                results[k][5] <= p.tol for k, p in PROBLEMS.items()
            ),
        }
    )


if __name__ == "__main__":
    main()
