"""Kolmogorov's superposition theorem, constructively and in exact rationals.

    f(x) = Σ_q Φ_q(Σ_p α_p·ψ(s·x_p + q·a)),    q = 0 … 2d, x in the unit cube.

Only the outer functions Φ_q depend on f. With the base γ = 2d + 2, a = 1/(γ(γ − 1)), and
s = 1 − 1/γ keeps every argument of ψ below 1.

At level k, the points whose digits after the k-th start below 0.(γ−2)(γ−2)… form *plateaus*, on
which ψ barely rises. Their products are cubes, which the inner sum maps to disjoint intervals, so
Φ_q can hold a value for each. A coordinate is off the plateaus for at most one q, so a point is in
a cube for at least d + 1 of the 2d + 1 terms. Each term holds 1/(2d + 1) of the residual there.

References
----------
Venturi (2021), Theorem 1.4, and Wu (2024), Theorem 10. The construction is Sprecher's, with
Köppen's inner function, as in Braun and Griebel, "On a constructive proof of Kolmogorov's
superposition theorem". The manual says where it differs from theirs.
"""

import itertools
import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, function_values, real_array
from netwright.errors import InputError, UnreachableError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges

MAX_CUBES = 2_000_000  # at the last level
_Rational: TypeAlias = Fraction | int | float
_Function: TypeAlias = Callable[[Floats], ArrayLike]


def _exponent(dim: int, level: int) -> int:
    """β(k) = 1 + d + … + d^(k−1). The k-th digit of x moves ψ by γ^−β(k)."""
    return sum(dim**power for power in range(level))


class InnerFunction:
    """Köppen's ψ on [0, 1] to `depth` digits. It depends on the dimension, and on no function.

    A last digit i < γ − 1 in place k adds i·γ^−β(k), and the digit γ − 1 takes the mean of its two
    neighbours. Between these points it is constant on each plateau and linear across each gap, so
    it is continuous, never falls, and is within 2^(1−depth)/γ of the limit.

    Attributes
    ----------
    numerators, denominator
        ψ(i/γ^depth) is numerators[i]/denominator.
    """

    def __init__(self, dim: int, depth: int) -> None:
        self.base = base = 2 * dim + 2
        self.depth, self.denominator = depth, 2**depth * base ** _exponent(dim, depth)
        values = [i * self.denominator // base for i in range(base + 1)]
        for level in range(2, depth + 1):
            step, finer = self.denominator // base ** _exponent(dim, level), []
            for value, following in itertools.pairwise(values):
                finer += [value + digit * step for digit in range(base - 1)]
                finer.append((finer[-1] + following) // 2)
            values = [*finer, self.denominator]
        self.numerators = tuple(values)

    def __call__(self, x: _Rational) -> Fraction:
        if not 0 <= (x := _rational(x)) <= 1:
            raise InputError(f"the inner function is defined on [0, 1], not at {float(x):g}")
        index, rest = divmod(x * self.base**self.depth, 1)
        value: Fraction | int = self.numerators[index]
        if (share := rest * (self.base - 1) - (self.base - 2)) > 0:  # of the way across the gap
            value += share * (self.numerators[index + 1] - value)
        return Fraction(value, self.denominator)


class _Cubes:
    """The images of one level's cubes under the inner sum, which are the same for every q.

    They are intervals of one `width`, in units of 1/`denominator`. Each may be widened by `ramp` on
    both sides without meeting the next.
    """

    def __init__(self, inner: InnerFunction, weights: Sequence[Fraction], level: int) -> None:
        base, scale = inner.base, math.lcm(*(weight.denominator for weight in weights))
        stride, self.denominator = base ** (inner.depth - level), scale * inner.denominator
        self.shape = (_cubes_along(base, level),) * len(weights)
        corners = inner.numerators[::stride][: self.shape[0]]
        starts = [0]
        for weight in weights:
            terms = [int(weight * scale) * corner for corner in corners]
            starts = [start + term for start in starts for term in terms]
        self._count = count = len(starts)
        for place, start in enumerate(starts):  # one list then holds the order too
            starts[place] = start * count + place
        starts.sort()
        self._keys = starts
        plateau = inner(Fraction(base - 2, (base - 1) * base**level))
        self.width = int(plateau * sum(weights) * self.denominator)
        self.spacing = min(b // count - a // count for a, b in itertools.pairwise(starts))
        usual = Fraction(self.denominator, base ** _exponent(len(weights), level + 1))
        self.ramp = min(usual, Fraction(self.spacing - self.width, 2))
        if self.ramp <= 0:
            raise UnreachableError(f"the images of the cubes meet at level {level}; use fewer")

    def find(self, y: Fraction) -> tuple[tuple[int, ...], Fraction] | None:
        """The cube whose widened image holds `y`, and the height there: 1 on the image itself."""
        y *= self.denominator
        if not (
            after := bisect_right(self._keys, (math.floor(y + self.ramp) + 1) * self._count - 1)
        ):
            return None
        start, place = divmod(self._keys[after - 1], self._count)
        if (height := 1 - max(start - y, y - start - self.width, 0) / self.ramp) <= 0:
            return None
        return tuple(map(int, np.unravel_index(place, self.shape))), height


def _cubes_along(base: int, level: int) -> int:
    """The grid points in [0, s], and as many more as the largest shift passes."""
    return int((base - 1) * base ** (level - 1)) + 1 + (base - 2) * _carry(base, level)


def _carry(base: int, level: int) -> int:
    """The whole steps of this level's grid in a = 0.0111…"""
    return int(base ** (level - 1) - 1) // (base - 1)


class Superposition:
    """Σ_q outer(q, inner_sum(q, x)), for q = 0 … 2·dim. Nothing about its error is proved.

    Attributes
    ----------
    inner
        The inner function ψ.
    weights, scale, shift
        The inner sum of term q is Σ weights[p]·ψ(scale·x[p] + q·shift).
    spacings
        For each level, the least distance between the images of two cubes' corners.
    """

    def __init__(self, function: _Function, dim: int, levels: int) -> None:
        self.dim, self.levels, self.terms = dim, levels, 2 * dim + 1
        self.inner = InnerFunction(dim, levels + 1)
        base, exponents = self.inner.base, [_exponent(dim, k + 1) for k in range(levels + 1)]
        self.weights = (
            Fraction(1),
            *(
                sum((Fraction(1, base ** (p * e)) for e in exponents), Fraction())
                for p in range(1, dim)
            ),
        )
        self.scale, self.shift = Fraction(base - 1, base), Fraction(1, base * (base - 1))
        self._function, side = function, (base - 1) * base ** (levels - 1)
        grid = np.indices((side + 1,) * dim)
        self._values = _values(function, grid.reshape(dim, -1).T / side).reshape(grid.shape[1:])
        self._cubes = [_Cubes(self.inner, self.weights, k + 1) for k in range(levels)]
        self.spacings = tuple(Fraction(each.spacing, each.denominator) for each in self._cubes)
        self._residuals: dict[tuple[int, tuple[int, ...]], Fraction] = {}

    def __repr__(self) -> str:
        return (
            f"<Superposition of {self.terms} terms in {self.dim} variables, {self.levels} levels>"
        )

    def __call__(self, points: ArrayLike) -> Floats:
        """Values (n,) at `points` (n, dim), worked out exactly and rounded once."""
        array = real_array(points, "`points`")
        if array.ndim != 2:
            raise InputError(f"`points` must have shape (n, {self.dim}), not {array.shape}")
        return np.array([float(self.exact(point)) for point in array.tolist()])

    def exact(self, point: Sequence[_Rational]) -> Fraction:
        """The value at one point."""
        return sum(self._by_level(point, self.levels), Fraction())

    def inner_sum(self, term: int, point: Sequence[_Rational]) -> Fraction:
        """The argument of outer function number `term`."""
        shift, point = self._term(term) * self.shift, [_rational(x) for x in point]
        if len(point) != self.dim or not all(0 <= x <= 1 for x in point):
            given = ", ".join(f"{float(x):g}" for x in point[:6])
            raise InputError(f"a point must have {self.dim} coordinates in [0, 1], not ({given})")
        parts = (
            w * self.inner(self.scale * x + shift) for w, x in zip(self.weights, point, strict=True)
        )
        return sum(parts, Fraction())

    def outer(self, term: int, y: _Rational) -> Fraction:
        """Φ_q(y), which is continuous and piecewise linear."""
        term, y = self._term(term), _rational(y)
        return sum((self._piece(k + 1, term, y) for k in range(self.levels)), Fraction())

    def errors(self, samples: int = 1000, seed: int = 0) -> tuple[Floats, Floats]:
        """Estimates from random points: the RMS and the largest error after 0 … `levels` levels."""
        random = np.random.default_rng(whole_number(seed, "`seed`"))
        points = random.random((whole_number(samples, "`samples`", 1, 100_000), self.dim))
        sums = np.array([[0, *self._by_level(x, self.levels)] for x in points.tolist()], float)
        errors = abs(_values(self._function, points)[:, None] - sums.cumsum(axis=1))
        return np.hypot.reduce(errors, axis=0) / len(points) ** 0.5, errors.max(axis=0)

    def _term(self, term: int) -> int:
        return whole_number(term, "the term", 0, self.terms - 1)

    def _by_level(self, point: Sequence[_Rational], levels: int) -> list[Fraction]:
        """What each of the first `levels` adds to the value."""
        sums = [self.inner_sum(term, point) for term in range(self.terms)] if levels else []
        return [
            sum((self._piece(k + 1, term, y) for term, y in enumerate(sums)), Fraction())
            for k in range(levels)
        ]

    def _piece(self, level: int, term: int, y: Fraction) -> Fraction:
        """What `level` adds to Φ_q(y): a share of the residual at the grid point in y's cube."""
        if (found := self._cubes[level - 1].find(y)) is None:
            return Fraction()
        base = self.inner.base
        node = tuple(index - term * _carry(base, level) for index in found[0])
        side = (base - 1) * base ** (level - 1)
        if not all(0 <= index <= side for index in node):  # this term's cube is outside the domain
            return Fraction()
        if (level, node) not in self._residuals:  # only those that are asked for are worked out
            value = self._values[tuple(index * base ** (self.levels - level) for index in node)]
            before = self._by_level([Fraction(index, side) for index in node], level - 1)
            self._residuals[level, node] = Fraction(value) - sum(before)
        return found[1] * self._residuals[level, node] / self.terms


def superposition(function: str | _Function, dim: int, levels: int) -> Superposition:
    """Write `function` on [0, 1]^dim as 2·dim + 1 functions of sums of one inner function.

    `function` is a formula in x1 … x`dim`, or a callable from points (n, dim) to values (n,). Its
    values on a grid are taken as exact. Each of the `levels` adds to the outer functions what the
    earlier ones left, on a grid that is 2·dim + 2 times finer.

    Raises
    ------
    InputError
        If an argument is malformed, or the function is not finite on the cube.
    UnreachableError
        Past two million cubes: 4 levels in 2 dimensions, 2 in 3, and 1 in 4 or 5.
    """
    dim, levels = whole_number(dim, "the dimension", 2), whole_number(levels, "`levels`", 1)
    most = 0
    while dim < 20 and _cubes_along(2 * dim + 2, most + 1) ** dim <= MAX_CUBES:
        most += 1
    if levels > most:
        remedy = f"ask for at most {most}" if most else "use at most 5 dimensions"
        raise UnreachableError(
            f"level {most + 1} in {dim:,} dimensions has more than {MAX_CUBES:,} cubes, which is "
            f"the limit; {remedy}, or use `kan.compile` for a practical network"
        )
    if isinstance(function, str):
        function = _of_formula(function, dim)
    elif not callable(function):
        kind = type(function).__name__
        raise InputError(f"the function must be a formula or a callable, not {kind}")
    return Superposition(function, dim, levels)


def _of_formula(text: str, dim: int) -> _Function:
    box = {f"x{k + 1}": (0.0, 1.0) for k in range(dim)}
    formula = Formula.parse(text, box)
    check_defined(formula, Ranges(box))

    def evaluate(points: Floats) -> Floats:
        columns = dict(zip(map(variable, box), points.T, strict=True))
        return np.broadcast_to(sample(formula.root, columns), len(points))

    return evaluate


def _values(function: _Function, points: Floats) -> Floats:
    values = function_values(function(points.copy()), len(points))
    if not (is_usable := abs(values) < 1e300).all():
        point = points[is_usable.argmin()].tolist()
        raise InputError(f"the function must be finite on the unit cube, but is not at {point}")
    return values


def _rational(x: _Rational) -> Fraction:
    try:
        return Fraction(x.item() if isinstance(x, np.generic) else x)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"a finite number is needed, not {x!r:.40}") from None
