"""Which snapshots are held out, and what a regression misses on them.

Leaving a snapshot out opens a hole that the finished model lacks. So each miss is scaled to the
size that a query would meet, by the ratio of a random process's deviations there and in the hole.
Each scored row answers for the queries near it, so one beside an edge stands for the edge too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from netwright.arrays import Floats, Ints
from netwright.rom.grid import evenly
from netwright.rom.regression.kernels import evening_warps
from netwright.rom.regression.tuning import (
    Hyperparameters,
    Tuner,
    groups_of,
    spread_out,
    trajectories,
)

_MOST_TRAJECTORIES = 12
_MOST_TIMES = 16  # of each
_MOST_FOLDS = 24  # of single snapshots
_MOST_SINGLES = 96
_START = np.array([1, 2, 3, 5])  # steps that are always scored, as a fast start is common
_PROBES = 256
_NEARNESS = 4  # the power of the inverse distance by which rows share a probe


class Misses(NamedTuple):
    """The errors in the coefficients of the scored rows."""

    total: Floats  # (rows, k), scaled so that their mean is that of a query
    near: Floats  # (2, rows): their sizes beside each row, between times and between trajectories


@dataclass(frozen=True)
class Holdout:
    """Groups of rows, each left out in turn, and the rows among them that are scored."""

    groups: list[Ints]  # trajectories, or snapshots far apart where there are not several
    scored: list[Ints]  # for each group
    times: list[Ints]  # the scored rows' time levels, if the groups are trajectories
    probes: Floats  # queries, spread over the box as the samples are
    shares: Floats  # of the scored rows in a mean: each stands for those nearest to it
    neighbours: Ints  # (scored rows, 2): the nearest others, in time if there are trajectories
    # (2, scored rows, probes): how much each row stands for each probe, between times and between
    # trajectories. The mean of these weights under `shares` is 1 / probes.
    weights: Floats

    @staticmethod
    def of(points: Floats, seed: int, singles: int = _MOST_SINGLES) -> "Holdout":
        probes, tracks = probes_of(points, seed), trajectories(points)

        def made(
            groups: list[Ints], scored: list[Ints], times: list[Ints], counts: Floats
        ) -> "Holdout":
            rows, shares = np.concatenate(scored), counts / counts.sum()
            near = points * np.append(1e-6 if tracks else 1, np.ones(points.shape[1] - 1))
            beside = KDTree(near).query(near[rows], np.minimum([2, 3], len(points)))[1]
            kinds = [slice(1), slice(1, None)] if times else [slice(None)] * 2
            weights = [_nearness(points[rows, own], probes[:, own], shares) for own in kinds]
            return Holdout(groups, scored, times, probes, shares, beside, np.array(weights))

        rows: Ints
        if len(tracks) < 2:
            if points.shape[1] == 1 and len(points) > singles + 2:
                inner = np.argsort(points[:, 0], kind="stable")[1:-1]
                steps, shares = _steps(len(inner), singles)
                rows = inner[steps]
            else:
                rows = _inner(points, singles)
                shares = np.ones(len(rows))
            folds = [slice(k, None, _MOST_FOLDS) for k in range(min(len(rows), _MOST_FOLDS))]
            groups: list[Ints] = [rows[fold] for fold in folds]
            return made(groups, groups, [], np.concatenate([shares[fold] for fold in folds]))
        places = np.array([points[rows[0], 1:] for rows in tracks])
        groups = [tracks[k] for k in _inner(places, _MOST_TRAJECTORIES)]
        chosen = [_steps(len(rows), _MOST_TIMES) for rows in groups]
        scored = [rows[steps] for rows, (steps, _) in zip(groups, chosen, strict=True)]
        shares = np.concatenate([counts for _, counts in chosen])
        wanted = set(points[np.concatenate(scored), 0])
        times = [rows for rows in groups_of(points[:, :1]) if points[rows[0], 0] in wanted]
        return made(groups, scored, times, shares)

    @property
    def rows(self) -> Ints:
        return np.concatenate([np.empty(0, int), *self.scored])

    def on(self, rows: Ints) -> "Holdout":
        """The same hold-out among the increasing `rows` only, numbered as they come there.

        It serves for `misses` alone.
        """

        def kept(groups: list[Ints]) -> list[Ints]:
            found = (np.searchsorted(rows, group[np.isin(group, rows)]) for group in groups)
            return [group for group in found if len(group)]

        groups, scored, times = kept(self.groups), kept(self.scored), kept(self.times)
        weights = self.weights[:, np.isin(self.rows, rows)]
        return replace(self, groups=groups, scored=scored, times=times, weights=weights)

    def misses(
        self,
        tuner: Tuner,
        data: Floats,
        settings: list[Hyperparameters],
        least: Floats | None = None,
    ) -> Misses:
        """Of the regression by kernels.

        Leaving a trajectory out shows nothing of the error between its times, so the miss of a
        time left out is added. No ratio is below its entry in `least` (2, rows).
        """
        points, rows = tuner.points, self.rows
        total, near = np.zeros((len(rows), data.shape[1])), np.zeros((2, len(rows)))
        least = np.zeros(near.shape) if least is None else least
        if not len(rows):
            return Misses(total, near)
        seen = points[np.resize(rows, _PROBES)]
        between_tracks, between_times = self.probes.copy(), seen.copy()
        if self.times:
            between_tracks[:, 0], between_times[:, 0] = seen[:, 0], self.probes[:, 0]
        squares = np.zeros(len(rows))
        for kernel, nugget in dict.fromkeys(settings):
            columns = [k for k, setting in enumerate(settings) if setting == (kernel, nugget)]
            spectrum = tuner.spectrum(kernel)
            kinds = [(1, self.groups, spectrum.variance(between_tracks, nugget) + nugget)]
            if self.times:
                excess = spectrum.variance(between_times, nugget) - spectrum.variance(seen, nugget)
                kinds.append((0, self.times, np.maximum(excess, 0)))
            for kind, groups, variances in kinds:
                misses, deviations = spectrum.left_out(data[:, columns], nugget, groups)
                at_queries = self.weights[kind] @ np.sqrt(variances)
                ratios = np.maximum(at_queries / deviations[rows], least[kind])
                total[:, columns] += misses[rows] * ratios[:, None]
                squares += (energies := (misses[rows] ** 2).sum(1)) * ratios**2
                near[kind] += energies * np.median(ratios) ** 2
        return Misses(added_in_squares(total, squares), np.sqrt(near))


def added_in_squares(total: Floats, squares: Floats) -> Floats:
    """The sum `total` (rows, k) of several kinds of miss, with the sum of their `squares` (rows,).

    Where a snapshot is unlike all its neighbours, each kind misses the same thing.
    """
    return np.asarray(total * np.sqrt(squares / ((total**2).sum(1) + 1e-300))[:, None])


def _nearness(places: Floats, probes: Floats, shares: Floats) -> Floats:
    """One kind of `Holdout.weights`, for rows at these `places`."""
    distances = cdist(places, probes) + 1e-9
    weights = (distances.min(0) / distances) ** _NEARNESS
    return np.asarray(weights / (shares @ weights) / len(probes))


def probes_of(points: Floats, seed: int) -> Floats:
    probes = qmc.Halton(points.shape[1], seed=seed).random(_PROBES)
    rates = np.maximum(2.0 ** np.array(evening_warps(points)) - 1, 1e-30)
    return np.asarray(np.expm1(probes * np.log1p(rates)) / rates)


def sites_of(points: Floats) -> list[slice]:
    """The columns in which gaps are measured: time and then the others, or else all together."""
    tracks = trajectories(points)
    if len(tracks) > 1 and len(np.unique(points[:, 0])) <= 2 * max(map(len, tracks)):
        return [slice(1), slice(1, None)]
    return [slice(None)]


def gaps(queries: Floats, sites: Floats, *, is_hole: bool = False) -> Floats:
    """The shape of an interpolant's error, from the distances to the two nearest `sites`.

    It is the power 3/2 of their geometric mean, as for the cubic polyharmonic spline. With
    `is_hole` the nearest site is left out first.
    """
    nearest = np.minimum(np.arange(2) + is_hole, len(sites) - 1)
    distances = np.partition(cdist(queries, sites), nearest, 1)[:, nearest]
    return np.asarray(distances.prod(1) ** 0.75)


def _steps(length: int, most: int) -> tuple[Ints, Floats]:
    """Some of `length` steps, closer at the start, and how many each of them stands for."""
    if length <= most:
        return np.arange(length), np.ones(length)
    start = _START[: min(length // most, len(_START))]
    steps = np.union1d(evenly(length, most - len(start)), start)
    return steps, np.diff([-0.5, *(steps[1:] + steps[:-1]) / 2, length - 0.5])


def _inner(places: Floats, count: int) -> Ints:
    """Well-spread rows, off the corners of the box where enough are: those test extrapolation."""
    inner = np.flatnonzero(((places > 0) & (places < 1)).any(1))
    if len(inner) < 2:
        inner = np.arange(len(places))
    return inner[spread_out(places[inner], count)]
