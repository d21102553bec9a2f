"""Proved lower bounds beside the networks built with one layer: python benchmarks/frontier.py

The target is for one sign of curvature. It allows one unit more, since a built network of n pieces
has n units where n - 1 can do.
"""

import statistics
import time

from _cases import conclude

import netwright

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


def main() -> None:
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
    conclude(targets | {text: median <= SECONDS})


if __name__ == "__main__":
    main()
