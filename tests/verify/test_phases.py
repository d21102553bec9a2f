from fractions import Fraction
from itertools import product
from math import inf

import numpy as np
import pytest
from layered import LINEAR, exact, exact_pass, random_network
from long_run import quick_then_long
from scipy import sparse
from scipy.optimize import linprog

import netwright
from netwright import InputError, Layer, Network
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval
from netwright.verify import phases as program
from netwright.verify.goals import Goal
from netwright.verify.phases import PhaseSearch


def _condition(outputs, inputs=(), constant=0):
    rows = ({k: Fraction(v) for k, v in enumerate(row) if v} for row in (outputs, inputs))
    return Condition(*rows, Fraction(constant), False)


def _brute_force(network, box, clause):
    """The greatest margin, by a linear program for every choice of phases."""
    inputs, best = len(box.lo), -inf
    kinks = sum(int(np.sum(layer.slopes != 1)) for layer in network.layers)
    for signs in map(iter, product([1, -1], repeat=kinks)):
        values, rows = np.eye(inputs, inputs + 2), []  # over x, the margin, and 1
        for layer in network.layers:
            values = layer.weight @ values
            values[:, -1] += layer.bias
            for unit in np.flatnonzero(layer.slopes != 1):
                rows.append((sign := next(signs)) * values[unit])
                values[unit] *= 1 if sign > 0 else layer.slopes[unit]
        for c in clause:
            row = np.array([*(c.inputs.get(k, 0) for k in range(inputs)), -1, c.constant], float)
            rows.append(row + sum(float(v) * values[k] for k, v in c.outputs.items()))
        rows, ends = np.array(rows), [*zip(box.lo, box.hi, strict=True), (None, None)]
        result = linprog(-np.eye(inputs + 1)[-1], -rows[:, :-1], rows[:, -1], bounds=ends)
        best = max(best, -result.fun) if result.status == 0 else best
    return best


def _margin(network, point, clause):
    x, y = exact(point), exact_pass(network, point)[-1]
    return min(
        c.constant
        + sum(v * y[k] for k, v in c.outputs.items())
        + sum(v * x[k] for k, v in c.inputs.items())
        for c in clause
    )


def _problem(seed):
    """A network, a box, and clauses whose greatest margin is any given number."""
    random = np.random.default_rng(seed)
    inputs = [2, 5, 20][seed % 3]
    last = LINEAR if seed % 4 == 0 else ("identity",)
    network = random_network(random, [inputs, 3, 3, 2], LINEAR, last, scale=2.0)
    box = Interval(-np.ones(inputs), np.ones(inputs))
    rows = [
        [(random.integers(-3, 4, 2).tolist(), [Fraction(seed % 2, 3)]) for _ in range(size)]
        for size in (1, 2)
    ]

    def clauses(shift):
        return [[_condition(*row, shift) for row in clause] for clause in rows]

    best = max(_brute_force(network, box, clause) for clause in clauses(0))
    return network, box, lambda margin: clauses(margin - best)


@pytest.mark.parametrize("seed", quick_then_long(range(16), 6))
def test_agrees_with_enumerating_the_phases(seed, monkeypatch):
    network, box, clauses = _problem(seed)
    assert -1e-4 - 1e-7 <= PhaseSearch(network, box, clauses(-1e-4)).run(inf).upper < 0
    found = PhaseSearch(network, box, clauses(1e-4)).run(inf)
    assert found.upper >= 1e-4 - 1e-7
    assert np.all(abs(found.point) <= 1)
    assert max(_margin(network, found.point, clause) for clause in clauses(1e-4)) > 0
    # With no local search to end it early, the tree must still keep the maximum.
    monkeypatch.setattr(Goal, "climb", lambda *_: (-inf, box.middle))
    assert PhaseSearch(network, box, clauses(1e-4)).run(inf).upper == pytest.approx(1e-4, abs=1e-7)


@pytest.mark.parametrize("lie", ["infeasible", "duals"])
def test_a_wrong_solver_proves_nothing(lie, monkeypatch):
    network, box, clauses = _problem(1)
    random = np.random.default_rng(0)

    def solver(aim, *arguments, **options):
        result = linprog(aim, *arguments, **options)
        if result.status == 0 and lie == "duals":
            result.ineqlin.marginals = random.normal(result.ineqlin.marginals, 0.1)
        elif aim[-1] < 0:
            result.status = 2
        return result

    monkeypatch.setattr(program, "linprog", solver)
    monkeypatch.setattr(Goal, "climb", lambda *_: (-inf, box.middle))
    assert PhaseSearch(network, box, clauses(1e-3)).run(inf).upper >= 1e-3 - 1e-7


@pytest.mark.parametrize("seed", range(20))
def test_the_dual_bound_is_rounded_up(seed):
    random = np.random.default_rng(seed)
    matrix, limits, duals = random.normal(size=(6, 4)), random.normal(size=6), random.random(6)
    aim, bounds = matrix.T @ duals, Interval(-1e9 * random.random(4), 1e9 * random.random(4))
    rest = exact(aim) - exact(matrix).T @ exact(duals)
    true = exact(duals) @ exact(limits)
    true += np.maximum(rest * exact(bounds.lo), rest * exact(bounds.hi)).sum()
    assert program.dual_bound(aim, sparse.csr_array(matrix), limits, bounds, duals) >= true


def test_edge_cases():
    network = Network([Layer([[1.0], [-1.0]], [0.0, 0.0]), Layer([[1.0, 1.0]], [0.0], "identity")])
    box, touching = Interval([-1.0], [1.0]), [[_condition([-1])]]
    assert 0 <= PhaseSearch(network, box, touching).run(inf).upper < 1e-12
    assert PhaseSearch(network, box, touching * 3).run(-inf).upper >= 0
    assert PhaseSearch(network, box, []).run(inf).upper == -inf
    assert PhaseSearch(network, box, [[]]).run(inf).seen == inf
    assert PhaseSearch(network, box, [[_condition([1])]]).run(inf).seen == pytest.approx(1)
    with pytest.raises(InputError, match="piecewise linear"):
        PhaseSearch(Network([Layer([[1.0]], [0.0], "tanh")]), box, touching).run(inf)


def test_robustness_of_a_published_classifier(shared):
    network = netwright.load(shared / "public/onnx/marabou_torch_mnist2x10.onnx")
    point = np.random.default_rng(0).random(784)
    label, rows = network([point]).argmax(), np.eye(10)
    clauses = [[_condition(rows[k] - rows[label])] for k in range(10) if k != label]
    assert PhaseSearch(network, Interval(point).widen(1e-4), clauses).run(inf).upper < 0
    found = PhaseSearch(network, Interval(point).widen(0.5), clauses).run(inf)
    assert network([found.point]).argmax() != label


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1)])
def test_a_goal_covers_the_rounding_of_coefficients_on_values_that_cancel(signs):
    values = np.array([1e9, -1e9])
    condition = _condition([Fraction(sign, 3) for sign in signs])
    goal = Goal([condition], Interval([0.0], [1.0]), Interval(values))

    rounded = map(Fraction, goal.outputs[0])
    terms = zip(condition.outputs.values(), rounded, map(Fraction, values), strict=True)
    slip = sum((whole - near) * value for whole, near, value in terms)
    assert goal.constants.lo[0] <= slip <= goal.constants.hi[0]
