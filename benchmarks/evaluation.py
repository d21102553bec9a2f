"""Time compiled networks beside onnxruntime: python benchmarks/evaluation.py

Both get the same points, dtype and number of threads. onnxruntime gets its best batch size,
and the better of sharing each batch among the threads or giving each thread its own batches.
Exits 1 if a speed-up is below its target, or a set-up above its limit.

Set-up is the processor time that the first call takes in a new process, imports included, beyond
that of the second. The peak is the best rate of a loop of independent multiply-adds on one thread,
times the threads. A share of it counts the terms and biases left once equal sums are merged. It can
pass 100% where a processor adds, or takes a maximum, beside its multiply-add units.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numba
import numpy as np
import onnxruntime
from _cases import published_formulas

import netwright
from netwright.arrays import Floats
from netwright.network.runtime import native
from netwright.network.runtime.evaluation import run_in_slices
from netwright.network.runtime.generated import operations_of
from netwright.network.runtime.kernel import lay_out
from netwright.network.runtime.steps import sums_of

TARGETS = {"deep": 6.0, "shallow": 25.0}
PUBLISHED_TARGET = 8.0  # of the median
SET_UP_LIMIT = 1.0  # seconds
BATCHES = (64, 256, 1024, 4096, 16_384, 65_536)
TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
DEEP = {
    "x^2": {"x": (0, 1)},
    "sin(x)": {"x": (0, math.pi)},
    "x*y": {"x": (-1, 1), "y": (-1, 1)},
    "exp(-x^2/2)*sin(3*y)": {"x": (-2, 2), "y": (0, math.pi)},
    "x*y/sqrt(1+z^2) + log(1+x*z)": {"x": (0, 1), "y": (-1, 1), "z": (0, 2)},
}
SHALLOW = [
    ("exp(x)", {"x": (0, 1)}, "float64", 1e-6),
    ("log(x)", {"x": (1, 32)}, "float64", 1e-6),
    ("sin(x)", {"x": (0, 100)}, "float32", 1e-2),
]
SET_UP = """
import sys, time, numpy as np, netwright
network = netwright.load(sys.argv[1])
lows, highs = np.array(list(network.certificate.domain.values())).T
points = np.random.default_rng(0).uniform(lows, highs, (int(sys.argv[2]), len(lows)))
times = [time.process_time()]
for _ in range(2):
    network(points)
    times.append(time.process_time())
print(2 * times[1] - times[0] - times[2])
"""
CHAINS, ROUNDS = 12, 500_000  # enough chains to hide the latency, and few enough for registers

Evaluator = Callable[[Floats], object]


def seconds(evaluate: Evaluator, points: Floats, threads: int = 1) -> float:
    """Processor time on one thread, which other jobs disturb less; else elapsed time."""
    clock = time.thread_time if threads == 1 and os.name == "posix" else time.perf_counter
    start = clock()
    evaluate(points)
    return clock() - start


def set_up_seconds(path: Path, count: int) -> float:
    command = [sys.executable, "-c", SET_UP, str(path), str(count)]
    return float(subprocess.check_output(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}))


def peak_rate(dtype: np.dtype) -> float:
    """Multiply-adds a second, in the best of many short runs."""
    lanes = native.host().vector_bytes // dtype.itemsize
    v, chains = f"<{lanes} x {native.SCALARS[dtype.itemsize]}>", range(CHAINS)
    fused = f"@llvm.fmuladd.v{lanes}f{8 * dtype.itemsize}"
    lines = [
        f"declare {v} {fused}({v}, {v}, {v})",
        "define void @run(i64 %count, ptr %data) { entry:",
        *(f"%start{k} = load volatile {v}, ptr %data, align 4" for k in [*chains, "a", "b"]),
        "br label %loop loop: %round = phi i64 [0, %entry], [%next, %loop]",
        *(f"%old{k} = phi {v} [%start{k}, %entry], [%new{k}, %loop]" for k in chains),
        *(f"%new{k} = call {v} {fused}({v} %starta, {v} %startb, {v} %old{k})" for k in chains),
        "%next = add i64 %round, 1 %more = icmp ult i64 %next, %count",
        "br i1 %more, label %loop, label %done done:",
        *(f"store volatile {v} %new{k}, ptr %data, align 4" for k in chains),
        "ret void }",
    ]
    spin = partial(native.Function("\n".join(lines), pointers=1), ROUNDS)
    took = min(seconds(spin, np.zeros(lanes, dtype)) for _ in range(500))
    return CHAINS * lanes * ROUNDS / took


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


def best_onnxruntime(path: Path, threads: int, width: int, points: Floats) -> tuple[int, Evaluator]:
    batches = [batch for batch in BATCHES if batch * width <= 2**23]  # beyond any cache already
    candidates = []
    for callers in {1, threads}:
        session = open_session(path, threads // callers)
        for batch in batches:
            evaluate = partial(in_batches, session, callers, batch)
            took = min(seconds(evaluate, points[: 2 * batches[-1]], threads) for _ in range(3))
            candidates.append((took, batch, evaluate))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def compare(
    network: netwright.Network, path: Path, count: int, threads: int, repeats: int
) -> tuple[float, float, int]:
    """Our seconds, onnxruntime's, and its batch size."""
    certificate = network.certificate
    lows, highs = np.array(list(certificate.domain.values())).T
    points = np.random.default_rng(0).uniform(lows, highs, (count, len(lows)))
    points = points.astype(network.dtype)
    numba.set_num_threads(threads)
    batch, rival = best_onnxruntime(path, threads, network.width, points)
    sample = points[:50_000]
    expected = np.concatenate([values for share in rival(sample) for values in share])
    values = network(points)[: len(sample)]
    np.testing.assert_allclose(values, expected, rtol=0, atol=2 * certificate.error_bound)

    # Taking turns exposes both to the same noise.
    pairs = [[seconds(f, points, threads) for f in (network, rival)] for _ in range(repeats)]
    return *np.min(pairs, axis=0), batch


def shares_of_peak(network: netwright.Network, points_a_second: float, peak: float) -> str:
    kinds = [operation.kind for operation in operations_of(sums_of(network.layers))]
    sums = sum(kind in ("scale", "affine", "term") for kind in kinds)
    share = points_a_second / peak
    return f"{sums * share:.0%} | {(sums + kinds.count('relu')) * share:.0%}"


def networks() -> Iterator[tuple[str, netwright.Network]]:
    for formula, box in DEEP.items():
        for dtype, tol in TOLERANCES.items():
            yield "deep", netwright.compile(formula, box, tol=tol, dtype=dtype)
    for formula, box, dtype, tol in SHALLOW:
        yield "shallow", netwright.compile(formula, box, tol=tol, dtype=dtype, depth=1)


def on_published_formulas(count: int, repeats: int) -> float:
    """The median speed-up on one thread, in float64, over the formulas that take any unit."""
    print(f"{count:,} points, onnxruntime {onnxruntime.__version__}, {native.host().name}\n")
    print("| Formula | Units | netwright, ms | onnxruntime, ms | Its batch | Speed-up |")
    print("|---" * 6 + "|")
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in published_formulas():
            network = netwright.compile(case["formula"], case["domain"], case["tol"])
            if network.units:
                netwright.save(network, path := Path(folder) / "network.onnx")
                ours, theirs, batch = compare(network, path, count, 1, repeats)
                ratios[case["name"]] = theirs / ours
                print(
                    f"| {case['name']} | {network.units} | {ours * 1e3:.1f} "
                    f"| {theirs * 1e3:.1f} | {batch} | {theirs / ours:.1f} |",
                    flush=True,
                )
    median = float(np.median([*ratios.values()]))
    print(f"\n- Median of {len(ratios)} speed-ups: {median:.1f}, target {PUBLISHED_TARGET:.0f}.")
    for label, extreme in (("Least", min), ("Greatest", max)):
        name = extreme(ratios, key=ratios.get)
        print(f"- {label}: {ratios[name]:.1f}, for {name}.")
    return median


def engines(count: int = 300_000) -> None:
    """The nanoseconds that a point takes in each engine, on one thread."""
    print("\n| Formula | Depth | onnxruntime | Kernel | Generated code or table |")
    cases = [(formula, DEEP[formula], None) for formula in ("x*y", "exp(-x^2/2)*sin(3*y)")]
    numba.set_num_threads(1)
    for formula, box, depth in [*cases, ("exp(x)", {"x": (0, 1)}, 1)]:
        network = netwright.compile(formula, box, 1e-6, depth=depth)
        points = np.random.default_rng(0).uniform(*np.transpose([*box.values()]), (count, len(box)))
        with tempfile.TemporaryDirectory() as folder:
            netwright.save(network, path := Path(folder) / "network.onnx")
            rival = best_onnxruntime(path, 1, network.width, points)[1]
        kernel = partial(run_in_slices, lay_out(sums_of(network.layers)), outputs=1)
        times = [min(seconds(f, points) for _ in range(5)) for f in (rival, kernel, network)]
        cells = " | ".join(f"{1e9 * each / count:.3g}" for each in times)
        print(f"| `{formula}` | {network.depth} | {cells} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--published", action="store_true", help="only the published formulas")
    arguments = parser.parse_args()
    count = arguments.points
    if arguments.published:
        return int(on_published_formulas(count, arguments.repeats) < PUBLISHED_TARGET)
    thread_counts = [n for n in (1, 2) if n <= numba.config.NUMBA_NUM_THREADS]

    print(f"{count:,} points, onnxruntime {onnxruntime.__version__}, {native.host().name}\n")
    peaks = {dtype: peak_rate(np.dtype(dtype)) for dtype in TOLERANCES}
    for dtype, peak in peaks.items():
        print(f"- Peak in {dtype}: {peak / 1e9:.1f}e9 multiply-adds a second on one thread.")
    print(
        "\n| Formula | dtype | Depth | Units | Threads | Set-up, s | netwright, ms "
        "| onnxruntime, ms | Its batch | Speed-up | Share of peak | With ReLUs |"
    )
    print("|---" * 12 + "|")
    speedups, set_ups = {kind: [] for kind in TARGETS}, []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.onnx"
        for kind, network in networks():
            netwright.save(network, path)
            set_ups.append(set_up_seconds(path, count))
            for threads in thread_counts:
                ours, theirs, batch = compare(network, path, count, threads, arguments.repeats)
                speedups[kind].append(theirs / ours)
                peak = peaks[network.dtype.name] * threads
                shares = shares_of_peak(network, count / ours, peak) if kind == "deep" else "– | –"
                print(
                    f"| `{network.certificate.formulas[0]}` | {network.dtype} | {network.depth} "
                    f"| {network.units} | {threads} | {set_ups[-1]:.2f} | {ours * 1e3:.1f} "
                    f"| {theirs * 1e3:.1f} | {batch} | {theirs / ours:.1f} | {shares} |",
                    flush=True,
                )
    print()
    for kind, ratios in speedups.items():
        print(
            f"- Speed-up, {kind}: least {min(ratios):.1f}, median {np.median(ratios):.1f}, "
            f"target {TARGETS[kind]:.0f}."
        )
    print(f"- Set-up: most {max(set_ups):.2f} s, limit {SET_UP_LIMIT:.0f} s.")
    engines()
    slow = any(min(speedups[kind]) < target for kind, target in TARGETS.items())
    return int(slow or max(set_ups) > SET_UP_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
