"""MPS and LP files."""

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.network.certificate import Certificate
from netwright.network.network import Network
from netwright.optimize.milp.assembly import Encoded
from netwright.optimize.milp.encoding import Encoding, encode
from netwright.optimize.milp.names import output_names, safe_names
from netwright.optimize.milp.writers import Objective, lp_lines, mps_lines

_FORMATS = {".mps": ("*", mps_lines), ".lp": ("\\", lp_lines)}  # what begins a comment; the writer
_MULTIPLE = re.compile(r"1e([1-9]\d?) *\* *(.+)")


@dataclass(frozen=True)
class Written:
    """What a file holds. `inputs` maps each input to its variable."""

    encoded: Encoded
    inputs: dict[str, str]
    outputs: list[str]
    objective: str | None
    certificate: Certificate | None  # if it holds for the file
    where: tuple[str, ...]  # the conditions to which the inputs are held

    @property
    def cautions(self) -> tuple[str, ...]:
        return self.encoded.cautions

    @property
    def facts(self) -> dict[str, Any]:
        program, bounds, claim = self.encoded.program, self.encoded.error_bounds, self.certificate
        return {
            "encoding": self.encoded.form.name,
            "objective": self.objective,
            "domain": self.encoded.box,
            **({"where": self.where} if self.where else {}),
            "inputs": self.inputs,
            "outputs": self.outputs,
            "variables": len(program.binary),
            "binaries": int(program.binary.sum()),
            "integers": int((program.integer & ~program.binary).sum()),
            "constraints": len(program.sides),
            "error_bound": bounds and max(bounds),
            "encoding_error": float(self.encoded.loss.max()),
            "solver_error": self.encoded.solver_error,
            "evidence": claim and claim.evidence,
            "assumptions": claim.assumptions if claim else (),
            "clamped": claim.clamped if claim else (),
        }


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
    own, (power, of) = output_names(len(network.outputs)), _power_of_ten(network, of)
    _check_objective(objective, is_named=of is not None and not power)
    outputs, factors = list(own), np.ones(len(own))
    if power:
        scaled = _output_number(network, of)
        outputs[scaled], factors[scaled] = f"{own[scaled]}_times_1e{power}", float(f"1e{power}")
    target = None if objective is None else _output_number(network, of)
    encoded = encode(network, domain, encoding, target, factors)
    program = encoded.program
    costs, aim = np.zeros(len(program.integer)), None
    if target is not None:
        costs[len(encoded.box) + target], aim = 1, f"{objective} {outputs[target]}"
    goal = Objective(costs, objective == "max")
    names = safe_names(list(encoded.box), [*own, *outputs, *program.names], suffix)
    inputs = dict(zip(encoded.box, names, strict=True))
    notes = [f"A network from netwright, in the {encoded.form.name} encoding."]
    notes += [f"Note: {caution}." for caution in encoded.cautions]
    notes += [f"{new} is the input {_quoted(old)}" for old, new in inputs.items() if new != old]
    where = network.certificate.where if network.certificate else ()
    notes += [f"The inputs are held to {_quoted(text)}" for text in where]
    certificate = None if encoded.error_bounds is None else network.certificate
    if certificate and encoded.error_bounds is not None:
        claims = zip(own, encoded.error_bounds, certificate.formulas, strict=True)
        notes += [
            f"{name} is within {bound!r} ({certificate.evidence}) of {_quoted(formula)}"
            for name, bound, formula in claims
        ]
        notes += [f"Assumed: {_quoted(text)}" for text in certificate.assumptions]
        notes += [f"Only where defined: {_quoted(text)}" for text in certificate.clamped]
    comment, lines = _FORMATS[suffix]
    text = [f"{comment} {note}" for note in notes]
    text += lines(program, [*names, *outputs, *program.names], goal)
    write_atomically(path, ["\n".join([*text, ""]).encode("ascii")])
    if suffix == ".mps" and goal.maximise:
        logging.getLogger("netwright").warning(
            "CBC ignores an MPS file's sense of maximisation and GLPK rejects it; "
            "for those two, export a .lp file"
        )
    return Written(encoded, inputs, outputs, aim, certificate, where)


def _power_of_ten(network: Network, of: str | None) -> tuple[int, str | None]:
    """Split "1e8*output" into 8 and "output". An output's own name is never split."""
    if isinstance(of, str) and of not in network.outputs and (match := _MULTIPLE.fullmatch(of)):
        return int(match[1]), match[2]
    return 0, of


def _check_objective(objective: str | None, *, is_named: bool) -> None:
    if objective not in (None, "min", "max"):
        raise InputError(f"the objective must be min or max, not {objective!r:.40}")
    if objective is None and is_named:
        raise InputError("`of` names the objective's output; give `objective` min or max too")


def _output_number(network: Network, of: str | None) -> int:
    names = output_names(len(network.outputs))
    choices = names[0] if len(names) == 1 else f"one of output1 to {names[-1]}"
    if of is None and len(names) > 1:
        raise InputError(f"the network has {len(names)} outputs; give `of` with {choices}")
    for known in (names, network.outputs):
        if of is not None and of in known:
            return known.index(of)
    if of is not None:
        raise InputError(f"the network has no output {of!r:.40}; give `of` with {choices}")
    return 0


def _quoted(text: str) -> str:
    """One short line of ASCII, which cannot end the comment that it stands in."""
    quoted = json.dumps(text[:120])
    return quoted if len(quoted) < 122 else f'{quoted[:118]}..."'
