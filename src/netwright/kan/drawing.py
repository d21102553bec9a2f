"""A KAN as a diagram: nodes in rows, and on each edge a small graph of its function."""

from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from netwright.arrays import Floats
from netwright.kan.layer import KANLayer

_POINTS = 200  # on each graph
_LAYER_HEIGHT, _PANEL, _WIDEST = 2.2, 0.9, 40.0  # inches
_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def _graphs(layer: KANLayer) -> list[tuple[int, int, Floats]]:
    """Each edge that is not 0: its input, its sum, and its graph on its grid in a unit square."""
    graphs = []
    for i, knots in enumerate(layer.knots):
        x = np.linspace(knots[layer.degree], knots[-layer.degree - 1], _POINTS)
        for j, y in enumerate(layer.edges(i, x).T):
            if (known := y[np.isfinite(y)]).any():
                height = max(np.ptp(known), 1e-9 * abs(known).max())
                shares = (y - known.min() / 2 - known.max() / 2) / height
                graphs.append((i, j, np.column_stack([np.linspace(-0.5, 0.5, _POINTS), shares])))
    return graphs


def draw(layers: Sequence[KANLayer], inputs: Sequence[str], outputs: Sequence[str]) -> Figure:
    graphs = [_graphs(layer) for layer in layers]
    most = max(*map(len, graphs), *(max(layer.inputs, layer.nodes) for layer in layers))
    width = min(max(1.2 * _PANEL * most, 3.0), _WIDEST)
    rise = max(_LAYER_HEIGHT, width / 5)  # so that the links of a wide layer can be told apart
    height = rise * len(layers)
    figure = Figure(figsize=(width, height + 1))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-0.5, height + 0.5))
    axes.set_axis_off()

    def row(count: int, level: float) -> Floats:
        across = (np.arange(count) + 0.5) * width / max(count, 1)
        return np.column_stack([across, np.full(count, level * rise)])

    axes.plot(*row(layers[0].inputs, 0).T, "ko")
    for k, (layer, edges) in enumerate(zip(layers, graphs, strict=True)):
        below, above, centres = (
            row(layer.inputs, k),
            row(layer.nodes, k + 1),
            row(len(edges), k + 0.5),
        )
        size = min(_PANEL, width / max(len(edges), 1) / 1.2)
        owners = [node for node, group in enumerate(layer.groups) for _ in group]
        half, links, curves = np.array([0, size / 2]), [], []
        sums = row(layer.sums, k + 0.88) if layer.products else above
        for (i, j, graph), centre in zip(edges, centres, strict=True):
            links += [[below[i], centre - half], [centre + half, sums[j]]]
            curves.append(centre + 0.85 * size * graph)
        links += [[sums[j], above[node]] for j, node in enumerate(owners)]
        panels = [centre + size * _SQUARE for centre in centres]
        axes.add_collection(LineCollection(list(np.array(links)), colors="0.6", linewidths=0.8))
        axes.add_collection(PolyCollection(panels, facecolors="white", edgecolors="0.3", zorder=3))
        axes.add_collection(LineCollection(curves, colors="C0", zorder=4))
        axes.plot(*sums.T, "k.", *above.T, "ko")
        products = above[layer.nodes - len(layer.products) :].T
        axes.plot(*products, "ko", markersize=12, markerfacecolor="white")
        axes.plot(*products, "kx")
    for names, level, shift in ((inputs, 0, -0.25), (outputs, len(layers), 0.25)):
        for name, (x, y) in zip(names, row(len(names), level), strict=True):
            axes.text(x, y + shift, name[:20], ha="center", va="center", parse_math=False)
    return figure
