"""The page of a network: its outputs, their errors, its layers, and its place on the frontier."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from netwright.arrays import Floats
from netwright.compiler.lower.result import ARGUMENT_WORDS, LowerBound
from netwright.errors import InputError
from netwright.formula.box import Box
from netwright.network.certificate import Certificate
from netwright.network.network import Network, network_facts
from netwright.network.summary import (
    box_words,
    claim_words,
    counted,
    shown,
    shown_list,
    where_words,
)
from netwright.parallel import until_deadline
from netwright.progress import Show
from netwright.reports.figures import HUGE, PLAIN
from netwright.reports.frontier import draw_units
from netwright.reports.pages.comparison import Comparison, Samples, compared, is_label, sampled
from netwright.reports.pages.rendering import Chart, chart, new_axes, rendered
from netwright.reports.pages.searches import growing_frontier
from netwright.rigor.roundoff import quiet
from netwright.verify.certificates import proof_failure
from netwright.verify.request import box_for

_MOST_DRAWN = 4
_MOST_ROWS = 14

_BOUND: dict[str, Any] = {"color": "tab:red", "linestyle": "--", "linewidth": 1.2}


def network_page(
    network: Network,
    file: str | None,
    domain: Mapping[Any, Any] | None,
    seconds: float,
    progress: Show,
) -> str:
    claim, box = network.certificate, _box(network, domain)
    has_proof = claim is not None and claim.proof is not None
    if has_proof:
        progress("checking the proof")
    failure = proof_failure(network) if has_proof else None
    progress("sampling the network")
    samples = sampled(network, box)
    outputs = range(samples.values.shape[1])
    comparisons = [compared(claim, samples, k) for k in outputs] if claim else []
    witnesses = [
        (name, shown_list([f"{shown(k)} = {x!r}" for k, x in zip(box, point, strict=True)], 70))
        for name, found in zip(network.outputs, comparisons, strict=False)
        if isinstance(found, Comparison) and found.witness is not None
        for point in [found.witness.tolist()]
    ]
    is_drawable = bool(samples.free) and all(max(map(abs, ends)) < HUGE for ends in box.values())
    charts = _charts(network, samples, comparisons) if is_drawable else []
    progress("building the frontier")
    return rendered(
        "network.html",
        title=file or "Network",
        check=file and f"netwright verify {shlex.quote('./' * file.startswith('-') + file)}",
        network=network,
        facts=network_facts(network),
        claim=claim,
        is_checked=has_proof and not failure,
        failure=failure,
        inequalities=claim_words(claim) if claim else [],
        has_labels=claim is not None and any(map(is_label, claim.formulas)),
        box=box_words(box) + where_words(claim.where if claim else ()),
        is_box_chosen=claim is None and domain is None,
        samples=samples.diagonal
        if samples.diagonal and not claim
        else int(samples.is_inside.sum()),
        comparisons=comparisons,
        witnesses=witnesses,
        charts=charts,
        drawn=min(len(network.outputs), _MOST_DRAWN),
        layer_chart=layer_chart(network) if network.depth > 2 else None,
        layers=_layer_rows(network),
        standing=standing(network, seconds),
    )


def _box(network: Network, domain: Mapping[Any, Any] | None) -> Box:
    if network.certificate is not None:
        if domain is not None:
            raise InputError("this network is drawn on its certificate's box; leave out `domain`")
        return dict(network.certificate.domain)
    if domain is None:
        return dict.fromkeys(network.inputs, (-1.0, 1.0))
    return box_for(network, domain)


@quiet
def _charts(network: Network, samples: Samples, comparisons: list[Comparison | str]) -> list[Chart]:
    charts = []
    for k, name in enumerate(network.outputs[:_MOST_DRAWN]):
        charts.append(output_chart(samples, k, name))
        if network.certificate and isinstance(found := comparisons[k], Comparison):
            charts.append(error_chart(samples, found, network.certificate, name))
    return charts


def _layer_rows(network: Network) -> list[tuple[str, str, str, str]]:
    """Layers, their units, activation and weights. Neighbours that are alike share a row."""
    shapes = [(len(layer.bias), ", ".join(sorted(layer.names))) for layer in network.layers]
    weights = [
        np.count_nonzero(each.weight) + np.count_nonzero(each.bias) for each in network.layers
    ]
    rows = []
    for (units, names), run in groupby(range(network.depth), shapes.__getitem__):
        first, last = (members := list(run))[0], members[-1]
        label = f"{first + 1:,}" + f"–{last + 1:,}" * (last > first)
        rows.append((label, f"{units:,}", names, f"{sum(weights[first : last + 1]):,}"))
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 3 : -2] = [("⋮", "", "", "")]
    return [*rows, ("output", f"{shapes[-1][0]:,}", shapes[-1][1], f"{weights[-1]:,}")]


def output_chart(samples: Samples, output: int, name: str) -> Chart:
    axes, values, name = new_axes(), samples.values[:, output], shown(name, 24)
    values = _drawable(np.where(samples.is_inside, values, np.nan))
    if len(samples.free) == 2:
        _draw_map(axes, samples, values)
    elif samples.diagonal:
        axes.plot(np.linspace(0, 1, samples.diagonal), values[: samples.diagonal])
        axes.set_xlabel("share of the box's diagonal, from low to high")
        axes.grid(alpha=0.3)
    else:
        _draw_line(axes, samples, values, linewidth=1.4)
    axes.set_title(name + ", along one line" * bool(samples.diagonal), **PLAIN)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return chart(axes, f"The network's {name}, which runs from {low:.4g} to {high:.4g} on samples.")


def error_chart(samples: Samples, found: Comparison, claim: Certificate, name: str) -> Chart:
    """A relative claim allows another error at each point, so the error is drawn as a share."""
    axes, name = new_axes(), shown(name, 24)
    errors, limit, title = found.errors, float(found.allowed.max()), f"{name} − formula"
    if claim.rtol is not None:
        errors = np.divide(errors, found.allowed, np.zeros_like(errors), where=errors != 0)
        limit, title = 1.0, f"({title}) / error allowed"
    errors, limit = _drawable(errors), min(limit, HUGE)
    reach = max(limit, np.nan_to_num(abs(errors)).max()) or 1.0
    edges = sorted([0, claim.side.sign * limit]) if claim.side else [-limit, limit]
    if len(samples.free) == 2:
        bar = _draw_map(axes, samples, errors, cmap="RdBu_r", vmin=-1.3 * reach, vmax=1.3 * reach)
        for edge in edges:
            bar.axhline(edge, **_BOUND).set_color("black")
        bar.set_ylabel("dashed: the certificate's bound")
    else:
        if samples.diagonal:
            known = errors[np.isfinite(errors)]
            span = np.append(known, edges) / reach
            counts, bins = np.histogram(known / reach, 60, (span.min(), span.max()))
            axes.stairs(counts, bins * reach, fill=True, label="samples")
            axes.set(xlabel="error", ylabel="samples")
            axes.locator_params(nbins=5)
        else:
            _draw_line(axes, samples, errors, linewidth=0.8, label="samples", rasterized=True)
        for edge, label in zip(edges, ("the certificate's bound", None), strict=True):
            (axes.axvline if samples.diagonal else axes.axhline)(edge, label=label, **_BOUND)
        axes.legend()
    axes.set_title(f"{title}, sampled", pad=14, **PLAIN)
    return chart(
        axes, f"The sampled error of {name} beside its bound; at most {found.largest:.4g}."
    )


def layer_chart(network: Network) -> Chart:
    axes, sizes = new_axes(), [len(layer.bias) for layer in network.layers[:-1]]
    if len(sizes) <= 60:
        axes.bar(np.arange(len(sizes)) + 1, sizes, 0.7)
    else:
        axes.stairs(sizes, np.arange(len(sizes) + 1) + 0.5, fill=True, rasterized=True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.set(xlabel="hidden layer", ylabel="units", xlim=(0.4, len(sizes) + 0.6))
    return chart(axes, f"Units in each hidden layer, from {min(sizes):,} to {max(sizes):,}.")


def _draw_line(axes: Axes, samples: Samples, values: Floats, **look: Any) -> None:
    (k,) = samples.free
    axes.plot(samples.points[:, k], values, **look)
    axes.set_xlabel(shown(list(samples.box)[k]), **PLAIN)
    axes.grid(alpha=0.3)


def _draw_map(axes: Axes, samples: Samples, values: Floats, **look: Any) -> Axes:
    """Gives the axes of the colour bar."""
    (across, xs), (up, ys) = (list(samples.box.items())[k] for k in samples.free)
    square = values.reshape(round(len(values) ** 0.5), -1)
    placed: dict[str, Any] = {"origin": "lower", "extent": (*xs, *ys), "aspect": "auto"}
    picture = axes.imshow(square, interpolation="none", **placed, **look)
    axes.set_xlabel(shown(across), **PLAIN)
    axes.set_ylabel(shown(up, 30), **PLAIN)
    return axes.figure.colorbar(picture, ax=axes).ax


def _drawable(values: Floats) -> Floats:
    return np.where(abs(values) < HUGE, values, np.nan)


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
    request = claim.formulas, dict(claim.domain), claim.where, claim.error_bound, network.dtype.name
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
    if min(claim.error_bounds) < claim.error_bound / 2:
        notes.append(
            "The frontier allows every output the largest of their bounds. This certificate holds "
            "some to less, which can take more units."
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
        f"bound has at least {counted(least, 'unit')}, "
        f"by {ARGUMENT_WORDS[bound.argument(network.depth)]}. This one has {network.units:,}"
    )
    hidden = {name for layer in network.layers[:-1] for name in layer.names}
    if hidden - {"relu", "identity"} or network.layers[-1].names != {"identity"}:
        return words + ", but it has other activations, which that bound does not cover."
    if network.units < least:
        return words + ", so in exact arithmetic its certificate is false."
    return words + "."
