"""Formulas in x1…xd, and whether they are defined all over the sphere."""

import re
from functools import partial

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.conditions import Condition, conditions, vanishing_factors
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, variable, walk
from netwright.formula.formula import Formula
from netwright.formula.parser import CONSTANTS, NAME, check_length, parse
from netwright.formula.ranges import Ranges
from netwright.harmonics.climbing import climb, landmarks
from netwright.harmonics.sphere import sample_coordinates
from netwright.rigor.interval import quiet

_COORDINATE = re.compile(r"x([1-9][0-9]{0,17})")
_TOUCHING = 1e-11  # of an argument's usual distance from the edge of its domain
_SEARCH_WORK = 2e8


def parse_on_sphere(text: str, d: int) -> tuple[Formula, list[int]]:
    """The formula, and the coordinates that it uses, counted from 0."""
    check_length(len(text))
    words = {word for start in re.finditer(NAME, text) for word in _names_in(start.group())}
    calls = set(re.findall(rf"({NAME.pattern})\s*[(.]", text))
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
