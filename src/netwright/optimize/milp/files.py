"""MPS and LP files."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.network.network import Network
from netwright.optimize.milp import highs
from netwright.optimize.milp.encoding import Encoded, Encoding, encode
from netwright.optimize.milp.names import output_names, safe_names

_COMMENT = {".mps": "*", ".lp": "\\"}


@dataclass(frozen=True)
class Written:
    """What a file holds. `inputs` maps each input to its variable."""

    encoded: Encoded
    inputs: dict[str, str]
    outputs: list[str]
    objective: str | None


def write_milp(
    network: Network,
    path: str | os.PathLike[str],
    suffix: str,
    *,
    objective: str | None = None,
    of: str | None = None,
    domain: Mapping[Any, Any] | None = None,
    encoding: Encoding = "auto",
) -> Written:
    """Write the network's program in the format of `suffix`, ".mps" or ".lp"."""
    highspy = highs.library()
    outputs = output_names(len(network.outputs))
    target = _target(network, objective, of)
    encoded = encode(network, domain, encoding)
    names = safe_names(list(encoded.box), [*outputs, *encoded.program.names], suffix)
    solver = highs.loaded(encoded.program, [*names, *outputs])
    if target is not None:
        solver.changeColCost(len(names) + target, 1.0)
        if objective == "max":
            solver.changeObjectiveSense(highspy.ObjSense.kMaximize)
    inputs = dict(zip(encoded.box, names, strict=True))
    notes = [f"A network from netwright, in the {encoded.encoding} encoding."]
    notes += [f"{new} is the input {_quoted(old)}" for old, new in inputs.items() if new != old]
    if (certificate := network.certificate) and encoded.error_bound is not None:
        claims = zip(outputs, certificate.error_bounds, certificate.formulas, strict=True)
        notes += [
            f"{name} is within {bound!r} ({certificate.evidence}) of {_quoted(formula)}"
            for name, bound, formula in claims
        ]
        notes += [f"Assumed: {_quoted(text)}" for text in certificate.assumptions]
        notes += [f"Only where defined: {_quoted(text)}" for text in certificate.clamped]
    header = "".join(f"{_COMMENT[suffix]} {note}\n" for note in notes)
    write_atomically(path, [header.encode("ascii"), highs.written(solver, suffix)])
    goal = None if target is None else f"{objective} {outputs[target]}"
    return Written(encoded, inputs, outputs, goal)


def _target(network: Network, objective: str | None, of: str | None) -> int | None:
    """The number of the output that is the objective."""
    if objective not in (None, "min", "max"):
        raise InputError(f"the objective must be min or max, not {objective!r:.40}")
    if objective is None:
        if of is not None:
            raise InputError("--of names the objective's output; give --objective min or max too")
        return None
    names = output_names(len(network.outputs))
    choices = names[0] if len(names) == 1 else f"one of output1 to {names[-1]}"
    if of is None and len(names) > 1:
        raise InputError(f"the network has {len(names)} outputs; give --of with {choices}")
    for known in (names, network.outputs):
        if of is not None and of in known:
            return known.index(of)
    if of is not None:
        raise InputError(f"the network has no output {of!r:.40}; give --of with {choices}")
    return 0


def _quoted(text: str) -> str:
    """One short line of ASCII, which cannot end the comment that it stands in."""
    quoted = json.dumps(text[:120])
    return quoted if len(quoted) < 122 else f'{quoted[:118]}..."'
