"""Fitted curves against a MILP that knows nothing of windows, and against exact arithmetic."""

from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

import netwright
from netwright import InputError, UnreachableError
from netwright.optimize.curves.fit import fit, fit_curve
from netwright.piecewise.min_link import fewest_links, min_link_path


def least_error(x, y, pieces):
    """Over the value v and the slope s at each row.

    A gap is straight, or has one kink, if its chord's slope lies between those at its ends, or has
    two, which join any lines. A kink at a row belongs to a gap beside it.
    """
    n, big = len(x), 200.0
    size = 2 * n + 1 + 3 * (n - 1)
    v, s, (error,), up, down, both = np.split(np.eye(size), np.cumsum([n, n, 1, n - 1, n - 1]))
    chord = np.diff(v, axis=0) / np.diff(x)[:, None]
    turns = [chord - s[:-1], s[1:] - chord]
    rules = [LinearConstraint(v + error, lb=y), LinearConstraint(v - error, ub=y)]
    rules += [LinearConstraint(turn - big * (up + both), ub=0) for turn in turns]
    rules += [LinearConstraint(turn + big * (down + both), lb=0) for turn in turns]
    rules.append(LinearConstraint((up + down + 2 * both).sum(axis=0), ub=pieces - 1))
    binary = np.arange(size) > 2 * n
    bounds = Bounds(np.where(binary, 0, -np.inf), np.where(binary, 1, np.inf))
    return milp(error, constraints=rules, integrality=binary, bounds=bounds).fun


def errors(network, x, y):
    return abs(network(x)[:, 0] - y)


def jagged(seed, rows=9):
    random = np.random.default_rng(seed)
    x = np.cumsum(random.uniform(0.2, 2, rows))
    return x, random.normal(size=rows) + 4 * (seed % 2) * (x > x[4])


def distance(curve, x, y):
    """From the straight lines through the rows: largest at a row or a breakpoint."""
    places = np.union1d(x, curve.x)
    return errors(curve.network, places, np.interp(places, x, y)).max()


@pytest.mark.parametrize("seed", range(8))
def test_without_walls_no_path_has_fewer_links(seed):
    (x, y), pieces = jagged(seed), 1 + seed % 4
    best, walled = least_error(x, y, pieces), np.zeros(len(x) - 1, bool)

    assert fewest_links(x, y - best * 1.002, y + best * 1.002, walled, pieces) is not None
    assert fewest_links(x, y - best * 0.998, y + best * 0.998, walled, pieces) is None


@pytest.mark.parametrize("seed", range(24))
def test_no_function_stays_closer_to_the_lines_between_rows(seed):
    (x, y), pieces = jagged(seed, 9 if seed < 12 else 200), 1 + seed % 6
    closest = fit_curve(x, y, pieces=pieces)
    more, less = closest.error * 1.0001, closest.error * 0.9999
    fewest = fit_curve(x, y, less)

    assert distance(closest, x, y) <= closest.error
    assert distance(fewest, x, y) <= fewest.error <= less
    assert fewest.pieces == len(min_link_path(x, y - less, y + less)[0]) - 1 > pieces
    assert fit_curve(x, y, more).pieces <= pieces


def test_a_plateau_gets_no_peak():
    x, y = [0, 1, 9, 10], [0, 1, 1, 0]
    two = fit_curve(x, y, pieces=2)

    np.testing.assert_allclose(fit(x, y, 0.01)([2, 5, 8])[:, 0], 1, atol=0.01)
    assert two.error == pytest.approx(distance(two, x, y))
    assert two.error == pytest.approx(0.4)


def test_lines_from_each_of_several_rows_at_one_x_count():
    x, y = [0, 1, 1, 9, 9, 10], [0, 0.9, 1.1, 1.1, 0.9, 0]

    np.testing.assert_allclose(fit(x, y, 0.11)([2, 5, 8])[:, 0], 1, atol=0.01)


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
def test_solving_on_a_few_rows_gives_what_all_rows_give(noise):
    random = np.random.default_rng(0)
    x = np.sort(random.uniform(0, 10, 5000))
    y = np.sin(x) + noise * random.normal(size=5000)

    curve = fit_curve(x, y, 0.01)

    assert curve.pieces == len(min_link_path(x, y - 0.01, y + 0.01)[0]) - 1
    assert errors(curve.network, x, y).max() <= curve.error <= 0.01


def test_the_compiled_sweep_agrees(monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 300))
    interpreted = fit_curve(x, y, pieces=20)
    monkeypatch.setattr("netwright.optimize.curves.search.INTERPRETED_UP_TO", 0)

    assert fit_curve(x, y, pieces=20).error == pytest.approx(interpreted.error)


@pytest.mark.parametrize(("offset", "step"), [(0, 1e-9), (1.7e9, 0.01), (1.7e18, 1e9), (-50, 1)])
def test_the_error_is_true_of_the_stored_weights(tmp_path, offset, step):
    random = np.random.default_rng(0)
    k = random.permutation(200)
    x, y = offset + step * k.astype(float), 1000 + np.sin(k / 9) + 0.03 * random.normal(size=200)

    network = fit(x, y, 0.05)

    bound, (hidden, last) = network.certificate.error_bound, network.layers
    assert bound <= 0.05
    assert network.units == fit(k, y, 0.05).units
    units = [
        [*map(Fraction, unit)]
        for unit in zip(hidden.weight[:, 0], hidden.bias, last.weight[0], strict=True)
    ]
    for at, measured in zip(map(Fraction, x), map(Fraction, y), strict=True):
        exact = Fraction(last.bias[0]) + sum(c * max(w * at + b, 0) for w, b, c in units)
        assert abs(exact - measured) <= bound
    netwright.save(network, tmp_path / "f.onnx")
    (values,) = onnxruntime.InferenceSession(tmp_path / "f.onnx").run(None, {"input": x[:, None]})
    assert abs(values[:, 0] - y).max() <= bound
    assert network.certificate.domain == {"x": (x.min(), x.max())}
    assert network.switching == network.units - 1


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (range(8), [0, 1] * 4),
        (range(8), [0, 0, 1, 1, 2, 2, 3, 4]),
        ([0, 0, 1, 1], [0, 1, 2, 3]),
        (range(3), [0, 0, 0]),
        (range(3), [7.1, 7.1, 7.1]),
    ],
)
def test_a_tolerance_that_is_met_exactly_is_met(x, y):
    network = fit(x, y, 0.5)

    assert network.units == 1
    assert errors(network, x, y).max() <= network.certificate.error_bound <= 0.5


def test_a_tie_that_rounding_spoils_costs_pieces_and_not_the_tolerance():
    curve = fit_curve(range(4), [1.0, 1.1, 1.0, 1.1], 0.05)

    assert curve.pieces > curve.pieces_at_least == 1
    assert curve.error <= 0.05


def test_spare_pieces_are_not_used():
    x = np.linspace(-1, 2, 1000)
    curve = fit_curve(x, abs(x - x[374]), pieces=10**30)

    assert curve.pieces == 2
    assert curve.error < 1e-13


def test_repeated_x():
    x, y = [2, 0, 1, 2, 2], [5, 0, 1, 4, 4.5]

    assert fit_curve(x, y, pieces=5).error == pytest.approx(0.5)
    with pytest.raises(UnreachableError, match=r"indices 0 and 3: .* 0\.5001"):
        fit(x, y, 0.4)


def test_a_tolerance_below_rounding():
    with pytest.raises(UnreachableError, match="rounding"):
        fit([0, 1, 2.1], [0.1, 0.7, 0.2], 1e-18)


@pytest.mark.parametrize(
    ("x", "y", "goal", "message"),
    [
        ([0, 1], [0, 1], {}, "either"),
        ([0, 1], [0, 1], {"tol": 1, "pieces": 1}, "either"),
        ([0, 1], [0, 1], {"tol": np.nan}, "positive"),
        ([0, 1], [0, 1], {"pieces": 1.5}, "whole number"),
        ([0, 1], [0, np.nan], {"tol": 1}, r"y\[1\] is nan"),
        ([0, 1], np.ma.masked_equal([0, -9999], -9999), {"tol": 1}, "masked"),
        ([0, 1], [0], {"tol": 1}, "one y for each"),
        ([], [], {"tol": 1}, "two rows"),
        ([1, 1], [0, 0], {"tol": 1}, "two values of x"),
    ],
)
def test_bad_requests(x, y, goal, message):
    with pytest.raises(InputError, match=message):
        fit(x, y, **goal)
