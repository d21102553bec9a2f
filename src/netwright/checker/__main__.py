"""Print the claim that a file's proof shows. Exit 0 if it holds, 1 if not, 2 for a bad file."""

import argparse
import sys

from .claim import Claim, check_claim
from .files import read
from .untrusted import BadFile, Rejected


def words(claim: Claim, dtype: str) -> list[str]:
    """The claim in full. Text from the file is escaped, so that it cannot pass for other lines."""
    where = " at which the formulas are defined" * claim.is_conditional
    kind = "float64" if dtype == "float64" else "real"
    lines = [f"proved, with rounding in {dtype}, at every {kind} point{where} with"]
    for k, (name, (lo, hi)) in enumerate(claim.box.items()):
        lines.append(f"  input {k}, {name!r}, in [{lo!r}, {hi!r}]")
    lines += [f"  and where {text!r}" for text in claim.where]
    pairs = enumerate(zip(claim.formulas, claim.error_bounds, strict=True))
    lines += [f"output {k} is within {bound!r} of {text!r}" for k, (text, bound) in pairs]
    if claim.has_limits:
        lines.append("a formula may be undefined at some points; where it has a limit, that counts")
    if claim.side:
        lines.append(f"no output is {'below' if claim.side > 0 else 'above'} its formula")
    if claim.band:
        atols, rtol = claim.band
        if len(set(atols)) == 1:
            lines.append(f"each output is within {atols[0]!r} + {rtol!r}*|formula|")
        else:
            lines += [
                f"output {k} is within {a!r} + {rtol!r}*|formula|" for k, a in enumerate(atols)
            ]
    if claim.unit_bounds is not None:
        count = sum(len(bounds.lo) for bounds in claim.unit_bounds)
        lines.append(f"the stored bounds on all {count} hidden units hold")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("file", metavar="NETWORK.onnx")
    path = parser.parse_args().file
    try:
        layers, claim, proof = read(path)
        check_claim(layers, claim, proof)
    except (Rejected, BadFile) as failure:
        verdict = "the proof fails" if isinstance(failure, Rejected) else "cannot be checked"
        print(f"{path}: {verdict}: {failure}", file=sys.stderr)
        return 1 if isinstance(failure, Rejected) else 2
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print("\n".join(words(claim, layers[0][0].dtype.name)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
