"""`netwright compile`: formulas in, a proved network out; with --batch, a folder of them."""

import json
from collections import Counter
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Literal

import click

import netwright
from netwright.cli.options import (
    FormulaCommand,
    dtype_option,
    formula_text,
    idle_seed_option,
    json_option,
    minimize_option,
    on_option,
    onnx_output,
    read_bytes,
    tols_option,
    where_option,
)
from netwright.cli.printing import (
    caveat_lines,
    claim_lines,
    restriction_words,
    scope_words,
    size_facts,
    written_words,
)
from netwright.cli.streams import as_options
from netwright.cli.workers import workers, workers_options
from netwright.errors import InputError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_up

if TYPE_CHECKING:
    from netwright.compiler.batch import BatchResult
    from netwright.compiler.request import Activation, Objective
    from netwright.network.certificate import Certificate
    from netwright.network.network import Network


@click.command("compile", cls=FormulaCommand)
@click.argument("formulas", metavar="FORMULA...", nargs=-1)
@on_option
@where_option
@tols_option
@click.option(
    "--rtol", type=float, help="The largest relative error; with --tol, TOL + RTOL*|f| is allowed."
)
@click.option(
    "--side",
    type=click.Choice(["upper", "lower"]),
    help="Never below the formula, or never above it; all of the error lies on that side.",
)
@click.option(
    "--activation",
    type=click.Choice(["relu", "tanh", "sigmoid"]),
    default="relu",
    show_default=True,
    help="The activation of every hidden unit.",
)
@dtype_option
@click.option(
    "--depth", type=int, help="The most hidden layers. 1 gives one variable the fewest pieces."
)
@click.option("--width", type=int, help="The most units in a hidden layer.")
@minimize_option
@onnx_output()
@click.option(
    "--batch",
    metavar="FILE",
    help="Compile a JSON list of formulas into the folder -o. Other options are their defaults.",
)
@workers_options
@json_option
@idle_seed_option
def command(
    formulas: tuple[str, ...],
    ranges: tuple[str, ...],
    where: tuple[str, ...],
    tol: float | list[float] | None,
    rtol: float | None,
    side: Literal["upper", "lower"] | None,
    activation: "Activation",
    dtype: str,
    depth: int | None,
    width: int | None,
    minimize: "Objective",
    output: str | None,
    batch: str | None,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """Compile formulas into a network with a proved error bound.

    Several formulas give one network with several outputs. @FILE reads a formula from a file.

    \b
    netwright compile "exp(-x^2/2)*sin(3*y)" --on x=-2:2 --on y=0:pi --tol 1e-6 -o f.onnx
    netwright compile "exp(x)" --on x=0:20 --rtol 1e-4 --side lower
    netwright compile "sqrt(a^2-b^2)" --on a=30:70 --on b=30:70 --where "a >= b" --tol 0.05
    netwright compile --batch formulas.json --tol 1e-6 -o networks --jobs 4
    """
    from netwright.formula.box import parse_box

    options: dict[str, Any] = {"tol": tol, "rtol": rtol, "side": side, "dtype": dtype}
    options["where"] = where
    options |= {"activation": activation, "depth": depth, "width": width, "minimize": minimize}
    if (batch is None) != bool(formulas):
        raise click.UsageError("Give either a FORMULA or --batch FILE.")
    if batch is not None:
        options["domain"] = parse_box(ranges) if ranges else None
        return _run_batch(batch, output, options, jobs, scheduler, as_json)
    if jobs is not None or scheduler is not None:
        raise click.UsageError("--jobs and --scheduler share out the formulas of a --batch.")
    texts, box = list(map(formula_text, formulas)), parse_box(ranges)
    with steps() as show:
        network = netwright.compile(texts, box, progress=show, **options)
        if output is not None:
            show(f"writing {output}")
            netwright.save(network, output)
        facts = _facts(network) | {"tol": tol, "file": output}
        assert network.certificate is not None
        facts |= {"activation": activation, "shallow_units_at_least": None, "lower_bounds": []}
        facts["assumes"] = network.certificate.assumptions
        if activation != "relu":
            facts["switching"] = None
        elif tol is not None and rtol is None:
            show("proving the lower bound")
            facts |= _lower_bounds(network, tol)
    click.echo(json.dumps(facts) if as_json else _words(facts, network.certificate))
    return 0


def _lower_bounds(network: "Network", tol: float | list[float]) -> dict[str, Any]:
    from netwright.compiler.lower.bound import certified_bound

    certificate = network.certificate
    assert certificate is not None
    tols = tol if isinstance(tol, list) else [tol] * len(network.outputs)
    # Moved by half the tolerance, a network on one side is within half of it on both.
    least = certified_bound(certificate, [each / 2 if certificate.side else each for each in tols])
    bounds = [
        {"depth": d, "units_at_least": least.units_at_least(d), "argument": least.argument(d)}
        for d in sorted({1, max(network.depth, 1)})
    ]
    return {"shallow_units_at_least": least.units_at_least(1), "lower_bounds": bounds}


def _facts(network: "Network") -> dict[str, Any]:
    from netwright.formats.onnx.metadata import further_claims

    certificate = network.certificate
    assert certificate is not None
    return {
        "formulas": certificate.formulas,
        "domain": dict(certificate.domain),
        **size_facts(network),
        "switching": network.switching,
        "error_bound": certificate.error_bound,
        "error_bounds": certificate.error_bounds,
        "evidence": certificate.evidence,
        **further_claims(certificate),
        "has_proof": certificate.proof is not None,
        "clamped": certificate.clamped,
        "scope": scope_words(certificate.where, bool(certificate.clamped)),
    }


def _words(facts: dict[str, Any], claim: "Certificate") -> str:
    from netwright.compiler.lower.result import ARGUMENT_WORDS

    lines = claim_lines(claim, facts["dtype"], by_output=isinstance(facts["tol"], list))
    if not facts["has_proof"]:
        lines.append("this network has no proof for the checker; netwright verify can search")
    lines += caveat_lines(claim)
    kind = (
        facts["activation"] if facts["switching"] is None else f"{facts['switching']:,} switching"
    )
    lines.append(
        f"depth {facts['depth']}, width {facts['width']:,}, {facts['units']:,} units ({kind}), "
        f"{facts['weights']:,} weights"
    )
    for bound in facts["lower_bounds"]:
        depth, least = bound["depth"], bound["units_at_least"]
        layers = "one hidden layer needs" if depth == 1 else f"{depth:,} hidden layers need"
        reason = f", by {ARGUMENT_WORDS[bound['argument']]}" * (least > 0)
        lines.append(f"proved: {layers} at least {least:,} unit{'s' * (least != 1)}{reason}")
    return "\n".join([*lines, written_words(facts["file"])])


def _run_batch(
    file: str,
    folder: str | None,
    defaults: dict[str, Any],
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """The exit status: 1 if any formula failed."""
    if folder is None:
        raise InputError("--batch writes a network for each formula; name their folder with -o")
    data = read_bytes(file)
    try:
        requests = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}") from None
    with workers(jobs, scheduler) as executor, steps() as show:
        results = netwright.compile_batch(
            requests, folder, executor=executor, progress=show, **defaults
        )
    results = [replace(each, error=each.error and as_options(each.error)) for each in results]
    counts = Counter(result.status for result in results)
    totals = {status: counts[status] for status in ("compiled", "kept", "failed")}
    if as_json:
        rows = [asdict(r) | {"evidence": r.file and "proved"} for r in results]
        click.echo(json.dumps({**totals, "folder": folder, "results": rows}, default=str))
    else:
        summary = ", ".join(f"{count:,} {status}" for status, count in totals.items())
        click.echo("\n".join([*map(_line, results), f"{summary}; the networks are in {folder}"]))
    return int(counts["failed"] > 0)


def _line(result: "BatchResult") -> str:
    if result.error_bound is None:
        name = result.name if result.name.isprintable() else repr(result.name)
        return f"{name:.120}: failed: {result.error}"
    claim = rounded_up(result.error_bound) + restriction_words(result.where, bool(result.clamped))
    return (
        f"{result.name}: proved error <= {claim}, depth {result.depth}, {result.units:,} units"
        + ", kept from an earlier run" * (result.status == "kept")
    )
