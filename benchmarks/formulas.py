"""Compile the published formulas at 1e-6 of their range: python benchmarks/formulas.py

Each is compiled by the command line in a process of its own, so times include start-up, the
proof and writing the file. onnxruntime then runs the file at corners, edges, faces and inside.
"""

import json
import statistics
import tempfile
from pathlib import Path

import onnxruntime
from _cases import box_options, conclude, exact_values, probing_points, published_formulas, run


def measure(case: dict, path: Path) -> dict:
    box = box_options(case["domain"])
    output, seconds, memory = run(
        "compile", case["formula"], *box, f"--tol={case['tol']!r}", "--json", "-o", str(path)
    )
    row = json.loads(output) | {"seconds": seconds, "memory": memory}
    points = probing_points(case["domain"], 10_000)
    (values,) = onnxruntime.InferenceSession(path).run(None, {"input": points})
    row["seen"] = float(abs(values[:, 0] - exact_values(case, points)).max())
    row["ratio"] = row["units"] / case["baseline_units"] if case["baseline_units"] else None
    print(
        f"{case['name'][:24]:24} {row['units']:6} {case['baseline_units'] or '-':>8} "
        f"{row['depth']:5} {row['error_bound'] / case['tol']:9.2f} "
        f"{row['seen'] / row['error_bound']:10.2f} {seconds:7.2f}"
    )
    return row


def main() -> None:
    cases = published_formulas()
    print(f"{'formula':24}  units baseline depth bound/tol seen/bound seconds")
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(case, Path(folder, "f.onnx")) for case in cases]
    held = sum(
        row["evidence"] == "proved" and row["seen"] <= row["error_bound"] <= row["tol"]
        for row in rows
    )
    ratio = statistics.geometric_mean(row["ratio"] for row in rows if row["ratio"])
    seconds = sorted(row["seconds"] for row in rows)
    median, memory = statistics.median(seconds), max(row["memory"] for row in rows)
    most = max(row["units"] for row in rows)
    start_up = statistics.median(run("--help")[1] for _ in range(9))
    conclude(
        {
            f"proved, and inside the bound in onnxruntime: {held} of {len(rows)}": held
            == len(rows),
            f"units over the baseline, geometric mean: {ratio:.3f} (at most 0.6)": ratio <= 0.6,
            f"most units: {most:,} (at most 1,200)": most <= 1200,
            f"median time: {median:.2f} s (at most 1)": median <= 1,
            f"slowest: {seconds[-1]:.2f} s (at most 30)": seconds[-1] <= 30,
            f"peak memory: {memory:.0f} MiB (under 1024)": memory < 1024,
            f"netwright --help: {start_up:.3f} s (at most 0.4)": start_up <= 0.4,
        }
    )


if __name__ == "__main__":
    main()
