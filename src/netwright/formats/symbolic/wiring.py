"""Record what a model does to its input, as blocks of units.

Every matrix product makes units of its own, so two matrices are never multiplied together. A
scaling or shift folds, in float64, into the sums before it if no activation lies between, and
otherwise into the sums after it. What that rounds is kept, as a radius around each number.

Folding is for values of ordinary size. Beside 1e20 a bias of 5 would vanish, so a model with such
values is read again, and each scaling, shift and sum then gets units of its own.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.formats.symbolic.allowance import Allowance
from netwright.formats.symbolic.blocks import Block, Term, to_layers
from netwright.formats.symbolic.signals import (
    EVERY_POINT,
    SIGNAL,
    MixedPointsError,
    Tensor,
    at_points,
    collapsed,
    common_point,
    is_signal,
)
from netwright.network.activations import ACTIVATIONS, Hinge, Polynomial
from netwright.network.network import Network
from netwright.network.source import Mismatch, Runtime, Source
from netwright.rigor.interval import Interval
from netwright.rigor.midpoint_radius import Ball

_ORDINARY = 2.0**20  # a tensor is folded while its largest value is within this factor of 1
_MAX_NARROW_SHIFT = 16.0  # multiplied out, a larger one would cost float32 its last digits
_LEAST_THRESHOLD = 15.0  # from here on, softplus z and z are the same float32
_BYTES_PER_PRODUCT = 64  # of a weight with its radius, its source and their temporaries


class ExtremeValuesError(Exception):
    """A value is too large or too small to fold; read the model again without folding."""


class _Part(NamedTuple):
    """Elements of a signal whose units lie in one block."""

    block: Block
    rows: Ints
    signal: Tensor


class Wiring:
    """The `blocks` made so far, whose units are numbered in order. The first holds the inputs.

    Attributes
    ----------
    is_rewritten
        Whether the blocks are anything but the model's own operations, so that they round
        otherwise than it does.
    needs_float64
        Whether they would round much more than it does, if they stayed in float32.
    """

    def __init__(self, inputs: int, batch: int, allowance: Allowance, *, folds: bool) -> None:
        self.allowance, self.folds = allowance, folds
        self.is_rewritten = self.needs_float64 = False
        self.blocks: list[Block] = []
        self._starts = [0]
        self._held: set[int] = set()  # the `id` of each term of the blocks
        allowance.check([batch, inputs], 2 * SIGNAL.itemsize)
        self._sizes = np.ones(inputs)
        first = self._make(Block([], Ball.of(np.zeros(inputs)), level=0))
        self.inputs = np.tile(first, (batch, 1))
        self.inputs["point"] = np.arange(batch)[:, None]

    def signal(self, tensor: Tensor) -> Tensor:
        """Give a signal as it is, and a constant as units without weights."""
        if is_signal(tensor):
            return tensor
        return self._each(lambda values: self._make(Block([], Ball.of(values), level=1)), tensor)

    def size(self, x: Tensor) -> Floats:
        """Estimate each element's size for inputs near 1. It chooses forms, and bounds nothing."""
        return np.asarray(np.hypot(x["scale"] * self._sizes[x["unit"]], x["shift"]))

    def affine(
        self, x: Tensor, scale: Ball | ArrayLike = 1.0, shift: Ball | ArrayLike = 0
    ) -> Tensor:
        """scale × x + shift, elementwise."""

        def apply(x: Tensor, *numbers: Floats) -> Tensor:
            return self._shifted(self._scaled(x, Ball(*numbers[:2])), Ball(*numbers[2:]))

        return self._each(apply, self.signal(x), *Ball.of(scale), *Ball.of(shift))

    def _scaled(self, x: Tensor, factor: Ball) -> Tensor:
        if (factor.middle == 1).all() and not factor.radius.any():
            return x
        scale, shift = _numbers(x)
        y = _with_numbers(x, scale.times(factor), shift.times(factor))
        is_exact = np.isin(abs(factor.middle), (1, 2)).all() and not factor.radius.any()
        self.is_rewritten |= not is_exact or bool((abs(factor.middle) != 1).any())
        for where, (part,) in self._parts(y):
            if not (self.folds or is_exact):
                y[where] = self._make(_copies(part))
            elif part.block.is_linear:
                y[where] = self._make(_sums(part))
                self._multiplies(0.0 if is_exact else part.block.bias.middle[part.rows])
        self.check_ordinary(self.size(y))
        return y

    def _shifted(self, x: Tensor, offset: Ball) -> Tensor:
        scale, shift = _numbers(x)
        y = _with_numbers(x, scale, shift.plus(offset))
        is_moved = offset.middle.any() or offset.radius.any()
        for where, (part,) in self._parts(y):
            is_product = part.block.is_linear and len(part.block.terms) == 1
            is_bias = is_product and not part.block.bias.middle[part.rows].any()
            self.is_rewritten |= bool(is_moved and (offset.radius.any() or not is_bias))
            if is_moved and not (self.folds or is_bias):
                y[where] = self._make(_copies(part))
            elif part.block.is_linear:
                y[where] = self._make(_sums(part))
        self.check_ordinary(self.size(y))
        return y

    def normalise(self, x: Tensor, mean: Floats, scale: Ball, shift: Floats) -> Tensor:
        """(x - mean) × scale + shift, elementwise."""
        self.is_rewritten = True
        return self.affine(self.affine(x, shift=-mean), scale, shift)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """The matrix product of two constants."""
        self.is_rewritten = True  # a runtime may sum it in another order
        return np.asarray(a @ b)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """x + y, elementwise."""
        if not (is_signal(x) and is_signal(y)):
            return self.affine(x, shift=y) if is_signal(x) else self.affine(y, shift=x)
        self.is_rewritten = True

        def apply(x: Tensor, y: Tensor) -> Tensor:
            total = np.empty_like(x)
            for where, parts in self._parts(x, y):
                level = max(p.block.level + (not (p.block.is_linear and self.folds)) for p in parts)
                a, b = (_sums(p) if p.block.level == level else _copies(p) for p in parts)
                total[where] = self._make(Block(a.terms + b.terms, a.bias.plus(b.bias), level))
            return total

        return self._each(apply, x, y)

    def activate(
        self,
        x: Tensor,
        activation: str,
        slope: ArrayLike = 0.0,
        coefficients: Ball | None = None,
        mismatch: Mismatch | None = None,
    ) -> Tensor:
        """Apply an activation, elementwise."""
        self.is_rewritten |= coefficients is not None

        def apply(x: Tensor, slope: Floats) -> Tensor:
            y = np.empty_like(x)
            for where, (part,) in self._parts(x):
                block = _sums(part)._replace(name=activation, coefficients=coefficients)
                y[where] = self._make(block._replace(slope=slope[where], mismatch=mismatch))
            return y

        return self._each(apply, self.signal(x), np.asarray(slope))

    def elu(self, x: Tensor, alpha: float) -> Tensor:
        """z right of zero and α(eᶻ - 1) left of it, which is α·elu(z) + (1 - α)·relu(z)."""
        if not np.isfinite(alpha):
            raise InputError("its alpha is NaN or infinite; check the model")
        plain = self.activate(x, "elu")
        if alpha == 1:
            return plain
        rest = Ball.of(1.0).plus(Ball.of(-alpha))
        return self.add(self.affine(plain, alpha), self.affine(self.activate(x, "relu"), rest))

    def softplus(self, x: Tensor, threshold: float) -> Tensor:
        """PyTorch's softplus, which is z itself beyond a `threshold`, and so jumps there.

        It differs from the row by log(1 + e⁻ᶻ) ≤ e⁻ᶻ.
        """
        if not threshold >= _LEAST_THRESHOLD:
            raise InputError(
                f"a softplus that jumps to z at a threshold of {threshold:g} is not supported; "
                f"raise the threshold to {_LEAST_THRESHOLD:g} or more"
            )
        gap = Interval(2.718) ** -int(min(threshold, 600))
        return self.activate(x, "softplus", mismatch=Mismatch(float(gap.hi), np.inf, threshold))

    def dense(self, x: Tensor, weight: Floats) -> Tensor:
        """Multiply each row of `x` (…, k) by `weight` (m, k), giving (…, m)."""
        if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:] or not weight.size:
            raise InputError(f"weights of shape {weight.T.shape} do not fit a value {x.shape}")
        self.allowance.check([*x.shape[:-1], len(weight)], SIGNAL.itemsize)
        x, stored = self.signal(x), Ball(weight, np.broadcast_to(0.0, weight.shape))
        points = common_point(np.moveaxis(x["point"], -1, 0))
        (rows,) = collapsed([x], x.ndim - 1)
        products = np.empty((*rows.shape[:-1], len(weight)), SIGNAL)
        for index in np.ndindex(rows.shape[:-1]):
            row = rows[index].copy()
            if len(np.unique(row["unit"])) < len(row):  # the weights of a repeated unit would add
                self.is_rewritten = True
                for where, (part,) in () if self.folds else self._parts(row):
                    row[where] = self._make(_copies(part))
            scale, shift = _numbers(row)
            scaled, bias = stored, Ball.of(np.zeros(len(weight)))
            if (scale.middle != 1).any() or scale.radius.any():
                scaled = Ball.of(weight).times(scale)
            if shift.middle.any() or shift.radius.any():
                bias = Ball.of(weight).times(shift).total()
                self._multiplies(shift.middle)
            level = max(self.blocks[k].level for k in np.unique(self._owners(row))) + 1
            products[index] = self._make(Block([Term(row["unit"][None], scaled)], bias, level))
        return at_points(products, points[..., None], (*x.shape[:-1], len(weight)))

    def grouped(self, x: Tensor, weight: Floats) -> Tensor:
        """Multiply each of the g rows of `x` (…, g, k) by its own `weight` (g, m, k): (…, g, m).

        All products form one block, in which each unit lists the k units that it reads.
        """
        x, shape = self.signal(x), (*x.shape[:-1], weight.shape[1])
        (rows,) = collapsed([x], x.ndim - 2)
        if rows.size == x.shape[-1]:
            return self.dense(x, weight[0])
        self.allowance.check(shape, SIGNAL.itemsize)
        self.allowance.check([rows.size, weight.shape[1]], _BYTES_PER_PRODUCT)
        points = common_point(np.moveaxis(x["point"], -1, 0))
        rows, full = rows[..., None, :], (*rows.shape[:-1], *weight.shape[1:])
        is_repeated = (np.diff(np.sort(rows["unit"])) == 0).any()  # then its weights will be added
        self.is_rewritten |= bool(is_repeated)

        def spread(values: Tensor) -> Tensor:
            return np.broadcast_to(values, full).reshape(-1, full[-1])

        scale, shift = _numbers(rows)
        weights = Ball.of(weight)
        scaled, bias = Ball.of(spread(weights.middle)), Ball.of(np.zeros(full[:-1]))
        if not np.isin(scale.middle, (0, 1)).all() or scale.radius.any():
            scaled = Ball(*map(spread, weights.times(scale)))
        elif not scale.middle.all():
            scaled = Ball.of(spread(weights.middle * scale.middle))
        if shift.middle.any() or shift.radius.any():
            bias = weights.times(shift).total()
            self._multiplies(shift.middle)
        level = max(self.blocks[k].level for k in np.unique(self._owners(rows))) + 1
        term = Term(spread(rows["unit"]), scaled)
        units = self._make(Block([term], Ball(*map(np.ravel, bias)), level))
        return at_points(units.reshape(full[:-1]), points[..., None], shape)

    def select(self, x: Tensor, choose: Callable[[Tensor], Tensor]) -> Tensor:
        """Give `choose(x)`, which takes maxima or minima of the elements of `x`.

        If they all come from one activation σ that never falls, then max σ(zᵢ) = σ(max zᵢ), and
        only the winners need that activation.
        """
        blocks = [self.blocks[k] for k in np.unique(self._owners(x))]
        row, scale, shift = ACTIVATIONS[blocks[0].name], *_numbers(x)
        is_shared = all(b.name == row.name != "identity" and not b.mismatch for b in blocks)
        if not is_shared or np.any([scale.middle - 1, scale.radius, *shift]):
            return choose(x)
        slope, *others = np.unique(np.concatenate([np.ravel(block.slope) for block in blocks]))
        if others or not (row.is_rising or (isinstance(row, Hinge) and row.left_slope(slope) >= 0)):
            return choose(x)

        def sums(x: Tensor) -> Tensor:
            z = np.empty_like(x)
            for where, (part,) in self._parts(x):
                linear = Block(part.block.terms, part.block.bias, part.block.level)
                z[where] = self._make(_sums(part._replace(block=linear)))
            return z

        self.is_rewritten = True
        return self.activate(choose(self._each(sums, x)), row.name, slope)

    def network(
        self, outputs: list[Tensor], dtype: np.dtype[Any], run: Callable[[Floats, Runtime], Floats]
    ) -> Network:
        """The network that gives `outputs`, of a model with inputs of `dtype` that `run` runs."""
        units = self._output_units(outputs)
        if not len(units):
            raise InputError("its outputs are empty; export the model again")
        wanted = np.dtype(np.float64) if self.needs_float64 else dtype
        layers, radii = to_layers(self.blocks, units, wanted, self.allowance)
        if radii or self.is_rewritten or layers[0].bias.dtype != dtype:
            return Network(layers, source=Source(layers, radii, run, dtype))
        return Network(layers)

    def at_one_point(self, output: Tensor) -> tuple[Tensor, bool]:
        """An output's elements at any one point, and whether the points lie along its last axis."""
        batch, output = len(self.inputs), self.signal(output)
        if not output.size % batch:
            for is_last in (False, True):
                rows = output.reshape(-1, batch).T if is_last else output.reshape(batch, -1)
                own = (rows["point"] == np.arange(batch)[:, None]) | (rows["point"] < 0)
                if own.all() and len(collapsed([rows], 1)[0]) == 1:
                    return rows[0], is_last
        raise MixedPointsError

    def _output_units(self, outputs: list[Tensor]) -> Ints:
        y = np.concatenate([self.at_one_point(output)[0] for output in outputs])
        for where, (part,) in self._parts(y):
            scale, shift = _numbers(part.signal)
            if np.any([scale.middle - 1, scale.radius, *shift]) or part.block.level == 0:
                y[where] = self._make(_copies(part))
        return np.array(y["unit"])

    def _multiplies(self, shift: Floats | float) -> None:
        """Note that w·(x + shift) has become w·x + w·shift, whose terms may cancel."""
        self.needs_float64 |= bool(np.max(np.abs(shift)) > _MAX_NARROW_SHIFT)

    def check_ordinary(self, sizes: Floats) -> None:
        """Stop folding if the largest of these sizes is far from 1."""
        largest = sizes.max(initial=0.0)
        if self.folds and largest and not 1 / _ORDINARY <= largest <= _ORDINARY:
            raise ExtremeValuesError

    def _each(self, apply: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """Broadcast `operands` and call `apply` on them, flat, once for all points."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        self.allowance.check(shape, 2 * SIGNAL.itemsize)
        full = [np.broadcast_to(operand, shape) for operand in operands]
        signals = [operand["point"] for operand in full if is_signal(operand)]
        points = common_point(np.array(signals)) if signals else np.array(EVERY_POINT)
        distinct = collapsed(full, len(shape))
        flat = [a.ravel() if is_signal(a) else a.ravel().astype(np.float64) for a in distinct]
        if not all(is_signal(a) or np.isfinite(a).all() for a in flat):
            raise InputError("it makes a weight NaN or infinite; check its constants")
        return at_points(apply(*flat).reshape(distinct[0].shape), points, shape)

    def _owners(self, x: Tensor) -> Ints:
        units = x["unit"]
        low = bisect_right(self._starts, units.min(initial=self._starts[-1])) - 1
        high = bisect_right(self._starts, units.max(initial=0))
        return np.searchsorted(self._starts[low:high], np.asarray(units), side="right") + low - 1

    def _parts(self, *signals: Tensor) -> Iterator[tuple[Ints, list[_Part]]]:
        """Split flat signals into groups of positions at which each stays within one block."""
        owners = np.array([self._owners(x) for x in signals])
        order = np.lexsort([signals[0]["unit"], *owners])  # a whole block then shares its weights
        cuts = np.flatnonzero(np.diff(owners[:, order]).any(axis=0)) + 1
        for where in np.split(order, cuts) if len(order) else []:
            pairs = zip(owners[:, where[0]], (x[where] for x in signals), strict=True)
            yield where, [_Part(self.blocks[k], x["unit"] - self._starts[k], x) for k, x in pairs]

    def _make(self, block: Block) -> Tensor:
        self.allowance.spend(block.size(self._held))
        self._held.update(id(term) for term in block.terms)
        start, end = self._starts[-1], self._starts[-1] + len(block.bias.middle)
        if end > len(self._sizes):
            self._sizes = np.resize(self._sizes, 2 * end)
        if block.level:
            self._sizes[start:end] = self._estimate(block)
            self.check_ordinary(self._sizes[start:end])
        signal = np.zeros(end - start, SIGNAL)
        signal["unit"], signal["scale"] = np.arange(start, end), 1
        self.blocks.append(block)
        self._starts.append(end)
        return signal

    def _estimate(self, block: Block) -> Floats:
        """Root mean squares, as if all terms were independent."""
        squares = block.bias.middle**2
        for sources, (weight, _) in block.terms:
            read = np.broadcast_to(self._sizes[sources] ** 2, weight.shape)
            squares = squares + np.einsum("ij,ij,ij->i", weight, weight, read, dtype=np.float64)
        sizes: Floats = np.sqrt(squares)
        if block.coefficients is not None:
            return np.asarray(polyval(sizes, abs(block.coefficients.middle)))
        row = ACTIVATIONS[block.name]
        return row.value(sizes) if isinstance(row, Polynomial) else sizes


class Direct:
    """Stands in for a `Wiring` to run a model on numbers, each step in its operand's own type."""

    folds = is_rewritten = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.product = runtime, runtime.product
        self.allowance = Allowance(2**40)  # reading the model has already bounded its shapes

    def affine(
        self, x: Tensor, scale: Ball | ArrayLike = 1.0, shift: Ball | ArrayLike = 0
    ) -> Tensor:
        factor, offset = (Ball.of(each).middle.astype(x.dtype) for each in (scale, shift))
        return np.asarray(x * factor + offset)

    def activate(self, x: Tensor, activation: str, slope: ArrayLike = 0.0) -> Tensor:
        return self._runtime.activate(ACTIVATIONS[activation], x, np.asarray(slope, x.dtype))

    def elu(self, x: Tensor, alpha: float) -> Tensor:
        plain = self.activate(x, "elu")
        return plain if alpha == 1 else np.where(x > 0, x, self.affine(plain, alpha))

    def softplus(self, x: Tensor, threshold: float) -> Tensor:
        return np.where(x > threshold, x, self.activate(x, "softplus"))

    def normalise(self, x: Tensor, mean: Floats, scale: Ball, shift: Floats) -> Tensor:
        if self._runtime.centres:
            return self.affine(self.affine(x, shift=-mean), scale, shift)
        return self.affine(x, scale, self.affine(-mean.astype(x.dtype), scale, shift))

    def dense(self, x: Tensor, weight: Floats) -> Tensor:
        return self.product(x, weight.T.astype(x.dtype, copy=False))

    def grouped(self, x: Tensor, weight: Floats) -> Tensor:
        return np.stack([self.dense(x[..., g, :], each) for g, each in enumerate(weight)], axis=-2)


def _numbers(x: Tensor) -> tuple[Ball, Ball]:
    """A signal's scale and shift."""
    scale, shift = (Ball(x[name].copy(), x[f"{name}_radius"].copy()) for name in ("scale", "shift"))
    return scale, shift


def _with_numbers(x: Tensor, scale: Ball, shift: Ball) -> Tensor:
    y = x.copy()
    (y["scale"], y["scale_radius"]), (y["shift"], y["shift_radius"]) = scale, shift
    return y


def _sums(part: _Part) -> Block:
    """Units that equal `part`: its own sums, scaled and shifted, unless it is activated."""
    if not part.block.is_linear:
        return _copies(part)
    scale, shift = _numbers(part.signal)
    terms, bias = [term.at(part.rows) for term in part.block.terms], part.block.bias.at(part.rows)
    if (scale.middle != 1).any() or scale.radius.any():
        terms = [Term(t.sources, t.weight.times(scale.at(np.s_[:, None]))) for t in terms]
        bias = bias.times(scale)
    return Block(terms, bias.plus(shift), part.block.level)


def _copies(part: _Part) -> Block:
    """Units that equal `part` by reading it."""
    scale, shift = _numbers(part.signal)
    term = Term(part.signal["unit"][:, None].copy(), scale.at(np.s_[:, None]))
    return Block([term], shift, part.block.level + 1)
