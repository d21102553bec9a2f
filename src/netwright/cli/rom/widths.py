"""`netwright rom widths`: whether a linear model can work."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import click
from click.core import ParameterSource

from netwright.cli.options import json_option
from netwright.cli.rom.options import built, equation_options, snapshot_options, values_option
from netwright.errors import InputError, UnreachableError
from netwright.progress import steps
from netwright.rigor.decimals import rounded_down, rounded_up

if TYPE_CHECKING:
    from netwright.rom import Widths

_PROBLEM = ("equation", "speed", "initial", "velocity", "ranges")
_ACCURACY = 1e-4  # of the model that is built when no tolerance is given


@click.command("widths")
@click.argument("files", metavar="[SNAPSHOTS...|MODEL]", nargs=-1)
@click.option(
    "--tol",
    type=float,
    help="Count the modes that bring every snapshot within this absolute L2 error.  "
    "[default: four, from 10% of the snapshots' spread down]",
)
@click.option("--plot", metavar="FILE", help="Draw the widths, as .png, .svg, .pdf or .jpg.")
@values_option
@click.option("--periodic", is_flag=True, help="The domain closes on itself.")
@snapshot_options
@equation_options
@json_option
def command(
    files: tuple[str, ...],
    tol: float | None,
    plot: str | None,
    values: Literal["cells", "points"] | None,
    periodic: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether a linear model can work, from the Kolmogorov N-widths.

    The N-width is the least L2 error, on the worst snapshot, of any N modes. SNAPSHOTS is a file
    as `rom fit` reads it. A MODEL from `rom build`, or an equation, also gets the lower bounds
    for linear models and for shallow networks.

    \b
    netwright rom widths snapshots.npz --tol 1e-2 --plot widths.png
    netwright rom widths --speed m --initial "step(-x)" --on x=0:1 --on t=0:1 --on m=0:1
    """
    from netwright import rom

    if plot is not None:
        from netwright.reports.figures import figure_format, save_figure
        from netwright.reports.widths import draw_widths

        figure_format(plot)
    with steps() as show:
        show("reading" if files else "following the characteristics")
        source = _source(files, tol, options)
        widths = rom.widths(source, values=values, periodic=periodic, tol=tol, progress=show)
    if plot is not None:
        save_figure(draw_widths(widths), plot)
    if as_json:
        click.echo(json.dumps({**_facts(widths), "plot": plot}))
    else:
        click.echo("\n".join(described(widths) + [f"wrote {plot}"] * (plot is not None)))


def _facts(widths: "Widths") -> dict[str, Any]:
    lists = ("lower", "upper", "continuum_lower", "continuum_upper")
    return {
        **asdict(widths),
        "n": list(widths.n),
        **{key: getattr(widths, key).tolist() for key in lists},
        "evidence": "computed",
        **{f"{key}_evidence": "estimated" for key in ("continuum", "rate", "laws")},
    }


def _source(files: tuple[str, ...], tol: float | None, options: dict[str, Any]) -> Any:
    """The snapshots or the model in `files`, or else the model of the equation in `options`."""
    from netwright import rom
    from netwright.arguments import checked_tolerance
    from netwright.rom.archive import is_model_file

    context = click.get_current_context()
    given = {key for key in options if context.get_parameter_source(key) != ParameterSource.DEFAULT}
    problem = {key: options.pop(key) for key in _PROBLEM}
    if (not files) == given.isdisjoint(problem):
        raise InputError(
            "give either a file of snapshots or a model, or an equation with --speed, --initial "
            "and --on"
        )
    if len(files) > 1 or (files and not is_model_file(files[0])):
        return rom.read_snapshots(files, **options)
    if stray := sorted(given.intersection(options)):
        raise InputError(f"--{stray[0]} applies to a file of snapshots only; leave it out")
    if files:
        return rom.load(files[0])
    accuracy = _ACCURACY if tol is None else checked_tolerance(tol) / 10
    with suppress(UnreachableError):
        return built(accuracy, **problem)
    return built(10 * accuracy, **problem)


def described(widths: "Widths") -> list[str]:
    return [*_table(widths), _decay(widths), *_modes(widths), _verdict(widths), *_laws(widths)]


def _table(widths: "Widths") -> list[str]:
    rows = [("N", "at least", "at most", "all solutions, estimated")]
    for k in (2**power - 1 for power in range(len(widths.n).bit_length())):
        wider = ""
        if k < len(widths.continuum_upper):
            wider = f"{rounded_down(widths.continuum_lower[k])} to "
            wider += rounded_up(widths.continuum_upper[k])
        rows.append((f"{k + 1}", rounded_down(widths.lower[k]), rounded_up(widths.upper[k]), wider))
        if not widths.lower[k]:
            break
    drawn = []
    if widths.model_error is not None:
        drawn = [
            f"snapshots drawn from a model with an estimated error of {widths.model_error:.2g}"
        ]
    return [
        *drawn,
        f"computed: the L2 error of the best N modes on the worst of {widths.snapshots} snapshots",
        *(f"{n:>6}  {low:<10} {high:<10} {wider}".rstrip() for n, low, high, wider in rows),
    ]


def _decay(widths: "Widths") -> str:
    if widths.rate is None or widths.fit_range is None:
        return "no decay rate: the snapshots span too few dimensions to fit one"
    is_power = widths.decay == "algebraic"
    law = f"N^{-widths.rate:.2f}" if is_power else f"exp({-widths.rate:.2g} N)"
    first, last = widths.fit_range
    return f"estimated: {widths.decay} decay, {widths.constant:.3g} {law} for N = {first} to {last}"


def _modes(widths: "Widths") -> list[str]:
    lines = ["modes for these snapshots:"]
    for modes in widths.modes:
        count = f"at least {modes.at_least}"
        if modes.at_most is None:
            count += "; the tolerance is below rounding"
        else:
            is_exact = modes.at_most == modes.at_least
            count = f"{modes.at_most}" if is_exact else f"{count}, at most {modes.at_most}"
            if modes.at_most > len(widths.n) // 2:
                count += " (near the size of the data: the solutions may need far more)"
        if modes.tol < (widths.model_error or 0):
            count += " (below the model's error)"
        lines.append(f"  error {modes.tol:g}: {count}")
    return lines


def _verdict(widths: "Widths") -> str:
    from netwright.rom.kolmogorov.result import FEW_MODES

    modes = next(modes for modes in widths.modes if modes.tol == widths.tol)
    error = f"an error of {widths.tol:g}"
    if widths.verdict == "yes":
        return f"A linear model can work: {modes.at_most} mode(s) reach {error}."
    if widths.verdict == "no":
        return f"No small linear model can work: {error} takes at least {modes.at_least} modes."
    if widths.tol < (widths.model_error or 0):
        return f"Undecided: {error} is below the model's own. Build it to a lower tolerance."
    if modes.at_most is None:
        return f"Undecided: {error} is below rounding. Raise the tolerance."
    if modes.at_most > len(widths.n) // 2:
        return f"Undecided: too few snapshots or points to judge {error}. Give more."
    return f"Undecided: {error} takes about {FEW_MODES} modes, the limit of a small model."


def _laws(widths: "Widths") -> list[str]:
    names = {"linear": "linear models, N modes", "shallow": "shallow networks, N ReLU units"}
    lines = []
    for models, name in names.items():
        if laws := [law for law in widths.laws if law.models == models]:
            lines.append(f"{name}: the worst L2 error for large N, estimated")
        for law in laws:
            bound = "no bound"
            if law.constant is not None:
                bound = f"at least {rounded_down(law.constant)} N^-{law.rate:g}"
            lines.append(f"  {bound}: {law.reason}")
    return lines
