"""Write a network as one C99 file, and say what is proved of the code in it."""

import os
from dataclasses import dataclass
from typing import Any

from netwright.arguments import whole_number
from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.formats.c_source import is_straight, layers_source
from netwright.formats.c_text import comment, prefix, real_type
from netwright.network.certificate import Certificate
from netwright.network.network import Network
from netwright.optimize.firmware import in_box
from netwright.optimize.firmware.choice import choose_table
from netwright.optimize.firmware.fixed_point import MAX_BITS, in_fixed_point
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import float_above
from netwright.verify.bounds.deviation import folding_error


@dataclass(frozen=True)
class CFile:
    """What a file holds, in values that JSON takes, and what its user should be warned of."""

    facts: dict[str, Any]
    cautions: tuple[str, ...]


@dataclass(frozen=True)
class _Code:
    """The `source` of the functions, lines `about` them, and the `claim` that they keep."""

    source: str
    about: list[str]
    claim: Certificate | None
    in_box: in_box.InBox
    facts: dict[str, Any]


def write_c(
    network: Network,
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    fixed_point: int | None = None,
    domain: Any = None,
) -> CFile:
    """Write `void NAME_eval(const T *input, T *output)` and `int NAME_in_box(const T *input)`.

    T is the network's dtype, or int32_t with outputs times 2^`fixed_point`. NAME is `name`, or
    else is made from the file's name. In fixed point, `domain` stands for the certificate's box.

    Raises
    ------
    InputError
        If `name` is no C identifier, the network does not suit fixed point, or the file cannot be
        written.
    UnreachableError
        If the outputs do not fit in 32 bits.
    """
    name = prefix(path, name)
    if fixed_point is not None:
        bits = whole_number(fixed_point, "`fixed_point`", 0, MAX_BITS)
        code = _fixed_point(network, name, bits, domain)
    elif domain is not None:
        raise InputError("`domain` is for .c files only with `fixed_point`; leave it out")
    else:
        code = _floating_point(network, name)
    claim = code.claim
    parts = [comment(network, claim, code.about), code.source, code.in_box.source]
    write_atomically(path, ["\n".join(parts).encode("ascii")])
    facts = {
        "function": f"{name}_eval",
        **code.facts,
        "evidence": claim and claim.evidence,
        "error_bound": claim and claim.error_bound,
        "error_bounds": claim and claim.error_bounds,
        "assumptions": claim.assumptions if claim else (),
        "clamped": claim.clamped if claim else (),
        "where": claim.where if claim else (),
    }
    cautions = (
        f"{name}_in_box does not test the condition {text!r:.100}; test it before you rely on "
        "the error bound"
        for text in code.in_box.untested
    )
    return CFile(facts, tuple(cautions))


def _floating_point(network: Network, name: str) -> _Code:
    real, test = real_type(network.dtype), in_box.for_reals(network, name)
    about = [f"void {name}_eval(const {real} *input, {real} *output);"]
    if (choice := choose_table(network)) is None:
        if network.certificate and 0 in network.certificate.error_bounds:  # others allow for it
            about += ["", "A bound of 0 assumes that subnormal numbers are not flushed to zero."]
        form = {"form": "straight-line" if is_straight(network) else "loop"}
        return _Code(layers_source(network, name), about, network.certificate, test, form)
    knots, distance = len(choice.table.x), _from_model(network, choice.distance, *choice.span)
    about += [
        "",
        f"It interpolates in a table of {knots} knots, whose first and last pieces go on for ever.",
        "On [{!r}, {!r}] the result is within".format(*choice.span),
        f"{distance!r} of the network's exact value.",
    ]
    facts = {"form": "table", "knots": knots, "encoding_error": distance}
    return _Code(choice.table.source(network, name), about, choice.claim, test, facts)


def _fixed_point(network: Network, name: str, bits: int, domain: Any) -> _Code:
    table = in_fixed_point(network, bits, domain)
    distance = _from_model(network, float_above(max(table.distances)), table.first, table.last)
    about = [
        f"void {name}_eval(const int32_t *input, int32_t *output);",
        "",
        f"Integers only: the input is clamped to [{table.first}, {table.last}], and no step can",
        f"overflow. At every whole number of that range, output / 2^{bits} is within",
        f"{distance!r} of the network's exact value.",
        f"What follows is about output / 2^{bits} too, at those whole numbers.",
    ]
    facts = {
        "form": "fixed-point",
        "knots": len(table.knots),
        "fixed_point": bits,
        "sum_bits": table.width,
        "codes": (table.first, table.last),
        "encoding_error": distance,
    }
    claim = network.certificate and table.widened(network.certificate)
    test = in_box.for_codes(claim, name, table.first, table.last)
    return _Code(table.source(name), about, claim, test, facts)


def _from_model(network: Network, distance: float, lo: float, hi: float) -> float:
    """A `distance` from the layers on [lo, hi], plus theirs from the model that was read."""
    folding = folding_error(network, Interval([float(lo)], [float(hi)])).max()
    return float((Interval(0.0, folding) + distance).hi) if folding else distance
