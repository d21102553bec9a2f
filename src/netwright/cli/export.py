"""`netwright export`: a network as a MILP, as C, as a PyTorch module or as a table."""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import click

from netwright.cli.options import idle_seed_option, json_option, on_option
from netwright.cli.printing import restriction_words
from netwright.cli.streams import as_options
from netwright.rigor.decimals import rounded_up


@click.command("export")
@click.argument("network_file", metavar="NETWORK.onnx")
@click.option(
    "-o", "--output", metavar="FILE", required=True, help="Ends in .mps, .lp, .c, .pt2 or .csv."
)
@on_option
@click.option(
    "--objective",
    type=click.Choice(["min", "max"]),
    help="MILP: minimise or maximise the output. Without it, the constraints alone.",
)
@click.option(
    "--of",
    metavar="OUTPUT",
    help="MILP: which output, as in output2, or a multiple, as in 1e8*output.",
)
@click.option(
    "--encoding",
    type=click.Choice(["auto", "big-m", "log"]),
    help="MILP: by default log for one input and one hidden layer, and otherwise big-m.",
)
@click.option(
    "--name", metavar="NAME", help="C: the prefix of its names; the function is NAME_eval."
)
@click.option(
    "--fixed-point",
    type=int,
    metavar="BITS",
    help="C: integers only, for one input; the output is scaled by 2^BITS.",
)
@json_option
@idle_seed_option
def command(
    network_file: str, output: str, ranges: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Write a network for a MILP solver, a C compiler, PyTorch or a spreadsheet.

    A MILP, a .csv table or C in fixed point covers the box of --on, or else the certificate's box.
    A MILP also has the certificate's conditions, which must be linear.

    \b
    netwright export f.onnx -o model.mps --objective min    # or .lp
    netwright export f.onnx -o f.c                          # C99
    netwright export f.onnx -o f.c --fixed-point 16         # C99 without floating point
    netwright export f.onnx -o f.pt2                        # PyTorch
    netwright export f.onnx -o breakpoints.csv              # one input
    """
    from netwright.formats.files import load
    from netwright.formula.box import parse_box
    from netwright.optimize.exporting import format_of, write

    facts: dict[str, Any] = {"file": output, "format": format_of(output).suffix[1:]}
    domain = parse_box(ranges) if ranges else None
    network = load(network_file)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("default", category=UserWarning, module="netwright")
        written = write(network, output, domain=domain, **options)
    facts["warnings"] = [*(str(warning.message) for warning in caught), *written.cautions]
    facts |= written.facts
    if "encoding" in facts:
        lines = _milp_words(facts)
    else:
        lines = _c_words(facts) if "function" in facts else []
    for warning in facts["warnings"]:
        click.echo(f"warning: {as_options(warning)}", err=True)
    lines.append(f"wrote {output}")
    click.echo(json.dumps(facts) if as_json else "\n".join(lines))


def _c_words(facts: dict[str, Any]) -> list[str]:
    form = {
        "loop": "a loop over the layers",
        "straight-line": "straight-line code",
        "table": "a table of {knots:,} knots",
        "fixed-point": "a table of {knots:,} knots, with {sum_bits}-bit sums\n"
        "input: whole numbers, clamped to [{codes[0]}, {codes[1]}]\n"
        "output: scaled by 2^{fixed_point}",
    }[facts["form"]]
    lines = [f"function: {facts['function']}", f"form: {form.format(**facts)}"]
    if facts["evidence"] or "fixed_point" in facts:
        lines.append(_bound_words(facts, facts["where"]))
    return lines


def _bound_words(facts: dict[str, Any], where: Sequence[str] = ()) -> str:
    if not facts["evidence"]:
        return f"within {rounded_up(facts['encoding_error'])} of the network"
    given = " given its assumptions" * bool(facts["assumptions"])
    scope = restriction_words(where, bool(facts["clamped"]))
    return f"{facts['evidence']}{given}: error <= {rounded_up(facts['error_bound'])}{scope}"


def _milp_words(facts: dict[str, Any]) -> list[str]:
    others = f", {facts['integers']:,} integer" * bool(facts["integers"])
    lines = [
        "{encoding} encoding: {variables:,} variables ({binaries:,} binary{others}), "
        "{constraints:,} constraints".format(**facts, others=others),
        f"objective: {facts['objective'] or 'none; give --objective min or max for one'}",
    ]
    renamed = [f"{old[:40]!r} is {new}" for old, new in facts["inputs"].items() if old != new]
    if renamed:
        lines.append(f"renamed: {', '.join(renamed[:6])}{', ...' * (len(renamed) > 6)}")
    lines += [f"the inputs are held to {text!r:.100}" for text in facts.get("where", ())]
    added = f"to which the solver's default tolerances add about {facts['solver_error']:.1g}"
    return [*lines, f"{_bound_words(facts)}, {added}"]
