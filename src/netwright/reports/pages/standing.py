"""Where a network stands against the frontier of its formula."""

from dataclasses import dataclass
from functools import partial

from netwright.compiler.lower.result import LowerBound
from netwright.network.network import Network
from netwright.network.summary import counted, shown
from netwright.parallel import until_deadline
from netwright.reports.frontier import draw_units
from netwright.reports.pages.charts import Chart, chart, new_axes
from netwright.reports.pages.errors import is_label
from netwright.reports.pages.searches import growing_frontier


@dataclass(frozen=True)
class Standing:
    notes: list[str]
    chart: Chart | None = None
    rows: tuple[tuple[int, int | None, int], ...] = ()  # depth, units built, units at least


def standing(network: Network, seconds: float) -> Standing:
    if reason := _obstacle(network):
        return Standing([f"None is drawn: {reason}."])
    claim = network.certificate
    assert claim is not None
    request = claim.formulas, dict(claim.domain), claim.error_bound, network.dtype.name
    results, reason = until_deadline(partial(growing_frontier, *request), seconds)
    reason = shown(reason or "", 300).rstrip(".")
    if not results:
        return Standing([f"None is drawn: {reason}."])
    bound, built = results[-1]
    last = max([network.depth, *built])
    depths = sorted({*built, network.depth, *range(1, min(last, 12) + 1)})
    rows = tuple((depth, built.get(depth), bound.units_at_least(depth)) for depth in depths)

    axes = new_axes()
    draw_units(axes, rows, mark=(network.depth, network.units))
    notes = [_verdict(network, bound)]
    if claim.side or claim.rtol is not None:
        notes.append(
            "The frontier is that of the absolute error alone. This certificate claims more, "
            "which can take more units."
        )
    if reason:
        notes.append(f"The search for networks at other depths is incomplete: {reason}.")
    description = f"Units against hidden layers, on log axes. {notes[0]}"
    return Standing(notes, chart(axes, description), rows)


def _obstacle(network: Network) -> str | None:
    if (claim := network.certificate) is None:
        return "a frontier belongs to a formula and an error, and there is no certificate"
    if any(map(is_label, claim.formulas)):
        return "a frontier belongs to a formula, and this function is known only by its values"
    if not network.units:
        return "the network has no hidden unit, so none is smaller"
    if not claim.error_bound:
        return "a frontier needs an error above 0, and the certificate claims none at all"
    return None


def _verdict(network: Network, bound: LowerBound) -> str:
    least = bound.units_at_least(network.depth)
    words = (
        f"Proved: a ReLU network of depth {network.depth:,} or less that meets the certificate's "
        f"bound has at least {counted(least, 'unit')}. "
        f"This one has {network.units:,}"
    )
    hidden = {name for layer in network.layers[:-1] for name in layer.names}
    if hidden - {"relu", "identity"} or network.layers[-1].names != {"identity"}:
        return words + ", but it has other activations, which that bound does not cover."
    if network.units < least:
        return words + ", so in exact arithmetic its certificate is false."
    return words + "."
