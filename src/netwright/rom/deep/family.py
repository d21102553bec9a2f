"""Reduce any family of networks of one shape, and regress its cores over the parameters."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import checked_tolerance
from netwright.network.network import Network
from netwright.rom.deep.layer import Core, ReducedLayer, propagated
from netwright.rom.deep.members import checked_networks, checked_parameters
from netwright.rom.deep.reduced import ReducedNetwork, checked_points
from netwright.rom.deep.stacks import Stack, floored
from netwright.rom.queries import Parameters
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.regressor import Regressor
from netwright.rom.regression.tuning import Tuner

_FINEST = 1e-15  # below this share of the weights, there is only rounding
_POOR = 0.1  # an estimated error that deserves a warning


def reduce_networks(
    params: Any, networks: Iterable[object], tol: float = 1e-4, *, x: Any = None
) -> ReducedNetwork:
    """Find the low-rank form of a family of networks, and extend it to unseen parameters.

    Parameters
    ----------
    params
        Shape (n,) or (n, p); or a mapping or a data frame, whose columns are then named.
    networks
        n networks that differ only in weights and biases: each a `Network`, or anything that
        `netwright.load` takes. The weights must vary smoothly with the parameters.
    tol
        The relative error that the bases may add to any given network. Regression adds more at
        other parameters; the result's `estimated_error` is the mean of both together, on
        networks that were held out.
    x
        Inputs of shape (m, inputs). With them, errors are those of the outputs there, in the
        Euclidean norm. Without, they are those of the worst layer's weights and biases, in the
        Frobenius norm.

    Raises
    ------
    InputError
        If the networks differ in shape, or do not match `params` or `x`.
    UnreachableError
        If rounding alone exceeds `tol`.
    """
    tol, members = checked_tolerance(tol), checked_networks(networks)
    rows, parameters = checked_parameters(params, len(members))
    family = _Family(members, None if x is None else checked_points(x, len(members[0].inputs)))
    layers, tables, threshold = family.truncated(tol)
    modes, known = _Modes.of(tables, family.stacks, threshold / 10)
    regressor, held_out, predicted = _regressed(parameters.scaled(rows), known)
    pairs = zip(held_out.tolist(), predicted, strict=True)
    error = float(np.mean([family.error(k, layers, modes.cores(each)) for k, each in pairs]))
    if error > max(_POOR, 2 * tol):
        warnings.warn(
            f"Networks that were held out are predicted with a relative error of {error:.2g}. "
            f"Give more of them, and train each from its neighbour so that their units correspond.",
            RuntimeWarning,
            stacklevel=2,
        )
    measure = f"relative, in the {'weights' if x is None else 'outputs'}"
    cores, first = _Cores(parameters, regressor, modes), members[0]
    return ReducedNetwork(layers, first.inputs, first.outputs, error, measure, parameters, cores)


class _Family:
    """The given networks, and the error of anything that stands for one of them."""

    def __init__(self, members: Sequence[Network], points: Floats | None) -> None:
        self.stacks = [Stack(each) for each in zip(*(m.layers for m in members), strict=True)]
        self._points = points
        if points is not None:
            self._values = np.array([member(points) for member in members], float)
            if not len(points) or not np.isfinite(self._values).all():
                raise InputError("x needs at least one point, and finite outputs at all of them.")
            self._norms = floored(np.linalg.norm(self._values, axis=(1, 2)))

    def error(self, member: int, layers: tuple[ReducedLayer, ...], cores: list[Core]) -> float:
        if self._points is None:
            each = zip(self.stacks, layers, cores, strict=True)
            return max(stack.error(member, layer, core) for stack, layer, core in each)
        gap = propagated(layers, cores, self._points) - self._values[member]
        return float(np.linalg.norm(gap) / self._norms[member])

    def truncated(self, tol: float) -> tuple[tuple[ReducedLayer, ...], list[Floats], float]:
        """Layers that meet `tol`, each one's [Γ c] for all members, and the cut in the weights."""
        threshold, tried, error = min(tol * (1 if self._points is None else 8), 0.5), None, np.inf
        while True:
            layers, tables = zip(*(s.truncated(threshold) for s in self.stacks), strict=True)
            if (ranks := [layer.ranks for layer in layers]) != tried:
                members = enumerate(zip(*tables, strict=True))
                error = max(self.error(k, layers, [*map(_core, each)]) for k, each in members)
            if error <= tol:
                return layers, list(tables), min(threshold, tol)
            if threshold < _FINEST:
                raise UnreachableError(
                    f"Rounding alone gives these networks a relative error of {error:.2g}, above "
                    f"tol={tol:g}. Loosen the tolerance."
                )
            threshold, tried = threshold / 2, ranks


@dataclass(frozen=True)
class _Modes:
    """All the cores in one vector, as its mean plus a few principal components."""

    mean: Floats
    components: Floats  # (k, numbers in all cores)
    shapes: tuple[tuple[int, ...], ...]  # of each layer's [Γ c]

    @staticmethod
    def of(tables: list[Floats], stacks: list[Stack], tol: float) -> tuple["_Modes", Floats]:
        """The modes, and each member's coefficients."""
        flat = np.hstack([table.reshape(len(table), -1) for table in tables])
        scales = np.repeat([s.norms.mean() for s in stacks], [table[0].size for table in tables])
        mean = flat.mean(axis=0)
        left, sizes, right = np.linalg.svd((flat - mean) / scales, full_matrices=False)
        tails = np.sqrt(np.cumsum(((left * sizes) ** 2)[:, ::-1], axis=1).max(axis=0))
        rank = max(int(np.count_nonzero(tails > max(tol, _FINEST))), 1)
        shapes = tuple(table.shape[1:] for table in tables)
        return _Modes(mean, right[:rank] * scales, shapes), (left * sizes)[:, :rank]

    def cores(self, coefficients: Floats) -> list[Core]:
        ends = np.cumsum([np.prod(shape) for shape in self.shapes])
        parts = np.split(self.mean + coefficients @ self.components, ends[:-1])
        return [_core(part.reshape(shape)) for part, shape in zip(parts, self.shapes, strict=True)]


@dataclass(frozen=True)
class _Cores:
    parameters: Parameters
    regressor: Regressor
    modes: _Modes

    def __call__(self, row: Floats) -> list[Core]:
        return self.modes.cores(self.regressor(self.parameters.scaled(row[None]))[0])


def _core(table: Floats) -> Core:
    return table[:, :-1], table[:, -1]


def _regressed(points: Floats, known: Floats) -> tuple[Regressor, Ints, Floats]:
    """The regression, the rows that were held out, and what it predicts for them unseen."""
    tuner, holdout = Tuner(points), Holdout.of(points, seed=0)
    options = tuner.settings(known, search=True), tuner.shared(known)
    trials = [(holdout.misses(tuner, known, settings), settings) for settings in options]
    misses, settings = min(trials, key=lambda trial: float(np.linalg.norm(trial[0])))
    return tuner.regressor(known, settings), holdout.rows, known[holdout.rows] - misses
