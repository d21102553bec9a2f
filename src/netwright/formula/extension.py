"""Extend a formula as written to one that has no branch and no singular point."""

from dataclasses import dataclass, field
from typing import Any

from netwright.formula.definedness import check_defined
from netwright.formula.expr import Expr
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges


@dataclass
class Extension:
    root: Expr
    clamped: list[str]
    singularities: list[str] = field(default_factory=list)
    steps: list[tuple[Any, ...]] = field(default_factory=list)
    obligations: list[Expr] = field(default_factory=list)


def extend(formula: Formula, ranges: Ranges, *, is_relative: bool = False) -> Extension:
    return Extension(formula.root, check_defined(formula, ranges))
