"""Is a network's certificate true? The checker replays its proof, or else the search decides."""

from dataclasses import replace
from typing import Literal

from netwright.checker import BadFile, Rejected
from netwright.checker.claim import Claim, check_claim
from netwright.checker.intervals import Interval
from netwright.errors import InputError
from netwright.network.network import Network
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification
from netwright.verify.request import Clock, check_request, chosen_outputs


def check_certificate(
    network: Network,
    *,
    output: int | None = None,
    method: Literal["proof", "search"] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
) -> Verification:
    """Prove or refute what a network's certificate claims: error bounds, side and relative error.

    By default the certificate's proof is replayed if it has one, which also covers rounding and
    unit bounds. If that fails, the search may refute the claim, but never proves it.

    `method="search"` is the independent search, which a certificate without a proof gets. Unless
    its result says that rounding is covered, that is only sampled: a failing point refutes.
    """
    clock = Clock(timeout)
    check_request(network, seed)
    if method not in (None, "proof", "search"):
        raise InputError(f"`method` must be proof or search, not {method!r:.40}")
    if (claim := network.certificate) is None:
        raise InputError(
            "the network carries no certificate for its graph and weights; give a formula with "
            "`domain` and `tol`, or a VNN-LIB property"
        )
    if method == "proof" and claim.proof is None:
        raise InputError('the certificate carries no proof; use `method="search"`')
    outputs, failure = chosen_outputs(network, output), None
    if claim.proof is not None and method != "search" and not (failure := proof_failure(network)):
        further = ["side"] * bool(claim.side) + ["rtol"] * (claim.rtol is not None)
        names = ["error_bounds", "_and_".join(further)]
        return Verification(
            verdict=Verdict.PROVED,
            error_lower=0.0,
            error_upper=max(claim.error_bounds[k] for k in outputs),
            rounding_covered=True,
            output=outputs[0] if len(outputs) == 1 else None,
            claims=dict.fromkeys(names, Verdict.PROVED) if further else None,
            method="proof",
        )
    from netwright.verify.formulas import search_certificate  # slow to load

    result = replace(search_certificate(network, outputs, clock, seed), proof_failure=failure)
    if failure and result.verdict == Verdict.PROVED:  # the search does not look at unit bounds
        return replace(result, verdict=Verdict.UNDECIDED)
    return result


def proof_failure(network: Network) -> str | None:
    """Why the proof in a network's certificate does not show its whole claim; None if it does."""
    claim, (*hidden, last) = network.certificate, network.layers
    assert claim is not None
    assert claim.proof is not None
    if any(layer.names - {"relu"} for layer in hidden) or last.names != {"identity"}:
        return "the network is not a chain of ReLU layers"
    if network.source is not None:  # its rounding is not that of the layers
        return "the file's graph has other operations than the layers that the proof is about"
    units = claim.unit_bounds
    whole = Claim(
        formulas=claim.formulas,
        box=dict(claim.domain),
        error_bounds=claim.error_bounds,
        is_conditional=bool(claim.clamped),
        has_limits=bool(claim.singularities),
        where=claim.where,
        side=claim.side.sign if claim.side else 0,
        band=None if claim.rtol is None else (claim.atols, claim.rtol),
        unit_bounds=None if units is None else [Interval(*bounds.T) for bounds in units],
    )
    try:
        check_claim([(layer.weight, layer.bias) for layer in network.layers], whole, claim.proof)
    except (Rejected, BadFile) as failure:
        return str(failure)
    return None
