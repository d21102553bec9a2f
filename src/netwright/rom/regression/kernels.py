"""From parameters to reduced coefficients: Gaussian-process regression.

The kernels act on parameters scaled to [0, 1], and their settings lie on a lattice. `tuning`
chooses among them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist

from netwright.arrays import Floats
from netwright.rom.archive import Archive

# From rough to smooth. The last is (1 + a·b)², which is exact for waves of constant speed.
FAMILIES = ("powered", "matern3", "matern5", "multiquadric", "gaussian", "quadratic")
POWER = 0.95  # exp(-r^1.9), which at long lengths acts as the thin-plate spline does
_LENGTHS = range(-14, 15)
_WARPS = range(33)


def evening_warps(points: Floats) -> tuple[int, ...]:
    """For each parameter, the warp that spreads its values evenly, if they crowd towards 0."""
    warps = []
    for column in points.T:
        values = np.unique(column)[:, None]
        even = np.linspace(0, 1, len(values))[:, None]
        gaps = [np.abs(Kernel("", (0,), (w,)).warped(values)[0] - even).mean() for w in _WARPS]
        warps.append(int(np.argmin(gaps)) if min(gaps) < gaps[0] / 3 and gaps[0] > 0.15 else 0)
    return tuple(warps)


@dataclass(frozen=True)
class Kernel:
    """A function of w(a) and w(b), where w scales each parameter and may take a logarithm."""

    family: str
    lengths: tuple[int, ...]  # the correlation length is 2^(length / 2)
    warps: tuple[int, ...]  # t becomes log(1 + at) / log(1 + a), with a = 2^warp - 1

    @staticmethod
    def checked(family: str, lengths: list[int], warps: list[int], size: int) -> "Kernel":
        is_known = (
            family in FAMILIES and set(lengths) <= set(_LENGTHS) and set(warps) <= set(_WARPS)
        )
        if not is_known or len(lengths) != size or len(warps) != size:
            raise ValueError("a kernel is unknown")
        return Kernel(family, tuple(map(int, lengths)), tuple(map(int, warps)))

    def warped(self, points: Floats) -> tuple[Floats, Floats]:
        """w at `points` (n, p), and its derivative."""
        rate = np.maximum(2.0 ** np.array(self.warps) - 1, 1e-30)
        scale = 2.0 ** (-np.array(self.lengths) / 2) / np.log1p(rate)
        stretched = rate * np.abs(points)
        return np.sign(points) * np.log1p(stretched) * scale, rate * scale / (1 + stretched)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        if self.family == "quadratic":
            return np.asarray((1 + self.warped(a)[0] @ self.warped(b)[0].T) ** 2)
        square = cdist(self.warped(a)[0], self.warped(b)[0], "sqeuclidean")
        if self.family == "gaussian":
            return np.asarray(np.exp(-square))
        if self.family == "powered":
            return np.asarray(np.exp(-(square**POWER)))
        if self.family == "multiquadric":
            return np.asarray(1 / np.sqrt(1 + square))
        r = np.sqrt(square)
        return np.asarray((1 + r + (square / 3 if self.family == "matern5" else 0)) * np.exp(-r))

    def diagonal(self, points: Floats) -> Floats:
        squares = (self.warped(points)[0] ** 2).sum(1)
        return np.asarray((1 + squares * (self.family == "quadratic")) ** 2)

    def gradient(self, a: Floats, b: Floats) -> Floats:
        """The derivative in `a`, of shape (len(a), p, len(b))."""
        (here, rates), there = self.warped(a), self.warped(b)[0]
        if self.family == "quadratic":
            return np.asarray(2 * (1 + here @ there.T)[:, None] * there.T * rates[:, :, None])
        offsets = here[:, :, None] - there.T
        square = (offsets**2).sum(1)
        if self.family == "gaussian":
            factor = -2 * np.exp(-square)
        elif self.family == "powered":
            factor = -2 * POWER * (square + 1e-300) ** (POWER - 1) * np.exp(-(square**POWER))
        elif self.family == "multiquadric":
            factor = -((1 + square) ** -1.5)
        else:
            r = np.sqrt(square)
            factor = -np.exp(-r) * ((1 + r) / 3 if self.family == "matern5" else 1)
        return np.asarray(factor[:, None] * offsets * rates[:, :, None])

    def stretched(self, step: int, axis: int | None = None) -> "Kernel":
        lengths = (
            min(max(length + step * (axis in (None, k)), _LENGTHS[0]), _LENGTHS[-1])
            for k, length in enumerate(self.lengths)
        )
        return replace(self, lengths=tuple(lengths))

    def neighbours(self, step: int) -> Iterator["Kernel"]:
        for sign in (step, -step):
            yield self.stretched(sign)
            for axis in range(len(self.lengths)):
                yield self.stretched(sign, axis)
                if (warp := self.warps[axis] + sign) in _WARPS:
                    yield replace(self, warps=(*self.warps[:axis], warp, *self.warps[axis + 1 :]))


class Regression(ABC):
    """From p scaled parameters to k coefficients."""

    kind: ClassVar[str]  # its type in a file

    @property
    @abstractmethod
    def size(self) -> int:
        """k."""

    @abstractmethod
    def __call__(self, points: Floats) -> Floats:
        """(n, p) to (n, k)."""

    @abstractmethod
    def gradient(self, points: Floats) -> Floats:
        """Shape (n, p, k)."""

    @abstractmethod
    def leading(self, size: int) -> "Regression":
        """Of the first `size` coefficients."""

    @abstractmethod
    def packed(self) -> Archive:
        """Its entries in a file's header, and its arrays."""

    @classmethod
    @abstractmethod
    def unpacked(cls, archive: Archive, parameters: int) -> Self:
        """The inverse of `packed`. A `ValueError` names any damage."""


@dataclass(frozen=True)
class Regressor(Regression):
    """coefficient k = Σ over centres of kernel k (point, centre) × weight."""

    kind = "kernels"

    centres: Floats  # (m, p)
    weights: Floats  # (m, k)
    kernels: tuple[Kernel, ...]  # one a coefficient; most share theirs

    @property
    def size(self) -> int:
        return len(self.kernels)

    def leading(self, size: int) -> "Regressor":
        return Regressor(self.centres, self.weights[:, :size].copy(), self.kernels[:size])

    def packed(self) -> Archive:
        header = {"kernels": [asdict(kernel) for kernel in self.kernels]}
        return Archive(header, {"centres": self.centres, "weights": self.weights})

    @classmethod
    def unpacked(cls, archive: Archive, parameters: int) -> Self:
        centres = archive.array("centres", None, parameters)
        kernels = tuple(Kernel.checked(**k, size=parameters) for k in archive.header["kernels"])
        return cls(centres, archive.array("weights", len(centres), len(kernels)), kernels)

    def __call__(self, points: Floats) -> Floats:
        out = np.empty((len(points), len(self.kernels)))
        for kernel, columns in self.groups().items():
            out[:, columns] = kernel(points, self.centres) @ self.weights[:, columns]
        return out

    def gradient(self, points: Floats) -> Floats:
        out = np.empty((*points.shape, len(self.kernels)))
        for kernel, columns in self.groups().items():
            out[:, :, columns] = kernel.gradient(points, self.centres) @ self.weights[:, columns]
        return out

    def groups(self) -> dict[Kernel, list[int]]:
        groups: dict[Kernel, list[int]] = {}
        for k, kernel in enumerate(self.kernels):
            groups.setdefault(kernel, []).append(k)
        return groups


@dataclass(frozen=True)
class Ensemble(Regression):
    """The sum of several regressions, whose weights hold their shares of a mean."""

    kind = "ensemble"

    members: tuple[Regressor, ...]

    @staticmethod
    def of(members: Sequence[Regressor], shares: Floats) -> "Ensemble":
        pairs = zip(members, shares, strict=True)
        return Ensemble(tuple(replace(one, weights=share * one.weights) for one, share in pairs))

    @property
    def size(self) -> int:
        return self.members[0].size

    def leading(self, size: int) -> "Ensemble":
        return Ensemble(tuple(member.leading(size) for member in self.members))

    def packed(self) -> Archive:
        own = [member.packed() for member in self.members]
        folders = (archive.prefixed(f"member{k}/") for k, archive in enumerate(own))
        arrays = {name: array for folder in folders for name, array in folder.items()}
        return Archive({"members": [archive.header for archive in own]}, arrays)

    @classmethod
    def unpacked(cls, archive: Archive, parameters: int) -> Self:
        members = tuple(
            Regressor.unpacked(archive.within(f"member{k}/", entry), parameters)
            for k, entry in enumerate(archive.header["members"])
        )
        if len({member.size for member in members}) != 1:
            raise ValueError("the members of the ensemble differ in size")
        return cls(members)

    def __call__(self, points: Floats) -> Floats:
        return reduce(np.add, (member(points) for member in self.members))

    def gradient(self, points: Floats) -> Floats:
        return reduce(np.add, (member.gradient(points) for member in self.members))
