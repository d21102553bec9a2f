"""Judge a registration, which has no coefficients to regress, by predicting across holes.

A hole is wider than the gaps that a query meets. So some snapshots are predicted across holes of
two widths, and the error is extrapolated by the order of convergence that those show. What changes
from one point to the next is noise, or an edge that the grid cannot resolve, and does not converge.
Nor does the error of reading a snapshot between its points.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import Candidate, Trial, without_noise
from netwright.rom.fitting.problem import Problem
from netwright.rom.fitting.registration.register import Registration, registered
from netwright.rom.grid import evenly
from netwright.rom.regression.holdout import gaps, sites_of
from netwright.rom.regression.tuning import spread_out

_MOST_SNAPSHOTS = 1000  # its matrices are n × n
_MOST_WORK = 10_000  # snapshots × parameters²: both neighbours and blends grow with the parameters
_MOST_VALUES = 2**20  # predicted for each kind of hole
_LEAST_CHECKED, _MOST_CHECKED = 8, 32
_MOST_SAMPLED = 2**14  # points at which roughness is measured
# Of the error in `gaps`, for which 4/3 is the second order in the spacing.
_LEAST_ORDER, _USUAL_ORDER, _MOST_ORDER = 0.05, 1.0, 4 / 3
_PRIOR_SITES = 2  # the usual order counts as much as this many observed ones
_CUBIC = 4  # sites; between fewer the spline has a lower degree, and shows nothing of its order
CARRIED_NOISE = 0.7  # the share of the snapshots' noise energy that a blend of them keeps


def registration_trial(problem: Problem) -> Trial | None:
    """None if motion explains little."""
    points, data, held = problem.points, problem.data, problem.holdout.rows
    is_too_many = len(points) > _MOST_SNAPSHOTS or len(points) * points.shape[1] ** 2 > _MOST_WORK
    if is_too_many or (found := registered(problem)) is None:
        return None
    noise, terms = data.noise_energies, hole_errors(found)
    clean = np.sum(terms, 0) + CARRIED_NOISE * noise
    near = np.sqrt(np.sum([terms[0] * (len(terms) > 1), terms[-1]], 2))
    near /= np.linalg.norm(near, axis=0) + 1e-300
    rounded = found.compressed(float((np.sqrt(clean.sum(1)) / data.norms[held]).mean()))
    every, exact = np.arange(len(points)), np.eye(len(points))

    def shown(rows: Ints) -> Floats:
        return np.concatenate([rounded.predicted(np.delete(every, k), points[[k]]) for k in rows])

    candidate = Candidate("registration", rounded.parts, exact, every, shown=shown)
    energies, sizes = np.array([[clean, 0 * clean]]) + noise, np.array([len(points)])
    return Trial.of(problem, candidate, rounded.regressor, exact[held], sizes, energies, near)


def hole_errors(found: Registration) -> list[Floats]:
    """For each kind of site, the squared errors (held-out rows, fields) of queries, less noise."""
    points, data, held = found.problem.points, found.problem.data, found.problem.holdout.rows
    terms: list[Floats] = []
    # Single snapshots at the ends are not held out, so those beside them stand for more queries.
    reach = 1.0 if found.problem.holdout.times else found.problem.holdout.weights[1].sum(1)
    for columns in sites_of(points):
        rows, relative = _Holes(found, columns).at_queries(has_floor=not terms)
        nearest = cdist(points[held], points[rows]).argmin(1)
        terms.append(relative[nearest] * (reach * data.norms[held])[:, None] ** 2)
    return terms


@dataclass(frozen=True)
class _Holes:
    """Among the sites in some `columns` of the parameters: time, the others, or all."""

    found: Registration
    columns: slice

    def at_queries(self, *, has_floor: bool) -> tuple[Ints, Floats]:
        """Some rows, and the squared relative errors (rows, fields) of queries near them.

        They leave out the noise. Only with `has_floor` do they hold what does not converge.
        """
        problem, (sites, labels) = self.found.problem, self._sites
        inner = [site for site in range(len(sites)) if self._is_surrounded(site, 1)]
        rows = np.flatnonzero(np.isin(labels, inner) | (not inner))
        most = np.clip(_MOST_VALUES // problem.data.u[0].size, _LEAST_CHECKED, _MOST_CHECKED)
        rows = rows[spread_out(problem.points[rows], int(most))]
        misses, widths = self._across(rows, 1)
        relative, orders = self._relative(misses, rows), np.full(len(rows), _USUAL_ORDER)

        wide = 1 + 2 * sites.shape[1]
        again = np.array([self._is_surrounded(site, wide) for site in labels[rows]])
        again &= len(sites) - wide >= _CUBIC
        if again.any():
            wider, spans = self._across(rows[again], wide)
            both = self._relative(wider, rows[again]), relative[again]
            after, before = (np.sqrt(each.sum(1)) + 1e-300 for each in both)
            widening = np.log(np.maximum(spans / widths[again], 1.1))
            orders[:] = np.log(after.mean() / before.mean()) / widening.mean()
            # At an event, such as a reflection, the error is largest and converges most slowly.
            orders[again] = np.minimum(orders[again], np.log(after / before) / widening)
        shares = gaps(problem.holdout.probes[:, self.columns], sites) / widths.mean()
        seen = len(np.unique(labels[rows[again]]))
        orders = np.clip(orders, _LEAST_ORDER, _MOST_ORDER)
        orders = (seen * orders + _PRIOR_SITES * _USUAL_ORDER) / (seen + _PRIOR_SITES)
        ratios = np.minimum((shares ** orders[:, None]).mean(1, keepdims=True), 1)
        if not has_floor:
            return rows, relative * ratios**2
        # The cube is empirical: a sharp front that is merely misplaced is somewhat rough too.
        floor, data = _roughness(problem, misses) ** 3, problem.data
        squares = np.array([self.found.part.images.resampling_error(k) for k in rows.tolist()])
        least = squares * data.grid.size / data.norms[rows, None] ** 2
        return rows, np.maximum(relative * (floor + (1 - floor) * ratios**2), least)

    @cached_property
    def _sites(self) -> tuple[Floats, Ints]:
        """The distinct ones, and each row's."""
        points = self.found.problem.points[:, self.columns]
        sites, labels = np.unique(points, axis=0, return_inverse=True)
        return sites, labels.ravel()

    def _others(self, site: int, count: int) -> Ints:
        """All but the `count` sites nearest to this one."""
        sites = self._sites[0]
        return np.argsort(cdist(sites[[site]], sites)[0].round(12), kind="stable")[count:]

    def _is_surrounded(self, site: int, count: int) -> bool:
        offsets = self._sites[0][self._others(site, count)] - self._sites[0][site]
        return bool(((offsets <= 0).any(0) & (offsets >= 0).any(0)).all())

    def _across(self, rows: Ints, count: int) -> tuple[Floats, Floats]:
        """The misses without each row's `count` nearest sites, and the `gaps` that are left."""
        problem, (sites, labels) = self.found.problem, self._sites
        misses, widths = -problem.data.u[rows], np.empty(len(rows))
        for site in np.unique(labels[rows]):
            own, others = labels[rows] == site, self._others(site, count)
            at = problem.points[rows[own]]
            values = self.found.predicted(np.flatnonzero(np.isin(labels, others)), at)
            misses[own] += problem.invariants.applied(values, at)
            widths[own] = gaps(sites[[site]], sites[others])
        return misses, widths

    def _relative(self, misses: Floats, rows: Ints) -> Floats:
        data = self.found.problem.data
        noise = (1 + CARRIED_NOISE) * data.noise_energies
        return without_noise(data.energies(misses), noise) / data.norms[rows, None] ** 2


def _roughness(problem: Problem, misses: Floats) -> float:
    """The energy of their differences from the mean of the nearest points: 1 for white noise."""
    data, places = problem.data, problem.data.grid.points
    some = evenly(len(places), _MOST_SAMPLED)
    if data.weights is not None:
        some = some[data.weights[some] > 0]
    count = min(2 * data.grid.dimensions, len(places) - 1)
    around = KDTree(places).query(places[some], np.arange(2, count + 2))[1]
    differences = sum(float(((u[:, some] - u[:, around].mean(2)) ** 2).sum()) for u in misses)
    return min(differences / (1 + 1 / count) / (float((misses[..., some] ** 2).sum()) + 1e-300), 1)
