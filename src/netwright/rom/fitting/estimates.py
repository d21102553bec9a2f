"""What a fitted model knows of its own error: the mean, and how it varies with the parameters."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from netwright.arrays import Floats
from netwright.rom.archive import Archive
from netwright.rom.grid import evenly
from netwright.rom.regression.holdout import gaps, probes_of, sites_of
from netwright.rom.regression.kernels import Regression, Regressor

_MOST_SITES = 4096
_CHUNK = 512  # queries at once
_LEAST_SHARE = 1e-3  # of the mean, for any one snapshot's error: their logarithms are averaged
_LEAST_FLOOR = 0.02  # of the mean error, at a snapshot itself


@dataclass(frozen=True)
class ErrorMap:
    """The error at a query over the mean error, as a root of a sum of squares.

    The first term is what exact coefficients leave. Each other is for the gaps between some sites,
    and is `gaps` times a sharpness. Those terms are known at the held-out snapshots, and are
    spread from there by a geometric mean with inverse-distance weights.
    """

    anchors: Floats  # (m, p)
    levels: Floats  # (m, 1 + len(sites)), positive: the first term, then each sharpness
    sites: tuple[Floats, ...]  # all the samples; or their times, then their other parameters
    spread: float  # the relative difference between snapshots, which an extrapolation may miss

    @staticmethod
    def of(points: Floats, anchors: Floats, errors: Floats, spread: float) -> "ErrorMap":
        """`errors` (3, m) are the first term, the error between times, and that across the rest."""
        sites = [np.unique(points[:, columns], axis=0) for columns in sites_of(points)]
        if len(sites) == 1:
            errors = np.array([errors[0], np.hypot(*errors[1:])])
        sites = [own[evenly(len(own), _MOST_SITES)] for own in sites]
        means = errors.mean(1) + 1e-100
        means[0] = max(means[0], _LEAST_FLOOR * means.max())
        levels = errors.T / means + _LEAST_SHARE
        # One miss may vanish by chance, as at the middle of a symmetric step.
        beside = KDTree(anchors).query(anchors, np.minimum([2, 3], len(anchors)))[1]
        levels = np.maximum(levels, levels[beside].min(1) / 2)
        for k, (own, at) in enumerate(zip(sites, _split(anchors, sites), strict=True), 1):
            levels[:, k] /= gaps(at, own, is_hole=True) + 1e-30
        found, probes = ErrorMap(anchors, levels, tuple(sites), spread), probes_of(points, 0)
        found = replace(found, levels=levels * means / (found._terms(probes).mean(0) + 1e-30))
        return replace(found, levels=found.levels / found(probes).mean())

    @staticmethod
    def uniform(points: Floats) -> "ErrorMap":
        """For a file that holds only the samples' parameters."""
        return ErrorMap.of(points, points, np.ones((3, len(points))), 1.0)

    def __call__(self, points: Floats) -> Floats:
        chunks = np.array_split(points, len(points) // _CHUNK + 1)
        return np.concatenate([np.linalg.norm(self._terms(chunk), axis=1) for chunk in chunks])

    def _terms(self, points: Floats) -> Floats:
        squares = cdist(points.clip(0, 1), self.anchors, "sqeuclidean")
        # Softened by the distance to the second nearest, as one snapshot's error is erratic.
        second = min(1, len(self.anchors) - 1)
        squares += np.partition(squares, second, 1)[:, second, None] / 2 + 1e-24
        weights = (squares.min(1, keepdims=True) / squares) ** 3
        terms = np.exp(weights @ np.log(self.levels) / weights.sum(1, keepdims=True))
        for k, at in enumerate(_split(points, self.sites)):
            terms[:, 1 + k] *= gaps(at, self.sites[k])
        return np.asarray(terms)

    def packed(self) -> dict[str, Any]:
        sites = {f"sites{k}": own for k, own in enumerate(self.sites)}
        return sites | {"anchors": self.anchors, "levels": self.levels, "spread": [self.spread]}

    @staticmethod
    def unpacked(archive: Archive, parameters: int) -> "ErrorMap":
        widths = [1, parameters - 1] if "sites1" in archive.arrays else [parameters]
        sites = tuple(archive.array(f"sites{k}", None, width) for k, width in enumerate(widths))
        anchors = archive.array("anchors", None, parameters)
        levels = archive.array("levels", len(anchors), 1 + len(sites))
        if levels.min() <= 0:
            raise ValueError("the local errors are not positive")
        return ErrorMap(anchors, levels, sites, float(archive.array("spread", 1)[0]))


def _split(points: Floats, sites: list[Floats] | tuple[Floats, ...]) -> list[Floats]:
    return np.split(points, [1], 1) if len(sites) > 1 else [points]


@dataclass(frozen=True)
class Errors:
    """Mean relative L² errors, estimated on snapshots that were held out."""

    total: float
    reduction: float  # what exact coefficients would leave
    pod: float  # POD with regression, at the same size
    noise: float  # the white noise in the data; the others include it, except in version 1 files
    held_out: int  # snapshots
    trajectories: int  # that they came from; 0 if they were held out one by one
    by_size: tuple[tuple[int, float], ...]
    pod_by_size: tuple[tuple[int, float], ...]
    spline: float | None = None  # interpolation of the snapshots; version 1 files lack it
    local: ErrorMap | None = field(default=None, compare=False)  # likewise

    def at(self, points: Floats, regressor: Regression) -> Floats:
        """The error to expect at each of the scaled parameters `points` (n, p)."""
        if (local := self.local) is None:
            centres = regressor.centres if isinstance(regressor, Regressor) else None
            local = ErrorMap.uniform(np.eye(2, points.shape[1]) if centres is None else centres)
        outside = np.linalg.norm(points - points.clip(0, 1), axis=1)
        errors = self.total * local(points) + local.spread * outside**2
        # An error beyond the solution's own size means little, so there it rises slowly.
        knee = max(2 * self.total, 1)
        return np.asarray(np.minimum(errors, knee) + np.log(np.maximum(errors / knee, 1)))

    def packed(self) -> Archive:
        header = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "local"}
        return Archive(header, self.local.packed() if self.local else {})

    @staticmethod
    def unpacked(archive: Archive, parameters: int) -> "Errors":
        local = ErrorMap.unpacked(archive, parameters) if archive.arrays else None
        return replace(_errors(**archive.header), local=local)


def _errors(
    by_size: Any,
    pod_by_size: Any,
    held_out: int,
    trajectories: int,
    spline: float | None = None,
    **means: Any,
) -> Errors:
    return Errors(
        by_size=tuple((int(size), float(error)) for size, error in by_size),
        pod_by_size=tuple((int(size), float(error)) for size, error in pod_by_size),
        held_out=int(held_out),
        trajectories=int(trajectories),
        spline=None if spline is None else float(spline),
        local=None,
        **{name: float(value) for name, value in means.items()},
    )
