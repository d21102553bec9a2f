import _thread
import math
import runpy
import shutil
import signal
from dataclasses import replace
from fractions import Fraction
from itertools import count
from types import SimpleNamespace

import numpy as np
import pyomo.environ as pyo
import pytest
from long_run import quick_then_long
from scipy import optimize, sparse

import netwright
from netwright import InputError, UnreachableError
from netwright.formula.evaluate import sample
from netwright.formula.expr import add, call, multiply
from netwright.optimize.bracketing import loop
from netwright.optimize.bracketing.solving import Answer, by_highs
from netwright.optimize.milp.program import Program
from netwright.optimize.models import polishing
from netwright.optimize.models.bounding import Bounding
from netwright.optimize.models.duality import by_branching
from netwright.optimize.models.evaluation import Evaluator
from netwright.optimize.models.problem import ARGUMENT
from netwright.optimize.models.reading import read
from netwright.optimize.models.search import Search
from netwright.optimize.models.tubes import far_lines


def model_of(bounds, objective, *rows, sense=pyo.minimize, integers=()):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(len(bounds)), bounds=lambda _, k: bounds[k])
    for k in integers:
        model.x[k].domain = pyo.Integers
    model.rows = pyo.ConstraintList()
    for row in rows:
        model.rows.add(row(*model.x.values()))
    if objective is not None:
        model.cost = pyo.Objective(expr=objective(*model.x.values()), sense=sense)
    return model


def solved(model, gap=1e-4, **options):
    """A closed bracket, whose point Pyomo finds feasible and as good as is said."""
    found = netwright.solve(model, gap, timeout=600, **options)

    assert found.converged
    assert not found.infeasible
    assert found.upper - found.lower <= gap * max(1, abs(found.objective))
    assert sorted([found.bound, found.objective]) == [found.lower, found.upper]
    assert all(row.slack() >= -1e-6 for row in model.component_data_objects(pyo.Constraint))
    for name, value in found.point.items():
        x = model.find_component(name)
        assert x.value == value
        assert value in x.domain
        assert x.lb is None or x.lb <= value
        assert x.ub is None or value <= x.ub
    for cost in model.component_data_objects(pyo.Objective):
        assert cost() == pytest.approx(found.objective, rel=1e-9, abs=1e-9)
    return found


def holds(found, optimum, digits=1e-7):
    room = digits * max(1, abs(optimum))
    return found.lower - room <= optimum <= found.upper + room


def test_a_small_cost_on_an_unbounded_variable_is_not_taken_for_rounding():
    """Each unit of x gains only 1e-12, but it does so for ever."""
    ranges = [(0, None), (None, None), (-1, 1)]
    model = model_of(ranges, lambda x, z, y: y**2 - 1e-6 * z, lambda x, z, y: z <= 1e-6 * x)
    bounding = Bounding(read(model).problem)
    bounding.tighten(4, math.inf)

    assert (bounding.is_empty, bounding.least) == (False, -math.inf)
    assert not netwright.relax(model).x[1].has_ub()


def far_case(kind, seed):
    """A model whose gain for each unit of a variable is far below a solver's tolerance.

    Returns its optimum too. The integer n gains nothing, unless it opens the way to the far point.
    """
    random = np.random.default_rng(seed)
    a, b = (10.0 ** -random.uniform(4, 8, 2)).tolist()
    gain, tilt = float(random.uniform(2, 50)), 2.0 ** -int(random.integers(28, 48))
    plain, whole = (0, None), (0, 1)
    ends, cost, rows, optimum = {
        "ray": ((plain, FREE), lambda x, z: -a * z, [lambda x, z, n: z <= b * x], -math.inf),
        "ray of integers": (
            (plain, plain),
            lambda x, z: -a * z,
            [lambda x, z, n: z <= b * x],
            -math.inf,
        ),
        "ray between close costs": (
            (plain, plain),
            lambda x, z: x - (1 + tilt) * z,
            [lambda x, z, n: z <= x],
            -math.inf,
        ),
        "far bound": (
            (plain, (None, gain / a)),
            lambda x, z: -a * z,
            [lambda x, z, n: z <= b * x],
            -gain,
        ),
        "far bound behind a binary": (
            (plain, plain),
            lambda x, z: -a * z,
            [lambda x, z, n: z <= b * x, lambda x, z, n: z <= gain / a * n],
            1 - gain,
        ),
        "huge bound": (
            ((0, gain / a / b), FREE),
            lambda x, z: -a * z,
            [lambda x, z, n: z <= b * x],
            -gain,
        ),
        "huge bound between close costs": (
            ((0, 1 / tilt), plain),
            lambda x, z: x - (1 + tilt) * z,
            [lambda x, z, n: z <= x],
            -1.0,
        ),
        "feasible only far away": (
            (plain, plain),
            lambda x, z: 0,
            [lambda x, z, n: z >= x + 1, lambda x, z, n: z <= (1 + tilt) * x],
            0.0,
        ),
    }[kind]
    model = model_of(
        [*ends, whole, (-1, 1)],
        lambda x, z, n, y: y**2 + n + cost(x, z),
        *(lambda x, z, n, y, row=row: row(x, z, n) for row in rows),
        integers=[0, 2] if kind == "ray of integers" else [2],
    )
    return model, optimum


FAR = [
    (kind, seed)
    for seed in range(5)
    for kind in (
        "ray",
        "ray between close costs",
        "far bound behind a binary",
        "feasible only far away",
        "ray of integers",
        "far bound",
        "huge bound",
        "huge bound between close costs",
    )
]


@pytest.mark.parametrize(("kind", "seed"), quick_then_long(FAR, 3))
def test_no_ray_or_far_optimum_hides_below_the_solvers_tolerance(kind, seed):
    model, optimum = far_case(kind, seed)
    if optimum == -math.inf or (model.x[0].ub or 0) > 1e15:  # which counts as no bound
        with pytest.raises(UnreachableError, match=r"unbounded.*give bounds.*x\[0\]"):
            netwright.solve(model, timeout=600)
    else:
        found = netwright.solve(model, timeout=600)
        assert not found.infeasible
        assert found.lower <= optimum + 1e-9


def test_a_believed_bound_allows_for_what_the_solver_may_overlook():
    """x is narrow enough for the solver, which misses the 8e-6 that its whole range gains."""
    top, slope = 2**14, 1 + 2.0**-31
    model = model_of(
        [(0, top), (0, top), (-1, 1), *[(0, 1)] * 3],
        lambda x, z, gain, *y: -sum(v * v for v in y) - gain,
        lambda x, z, gain, *y: z <= slope * x,
        lambda x, z, gain, *y: gain <= z - x,
        lambda x, z, gain, *y: sum(y) <= 1.5,
    )

    assert solved(model).lower <= -1.25 - (top - top / slope)


@pytest.mark.parametrize("seed", quick_then_long(range(12), 2))
def test_branching_proves_the_optimum_of_a_milp_with_free_columns(seed):
    """For odd seeds two columns are opposite, so that only exact arithmetic rules out a ray."""
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(14, 8))
    matrix[:, 1] = -matrix[:, 2] if seed % 2 else matrix[:, 1]
    sides = np.column_stack([-random.uniform(1, 3, 14), random.uniform(1, 3, 14)])
    sides[10:, 0] = -np.inf
    integer = np.arange(8) >= 4
    bounds = np.where(integer[:, None], [-2.0, 2.0], [-np.inf, np.inf])
    best = optimize.milp(
        np.eye(8)[0],
        integrality=integer,
        bounds=tuple(bounds.T),
        constraints=(matrix, *sides.T),
        options={"mip_rel_gap": 0},
    ).fun
    program = Program(sparse.csr_array(matrix), sides, bounds, integer, ())

    assert by_branching(program, 0, math.inf, math.inf) == (pytest.approx(best, abs=1e-5), True)


FREE_PARTS = {
    "a slack": [lambda s, t, *x: s >= 0.3 * x[0] - x[1], lambda s, t, *x: t <= x[2] / 7],
    "a difference": [lambda s, t, *x: 0.3 * s - 0.3 * t == x[0] + x[1]],
    "a cone": [lambda s, t, *x: 0.1 * s - 0.7 * t >= x[0], lambda s, t, *x: s + t >= x[1]],
}


@pytest.mark.parametrize("name", quick_then_long(FREE_PARTS, 1))
def test_variables_that_stay_unbounded_and_gain_nothing_leave_the_bracket_closed(name):
    rows = *FREE_PARTS[name], lambda s, t, *x: sum(x) <= 1.5
    model = model_of([FREE] * 2 + [(0, 1)] * 3, lambda s, t, *x: -sum(v**2 for v in x), *rows)

    assert holds(solved(model), -1.25)


def crowd():
    """The least is −2.25, with any two variables at 1. No linear relaxation shows that."""
    return model_of([(0, 1)] * 5, lambda *x: -sum(v**2 for v in x), lambda *x: sum(x) <= 2.5)


def random_case(seed):
    """An objective and a constraint in two reals and an integer, for Pyomo and for NumPy alike."""
    random = np.random.default_rng(seed)
    units = 10.0 ** random.integers(-4, 7, 2) if seed % 2 else np.ones(2)

    def function():
        weights, picks = random.normal(size=(3, 3)).tolist(), random.permutation(9)[:3]

        def at(f, x, y, n):
            x, y = x / units[0], y / units[1]
            terms = [
                lambda a, b: x * y,
                lambda a, b: f.sin(3 * a * x + b),
                lambda a, b: abs(y - a / 2) * n,
                lambda a, b: f.exp(a * x / 2 + b * y / 2),
                lambda a, b: (x + n / 2 - a) ** 2 / 3,
                lambda a, b: y / (x + 2),
                lambda a, b: f.sqrt(y + 1) * x,
                lambda a, b: f.log(3 + x + y),
                lambda a, b: y**3 + a * n,
            ]
            return sum(c * terms[k](a, b) for k, (a, b, c) in zip(picks, weights, strict=True))

        return at

    bounds = [(-float(unit), 2 * float(unit)) for unit in units]
    return [*bounds, (-1, 2)], function(), function()


@pytest.mark.parametrize("seed", quick_then_long(range(14), 2))
def test_the_bound_is_below_every_point_of_a_fine_grid(seed):
    bounds, objective, row = random_case(seed)
    grid = np.meshgrid(*(np.linspace(*ends, 301) for ends in bounds[:2]), np.arange(-1, 3))
    costs, heights = np.broadcast_arrays(objective(np, *grid), row(np, *grid))
    limit, sign = float(np.quantile(heights, 0.3)), 1 if seed % 4 < 2 else -1
    best = (sign * costs[heights <= limit]).min()
    model = model_of(
        bounds,
        lambda *x: objective(pyo, *x),
        lambda *x: row(pyo, *x) <= limit,
        sense=pyo.minimize if sign == 1 else pyo.maximize,
        integers=[2],
    )

    assert sign * solved(model, 1e-3).bound <= best + 1e-9


@pytest.mark.parametrize("seed", quick_then_long(range(8), 1))
def test_probing_keeps_every_point_below_the_cutoff(seed):
    bounds, objective, row = random_case(seed)
    grid = np.array(np.meshgrid(*(np.linspace(*e, 201) for e in bounds[:2]), np.arange(-1, 3)))
    costs, heights = np.broadcast_arrays(objective(np, *grid), row(np, *grid))
    limit = float(np.quantile(heights, 0.3))
    cutoff = float(np.quantile(costs[heights <= limit], 0.05))
    kept = grid[:, (heights < limit - 1e-9) & (costs < cutoff + 1e-9)]
    rows = [lambda *x: row(pyo, *x) <= limit]
    reading = read(model_of(bounds, lambda *x: objective(pyo, *x), *rows, integers=[2]))
    bounding = Bounding(reading.problem)
    bounding.cap_objective(cutoff + 2e-9)
    for column in range(len(reading.variables)):
        bounding.probe(column, 3 + seed, math.inf)

    assert not bounding.is_empty
    assert bounding.least <= costs[heights <= limit].min()
    for column, x in enumerate(reading.variables):
        assert bounding.bounds.lo[column] <= kept[x.index()].min()
        assert bounding.bounds.hi[column] >= kept[x.index()].max()


def test_probing_proves_what_linear_programs_cannot():
    rows = [lambda x, y: x**2 + y**2 >= 1.2, lambda x, y: abs(x) + abs(y) <= 1]
    bounding = Bounding(read(model_of([(-2, 2)] * 2, None, *rows)).problem)
    bounding.tighten(8, math.inf)
    assert not bounding.is_empty

    bounding.probe(0, 3, math.inf)
    assert bounding.is_empty


@pytest.mark.parametrize(
    "name",
    quick_then_long(["pooling_haverly3pq", "synthes3", "chem", "ex5_3_2", "tln2", "st_robot"], 1),
)
def test_published_optima(shared, name):
    library = runpy.run_path(str(shared / "cases" / "models.py"))
    case = library["cases"]()[name]

    assert holds(solved(library["build"](case), 1e-3), case["optimum"], 1e-6)


FREE = (None, None)
HARD = {
    "undefined at its bound": (
        lambda: model_of([(0, 1), (0, 1)], lambda x, y: y - x * pyo.log(x), lambda x, y: x <= y),
        0,
    ),
    "data with rounding": (
        lambda: model_of(
            [(0, 9), (0, 1)],
            lambda x, b: x**3 + b,
            lambda x, b: x == 0.3 - 0.1 - 0.2 + 5 * b,
            integers=[1],
        ),
        0,
    ),
    "bounded only by a point's value": (
        lambda: model_of([(None, None)] * 2, lambda x, y: (x**2 - 1) ** 2 + (y - 3) ** 2 - 1),
        -1,
    ),
    "whole by an equation": (
        lambda: model_of(
            [(0, 7.5), (0, 9), (0, 1), (0, 1), (0, 1)],
            lambda x, y, *_: x + y,
            lambda x, y, a, b, c: x == a + 2 * b + 4 * c,
            lambda x, y, *_: x * y >= 20,
            integers=[2, 3, 4],
        ),
        9,
    ),
    "not whole by an equation": (
        lambda: model_of(
            [(0, 4), (0, 7)], lambda x, n: (x - 1.4) ** 2, lambda x, n: 2 * x == n, integers=[1]
        ),
        0.01,
    ),
    "a faint coefficient of a wide column": (
        lambda: model_of(
            [(-2e4, 3e4), (0.5, 2)],
            lambda x, y: 1e-3 * (1 - x) / 2e4 * abs((1 - x) / 2e4) - pyo.log10(y),
        ),
        -1e-3 * (29999 / 2e4) ** 2 - math.log10(2),
    ),
    "a valley in a wide box": (
        lambda: model_of([(-1e3, 1e3)] * 2, lambda x, y: 100 * (y - x**2) ** 2 + (1 - x) ** 2),
        0,
    ),
    "a big constant": (
        lambda: model_of(
            [(0, 1e9), (0, 1)],
            lambda x, b: 3 * b - pyo.sqrt(x) + x / 20,
            lambda x, b: x <= 1e9 * b,
            integers=[1],
        ),
        -2,
    ),
    "a parabola without bounds": (lambda: model_of([FREE], lambda x: x**2 - 2 * x), -1),
    "a polynomial without bounds": (lambda: model_of([FREE], lambda x: 3 * x**4 - 4 * x**3), -1),
    "a quadratic form without bounds": (
        lambda: model_of([FREE] * 2, lambda x, y: x**2 + x * y + y**2 - x),
        -1 / 3,
    ),
    "a barrier": (
        lambda: model_of([(0, None)], lambda x: x - 2 * pyo.log(x)),
        2 - 2 * math.log(2),
    ),
    "a bound that stands for none": (
        lambda: model_of([(0, 1e10)], lambda n: 4 * n**2 - 30 * n, integers=[0]),
        -56,
    ),
    "an entropy of mixing from 0": (
        lambda: model_of(
            [(0, 1)] * 2,
            lambda x, y: x * pyo.log(x / (x + y)) + y * pyo.log(y / (x + y)),
            lambda x, y: x + y >= 0.5,
        ),
        -2 * math.log(2),
    ),
    "a power times a logarithm from 0": (
        lambda: model_of([(0, 1)], lambda x: x**2.5 * pyo.log(x)),
        -1 / (2.5 * math.e),
    ),
    "on the edge of a root": (
        lambda: model_of([(-3, 3)] * 2, lambda x, y: pyo.sqrt(1 - x**2 - y**2) + x + y),
        -math.sqrt(2),
    ),
    "on the edge of a root in an equation": (
        lambda: model_of(
            [(0, 3), (0, 3), FREE],
            lambda x, y, z: z,
            lambda x, y, z: z == pyo.sqrt(x - 0.3 * y - 0.1) + (y - 1) ** 2,
        ),
        0,
    ),
    "a product of large integers": (
        lambda: model_of(
            [(1, 10**6)] * 2,
            lambda m, n: m + 3 * n,
            lambda m, n: m * n >= 12 * 10**8,
            integers=[0, 1],
        ),
        120_000,
    ),
    "linear": (lambda: model_of([(0, 3)], lambda x: -x, lambda x: 2 * x <= 3, integers=[0]), -1),
    "no variable": (lambda: model_of([], lambda: 2.5), 2.5),
}


@pytest.mark.parametrize("name", quick_then_long(HARD, 2))
def test_optima_known_in_closed_form(name):
    build, optimum = HARD[name]

    assert holds(solved(build()), optimum)


@pytest.mark.parametrize("cost", quick_then_long([lambda q: pyo.exp(q) - 1, lambda q: q**2], 1))
def test_a_hull_formulation_has_the_bounds_of_its_disjunct(cost):
    def hull(x, y, b):
        return (cost(y / (b + 1e-6)) - x / (b + 1e-6)) * (b + 1e-6) <= 0

    rows = hull, lambda x, y, b: x <= 40 * b, lambda x, y, b: y <= 3.7 * b
    model = model_of(
        [(0, None), (0, None), (0, 1)], lambda x, y, b: x - 3 * y + b, *rows, integers=[2]
    )
    grid = np.linspace(0, 3.7, 10**4)
    least = min(cost(y) - 3 * y + 1 for y in grid.tolist())

    assert Bounding(read(model).problem).bounds.magnitude.max() < 1e3
    assert holds(solved(model), least, 1e-5)


def test_presolve_is_off_while_a_term_is_too_wide_for_it():
    def faulty(task):
        return by_highs(task) if task.is_careful else Answer(-1e-7, by_highs(task).points)

    model = model_of(
        [(0, 40), (0, 25), (0, 1)],
        lambda x, y, b: x - 3 * y * b + b,
        lambda x, y, b: (pyo.exp(y) - 1 - x) * b <= 0,
        integers=[2],
    )
    model.x.set_values(dict.fromkeys(range(3), 0))

    assert searched(model, faulty, 1).lower <= 3 - 3 * math.log(3)


@pytest.mark.parametrize(
    ("ends", "row"),
    [
        ((0, 0.333333333333), lambda n, x: n * x >= 1),
        ((1.098612288669,) * 2, lambda n, x: pyo.exp(x) <= n),
        ((3.0000000000000004, 9), lambda n, x: x == n),
    ],
)
def test_data_rounded_to_twelve_digits_loses_no_integer(ends, row):
    model = model_of([(0, 9), ends], lambda n, x: n + x**2 / 1e9, row, integers=[0])

    assert holds(solved(model), 3)


@pytest.mark.parametrize("ends", [(-math.inf, math.inf), (0.0, math.inf), (-1e12, 3.0)])
def test_lines_hold_a_curve_without_bounds(ends):
    """The last two functions turn round far beyond any cell."""
    x = ARGUMENT
    square, fifth = multiply([(x, 2)]), multiply([(x, 5)])
    far = np.geomspace(1e-9, 1e40, 500)
    points = np.concatenate([far, -far, np.linspace(-9, 9, 500)]).clip(*ends)
    functions = [
        add([(multiply([(x, 4)]), 1), (square, -3), (call("sin", x), 5)]),
        add([(square, 1), (fifth, Fraction(-1, 10**60))]),
        add([(square, -1), (fifth, Fraction(-1, 10**60))]),
    ]
    assert far_lines(functions[0], *ends)
    for function in functions:
        for side, slope, floor in far_lines(function, *ends):
            assert np.all((1 - 2 * side) * sample(function, {x: points}) >= floor + slope * points)


def test_without_an_objective_a_feasible_point_is_found():
    model = model_of([(-2, 2)] * 2, None, lambda x, y: x**2 + y**2 == 1, lambda x, y: x * y == -0.4)

    assert solved(model).objective == 0


@pytest.mark.parametrize("sense", quick_then_long([pyo.maximize, pyo.minimize], 1))
def test_an_infeasible_model_has_no_point(sense):
    rows = lambda x, y: x**2 + y**2 == 1, lambda x, y: x * y >= 0.51
    model = model_of([(-2, 2)] * 2, lambda x, y: x, *rows, sense=sense)
    found = netwright.solve(model, timeout=600)

    assert (found.infeasible, found.converged, found.point) == (True, False, None)
    assert found.lower == found.upper == (math.inf if sense == pyo.minimize else -math.inf)
    assert model.x[0].value is None


@pytest.mark.parametrize(("ends", "integers"), [((2, 1), []), ((0.2, 0.8), [0])])
def test_bounds_that_leave_no_value_are_infeasible(ends, integers):
    assert netwright.solve(model_of([ends], lambda x: x**2, integers=integers)).infeasible


@pytest.mark.long
@pytest.mark.parametrize("name", ["cbc", "glpk", "appsi_highs", "scip_direct"])
def test_a_named_solver(name):
    if name in ("cbc", "glpk") and not shutil.which({"glpk": "glpsol"}.get(name, name)):
        pytest.skip(f"{name} is not installed")
    odd = model_of([(0, 9)] * 2, None, lambda x, y: x**2 - y**2 == 6, integers=[0, 1])
    found = solved(crowd(), 1e-3, solver=name)

    assert holds(found, -2.25)
    assert found.rests_on_solver
    assert netwright.solve(odd, timeout=600, solver=pyo.SolverFactory(name)).infeasible


@pytest.mark.parametrize(
    ("bounds", "objective", "error", "words"),
    quick_then_long(
        [
            ([(0, 1), (0, None)], lambda x, y: x * pyo.sin(y), InputError, r"x\[1\].*cost.*upper"),
            ([(-1, 1)], lambda x: 1 / x, InputError, r"cost has a pole.*x\[0\]"),
            ([(0, 699)], lambda x: -pyo.exp(x), InputError, r"cost.*passes 1e\+15"),
            ([(0, 1)], pyo.floor, InputError, r"cost has floor of x\[0\]"),
            ([(0, 1), (None, None)], lambda x, y: x**2 + y, UnreachableError, "unbounded"),
        ],
        1,
    ),
)
def test_a_refusal_names_its_cause(bounds, objective, error, words):
    model = model_of(bounds, objective)
    with pytest.raises(error, match=words):
        netwright.solve(model, timeout=600)

    assert model.x[0].value is None


@pytest.mark.parametrize(
    "options", [{"gap": 0}, {"timeout": -1}, {"solver": "absent"}, {"solver": 3}, {"progress": "x"}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        netwright.solve(crowd(), **options)


@pytest.mark.parametrize("checks", quick_then_long([0, 100, 30, 60, 130, 160, 200], 2))
def test_time_may_run_out_anywhere(monkeypatch, checks):
    calls = count()
    clock = SimpleNamespace(monotonic=lambda: math.inf if next(calls) >= checks else 0.0)
    monkeypatch.setattr(loop, "time", clock)
    model = crowd()
    model.cost.set_value(-model.cost.expr)
    model.cost.sense = pyo.maximize
    found = netwright.solve(model, 1e-7, timeout=600)

    assert not found.converged
    assert not found.infeasible
    assert found.lower <= 2.25 + 1e-7
    assert 2.25 <= found.upper == found.bound
    assert model.x[0].value == (found.point and found.point["x[0]"])


def test_progress_is_told_and_ctrl_c_keeps_the_best_point():
    told, model = [], crowd()

    def interrupt(words):
        told.append(words)
        _thread.interrupt_main()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in background jobs
    try:
        with pytest.raises(KeyboardInterrupt):
            netwright.solve(model, 1e-7, progress=interrupt)
    finally:
        signal.signal(signal.SIGINT, before)

    assert len(told) == 1
    assert told[0].startswith("optimum in [-2.")
    assert model.cost() == pytest.approx(-2.25)


def searched(model, solver, turns):
    search = Search(read(model).problem, 1e-6, solver)
    for _ in range(turns):
        if search.is_closed or not search.advance(math.inf):
            break
    return search


def test_infeasible_is_confirmed_without_presolve():
    def faulty(task):
        return by_highs(task) if task.is_careful else Answer(math.inf)

    assert searched(crowd(), faulty, 1).lower <= -2.25


def test_a_solver_that_denies_a_feasible_point_is_not_believed():
    def faulty(task):
        return replace(by_highs(task), bound=1e9)

    search = searched(crowd(), faulty, 2)

    assert search.upper == pytest.approx(-2.25)
    assert not search.is_closed
    assert not search.rests_on_solver


def test_slopes_agree_with_pyomos():
    from pyomo.core.expr.calculus.derivatives import differentiate

    model = model_of(
        [(0.5, 2)] * 4,
        lambda a, b, c, d: a * b / c + pyo.exp(-(d**1.5)) + 3,
        lambda a, b, c, d: pyo.sqrt(a + c * d) - 2 * b + a**d <= 1,
    )
    reading, point = read(model), np.array([0.7, 1.1, 1.9, 0.9])
    for x, value in zip(reading.variables, point, strict=True):
        x.value = value
    bodies, evaluator = [model.rows[1].body, model.cost.expr], Evaluator(reading.problem)
    slopes = [differentiate(body, wrt_list=reading.variables) for body in bodies]

    np.testing.assert_allclose(evaluator.values(point), [body() for body in bodies], rtol=1e-14)
    np.testing.assert_allclose(evaluator.slopes(point).toarray(), slopes, atol=1e-8)


@pytest.mark.long
def test_a_large_model_is_polished_by_linear_programs():
    model = model_of([(0.1, 4)] * 300, lambda *x: sum(x))
    for k in range(0, 300, 2):
        model.rows.add(model.x[k] * model.x[k + 1] == 2)
    polisher = polishing.Polisher(read(model).problem)
    point = polisher.polished(np.random.default_rng(0).uniform(0.5, 3, 300), math.inf)[0]

    assert polisher.verified(point, math.inf, math.inf).value == pytest.approx(300 * 2**0.5, 1e-5)
