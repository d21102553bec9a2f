"""Fit velocity potentials: the flow of V_j - V_i carries snapshot i on to its neighbour j.

All are fitted together, from coarse and blurred copies of the snapshots to fine ones. They minimise

    Σ over edges of ‖u_j(half a flow ahead) - u_i(half a flow back)‖² / ‖∇u‖² + ℓ⁴ ‖Δ(V_j - V_i)‖²

plus the roughness of V over the parameters. Each term is a mean squared distance. The unknowns are
amplitudes of modes in which both penalties are diagonal.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, cg

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.registration.flows import Box, along_axes, closed
from netwright.rom.fitting.registration.neighbours import Neighbours
from netwright.rom.fitting.resampling import interpolation, resampled
from netwright.rom.grid import Grid

_FIRST_CELLS = 12  # along the longest side
_MOST_SAMPLES = 2**20  # edges × pixels
_LEAST_ROOM = 2**11  # pixels, however many edges there are
_BATCH = 2**17  # samples at once
_MOST_NODES = (129, 65, 17)  # along an axis of the lattice, in 1, 2 and 3 dimensions
_MOST_MODES = 96  # over the parameters
_STEPS = 4  # of Gauss-Newton, at each scale
_ITERATIONS = 20  # of conjugate gradients, in each step

# These were chosen on trials with shocks, vortices, fronts and rigid bodies. Halving or doubling
# one of them seldom changes the error by more than a third.
_STIFFNESS = 2.0  # ℓ over the size of a pixel or of a feature
_MOST_LENGTH = 0.06  # the most that features count for in ℓ, as a share of the longest side
_ROUGHNESS = 10.0
_WIDER_SHARE = 1e-3  # of roughness over two hops: scattered snapshots have too few neighbours
_DAMPING = 1e-4  # on the velocity itself, where nothing else settles it


@dataclass(frozen=True)
class Motion:
    potentials: Floats  # (n, dimensions, *lattice)
    unexplained: float  # the share of the differences between neighbours that the flows leave


def fitted_motion(data: Level, neighbours: Neighbours) -> Motion:
    """`data` must be on a grid."""
    modes, dimensions = _ParameterModes.of(neighbours), data.grid.dimensions
    amplitudes: Floats = np.zeros((len(modes.roughness), dimensions, *[2] * dimensions))
    for scale in _scales(data, len(neighbours.edges)):
        before = scale.box.lattice(amplitudes.shape[2:]).axes
        amplitudes = along_axes(list(map(_hats, before, scale.lattice.axes)), amplitudes)
        for _ in range(_STEPS):
            amplitudes = _improved(amplitudes, scale, modes, neighbours)
    velocities = np.tensordot(modes.on_edges, amplitudes, 1)
    moved, still = (
        sum(meeting.misfit for meeting in scale.meetings(v, neighbours))
        for v in (velocities, 0 * velocities)
    )
    unexplained = moved / still if still else 1.0
    return Motion(np.tensordot(modes.on_snapshots, amplitudes, 1), unexplained)


@dataclass(frozen=True)
class _ParameterModes:
    """The smoothest functions of the parameters. Their differences along edges are orthonormal."""

    on_snapshots: Floats  # (n, modes)
    on_edges: Floats  # (edges, modes)
    roughness: Floats  # (modes,)

    @staticmethod
    def of(neighbours: Neighbours) -> "_ParameterModes":
        differences, count = neighbours.differences, len(neighbours.points)
        laplacian = (differences.T @ differences).toarray()
        # A constant moves nothing. The projection onto it, 1 / count, puts it last, to be left out.
        form = neighbours.roughness(1) + _WIDER_SHARE * neighbours.roughness(2) + 1e3 / count
        values, vectors = eigh(form, laplacian + 1 / count)
        kept = slice(min(_MOST_MODES, count - 1))
        vectors = np.ascontiguousarray(vectors[:, kept])
        return _ParameterModes(vectors, differences @ vectors, np.maximum(values[kept], 0))


@dataclass(frozen=True)
class _Meeting:
    """Both ends of each edge, carried half-way. Shapes are (edges, fields or 1, pixels)."""

    means: Floats
    gaps: Floats
    trust: Floats  # 0 where either comes from a mask or from outside

    @property
    def misfit(self) -> float:
        return float(np.sqrt((self.trust * self.gaps**2).sum((1, 2))).sum())


@dataclass(frozen=True)
class _Scale:
    """The snapshots at one resolution, and the lattice of the velocities that it can settle."""

    box: Box
    values: Floats  # (n, fields, *pixels)
    cover: Floats  # (*pixels)

    @cached_property
    def pixels(self) -> Grid:
        return self.box.lattice(self.cover.shape)

    @cached_property
    def lattice(self) -> Grid:
        counts = (np.array(self.cover.shape) + 1) // 2
        return self.box.lattice(np.clip(counts, 3, _MOST_NODES[self.cover.ndim - 1]).tolist())

    @cached_property
    def splines(self) -> Floats:
        return self.box.splines(self.values)

    @cached_property
    def upsampling(self) -> list[Floats]:
        return list(map(_hats, self.lattice.axes, self.pixels.axes))

    @cached_property
    def bending(self) -> tuple[list[Floats], Floats]:
        """The modes of each axis of the lattice, and ℓ⁴ ‖Δ·‖² for each product of them."""
        some = self.values[:: max(len(self.values) // 16, 1)]
        variance = some.reshape(*some.shape[:2], -1).var(2).mean()
        slopes = (self.gradients(some) ** 2).sum(2).mean()
        feature = math.sqrt(variance / slopes) if slopes else math.inf
        pixel = max(axis[1] - axis[0] for axis in self.pixels.axes)
        length = max(_STIFFNESS * pixel, min(_STIFFNESS * feature, _MOST_LENGTH))
        modes = list(map(_bending_modes, self.lattice.axes, self.box.periodic))
        curvatures = reduce(np.add.outer, [values for _, values in modes])
        return [vectors for vectors, _ in modes], (length**2 * curvatures) ** 2

    def gradients(self, values: Floats) -> Floats:
        """(k, fields, ...) to (k, fields, dimensions, pixels)."""
        images = values.reshape(*values.shape[:2], *self.pixels.shape)
        slopes = [
            np.gradient(images, x[1] - x[0], axis=k) for k, x in enumerate(self.pixels.axes, 2)
        ]
        return np.stack(slopes, 2).reshape(*values.shape[:2], len(slopes), -1)

    def meetings(self, velocities: Floats, neighbours: Neighbours) -> Iterator[_Meeting]:
        """Of a few edges at a time, since each sample takes some twenty numbers."""
        step = max(_BATCH // self.values[0].size, 1)
        for start in range(0, len(velocities), step):
            batch = slice(start, start + step)
            yield self._meeting(velocities[batch], neighbours.edges[batch])

    def _meeting(self, velocities: Floats, edges: Ints) -> _Meeting:
        ends, trust = [], np.ones(1)
        for time, rows in zip((-0.5, 0.5), edges.T.copy(), strict=True):
            moves = along_axes(self.upsampling, self.box.displacements(time * velocities))
            places = moves.reshape(*moves.shape[:2], -1) + self.pixels.points.T
            ends.append(self.box.cubic(self.splines, rows, places))
            trust = trust * self.box.coverage(self.cover, places)
        # Both ends are scaled to one size, so that growth is not taken for motion.
        first, second = (np.sqrt((trust * end**2).sum(2, keepdims=True)) for end in ends)
        growth = 2 * (second - first) / (second + first + 1e-300)
        means = (ends[0] + ends[1]) / 2
        return _Meeting(means, ends[1] - ends[0] - growth * means, trust)


def _scales(data: Level, edges: int) -> Iterator[_Scale]:
    """Each is twice as fine as the last, up to the data's own or the finest that is affordable."""
    grid = data.grid
    assert isinstance(grid, Grid)
    box, axes, u = Box.of(grid), grid.closed_axes, closed(grid, data.u)
    cover = closed(grid, np.sign(data.point_weights))
    room = max(_MOST_SAMPLES / edges, _LEAST_ROOM) / max(u.shape[1] / 2, 1)
    own, pixel = np.array(cover.shape), box.sides.max() / _FIRST_CELLS
    least, is_last = np.minimum(own, 5), False
    while not is_last:
        shape = np.clip(np.round(box.sides / pixel).astype(int) + 1, least, own)
        width = pixel
        if is_last := bool((own <= 1.4 * shape).all()):
            shape, width = own, 0.0
        if (excess := shape.prod() / room) > 1:
            shape = np.maximum((shape / excess ** (1 / len(shape))).astype(int), least)
            width, is_last = pixel / 2, True
        blur = [_blur(*each, width) for each in zip(axes, shape, box.periodic, strict=True)]
        yield _Scale(box, along_axes(blur, u), along_axes(blur, cover))
        pixel /= 2


def _improved(
    amplitudes: Floats, scale: _Scale, modes: _ParameterModes, neighbours: Neighbours
) -> Floats:
    """One Gauss-Newton step from `amplitudes` (modes, dimensions, *lattice)."""
    meetings = scale.meetings(np.tensordot(modes.on_edges, amplitudes, 1), neighbours)
    forces, tensors = _linearised(meetings, scale)
    bases, bending = scale.bending
    transposed = [basis.T for basis in bases]
    penalties = np.add.outer(_DAMPING + _ROUGHNESS * modes.roughness, bending)[:, None]
    start = along_axes([np.linalg.pinv(basis) for basis in bases], amplitudes)
    typical = np.trace(tensors, axis1=1, axis2=2).mean() / len(bases)

    def gathered(on_edges: Floats) -> Floats:
        return along_axes(transposed, np.tensordot(modes.on_edges.T, on_edges, 1))

    def hessian(flat: Floats) -> Floats:
        step = flat.reshape(start.shape)
        velocities = np.tensordot(modes.on_edges, along_axes(bases, step), 1)
        pulls = np.einsum("edc...,ec...->ed...", tensors, velocities)
        return np.ravel(gathered(pulls) + penalties * step)

    def preconditioner(flat: Floats) -> Floats:
        return np.ravel(flat.reshape(start.shape) / (penalties + typical))

    operator, inverse = (
        LinearOperator((start.size, start.size), f, dtype=float) for f in (hessian, preconditioner)
    )
    gradient = np.ravel(gathered(forces) + penalties * start)
    step = cg(operator, gradient, rtol=1e-2, maxiter=_ITERATIONS, M=inverse)[0]
    return along_axes(bases, start - step.reshape(start.shape))


def _linearised(meetings: Iterator[_Meeting], scale: _Scale) -> tuple[Floats, Floats]:
    """The misfit's gradient (edges, d, *lattice) in the velocities, and its Hessian's blocks.

    A change δv of the velocity changes a gap by about ∇u·δv. The Hessian is lumped at the lattice
    points, which can only shorten a step, and lets the linear solver work on the lattice alone.
    """
    lumping = [matrix.T for matrix in scale.upsampling]

    def lumped(values: Floats) -> Floats:
        return along_axes(lumping, values.reshape(*values.shape[:-1], *scale.pixels.shape))

    def terms(meeting: _Meeting) -> tuple[Floats, Floats, Floats]:
        slopes = scale.gradients(meeting.means)
        weighted = slopes * meeting.trust[:, :, None]
        forces = np.einsum("efdx,efx->edx", weighted, meeting.gaps)
        tensors = np.einsum("efdx,efcx->edcx", weighted, slopes)
        return lumped(forces), lumped(tensors), np.einsum("eddx->e", tensors) / scale.lattice.size

    forces, tensors, sizes = map(np.concatenate, zip(*map(terms, meetings), strict=True))
    sizes += 0.1 * sizes.mean() + 1e-100  # a nearly empty snapshot says little about motion
    return (forces.T / sizes).T, np.ascontiguousarray((tensors.T / sizes).T)


def _hats(source: Floats, target: Floats) -> Floats:
    """The matrix of linear interpolation from one axis to another."""
    places = np.interp(target, source, np.arange(len(source)))
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(len(source))), 0))


def _blur(axis: Floats, count: int, is_periodic: bool, width: float) -> Floats:
    """The matrix from `axis` to `count` even points, through a Gaussian of this deviation."""
    even, target = (np.linspace(axis[0], axis[-1], n) for n in (len(axis), count))
    if not width:
        return _hats(axis, target)
    gaps = np.abs(target[:, None] - even)
    if is_periodic:
        gaps = np.minimum(gaps, axis[-1] - axis[0] - gaps)
    kernel = np.exp(-0.5 * (gaps / max(width, 0.3 * (even[1] - even[0]))) ** 2)
    kernel[:, [0, -1]] /= 2
    kernel /= kernel.sum(1, keepdims=True)
    return resampled(interpolation(Grid((axis,), (0.0,)), even[:, None]).T, kernel)


def _bending_modes(axis: Floats, is_periodic: bool) -> tuple[Floats, Floats]:
    """Orthonormal vectors whose second differences are orthogonal, and the norms of those."""
    identity = np.eye(len(axis) - is_periodic)
    if is_periodic:
        second = np.roll(identity, 1, 0) + np.roll(identity, -1, 0) - 2 * identity
    else:
        second = np.diff(identity, 2, 0)
    values, vectors = eigh(second.T @ second)
    curvatures = np.sqrt(np.maximum(values, 0)) / (axis[1] - axis[0]) ** 2
    return vectors[np.arange(len(axis)) % len(vectors)], curvatures
