"""Read the Fourier transform of a formula off its graph.

Rules cover sums, products, waves, Gaussians and their mixtures. Any other smooth function of one
affine form is extended beyond the cube to a short Fourier series.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, add, call, multiply, walk
from netwright.formula.parser import Formula, deep_recursion
from netwright.separation.sampling import measures
from netwright.separation.sampling.measures import Atoms, Measure

_MAX_POWER = 64
_SLOW = 2.0**-40  # a linear term z is the limit of sin(εz)/ε


class NoTransformError(InputError):
    """A formula has a part whose Fourier transform is not known."""


class _UnknownError(Exception):
    """Carries the node that no rule reads."""


def transform(formula: Formula, variables: Sequence[Expr], *, free_slope: bool) -> Measure:
    """A measure whose function equals the formula on the cube of `variables`.

    With `free_slope`, linear terms are waves of great height and next to no curvature.
    """
    reader, root = _Reader(variables), formula.root
    try:
        with deep_recursion(), np.errstate(all="ignore"):
            measure = reader.whole(root) if free_slope else reader.read(root, extend=True)
            finite = bool(np.isfinite(measure.moments).all())
    except OverflowError:
        finite = False
    except _UnknownError as failure:
        node = failure.args[0]  # or, if the rules made it, the smallest part that holds its pieces
        written = [n for n in walk([root]) if n in formula.spans]
        holders = (n for n in written if n is not node.args[0] and node.args[0] in walk([n]))
        part = formula.quote(node if node in formula.spans else next(holders, root))
        raise NoTransformError(
            f"no Fourier transform is known for {part}; known are sums and products of "
            "exp(-quadratic), (1 + quadratic)^-p and smooth functions of one affine form"
        ) from None
    if not finite:
        raise NoTransformError("Barron's constants of the formula overflow; scale it down")
    return measure


class _Reader:
    def __init__(self, variables: Sequence[Expr]) -> None:
        self._forms, self._count = Forms(variables), len(variables)
        self._known: dict[Expr, Measure] = {}

    def whole(self, root: Expr) -> Measure:
        """As `read`, but linear terms that multiply nothing cost no curvature."""
        terms = root.terms if root.op == "add" else [(root, Fraction(1))]
        linear = [term for term in terms if self._forms.degree(term[0]) == 1]
        if not linear:
            return self.read(root, extend=True)
        form = self._forms.affine(add(linear))
        length = abs(form[1:]).sum() or 1.0
        line = self._wave(np.r_[-np.pi / 2, _SLOW * form[1:] / length])
        rest = self.read(add(term for term in terms if term not in linear), extend=True)
        return measures.total([(line, length / _SLOW), (self._constant(form[0]), 1), (rest, 1)])

    def read(self, node: Expr, *, extend: bool) -> Measure:
        """The transform on the whole space if there is one; else, if allowed, of an extension."""
        if not node.variables:
            return self._constant(value_of(node))
        if not extend:
            return self._by_rule(node, extend=False)
        if node not in self._known:
            direction = self._forms.direction(node)
            try:
                self._known[node] = self._by_rule(node, extend=direction is None)
            except _UnknownError:
                if direction is None:
                    raise
                self._known[node] = self._extended(node, direction)
        return self._known[node]

    def _extended(self, node: Expr, direction: Floats) -> Measure:
        series = fourier_extension(self._forms.along(node, direction, PLACES))
        if series is None:
            return self._by_rule(node, extend=True)  # its parts may be smoother, or name the cause
        return Atoms(np.outer(series[0], direction), series[1])

    def _by_rule(self, node: Expr, *, extend: bool) -> Measure:
        if node.op == "add":
            return measures.total([(self.read(a, extend=extend), float(c)) for a, c in node.terms])
        if node.op == "mul":
            return self._product(node, extend)
        if (phase := node.operator.phase) is not None and self._forms.degree(node.args[0]) == 1:
            form = self._forms.affine(node.args[0])
            form[0] -= np.pi * float(phase)
            return self._wave(form)
        if measure := self._by_row(node, Fraction(1), extend):
            return measure
        raise _UnknownError(node)

    def _by_row(self, base: Expr, power: Fraction, extend: bool) -> Measure | None:
        rule = _RULES.get(base.op)
        return rule.transform(self, base.args[0], power, extend) if rule else None

    def _product(self, node: Expr, extend: bool) -> Measure:
        if len(node.args) == 1:
            return self._power(node, *node.terms[0], extend)
        bells = [(a, p) for a, p in node.terms if a.op in _RULES and _RULES[a.op].is_exponential]
        joined = add((a.args[0], p) for a, p in bells)
        if len(bells) > 1 and self._forms.bowl(joined, -1):
            factors = [call("exp", joined), *(multiply([t]) for t in node.terms if t not in bells)]
        else:
            factors = [multiply([term]) for term in node.terms]
        return measures.product([self.read(factor, extend=extend) for factor in factors])

    def _power(self, node: Expr, base: Expr, power: Fraction, extend: bool) -> Measure:
        if measure := self._by_row(base, power, extend):
            return measure
        if base.op == "mul" and (power.denominator == 1 or self._is_root(base)):
            return self.read(multiply((a, p * power) for a, p in base.terms), extend=extend)
        for sign in (1, -1) if power.denominator == 1 else (1,):
            if power < 0 and (bowl := self._forms.bowl(base, sign)) and bowl[2] > 0:
                root = np.sqrt(bowl[2])
                part = _gaussian(bowl[0] / root, bowl[1] / root, float(-power))
                return measures.total([(part, (sign * bowl[2]) ** float(power))])
        if power.denominator == 1 and 0 < power <= _MAX_POWER:
            return measures.product([self.read(base, extend=extend)] * int(power))
        raise _UnknownError(node)

    def exponential(self, argument: Expr, power: Fraction, extend: bool) -> Measure | None:
        """A Gaussian; or else, on the cube, a factor for each term of the exponent."""
        exponent = add([(argument, power)])
        if bowl := self._forms.bowl(exponent, -1):
            return measures.total([(_gaussian(*bowl[:2]), np.exp(-bowl[2]))])
        if not extend or len(terms := _terms(exponent)) < 2:
            return None
        return measures.product([self.read(call("exp", add([t])), extend=True) for t in terms])

    def hyperbolic_cosine(self, argument: Expr, power: Fraction, _: bool) -> Measure | None:
        """A whole power of the hyperbolic secant of an affine form."""
        is_whole = power.denominator == 1 and 0 < -power <= _MAX_POWER
        if not is_whole or self._forms.degree(argument) != 1:
            return None
        form = self._forms.affine(argument)
        return measures.product([measures.secant(form[1:], form[0])] * int(-power))

    @staticmethod
    def _is_root(node: Expr) -> bool:
        return len(node.args) == 1 and node.numbers[0].denominator > 1

    def _constant(self, value: float) -> Atoms:
        return Atoms(np.zeros((1, self._count)), np.array([value], complex))

    @staticmethod
    def _wave(form: Floats) -> Atoms:
        """The cosine of an affine form."""
        return Atoms(np.outer([1, -1], form[1:]), np.exp(1j * form[0] * np.array([1, -1])) / 2)


class _Rule(NamedTuple):
    """For a function f, `transform(reader, u, p, extend)` reads f(u)^p, or gives None.

    Factors of a product whose rule `is_exponential` may be joined by adding their arguments.
    """

    transform: Callable[[_Reader, Expr, Fraction, bool], Measure | None]
    is_exponential: bool = False


# By the name of the operator. A sinusoid needs no row, since its operator gives its phase.
_RULES = {
    "exp": _Rule(_Reader.exponential, is_exponential=True),
    "cosh": _Rule(_Reader.hyperbolic_cosine),
}


def _gaussian(matrix: Floats, shift: Floats, power: float | None = None) -> Measure:
    columns = np.flatnonzero(matrix.any(0))
    return measures.gaussian(columns, matrix[:, columns], shift, power)


def _terms(node: Expr, factor: Fraction = Fraction(1)) -> list[tuple[Expr, Fraction]]:
    """The terms of a sum, through nested sums."""
    if node.op != "add":
        return [(node, factor)]
    return [term for arg, c in node.terms for term in _terms(arg, factor * c)]


# Affine forms, quadratic forms and ridge functions in a formula's graph.

_FLAT = 1e-13  # relative size below which a curvature or an angle is rounding


def value_of(node: Expr) -> float:
    """The value of a node without variables."""
    return float(sample(node, {}))


class Forms:
    """Reads nodes as polynomials in `variables`. An affine form is (constant, slopes…)."""

    def __init__(self, variables: Sequence[Expr]) -> None:
        self._place = {node: index for index, node in enumerate(variables, start=1)}
        self._degrees: dict[Expr, float] = {}

    def degree(self, root: Expr) -> float:
        """The degree as written; infinite for what is no polynomial."""
        known = self._degrees
        for node in walk([root], known):
            if not node.variables or node.op == "var":
                known[node] = len(node.variables)
            elif node.op == "add":
                known[node] = max(known[arg] for arg in node.args)
            elif node.op == "mul":
                powers = [(arg, p) for arg, p in node.terms if arg.variables]
                whole = all(p.denominator == 1 and 0 < p < 100 for _, p in powers)
                known[node] = sum(known[arg] * int(p) for arg, p in powers) if whole else np.inf
            else:
                known[node] = np.inf
        return known[root]

    def affine(self, node: Expr) -> Floats:
        """A node of degree 0 or 1."""
        form = np.zeros(len(self._place) + 1)
        if not node.variables:
            form[0] = value_of(node)
        elif node.op == "var":
            form[self._place[node]] = 1
        elif node.op == "add":
            for arg, factor in node.terms:
                form += float(factor) * self.affine(arg)
        else:
            scale, (factor_node,) = _factors(node)
            form += scale * self.affine(factor_node)
        return form

    def _products(self, node: Expr, scale: float) -> list[tuple[Floats, Floats]]:
        """A node of degree 2 or less, as a sum of products of two affine forms."""
        if self.degree(node) <= 1:
            return [(scale * self.affine(node), np.eye(1, len(self._place) + 1)[0])]
        if node.op == "add":
            return [pair for a, c in node.terms for pair in self._products(a, scale * float(c))]
        inner, factors = _factors(node)
        if len(factors) == 1:
            return self._products(factors[0], scale * inner)
        return [(scale * inner * self.affine(factors[0]), self.affine(factors[1]))]

    def bowl(self, node: Expr, sign: int) -> tuple[Floats, Floats, float] | None:
        """(A, shift, least) with sign · node = ‖Ax + shift‖²/2 + least, if there are such."""
        if self.degree(node) != 2:
            return None
        left, right = (np.array(side) for side in zip(*self._products(node, sign), strict=True))
        used = np.flatnonzero(left[:, 1:].any(0) | right[:, 1:].any(0))
        half = left[:, np.r_[0, used + 1]].T @ right[:, np.r_[0, used + 1]]
        form = half + half.T
        if not np.isfinite(form).all() or not form[1:, 1:].any():
            return None
        curvatures, axes = np.linalg.eigh(form[1:, 1:])
        kept, along = curvatures > _FLAT * abs(curvatures).max(), axes.T @ form[0, 1:]
        if curvatures[0] < -_FLAT * curvatures[-1] or not kept.any():
            return None
        if abs(along[~kept]).sum() > 1e3 * _FLAT * abs(along).sum():
            return None
        roots = np.sqrt(curvatures[kept])
        matrix, shift = np.zeros((len(roots), len(self._place))), along[kept] / roots
        matrix[:, used] = roots[:, None] * axes.T[kept]
        return matrix, shift, float(form[0, 0] - shift @ shift) / 2

    def direction(self, root: Expr) -> Floats | None:
        """A vector w with ‖w‖₁ = 1, if the node is a function of w·x alone."""
        found, seen, stack = None, set(), [root]
        while stack:
            if (node := stack.pop()) in seen or not node.variables:
                continue
            seen.add(node)
            if self.degree(node) > 1:
                stack.extend(node.args)
            elif 0 < (length := abs(slope := self.affine(node)[1:]).sum()) < np.inf:
                slope = slope / length
                found = slope if found is None else found
                if min(abs(slope - found).sum(), abs(slope + found).sum()) > _FLAT:
                    return None
        return found

    def along(self, node: Expr, direction: Floats, places: Floats) -> Floats:
        """A function of z = direction·x, at the values `places` of z."""
        given = {x: places * np.sign(direction[i - 1]) for x, i in self._place.items()}
        return np.broadcast_to(sample(node, given), places.shape)


def _factors(node: Expr) -> tuple[float, list[Expr]]:
    """A product's constant, and its other factors, each as often as its power."""
    fixed = [(arg, p) for arg, p in node.terms if not arg.variables]
    scale = value_of(multiply(fixed))
    return scale, [arg for arg, p in node.terms if arg.variables for _ in range(int(p))]


# Extend a smooth function on [−1, 1] to a short Fourier series of period 4.
#
# Barron's theorem holds for any extension beyond the cube, so one with small constants is sought:
# reweighted least squares moves towards the least Σ (1 + ω²)|c|.

PLACES = np.cos(np.pi * (np.arange(2048) + 0.5) / 2048)  # where the function is to be given
_ACCURACY = 1e-6  # of the function's range
_SIZES = (16, 32, 64, 128, 256)
_REWEIGHTINGS = 6

Series = tuple[Floats, NDArray[np.complexfloating[Any, Any]]]


def fourier_extension(values: Floats) -> Series | None:
    """Frequencies ω and amplitudes c with Σ c·e^(iωz) ≈ `values`; None if they are too rough."""
    if not np.isfinite(values).all():
        return None
    return _extend(np.asarray(values, float).tobytes())


@lru_cache(maxsize=32)  # the factors of a product are often one function of different variables
def _extend(data: bytes) -> Series | None:
    values = np.frombuffer(data)
    middle = values.max() / 2 + values.min() / 2
    scale = abs(values - middle).max() or 1.0
    for size in _SIZES:
        omega = np.pi / 2 * np.arange(size)
        found = _fit(omega, (values - middle) / scale)
        if found is not None:
            amplitudes = scale * found
            amplitudes[0] += middle
            both = np.concatenate([amplitudes, amplitudes.conj()]) / 2
            return np.concatenate([omega, -omega]), both
    return None


def _fit(omega: Floats, values: Floats) -> NDArray[np.complexfloating[Any, Any]] | None:
    angles = np.outer(PLACES, omega)
    waves = np.hstack([np.cos(angles), -np.sin(angles)])
    rows = slice(None, None, len(PLACES) // (4 * len(omega)))
    cost, best = 1 + omega**2, None
    freedom = 1 / cost
    for _ in range(_REWEIGHTINGS):
        scales = np.tile(freedom / freedom.max(), 2)
        left, singular, right = np.linalg.svd(waves[rows] * scales, full_matrices=False)
        damped = singular / (singular**2 + (1e-9 * singular[0]) ** 2)
        parts = scales * (right.T @ (damped * (left.T @ values[rows])))
        if abs(waves @ parts - values).max() > _ACCURACY:
            break
        best = parts[: len(omega)] + 1j * parts[len(omega) :]
        freedom = np.sqrt((abs(best) + 1e-9) / cost)
    # Amplitudes far above the function's own size cancel, which more frequencies would avoid.
    return None if best is None or (abs(best).sum() > 10 and len(omega) < _SIZES[-1]) else best
