"""Kolmogorov widths of a step that sweeps [0, 1], whose d₁ is known: python benchmarks/widths.py"""

import time

import numpy as np
from _cases import conclude

from netwright import rom

FIRST = (1 + np.e**2) ** -0.5
SETS = [(200, 256), (360, 1024), (3600, 1024)]  # snapshots and cells


def main() -> None:
    print("| Snapshots × cells | Values | d₁, computed | d₁, widened | Rate | Gap, N ≤ 32 | Time |")
    targets = {}
    for count, cells in SETS:
        x, t = (np.arange(cells) + 0.5) / cells, np.linspace(0, 1, count)[:, None]
        steps = {"cells": np.clip((t - x) * cells + 0.5, 0, 1), "points": 1.0 * (x < t)}
        for values, u in steps.items():
            start = time.process_time()
            found = rom.widths(x, t, u, values=values)
            seconds = time.process_time() - start
            gap = (found.upper[:32] / found.lower[:32]).max() - 1
            lo, hi = found.continuum_lower[0], found.continuum_upper[0]
            print(
                f"| {count:,} × {cells:,} | {values} | {found.lower[0]:.4f} to {found.upper[0]:.4f}"
                f" | {lo:.4f} to {hi:.4f} | {found.rate:.2f} | {gap:.1%} | {seconds:.0f} s |",
                flush=True,
            )
            targets[f"{count} × {cells} {values}: the widened bounds hold d₁"] = lo <= FIRST <= hi
    conclude(targets)


if __name__ == "__main__":
    main()
