"""Formulas as their fields publish them: python benchmarks/as_written.py [NAME ...]

Each is compiled by the whole command, checked, and then judged against mpmath through onnxruntime,
at and beside its switches and singular points too. The badly scaled ones are set beside the best
form that we found by hand. The textbook formulas come from other fields than the published cases.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import _hunt
from _cases import NETWRIGHT, box_options, conclude, shared
from _textbook import BY_HAND, TEXTBOOK

import netwright
from netwright import checker

SLOWEST, MEDIAN, OVER_HAND = 10.0, 1.5, 1.5


def compiled(case: dict, path: Path) -> tuple[subprocess.CompletedProcess, float]:
    options = [f"--{key}={case[key]}" for key in ("tol", "rtol") if key in case]
    options += [f"--where={text}" for text in case.get("where", ())]
    command = [NETWRIGHT, "compile", case["formula"], *box_options(case["domain"]), *options]
    start = time.perf_counter()
    ran = subprocess.run([*command, "-o", path], capture_output=True, text=True, check=False)
    return ran, time.perf_counter() - start


def judge(cases: list[dict], path: Path) -> tuple[int, list[float], dict[str, int]]:
    """How many end as they should, the seconds of each, and the units of those that compile."""
    right, seconds, units = 0, [], {}
    for case in cases:
        ran, taken = compiled(case, path)
        seconds.append(taken)
        if ran.returncode:
            right += "refused" in case and ran.returncode == 1 and "jumps" in ran.stderr
            print(f"{case['name']:22} {taken:5.2f} s  exit {ran.returncode}: {ran.stderr.strip()}")
            continue
        claim, share = checker.check(path), _hunt.hunt(path)
        right += "refused" not in case and claim.formulas == [case["formula"]]
        units[case["name"]] = netwright.load(path).units
        clamped = ", clamped" * claim.is_conditional
        print(
            f"{case['name']:22} {taken:5.2f} s {units[case['name']]:5} units, "
            f"uses {share:.0%} of its bound{clamped}",
            flush=True,
        )
    return right, seconds, units


def main() -> None:
    published = json.loads((shared() / "cases" / "formulas_as_written.json").read_text())
    targets = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "f.onnx"
        for kind, every in (("published", published), ("textbook", TEXTBOOK)):
            if not (cases := [c for c in every if c["name"] in sys.argv[1:] or not sys.argv[1:]]):
                continue
            right, seconds, units = judge(cases, path)
            slowest, median = max(seconds), statistics.median(seconds)
            targets[f"{right} of {len(cases)} {kind} formulas are right"] = right == len(cases)
            targets[f"the slowest takes {slowest:.1f} s (under {SLOWEST:g})"] = slowest < SLOWEST
            targets[f"the median is {median:.2f} s (under {MEDIAN:g})"] = median < MEDIAN
            for case in (case for case in cases if case["name"] in BY_HAND):
                compiled(case | {"formula": BY_HAND[case["name"]]}, path)[0].check_returncode()
                ratio = units.get(case["name"], float("inf")) / netwright.load(path).units
                text = f"{case['name']} takes {ratio:.2f} times the units of its form by hand"
                targets[text] = ratio <= OVER_HAND
    conclude(targets)


if __name__ == "__main__":
    main()
