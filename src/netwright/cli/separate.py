"""`netwright separate`: a deep network for a target that no small shallow one can meet."""

import json
from dataclasses import asdict
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import click

import netwright
from netwright.cli.options import formula_text, json_option, onnx_output, seed_option
from netwright.errors import InputError, UnreachableError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_down, rounded_up

if TYPE_CHECKING:
    from netwright.separation.families.separate import Separation

_RULES = {
    ("oscillatory", "printed"): "Example 1 as printed",
    ("oscillatory", "appendix"): "Example 1 as its proof gives it",
    ("inner-product", "printed"): "Theorem 8 with n = d^2",
}
_THEOREMS = {"oscillatory": "Theorem 3.3", "inner-product": "Daniely's theorem"}
_VERDICTS = {True: "holds", False: "FAILS", None: "undecided"}


@click.command("separate")
@click.argument(
    "family",
    metavar="FAMILY",
    type=click.Choice(["oscillatory", "inner-product", "radial", "sawtooth"]),
)
@click.option(
    "--dim",
    type=int,
    required=True,
    help="The dimension d, from 2. The sawtooth has one input, and this is its number of levels.",
)
@click.option(
    "--tol",
    type=float,
    required=True,
    help="The error allowed: an L2 norm over all outputs, or L1 for the sawtooth.",
)
@click.option(
    "--r",
    metavar="R",
    help="oscillatory: the rate in exp(2*pi*i*r*(v.x + w.relu(x))), as a number or a formula in d."
    "  [default: d^2]",
)
@click.option(
    "--w",
    metavar="W",
    help="oscillatory: one number, d numbers with commas, a formula in d and the index k, or @FILE."
    "  [default: 1]",
)
@click.option("--v", metavar="V", help="oscillatory: as for --w.  [default: 0]")
@click.option(
    "--gamma",
    type=float,
    help="oscillatory: the theorem counts the inputs with |r*w_k| >= gamma*d^2.  [default: 1]",
)
@click.option(
    "--profile",
    metavar="FORMULA",
    help="inner-product: the function of z = <x, y>, in z and d, or @FILE."
    "  [default: sin(pi*d^3*z)]",
)
@click.option(
    "--shallow-units",
    metavar="N",
    help="The size of the shallow rival, such as 1000 or 1e9.  [default: the deep network's]",
)
@click.option(
    "--shallow-depth",
    type=int,
    default=1,
    show_default=True,
    help="sawtooth: the hidden layers among which the rival may share its units.",
)
@click.option(
    "--max-weight",
    type=float,
    help="inner-product: the limit on the rival's weights and biases.  [default: 2^d]",
)
@click.option(
    "--budget",
    type=float,
    help="inner-product, instead: the limit on the sum of the L2 norms of the rival's units.",
)
@click.option("--bounds-only", is_flag=True, help="Skip the deep network.")
@onnx_output("Write the deep network, as ONNX.")
@click.option("--plot", metavar="FILE", help="Draw the bounds, as .png, .svg, .pdf or .jpg.")
@json_option
@seed_option
def command(
    family: str,
    dim: int,
    tol: float,
    r: str | None,
    w: str | None,
    v: str | None,
    gamma: float | None,
    profile: str | None,
    shallow_units: str | None,
    shallow_depth: int,
    max_weight: float | None,
    budget: float | None,
    bounds_only: bool,
    output: str | None,
    plot: str | None,
    as_json: bool,
    seed: int,
) -> None:
    """Build a deep network for a hard target, and bound every shallow one.

    FAMILY is oscillatory, inner-product, radial or sawtooth. Without -o, the bounds are given
    even where the network is too large to build.

    \b
    netwright separate oscillatory --dim 12 --tol 0.1 --shallow-units 1000 -o deep.onnx
    netwright separate inner-product --dim 9 --tol 0.1 --profile "abs(sin(300*z))" --budget 1e3
    """
    from netwright.separation.families.separate import separate

    if output is not None and bounds_only:
        raise InputError("--bounds-only leaves no network for -o to write; drop one of them")
    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.separation import draw_separation

        figure_format(plot)
    with steps() as show:
        show("designing the network and bounding its rivals")
        found = separate(
            family,
            dim,
            tol,
            r=r,
            w=_weights(w),
            v=_weights(v),
            gamma=gamma,
            profile=profile and formula_text(profile),
            shallow_units=None if shallow_units is None else _count(shallow_units),
            shallow_depth=shallow_depth,
            max_weight=max_weight,
            budget=budget,
            bounds_only=bounds_only,
            seed=seed,
        )
        if output is not None:
            if found.obstacle:
                raise UnreachableError(f"{found.obstacle}; without -o, the bounds are still given")
            show(f"writing {output}")
            netwright.save(found.network, output)
        if plot is not None:
            save_figure(draw_separation(found), plot)
    facts = _facts(found) | {"file": output, "plot": plot}
    click.echo(json.dumps(facts, allow_nan=False) if as_json else _words(facts))


def _weights(argument: str | None) -> list[float] | str | None:
    """Numbers between commas or line breaks, or else a formula."""
    if argument is None:
        return None
    text = formula_text(argument)
    try:
        return [float(each) for each in text.strip().strip("[]").replace("\n", ",").split(",")]
    except ValueError:
        return text


def _count(text: str) -> int:
    try:
        number = Decimal(text)
        if 1 <= number <= Decimal("1e1000") and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise InputError(f"--shallow-units must be a whole number from 1 to 1e1000, not {text!r:.40}")


def _facts(found: "Separation") -> dict[str, Any]:
    target, deep, shallow = found.target, found.deep, found.shallow
    keys = ("depth", "units", "widths", "error", "evidence", "sampled_error", "standard_error")
    return {
        "family": target.family,
        "dim": target.dim,
        "tol": found.tol,
        "norm": target.norm,
        "inputs": target.inputs,
        "target": target.formula,
        "measure": target.measure,
        **{key: deep and getattr(deep, key) for key in (*keys, "samples", "size_in_bytes")},
        "obstacle": found.obstacle,
        "shallow_units": found.shallow_units,
        "shallow_depth": found.shallow_depth,
        "shallow_error_at_least": shallow.error_at_least,
        "shallow_evidence": shallow.evidence,
        "shallow_proved_at_least": shallow.proved_at_least,
        "shallow_method": "trivial at this dimension" if shallow.is_trivial else shallow.method,
        "shallow_assumption": shallow.assumption,
        "positive_from_dim": found.positive_from,
        "too_few_from_dim": found.too_few_from,
        "proved_too_few_from_dim": found.proved_too_few_from,
        "is_published": target.is_published,
        "published": [
            _published(found, rule)
            for name, rule in _RULES
            if name == target.family and target.is_published
        ],
        "conditions": [asdict(each) for each in found.conditions],
    }


def _published(found: "Separation", rule: str) -> dict[str, Any]:
    from netwright.separation.families.bounds import separating_dimension

    family, units = found.target.family, found.shallow_units
    return {
        "rule": rule,
        "source": _RULES[family, rule],
        "shallow_error_at_least": found.bound_at(found.target.dim, units, rule).error_at_least,
        "positive_from_dim": separating_dimension(
            family, units, max_weight=found.max_weight, budget=found.budget, rule=rule
        ),
    }


def _words(facts: dict[str, Any]) -> str:
    norm, least, units = facts["norm"].upper(), facts["shallow_error_at_least"], facts["units"]
    lines = [f"target:  {facts['target']}", f"measure: {facts['measure']}", ""]
    if units is not None:
        widths = [f"{width:,}" for width in facts["widths"]]
        shape = " + ".join(widths) if len(widths) == 2 else f"{widths[0]} a layer"
        is_proved = facts["evidence"] == "proved"
        lines += [
            f"deep: depth {facts['depth']}, {units:,} ReLU units ({shape})",
            f"  {facts['evidence']}: {norm} error <= {rounded_up(facts['error'])}, "
            + ("float64 rounding included" if is_proved else "proved but for float64 rounding"),
            f"  estimated: {facts['sampled_error']:.4g} with standard error "
            f"{facts['standard_error']:.2g}, on {facts['samples']:,} samples",
        ]
    if facts["obstacle"]:
        lines.append(f"not built: {facts['obstacle']}")
    rival = facts["shallow_units"]
    count = f"{rival:,}" if rival < 10**15 else f"{Decimal(rival):.3e}"
    lines.append(f"shallow: {count} unit{'s' * (rival != 1)}; {facts['shallow_assumption']}")
    if least:
        claim = f"{norm} error >= {rounded_down(least)} ({facts['shallow_method']})"
        lines.append(f"  {facts['shallow_evidence']}: {claim}")
        if 0 < facts["shallow_proved_at_least"] < least:
            lines.append(
                f"  proved: {norm} error >= {rounded_down(facts['shallow_proved_at_least'])}"
            )
    else:
        lines.append("  the lower bound is trivial at this dimension")
    if facts["is_published"]:
        lines += _onsets(facts)
    if not (facts["is_published"] and all(each["holds"] for each in facts["conditions"])):
        lines += _conditions(facts)
    return "\n".join(lines + [f"wrote {facts[key]}" for key in ("file", "plot") if facts[key]])


def _conditions(facts: dict[str, Any]) -> list[str]:
    lines = [f"conditions of {_THEOREMS[facts['family']]}, which the figures above do not assume:"]
    for each in facts["conditions"]:
        lines += [f"  {_VERDICTS[each['holds']]}: {each['name']}", f"    {each['detail']}"]
    return lines


def _onsets(facts: dict[str, Any]) -> list[str]:
    above, is_radial = f"above {facts['tol']:g}", facts["family"] == "radial"
    lines = [
        f"  {'estimated: ' * is_radial}the bound is positive {_onset(facts['positive_from_dim'])}, "
        f"and {above} {_onset(facts['too_few_from_dim'])}"
    ]
    if is_radial:
        lines.append(f"  proved: it is {above} {_onset(facts['proved_too_few_from_dim'])}")
    return lines + [
        f"  {each['source']}: positive {_onset(each['positive_from_dim'])}"
        for each in facts["published"]
    ]


def _onset(dim: int | None) -> str:
    return "from no d up to 1,000,000 on" if dim is None else f"from d = {dim:,} on"
