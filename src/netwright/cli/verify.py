"""`netwright verify`: a second opinion on any network."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import click

from netwright.cli.options import (
    FormulaCommand,
    formula_text,
    json_option,
    on_option,
    seed_option,
    tols_option,
    where_option,
)
from netwright.cli.printing import band_words, json_ready, scope_words
from netwright.errors import InputError, UndecidedError
from netwright.rigor.decimals import rounded_down, rounded_up
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification

if TYPE_CHECKING:
    from netwright.network.network import Network

_STATUS = {Verdict.PROVED: 0, Verdict.REFUTED: 1, Verdict.UNDECIDED: 3}


@click.command("verify", cls=FormulaCommand)
@click.argument("network_file", metavar="NETWORK.onnx")
@click.argument("formulas", metavar="[FORMULA]...", nargs=-1)
@on_option
@where_option
@tols_option
@click.option("--output", type=int, metavar="K", help="Check only this output, counting from 0.")
@click.option("--property", "vnnlib", metavar="FILE", help="A VNN-LIB file of unsafe conditions.")
@click.option(
    "--method",
    type=click.Choice(["proof", "search"]),
    help="Replay the proof in the file (the default, if there is one), or search independently.",
)
@click.option("--timeout", type=float, default=DEFAULT_TIMEOUT, show_default=True, help="Seconds.")
@json_option
@seed_option
def command(
    network_file: str,
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float | list[float] | None,
    output: int | None,
    vnnlib: str | None,
    method: Literal["proof", "search"] | None,
    timeout: float,
    as_json: bool,
    seed: int,
) -> int:
    """Prove or refute a claim about a network.

    The claim is a formula with a tolerance, the certificate in the file, or a VNN-LIB property.
    Exit status: 0 proved, 1 refuted, 3 undecided.

    \b
    netwright verify net.onnx "sin(x)" --on x=0:pi --tol 1e-4
    netwright verify f.onnx
    netwright verify net.onnx --property p.vnnlib
    """
    from netwright import load, verify

    is_restated = bool(ranges or where or tol is not None)
    if vnnlib is not None and (formulas or is_restated or output is not None):
        raise InputError(
            "--property is a whole claim; give no formula, --on, --where, --tol or --output"
        )
    if method == "proof" and (formulas or is_restated or vnnlib is not None):
        raise InputError("--method proof checks the file's own claim; give the file alone")
    network = load(network_file)
    claim, options = network.certificate, dict[str, Any](timeout=timeout, seed=seed)
    try:
        if vnnlib is not None:
            result = verify.check_property(network, vnnlib, **options)
        elif not formulas and (claim is None or not is_restated):
            result = verify.check_certificate(network, output=output, method=method, **options)
            assert claim is not None
            where = claim.where
            tol = claim.error_bound if result.output is None else claim.error_bounds[result.output]
        else:
            if claim and not (ranges or where):  # the certificate's box comes with its conditions
                where = claim.where
            result = _against_formulas(network, formulas, ranges, where, tol, output, timeout, seed)
    except MemoryError:
        raise UndecidedError("out of memory; split the claim, or use a larger machine") from None
    if isinstance(tol, list) and result.output is not None:
        tol = tol[result.output]
    click.echo(_as_json(result, tol, where) if as_json else _words(result, tol, where, network))
    return _STATUS[result.verdict]


def _against_formulas(
    network: "Network",
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float | list[float] | None,
    output: int | None,
    timeout: float,
    seed: int,
) -> Verification:
    """What is not given comes from the certificate, if there is one."""
    from netwright import verify
    from netwright.formula.box import parse_box

    claim = network.certificate
    texts = [formula_text(text) for text in formulas]
    if claim is not None:
        texts = texts or [t for k, t in enumerate(claim.formulas) if output in (None, k)]
    if tol is None:
        raise InputError("give the largest error allowed, as in --tol 1e-4")
    box = claim.domain if claim and not ranges else parse_box(ranges)
    result = verify.check_formula(
        network, texts, box, tol, where=where, output=output, timeout=timeout, seed=seed
    )
    if claim is not None and claim.where and not where:
        click.echo("note: the file's conditions are not used; give them with --where", err=True)
    if claim is not None and (unchecked := band_words(claim)):
        click.echo(
            f"note: the file's claim {unchecked} is not checked; give the file alone for that",
            err=True,
        )
    return result


def _as_json(result: Verification, tol: float | list[float] | None, where: Sequence[str]) -> str:
    facts = {key: value for key, value in asdict(result).items() if key != "claims" or value}
    facts |= {"where": where} if where else {}
    evidence = {"evidence": "proved", "evaluation_error_evidence": "estimated"}
    return json.dumps(json_ready(facts | {"tol": tol} | evidence))


def _proof_words(result: Verification, network: "Network") -> str:
    claim = network.certificate
    assert claim is not None
    scope = scope_words(claim.where, bool(claim.clamped))
    claims = filter(None, [band_words(claim), f"error <= {rounded_up(result.error_upper)}"])
    lines = [f"proved: {each} {scope}, by the proof in the file" for each in claims]
    return "\n".join([*lines, *_rounding_words(result, network)])


def _words(
    result: Verification, tol: float | list[float] | None, where: Sequence[str], network: "Network"
) -> str:
    if result.method == "proof":
        return _proof_words(result, network)
    if result.proof_failure and result.verdict == Verdict.UNDECIDED and result.witness is None:
        return (
            f"undecided: the proof in the file fails: {result.proof_failure}\n"
            "the search found no failing point; --method search judges the error without the proof"
        )
    bracket = f"[{rounded_down(result.error_lower)}, {rounded_up(result.error_upper)}]"
    exactly = "in exact arithmetic " * result.fails_by_rounding
    if tol is None:
        found = {Verdict.PROVED: "no input is unsafe", Verdict.REFUTED: "an input is unsafe"}
        lines = [
            f"{result.verdict}: {found.get(result.verdict, 'no input is proved unsafe')}; "
            f"{exactly}the largest violation is in {bracket}"
        ]
    else:
        verdict = result.claims["error_bounds"] if result.claims else result.verdict
        which = f" of output {result.output}" if len(network.outputs) > 1 else ""
        against = (
            "each output's tolerance" if isinstance(tol, list) else f"a tolerance of {tol:.6g}"
        )
        scope = f" {scope_words(where, False)}," if where else ""
        lines = [
            f"{verdict}:{scope} {exactly}the largest error{which * (result.output is not None)} is "
            f"in {bracket}, against {against}"
        ]
    if result.claims and network.certificate:
        lines.insert(0, f"{result.verdict}: the certificate as a whole")
        lines.append(f"{list(result.claims.values())[-1]}: {band_words(network.certificate)}")
    if result.proof_failure:
        lines.append(f"the proof in the file fails: {result.proof_failure}")
    lines += _rounding_words(result, network)
    if result.witness is not None:
        lines.append(f"witness: {', '.join(map(repr, result.witness))}")
    elif result.verdict == Verdict.UNDECIDED:
        lines.append("raise --timeout, unless the bracket is already as narrow as rounding allows")
    return "\n".join(lines)


def _rounding_words(result: Verification, network: "Network") -> list[str]:
    types = "the file's own types" if network.source else network.dtype.name
    if result.fails_by_rounding:
        some = " in some runtimes, or overflows" * (result.verdict != Verdict.REFUTED)
        return [f"rounding breaks the claim: evaluated in {types}, it fails at the witness{some}"]
    if result.verdict != Verdict.PROVED:
        return []
    if result.rounding_covered:
        return [f"rounding is covered: the proof holds for evaluation in {types} too"]
    return [
        f"rounding is not covered: the proof is for exact arithmetic, and a search in {types} "
        "found no failing point"
    ]
