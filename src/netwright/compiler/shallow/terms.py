"""Take a formula apart into a plane, functions of one linear form, and terms of a few variables.

Samples decide what is grouped with what. The checker sees only that the parts add up.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # it loads a subpackage, which is slow, only on first use

from netwright.arrays import Bools, Floats
from netwright.compiler.algebra import is_multiple
from netwright.compiler.result import OverBudget
from netwright.formula.evaluate import expand, sample
from netwright.formula.expr import ONE, Expr, add, multiply, walk
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

MAX_VARIABLES = 4  # in one term
_MAX_TERMS, _MAX_ALONE = 2000, 12
_MAX_DEGREE = 160
_SAMPLES = {2: 12_000, 3: 24_000, 4: 30_000}
_CHORD_POINTS = 512


def total(nodes: Iterable[Expr]) -> Expr:
    return add((node, 1) for node in nodes)


def affine_nodes(root: Expr) -> set[Expr]:
    """The parts of a formula that are affine by their form, constants included."""
    found = set[Expr]()
    for node in walk([root]):
        is_linear = node.op in ("var", "add") or is_multiple(node)
        if not node.variables or (is_linear and found.issuperset(node.args)):
            found.add(node)
    return found


def linear_forms(root: Expr) -> list[Expr]:
    """The affine parts that a formula reads, as arguments of parts that are not affine."""
    affine = affine_nodes(root)
    args = (arg for node in walk([root], affine) for arg in node.args)
    return list(dict.fromkeys(arg for arg in args if arg in affine and arg.variables))


def plane_of(form: Expr, variables: Sequence[Expr]) -> tuple[Floats, float]:
    """The slopes and the intercept of an affine node."""
    axes = np.eye(len(variables))
    given = {v: Jet([Interval(0.0), Interval(axes[i])], 1) for i, v in enumerate(variables)}
    jet = expand(form, given)
    return jet[1].middle + np.zeros(len(variables)), float(jet[0].middle)


def _summands(root: Expr) -> Iterator[Expr]:
    """Terms that add up to the root. A product of many variables is multiplied out."""
    stack = [(root, ONE)]
    for _ in range(_MAX_TERMS):
        if not stack:
            return
        node, scale = stack.pop()
        factors = [(arg, p) for arg, p in node.terms if arg.variables] if node.op == "mul" else []
        sums = [arg for arg, p in factors if arg.op == "add" and p == 1]
        if node.op == "add":
            stack += [(arg, add([(scale, c)])) for arg, c in node.terms]
        elif sums and (len(factors) == 1 or (len(node.variables) > 3 and not _base(node))):
            opened = max(sums, key=lambda each: len(each.variables))
            rest = [(arg, p) for arg, p in node.terms if arg is not opened or p != 1]
            stack += [(multiply([*rest, (a, 1)]), add([(scale, c)])) for a, c in opened.terms]
        else:
            yield multiply([(scale, 1), (node, 1)])
    raise OverBudget


def _base(term: Expr) -> Expr | None:
    """The one affine node of which a term is a function, if there is one."""
    bases = set()
    for form in linear_forms(term):
        while len(inner := [arg for arg in form.args if arg.variables]) == 1:
            (form,) = inner
        bases.add(form)
    if len(term.variables) == 1:
        return next(node for node in walk([term]) if node.op == "var")
    return bases.pop() if len(bases) == 1 else None


def can_split(root: Expr) -> bool:
    """Whether each term has few variables, or is a function of one linear form."""
    with suppress(OverBudget):
        return all(len(node.variables) <= MAX_VARIABLES or _base(node) for node in _summands(root))
    return False


def bulge(ranges: Ranges, node: Expr) -> float:
    """Half the spread of a node's samples about their plane of least squares."""
    points, values = ranges.points_of(node), ranges.samples(node)
    if not node.variables or not np.isfinite(values).all():
        return 0.0
    points = points - points.mean(axis=1, keepdims=True)
    affine = np.vstack([points / (abs(points).max(axis=1, keepdims=True) + 1e-300), values * 0 + 1])
    return float(np.ptp(values - np.linalg.lstsq(affine.T, values)[0] @ affine)) / 2


@dataclass(frozen=True)
class Term:
    """A node of a few variables, on their box scaled to [−1, 1]ᵈ. Points are (n, d)."""

    node: Expr
    ranges: Ranges

    @cached_property
    def inputs(self) -> list[Expr]:
        return self.ranges.inputs_of(self.node)

    @cached_property
    def frame(self) -> tuple[Floats, Floats]:
        """The centre of the box, and its half-widths."""
        lo, hi = np.array([self.ranges.box[v.name] for v in self.inputs]).T
        return lo / 2 + hi / 2, hi / 2 - lo / 2

    def __call__(self, points: Floats) -> Floats:
        places = np.moveaxis(points * self.frame[1] + self.frame[0], -1, 0)
        return sample(self.node, dict(zip(self.inputs, places, strict=True)))

    def contains(self, points: Floats) -> Bools:
        """Whether points meet the conditions that are about the term's variables alone."""
        region = self.ranges.region_of(self.inputs)
        region.conditions = [c for c in region.conditions if c.variables <= self.node.variables]
        places = np.moveaxis(points * self.frame[1] + self.frame[0], -1, 0)
        return region.seems_to_contain(places) & np.isfinite(self(points))

    @cached_property
    def points(self) -> Floats:
        """Corners, and then a sequence of low discrepancy that is denser towards the faces."""
        d = len(self.inputs)
        ratio = max(np.roots([1, *[0] * (d - 1), -1, -1]).real)  # the golden ratio, for d = 1
        shares = (0.5 + np.arange(_SAMPLES[d])[:, None] * ratio ** -np.arange(1.0, d + 1)) % 1
        inner = np.sin((1.08 * (2 * shares - 1)).clip(-1, 1) * np.pi / 2)
        points = np.vstack([list(itertools.product((-1.0, 1.0), repeat=d)), inner])
        if self.ranges.conditions:  # some of these lie on the boundary
            known = (self.ranges.points_of(self.node).T - self.frame[0]) / self.frame[1]
            places = np.arange(len(known)) * 4
            points = np.insert(points, places, known, axis=0)
        return np.asarray(points[self.contains(points)])

    def degree(self, error: float) -> float:
        """The degree that follows the node within `error` along chords; infinite if it is high,
        or if a kink is seen."""
        for node in walk([self.node]):
            if branches := node.variables and node.branches:
                heights = np.array(np.broadcast_arrays(*map(self.ranges.samples, branches)))
                if not (heights == heights.max(axis=0)).all(axis=1).any():
                    return math.inf
        points, random = self.points, np.random.default_rng(0)
        corners = min(2 ** len(self.inputs), len(points))
        pairs = [*itertools.combinations(range(corners), 2)]
        pairs += random.integers(len(points), size=(48, 2)).tolist()
        start, stop = points[np.array(pairs).T][:, :, None]
        t = np.cos((np.arange(_CHORD_POINTS) + 0.5) * np.pi / _CHORD_POINTS)[:, None]
        chords = (start * (1 - t) + stop * (1 + t)) / 2
        values = self(chords[self.contains(chords).all(axis=1)])
        tails = np.cumsum(abs(scipy.fft.dct(values))[:, ::-1], axis=1).max(axis=0, initial=0.0)
        degree = int((tails / _CHORD_POINTS > error).sum()) - 1
        return max(degree, 2) if degree <= _MAX_DEGREE else math.inf

    @property
    def hints(self) -> Floats:
        """Sums and differences of the linear forms in it, along which products tend to split."""
        forms = [*linear_forms(self.node)[:4]]
        rows = np.array([plane_of(form, self.inputs)[0] for form in forms]) * self.frame[1]
        signs = np.array(list(itertools.product((0, 1, -1), repeat=len(rows))))
        is_first = signs[np.arange(len(signs)), abs(signs).argmax(axis=1)] > 0
        hints = np.vstack([signs[is_first] @ rows, np.eye(len(self.inputs))])
        return np.asarray(hints[hints.any(axis=1) & np.isfinite(hints).all(axis=1)])


@dataclass(frozen=True)
class Split:
    """A formula as `plane` + the `ridges`, each by its base + the `terms`."""

    plane: Expr
    ridges: dict[Expr, Expr]
    terms: list[Term]


def split(root: Expr, ranges: Ranges, tol: float) -> Split:
    """Raises `OverBudget` if a term has too many variables."""
    plane, ridges, others = [], defaultdict(list), defaultdict(list)
    for node in _summands(root):
        if node in affine_nodes(node):
            plane.append(node)
        elif base := _base(node):
            ridges[base].append(node)
        elif len(node.variables) <= MAX_VARIABLES:
            others[node.variables].append(node)
        else:
            raise OverBudget

    def degree(*nodes: Expr) -> float:
        return Term(total(nodes), ranges).degree(tol / 10)

    # A term that is not smooth is fitted alone, since it may be a cone or a single hinge.
    alone: list[Expr] = []
    for nodes in others.values():
        if 1 < len(nodes) <= _MAX_ALONE and degree(*nodes) == math.inf:
            alone += [node for node in nodes if degree(node) == math.inf]
            nodes[:] = [node for node in nodes if node not in alone]
    # Terms that are fitted together share directions. That pays if it adds no variable past three.
    groups: list[list[Expr]] = []
    for names in sorted(filter(others.get, others), key=lambda each: (-len(each), sorted(each))):
        for group in groups:
            own = total(group).variables
            is_near = own & names and len(own | names) <= max(len(own), 3)
            if is_near and degree(*group, *others[names]) < math.inf:
                group += others[names]
                break
        else:
            groups.append(others[names])
    for group in groups:
        inside = [base for base in ridges if base.variables <= total(group).variables]
        if inside and (most := degree(*group) + 4) < math.inf:
            for base in inside:
                if degree(*group, *ridges[base]) <= most:
                    group += ridges.pop(base)
    sums = {base: total(nodes) for base, nodes in ridges.items()}
    return Split(total(plane), sums, [Term(node, ranges) for node in (*map(total, groups), *alone)])
