"""Long formulas in few variables, through a sum of products of polynomials of one variable.

The formula's values on a Chebyshev grid give a Tucker form, which is written with few products as
that of a sampled function is. The checker then bounds its distance from the formula.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.surrogates import MAX_INPUTS
from netwright.compiler.algebra import unscaled
from netwright.compiler.candidates import Candidate, smallest
from netwright.compiler.deep.compile import DeepPath
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.surrogate.fit import scatter, shortened
from netwright.compiler.surrogate.products import Writer
from netwright.compiler.surrogate.proof import WORK, Nearness, prove_near, through_surrogates
from netwright.errors import UndecidedError
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, walk
from netwright.formula.operators import Tabulated
from netwright.formula.ranges import Ranges
from netwright.numerics.chebyshev import Grid, nodes_of, transform
from netwright.numerics.cross import Tucker

_LONG = 4  # nodes of several variables that are no sums; a formula with fewer is built as it is
_TAIL, _DROPPED = 1 / 200, 1 / 8  # of the tolerance: for the grid, and for terms that are dropped
_MAX_DEGREE, _MAX_UNITS = 256, 3000
_LEAST_WIDTH = 6  # a product takes 4, beside the two inputs
_VALUES_A_UNIT = 2e4  # nodes × points that a grid may take, for each unit that there is to beat
_UNITS_A_FACTOR = 2  # that a term takes, at least, to divide its error by e
_POINTS = 8000  # at which a surrogate is compared with its formula


class LowRankPath:
    """For requests that differ from the first only in tolerance and limits.

    `simplified` are its roots in normal form. Forms and networks are kept for the next request.
    """

    def __init__(self, request: Request, simplified: Sequence[Expr]) -> None:
        pairs = zip(request.roots, simplified, strict=True)
        self._long = {root: simple for root, simple in pairs if _is_long(root, simple)}
        self._forms: dict[tuple[Expr, float], _Form] = {}
        self._paths: dict[tuple[Expr, ...], DeepPath] = {}
        self._built: dict[tuple[object, ...], Compiled | None] = {}

    def outright(self, request: Request) -> Compiled | None:
        """A network so small that building the formula term by term is not worth trying."""
        if not self._long or not (least := _least_by_terms(request, self._long)):
            return None
        found = smallest(request, None, [lambda *_: self.candidates(request, least)])
        return found if found and found.units < least else None

    def candidates(self, request: Request, to_beat: float) -> Iterator[Candidate]:
        """A `Construction`."""
        if not self._long or request.depth == 1 or (request.width or math.inf) < _LEAST_WIDTH:
            return
        share = 0.6 if request.minimize == "switching" else 1.0  # the rest are carries
        most = min(to_beat / share, _MAX_UNITS)
        forms = [
            self._form(request, *each, most)
            for each in zip(request.roots, request.tols, strict=True)
        ]
        if 0 < (units := sum(form.units for form in set(forms) if form)) <= most:
            yield Candidate(share * units, partial(self._build, request, forms))

    def _form(self, request: Request, root: Expr, tol: float, most: float) -> "_Form | None":
        if root in self._long and (root, tol) not in self._forms:
            rounding = np.finfo(request.dtype).eps * abs(request.ranges.samples(root)).max()
            if tol > 32 * rounding and (
                tucker := _tucker(root, request.ranges, _TAIL * tol, _VALUES_A_UNIT * most)
            ):
                work = WORK * (0.1 + 0.9 / len(self._long))  # the checker allows more for each
                self._forms[root, tol] = _Form(root, request.ranges, tol, tucker, work)
        return self._forms.get((root, tol))

    def _build(self, request: Request, forms: Sequence["_Form | None"]) -> Compiled:
        """A second call repeats the result of the first, or says at once that it had none."""
        if (key := (request.tol, request.depth, request.width, *forms)) not in self._built:
            self._built[key] = None
            if any(found := [form.nearness if form else None for form in forms]):
                self._built[key] = through_surrogates(request, found, self._deep)
        if (built := self._built[key]) is None:
            raise UndecidedError("no low-rank form was proved and built")
        return built

    def _deep(self, request: Request) -> Compiled:
        if (roots := tuple(request.roots)) not in self._paths:
            self._paths[roots] = DeepPath(request)
        return self._paths[roots](request)


class _Form:
    """A root's Tucker form, with a low estimate of its `units`."""

    def __init__(self, root: Expr, ranges: Ranges, tol: float, tucker: Tucker, work: float) -> None:
        self._root, self._ranges, self._tol, self._work = root, ranges, tol, work
        self._inputs, self._grids = ranges.inputs_of(root), tucker.grids
        self._writer = Writer(tucker, 0, self._inputs)
        # Fitted to networks that were built. Many terms share one tolerance, and need more carries.
        cost = self._writer.way(_DROPPED * tol / 2).cost
        self.units = 1 + cost**1.8 / (220 if len(self._inputs) == 2 else 180)

    @cached_property
    def nearness(self) -> Nearness | None:
        points = scatter(self._grids, _POINTS, np.random.default_rng(0))
        values = sample(self._root, dict(zip(self._inputs, points.T, strict=True)))
        surrogate, seen = shortened(
            self._writer, self._inputs, points, values, _DROPPED * self._tol
        )
        if not seen <= _DROPPED * self._tol:
            return None
        goal = 2 * seen + _DROPPED * self._tol
        return prove_near(self._ranges, self._root, surrogate, goal, self._work)


def _is_long(root: Expr, simplified: Expr) -> bool:
    """Whether a formula has few variables, is smooth by its form, and has parts enough to save."""
    if not 2 <= len(root.variables) <= MAX_INPUTS:
        return False
    if sum(len(node.variables) > 1 and node.op != "add" for node in walk([simplified])) < _LONG:
        return False
    return not any(
        isinstance(node.op, Tabulated) or node.operator.has_kinks or node.operator.is_piecewise
        for node in walk([root])
        if node.args and node.variables
    )


def _least_by_terms(request: Request, simplified: dict[Expr, Expr]) -> float:
    """A low estimate of the units that the terms of sums take, if each is built by itself.

    A term's distance from a plane must be brought down to its share of the tolerance.
    Polynomials are left out, since their terms can share squares.
    """
    ranges, least = request.ranges, dict[Expr, float]()
    for root, tol in zip(request.roots, request.tols, strict=True):
        if root not in simplified or (inner := unscaled(simplified[root])).op != "add":
            continue
        terms = [pair for pair in inner.terms if not _is_polynomial(pair[0])]
        scale = np.ptp(ranges.samples(root)) / np.ptp(ranges.samples(inner))
        values = scale * np.array([ranges.samples(term) * float(c) for term, c in terms]).T
        points = ranges.points_of(root).T
        planes = np.c_[np.ones(len(points)), (points - points[0]) / np.ptp(points, axis=0)]
        if len(terms) >= _LONG and np.isfinite(values).all() and np.isfinite(planes).all():
            bends = abs(values - planes @ np.linalg.lstsq(planes, values)[0]).max(axis=0)
            factors = np.maximum(bends * (bends > tol).sum() / tol, 1)
            for (term, _), factor in zip(terms, factors.tolist(), strict=True):
                least[term] = max(least.get(term, 0.0), _UNITS_A_FACTOR * math.log(factor))
    return sum(least.values())


def _is_polynomial(root: Expr) -> bool:
    return all(
        node.op in ("var", "add")
        or (node.op == "mul" and all(p.denominator == 1 and p >= 0 for p in node.numbers))
        for node in walk([root])
        if node.variables
    )


def _tucker(root: Expr, ranges: Ranges, accuracy: float, most_values: float) -> Tucker | None:
    """A form of about this accuracy on the box, if a small grid resolves the formula there."""
    inputs, nodes = ranges.inputs_of(root), len(walk([root]))
    ends = [ranges.box[each.name] for each in inputs]

    def on_grid(degrees: list[int]) -> Floats:
        axes = np.ix_(*(nodes_of(*pair, n) for pair, n in zip(ends, degrees, strict=True)))
        return sample(root, dict(zip(inputs, axes, strict=True)))

    degrees, tried = [16 if len(inputs) == 2 else 8] * len(inputs), list[int]()
    while degrees != tried:
        if max(degrees) > _MAX_DEGREE or math.prod(degrees) * nodes > most_values:
            return None
        if not abs(values := on_grid(tried := degrees)).max() < 1e100:
            return None
        needed = [_degree(np.moveaxis(values, k, 0), accuracy) for k in range(len(inputs))]
        degrees = [n * (1 + (m > n - 2 - n // 8)) for m, n in zip(needed, tried, strict=True)]
    core, bases = on_grid(needed), []
    if not np.isfinite(core).all():  # these are other points, and LAPACK may never return
        return None
    negligible = accuracy * math.sqrt(core.size) / 30
    for n in needed:  # each step leaves its axis last
        u, sigma, _ = np.linalg.svd(core.reshape(n + 1, -1), full_matrices=False)
        bases.append(u[:, : max((sigma > negligible).sum(), 1)])
        core = np.tensordot(core, bases[-1], (0, 0))
    return Tucker(
        [Grid(pair, (n,)) for pair, n in zip(ends, needed, strict=True)], bases, core[None]
    )


def _degree(values: Floats, accuracy: float) -> int:
    """The least degree along the first axis that leaves a tail of at most `accuracy`."""
    sizes = abs(transform(len(values) - 1) @ values.reshape(len(values), -1)).max(axis=1)
    return max(int((np.cumsum(sizes[::-1]) > accuracy).sum()) - 1, 2)
