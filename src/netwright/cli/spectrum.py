"""`netwright spectrum`: a function's energy by degree, and what shallow networks make of it."""

import json
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import netwright
from netwright.cli.options import (
    FormulaCommand,
    formula_text,
    json_option,
    one_tolerance,
    onnx_output,
    seed_option,
)
from netwright.cli.printing import json_ready, right_aligned
from netwright.errors import InputError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_down, rounded_up

if TYPE_CHECKING:
    from netwright.harmonics.analysis import Spectrum
    from netwright.separation.sampling.sphere import Trial


@click.command("spectrum", cls=FormulaCommand)
@click.argument("function", metavar="FORMULA|FILE")
@click.option("--dim", type=int, help="The number of variables x1...xd. A network has its own.")
@click.option("--max-degree", type=int, default=8, show_default=True, help="The last degree.")
@one_tolerance("An L2 error: build a small shallow network for it, and say what any needs.")
@onnx_output("With --tol, search longer and write the network.")
@click.option("--circles", is_flag=True, help="Sample even what can be computed exactly.")
@click.option("--plot", metavar="FILE", help="Draw the spectrum, as .png, .svg, .pdf or .jpg.")
@json_option
@seed_option
def command(
    function: str,
    dim: int | None,
    max_degree: int,
    tol: float | None,
    output: str | None,
    circles: bool,
    plot: str | None,
    as_json: bool,
    seed: int,
) -> None:
    """Split a function on the unit sphere into spherical harmonics.

    \b
    netwright spectrum "x1*x2*x3" --dim 100 --max-degree 8 --tol 1e-4
    netwright spectrum shallow.onnx --max-degree 50 --plot spectrum.png
    """
    text = formula_text(function)
    is_file = text.lower().endswith(".onnx") or ("." in text and os.path.isfile(text))
    if output is not None and tol is None:
        raise InputError("-o builds a network for a tolerance, so it needs --tol")
    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.spectrum import draw_spectrum

        figure_format(plot)
    source = netwright.load(text) if is_file else text
    found = netwright.harmonics.spectrum(
        source, dim, max_degree, tol=tol, circles=circles, seed=seed
    )
    trial, written = None, None
    if output is not None:
        from netwright.separation.sampling.sphere import Trial

        built = netwright.separation.shallow_on_sphere(source, found.dim, tol=tol, seed=seed)
        netwright.save(built.network, output)
        trial = Trial(built.network.units, built.error, built.standard_error, meets_tol=True)
        written = {
            "file": output,
            "units": built.network.units,
            "error": built.error,
            "standard_error": built.standard_error,
            "evidence": "estimated",
        }
    elif found.verdict and found.verdict.units not in (0, 2):  # or else it is nearly affine
        with steps() as show:
            show("building a shallow network")
            trial = netwright.separation.trial_on_sphere(
                source, found.dim, tol=found.verdict.tol, seed=seed
            )
    facts = _facts(found, trial) | {"network": written, "plot": plot}
    if plot is not None:
        save_figure(draw_spectrum(found, text, trial), plot)
    click.echo(json.dumps(facts, allow_nan=False) if as_json else _words(facts))


def _verdict(found: "Spectrum", trial: "Trial | None") -> dict[str, Any] | None:
    if (verdict := found.verdict) is None:
        return None
    return {
        "tol": verdict.tol,
        "units": verdict.units,
        "built": trial and asdict(trial) | {"evidence": "estimated"},
        "construction": verdict.construction,
        "weight_budget": verdict.weight_budget,
        "gamma1_budget": json_ready(verdict.gamma1_budget),
        "evidence": found.evidence,
    }


def _facts(found: "Spectrum", trial: "Trial | None") -> dict[str, Any]:
    spreads = [
        spread and asdict(spread) | {"evidence": "estimated"}
        for spread in (found.spread, *found.spreads)
    ]
    return {
        "dim": found.dim,
        "energies": found.energies.tolist(),
        "standard_errors": found.standard_errors.tolist(),
        "total_energy": found.total_energy,
        "evidence": found.evidence,
        "method": found.method,
        "gamma1_lower": json_ready(found.gamma1_lower),
        "gamma1_upper": json_ready(found.gamma1_upper),
        "gamma1_note": found.gamma1_note or None,
        "rkhs_norm": json_ready(found.rkhs_norm),
        "spread": spreads[0],
        "spreads": spreads[1:],
        "verdict": _verdict(found, trial),
    }


def _words(facts: dict[str, Any]) -> str:
    total, is_sampled = facts["total_energy"], facts["evidence"] == "estimated"
    rows = [["degree", "energy", "+-", "share", "Linf/L2", "L2/L1"]]
    names = [*map(str, range(len(facts["energies"]))), "all"]
    energies, errors = [*facts["energies"], total], [*facts["standard_errors"], None]
    spreads = [*facts["spreads"], facts["spread"]]
    for name, energy, error, spread in zip(names, energies, errors, spreads, strict=True):
        row = [
            name,
            f"{energy:.5g}",
            f"{error:.2g}" if error else "",
            f"{energy / (total or 1):.2%}",
        ]
        rows.append(row + [f"{spread[key]:.3g}" if spread else "-" for key in ("linf_l2", "l2_l1")])
    rows = [row if is_sampled else row[:2] + row[3:] for row in rows]
    lines = right_aligned(rows)
    lines += [
        "",
        f"{facts['evidence']}: the energies, and the bounds below, by {facts['method']}",
        "estimated: the spread ratios Linf/L2 and L2/L1",
        _gamma1_words(facts),
    ]
    if verdict := facts["verdict"]:
        lines += _verdict_words(verdict)
    if built := facts["network"]:
        lines.append(f"wrote {built['file']}: {built['units']:,} units")
    elif verdict and not _is_small(verdict):
        lines.append("-o FILE searches longer, and often finds a network far below the guarantee")
    if facts["plot"]:
        lines.append(f"wrote {facts['plot']}")
    return "\n".join(lines)


def _is_small(verdict: dict[str, Any]) -> bool:
    """Whether a network that a short search could find is known to meet the tolerance."""
    units, built = verdict["units"], verdict["built"]
    return bool(built and built["meets_tol"]) or (units is not None and units <= 130)


def _gamma1_words(facts: dict[str, Any]) -> str:
    lower, upper, norm = facts["gamma1_lower"], facts["gamma1_upper"], facts["rkhs_norm"]
    if lower is None:
        return f"gamma1 is infinite: {facts['gamma1_note']}"
    if upper is None:
        return f"gamma1 >= {rounded_down(lower)}, with no upper bound: {facts['gamma1_note']}"
    rkhs = "not seen to be finite" if norm is None else f"{norm:.4g}"
    return f"{rounded_down(lower)} <= gamma1 <= {rounded_up(upper)}; the RKHS norm is {rkhs}"


def _verdict_words(verdict: dict[str, Any]) -> list[str]:
    units, budget = verdict["units"], verdict["gamma1_budget"]
    if units is None:
        widths = ["no width follows from these degrees; raise --max-degree or --tol"]
    else:
        count = f"{units:,}" if units < 10**9 else rounded_up(units)
        widths = [f"guaranteed without a search: {count} ReLUs, {verdict['construction']}"]
    if built := verdict["built"]:
        claim = "suffice" if built["meets_tol"] else "fall short"
        widths.insert(
            units is not None and units < built["units"],
            f"{built['units']:,} ReLUs {claim}: built, with an estimated error of "
            f"{built['error']:.3g} +- {built['standard_error']:.1g}",
        )
    return [
        f"for an L2 error of {verdict['tol']:g} with one hidden layer:",
        *(f"  {words}" for words in widths),
        f"  any width and activation needs sum |u| * ||unit|| >= "
        f"{rounded_down(verdict['weight_budget'])}",
        "  units |w.x| without biases "
        + ("cannot reach it" if budget is None else f"need sum |u| >= {rounded_down(budget)}"),
    ]
