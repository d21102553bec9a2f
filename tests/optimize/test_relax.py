"""`relax` keeps every feasible point, stays near the model, and spends no needless binary."""

import io
import math
import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import solvers

import netwright
from netwright import InputError, UnreachableError, relax
from netwright.optimize.models import encodings, groups, networks

pyo = pytest.importorskip("pyomo.environ")
pytest.importorskip("highspy")

import pyomo.kernel as pmo  # noqa: E402
from planted import planted  # noqa: E402
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression  # noqa: E402
from pyomo.gdp import Disjunction  # noqa: E402

exp, log, sin, sqrt = pyo.exp, pyo.log, pyo.sin, pyo.sqrt
BINARY = "binary"


def model_of(cost, *ranges, rows=(), sense=pyo.minimize):
    """`cost` and each of `rows` take the variables `x`. A range in a list is one of integers."""
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(len(ranges)))
    for x, ends in zip(model.x.values(), ranges, strict=True):
        x.domain = {str: pyo.Binary, list: pyo.Integers}.get(type(ends), pyo.Reals)
        x.bounds = (0, 1) if ends == BINARY else tuple(ends)
    model.rows = pyo.ConstraintList()
    for row in rows:
        model.rows.add(row(*model.x.values()))
    model.cost = pyo.Objective(expr=cost(*model.x.values()), sense=sense)
    return model


def optimum(relaxed, **options):
    """None if the model is infeasible."""
    options = {"mip_rel_gap": 0, **options}
    results = pyo.SolverFactory("highs").solve(relaxed, load_solutions=False, options=options)
    if results.solver.termination_condition == pyo.TerminationCondition.infeasible:
        return None
    pyo.assert_optimal_termination(results)
    relaxed.solutions.load_from(results)
    return pyo.value(next(iter(relaxed.component_data_objects(pyo.Objective, active=True))))


def assert_bounds(relaxed, truth, gap):
    """The relaxation's optimum is on the right side of the true one, and within `gap` of it."""
    sign = 1 if relaxed.cost.is_minimizing() else -1
    assert -1e-6 * max(1, abs(truth)) <= sign * (truth - optimum(relaxed)) <= gap


def added_integers(relaxed):
    return sum(column.is_integer() for column in relaxed.relaxation.hidden.values())


def names(relaxed):
    return [name for _, name in relaxed.relaxation.encodings]


def text_of(model):
    model.pprint(ostream=(text := io.StringIO()))
    return text.getvalue()


def wiggle():
    """Its minimum is at x = 2, y = 0, b = 1, which is on the sides of both rows."""
    rows = [lambda x, y, b: x * (y + 1) == 2 * b, lambda x, y, b: (1, exp(y), 5)]
    return model_of(
        lambda x, y, b: sin(3 * x) + y**2 + 9 * y - 5 * b, (0, 4), (-1, 1), BINARY, rows=rows
    )


WIGGLE = math.sin(6) - 5


def peaks(x, y):
    return (
        3 * (1 - x) ** 2 * exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * exp(-(x**2) - y**2)
        - exp(-((x + 1) ** 2) - y**2) / 3
    )


# Feasible points stay feasible


def check_planted(seed, depth):
    """Whether the model was relaxed. Presolve is off, since it misjudges a point on every edge."""
    model = planted(seed, depth)
    try:
        relaxed = relax(model, rtol=3e-2)
    except InputError as error:
        assert "pole" in str(error) or "exponent varies" in str(error)  # noqa: PT017
        return False
    for x in (*relaxed.x.values(), relaxed.z):
        room = 1e-9 * abs(x.value) + 1e-12
        assert not x.has_lb() or x.lb - room <= x.value
        assert not x.has_ub() or x.value <= x.ub + room
        x.bounds = x.value, x.value
    truth, sign = model.cost(), int(model.cost.sense)
    assert sign * (optimum(relaxed, presolve="off") - truth) <= 1e-6 * max(1, abs(truth)), seed
    return True


def test_planted_points_stay_feasible():
    assert sum(check_planted(seed, 1) for seed in range(5)) >= 4


@pytest.mark.long
def test_planted_points_of_many_models_stay_feasible():
    cases = [*((seed, 1) for seed in range(1000, 1060)), *((seed, 2) for seed in range(30, 60))]
    assert sum(check_planted(*case) for case in cases) >= 70


CURVES = {
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "exp"), (-0.9, 0.9)),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "atanh"), (-0.9, 0.9)),
    **dict.fromkeys(("acosh", "log", "log10"), (1, 3)),
    "sqrt": (0, 3),
}


def band(function, ranges, point, **tolerance):
    """The least and the largest value that the relaxation allows the function at a point."""
    rows = [lambda z, *x: z == function(*x)]
    relaxed = relax(model_of(lambda *_: 0, (None, None), *ranges, rows=rows), **tolerance)
    z, *inputs = relaxed.x.values()
    for x, value in zip(inputs, point, strict=True):
        x.fix(value)
    ends = []
    for sign in (1, -1):
        relaxed.cost.expr = sign * z
        ends.append(sign * optimum(relaxed))
    return ends


def check_band(function, ranges, point, tol):
    lo, hi = band(function, ranges, point, tol=tol)
    truth = pyo.value(function(*point))
    assert truth - tol <= lo <= truth + 1e-7
    assert truth - 1e-7 <= hi <= truth + tol


@pytest.mark.long
@pytest.mark.parametrize("name", CURVES)
def test_every_intrinsic_function_is_held_within_tol(name):
    lo, hi = CURVES[name]
    check_band(lambda x: 7 * getattr(pyo, name)(x), [(lo, hi)], [lo + 0.37 * (hi - lo)], 1e-2)


@pytest.mark.long
@pytest.mark.parametrize(
    ("function", "ranges", "point"),
    [
        (lambda x: 40 * abs(x - 0.3), [(-1, 1)], [0.3]),
        (lambda x: 2**x, [(-1, 3)], [0.4]),
        (lambda x: x**x, [(0, 2)], [0.3]),
        (lambda x: x * log(x), [(0, 2)], [1e-3]),
        (lambda x: x * log(x) * log(log(x)), [(1.5, 3)], [2.5]),
        (lambda x, y: x**y, [(0.5, 2), (-1, 2)], [1.3, 0.4]),
        (lambda x, y: x * y, [(-1, 2), (-1, 1)], [0.3, 0.7]),
        (lambda x, y: x / y, [(-1, 2), (1, 3)], [0.3, 1.7]),
        (lambda x, y: MaxExpression((x, y, 0.1)) - MinExpression((x, y)), [(-1, 1)] * 2, [0.3, 0]),
    ],
)
def test_a_row_is_held_within_tol(function, ranges, point):
    check_band(function, ranges, point, 0.05)


def test_a_factor_is_not_counted_twice_where_x_log_x_is_recognised():
    model = model_of(
        lambda x, y: x * log(x) * log(log(x)) + y, (-1, 3), (0, 1), rows=[lambda x, y: x >= 2]
    )
    assert_bounds(relax(model, 1e-2), 2 * math.log(2) * math.log(math.log(2)), 1e-2)


@pytest.mark.long
def test_a_term_keeps_to_its_domain():
    def cost(x, y):
        return sqrt(1 - x**2) ** 2 + sin(x * y) * exp(y) / 100 - x

    assert_bounds(relax(model_of(cost, (-3, 3), (0, 1)), 1e-2), -1, 2e-2)


@pytest.mark.parametrize(
    "row",
    [lambda x, y: x == 0.3 - 0.1 - 0.2, lambda x, y: y / 10 == 0.1 * y],
)
def test_rounding_in_the_data_cuts_off_no_point(row):
    assert_bounds(relax(model_of(lambda x, y: x + y**2, (0, 1), (1, 2), rows=[row])), 1, 1e-2)


def test_a_term_with_a_wide_range_and_a_small_coefficient_counts():
    def cost(x, y):
        return 1e-3 * (1 - x) / 2e4 * abs((1 - x) / 2e4) - pyo.log10(y)

    relaxed = relax(model_of(cost, (-2e4, 3e4), (0.5, 2)), rtol=3e-2)
    relaxed.x[0].fix(18000)
    assert_bounds(relaxed, cost(18000, 2), 0.02)


def test_an_infeasible_model_has_an_infeasible_copy():
    rows = [lambda x, y: x * y >= 5, lambda x, y: x + y <= 4]
    assert optimum(relax(model_of(lambda x, y: sin(x), (0, 9), (0, 9), rows=rows))) is None
    assert optimum(relax(model_of(lambda n: n**2, [0.2, 0.8]))) is None


# The copy and the transformation


def test_the_original_is_left_alone():
    model = wiggle()
    before = text_of(model)
    relaxed = relax(model, 0.1)

    assert_bounds(relaxed, WIGGLE, 0.2)
    assert text_of(model) == before
    assert text_of(pickle.loads(pickle.dumps(relaxed))) == text_of(relaxed)  # noqa: S301


def test_the_transformation_copies_or_works_in_place():
    model, transformation = wiggle(), pyo.TransformationFactory("netwright.relax")
    before, copy = text_of(model), transformation.create_using(model, rtol=0.1)
    assert text_of(model) == before

    transformation.apply_to(model, rtol=0.1)
    assert text_of(model) == text_of(copy) == text_of(relax(wiggle(), rtol=0.1))


def test_a_refusal_in_place_changes_nothing():
    model = model_of(lambda x, y: x * y + 1 / x, (-1, 1), (0, 1))
    before = text_of(model)
    with pytest.raises(InputError, match="pole"):
        pyo.TransformationFactory("netwright.relax").apply_to(model)
    assert text_of(model) == before


@pytest.mark.long
@pytest.mark.parametrize("imports", ["netwright, pyomo.environ", "pyomo.environ, netwright"])
def test_the_transformation_is_found_in_either_order_of_imports(imports):
    code = f"import {imports}; assert 'netwright.relax' in pyomo.environ.TransformationFactory"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("solver", solvers.SOLVERS)
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_every_solver_reads_and_solves_the_copy(solver, suffix, tmp_path):
    # CBC and GLPK do not read the section OBJSENSE.
    options = {"skip_objective_sense": True} if suffix == ".mps" else {}
    relax(wiggle(), 0.05).write(str(path := tmp_path / f"model{suffix}"), io_options=options)

    assert -1e-6 <= WIGGLE - solver(path)["obj"] <= 0.1


# Bounds, sharing and encodings


@pytest.mark.long
def test_bounds_come_from_the_rows():
    """Those of x and y follow only from all three rows together, and that of z from them."""
    rows = [
        lambda x, y, z: (-1, x + y, 1),
        lambda x, y, z: (-1, x - y, 1),
        lambda x, y, z: z == exp(x),
    ]
    relaxed = relax(model_of(lambda x, y, z: x * y + z**2, *[(None, None)] * 3, rows=rows))

    np.testing.assert_allclose(relaxed.x[0].bounds, (-1, 1), atol=0.05)
    x = np.linspace(-1, 0, 10**4)
    assert_bounds(relaxed, (x * (1 + x) + np.exp(2 * x)).min(), 0.02)


def test_a_variable_without_bounds_gets_none_that_do_not_follow():
    model = model_of(lambda x, y: sin(x), (0, 1), (None, None), rows=[lambda x, y: y >= x])
    assert relax(model).x[1].ub is None


def test_a_row_may_keep_the_base_of_a_power_positive():
    model = model_of(lambda x, y: x**y, (-9, 2), (1, 2), rows=[lambda x, y: x >= 0.5])
    assert_bounds(relax(model, 0.01), 0.25, 0.01)


def test_terms_of_one_variable_are_one_curve_and_equal_terms_one_column():
    rows = [lambda x, y: 3 * x * y <= 1, lambda x, y: y * x + y >= 0.1]
    model = model_of(lambda x, y: sin(3 * x) + x**3 - exp(x) + x * y, (0, 2), (0, 1), rows=rows)
    assert sorted(names(relax(model, rtol=0.01))) == ["grid", "logarithmic"]


@pytest.mark.parametrize(
    ("owner", "name", "cost"),
    [
        (encodings, "_fewest_breaks", lambda *x: sum(sin(5 * each) for each in x)),
        (groups, "fitted_grid", lambda *x: sum(x[k] ** 2 / (x[k + 1] + 1) for k in (0, 2, 4))),
    ],
)
def test_equal_terms_of_different_variables_are_compiled_once(owner, name, cost, monkeypatch):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or original(*given))
    relaxed = relax(model_of(cost, *[(0, 2)] * 6), rtol=0.03)

    assert len(calls) == 1 < len(names(relaxed))


@pytest.mark.long
def test_a_curve_takes_logarithmically_many_binaries():
    model = model_of(lambda x: x * sin(x), (0, 30))
    coarse, fine = relax(model, 0.1), relax(model, 0.1 / 16)

    assert names(fine) == ["logarithmic"]
    assert added_integers(fine) - added_integers(coarse) <= 2
    x = np.linspace(0, 30, 10**6)
    assert_bounds(fine, (x * np.sin(x)).min(), 0.1 / 16)


@pytest.mark.long
def test_the_peaks_function_gets_a_grid():
    relaxed = relax(model_of(peaks, (-3, 3), (-3, 3)), 0.15)

    assert names(relaxed) == ["grid"]
    assert_bounds(relaxed, -6.551133, 0.15)


@pytest.mark.long
def test_a_fine_product_gets_a_deep_network():
    model = model_of(lambda x, y: -x * y, (0, 1), (0, 1), rows=[lambda x, y: x + 2 * y <= 1.3])
    relaxed = relax(model, 1e-5)

    assert names(relaxed) == ["deep"]
    assert len(relaxed.relaxation.hidden) < 200
    assert_bounds(relaxed, -(1.3**2) / 8, 2e-5)


@pytest.mark.long
def test_a_product_that_a_row_pins_down_is_relaxed_at_the_default_tolerance():
    model = model_of(lambda x, y: x + y, (0.5, 4), (0.5, 4), rows=[lambda x, y: x * y == 2])
    assert_bounds(relax(model, rtol=0.01), 2 * math.sqrt(2), 0.03)


@pytest.mark.long
def test_a_fine_group_gets_a_deep_network():
    relaxed = relax(model_of(lambda x, y: sin(x + y) * exp(x) + x * y, (0, 1), (-1, 1)), 1e-5)
    relaxed.x[0].fix(1)
    relaxed.x[1].fix(0.3)

    assert names(relaxed) == ["deep"]
    assert_bounds(relaxed, math.sin(1.3) * math.e + 0.3, 2e-5)


def test_mccormicks_rows_hold_without_the_binaries():
    model = model_of(lambda x, y: -x * y, (0, 1), (0, 1), rows=[lambda x, y: x + y <= 1])
    relaxed = relax(model, 10.0)

    assert names(relaxed) == ["mccormick"]
    assert optimum(relaxed) == pytest.approx(-0.5)


SQUARE, POSITIVE = [(-1, 2)] * 2, [(0.5, 2)] * 2


@pytest.mark.parametrize(
    ("cost", "ranges", "least"),
    [
        (lambda x: exp(x) - 2 * x, [(-1, 2)], 2 - 2 * math.log(2)),
        (lambda x: x / 2 - sqrt(x), [(0, 4)], -0.5),
        (lambda x: x * log(x), [(0, 2)], -1 / math.e),
        (lambda x: x / 3 * log(x / 3), [(0, 2)], -1 / math.e),
        (lambda x, y: abs(x - y - 0.3) + x, SQUARE, -0.7),
        (lambda x, y: exp(x**2 + y**2), [(-1, 1)] * 2, 1),
        (lambda x, y: x**2 + x * y + y**2 - x, SQUARE, -1 / 3),
        (lambda x, y: 0.01 * x**2 + 0.06 * x * y + 0.09 * y**2, SQUARE, 0),
        (lambda x, y: x**2 / y - x + y, POSITIVE, 0.5),
        (lambda x, y: x + y - 2 * sqrt(x * y), POSITIVE, 0),
        (lambda x, y, z: 1 / (x * y * z), [(0.5, 2)] * 3, 1 / 8),
        (lambda a, b, x, y: sqrt((a - x) ** 2 + (b - y) ** 2 + 1), [(0, 1)] * 2 + [(3, 4)] * 2, 3),
        (lambda *x: log(sum(exp(each) for each in x)), [(-1, 1)] * 4, math.log(4) - 1),
        (lambda n, m: (n + m - 2.4) ** 2, [[0, 3]] * 2, 0.16),
    ],
)
def test_a_convex_term_takes_no_binaries(cost, ranges, least):
    relaxed = relax(model_of(cost, *ranges), 0.02)

    assert not added_integers(relaxed)
    assert_bounds(relaxed, least, 0.02)


@pytest.mark.parametrize(
    ("cost", "ranges", "least"),
    [
        (lambda x, b: x * b - x / 3 + b, [(-4, 2), BINARY], -5 / 3),
        (lambda n, b: n * b - 3 * b - n / 4, [[2, 500], BINARY], -125),
        (lambda a, b, c: a * b * c - a * b - b**2 + 1.5 * a, [BINARY] * 3, -1),
        (lambda x, a, b: x * (0.7 * a - 1.9 * b) + x, [(-1, 2), BINARY, BINARY], -1.8),
        (lambda x, b: x * exp(b) - 2 * x, [(-1, 2), BINARY], -2),
        (lambda x, b: x / (1 + 0.5 * b) - x, [(-1, 2), BINARY], -2 / 3),
    ],
)
def test_a_product_with_a_binary_is_exact_and_takes_no_more(cost, ranges, least):
    relaxed = relax(model_of(cost, *ranges))

    assert not added_integers(relaxed)
    assert optimum(relaxed) == pytest.approx(least, abs=1e-6)


def test_a_product_with_a_variable_that_a_row_makes_whole_is_exact():
    rows = [lambda x, y, a, b: x == a + 2 * b]
    model = model_of(lambda x, y, a, b: x * y - x, (0, 3), (0.3, 2), BINARY, BINARY, rows=rows)
    assert names(relax(model)) == ["exact"]


def test_an_equation_is_one_sided_only_where_the_objective_presses_on_it():
    ranges, rows = [(-1, 2), (None, None)], [lambda x, z: z == exp(x)]
    pressed = relax(model_of(lambda x, z: z - 2 * x, *ranges, rows=rows))
    assert not added_integers(pressed)

    reported = relax(model_of(lambda x, z: (x - 0.5) ** 2, *ranges, rows=rows), 0.01)
    reported.x[0].fix(0.5)
    for sign in (1, -1):
        reported.cost.expr = sign * reported.x[1]
        assert sign * optimum(reported) == pytest.approx(math.exp(0.5), abs=0.01)


# Models as they are written


def test_blocks_expressions_parameters_and_inactive_parts():
    model = pyo.ConcreteModel()
    model.price = pyo.Param(initialize=2.0, mutable=True)
    model.off = pyo.Param(initialize=0.0, mutable=True)
    model.level = pyo.Var(domain=pyo.RangeSet(1, 4))
    model.fixed, model.free = pyo.Var(), pyo.Var()
    model.fixed.fix(3)

    @model.Block([1, 2])
    def unit(unit, index):
        unit.inner = pyo.Block()
        unit.inner.x = pyo.Var(domain=pyo.NonNegativeReals)
        unit.gain = pyo.Expression(expr=index * sqrt(unit.inner.x))
        unit.cap = pyo.Constraint(
            expr=(-99, unit.inner.x**2 * model.fixed - 12 * model.level**2, 0)
        )
        unit.spare = pyo.Constraint(expr=pyo.floor(unit.inner.x) == 99)
        unit.spare.deactivate()

    model.unused = pyo.Block()
    model.unused.row = pyo.Constraint(expr=1 / model.free == 0)
    model.unused.deactivate()
    model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    model.other = pyo.Objective(expr=model.free**3)
    model.other.deactivate()
    gain = model.price * sum(unit.gain for unit in model.unit.values())
    untaken = pyo.Expr_if(model.off > 0, model.free / model.off, -2.5 * model.level)
    model.cost = pyo.Objective(
        expr=gain + untaken + model.off * log(model.free), sense=pyo.maximize
    )

    relaxed = relax(model, 0.1)

    assert_bounds(relaxed, 6 * math.sqrt(6) - 7.5, 0.15)
    assert relaxed.level.value == pytest.approx(3)
    assert model.dual.import_enabled()


@pytest.mark.parametrize(
    "term", [lambda x, p: pyo.Expr_if(p >= 0, x, sin(x)), lambda x, p: x**p], ids=["if", "power"]
)
def test_a_row_that_only_a_parameter_makes_linear_is_rewritten(term):
    model = model_of(lambda x, y: y, (-1, 2), (0, 9))
    model.p = pyo.Param(initialize=1, mutable=True)
    model.rows.add(term(model.x[0], model.p) + model.x[1] == 3)
    model.cost.expr = term(model.x[1], model.p)

    assert optimum(relax(model)) == pytest.approx(1)


# Each jumps at a pole, or is defined only on some parts of its box.
BROKEN = [
    lambda x, y: pyo.atan(1 / x) + y,
    lambda x, y: y * pyo.tanh(1 / x),
    lambda x, y: pyo.atan(1 / (x - y)) + x * y,
    lambda x, y: pyo.atan(pyo.tan(3 * x + y)),
    lambda x, y: sqrt(x**2 - y**2) - x * y,
    lambda x, y: pyo.asin(2 * sin(3 * x) * y) + x,
    lambda x, y: pyo.acosh(x**2 + y**2) * x,
]


@pytest.mark.long
@pytest.mark.parametrize("term", BROKEN)
def test_points_beside_a_jump_or_a_hole_stay_feasible(term):
    model = model_of(lambda x, y, z: z, (-1, 1.3), (-0.9, 1), (None, None))
    model.rows.add(model.x[2] == term(model.x[0], model.x[1]))
    model.cost.expr = 0 * model.x[0]
    relaxed, kept = relax(model, rtol=5e-2), 0
    for x, y in product([-1, -0.5, -1e-2, 1e-2, 0.49, 0.51, 1.3], [-0.9, 0.005, 0.5]):
        try:
            z = term(x, y)
        except ValueError:
            continue
        for variable, value in zip(relaxed.x.values(), (x, y, z), strict=True):
            relaxed.del_component(name := f"hold{variable.index()}")
            relaxed.add_component(name, pyo.Constraint(expr=variable == value))
        assert optimum(relaxed, presolve="off") is not None, (x, y)
        kept += 1
    assert kept >= 5


@pytest.mark.long
def test_a_recurrence_of_named_expressions_is_not_multiplied_out():
    model = model_of(lambda x: 0, (0, 4))
    model.state = pyo.Expression(range(61), initialize=sin(model.x[0]))
    for k in range(60):
        model.state[k + 1] = model.state[k] - 0.01 * (model.state[k] + model.x[0])
    model.cost.expr = model.state[60]
    assert_bounds(relax(model), 0.99**60 * (math.sin(4) + 4) - 4, 0.01)


def test_an_abstract_model_is_relaxed_once_it_is_an_instance():
    model = pyo.AbstractModel()
    model.units = pyo.Set()
    model.x = pyo.Var(model.units, bounds=(0, 4))
    model.cost = pyo.Objective(rule=lambda m: sum(k * sin(m.x[k]) for k in m.units))
    with pytest.raises(InputError, match="create_instance"):
        relax(model)

    instance = model.create_instance({None: {"units": {None: [1, 2]}}})
    assert_bounds(relax(instance), 3 * math.sin(4), 0.01)


@pytest.mark.long
def test_a_kernel_model_with_a_cone():
    model = pmo.block()
    model.x = pmo.variable_list(pmo.variable(lb=-2, ub=2) for _ in range(2))
    model.radius = pmo.variable(lb=0, ub=1)
    model.cone = pmo.conic.quadratic(model.radius, model.x)
    model.row = pmo.constraint(sin(model.x[0]) >= math.sin(0.6))
    model.cost = pmo.objective(model.x[0] + model.x[1] ** 3)
    relaxed = pyo.TransformationFactory("netwright.relax").create_using(model, tol=0.01)

    pyo.assert_optimal_termination(pyo.SolverFactory("cbc").solve(relaxed))
    assert -1e-6 <= 0.6 - 0.8**3 - pyo.value(relaxed.cost) <= 0.05
    assert model.cone.active


@pytest.mark.long
def test_a_disjunction_is_relaxed_once_it_is_transformed():
    model = model_of(lambda x: (x - 1) ** 2, (-3, 3))
    model.either = Disjunction(expr=[[exp(model.x[0]) <= 1], [model.x[0] ** 2 >= 6]])
    with pytest.raises(InputError, match=r"either.*gdp\.bigm"):
        relax(model)
    with pytest.raises(InputError, match="pass the whole model"):
        pyo.TransformationFactory("netwright.relax").apply_to(model.either.disjuncts[0])

    pyo.TransformationFactory("gdp.bigm").apply_to(model)
    assert_bounds(relax(model, 0.01), 1, 0.05)


@pytest.mark.parametrize("ranges", [[], [(1, 2)]])
def test_a_linear_model_and_an_empty_one_pass_through(ranges):
    relaxed = relax(model_of(lambda *x: 3 + sum(x), *ranges))
    assert optimum(relaxed) == pytest.approx(3 + len(ranges))


@pytest.mark.long
def test_a_model_of_a_thousand_terms():
    model = model_of(lambda *x: sum(each**4 - 2 * each**2 for each in x), *[(-2, 2)] * 1000)
    relaxed = relax(model, rtol=0.02)
    pyo.TransformationFactory("core.relax_integer_vars").apply_to(relaxed)
    assert_bounds(relaxed, -1000, 1000 * 0.02 * 9)


# Refusals


@pytest.mark.parametrize(
    ("term", "ends", "cause"),
    [
        (lambda x, y: x**3, (None, None), "no lower or upper bound"),
        (lambda x, y: x * y, (0, None), "no upper bound"),
        (lambda x, y: 1 / x, (-1, 1), "pole"),
        (lambda x, y: y / x, (0, 1), "pole"),
        (lambda x, y: log(x), (0, 1), "pole"),
        (lambda x, y: pyo.tan(x), (0, 2), "pole"),
        (lambda x, y: -exp(x), (0, 699), "passes 1e"),
        (lambda x, y: x**y, (0, 1), "exponent varies"),
        (lambda x, y: (-2) ** x, [0, 3], "exponent varies"),
        (lambda x, y: pyo.floor(x), (0, 9), "floor"),
        (lambda x, y: pyo.ceil(x), (0, 9), "ceil"),
        (lambda x, y: pyo.Expr_if(x >= 1, y, 2), (0, 9), "Expr_if"),
        (lambda x, y: sin(x) / x.model().zero, (0, 9), "which is 0"),
        (lambda x, y: x.model().external(x, "text"), (0, 9), "external"),
    ],
)
def test_a_refusal_names_the_constraint_and_the_variable(term, ends, cause):
    model = model_of(lambda x, y, z: z, ends, (1, 2), (None, None))
    model.zero = pyo.Param(initialize=0, mutable=True)
    model.external = pyo.ExternalFunction(lambda x, text: x)
    model.balance = pyo.Constraint([7], rule=lambda m, _: m.x[2] == term(m.x[0], m.x[1]))

    with pytest.raises(InputError, match=cause) as refusal:
        relax(model)
    assert "balance[7]" in str(refusal.value)
    assert "x[0]" in str(refusal.value)


def sos(model):
    return pyo.SOSConstraint(var=model.x, sos=1)


def logical(model):
    model.flag = pyo.BooleanVar()
    return pyo.LogicalConstraint(expr=~model.flag)


def flagged(model):
    model.flag = pyo.BooleanVar(initialize=True)
    return pyo.Constraint(expr=pyo.Expr_if(model.flag, 1, model.x[0]) >= 0.5)


def foreign(model):
    model.other = [wiggle()]
    return pyo.Constraint(expr=model.other[0].x[0] * model.x[0] <= 1)


def gapped(model):
    model.size = pyo.Var(domain=pyo.RangeSet(0, 10, 5))
    return pyo.Constraint(expr=model.size >= 1)


def unset(model):
    model.size = pyo.Param(mutable=True)
    return pyo.Constraint(expr=model.size * model.x[0] ** 2 >= 1)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (sos, "extra is of the kind SOSConstraint"),
        (logical, "extra is of the kind LogicalConstraint.*logical_to_linear"),
        (flagged, "extra has Expr_if of flag"),
        (foreign, r"x\[0\] is not part of the model"),
        (gapped, "the domain of the variable size"),
        (unset, "size in the constraint extra has no finite value"),
        (lambda model: pyo.Objective(expr=model.x[0]), "cost, extra; deactivate all but one"),
    ],
)
def test_what_cannot_be_relaxed_is_refused_by_name(extra, message):
    model = wiggle()
    model.extra = extra(model)
    with pytest.raises(InputError, match=message):
        relax(model)


@pytest.mark.parametrize("tolerance", [{"tol": 0}, {"rtol": -1}, {"tol": math.nan}, {"tol": "x"}])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(InputError, match="tol` must be a finite number"):
        netwright.relax(wiggle(), **tolerance)


@pytest.mark.long
def test_a_tolerance_out_of_reach_is_refused(monkeypatch):
    monkeypatch.setattr(encodings, "MOST_VERTICES", 200)
    monkeypatch.setattr(networks, "_MOST_BINARIES", 5)
    with pytest.raises(UnreachableError, match=r"the objective cost.*give a larger `tol`"):
        relax(model_of(lambda x: sin(x), (0, 6)), 1e-5)
