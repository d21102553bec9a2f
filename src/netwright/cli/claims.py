"""A certificate's one-sided and relative claims, as the commands print them."""

from typing import TYPE_CHECKING

from netwright.cli.printing import rounded_up

if TYPE_CHECKING:
    from netwright.network.certificate import Certificate


def band_words(certificate: "Certificate") -> str | None:
    """The claim beyond the error bound, as an inequality; None if there is none."""
    if certificate.rtol is not None:
        allowed = f"{certificate.rtol!r}*|f|"
        if certificate.atol:
            allowed = f"({certificate.atol!r} + {allowed})"
    elif certificate.side:
        allowed = rounded_up(certificate.error_bound)
    else:
        return None
    if certificate.side is None:
        return f"|net - f| <= {allowed.strip('()')}"
    return (
        f"f <= net <= f + {allowed}" if certificate.side.sign > 0 else f"f - {allowed} <= net <= f"
    )
