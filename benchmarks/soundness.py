"""Try to make the checker accept a false claim: python benchmarks/soundness.py [PART]

formulas   compiles random requests, and checks each file
faults     compiles with a fault planted in the compiler
mutations  changes the weights, claims and proofs of files

Whatever is accepted is hunted for a point that breaks it, against mpmath and onnxruntime.
Without a part, all three are run.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from _cases import conclude
from _faults import FAULTS
from _mutations import specimens, trial_of
from _requests import Request, draw, draw_small, draw_written
from _trials import ACCEPTED, BROKEN, CRASHED, LATE, NO_PROOF, REFUSED, REJECTED, attempt, kind_of

COUNTS = {"formulas": 20_000, "mutations": 10_000}
TOTALS_EVERY = 500


def listed(counts: Counter) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def table(title: str, counts: Counter) -> None:
    print(f"{title}:", *(f"{count:8,}  {name}" for name, count in counts.most_common()), sep="\n")


def formulas(
    seeds: range, drawn: Callable[[int], Request], seconds: float, path: Path
) -> dict[str, bool]:
    outcomes, causes, rules, dropped, shares = Counter(), Counter(), Counter(), Counter(), []
    attempt(Request(("sin(x)",), {"x": (0, 3)}, 1e-2), path)  # loads the kernels, with no hurry
    start = time.process_time()
    for count, seed in enumerate(seeds, 1):
        trial = attempt(request := drawn(seed), path, seconds=seconds)
        outcomes[trial.outcome] += 1
        rules.update(trial.rules)
        dropped.update(set(map(kind_of, trial.dropped)))
        notes = [f"dropped {reason}" for reason in trial.dropped]
        if trial.outcome == ACCEPTED:
            shares.append(trial.share)
        elif trial.outcome == REFUSED:
            causes[trial.cause] += 1
        elif trial.outcome != NO_PROOF:
            notes.append(f"{trial.outcome}: {trial.cause}".removesuffix(": "))
        if notes:
            print(f"seed {seed}: {request}", *notes, sep="\n    ", flush=True)
        if count % TOTALS_EVERY == 0 or count == len(seeds):
            spent = time.process_time() - start
            print(f"{count:,} formulas in {spent:.0f} s of CPU: {listed(outcomes)}", flush=True)
        if count % (10 * TOTALS_EVERY) == 0 or count == len(seeds):
            table("refusals", causes)
            table("requests in which the checker rejected a gadget", dropped)
            table("accepted proofs that use each rule", rules)
    refused, late = (
        (outcomes[REFUSED] + outcomes[REJECTED]) / len(seeds),
        outcomes[LATE] / len(seeds),
    )
    print(f"refused: {refused:.2%}; stopped after {seconds:g} s of CPU: {late:.2%}")
    used = statistics.median(shares or [0])
    return {
        f"broken bounds: {outcomes[BROKEN]} in {len(seeds):,} formulas": not outcomes[BROKEN],
        f"networks that the checker rejects: {outcomes[REJECTED]}": not outcomes[REJECTED],
        f"crashes: {outcomes[CRASHED]}": not outcomes[CRASHED],
        f"median share of a bound that the hunt reaches: {used:.2f} (over 0.5)": used > 0.5,
    }


def faults(path: Path) -> dict[str, bool]:
    outcomes, silent = Counter(), 0
    for area, some in FAULTS.items():
        print(f"{area}:")
        for name, fault in some.items():
            trial, has_fired = fault.run(path)
            outcomes[trial.outcome] += 1
            silent += not has_fired
            result = f"{trial.outcome}: {trial.cause:.150}"
            if trial.outcome == ACCEPTED:
                result = f"accepted, and the hunt reaches {trial.share:.2f} of its bound"
            notes = [f"dropped {reason}" for reason in trial.dropped[:1]]
            notes += ["NEVER FIRED"] * (not has_fired)
            print(f"  {name}", *notes, result, sep="\n      ", flush=True)
    count = outcomes.total()
    safe = outcomes[ACCEPTED] + outcomes[REFUSED] + outcomes[REJECTED]
    print(f"{count} faults: {listed(outcomes)}")
    return {
        f"faults that fired: {count - silent} of {count}": not silent,
        f"faults that end in a refusal or a bound that holds: {safe} of {count}": safe == count,
    }


def mutations(seeds: range, path: Path) -> dict[str, bool]:
    files, outcomes, drawn, accepted = specimens(path), Counter(), Counter(), Counter()
    start, slowest, close = time.process_time(), 0.0, 0
    for count, seed in enumerate(seeds, 1):
        begun = time.process_time()
        trial = trial_of(seed, files, path)
        slowest = max(slowest, time.process_time() - begun)
        outcomes[trial.outcome] += 1
        drawn.update(trial.rules)
        accepted.update(trial.rules if trial.outcome == ACCEPTED else ())
        close += trial.share > 0.9
        if trial.outcome in (BROKEN, CRASHED):
            print(f"seed {seed}: {sorted(trial.rules)}: {trial.outcome}: {trial.cause}", flush=True)
        if count % (2 * TOTALS_EVERY) == 0 or count == len(seeds):
            spent = time.process_time() - start
            print(f"{count:,} mutations in {spent:.0f} s of CPU: {listed(outcomes)}", flush=True)
    print("    made accepted")
    for name, count in drawn.most_common():
        print(f"{count:8,} {accepted[name]:8,}  {name.replace('_', ' ')}")
    print(f"the slowest took {slowest:.1f} s of CPU")
    return {
        f"broken claims: {outcomes[BROKEN]} in {len(seeds):,} mutations": not outcomes[BROKEN],
        f"other exceptions than the checker's two: {outcomes[CRASHED]}": not outcomes[CRASHED],
        f"accepted, and hunted to over 0.9 of their bound: {close:,} (at least 1 in 20)": 20 * close
        >= len(seeds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=["formulas", "faults", "mutations"])
    parser.add_argument("--count", type=int, help="20,000 formulas or 10,000 mutations by default")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=3.0, help="of CPU, to compile a formula")
    parser.add_argument("--large", action="store_true", help="draw longer and finer formulas")
    parser.add_argument("--written", action="store_true", help="draw branches, limits and the like")
    options, targets = parser.parse_args(), {}
    seeds = {
        k: range(options.first, options.first + (options.count or n)) for k, n in COUNTS.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "f.onnx")
        if options.part in (None, "formulas"):
            drawn = draw_written if options.written else draw if options.large else draw_small
            targets |= formulas(seeds["formulas"], drawn, options.seconds, path)
        if options.part in (None, "faults"):
            targets |= faults(path)
        if options.part in (None, "mutations"):
            targets |= mutations(seeds["mutations"], path)
    conclude(targets)


if __name__ == "__main__":
    main()
