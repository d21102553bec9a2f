"""The variables of a problem, and its formulas as functions of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, NetwrightError, naming
from netwright.formula.box import Box
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, constant, variable, walk
from netwright.formula.parser import Formula, deep_recursion, parse
from netwright.formula.ranges import Ranges
from netwright.formula.spellings import SPELLINGS, Spelling
from netwright.numerics.tensor_train import probes

X = variable("x")
MOST_PARAMETERS = 12
ROLES = {"speed": "the speed", "initial": "the initial profile", "velocity": "the velocity"}


@dataclass(frozen=True)
class Setting:
    """A box whose variables are x, t, then the parameters. A row of `params` starts with t."""

    domain: Box

    @staticmethod
    def of(box: Box) -> "Setting":
        for name in ("x", "t"):
            if name not in box:
                raise InputError(f"{name} has no range; give it one in `domain`")
        if box["x"][0] == box["x"][1]:
            raise InputError("the range of x is a single point; widen it")
        if len(box) - 2 > MOST_PARAMETERS:
            raise InputError(f"there are {len(box) - 2} parameters; the limit is {MOST_PARAMETERS}")
        return Setting({"x": box["x"], "t": box["t"]} | box)

    @property
    def interval(self) -> tuple[float, float]:
        return self.domain["x"]

    @property
    def length(self) -> float:
        return self.interval[1] - self.interval[0]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.domain)[1:]

    @cached_property
    def ranges(self) -> Floats:
        return np.array([self.domain[name] for name in self.names])

    def box(self, interval: tuple[float, float]) -> Floats:
        """For functions of a place in `interval` and of the parameters."""
        return np.vstack([interval, self.ranges])

    def probes(self, count: int, seed: int = 0) -> Floats:
        return probes(self.ranges, count, np.random.default_rng(seed))


@dataclass(frozen=True)
class Field:
    """A formula whose every step(·) is a variable, listed in `steps` with its argument."""

    role: str  # as messages name it
    formula: Formula
    steps: tuple[tuple[Expr, Expr], ...]
    setting: Setting

    @staticmethod
    def parse(role: str, text: object, setting: Setting) -> "Field":
        if isinstance(text, int | float) and not isinstance(text, bool):
            text = repr(float(text))
        if not isinstance(text, str):
            raise InputError(f"{role} must be the text of a formula, not {text!r:.40}")
        steps: dict[Expr, Expr] = {}

        def step(argument: Expr) -> Expr:
            if any(name.startswith("step#") for name in argument.variables):
                raise InputError("a step inside a step is not supported; multiply steps instead")
            if not argument.variables:
                return constant(float(sample(argument, {}) > 0))
            return steps.setdefault(argument, variable(f"step#{len(steps)}"))

        names = {
            name: constant(lo) if lo == hi and name != "t" else variable(name)
            for name, (lo, hi) in setting.domain.items()
        }
        functions = SPELLINGS | {"step": Spelling(step), "heaviside": Spelling(step)}
        with naming(role):
            formula = Formula(text, *parse(text, names, functions))
        if cases := [node for node in walk([*steps, formula.root]) if node.operator.is_piecewise]:
            raise InputError(
                f"{role}: {formula.quote(cases[-1])} is defined case by case, and a reduced model "
                "takes a jump only as step(z); write a*step(z) + b*(1 - step(z)) for a if z > 0 "
                "else b"
            )
        return Field(role, formula, tuple((bit, arg) for arg, bit in steps.items()), setting)

    @property
    def variables(self) -> frozenset[str]:
        return self.formula.root.variables.union(*(arg.variables for _, arg in self.steps))

    def __call__(self, x: Floats, params: Floats, node: Expr | None = None) -> Floats:
        """The formula, or a `node` of it. `params` is (..., p), and broadcasts against x."""
        node = node or self.formula.root
        given = {X: x} | {variable(n): params[..., k] for k, n in enumerate(self.setting.names)}
        for bit, argument in self.steps:
            if bit.name in node.variables:
                given[bit] = (sample(argument, given) > 0).astype(float)
        return np.broadcast_to(sample(node, given), np.broadcast_shapes(x.shape, params.shape[:-1]))

    def check(self, interval: tuple[float, float]) -> None:
        """Raise unless the formula is defined for x in `interval`, from time 0 on."""
        start, end = self.setting.domain["t"]
        box = self.setting.domain | {"x": interval, "t": (min(start, 0), max(end, 0))}
        ranges = Ranges(box | {bit.name: (0.0, 1.0) for bit, _ in self.steps})
        spans = dict(self.formula.spans)
        try:
            with deep_recursion():
                for root in (*(argument for _, argument in self.steps), self.formula.root):
                    check_defined(Formula(self.formula.text, root, spans), ranges)
        except NetwrightError as error:
            cause = str(error).replace("step#", "step number ")
            if interval != self.setting.interval:
                cause += f" (characteristics reach x from {interval[0]:.6g} to {interval[1]:.6g})"
            raise type(error)(f"{self.role}: {cause}") from None
