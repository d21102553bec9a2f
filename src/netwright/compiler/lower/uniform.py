"""The bound in the sup norm: choose a line, then prove kinks on it within a fixed budget."""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.compiler.lower.blocks import block_windows
from netwright.compiler.lower.lines import promising
from netwright.compiler.lower.polygon import Polygon
from netwright.compiler.lower.result import LowerBound
from netwright.compiler.lower.segment import Segment
from netwright.compiler.lower.target import Target, box_arrays
from netwright.compiler.lower.triples import triple_windows
from netwright.compiler.lower.windows import Window, pieces_forced
from netwright.formula.box import Box

_RIVALS = 3  # outputs that are proved, if their estimates are close
_CORNERS_A_PIECE = 48  # a triple overshoots by half a cell, which is then 1%


def uniform_bounds(targets: Sequence[Target], box: Box, tol: float) -> Iterator[LowerBound]:
    """Bounds for the outputs that seem to need the most pieces."""
    variables = box_arrays(box)[0]
    choices = promising([target.root for target in targets], box, tol)
    for choice in choices[:_RIVALS]:
        if choice.pieces + 2 < 0.7 * choices[0].pieces:
            break
        segment = Segment(targets[choice.output], variables, choice.start, choice.end)
        line = tuple(choice.start.tolist()), tuple(choice.end.tolist())
        yield LowerBound(_pieces(segment, tol), tol, "sup", choice.output, line)


def _pieces(segment: Segment, tol: float) -> int:
    """Curvature counts the many pieces of a smooth stretch, and triples what it leaves."""

    def affordable(work: float, least: int, most: int) -> int:
        return int(np.clip(work / segment.cost, least, most))

    polygon = Polygon.survey(segment, tol, rounds=affordable(1e5, 1, 40))
    windows: list[Window] = []
    if polygon.pieces > 1:
        cells = max(affordable(5e5, 16, 4096), affordable(2e6, 16, 128))
        windows = block_windows(polygon, cells, passes=affordable(1e4, 1, 5))
    pieces = pieces_forced(windows)
    triples = max(affordable(1e6, 16, 8192), affordable(4e6, 16, 256))
    if pieces < triples and (pieces < 100 or pieces < 0.98 * polygon.pieces):
        wanted = max(_CORNERS_A_PIECE * polygon.pieces, 4096)
        corners = int(min(wanted, affordable(1e8, 512, 32768)))
        windows += triple_windows(polygon.refined(corners // 4).refined(corners), triples)
    return pieces_forced(windows)
