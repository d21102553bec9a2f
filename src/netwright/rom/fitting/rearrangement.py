"""Maps that are piecewise linear through tracked anchors, for profiles that change shape."""

import heapq
from collections.abc import Iterator

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import Candidate, linear_candidate, principal_components
from netwright.rom.fitting.curves import Curve
from netwright.rom.fitting.problem import Level
from netwright.rom.parts.mesh import Mesh

_MOST_SAMPLES = 1500
_MOST_NODES = 500
_NODE_ERROR = 5e-5
_NEAR_ENDS = 0.25 ** np.arange(1, 7)


def rearranged(
    data: Level, curves: list[Curve], rows: Ints, anchors: Floats, most: int
) -> Iterator[Candidate]:
    """Sample every snapshot along its map, and reduce maps and profiles by SVD."""
    curves, norms = [curves[i] for i in rows], data.norms[rows]
    ends = np.array([curve.x[[0, -1]] for curve in curves])
    anchors = np.column_stack([ends[:, 0], anchors, ends[:, 1]])
    places = _subdivided(anchors, data)
    values = np.array([curve.at(row) for curve, row in zip(curves, places, strict=True)])
    cells = np.interp(
        places % 1 if data.grid.periods[0] else places,
        data.grid.axes[0],
        np.diff(data.grid.bounds()),
    )
    kept = _needed(places, values, cells, norms)
    places, values, cells = places[:, kept], values[..., kept], cells[:, kept]

    # Weigh each node by what an error in it does to a snapshot.
    gaps, rises = np.diff(places) / cells[:, 1:], np.linalg.norm(np.diff(values), axis=1)
    running = np.pad(np.cumsum(rises, 1), ((0, 0), (1, 0)))
    within = np.array([
        np.interp(x + 2 * h, x, v) - np.interp(x - 2 * h, x, v)
        for x, v, h in zip(places, running, cells, strict=True)
    ])  # fmt: skip
    scale = norms[:, None] ** -2
    place_weights = np.sqrt((_at_nodes(rises) * within / (4 * cells**2) * scale).mean(0))
    value_weights = np.sqrt(((_at_nodes(gaps) + 1e-3) * scale).mean(0))

    both = np.concatenate([places[:, None], values], 1)
    weights = np.vstack([place_weights, np.tile(value_weights, (values.shape[1], 1))])
    weighted = (both - both.mean(0)) * weights

    def reduced(block: Floats) -> Floats:
        return principal_components(block.reshape(len(block), -1), most)

    yield linear_candidate("rearrangement", reduced(weighted), both, rows, _mesh_of)

    # Or apart, so that a profile's roughness in the parameters does not leak into a front's place.
    maps, profiles = reduced(weighted[:, 0]), reduced(weighted[:, 1:])
    scores = np.hstack([maps, profiles])
    order = np.argsort(-(scores**2).sum(0), kind="stable")[:most]
    yield linear_candidate("rearrangement", scores[:, order], both, rows, _mesh_of)


def _mesh_of(terms: Floats) -> Mesh:
    return Mesh(terms[:, 0].copy(), terms[:, 1:].copy())


def _subdivided(anchors: Floats, data: Level) -> Floats:
    """Nodes at fixed fractions of each interval: about two a cell, and crowded at the ends."""
    cells = np.diff(np.interp(anchors, data.grid.axes[0], np.arange(data.grid.size))).mean(0)
    if data.grid.periods[0]:
        cells = np.diff(anchors).mean(0) * data.grid.size
    counts = np.ceil(cells * min(4, _MOST_SAMPLES / cells.sum())).astype(int) + 3
    columns = []
    for k, count in enumerate(counts):
        near = _NEAR_ENDS / count if count > 12 else []
        shares = np.sort(np.concatenate([np.arange(count) / count, near, 1 - np.array(near)]))
        columns.append(np.outer(anchors[:, k], 1 - shares) + np.outer(anchors[:, k + 1], shares))
    return np.maximum.accumulate(np.hstack([*columns, anchors[:, -1:]]), 1)


def _needed(places: Floats, values: Floats, cells: Floats, norms: Floats) -> Ints:
    """Few nodes that keep every polyline: split the worst span until all are good."""
    rows = slice(None, None, max(len(places) // 47, 1) | 1)
    x, u = places[rows], values[rows]
    weights = _at_nodes(np.diff(x) / cells[rows, 1:]) / (norms[rows, None] ** 2 * len(x))

    def span(a: int, b: int) -> tuple[float, int, int, int]:
        along = (x[:, a:b] - x[:, a, None]) / (x[:, b, None] - x[:, a, None] + 1e-300)
        chord = u[..., a, None] + along[:, None] * (u[..., b] - u[..., a])[..., None]
        misses = ((u[..., a:b] - chord) ** 2).sum(1)
        worst = a + int(misses.sum(0).argmax())
        return -float((misses * weights[:, a:b]).sum()), a, b, worst

    spans = [span(0, x.shape[1] - 1)]
    total = -spans[0][0]
    while len(spans) < _MOST_NODES and total > _NODE_ERROR**2 and spans[0][0] < 0:
        error, a, b, worst = heapq.heappop(spans)
        total += error
        for half in (span(a, worst), span(worst, b)):
            heapq.heappush(spans, half)
            total -= half[0]
    return np.unique([part[1:3] for part in spans])


def _at_nodes(segments: Floats) -> Floats:
    padded = np.pad(segments, ((0, 0), (1, 1)))
    return (padded[:, 1:] + padded[:, :-1]) / 2
