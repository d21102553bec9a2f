"""Back-substitution with optimised slopes and multipliers, for many linear functions at once.

Each relaxed unit has three valid lines above it and three below, and a number α in [-1, 1] mixes
the middle one with one of the others. A split, sign·(z - cut) ≥ 0, is added to the function with a
multiplier β ≥ 0. Any α and β give an upper bound where the splits hold, so they are sought by Adam
in float32, which is not trusted. `Relaxation.prove` then substitutes once more in float64.

Its rounding is bounded as in `substitution`. Every coefficient and every term of the bound is a sum
of at most n products, so the total error is at most `dot_error(n)` times the sum, over all of those
products, of their size times the size of the value that they multiply.

Arrays here have a row for each unit and a column for each function, which suits sparse products.
"""

from collections.abc import Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import FLOOR, dot_error, finite_or_inf, quiet
from netwright.verify.bounds.relaxation import RelaxedLayer, compressed

BLOCK = 400_000  # coefficients of one layer that are held at a time

_FAR = 1e30  # a range beyond this would overflow float32
_RATE, _MULTIPLIER_RATE, _DECAY = 0.6, 0.25, 0.9  # Adam's first steps, and their fall


class Ranges:
    """A growing table of ranges of units, each with its lines.

    Attributes
    ----------
    unit, lo, hi
        The relaxed unit's number, and bounds on its sum.
    sign, cut
        The split that made the range; a sign of 0 for a unit's first one.
    lines
        For (slope, offset, change of slope, change of offset), range, side and sign of α: the line
        is (slope + |α|·change of slope)·z + offset + |α|·change of offset. Side 1 is above.
    size
        Bounds every term of every line on the range.
    point, value
        Where it is to be split, and roughly the activation there.
    height
        The distance between its middle lines; 0 if a split would gain nothing.
    children
        The number of its lower half, or 0 until that is made.
    """

    def __init__(self) -> None:
        self.count = 0
        self._numbers, self.lines = np.zeros((8, 0)), np.zeros((4, 0, 2, 2))
        self.rough = self.lines.astype(np.float32)
        self.unit, self.children = np.zeros(0, np.intp), np.zeros(0, np.intp)
        self._name()

    def _name(self) -> None:
        self.lo, self.hi, self.sign, self.cut, self.size, self.point, self.value, self.height = (
            self._numbers
        )

    @quiet
    def add(self, layer: RelaxedLayer, units: Ints, z: Interval, sign: Any, cut: Any) -> Ints:
        """Append a range `z` for each unit of `layer`, whose numbers are `units`."""
        new = np.arange(self.count, end := self.count + len(units))
        if end > len(self.unit):
            more = (0, 2 * end - len(self.unit))
            self._numbers = np.pad(self._numbers, [(0, 0), more])
            self.lines = np.pad(self.lines, [(0, 0), more, (0, 0), (0, 0)])
            self.rough = self.lines.astype(np.float32)
            self.unit, self.children = np.pad(self.unit, more), np.pad(self.children, more)
            self._name()
        low_slope, low, high_slope, high = layer.three_lines(z)
        both = np.array([[low_slope, high_slope], [low, high]]).transpose(0, 3, 1, 2)
        middle = np.repeat(both[..., 1:2], 2, axis=-1)
        self.lines[:, new] = np.concatenate([middle, both[..., ::2] - middle])
        self.rough[:, new] = self.lines[:, new]
        slope, offset = abs(both).max(axis=(2, 3))
        margin = (z.hi - z.lo) / 5 * layer.smooth
        point = np.where((z.lo + margin < 0) & (z.hi - margin > 0), 0.0, z.middle)
        height = np.where((z.lo < point) & (point < z.hi), high[1] - low[1], 0.0)
        size = 3 * (slope * z.magnitude + offset) + FLOOR
        columns = z.lo, z.hi, sign, cut, size, point, layer.sample(point), height
        self._numbers[:, new], self.unit[new] = np.broadcast_arrays(*columns), units
        self.count = end
        return new


class Stage(NamedTuple):
    """A layer without the units that are always 0. Its `relaxed` units come first, and the others
    pass their sums on unchanged."""

    matrix: Any
    transposed: Any
    bias: Floats

    @staticmethod
    def of(weight: Any, bias: Floats, dtype: type[Any]) -> "Stage":
        matrix = weight.astype(dtype)
        transposed = matrix.T if isinstance(matrix, np.ndarray) else matrix.T.tocsr()
        return Stage(matrix, transposed, bias.astype(dtype))


class Functions(NamedTuple):
    """Column b is the least, over i, of values[i, :, b]·y + inputs[i, :, b]·x + constants[i, b].

    y is the output of the last stage.
    """

    values: Floats
    inputs: Floats | None
    constants: Floats


class Choice(NamedTuple):
    """For each column: the `ranges` and α of its relaxed units, its `splits` with their β, and the
    weights of its terms. A column of few splits is filled up with range 0, which is none."""

    ranges: Ints
    alpha: Floats
    splits: Ints
    beta: Floats
    weights: Floats


class Pass(NamedTuple):
    """A substitution: its bound, and the coefficients of the inputs, of each stage's sums and of
    the relaxed activations. Those were replaced by the lines at `places`."""

    bound: Floats
    inputs: Floats
    sums: list[Floats]
    activations: Floats
    places: Ints
    slopes: Floats
    offsets: Floats


class Relaxation:
    """The first layers of a network on a box, with bounds on their units.

    Attributes
    ----------
    entering
        For each of those layers, proved bounds on all its sums.
    kept, values
        The units of the last one that are not always 0, in the stage's order; bounds on all.
    parts
        For each stage, its relaxed units as a layer, and their place among all relaxed units.
    """

    def __init__(self, box: Interval) -> None:
        self.box = self.values = box
        self.entering: list[Interval] = []
        self.kept: Ints = np.arange(len(box.lo))
        self.parts: list[tuple[RelaxedLayer, slice]] = []
        self.exact: list[Stage] = []
        self.rough: list[Stage] = []
        self.ranges, self.alpha = Ranges(), np.zeros(0, np.float32)
        self._sizes: list[Floats] = []
        self._terms, self._exposed = len(box.lo), 1 + float(box.magnitude.sum())

    @property
    def widest(self) -> int:
        return max([len(self.box.lo), *(len(stage.bias) for stage in self.exact)])

    def build(
        self, layers: Sequence[RelaxedLayer], steps: int, known: Sequence[Interval] = ()
    ) -> Iterator[None]:
        """Append the layers, optimising each bound for some `steps`, and pause now and then.

        It stops short at a layer whose range is too large.
        """
        for index, layer in enumerate(layers):
            weight = compressed(layer.matrix[:, self.kept])
            z = image(self.values[self.kept], weight, layer.bias)
            z = z.meet(known[index]) if known else z
            wanted = np.flatnonzero((layer.switching(z) | layer.smooth) & (index > 0))
            block = max(BLOCK // self.widest // 2, 1)
            for start in range(0, len(wanted), block):
                part = wanted[start : start + block]
                rows, bias = weight[part].T, layer.bias[part]
                rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
                both = np.ascontiguousarray(np.hstack([rows, -rows]))
                functions = Functions(both[None], None, np.r_[bias, -bias][None])
                choice = self.optimise(functions, self.start(2 * len(part), 1), steps)
                hi, minus_lo = self.prove(functions, choice)[0].reshape(2, -1)
                z.lo[part], z.hi[part] = np.fmax(z.lo[part], -minus_lo), np.fmin(z.hi[part], hi)
                yield
            if not (z.magnitude < _FAR).all():
                return
            self._append(layer, weight, z)

    @quiet
    def _append(self, layer: RelaxedLayer, weight: Any, z: Interval) -> None:
        is_plain = layer.hinged & ((z.lo >= 0) | (layer.slopes == 1))
        is_dead = ~is_plain & (layer.slopes == 0) & (z.hi <= 0)
        relaxed = np.flatnonzero(~is_plain & ~is_dead)
        kept = np.concatenate([relaxed, np.flatnonzero(is_plain)])
        weight, bias = weight[kept], layer.bias[kept]
        self.exact.append(Stage.of(weight, bias, np.float64))
        self.rough.append(Stage.of(weight, bias, np.float32))
        self._sizes.append(abs(weight) @ self.values[self.kept].magnitude + abs(bias) + FLOOR)
        own, first = layer.of_units(relaxed), len(self.alpha)
        self.parts.append((own, slice(first, first + len(relaxed))))
        self.ranges.add(own, first + np.arange(len(relaxed)), z[relaxed], 0.0, 0.0)
        # A hinge starts from its longer piece.
        longer = np.where(z.hi > -z.lo, 1, -1)[relaxed] * own.hinged
        self.alpha = np.append(self.alpha, longer.astype(np.float32))
        self.entering.append(z)
        self.kept, self.values = kept, layer.activate(z[None])[0]
        self._terms += 2 * len(kept) + 8
        self._exposed += float((z.magnitude + self.values.magnitude).sum() + self._sizes[-1].sum())

    def start(self, columns: int, terms: int) -> Choice:
        """The whole box, with the usual slopes."""
        alpha = np.tile(self.alpha[:, None], columns)
        ranges = np.tile(np.arange(len(alpha))[:, None], columns)
        none = np.zeros((0, columns), np.intp)
        weights = np.full((terms, columns), 1 / terms, np.float32)
        return Choice(ranges, alpha, none, none.astype(np.float32), weights)

    def halves(self, whole: Ints) -> Ints:
        """For each range, the number of its lower half. That of the upper half is the next."""
        table = self.ranges
        new = np.unique(whole[table.children[whole] == 0])
        for layer, span in self.parts:
            if len(own := new[(span.start <= table.unit[new]) & (table.unit[new] < span.stop)]):
                units, point = np.repeat(table.unit[own], 2), table.point[own]
                lo = np.column_stack([table.lo[own], point]).ravel()
                hi = np.column_stack([point, table.hi[own]]).ravel()
                signs, cuts = np.tile([-1.0, 1.0], len(own)), np.repeat(point, 2)
                twice = layer.of_units(units - span.start)
                made = table.add(twice, units, Interval(lo, hi), signs, cuts)
                table.children[own] = made[::2]
        return table.children[whole]

    @quiet
    def substitute(self, functions: Functions, choice: Choice, is_exact: bool = False) -> Pass:
        """In float32 unless it `is_exact`. The bound leaves out its own rounding."""
        table, columns, dtype = self.ranges, choice.weights.shape[1], choice.weights.dtype
        lines = (table.lines if is_exact else table.rough).reshape(4, -1)
        rows = np.einsum("ijb,ib->jb", functions.values, choice.weights)
        bound = np.einsum("ib,ib->b", functions.constants, choice.weights)
        places, share = 4 * choice.ranges + (choice.alpha > 0), abs(choice.alpha)
        activations, slopes, offsets, pushes = np.zeros((4, *places.shape), dtype)
        if len(choice.splits):
            signed = choice.beta * table.sign[choice.splits].astype(dtype)
            flat = table.unit[choice.splits] * columns + np.arange(columns)
            np.add.at(pushes.ravel(), flat.ravel(), signed.ravel())
            bound -= (signed * table.cut[choice.splits]).sum(axis=0)
        sums = []
        stages = self.exact if is_exact else self.rough
        for stage, (_, span) in zip(stages[::-1], self.parts[::-1], strict=True):
            own, at = rows[: span.stop - span.start], places[span]
            activations[span] = own
            at += 2 * (own > 0)
            slopes[span] = lines[0].take(at) + share[span] * lines[2].take(at)
            offsets[span] = lines[1].take(at) + share[span] * lines[3].take(at)
            own *= slopes[span]
            own += pushes[span]
            bound += stage.bias @ rows
            sums.append(rows)
            rows = stage.transposed @ rows
        if functions.inputs is not None:
            rows += np.einsum("ijb,ib->jb", functions.inputs, choice.weights)
        centre, radius = self._centred(dtype)
        bound += np.einsum("jb,jb->b", activations, offsets) + centre @ rows + radius @ abs(rows)
        return Pass(bound, rows, sums[::-1], activations, places, slopes, offsets)

    def _centred(self, dtype: Any) -> tuple[Floats, Floats]:
        centre = self.box.middle
        radius = np.maximum(centre - self.box.lo, self.box.hi - centre)
        return centre.astype(dtype), radius.astype(dtype)

    @quiet
    def prove(self, functions: Functions, choice: Choice) -> tuple[Floats, Pass]:
        """Upper bounds on the functions where their splits hold, whatever α, β and the weights."""
        alpha, beta, weights = (
            np.nan_to_num(a.astype(np.float64)) for a in (choice.alpha, choice.beta, choice.weights)
        )
        beta, weights = beta.clip(0.0, _FAR), weights.clip(FLOOR, 1.0)
        weights /= weights.sum(axis=0)
        choice = choice._replace(alpha=alpha.clip(-1.0, 1.0), beta=beta, weights=weights)
        found = self.substitute(functions, choice, is_exact=True)
        table, reach = self.ranges, self.box.magnitude
        terms = abs(functions.constants) + self.values[self.kept].magnitude @ abs(functions.values)
        if functions.inputs is not None:
            terms += reach @ abs(functions.inputs)
        ends = np.maximum(abs(table.lo[choice.splits]), abs(table.hi[choice.splits]))
        mass = (terms * weights).sum(axis=0) + 3 * reach @ abs(found.inputs)
        mass += sum(size @ abs(rows) for size, rows in zip(self._sizes, found.sums, strict=True))
        mass += (abs(found.activations) * table.size[choice.ranges]).sum(axis=0)
        mass += 2 * (beta * ends).sum(axis=0)
        count = self._terms + 2 * len(beta) + 2 * len(weights)
        # A product that underflows is then multiplied by a value, or by a coefficient.
        floor = FLOOR * (self._exposed + abs(found.activations).sum(axis=0))
        return finite_or_inf(found.bound + (dot_error(count) * mass + floor)), found

    def corner(self, found: Pass) -> Floats:
        """The inputs at which the substituted functions are greatest."""
        centre, radius = self._centred(found.inputs.dtype)
        return np.asarray(centre[:, None] + np.copysign(radius[:, None], found.inputs))

    @quiet
    def optimise(
        self, functions: Functions, choice: Choice, steps: int, deadline: float = np.inf
    ) -> Choice:
        """The best of some steps of Adam from `choice`."""
        if not steps:
            return choice
        functions = narrowed(functions)
        now = [choice.alpha.copy(), choice.beta.copy(), choice.weights.copy()]
        best, least = [each.copy() for each in now], np.full(choice.weights.shape[1], np.inf)
        means, squares = ([np.zeros_like(each) for each in now] for _ in range(2))
        rates: list[Any] = []
        for step in range(steps + 1):
            choice = choice._replace(alpha=now[0], beta=now[1], weights=now[2])
            found = self.substitute(functions, choice)
            is_better, least = found.bound < least, np.fmin(least, found.bound)
            for kept, each in zip(best, now, strict=True):
                np.copyto(kept, each, where=is_better)
            if step == steps or monotonic() > deadline:
                break
            rates = rates or [_RATE, _MULTIPLIER_RATE * self._scales(choice, found), _RATE / 4]
            for k, gradient in enumerate(self._gradients(functions, choice, found)):
                means[k] += 0.5 * (gradient - means[k])
                squares[k] += (gradient * gradient - squares[k]) / (step + 1)
                now[k] -= rates[k] * _DECAY**step * means[k] / np.sqrt(squares[k] + 1e-37)
            np.clip(now[0], -1, 1, out=now[0])
            np.maximum(now[1], 0, out=now[1])
            now[2] = np.maximum(now[2], 1e-30)
            now[2] /= now[2].sum(axis=0)
        return choice._replace(alpha=best[0], beta=best[1], weights=best[2])

    def _scales(self, choice: Choice, found: Pass) -> Floats:
        """The likely size of each β, which is that of the coefficients in its layer."""
        sizes = abs(found.activations)
        for _, span in self.parts:
            if span.stop > span.start:
                sizes[span] += sizes[span].mean(axis=0)
        return np.take_along_axis(sizes, self.ranges.unit[choice.splits], axis=0) + choice.beta

    def _gradients(self, functions: Functions, choice: Choice, found: Pass) -> list[Floats]:
        """Of the bound in α, β and the weights, from the lines' values at the best corner."""
        table, sums = self.ranges, np.empty_like(found.slopes)
        values = corner = self.corner(found)
        for stage, (_, span) in zip(self.rough, self.parts, strict=True):
            values = stage.matrix @ values
            values += stage.bias[:, None]
            sums[span] = own = values[: span.stop - span.start]
            own *= found.slopes[span]
            own += found.offsets[span]
        lines = table.rough.reshape(4, -1)
        by_alpha = lines[2].take(found.places) * sums + lines[3].take(found.places)
        by_alpha *= np.where(choice.alpha > 0, found.activations, -found.activations)
        at_splits = np.take_along_axis(sums, table.unit[choice.splits], axis=0)
        by_beta = table.sign[choice.splits] * (at_splits - table.cut[choice.splits])
        terms = terms_at(functions, corner, values)
        return [by_alpha, by_beta, terms - (terms * choice.weights).sum(axis=0)]


def narrowed(functions: Functions) -> Functions:
    """In float32."""
    values, inputs, constants = functions
    inputs = None if inputs is None else inputs.astype(np.float32)
    return Functions(values.astype(np.float32), inputs, constants.astype(np.float32))


def terms_at(functions: Functions, inputs: Floats, values: Floats) -> Floats:
    """Each term of each function, at that column's inputs and last values."""
    terms: Floats = functions.constants + np.einsum("ijb,jb->ib", functions.values, values)
    if functions.inputs is not None:
        terms += np.einsum("ijb,jb->ib", functions.inputs, inputs)
    return terms
