"""The widths, as `netwright rom widths` prints them."""

from typing import TYPE_CHECKING

from netwright.cli.printing import rounded_down, rounded_up

if TYPE_CHECKING:
    from netwright.rom import Widths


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
