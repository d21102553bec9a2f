"""Reduce any family of networks of one shape, and regress its cores over the parameters.

Each layer's weights across the family form a `Stack`, whose singular vectors are the bases.
"""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arguments import checked_tolerance
from netwright.arrays import Floats, Ints, finite_array
from netwright.errors import InputError, UnreachableError, naming
from netwright.network.layer import Layer
from netwright.network.network import Network
from netwright.rom.lowrank.network import (
    Core,
    ReducedLayer,
    ReducedNetwork,
    checked_points,
    needed_rank,
    propagated,
)
from netwright.rom.queries import Parameters, named_columns
from netwright.rom.regression.holdout import Holdout
from netwright.rom.regression.kernels import Regressor
from netwright.rom.regression.tuning import Tuner

_FINEST = 1e-15  # below this share of the weights, there is only rounding
_POOR = 0.1  # an estimated error that deserves a warning

_FEWEST = 3  # with fewer, none can be held out between the others


class Stack:
    """Each member's [W b] counts relative to its own Frobenius norm."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._first = layers[0]
        self.tables = np.array([np.column_stack([a.weight, a.bias]) for a in layers], float)
        self.norms = floored(np.linalg.norm(self.tables, axis=(1, 2)))
        scaled = self.tables / self.norms[:, None, None]
        self._left, self._left_energies = _row_space(scaled.mT)
        self._right, self._right_energies = _row_space(scaled[:, :, :-1])

    def truncated(self, tol: float) -> tuple[ReducedLayer, Floats]:
        """The bases that keep every member within `tol`, and the members' [Γ c] in them."""
        left = self._left[:, : needed_rank(self._left_energies, tol / np.sqrt(2))]
        right = self._right[:, : needed_rank(self._right_energies, tol / np.sqrt(2))]
        projected = left.T @ self.tables
        cores = np.concatenate([projected[:, :, :-1] @ right, projected[:, :, -1:]], axis=2)
        first = self._first
        return ReducedLayer(left, right, first.activation, first.slope, first.coefficients), cores

    def error(self, member: int, layer: ReducedLayer, core: Core) -> float:
        """The relative error in a member's [W b], when `core` stands for it."""
        table = layer.left @ np.column_stack([core[0] @ layer.right.T, core[1]])
        return float(np.linalg.norm(table - self.tables[member]) / self.norms[member])


def floored(norms: Floats) -> Floats:
    """What errors are measured against: never near 0, where a family passes through it."""
    return np.asarray(np.maximum(norms, 0.01 * norms.mean() + 1e-300))


def _row_space(tables: Floats) -> tuple[Floats, Floats]:
    """Singular vectors of all the rows, and each member's energy in each."""
    count, rows, columns = tables.shape
    triangle = np.linalg.qr(tables.reshape(count * rows, columns), mode="r")
    vectors = np.linalg.svd(triangle, full_matrices=False)[2].T
    return vectors, ((tables @ vectors) ** 2).sum(axis=1)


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
            f"networks that were held out are predicted with a relative error of {error:.2g}; "
            "give more of them, and train each from its neighbour so that their units correspond",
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
                raise InputError("x needs at least one point, and finite outputs at all of them")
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
                    f"rounding alone gives these networks a relative error of {error:.2g}, above "
                    f"the tolerance of {tol:g}; raise it"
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
        rank = needed_rank((left * sizes) ** 2, max(tol, _FINEST))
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
    tuner, holdout = Tuner(points), Holdout.of(points, seed=0, singles=24)
    options = tuner.settings(known, search=True), tuner.common_settings(known)
    trials = [(holdout.misses(tuner, known, settings).total, settings) for settings in options]
    misses, settings = min(trials, key=lambda trial: float(np.linalg.norm(trial[0])))
    return tuner.regressor(known, settings), holdout.rows, known[holdout.rows] - misses


def checked_networks(networks: Any) -> list[Network]:
    """Networks that differ in nothing but their weights and biases."""
    is_one = isinstance(networks, str | bytes | os.PathLike) or hasattr(networks, "forward")
    if is_one or isinstance(networks, Mapping) or not isinstance(networks, Iterable):
        raise InputError("networks must be a list, with a network or a file for each parameter")
    members = [_loaded(k, source) for k, source in enumerate(networks)]
    if len(members) < _FEWEST:
        raise InputError(f"a family needs at least {_FEWEST} networks, not {len(members)}")
    for k, member in enumerate(members):
        if difference := _difference(member, members[0]):
            raise InputError(
                f"networks[{k}] has {difference[0]}, but networks[0] has {difference[1]}; "
                "a family may differ only in its weights and biases"
            )
    return members


def checked_parameters(params: Any, count: int) -> tuple[Floats, Parameters]:
    """Rows (count, p), and their ranges. A mapping or a data frame names its columns."""
    names = None
    if (named := named_columns(params)) is not None:
        names, columns = tuple(named), [finite_array(named[name], name) for name in named]
        if {column.shape for column in columns} != {(count,)}:
            raise InputError(f"each column of params needs {count} numbers, one for each network")
        params = np.column_stack(columns)
    rows = finite_array(params, "params")
    if rows.ndim not in (1, 2) or len(rows) != count:
        raise InputError(
            f"params has shape {rows.shape}, and {count} networks need ({count},) or ({count}, p)"
        )
    rows = rows if rows.ndim == 2 else rows[:, None]
    parameters = Parameters(rows.min(axis=0), rows.max(axis=0), names)
    if not parameters.varies.any():
        raise InputError("params is the same for every network; give what tells them apart")
    return rows, parameters


def _loaded(index: int, source: object) -> Network:
    if isinstance(source, Network):
        return source
    from netwright.formats.files import load  # ONNX is slow to import

    with naming(f"networks[{index}]"):
        return load(source)


def _difference(ours: Network, first: Network) -> tuple[str, str] | None:
    shapes = [
        "sizes " + "-".join(map(str, [len(n.inputs), *(len(layer.bias) for layer in n.layers)]))
        for n in (ours, first)
    ]
    if shapes[0] != shapes[1]:
        return shapes[0], shapes[1]
    for k, (a, b) in enumerate(zip(ours.layers, first.layers, strict=True)):
        if a.activation != b.activation:
            return f"{a.activation!s:.60} units in layer {k}", f"{b.activation!s:.60}"
        if not np.allclose(a.slopes, b.slopes, rtol=1e-7, atol=0, equal_nan=True):
            return f"leaky slopes of its own in layer {k}", "others"
        terms, wanted = a.coefficients or (), b.coefficients or ()
        if len(terms) != len(wanted) or not np.allclose(terms, wanted, rtol=1e-7, atol=0):
            return f"the coefficients {terms!s:.60} in layer {k}", f"{wanted!s:.60}"
    for role in ("inputs", "outputs"):
        names, expected = getattr(ours, role), getattr(first, role)
        if names != expected and set(names) == set(expected):
            return f"the {role} {', '.join(names)}", f"the order {', '.join(expected)}"
    return None
