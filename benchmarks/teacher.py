"""Shares of stuck runs against Safran and Shamir's, and the time for 200 runs at width 20.

The peer is the same experiment in batched plain NumPy, which the tests use as their oracle. The
kernel's SIMD is also timed against a plain Numba loop.
"""

import json
import os
import tempfile
import time

import numba
import numpy as np
from _cases import conclude, run
from scipy.stats import fisher_exact

from netwright.landscape.teacher.kernel import descend, start

PUBLISHED = {6: 3, 10: 346, 20: 949}  # stuck, of 1,000 runs
RUNS = {6: 10_000, 10: 10_000, 20: 2000}


def loss_and_gradient(w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For weights of shape (runs, width, teacher)."""
    width, teacher = w.shape[1:]
    lengths = np.linalg.norm(w, axis=2, keepdims=True)
    unit = w / lengths
    among, across = np.clip(unit @ unit.mT, -1, 1), np.clip(unit, -1, 1)
    among[:, range(width), range(width)] = 1
    sines = np.sqrt(1 - among**2) @ lengths - np.sqrt(1 - across**2).sum(2, keepdims=True)
    own, pull = np.arccos(-among) @ w, np.arccos(-across)
    overlap = np.sqrt(1 - across**2) + pull * across
    gradient = (sines * unit + own - pull) / (2 * np.pi)
    # Euler's identity for the student's own term, of degree 2, and the cross term, of degree 1.
    loss = (w * gradient).sum((1, 2)) / 2 - (lengths * overlap).sum((1, 2)) / (4 * np.pi)
    return loss + teacher * (np.pi + teacher - 1) / (4 * np.pi), gradient


def numpy_runs(teacher: int, width: int, runs: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The last loss of each run, and its steps. Finished runs leave the batch."""
    w = np.array([start(teacher, width, seed, index) for index in range(runs)])
    losses, steps, going = np.zeros(runs), np.zeros(runs, int), np.arange(runs)
    while len(going):
        losses[going], gradient = loss_and_gradient(w)
        keep = (losses[going] >= 1e-6) & (np.linalg.norm(gradient, axis=2).max(1) >= 1e-7)
        w, going = (w - 0.1 * gradient)[keep], going[keep]
        steps[going] += 1
    return losses, steps


def plain_descent(w: np.ndarray, step: float, steps: int) -> None:
    """The steps of one run, in place, as loops for Numba. It spares the loss and the stopping."""
    width, teacher = w.shape
    pull, sines = np.empty((width, teacher)), np.empty(width)
    for _ in range(steps):
        pairs = w @ w.T
        lengths = np.sqrt(np.diag(pairs))
        for i in range(width):
            sines[i] = 0.0
            for j in range(i):
                cosine = min(max(pairs[i, j] / (lengths[i] * lengths[j]), -1.0), 1.0)
                sine = np.sqrt(1 - cosine * cosine)
                pairs[i, j] = pairs[j, i] = np.arccos(-cosine)
                sines[i] += sine * lengths[j]
                sines[j] += sine * lengths[i]
            for j in range(teacher):
                cosine = min(max(w[i, j] / lengths[i], -1.0), 1.0)
                pull[i, j] = np.arccos(-cosine)
                sines[i] -= np.sqrt(1 - cosine * cosine)
        for i in range(width):
            pairs[i, i] = sines[i] / lengths[i] + np.pi
        w -= step / (2 * np.pi) * (pairs @ w - pull)


def compare_with_plain_numba(steps: int = 2000, step: float = 1e-3) -> None:
    plain = numba.njit(plain_descent, fastmath={"contract"}, error_model="numpy")
    print("\nwidth  CPU microseconds a step: SIMD  plain Numba")
    for width in (2, *PUBLISHED):  # the first pass compiles both
        starts = [start(width, width, 0, index) for index in range(8)]
        began = time.process_time()
        endings = list(descend(enumerate(starts), width, width, step, steps))
        middle = time.process_time()
        for w in starts:
            plain(w, step, steps)
        seconds = np.array([middle - began, time.process_time() - middle])
        if width in PUBLISHED:
            np.testing.assert_allclose(starts[endings[0].run], endings[0].weights, atol=1e-9)
            print("{:5} {:30.2f} {:12.2f}".format(width, *seconds * 1e6 / (len(starts) * steps)))


def command(width: int, runs: int) -> tuple[dict, float]:
    sizes = (f"--teacher={width}", f"--width={width}", f"--runs={runs}")
    output, seconds, _ = run("landscape", "teacher-student", *sizes, "--json")
    return json.loads(output), seconds


def main() -> None:
    targets = {}
    print("width   runs   stuck      95% interval  published  p, Fisher  seconds")
    for width, published in PUBLISHED.items():
        facts, seconds = command(width, runs := RUNS[width])
        (lo, hi), stuck = facts["stuck_interval"], facts["stuck"]
        p = fisher_exact([[stuck, runs - stuck], [published, 1000 - published]]).pvalue
        print(
            f"{width:5} {runs:6} {stuck / runs:7.2%}  {lo:6.2%} to {hi:6.2%} "
            f"{published / 1000:10.1%} {p:10.2f} {seconds:8.1f}"
        )
        targets[f"width {width}: within sampling error of the published share"] = p > 0.01

    print("\n200 runs at width 20, the whole command     seconds")
    for threads in (os.cpu_count(), 1):
        with tempfile.TemporaryDirectory() as folder:
            os.environ |= {"NUMBA_CACHE_DIR": folder, "NUMBA_NUM_THREADS": str(threads)}
            for cache in ("cold", "warm"):
                facts, seconds = command(20, 200)
                print(f"{(case := f'{threads} thread(s), {cache} cache'):42} {seconds:8.1f}")
                targets[f"{case}: at most 15 s"] = seconds <= 15
    began = time.perf_counter()
    losses, _ = numpy_runs(20, 20, 200)
    print(f"{'batched NumPy':42} {time.perf_counter() - began:8.1f}")
    targets["NumPy finds as many stuck runs"] = (losses > 1e-3).sum() == facts["stuck"]
    compare_with_plain_numba()
    conclude(targets)


if __name__ == "__main__":
    main()
