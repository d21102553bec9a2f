"""Time compiled networks beside onnxruntime: python benchmarks/evaluation.py

Both get the same points, dtype and number of threads. onnxruntime gets its best batch size,
and the better of sharing each batch among the threads or giving each thread its own batches.
Exits 1 if any speed-up is below the target.
"""

import argparse
import math
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
import onnxruntime

import netwright
from netwright.arrays import Floats

TARGET = 3.0
BATCHES = (256, 1024, 4096, 16_384, 65_536, 262_144)
TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
CASES = {
    "x^2": {"x": (0, 1)},
    "sin(x)": {"x": (0, math.pi)},
    "x*y": {"x": (-1, 1), "y": (-1, 1)},
    "exp(-x^2/2)*sin(3*y)": {"x": (-2, 2), "y": (0, math.pi)},
    "x*y/sqrt(1+z^2) + log(1+x*z)": {"x": (0, 1), "y": (-1, 1), "z": (0, 2)},
}

Evaluator = Callable[[Floats], object]


def seconds(evaluate: Evaluator, points: Floats) -> float:
    start = time.perf_counter()
    evaluate(points)
    return time.perf_counter() - start


def open_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its idle threads would otherwise spin on the cores that the next measurement needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def in_batches(
    session: onnxruntime.InferenceSession, callers: int, batch: int, points: Floats
) -> list[list[Floats]]:
    def run(share: Floats) -> list[Floats]:
        starts = range(0, len(share), batch)
        return [session.run(None, {"input": share[k : k + batch]})[0] for k in starts]

    if callers == 1:
        return [run(points)]
    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(run, np.array_split(points, callers)))


def best_onnxruntime(path: Path, threads: int, points: Floats) -> tuple[int, Evaluator]:
    candidates = []
    for callers in {1, threads}:
        session = open_session(path, threads // callers)
        for batch in BATCHES:
            evaluate = partial(in_batches, session, callers, batch)
            took = min(seconds(evaluate, points[: max(BATCHES)]) for _ in range(3))
            candidates.append((took, batch, evaluate))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def compare(
    network: netwright.Network, path: Path, count: int, threads: int, repeats: int
) -> float:
    """Print one row of the table and return the speed-up."""
    certificate = network.certificate
    lows, highs = np.array(list(certificate.domain.values())).T
    points = np.random.default_rng(0).uniform(lows, highs, (count, len(lows)))
    points = points.astype(network.dtype)
    numba.set_num_threads(threads)
    batch, rival = best_onnxruntime(path, threads, points)
    expected = np.concatenate([values for share in rival(points) for values in share])
    np.testing.assert_allclose(network(points), expected, rtol=0, atol=2 * certificate.error_bound)

    # Taking turns exposes both to the same noise.
    pairs = [(seconds(network, points), seconds(rival, points)) for _ in range(repeats)]
    ours, theirs = np.min(pairs, axis=0)
    print(
        f"| `{certificate.formulas[0]}` | {network.dtype} | {network.depth} | {network.units} "
        f"| {threads} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {batch} | {theirs / ours:.1f} |",
        flush=True,
    )
    return theirs / ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    thread_counts = [n for n in (1, 2) if n <= numba.config.NUMBA_NUM_THREADS]

    print(f"{arguments.points:,} points, onnxruntime {onnxruntime.__version__}\n")
    print(
        "| Formula | dtype | Depth | Units | Threads | netwright, ms | onnxruntime, ms "
        "| Its batch | Speed-up |\n" + "|---" * 9 + "|"
    )
    speedups = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.onnx"
        for formula, box in CASES.items():
            for dtype, tol in TOLERANCES.items():
                network = netwright.compile(formula, box, tol=tol, dtype=dtype)
                netwright.save(network, path)
                for threads in thread_counts:
                    speedups.append(
                        compare(network, path, arguments.points, threads, arguments.repeats)
                    )
    print(
        f"\nSpeed-up: least {min(speedups):.1f}, median {np.median(speedups):.1f}, "
        f"target {TARGET:.0f}."
    )
    return int(min(speedups) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
