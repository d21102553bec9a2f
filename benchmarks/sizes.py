"""Units on elementary functions, on long sums and under limits: python benchmarks/sizes.py [limits]

With `limits`, it only compares the default network with those that limits give.
"""

import itertools
import json
import math
import resource
import sys
import tempfile
import time

import numpy as np
import sympy
from _cases import (
    SIZE_TABLE,
    TABLE_FORMULAS,
    conclude,
    exact_values,
    probing_points,
    published_formulas,
    run,
)

import netwright
from netwright.constructions import interpolant

# Each sum's k-th term of n, and its tolerance.
SUMS = {
    "sin({k}*x)/{k}^2": 1e-4,
    "exp(-(x-{k}/{n})^2)/{n}": 1e-6,
    "1/(x+{k})": 1e-6,
    "abs(x-{k}/{n})": 1e-6,
}
# The sizes of each shape of job. The second is ten times the first.
GROWTH = {
    "outputs": (20, 200, 800),
    "Gaussians": (20, 200),
    "inputs and outputs": (20, 200),
    "factors": (20, 200),
    "levels": (10, 100),
}
# Under limits, the most units of a default that is compared, and that is compared at depths 1 to 3.
MOST_LIMITED, MOST_SHALLOW = 150, 32
NARROW = [
    ("sin(x)", {"x": (0, 2 * math.pi)}, 1e-3),
    ("sin(3*x)*y", {"x": (0, 1), "y": (0, 1)}, 0.05),
]


def table() -> dict[str, bool]:
    print("units built/allowed:", *TABLE_FORMULAS, sep="  ")
    within = []
    for (tol, depth), limits in SIZE_TABLE.items():
        cells = []
        for (formula, box), most in zip(TABLE_FORMULAS.items(), limits, strict=True):
            if most is not None:
                units = netwright.compile(formula, box, tol, depth=depth).units
                within.append(units <= most * (1.1 if tol == 1e-9 else 1))
            cells.append("-" if most is None else f"{units}/{most}")
        print(f"{tol:g}, depth {depth or 'free'}:", *cells, sep="  ")
    return {f"{sum(within)} of {len(within)} within the table (10% over at 1e-9)": all(within)}


def planned() -> dict[str, bool]:
    """The most units allowed where one rewrite or search of the planner decides the size."""
    quaternion = ["a*p-b*q-c*r-d*s", "a*q+b*p+c*s-d*r", "a*r-b*s+c*p+d*q", "a*s+b*r-c*q+d*p"]
    b_spline = "(relu(x+2)^3-4*relu(x+1)^3+6*relu(x)^3-4*relu(x-1)^3)/6"
    cases = [
        (b_spline, {"x": (-2, 2)}, 1e-2, 8),
        ("max(sin(x),cos(x))", {"x": (0, 3)}, 1e-3, 22),
        ("sin(3*x)*sin(3*y)", dict.fromkeys("xy", (0, math.pi)), 1e-6, 94),
        ("exp(-x^2/2)*sin(3*y)", {"x": (-2, 2), "y": (0, math.pi)}, 1e-6, 133),
        (quaternion, dict.fromkeys("abcdpqrs", (-1, 1)), 1e-6, 372),
    ]
    targets = {}
    for formula, box, tol, most in cases:
        units = netwright.compile(formula, box, tol).units
        targets[f"{formula} at {tol:g}: {units} units (at most {most})"] = units <= most
    return targets


def limited(randoms: int = 30, step: int = 3) -> dict[str, bool]:
    """The default beside requests for a little less depth or width, and for the least depths.

    A depth is left out if it is proved to need as many units as the default has.
    """
    from _requests import random_formulas, within_limits  # its memory would count in `growth`

    cases = [*random_formulas(randoms), *published_formulas()[::step]]
    excesses = []
    for case, share in zip(cases, itertools.cycle((1e-2, 1e-3, 1e-4, 3e-3, 1e-6))):
        request = case["formula"], case["domain"], share * (case["range"][1] - case["range"][0])
        free = netwright.compile(*request)
        if free.units > MOST_LIMITED:
            continue
        bound, depths = netwright.lower_bound(*request), {free.depth - 2, free.depth - 1}
        depths |= {1, 2, 3} if free.units <= MOST_SHALLOW else set()
        depths = {d for d in depths if 0 < d < free.depth and bound.units_at_least(d) < free.units}
        limits = [{"depth": depth} for depth in sorted(depths)]
        limits += [{"width": free.width - 1}] * (free.width > len(case["domain"]) + 3)
        for limit in limits:
            if network := within_limits(*request, **limit):
                excesses.append(free.units - network.units)
                if network.units < free.units:
                    print(f"{case['name']} at {share:g}: {free.units}, {limit}: {network.units}")
    larger = sum(excess > 0 for excess in excesses)
    text = f"the default is larger than {larger} of {len(excesses)} limited networks"
    return {f"{text}, by at most {max(excesses)} units": not larger}


def long_sums() -> dict[str, bool]:
    targets = {}
    for term, tol in SUMS.items():
        runs = []
        for n in (100, 1000):
            formula = "+".join(term.format(k=k, n=n) for k in range(1, n + 1))
            output, seconds, memory = run(
                "compile", formula, "--on=x=0:1", f"--tol={tol}", "--json"
            )
            units = json.loads(output)["units"]
            print(f"{n:5} of {term}: {units} units, {seconds:.1f} s, {memory:.0f} MiB")
            runs.append((seconds, memory))
        slower, larger = (large / small for small, large in zip(*runs, strict=True))
        text = f"{term}: {slower:.1f}× the time and {larger:.1f}× the memory (at most 15)"
        targets[text] = max(slower, larger) <= 15
    return targets


def charges(count: int = 30) -> str:
    """The potential of seeded point charges, at distances of 4 to 8 from the origin."""
    random = np.random.default_rng(0)
    places = random.uniform(4, 8, count) * np.exp(2j * np.pi * random.random(count))
    pairs = zip(random.uniform(-1, 1, count), places, strict=True)
    return "".join(f"{q:+.3f}/sqrt((x{-z.real:+.3f})^2 + (y{-z.imag:+.3f})^2)" for q, z in pairs)


def low_rank() -> dict[str, bool]:
    """A long formula, beside the unproved network for a function that can only be sampled."""
    formula, box, targets = charges(), {"x": (-1.5, 1.5), "y": (-1.5, 1.5)}, {}
    function = sympy.lambdify(list(box), formula.replace("^", "**"), "math")
    for tol in (1e-3, 1e-6):
        start = time.process_time()
        network = netwright.compile(formula, box, tol)
        seconds = time.process_time() - start
        sampled = netwright.compile(lambda x, y: function(float(x), float(y)), box, tol).units
        print(f"30 charges at {tol:g}: {network.units} units, {sampled} sampled, {seconds:.1f} s")
        targets[f"30 charges at {tol:g}: within 15% of sampling"] = network.units <= 1.15 * sampled
    return targets


def two_layers() -> dict[str, bool]:
    """K pieces at depth 2: through random values, through a sine, and as a sum of K kinks."""
    random, targets = np.random.default_rng(0), {}
    for pieces, trial in {100: 29, 1000: 92, 10_000: 289}.items():
        x = np.linspace(0, 1, pieces + 1)
        networks = {
            "random": interpolant(
                np.sort(random.random(len(x))), random.normal(size=len(x)), depth=2
            ),
            "x^2": interpolant(x, x**2, depth=2),
            "sine": interpolant(x, np.sin(2 * np.pi * x), depth=2),
        }
        if pieces <= 1000:  # a longer formula is past the limit on characters
            formula = "+".join(f"abs(x-{k}/{pieces})" for k in range(1, pieces + 1))
            networks["abs"] = netwright.compile(formula, {"x": (0, 1)}, 1e-6)
        for name, network in networks.items():
            bound = network.certificate.error_bound
            print(f"{pieces:6} pieces, {name}: {network.units} units, bound {bound:.1e}")
            most = 4 * math.sqrt(pieces) if name == "sine" else 1.15 * trial
            targets[f"{pieces} pieces, {name}: at most {most:.0f} units"] = network.units <= most
    return targets


def one_layer() -> dict[str, bool]:
    """Several variables at depth 1, beside the proved least size and that of a trial, if any."""
    square, cube = (dict.fromkeys(names, (-1, 1)) for names in ("xy", "xyz"))
    cases = [
        ("x*y*z", cube, 225),
        ("sin(x)*sin(y)", square, 45),
        ("hypot(x,y)", square, 31),
        ("exp(-x^2/2)*sin(3*y)", square, None),
        ("exp(-x^2-y^2-z^2)", cube, None),
    ]
    targets = {}
    for formula, box, trial in cases:
        start = time.process_time()
        network = netwright.compile(formula, box, 1e-3, depth=1)
        seconds = time.process_time() - start
        least = netwright.lower_bound(formula, box, 1e-3).units_at_least(1)
        print(f"{formula} at depth 1: {network.units} units, at least {least}, {seconds:.1f} s")
        if trial:
            targets[f"{formula} at depth 1: within 15% of {trial}"] = network.units <= 1.15 * trial
    return targets


def job(shape: str, n: int) -> list[str]:
    """The arguments of `netwright compile` for a job of size n, on a unit box."""
    names = [f"x{k}" for k in range(n)]
    nested = "x"
    for k in range(n):
        nested = f"sin({nested}+{'yzw'[k % 3]}/{k + 2})"
    formulas, variables = {
        "outputs": ([f"sin({k + 1}*x+y)" for k in range(n)], "xy"),
        "Gaussians": (["+".join(f"exp(-{n}*(x-{k}/{n})^2)*y" for k in range(n))], "xy"),
        "inputs and outputs": ([f"{names[k - 1]}*sin({names[k]})" for k in range(n)], names),
        "factors": (["*".join(f"(1+{name}/{n})" for name in names)], names),
        "levels": ([nested], "xyzw"),
    }[shape]
    return [*formulas, *(f"--on={name}=0:1" for name in variables), "--tol=1e-3", "--json"]


def growth(sizes: dict[str, tuple[int, ...]] = GROWTH) -> dict[str, bool]:
    """Whole commands, with the checker, the file and the lower bound."""
    targets = {}
    for shape, counts in sizes.items():
        runs = []
        for n in counts:
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            with tempfile.TemporaryDirectory() as folder:
                output, _, memory = run("compile", *job(shape, n), "-o", f"{folder}/f.onnx")
            seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
            units = json.loads(output)["units"]
            print(f"{n:4} {shape}: {units} units, {seconds:.1f} s of CPU, {memory:.0f} MiB")
            runs.append((seconds, memory))
        if len(runs) > 1:
            slower, larger = (large / small for small, large in zip(*runs[:2], strict=True))
            text = f"{shape}: {slower:.1f}× the time and {larger:.1f}× the memory (at most 15)"
            targets[text] = max(slower, larger) <= 15
        targets[f"{counts[-1]} {shape} within 2 GiB"] = runs[-1][1] <= 2048
    return targets


def least_width() -> dict[str, bool]:
    targets = {}
    for formula, box, tol in NARROW:
        start, width = time.process_time(), len(box) + 1
        network = netwright.compile(formula, box, tol, width=width)
        seconds, points = time.process_time() - start, probing_points(box, 10_000)
        exact = exact_values({"formula": formula, "domain": box}, points)
        seen, bound = abs(network(points)[:, 0] - exact).max(), network.certificate.error_bound
        print(
            f"{formula} at width {network.width}: depth {network.depth}, {network.units} units, "
            f"bound {bound:.4g}, largest error seen {seen:.4g}, {seconds:.1f} s of CPU"
        )
        is_met = network.width <= width and seen <= bound <= tol
        targets[f"{formula} within {tol:g} at width {width}"] = is_met
    return targets


if __name__ == "__main__":
    if "limits" in sys.argv[1:]:
        conclude(limited())
    targets = growth()  # first, since a command's peak memory counts that of its parent
    conclude(
        targets
        | planned()
        | long_sums()
        | low_rank()
        | two_layers()
        | one_layer()
        | table()
        | least_width()
    )
