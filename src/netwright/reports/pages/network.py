"""The page of a network."""

import shlex
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.formula.box import Box
from netwright.network.network import Network
from netwright.network.summary import box_words, claim_words, network_facts, shown, shown_list
from netwright.reports.pages.charts import HUGE, Chart
from netwright.reports.pages.errors import Comparison, Samples, compared, is_label, sampled
from netwright.reports.pages.network_charts import error_chart, layer_chart, output_chart
from netwright.reports.pages.rendering import rendered
from netwright.reports.pages.standing import standing
from netwright.rigor.interval import quiet
from netwright.verify.naming import box_for

_MOST_DRAWN = 4
_MOST_ROWS = 14


def network_page(
    network: Network,
    file: str | None,
    domain: Mapping[Any, Any] | None,
    seconds: float,
    progress: Callable[[str], None],
) -> str:
    claim, box = network.certificate, _box(network, domain)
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
        inequalities=claim_words(claim) if claim else [],
        has_labels=claim is not None and any(map(is_label, claim.formulas)),
        box=box_words(box),
        is_box_chosen=claim is None and domain is None,
        samples=samples.diagonal if samples.diagonal and not claim else len(samples.points),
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
            raise InputError("this network is drawn on its certificate's box; leave out --on")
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
