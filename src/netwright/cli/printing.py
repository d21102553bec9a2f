"""What the commands print beside their own words: JSON values, claims and tables."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from netwright.rigor.decimals import rounded_up

if TYPE_CHECKING:
    from netwright.network.certificate import Certificate
    from netwright.network.network import Network

_MAX_BITS = 14_000  # a longer integer is more than Python's JSON reader accepts


def json_ready(value: Any) -> Any:
    """JSON has no infinity, so a bound that overflowed is null."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        return None
    return None if isinstance(value, float) and not math.isfinite(value) else value


def size_facts(network: "Network") -> dict[str, Any]:
    sizes = {key: getattr(network, key) for key in ("depth", "width", "units", "weights")}
    return {"dtype": network.dtype.name, **sizes}


def restriction_words(where: Sequence[str], is_clamped: bool) -> str:
    """To follow a claim that does not hold at every point of its box; otherwise empty."""
    from netwright.network.summary import where_words

    if not where:
        return " wherever the formula is defined" * is_clamped
    return where_words(where) + " and the formula is defined" * is_clamped


def scope_words(where: Sequence[str], is_clamped: bool) -> str:
    """The points of the box at which a claim holds."""
    words = restriction_words(where, is_clamped)
    return f"on the box{words}" if where else words.strip() or "on the whole box"


def claim_lines(
    claim: "Certificate", dtype: str, *, by_output: bool, against: str = ""
) -> list[str]:
    """What a new certificate says, with one bound for all outputs unless `by_output`."""
    bounds = ", ".join(map(rounded_up, claim.error_bounds if by_output else [claim.error_bound]))
    scope = scope_words(claim.where, bool(claim.clamped))
    return [
        f"{claim.evidence}: {each} {scope}, {dtype} rounding included"
        for each in filter(None, [band_words(claim), f"error <= {bounds}{against}"])
    ]


def caveat_lines(claim: "Certificate") -> list[str]:
    return [
        *(f"assumed: {text}" for text in claim.assumptions),
        *(f"clamped: {part} may reach the edge of its function's domain" for part in claim.clamped),
        *limit_lines(claim.singularities),
    ]


def limit_lines(singularities: Sequence[str]) -> list[str]:
    """The places may come from a file, and so hold anything."""
    places = (place if place.isprintable() else repr(place) for place in singularities)
    return [f"the limit is taken at {place}" for place in places]


def derived_lines(
    distance: float, scope: str, assumptions: Sequence[str], network: "Network"
) -> list[str]:
    """What is proved of a network that was made from another, and the claim that it inherits."""
    lines = [
        f"proved: within {rounded_up(distance)} of the source {scope}, "
        f"{network.dtype.name} rounding included",
        *(f"assumed: {text}" for text in assumptions),
    ]
    if claim := network.certificate:
        lines.append(
            f"{claim.evidence}, given the source's certificate: error <= "
            f"{rounded_up(claim.error_bound)} against its formula"
            + restriction_words(claim.where, bool(claim.clamped))
        )
        lines += limit_lines(claim.singularities)
    return lines


def written_words(*files: object) -> str:
    names = " and ".join(str(file) for file in files if file)
    return f"wrote {names}" if names else "nothing written; give -o FILE to save it"


def right_aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, sizes)) for row in rows]


def band_words(certificate: "Certificate") -> str | None:
    """The claim beyond the error bound, as an inequality; None if there is none."""
    from netwright.network.summary import atol_words

    if certificate.rtol is not None:
        allowed = f"{certificate.rtol!r}*|f|"
        if certificate.atol:
            allowed = f"({atol_words(certificate)} + {allowed})"
    elif certificate.side:
        allowed = rounded_up(certificate.error_bound)
    else:
        return None
    if certificate.side is None:
        return f"|net - f| <= {allowed.strip('()')}"
    return (
        f"f <= net <= f + {allowed}" if certificate.side.sign > 0 else f"f - {allowed} <= net <= f"
    )
