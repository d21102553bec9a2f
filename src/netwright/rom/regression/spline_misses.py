"""What interpolation misses between the samples, from leaving them out along each factor in turn.

The miss in a hole of twice the spacing is about the error between the knots for rough data, and
eighty times that for smooth data. Which holds is read from the nearest few knots. The energies of
their orthogonal polynomials, one for each degree, are matched by a sum of stationary random
processes with Gaussian spectra of many widths. That sum gives the ratio of the two errors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy.spatial import KDTree

from netwright.arrays import Floats, Ints
from netwright.rom.regression.holdout import Holdout, Misses, added_in_squares, gaps
from netwright.rom.regression.interpolation import Polyharmonics, Table, spline_through
from netwright.rom.regression.kernels import evening_warps
from netwright.rom.regression.tuning import trajectories

_WINDOW = 9  # knots
_LENGTHS = 0.4 * 1.5 ** np.arange(14)  # of correlation, in mean spacings; white noise is added
_FREQUENCIES = (np.arange(48) + 0.5) / 6  # in units of 1 / length
_DENSITY = np.exp(-(_FREQUENCIES**2) / 2) / np.exp(-(_FREQUENCIES**2) / 2).sum()
_WITHIN = np.array([1, 3, 5]) / 6  # where the error of an interval is sampled
_SWEEPS = 100
_SCATTERED_GAIN = 4.0  # that ratio goes by distances alone, and smooth kernels can beat it


@dataclass(frozen=True)
class _Scaled:
    """What leaving the scored rows out along one factor shows."""

    misses: Callable[[], Floats]  # (rows, k), in the holes; scattered sites need a dense solve
    ratios: Floats  # (rows,): from those to the misses of queries
    reach: Floats | float  # the share of the queries that each row stands for, over the mean share
    is_scattered: bool = False


@dataclass(frozen=True)
class _Window:
    """Combinations of the values at some knots, and their variances under each process."""

    polynomials: Floats  # (_WINDOW - 1, knots): of degree 1 and up; 0 where there are too few knots
    left_out: Floats  # (knots,): the miss at the chosen knot
    energies: Floats  # (_WINDOW - 1, processes), of `polynomials`
    errors: Floats  # (7, processes): of `left_out`, then within the intervals on its two sides


@lru_cache(maxsize=256)
def _window(places: tuple[float, ...], chosen: int) -> _Window:
    knots, count = np.array(places), len(places)
    polynomials = np.zeros((_WINDOW - 1, count))
    powers = np.vander(knots - knots.mean(), increasing=True)
    polynomials[: count - 1] = np.linalg.qr(powers)[0].T[1:]
    others = np.delete(np.eye(count), chosen, 0)
    guess = spline_through(others @ knots, others)(knots[chosen]) if count > 2 else others[0]
    left_out = np.eye(count)[chosen] - guess
    sides = knots[np.clip([chosen - 1, chosen + 1], 0, count - 1)]
    between = (knots[chosen] + np.outer(sides - knots[chosen], _WITHIN)).ravel()
    on_knots = np.vstack([polynomials, left_out, -spline_through(knots, np.eye(count))(between)])
    combinations = np.hstack([on_knots, np.eye(len(on_knots), len(between), -_WINDOW)])
    # By the spectrum, since a smooth process's covariances would cancel to nothing.
    waves = np.exp(1j * np.append(knots, between)[:, None] * _FREQUENCIES / _LENGTHS[:, None, None])
    variances = (np.abs(combinations @ waves) ** 2 @ _DENSITY).T
    variances = np.column_stack([(combinations**2).sum(1), variances])
    return _Window(polynomials, left_out, variances[: _WINDOW - 1], variances[_WINDOW - 1 :])


def _mixtures(seen: Floats, energies: Floats) -> Floats:
    """The likeliest strengths (n, processes) for `seen` (n, degrees), by multiplicative updates."""
    seen = seen + 1e-30 * seen.max(1, keepdims=True) + 1e-200
    is_known = energies[..., 0] > 0
    # A degree may vanish by symmetry, so the first guess goes by the larger of two neighbours.
    envelope = np.maximum(seen, np.roll(seen, 1, 1) * (np.arange(seen.shape[1]) > 0))
    fitting = envelope[..., None] / (energies + 1e-60)
    strengths = np.where(is_known[..., None], fitting, np.inf).min(1)
    for _ in range(_SWEEPS):
        expected = np.einsum("ndp,np->nd", energies, strengths) + ~is_known
        shares = energies * strengths[:, None] / expected[..., None]
        strengths *= np.einsum("ndp,nd->np", shares, seen / expected) / (shares.sum(1) + 1e-300)
    return np.asarray(strengths)


def _along_splines(lines: list[tuple[Floats, Floats, int]], is_even: bool) -> _Scaled:
    """Each line has its knots, the values (knots, k) there, and the index of the one held out.

    With `is_even`, queries fall in proportion to the length of an interval.
    """
    has_ends = any(chosen in (0, len(knots) - 1) for knots, _, chosen in lines)
    windows, misses, seen, shares = [], [], [], []
    for knots, values, chosen in lines:
        count = len(knots)
        start = max(min(chosen - _WINDOW // 2, count - _WINDOW), 0)
        own, values = knots[start : start + _WINDOW], values[start : start + _WINDOW]
        places = (own - own[0]) * (len(own) - 1) / (own[-1] - own[0])
        windows.append(
            _window(tuple(places.round(9) + 1e-12 * np.arange(len(own))), chosen - start)
        )
        misses.append(windows[-1].left_out @ values)
        seen.append(((windows[-1].polynomials @ values) ** 2).sum(1))
        # Each interval is shared by the knots at its two ends, of those that can be held out.
        lengths = np.diff(knots) if is_even else np.ones(count - 1)
        halves = np.pad(lengths / lengths.sum() / 2, 1)
        if not has_ends:
            halves[[1, -2]] *= 2
        shares.append(halves[chosen : chosen + 2] * (count if has_ends else count - 2))
    strengths = _mixtures(np.array(seen), np.array([window.energies for window in windows]))
    deviations = np.sqrt(np.einsum("nep,np->ne", [w.errors for w in windows], strengths))
    sides = deviations[:, 1:].reshape(len(lines), 2, -1).mean(2) / (deviations[:, :1] + 1e-300)
    return _Scaled(partial(np.array, misses), (sides * shares).sum(1), np.sum(shares, 1))


def _across_sites(factor: Polyharmonics, lines: list[Floats], held: Ints) -> Floats:
    """By Rippa's formula, the misses of the values (sites, k) of each line at its site `held`."""
    sites, (distinct, labels) = factor.sites, np.unique(held, return_inverse=True)
    inverse = factor.solved(np.equal.outer(range(len(sites)), distinct) * 1.0)[: len(sites)]
    inverse /= inverse[distinct, range(len(distinct))] + 1e-300
    return np.array([inverse[:, k] @ line for k, line in zip(labels, lines, strict=True)])


def _by_factor(
    points: Floats, values: Floats, table: Table, holdout: Holdout
) -> Iterator[tuple[int, _Scaled]]:
    """With each its kind: 0 for time if there are several trajectories, and otherwise 1."""
    held, warps = points[holdout.rows], evening_warps(points)
    places = np.array([KDTree(f.sites).query(held[:, f.columns])[1] for f in table.factors]).T
    for axis, factor in enumerate(table.factors):
        lines = [table.values[(*at[:axis], slice(None), *at[axis + 1 :])] for at in places]
        kind, sites = int(factor.columns != (0,) or not holdout.times), factor.sites
        if isinstance(factor, Polyharmonics):
            holes = gaps(sites[np.unique(places[:, axis])], sites, is_hole=True).mean()
            ratio = min(gaps(holdout.probes[:, factor.columns], sites).mean() / holes, 1)
            misses = partial(_across_sites, factor, lines, places[:, axis])
            yield kind, _Scaled(misses, np.full(len(held), ratio), 1.0, is_scattered=True)
        else:
            own = [(sites[:, 0], line, at) for line, at in zip(lines, places[:, axis], strict=True)]
            if factor.columns == (0,) and table.is_resampled:
                own = _own_times(points, values, holdout.rows, own)
            yield kind, _along_splines(own, not warps[factor.columns[0]])


def spline_misses(points: Floats, values: Floats, table: Table, holdout: Holdout) -> Misses:
    """Of the interpolant of `table`, which was made from `values` at `points`."""
    count = len(holdout.rows)
    total, near, squares = np.zeros((count, values.shape[1])), np.zeros((2, count)), np.zeros(count)
    for kind, found in _by_factor(points, values, table, holdout):
        total += (misses := found.misses() * found.ratios[:, None])
        squares += (energies := (misses**2).sum(1))
        near[kind] += energies / found.reach**2
    return Misses(added_in_squares(total, squares), np.sqrt(near))


def least_ratios(points: Floats, values: Floats, holdout: Holdout, gain: float) -> Floats:
    """The least factors (2, rows) that take any regression's misses of `values` to a query's.

    A kernel's own ratio holds only for data as smooth as the kernel assumes. These are read from
    the data, so no kernel can lower its estimate by being too sure of itself. Closing a hole
    may help it more than it helps a spline along a line, by the factor `gain`.
    """
    ratios = np.zeros((2, len(holdout.rows)))
    for kind, found in _by_factor(points, values, Table.of(points, values), holdout):
        least = found.ratios / (_SCATTERED_GAIN if found.is_scattered else gain)
        ratios[kind] = np.maximum(ratios[kind], least)
    return ratios


def _own_times(
    points: Floats, values: Floats, rows: Ints, lines: list[tuple[Floats, Floats, int]]
) -> list[tuple[Floats, Floats, int]]:
    """The trajectory of each of the `rows` as it was given, in place of its resampled line."""
    found = dict(zip(rows.tolist(), lines, strict=True))
    for track in trajectories(points):
        knots, first, steps = np.unique(points[track, 0], return_index=True, return_inverse=True)
        for k in np.flatnonzero(np.isin(track, rows) & (len(knots) > 1)):
            found[int(track[k])] = (knots, values[track[first]], int(steps[k]))
    return list(found.values())
