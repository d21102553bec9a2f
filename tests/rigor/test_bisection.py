"""Cells always cover their box, and their enclosures hold."""

import numpy as np
import pytest

from netwright.rigor.bisection import SETTLED, Partition, bisect, halve
from netwright.rigor.interval import Interval

BOX = Interval([0.0, -1.0, 3.0], [4.0, 1.0, 3.0])  # the last side cannot be cut


def area(cells):
    return (cells.hi - cells.lo)[:2].prod(axis=0).sum()


def test_halves_come_lower_first():
    halves = halve(BOX[:, None][:, [0, 0]], np.array([0, 1]))
    assert halves.lo.tolist() == [[0, 0, 2, 0], [-1, -1, -1, 0], [3] * 4]
    assert halves.hi.tolist() == [[2, 4, 4, 4], [1, 0, 1, 1], [3] * 4]


def test_settled_cells_cover_the_box():
    settled = []

    def examine(cells):
        widths = cells.hi - cells.lo
        is_small = widths.max(axis=0) <= 0.1 + cells.lo[0] / 4
        settled.append(cells[:, is_small])
        return np.where(is_small, SETTLED, widths.argmax(axis=0))

    assert bisect(BOX, examine)
    assert area(Interval.concatenate(settled)) == 8


def test_giving_up_proves_nothing():
    assert not bisect(BOX, lambda cells: np.array([0]) if cells.lo.shape[1] == 1 else None)


@pytest.mark.parametrize("try_cuts", [True, False])
def test_a_partition_tightens_several_functions_at_once(try_cuts):
    def enclose(cells):
        x, y = cells[0], cells[1]
        return Interval.concatenate([(x * x - 4 * x)[:, None], (y * y + x)[:, None]]).transpose()

    partition = Partition(BOX, enclose, try_cuts=try_cuts)
    for _ in range(12):
        assert partition.refine((partition.values.hi - partition.values.lo).sum(axis=0), 200)
    assert area(partition.cells) == 8
    hull, least, most = partition.hull, np.array([-4, 0]), np.array([0, 5])
    assert (hull.lo <= least).all()
    assert (hull.hi >= most).all()
    assert (hull.hi - hull.lo < most - least + 1.5).all()


def test_empty_cells_are_dropped_and_a_point_is_not_cut():
    def enclose(cells):
        return Interval.where(cells.lo[0] >= 2, Interval(np.inf, -np.inf), cells[0])

    partition = Partition(BOX, enclose, try_cuts=False)
    assert partition.refine(np.ones(1), 1)
    assert area(partition.cells) == 4
    assert not Partition(Interval([1.0]), enclose).refine(np.ones(1), 1)
