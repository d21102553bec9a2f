from itertools import pairwise

import numpy as np
import pytest

from netwright.errors import InputError
from netwright.piecewise import min_link
from netwright.piecewise.min_link import min_link_path


def random_tube(seed, vertices):
    random = np.random.default_rng(seed)
    x = np.cumsum(random.uniform(0.2, 1, vertices))
    middle = np.cumsum(random.normal(0, 0.6, vertices))
    width = random.uniform(0.05, 0.8, vertices)
    return x, middle - width, middle + width


def pieces_of_checked_path(x, lower, upper, slack=1e-11):
    knots, values = min_link_path(x, lower, upper)
    assert (knots[0], knots[-1]) == (x[0], x[-1])
    assert (np.diff(knots) > 0).all()
    at = np.union1d(x, knots)  # between these, path and walls are all straight
    path = np.interp(at, knots, values)
    assert (path >= np.interp(at, x, lower) - slack).all()
    assert (path <= np.interp(at, x, upper) + slack).all()
    return len(knots) - 1


def fewest_on_a_grid(x, lower, upper):
    """Dynamic programming over every path whose vertices lie on a fine grid in the tube."""
    columns = np.unique([np.linspace(a, b, 9) for a, b in pairwise(x)])
    lo, hi = np.interp(columns, x, lower), np.interp(columns, x, upper)
    heights = np.linspace(lo, hi, 21, axis=1)
    links = np.full(heights.shape, np.inf)
    links[0] = 0
    for i in range(len(columns) - 1):
        slopes = (heights[i + 1 :, None, :] - heights[i, :, None]) / (
            columns[i + 1 :, None, None] - columns[i]
        )
        least = np.maximum.accumulate(slopes[:, :, :1])
        most = np.minimum.accumulate(slopes[:, :, -1:])
        reached = np.where((least <= slopes) & (slopes <= most), links[i, :, None] + 1, np.inf)
        links[i + 1 :] = np.minimum(links[i + 1 :], reached.min(axis=1))
    return links[-1].min()


def test_no_path_on_a_fine_grid_has_fewer_links():
    tubes = [random_tube(seed, 10) for seed in range(80)]
    found = np.array([pieces_of_checked_path(*tube) for tube in tubes])
    searched = np.array([fewest_on_a_grid(*tube) for tube in tubes])
    assert (found <= searched).all()
    assert (found == searched).mean() > 0.9  # so the search is sharp enough to tell


@pytest.mark.parametrize("seed", range(10))
def test_a_planted_path_is_never_shorter(seed):
    random = np.random.default_rng(seed)
    knots, values = np.sort(random.uniform(0, 1, 31)), random.normal(size=31)
    x = np.union1d(knots, random.uniform(knots[0], knots[-1], 500))
    y = np.interp(x, knots, values)
    below, above = random.uniform(1e-9, 0.05, (2, len(x)))
    assert pieces_of_checked_path(x, y - below, y + above) <= 30


@pytest.mark.parametrize("seed", range(10))
def test_mirroring_keeps_the_count(seed):
    x, lower, upper = random_tube(seed, 300)
    count = pieces_of_checked_path(x, lower, upper)
    assert pieces_of_checked_path(-x[::-1], lower[::-1], upper[::-1]) == count
    assert pieces_of_checked_path(x, -upper, -lower) == count


def test_tubes_full_of_ties_and_pinches_are_followed():
    random = np.random.default_rng(0)
    for _ in range(300):
        lower = random.integers(-2, 3, 14).astype(float)
        upper = lower + random.integers(0, 4, 14)
        assert pieces_of_checked_path(np.arange(14.0), lower, upper) <= 13


@pytest.mark.parametrize("pieces", [1, 2, 7, 40])
def test_a_parabola_takes_the_known_count(pieces):
    x = np.linspace(0, 1, 4001)
    tol = 1 / (8 * pieces**2)  # the least error that this many pieces reach
    assert pieces_of_checked_path(x, x**2 - 1.01 * tol, x**2 + 1.01 * tol) == pieces
    assert pieces_of_checked_path(x, x**2 - 0.99 * tol, x**2 + 0.99 * tol) == pieces + 1


def test_a_single_link_keeps_to_the_middle():
    x = np.linspace(0, 1, 9)
    np.testing.assert_allclose(min_link_path(x, 2 * x, 2 * x + 2), [[0, 1], [1, 3]])


@pytest.mark.parametrize("scale", [2.0**-900, 2.0**900])
def test_scale_changes_nothing(scale):
    tube = np.array(random_tube(0, 200))
    np.testing.assert_array_equal(
        min_link_path(*tube * scale), np.array(min_link_path(*tube)) * scale
    )


def test_a_slope_that_overflows_gives_a_path_that_is_not_finite():
    x, y = np.array([0, 5e-324, 1e-323, 1.5e-323, 0.5]), np.array([0, 0, 1, 1, 1])
    with np.errstate(all="ignore"):
        path = min_link_path(x, y - 0.01, y + 0.01)

    assert len(path[0]) >= 2
    assert not np.isfinite(path).all()


def test_the_compiled_sweep_gives_the_same_path(monkeypatch):
    tube = random_tube(0, 2000)
    interpreted = min_link_path(*tube)
    monkeypatch.setattr(min_link, "INTERPRETED_UP_TO", 0)
    np.testing.assert_array_equal(min_link_path(*tube), interpreted)


@pytest.mark.parametrize(
    ("tube", "words"),
    [
        (([0], [0], [1]), "n >= 2"),
        (([0, 1], [0], [1, 1]), "one shape"),
        (([0, 0], [0, 0], [1, 1]), "increase strictly"),
        (([0, 1], [0, np.nan], [1, 1]), "finite"),
        (([0, 3], [0, 2], [1, 1]), "closed at x=3"),
    ],
)
def test_a_malformed_tube_is_refused(tube, words):
    with pytest.raises(InputError, match=words):
        min_link_path(*tube)
