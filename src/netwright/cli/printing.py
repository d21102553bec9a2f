"""What the commands print beside their own words: JSON values and claims."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from netwright.rigor.decimals import rounded_up

if TYPE_CHECKING:
    from netwright.network.certificate import Certificate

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


def scope_words(where: Sequence[str], is_clamped: bool) -> str:
    """The points of the box at which a claim holds."""
    from netwright.network.summary import where_words

    if not where:
        return "wherever the formula is defined" if is_clamped else "on the whole box"
    return "on the box" + where_words(where) + " and the formula is defined" * is_clamped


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
