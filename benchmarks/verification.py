"""Time inspect and verify, and set verify beside Marabou: python benchmarks/verification.py [PART]

The parts are start, one_input, marabou and two_inputs. Our times are those of the whole command,
start-up included. The cache of kernels is warm, except in the first runs that start times.
Marabou's times are of a whole process too, which is killed at the time limit.
"""

import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from _cases import NETWRIGHT, at_most_for_all, box_options, conclude, published_formulas, shared

import netwright
from netwright import constructions

LIMIT = 60
ADVISER, ADVISER_LIMIT = "trained 5-6x50-5", 10
IMPORTS = [sys.executable, "-c", "import numpy, onnx, scipy.linalg"]
MARABOU = """
import sys
from maraboupy import Marabou
network = Marabou.read_onnx(sys.argv[1])
print(network.solve(verbose=False, options=Marabou.createOptions(verbosity=0, numWorkers=2),
                    propertyFilename=sys.argv[2])[0])
"""


def timed(*arguments: object) -> tuple[dict, float]:
    start = time.perf_counter()
    done = subprocess.run([NETWRIGHT, *map(str, arguments), "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout), time.perf_counter() - start


def cpu_seconds() -> float:
    """Of all the child processes that have ended."""
    return os.times().children_user + os.times().children_system


def seconds_of(command: list, **options) -> np.ndarray:
    """The wall time and the CPU time of a process, which must prove, refute or fit."""
    start, before = time.perf_counter(), cpu_seconds()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode > 1 or "error:" in done.stderr:
        sys.exit(f"failed: {done.stderr}")
    return np.array([time.perf_counter() - start, cpu_seconds() - before])


def first_jobs(folder: Path):
    """Easy claims that hold and fail, and fits on a line and on a plane."""
    trained = shared() / "public" / "onnx" / "torch_legacy_xy.onnx"
    against = "verify", trained, "x*y", "--on=x=-1:1", "--on=y=-1:1"
    yield "formula, holds", [*against, "--tol=0.2"]
    yield "formula, fails", [*against, "--tol=0.001"]
    (_, path, box, holds), (*_, fails) = random_queries(folder, np.random.default_rng(0))
    for name, unsafe in (("holds", holds), ("fails", fails)):
        write_property(folder / f"{name}.vnnlib", box, 1, unsafe)
        yield f"property, {name}", ["verify", path, "--property", folder / f"{name}.vnnlib"]
    cases = runpy.run_path(str(shared() / "cases" / "solvers.py"))["CASES"]
    for name in ("buckley", "vortices"):
        case = cases[name]()
        axes = dict(zip("xy", case.x if isinstance(case.x, tuple) else [case.x], strict=False))
        np.savez(path := folder / f"{name}.npz", params=case.params, u=case.u, **axes)
        options = [
            f"--{key}" + f"={value}" * (value is not True) for key, value in case.options.items()
        ]
        yield f"rom fit, {name}", ["rom", "fit", path, "-o", folder / "model.nwr", *options]


def start(folder: Path) -> dict[str, bool]:
    """Each job with an empty cache of kernels, and then again, in turns with Python's imports."""
    added, ratios = {}, {}
    print(f"{'wall and CPU seconds':20}{'first':>14}{'later':>14}{'imports':>14}")
    for name, arguments in first_jobs(folder):
        command, is_verify = [NETWRIGHT, *arguments], arguments[0] == "verify"
        environment = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        cold = seconds_of(command, env=environment)
        turns = [
            (seconds_of(command, env=environment), seconds_of(IMPORTS))
            for _ in range(3 if is_verify else 1)
        ]
        warm, imports = np.min(turns, axis=0)
        print(f"{name:20}" + "".join(f"{t:8.2f}{cpu:6.2f}" for t, cpu in (cold, warm, imports)))
        added[name] = cold[1] - warm[1]
        if is_verify:
            ratios[name] = warm[1] / imports[1]
    targets = at_most_for_all("CPU seconds that a first run adds", added, 10)
    return targets | at_most_for_all(
        "CPU time of a later verify, over that of the imports", ratios, 2
    )


def one_input(folder: Path) -> dict[str, bool]:
    netwright.save(constructions.sawtooth(20), folder / "saw.onnx")
    facts, counting = timed("inspect", folder / "saw.onnx")
    knots = np.linspace(0, 1, 100_001)
    weights = np.diff(np.diff(knots**2) / np.diff(knots), prepend=0.0)[None]
    layers = [
        netwright.Layer(np.ones((100_000, 1)), -knots[:-1]),
        netwright.Layer(weights, np.zeros(1), "identity"),
    ]
    netwright.save(netwright.Network(layers), folder / "many.onnx")
    answer, proving = timed("verify", folder / "many.onnx", "x^2", "--on=x=0:1", "--tol=1e-10")
    width = answer["error_upper"] / answer["error_lower"] - 1
    return {
        f"{facts['pieces']:,} pieces counted in {counting:.1f} s (at most 5)": (
            facts["pieces"] == 2**20 and counting <= 5
        ),
        f"100,000 pieces {answer['verdict']} in {proving:.1f} s (at most 10), "
        f"bracket {width:.2%} wide (at most 5%)": (
            answer["verdict"] == "proved" and proving <= 10 and width <= 0.05
        ),
    }


def two_inputs(folder: Path) -> dict[str, bool]:
    cases = [
        {"formula": "x*y", "domain": {"x": (-1, 1), "y": (-1, 1)}, "tol": 2e-6},
        {
            "formula": "exp(-x^2/2)*sin(3*y)",
            "domain": {"x": (-2, 2), "y": (0, math.pi)},
            "tol": 2e-6,
        },
        *(case for case in published_formulas() if len(case["domain"]) == 2),
    ]
    times = []
    for case in cases:
        tol, path = 100 * case["tol"], folder / "f.onnx"
        network = netwright.compile(case["formula"], case["domain"], tol)
        netwright.save(network, path)
        options = [*box_options(case["domain"]), f"--tol={2 * tol}", f"--timeout={LIMIT}"]
        answer, seconds = timed("verify", path, case["formula"], *options)
        times.append(seconds if answer["verdict"] == "proved" else math.inf)
        size = f"{case['formula'][:40]:40} {network.units:4} units"
        print(f"{size} {answer['verdict']} {seconds:5.1f} s")
    proved = [seconds for seconds in times if seconds <= LIMIT]
    text = f"two inputs: {len(proved)} of {len(times)} proved in {LIMIT} s"
    return {
        f"{text}; median {np.median(times):.1f} s, slowest {max(proved):.1f} s": proved == times
    }


def write_property(path: Path, box: list[tuple[float, float]], outputs: int, unsafe: str) -> None:
    names = [*(f"X_{i}" for i in range(len(box))), *(f"Y_{k}" for k in range(outputs))]
    lines = [f"(declare-const {name} Real)" for name in names]
    for i, (lo, hi) in enumerate(box):
        lines += [f"(assert (>= X_{i} {lo:.6f}))", f"(assert (<= X_{i} {hi:.6f}))"]
    path.write_text("\n".join([*lines, f"(assert {unsafe})", ""]))


def train_adviser(path: Path) -> None:
    """A network shaped like ACAS Xu's: the cost of five turns, from an intruder's state."""
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    turns = torch.tensor([0, 0.3, -0.3, 0.6, -0.6])

    def costs(states):
        distance, bearing, heading, own, other = states.T[:, :, None]
        ahead = (distance + 1) * torch.exp(1j * math.pi * bearing)
        ahead = ahead + (0.3 + 0.2 * other) * torch.exp(1j * math.pi * heading)
        gap = abs(ahead - (0.3 + 0.2 * own) * torch.exp(1j * turns))
        return torch.exp(-2 * gap**2) + 0.1 * abs(turns)

    linears = [torch.nn.Linear(n, m) for n, m in pairwise([5, *[50] * 6, 5])]
    model = torch.nn.Sequential(*(part for each in linears for part in (each, torch.nn.ReLU())))[
        :-1
    ]
    optimizer = torch.optim.Adam(model.parameters())
    for rate in np.linspace(4e-3, 0, 2000):
        optimizer.param_groups[0]["lr"] = rate
        states = 2 * torch.rand(256, 5) - 1
        optimizer.zero_grad()
        (model(states) - costs(states)).square().mean().backward()
        optimizer.step()
    netwright.save(netwright.load(model), path)


def adviser_queries(folder: Path):
    train_adviser(path := folder / "adviser.onnx")
    box = [(-0.2, 1), (-1, 1), (-1, 1), (0, 1), (-1, 0)]
    points = np.random.default_rng(0).uniform(-0.25, 1.25, (200_000, 5)).clip(0, 1)
    top = netwright.load(path)(np.min(box, axis=1) + np.ptp(box, axis=1) * points)[:, 0].max()
    for step in (0.02, -0.01):
        yield ADVISER, path, box, f"(>= Y_0 {top + step:.3f})"
    hard_left = " ".join(f"(<= Y_3 Y_{k})" for k in (0, 1, 2, 4))
    yield ADVISER, path, [(0.3, 1), *[(-1, 1)] * 4], f"(and {hard_left})"


def random_queries(folder: Path, random: np.random.Generator):
    sizes = [5, 30, 30, 30, 1]
    layers = [
        netwright.Layer(
            random.normal(0, (2 / n) ** 0.5, (m, n)).astype(np.float32),
            random.normal(0, 0.1, m).astype(np.float32),
            "relu" if m > 1 else "identity",
        )
        for n, m in pairwise(sizes)
    ]
    netwright.save(network := netwright.Network(layers), folder / "random.onnx")
    top = network(random.uniform(-1.5, 1.5, (1_000_000, 5)).clip(-1, 1)).max()
    for step in (0.1, -0.02):
        yield (
            "random 5-30-30-30",
            folder / "random.onnx",
            [(-1, 1)] * 5,
            f"(>= Y_0 {top + step:.3f})",
        )


def queries(folder: Path):
    """Each network with its box, and unsafe sets on both sides of what it reaches."""
    samples, square = shared() / "public" / "onnx", [(-1, 1)] * 2
    for name, text, box in (
        ("compiled x*y", "x*y", square),
        ("compiled sin*exp", "exp(-x^2/2)*sin(3*y)", [(-2, 2), (0, 3)]),
    ):
        path = folder / f"{len(text)}.onnx"
        domain = dict(zip("xy", box, strict=True))
        netwright.save(netwright.compile(text, domain, 1e-3, dtype="float32"), path)
        yield from ((name, path, box, f"(>= Y_0 {level})") for level in (1.01, 0.99))
    for level in (1.05, 0.9):
        yield "trained x*y", samples / "torch_legacy_xy.onnx", square, f"(>= Y_0 {level})"

    random = np.random.default_rng(0)
    yield from random_queries(folder, random)
    yield from adviser_queries(folder)

    mnist = samples / "marabou_torch_mnist2x10.onnx"
    image = random.uniform(0, 1, 784)
    second, first = np.argsort(netwright.load(mnist)([image])[0])[-2:]
    for radius in (0.002, 0.01, 0.05):
        box = [(max(x - radius, 0), min(x + radius, 1)) for x in image]
        yield f"MNIST, radius {radius}", mnist, box, f"(>= Y_{second} Y_{first})"


def beside_marabou(folder: Path) -> dict[str, bool]:
    agree = []
    for name, path, box, unsafe in queries(folder):
        query = folder / "p.vnnlib"
        write_property(query, box, len(netwright.load(path).outputs), unsafe)
        limit = ADVISER_LIMIT if name == ADVISER else LIMIT
        first = cpu_seconds()
        answer, ours = timed("verify", path, "--property", query, f"--timeout={limit}")
        start, between = time.perf_counter(), cpu_seconds()
        try:
            command = [sys.executable, "-W", "ignore", "-c", MARABOU, path, query]
            said = subprocess.run(command, capture_output=True, text=True, timeout=limit).stdout
        except subprocess.TimeoutExpired:
            said = "timeout"
        theirs, word = time.perf_counter() - start, (said.split() or ["error"])[-1]
        if word in ("sat", "unsat"):
            agree.append(answer["verdict"] == {"sat": "refuted", "unsat": "proved"}[word])
        print(
            f"{name:22} {unsafe:16.16} {answer['verdict']:9} {ours:5.1f} s, "
            f"{between - first:5.2f} CPU   Marabou {word:7} {theirs:5.1f} s, "
            f"{cpu_seconds() - between:5.2f} CPU"
        )
    text = (
        f"the same verdict as Marabou on {sum(agree)} of the {len(agree)} queries that it answered"
    )
    return {text: bool(agree) and all(agree)}


def warm_up(folder: Path) -> None:
    """The search has a kernel for up to two inputs and one for more, with curves or without."""
    path, claim = folder / "warm.onnx", folder / "warm.vnnlib"
    for formula, names in (("x*y", "xy"), ("x*y+z", "xyz")):
        netwright.save(netwright.compile(formula, dict.fromkeys(names, (0, 1)), 0.1), path)
        timed("verify", path, "--tol=1")
        write_property(claim, [(0, 1)] * len(names), 1, f"(>= Y_0 {len(names) - 0.8})")
        timed("verify", path, "--property", claim)


def main() -> None:
    parts = {
        "start": start,
        "one_input": one_input,
        "marabou": beside_marabou,
        "two_inputs": two_inputs,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        warm_up(folder)
        targets = {}
        for part in sys.argv[1:] or parts:
            targets |= parts[part](folder)
        conclude(targets)


if __name__ == "__main__":
    main()
