"""Proved lower bounds beside the networks built: python benchmarks/frontier.py [depths]

In one variable the target is for one layer and one sign of curvature. It allows one unit more,
since a built network of n pieces has n units where n - 1 can do. In several, the bound is taken at
the depth that the compiler chose. With `depths`, it instead looks for a bound above a network
at any depth, over the published formulas and random ones.
"""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

from _cases import conclude, published_formulas
from _requests import random_formulas, ridges_only_on_request, within_limits

import netwright
from netwright.compiler.lower.result import LowerBound

SHARE, SECONDS = 0.95, 0.03
TOLERANCES = (1e-2, 1e-4, 1e-6, 1e-7)
ONE_SIGN = {
    "exp(x)": (0, 1),
    "x^2": (0, 1),
    "sqrt(x)": (0, 1),
    "log(x)": (1, 32),
    "1/x": (1, 10),
    "sqrt(1 - x^2)": (-1, 1),
}
MIXED = {"tanh(x)": (-5, 5), "exp(-x^2)": (-3, 3), "sin(1000*x)": (0, 1)}
MAX_UNITS = 20_000  # more take long to build
COARSE = (1e-2, 1e-3, 3e-2, 1e-4)  # tolerances as shares of the range, which formulas take in turn
LADDER = (2, 1)  # the depths that are built besides the default's
LADDER_UNITS = 60  # a larger network is not made shallower
PAIRS = [(f"x{k}", f"y{k}") for k in range(25)]
# The formula, its box, and the most units over the bound.
SEVERAL = {
    "x*y": ("x*y", dict.fromkeys("xy", (-1, 1)), 2),
    "50 squares": (
        "+".join(f"{x}^2+{y}^2" for x, y in PAIRS),
        {name: (-1, 1) for pair in PAIRS for name in pair},
        2.5,
    ),
    "dot product of 20 inputs": (
        "+".join(map("*".join, PAIRS[:10])),
        {name: (-1, 1) for pair in PAIRS[:10] for name in pair},
        2.5,
    ),
    "exp(-x^2/2)*sin(3*y)": ("exp(-x^2/2)*sin(3*y)", {"x": (-2, 2), "y": (0, math.pi)}, 7),
}


def several_variables() -> dict[str, bool]:
    targets = {}
    for name, (formula, box, most) in SEVERAL.items():
        network = netwright.compile(formula, box, 1e-6)
        least = netwright.lower_bound(formula, box, 1e-6).units_at_least(network.depth)
        ratio = network.units / least
        words = f"{name}: {network.units:,} units over {least:,} is {ratio:.2f} (at most {most})"
        targets[words] = 1 <= ratio <= most
    return targets


def is_above(bound: LowerBound, network: netwright.Network) -> bool:
    depth = max(network.depth, 1)
    too_few_switch = network.switching < bound.switching_at_least(depth)
    return too_few_switch or network.units < bound.units_at_least(depth)


def published() -> dict[str, bool]:
    ratios, times, above = [], [], 0
    for case in (cases := published_formulas()):
        request = case["formula"], case["domain"], case["tol"]
        start = time.process_time()
        bound = netwright.lower_bound(*request)
        times.append(time.process_time() - start)
        network = netwright.compile(*request)
        if network.depth and bound.pieces > 1:
            bounds = replace(bound, kinks=0, regions=()), bound
            ratios.append([network.units / each.units_at_least(network.depth) for each in bounds])
            above += is_above(bound, network)
    by_line, by_all = map(statistics.median, zip(*ratios, strict=True))
    print(f"published, median units over the bound: {by_all:.1f}; by pieces alone {by_line:.1f}")
    print(f"time for a bound: median {1e3 * statistics.median(times):.0f} ms")
    return {f"bounds above a network: {above} of {len(cases)}": not above}


def ladder(case: dict, tol: float) -> Iterator[netwright.Network]:
    """The default network, and one at each lesser depth of the ladder while they are small."""
    request = case["formula"], case["domain"], tol
    yield (network := netwright.compile(*request))
    for depth in LADDER:
        is_slow = depth == 1 and len(case["domain"]) > 2
        if depth < network.depth and network.units <= LADDER_UNITS and not is_slow:
            if not (network := within_limits(*request, depth=depth)):
                return
            yield network


def every_depth(randoms: int = 40) -> dict[str, bool]:
    """A network of some depth is one of every greater depth, and a bound never rises with depth.

    So each network tests the bounds from its own depth on, and most sharply at that depth. Bounds
    come nearest at a coarse tolerance. One analysis of a formula gives them for all depths.
    """
    shares, rises, above = {}, 0, 0
    cases = [*random_formulas(randoms), *published_formulas()]
    for case, share in zip(cases, itertools.cycle(COARSE)):
        tol = share * (case["range"][1] - case["range"][0])
        bound = netwright.lower_bound(case["formula"], case["domain"], tol)
        least = [bound.units_at_least(depth) for depth in range(1, 33)]
        rises += least != sorted(least, reverse=True)
        with ridges_only_on_request():  # depth 1 has its own rung
            networks = list(ladder(case, tol))
        above += sum(is_above(bound, network) for network in networks)
        pairs = {
            n.depth: (bound.switching_at_least(max(n.depth, 1)), n.switching) for n in networks
        }
        shares |= {(case["name"], d): a / max(b, 0.5) for d, (a, b) in pairs.items()}
        cells = (f"depth {depth}: {a}/{b}" for depth, (a, b) in pairs.items())
        print(f"{case['name']} at {share:g}", *cells, sep="; ", flush=True)
    near = sum(share > 0.5 for share in shares.values())
    print(f"{len(cases)} formulas; {near} bounds are over half of the units that switch")
    return {
        f"bounds above a network: {above} of {len(shares)}": not above,
        f"bounds that rise with depth: {rises}": not rises,
    }


def one_variable() -> dict[str, bool]:
    netwright.lower_bound("x^2", {"x": (0, 1)}, 0.1)  # imports
    targets, times = {}, []
    for formula, span in (ONE_SIGN | MIXED).items():
        pairs = []
        for tol in TOLERANCES:
            start = time.process_time()
            least = netwright.lower_bound(formula, {"x": span}, tol).units_at_least(1)
            times.append(time.process_time() - start)
            if least <= MAX_UNITS:
                pairs.append((least, netwright.compile(formula, {"x": span}, tol, depth=1).units))
        print(f"{formula:14}", *(f"{least:,}/{built:,}".rjust(14) for least, built in pairs))
        if formula in ONE_SIGN:
            share = min((least + 1) / built for least, built in pairs)
            is_sound = all(least <= built for least, built in pairs)
            targets[f"{formula}: {share:.1%} of what is built"] = is_sound and share >= SHARE
    median = statistics.median(times)
    text = (
        f"median {1e3 * median:.0f} ms (at most {1e3 * SECONDS:.0f}); worst {1e3 * max(times):.0f}"
    )
    return targets | {text: median <= SECONDS}


if __name__ == "__main__":
    if "depths" in sys.argv[1:]:
        conclude(every_depth())
    conclude(one_variable() | several_variables() | published())
