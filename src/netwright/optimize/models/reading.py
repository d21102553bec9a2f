"""Read the active part of a Pyomo model into a `Problem`."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.errors import InputError, listed
from netwright.formula.expr import ZERO, Expr, add, call, constant, multiply
from netwright.formula.spellings import SPELLINGS, negate, power
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.models.problem import Problem, Row, column_variable, whole_bounds
from netwright.optimize.pyomo_writing import FUNCTIONS, is_kernel, library
from netwright.rigor.interval import Interval

_FUNCTIONS = ("abs", "log10", "sqrt", *FUNCTIONS)
# The kinds of component that are read, or that say nothing about which points are feasible.
_KNOWN = {
    *("Block", "Constraint", "Objective", "Var", "BooleanVar", "Param", "Expression", "Suffix"),
    *("Set", "SetOf", "RangeSet", "ContinuousSet", "BuildAction", "BuildCheck"),
    *("ExternalFunction", "Port"),
    *("IBlock", "IConstraint", "IObjective", "IVariable", "IParameter", "IExpression", "ISuffix"),
}
_SOS = 'write it with binary variables, as a Piecewise does with pw_repn="INC"'
_REMEDIES = {
    **dict.fromkeys(("Disjunct", "Disjunction"), 'apply the transformation "gdp.bigm" first'),
    **dict.fromkeys(("SOSConstraint", "ISOS"), _SOS),
    "LogicalConstraint": 'apply the transformation "core.logical_to_linear" first',
    "Arc": 'apply the transformation "network.expand_arcs" first',
}


@dataclass(frozen=True)
class Reading:
    """A problem, with the Pyomo components behind its variables, rows and objective.

    The problem's objective is `sign` times the model's, which is None if there is none.
    """

    problem: Problem
    variables: tuple[Any, ...]
    constraints: tuple[Any, ...]
    objective: Any
    sign: int


def root_of(component: Any) -> Any:
    """The whole model of which a component is a part."""
    parent = component.parent_block() if hasattr(component, "parent_block") else component.parent
    return component if parent is None else root_of(parent)


def check_model(model: Any, *, is_whole: bool = False) -> None:
    library()
    from pyomo.core.base.block import BlockData

    if not (is_kernel(model) or isinstance(model, BlockData)):
        raise InputError(f"expected a Pyomo model or one block, not {type(model).__name__}")
    if not (is_kernel(model) or model.parent_component().is_constructed()):
        raise InputError("the model is abstract; pass the result of its create_instance()")
    if is_whole and root_of(model) is not model:
        raise InputError(
            f"{model.name:.60} is a block of a larger model, whose variables a copy would share; "
            "pass the whole model"
        )
    for kind in sorted(model.collect_ctypes(active=True), key=lambda kind: kind.__name__):
        if kind.__name__ not in _KNOWN:
            name = next(iter(model.component_objects(kind, active=True))).name
            remedy = _REMEDIES.get(kind.__name__, "transform it into variables and constraints")
            raise InputError(
                f"the component {name:.60} is of the kind {kind.__name__}, which is not "
                f"supported; {remedy}"
            )
    for suffix in model.component_objects(library().Suffix, active=True):
        if suffix.local_name == "sosno" and len(suffix):
            raise InputError(
                f"the suffix {suffix.name:.60} makes a special ordered set, which is not "
                f"supported; {_SOS}"
            )


def read(model: Any) -> Reading:
    """Parameters and fixed variables count as the numbers that they are now."""
    check_model(model)
    pyo, reader = library(), _Reader()
    constraints = tuple(model.component_data_objects(pyo.Constraint, active=True))
    rows = tuple(reader.row(constraint) for constraint in constraints)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        raise InputError(
            f"the model has the active objectives {listed([each.name for each in objectives])}; "
            "deactivate all but one"
        )
    objective, sign, name, body = None, 1, "the objective", ZERO
    if objectives:
        objective, name = objectives[0], f"the objective {objectives[0].name}"
        sign = 1 if objective.is_minimizing() else -1
        body = add([(reader.expression(objective.expr, name), sign)])
    variables = tuple(reader.variables)
    bounds = Interval(*np.array([_bounds(each) for each in variables]).reshape(-1, 2).T)
    integer = np.array([each.is_integer() for each in variables], bool)
    problem = Problem(
        names=tuple(each.name for each in variables),
        bounds=whole_bounds(bounds, integer),
        integer=integer,
        start=np.array([each.value for each in variables], float),
        rows=rows,
        objective=Row(name, body, -math.inf, math.inf),
    )
    return Reading(problem, variables, constraints, objective, sign)


def _bounds(variable: Any) -> tuple[float, float]:
    if not (variable.is_continuous() or variable.is_integer()):
        raise InputError(
            f"the domain of the variable {variable.name:.60} is not a range of reals or of "
            "integers; choose among its values with binary variables"
        )
    return _ends(variable, f"the variable {variable.name}")


def _ends(component: Any, name: str) -> tuple[float, float]:
    try:
        lo, hi = component.lb, component.ub
    except ValueError:
        lo = hi = math.nan
    ends = -math.inf if lo is None else float(lo), math.inf if hi is None else float(hi)
    if any(map(math.isnan, ends)):
        raise InputError(
            f"a bound of {name:.80} is not a number; give it a value, or if it has variables "
            "write it as a constraint of its own"
        )
    return ends


class _Reader:
    """Turns expressions into nodes without recursion, and numbers the variables that it meets."""

    def __init__(self) -> None:
        from pyomo.core.expr.visitor import StreamBasedExpressionVisitor

        self.variables: list[Any] = []
        self._known: dict[int, Expr] = {}  # variables and named expressions, by their identity
        self._place = ""
        self._visitor = StreamBasedExpressionVisitor(
            initializeWalker=self._leaf,
            beforeChild=self._child,
            exitNode=self._combined,
        )

    def row(self, constraint: Any) -> Row:
        name = f"the constraint {constraint.name}"
        lo, hi = _ends(constraint, name)
        return Row(name, self.expression(constraint.body, name), lo, hi)

    def expression(self, root: Any, place: str) -> Expr:
        check_time()
        self._place = place
        node: Expr = self._visitor.walk_expression(root)
        return node

    def _child(self, parent: Any, child: Any, index: int) -> tuple[bool, Expr | None]:
        """Of an Expr_if only the branch that is taken is read, since the other may be undefined."""
        from pyomo.core.expr.numeric_expr import Expr_ifExpression

        if isinstance(parent, Expr_ifExpression):
            taken = 2 if self._number(parent.args[0]) is ZERO else 1
            if index != taken:
                return False, ZERO
        return self._leaf(child)

    def _leaf(self, node: Any) -> tuple[bool, Expr | None]:
        """Whether to descend, and if not the result."""
        if id(node) in self._known:
            return False, self._known[id(node)]
        if not hasattr(node, "is_potentially_variable") or not node.is_potentially_variable():
            return False, self._number(node)
        if node.is_expression_type() and _is_supported(node):
            return True, None
        is_fixed = not _unfixed(node) if node.is_expression_type() else node.fixed
        if is_fixed:
            return False, self._number(node)
        if node.is_expression_type() or not node.is_numeric_type():
            raise self._unsupported(node)
        self._known[id(node)] = column_variable(len(self.variables))
        self.variables.append(node)
        return False, self._known[id(node)]

    def _number(self, node: Any) -> Expr:
        try:
            return constant(float(node(exception=False) if callable(node) else node))
        except (ArithmeticError, TypeError, ValueError):
            raise InputError(
                f"{node!s:.60} in {self._place:.80} has no finite value; give it one"
            ) from None

    def _combined(self, node: Any, args: list[Expr]) -> Expr:
        from pyomo.core.expr import numeric_expr as kinds

        check_time()
        if node.is_named_expression_type():
            self._known[id(node)] = args[0]
            return args[0]
        if isinstance(node, kinds.SumExpression):
            return add((arg, 1) for arg in args)
        if isinstance(node, kinds.ProductExpression):
            return multiply((arg, 1) for arg in args)
        if isinstance(node, kinds.Expr_ifExpression):
            return add((arg, 1) for arg in args if arg is not ZERO)
        if not any(arg.variables for arg in args):
            return self._number(node)
        if isinstance(node, kinds.NegationExpression):
            return negate(args[0])
        if isinstance(node, kinds.DivisionExpression):
            if args[1] is ZERO:
                raise InputError(
                    f"{self._place:.80} divides {listed(_unfixed(node))} by "
                    f"{node.args[1]!s:.40}, which is 0; give that another value"
                )
            return multiply([(args[0], 1), (args[1], -1)])
        if isinstance(node, kinds.PowExpression):
            return power(*args)
        if isinstance(node, kinds.UnaryFunctionExpression):
            return SPELLINGS[node.getname()].build(*args)
        return _extreme(args, 1 if isinstance(node, kinds.MaxExpression) else -1)

    def _unsupported(self, node: Any) -> InputError:
        return InputError(
            f"{self._place:.80} has {node.getname():.40} of {listed(_unfixed(node))}, which is "
            "not supported; write it with arithmetic, powers, abs, exp, log, trigonometric "
            "functions and integer variables"
        )


def _is_supported(node: Any) -> bool:
    from pyomo.core.expr import numeric_expr as kinds

    if isinstance(node, kinds.UnaryFunctionExpression):
        return node.getname() in _FUNCTIONS
    if isinstance(node, kinds.Expr_ifExpression):
        return not _unfixed(node.args[0])
    return node.is_named_expression_type() or isinstance(
        node,
        kinds.SumExpression
        | kinds.ProductExpression
        | kinds.NegationExpression
        | kinds.DivisionExpression
        | kinds.PowExpression
        | kinds.MaxExpression
        | kinds.MinExpression,
    )


def _unfixed(node: Any) -> list[str]:
    """The names of its variables. Pyomo's own `is_fixed` overlooks the Boolean ones."""
    from pyomo.core.expr.visitor import identify_variables

    return [each.name for each in identify_variables(node, include_fixed=False)]


def _extreme(args: list[Expr], sign: int) -> Expr:
    """max(a, b) = (a + b + |a − b|)/2, and the minimum likewise."""
    result, half = args[0], Fraction(1, 2)
    for arg in args[1:]:
        distance = call("abs", add([(result, 1), (arg, -1)]))
        result = add([(result, half), (arg, half), (distance, sign * half)])
    return result
