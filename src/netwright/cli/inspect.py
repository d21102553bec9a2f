"""`netwright inspect`: the size of any network, and proved facts about what it computes."""

import json
import math
from dataclasses import asdict
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from netwright.cli.options import idle_seed_option, json_option, on_option
from netwright.cli.printing import band_words, json_ready, limit_lines, restriction_words
from netwright.errors import InputError, listed
from netwright.rigor.decimals import rounded_down, rounded_up

if TYPE_CHECKING:
    from netwright.network.certificate import Certificate
    from netwright.verify.inspection import Inspection

_PROVED = ("lipschitz", "unit_bounds", "output_bounds", "switching")
_MAX_ROWS = 12


@click.command("inspect")
@click.argument("network_file", metavar="NETWORK.onnx")
@on_option
@click.option(
    "--line",
    nargs=2,
    metavar="FROM TO",
    help="Count the linear pieces between two points, such as --line -1,0 pi,2.",
)
@click.option("--plot", metavar="FILE", help="Draw the function, as .png, .svg, .pdf or .jpg.")
@json_option
@idle_seed_option
def command(
    network_file: str,
    ranges: tuple[str, ...],
    line: tuple[str, str] | None,
    plot: str | None,
    as_json: bool,
) -> None:
    """Report a network's size, proved bounds and linear pieces.

    Units and outputs are bounded on the box of --on, or else on the certificate's box.

    \b
    netwright inspect net.onnx --on x=-1:1 --on y=0:pi --line -1,0 1,pi --plot net.png
    """
    from netwright.formats.files import load
    from netwright.formula.box import parse_box
    from netwright.verify.inspection import inspect

    domain = parse_box(ranges) if ranges else None
    ends = None if line is None else (_point("FROM", line[0]), _point("TO", line[1]))
    network = load(network_file)
    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.function import check_drawable, draw_function

        figure_format(plot)
        check_drawable(network, bool(domain or network.certificate), ends is not None)
    found = inspect(network, domain, line=ends)
    if plot is not None:
        save_figure(draw_function(network, found), plot)
    claim = network.certificate
    if as_json:
        click.echo(json.dumps(_facts(found, plot) | {"certificate": claim and _claimed(claim)}))
    else:
        click.echo(_words(found, plot, claim))


def _claimed(claim: "Certificate") -> dict[str, Any]:
    from netwright.formats.onnx.metadata import further_claims

    keys = ("formulas", "error_bound", "error_bounds", "evidence", "clamped", "assumptions")
    facts = {key: getattr(claim, key) for key in keys}
    return facts | {"domain": dict(claim.domain)} | further_claims(claim)


def _point(role: str, text: str) -> list[float]:
    from netwright.formula.box import make_box

    point = []
    for part in text.strip().removeprefix("[").removesuffix("]").split(","):
        try:
            point.append(make_box({role: (part, part)})[role][0])
        except InputError:
            raise InputError(
                f"--line: {part.strip()[:40]!r} in {role} is not a finite constant; "
                "separate a point's numbers by commas, as in --line -1,0 pi,2"
            ) from None
    return point


def _facts(found: "Inspection", plot: str | None) -> dict[str, Any]:
    facts: dict[str, Any] = json_ready(asdict(found))
    facts["weight_norms"] = [layer["spectral_norm"] for layer in facts["layers"]]
    facts["lipschitz_norm"] = "euclidean"
    facts["lipschitz_scope"] = "everywhere" if found.domain is None else "on the box"
    facts["evidence"] = "proved"
    return facts | {
        **{f"{key}_evidence": None if facts[key] is None else "proved" for key in _PROVED},
        "plot": plot,
    }


def _words(found: "Inspection", plot: str | None, claim: "Certificate | None") -> str:
    from netwright.network.activations import ACTIVATIONS, Polynomial, Step
    from netwright.network.summary import shown, shown_list

    rows = [ACTIVATIONS.get(name) for layer in found.layers for name in layer.activations]
    has_steps = any(isinstance(row, Step) for row in rows)
    has_powers = any(isinstance(row, Polynomial) for row in rows)
    lines = [
        f"({listed(found.inputs)}) -> ({listed(found.outputs)}), {found.dtype}",
        f"depth {found.depth}, width {found.width:,}, {found.units:,} units, "
        f"{found.weights:,} weights",
        "",
        *_table(found),
        "",
        "no Lipschitz bound everywhere: step units jump"
        if has_steps
        else "no Lipschitz bound everywhere: polynomial units grow ever steeper"
        if has_powers and math.isinf(found.lipschitz_everywhere)
        else "no Lipschitz bound everywhere: the file's softplus jumps at its threshold"
        if ACTIVATIONS["softplus"] in rows and math.isinf(found.lipschitz_everywhere)
        else f"proved: Lipschitz constant <= {rounded_up(found.lipschitz_everywhere)} everywhere "
        "(Euclidean norm)",
    ]
    if found.domain is None or found.output_bounds is None:
        lines.append("for bounds on units and outputs, give a box: --on NAME=LO:HI for each input")
    else:
        box = shown_list([f"{shown(k)}={_ends(ends)}" for k, ends in found.domain.items()], 100)
        bounds = zip(found.outputs, found.output_bounds, strict=True)
        lines += [
            f"proved on {box}:",
            "  no Lipschitz bound: a step unit may jump"
            if has_steps and math.isinf(found.lipschitz)
            else f"  Lipschitz constant <= {rounded_up(found.lipschitz)}",
            f"  at most {found.switching:,} of {found.units:,} units switch",
            *_shortened([f"  {name} in {_range(*ends)}" for name, ends in bounds]),
        ]
    lines.append(_pieces(found))
    if claim is not None:
        parts = filter(None, [f"error <= {rounded_up(claim.error_bound)}", band_words(claim)])
        given = " given its assumptions" * bool(claim.assumptions)
        scope = restriction_words(claim.where, bool(claim.clamped))
        lines.append(
            f"the file claims, on its own box{scope} "
            f"({claim.evidence}{given}; not checked here): {' and '.join(parts)}"
        )
        lines += limit_lines(claim.singularities)
    return "\n".join(lines + ([f"wrote {plot}"] if plot else []))


def _table(found: "Inspection") -> list[str]:
    rows = [["layer", "units", "activation", "spectral norm", "Frobenius norm", ""]]
    for index, layer in enumerate(found.layers):
        name = str(index + 1) if index < found.depth else "output"
        norms = rounded_up(layer.spectral_norm), rounded_up(layer.frobenius_norm)
        rows.append([name, f"{layer.units:,}", ", ".join(layer.activations), *norms, ""])
    for row, bounds in zip(rows[1:], found.unit_bounds or (), strict=False):
        if len(bounds):
            rows[0][-1], row[-1] = "pre-activations", _range(bounds.min(), bounds.max())
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return _shortened(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows])


def _pieces(found: "Inspection") -> str:
    if found.pieces is None:
        hint = "; give --line FROM TO" if len(found.inputs) > 1 and found.pieces_at_most else ""
        return f"linear pieces not counted: {found.pieces_reason}{hint}"
    where = "on the whole line"
    if found.line is not None:
        start, end = (listed(tuple(f"{value:g}" for value in point)) for point in found.line)
        where = f"from ({start}) to ({end})"
    most = found.pieces_at_most or 0
    count = "exactly" if found.pieces_evidence == "proved" else "estimated, from rounded weights:"
    return (
        f"{count} {found.pieces:,} linear piece{'s' * (found.pieces != 1)} {where}; this "
        f"architecture allows at most {f'{most:,}' if most < 1e15 else _about(most)}"
    )


def _about(count: int) -> str:
    return f"about {Decimal(count):.2e}"


def _ends(ends: tuple[float, float]) -> str:
    """With every digit, since the bounds stop there."""
    return ":".join(repr(float(end)).removesuffix(".0") for end in ends)


def _range(lo: float, hi: float) -> str:
    return f"[{rounded_down(lo)}, {rounded_up(hi)}]"


def _shortened(rows: list[str]) -> list[str]:
    if len(rows) <= 2 * _MAX_ROWS:
        return rows
    return [*rows[:_MAX_ROWS], f"  ... {len(rows) - _MAX_ROWS - 1:,} more in --json", rows[-1]]
