"""A function on the sphere, from a formula, a network or a callable.

A `Target` is the function in its fewest variables, and `Energies` is what every way of measuring
its spectrum returns.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, function_values
from netwright.errors import InputError
from netwright.formula.definedness import Condition, conditions, vanishing_factors
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, variable, walk
from netwright.formula.parser import CONSTANTS, NAME, Formula, check_length, parse
from netwright.formula.ranges import Ranges
from netwright.harmonics.sphere import checked_dimension, climb, landmarks, sample_coordinates
from netwright.network.layer import forward
from netwright.network.network import Network, check_network
from netwright.rigor.roundoff import quiet

Function: TypeAlias = str | Network | Callable[[Floats], ArrayLike]

_MAX_SIZE = 1e100  # fourth powers must stay finite
_MAX_VARIABLES = 20_000


@dataclass(frozen=True, eq=False)
class Target:
    """f(x) = `local`(y), where y is x[active], or `rotation` @ x[active].

    The rows of `rotation` are orthonormal, so y is distributed like the first `size` coordinates
    of the sphere. `cost` is about the nanoseconds that a value takes; it only paces the sampling.
    """

    d: int
    active: list[int]
    evaluate: Callable[[Floats], ArrayLike]
    cost: float
    rotation: Floats | None = None
    root: Expr | None = None
    network: Network | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return len(self.active if self.rotation is None else self.rotation)

    def reduce(self, points: Floats) -> Floats:
        """From points (n, d) to the variables that matter, (n, size)."""
        chosen = points[:, self.active]
        return chosen if self.rotation is None else chosen @ self.rotation.T

    def local(self, points: Floats) -> Floats:
        """Values (n,) at points (n, size)."""
        values = function_values(self.evaluate(points), len(points))
        if not (is_usable := abs(values) < _MAX_SIZE).all():
            point, value = points[is_usable.argmin()], values[is_usable.argmin()]
            where = place(self.active, point if self.rotation is None else point @ self.rotation)
            problem = f"is {value:.3g}, past 1e100," if np.isfinite(value) else "is not finite"
            raise InputError(f"the function {problem} on the sphere at {where}")
        return values

    def __call__(self, points: Floats) -> Floats:
        return self.local(self.reduce(points))


def on_sphere(function: Function, d: int | None) -> Target:
    """Check `function`, which a network alone may give without its dimension."""
    if isinstance(function, Network):
        return _of_network(function, d)
    if d is None:
        raise InputError("the dimension of the sphere's space is missing; give it, as in `dim=100`")
    d = checked_dimension(d)
    if isinstance(function, str):
        target = _of_formula(function, d)
    elif not callable(function):
        raise InputError(
            "the function must be a formula in x1…xd, a Network, or a callable on points (n, d), "
            f"not {type(function).__name__}"
        )
    elif d > _MAX_VARIABLES:
        raise InputError(f"a callable may have at most {_MAX_VARIABLES:,} variables, not {d:,}")
    else:
        target = Target(d, list(range(d)), function, 100 + 10 * d)
    with np.errstate(all="ignore"):
        target.local(landmarks(d, target.size, np.random.default_rng(0)))
    return target


def _of_formula(text: str, d: int) -> Target:
    formula, active = parse_on_sphere(text, d)
    root, active = formula.root, active or [0]
    check_defined_on_sphere(formula, active, d)
    cost = sum(3 * len(node.args) if node.op in ("add", "mul") else 12 for node in walk([root]))
    return Target(d, active, partial(evaluate_formula, root, active), cost, root=root)


def _of_network(network: Network, d: int | None) -> Target:
    check_network(network)
    inputs, first = len(network.inputs), network.layers[0]
    if d is not None and checked_dimension(d) != inputs:
        raise InputError(f"the network has {inputs} inputs, so the dimension cannot be {d}")
    if inputs < 2:
        raise InputError("the network has 1 input; a sphere needs a dimension d of at least 2")
    if len(network.outputs) != 1:
        raise InputError(
            f"the network has {len(network.outputs)} outputs; keep the row of its last layer "
            "that you want"
        )
    layers = [
        replace(layer, weight=layer.weight.astype(np.float64), bias=layer.bias.astype(np.float64))
        for layer in network.layers
    ]
    active = np.flatnonzero(first.weight.any(axis=0)).tolist() or [0]
    weight, rotation = layers[0].weight[:, active], None
    if 0 < 2 * len(weight) <= len(active):
        rotation = np.linalg.qr(weight.T)[0].T
        weight = weight @ rotation.T
    reduced = Network((replace(layers[0], weight=weight), *layers[1:]))
    cost = 10 + sum(layer.weight.size / 10 + 5 * len(layer.bias) for layer in reduced.layers)
    return Target(inputs, active, partial(forward, reduced.layers), cost, rotation, network=reduced)


@dataclass(frozen=True, eq=False)
class Energies:
    """‖f_k‖² from k = 0, to the degree asked for or further.

    Attributes
    ----------
    errors
        Standard errors.
    total
        ‖f‖², degrees past `values` included.
    is_complete
        Whether nothing above rounding lies past `values`.
    beyond
        An upper bound on the energy past `values`, with a margin where it is sampled.
    is_polynomial
        Whether exactly nothing lies past `values`.
    """

    values: Floats
    errors: Floats
    total: float
    is_complete: bool
    beyond: float = 0.0
    circles: int = 0
    is_polynomial: bool = False

    @property
    def least(self) -> Floats:
        """The values less two standard errors, for lower bounds."""
        return np.maximum(self.values - 2 * self.errors, 0)

    @property
    def most(self) -> Floats:
        """The values plus two standard errors, for upper bounds."""
        return np.asarray(self.values + 2 * self.errors)


# Formulas in x1…xd, and whether they are defined all over the sphere.

_COORDINATE = re.compile(r"x([1-9][0-9]{0,17})")
_TOUCHING = 1e-11  # of an argument's usual distance from the edge of its domain
_SEARCH_WORK = 2e8


def parse_on_sphere(text: str, d: int) -> tuple[Formula, list[int]]:
    """The formula, and the coordinates that it uses, counted from 0."""
    check_length(len(text))
    words = {word for start in re.finditer(NAME, text) for word in _names_in(start.group())}
    calls = set(re.findall(rf"({NAME.pattern})\s*(?:[(.]|=(?!=))", text))  # and steps
    names = {word: variable(word) for word in words - calls - CONSTANTS.keys()}
    names |= {word: variable(word) for word in calls if _COORDINATE.fullmatch(word)}
    formula = Formula(text, *parse(text, names))
    used = []
    for name in sorted(formula.root.variables):
        if not (match := _COORDINATE.fullmatch(name)):
            raise InputError(f"unknown variable {name[:60]}; on the sphere they are x1 to x{d}")
        if int(match[1]) > d:
            raise InputError(f"the variable {name} is past x{d}; raise the dimension or rename it")
        used.append(int(match[1]) - 1)
    return formula, sorted(used)


def _names_in(word: str) -> list[str]:
    """A word, and what is left of it where its start is the exponent of a number, as in 1e3x1."""
    return [word, *re.findall(r"^[eE][0-9]+(\D.*)", word)]


def evaluate_formula(root: Expr, active: list[int], points: Floats) -> Floats:
    """Values at `points`, which hold the `active` coordinates."""
    given = {variable(f"x{i + 1}"): column for i, column in zip(active, points.T, strict=True)}
    return np.broadcast_to(sample(root, given), len(points))


def place(active: list[int], point: Floats) -> str:
    """A point in words, by its largest coordinates."""
    shown = np.sort(np.argsort(-abs(point), kind="stable")[:6])
    words = ", ".join(f"x{active[i] + 1}={round(float(point[i]), 6) + 0:g}" for i in shown)
    return words + ", ..." * (len(point) > 6)


@quiet
def check_defined_on_sphere(formula: Formula, active: list[int], d: int) -> None:
    """Refuse a formula that is undefined at a point of the sphere.

    What intervals do not settle on the cube around the sphere is searched for on the sphere.
    """
    ranges = Ranges({f"x{i + 1}": (-1.0, 1.0) for i in active})
    doubts = {
        doubt: node
        for node in walk([formula.root])
        for condition in conditions(node, ranges)
        for doubt in _doubts(condition, ranges)
    }
    if not doubts:
        return
    random, kept = np.random.default_rng(0), len(active)
    points = np.vstack([landmarks(d, kept, random), sample_coordinates(d, kept, 256, random)])
    for doubt, node in doubts.items():
        distance = partial(_distance, doubt, active)
        values = distance(points)
        side = doubt.side or (1 if np.median(values) > 0 else -1)
        slack = _TOUCHING * float(np.median(abs(values)))
        work = len(doubts) * (kept + 30) * (len(walk([doubt.argument])) + kept) * 1000
        for start in np.argsort(side * values, kind="stable")[:3]:
            point, margin = points[start], side * values[start]
            if margin > (slack if doubt.strict else -slack):
                lower = partial(_distance, doubt, active, factor=-side)
                point, height = climb(lower, d, point, min(200, int(_SEARCH_WORK * 100 / work)))
                margin = -height
            if margin <= slack if doubt.strict else margin < -slack:
                crosses = doubt.side == 0 and margin < -slack
                where = "changes sign" if crosses else f"fails at {place(active, point)}"
                raise InputError(
                    f"{formula.quote(node)} is undefined or not finite on the sphere: "
                    f"{_subject(formula, node, doubt)} {doubt}, but {where}"
                )


def _subject(formula: Formula, node: Expr, condition: Condition) -> str:
    if formula.spans[condition.argument] == formula.spans[node]:  # as in tan
        return "its denominator" if condition.side == 0 else "its argument"
    return formula.quote(condition.argument)


def _doubts(condition: Condition, ranges: Ranges) -> list[Condition]:
    """The parts of a condition that plain intervals leave open."""
    parts = [condition]
    if condition.strict and condition.edge == 0 and condition.side >= 0:
        parts = [
            Condition(factor, 0.0, 0, True) for factor in vanishing_factors(condition.argument)
        ]
        parts = [Condition(condition.argument, 0.0, 1, False)] * condition.side + parts
    return [part for part in parts if not _holds(part, ranges)]


def _holds(condition: Condition, ranges: Ranges) -> bool:
    values = ranges.of(condition.argument)
    above, below = values.lo - condition.edge, condition.edge - values.hi
    margin = {1: above, -1: below, 0: np.maximum(above, below)}[condition.side]
    return bool(margin > 0 if condition.strict else margin >= 0)


def _distance(condition: Condition, active: list[int], points: Floats, factor: int = 1) -> Floats:
    return factor * (evaluate_formula(condition.argument, active, points) - condition.edge)
