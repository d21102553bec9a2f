"""`netwright verify`: a second opinion on any network."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Literal

import click
from click.core import ParameterSource

from netwright.cli.options import (
    FormulaCommand,
    formula_text,
    json_option,
    on_option,
    seed_option,
    tols_option,
    where_option,
)
from netwright.cli.printing import band_words, json_ready, limit_lines, scope_words
from netwright.cli.streams import as_options
from netwright.cli.workers import workers, workers_options
from netwright.errors import InputError, UndecidedError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_down, rounded_up
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification

if TYPE_CHECKING:
    from netwright.network.network import Network
    from netwright.verify.instances import InstanceResult

_STATUS = {Verdict.PROVED: 0, Verdict.REFUTED: 1, Verdict.UNDECIDED: 3}
_BATCH_STATUS = {"error": 2, "sat": 1, "timeout": 3, "unknown": 3, "unsat": 0}  # the first counts


@click.command("verify", cls=FormulaCommand)
@click.argument("network_file", metavar="NETWORK.onnx", required=False)
@click.argument("formulas", metavar="[FORMULA]...", nargs=-1)
@on_option
@where_option
@tols_option
@click.option("--output", type=int, metavar="K", help="Check only this output, counting from 0.")
@click.option("--property", "vnnlib", metavar="FILE", help="A VNN-LIB file of unsafe conditions.")
@click.option(
    "--batch", metavar="FILE", help="VNN-COMP's list of networks, properties and timeouts."
)
@click.option(
    "--result", metavar="FILE", help="Write VNN-COMP's result file; for a batch, a CSV of results."
)
@click.option(
    "--method",
    type=click.Choice(["proof", "search"]),
    help="Replay the proof in the file (the default, if there is one), or search independently.",
)
@click.option(
    "--timeout",
    type=float,
    default=DEFAULT_TIMEOUT,
    show_default=True,
    help="Seconds; in a batch, the most for any row.",
)
@workers_options
@json_option
@seed_option
def command(
    network_file: str | None,
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float | list[float] | None,
    output: int | None,
    vnnlib: str | None,
    batch: str | None,
    result: str | None,
    method: Literal["proof", "search"] | None,
    timeout: float,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
    seed: int,
) -> int:
    """Prove or refute a claim about a network.

    The claim is a formula with a tolerance, the certificate in the file, or a VNN-LIB property.
    Exit status: 0 proved, 1 refuted, 3 undecided. A batch gives 2 if any row is bad, else 1 if any
    is refuted, else 3 if any is undecided.

    \b
    netwright verify net.onnx "sin(x)" --on x=0:pi --tol 1e-4
    netwright verify f.onnx
    netwright verify net.onnx --property p.vnnlib
    netwright verify --batch instances.csv --result results.csv --jobs 4
    """
    from netwright import load, verify

    is_restated = bool(ranges or where or tol is not None)
    if batch is not None:
        if network_file or is_restated or vnnlib or output is not None or method == "proof":
            raise InputError("--batch names every network and claim; give none beside it")
        source = click.get_current_context().get_parameter_source("timeout")
        most = None if source == ParameterSource.DEFAULT else timeout
        return _run_batch(batch, most, seed, result, jobs, scheduler, as_json)
    if network_file is None:
        raise click.UsageError("Give either NETWORK.onnx or --batch FILE.")
    if jobs is not None or scheduler is not None:
        raise click.UsageError("--jobs and --scheduler share out the rows of a --batch.")
    if result is not None and vnnlib is None:
        raise click.UsageError("--result is for a --property or a --batch.")
    if vnnlib is not None and (formulas or is_restated or output is not None):
        raise InputError(
            "--property is a whole claim; give no formula, --on, --where, --tol or --output"
        )
    if method == "proof" and (formulas or is_restated or vnnlib is not None):
        raise InputError("--method proof checks the file's own claim; give the file alone")
    options = dict[str, Any](timeout=timeout, seed=seed)
    try:
        if vnnlib is not None:
            found = verify.check_instance(network_file, vnnlib, result=result, **options)
            click.echo(_as_json(found) if as_json else _property_words(found))
            return _STATUS[found.verdict]
        network = load(network_file)
        claim = network.certificate
        if not formulas and (claim is None or not is_restated):
            found = verify.check_certificate(network, output=output, method=method, **options)
            assert claim is not None
            where = claim.where
            tol = claim.error_bound if found.output is None else claim.error_bounds[found.output]
        else:
            if claim and not (ranges or where):  # the certificate's box comes with its conditions
                where = claim.where
            found = _against_formulas(network, formulas, ranges, where, tol, output, timeout, seed)
    except MemoryError:
        raise UndecidedError("out of memory; split the claim, or use a larger machine") from None
    if isinstance(tol, list) and found.output is not None:
        tol = tol[found.output]
    clamped = claim.clamped if claim and found.method == "proof" else ()
    limits = claim.singularities if claim and not (formulas or is_restated) else ()
    if as_json:
        click.echo(_as_json(found, tol, where=where, clamped=clamped, singularities=limits))
    else:
        click.echo("\n".join([_words(found, tol, where, network), *limit_lines(limits)]))
    return _STATUS[found.verdict]


def _run_batch(
    file: str,
    timeout: float | None,
    seed: int,
    table: str | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    from netwright import verify

    with workers(jobs, scheduler) as executor, steps() as show:
        results = verify.check_batch(
            file, timeout=timeout, seed=seed, result=table, executor=executor, progress=show
        )
    results = [replace(each, error=each.error and as_options(each.error)) for each in results]
    counts = Counter(each.result for each in results)
    totals = {word: counts[word] for word in ("unsat", "sat", "timeout", "unknown", "error")}
    if as_json:
        rows = [
            vars(r) | {"verification": r.verification and _facts(r.verification)} for r in results
        ]
        click.echo(json.dumps(json_ready({**totals, "results": rows})))
    else:
        summary = ", ".join(f"{count:,} {word}" for word, count in totals.items())
        click.echo("\n".join([*_table(results), summary]))
    return next(status for word, status in _BATCH_STATUS.items() if counts[word])


def _table(results: Sequence["InstanceResult"]) -> list[str]:
    def printable(text: str) -> str:
        return text if text.isprintable() else repr(text)

    width = min(max(len(each.onnx) for each in results), 80)
    lines = [f"line  result   seconds  {'network':{width}}  property"]
    for each in results:
        files = f"{printable(each.onnx):{width}.300}  {printable(each.vnnlib):.300}"
        cause = f"  ({printable(each.error)})" if each.error else ""
        lines.append(f"{each.line:4}  {each.result:7}  {each.seconds:7.2f}  {files}{cause}")
    return lines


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


def _facts(result: Verification) -> dict[str, Any]:
    facts = {key: value for key, value in asdict(result).items() if key != "claims" or value}
    return facts | {"evidence": "proved", "evaluation_error_evidence": "estimated"}


def _as_json(
    result: Verification, tol: float | list[float] | None = None, **scope: Sequence[str]
) -> str:
    scope = {key: texts for key, texts in scope.items() if texts}
    return json.dumps(json_ready(_facts(result) | scope | {"tol": tol}))


def _bracket(result: Verification) -> str:
    return f"[{rounded_down(result.error_lower)}, {rounded_up(result.error_upper)}]"


def _property_words(result: Verification) -> str:
    found = {Verdict.PROVED: "no input is unsafe", Verdict.REFUTED: "an input is unsafe"}
    lines = [
        f"{result.verdict}: {found.get(result.verdict, 'no input is proved unsafe')}; "
        f"{'in exact arithmetic ' * result.fails_by_rounding}the largest violation is in "
        f"{_bracket(result)}"
    ]
    if result.witness_miss:
        lines.append(
            "by continuity, a real point beside the witness meets the conditions exactly; "
            f"the witness misses them by at most {rounded_up(result.witness_miss)}"
        )
    return "\n".join([*lines, *_rounding_words(result, None), *_witness_words(result)])


def _witness_words(result: Verification) -> list[str]:
    if result.witness is not None:
        return [f"witness: {', '.join(map(repr, result.witness))}"]
    if result.verdict == Verdict.UNDECIDED:
        return ["raise --timeout, unless the bracket is already as narrow as rounding allows"]
    return []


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
    exactly = "in exact arithmetic " * result.fails_by_rounding
    verdict = result.claims["error_bounds"] if result.claims else result.verdict
    which = f" of output {result.output}" if len(network.outputs) > 1 else ""
    against = "each output's tolerance" if isinstance(tol, list) else f"a tolerance of {tol:.6g}"
    scope = f" {scope_words(where, False)}," if where else ""
    lines = [
        f"{verdict}:{scope} {exactly}the largest error{which * (result.output is not None)} is "
        f"in {_bracket(result)}, against {against}"
    ]
    if result.claims and network.certificate:
        lines.insert(0, f"{result.verdict}: the certificate as a whole")
        lines.append(f"{list(result.claims.values())[-1]}: {band_words(network.certificate)}")
    if result.proof_failure:
        lines.append(f"the proof in the file fails: {result.proof_failure}")
    return "\n".join([*lines, *_rounding_words(result, network), *_witness_words(result)])


def _rounding_words(result: Verification, network: "Network | None") -> list[str]:
    types = network.dtype.name if network and not network.source else "the file's own types"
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
