"""Flattening by low orders: bounds against hunted errors, closed forms and dense grids."""

import itertools
import re

import numpy as np
import pytest
from test_flatten import CUBE, PLAIN, check, deep, values

from netwright.errors import UnreachableError
from netwright.network.network import Layer, Network
from netwright.separation.flattening import low_orders, search
from netwright.separation.flattening.flatten import flatten
from netwright.separation.flattening.low_orders import ORDERS, LowOrders
from netwright.separation.flattening.regions import Ball, Gaussian, Region, rank_chart
from netwright.separation.flattening.relaxation import (
    KNOTS,
    Multipliers,
    best_multipliers,
    relax,
    upper_bound,
)


def typical(sizes, seed=0):
    """Tanh units with weights of variance 1/inputs, as training starts from."""
    random, layers = np.random.default_rng(seed), []
    for k, (before, units) in enumerate(itertools.pairwise(sizes), 2):
        weight, bias = random.normal(size=(units, before)), 0.1 * random.normal(size=units)
        layers.append(Layer(weight / before**0.5, bias, "tanh" if k < len(sizes) else "identity"))
    return Network(tuple(layers))


def chart_of(source, is_round):
    count = len(source.inputs)
    return rank_chart(source.layers, Region(np.zeros(count), np.ones(count), is_round))


@pytest.mark.parametrize(
    ("tol", "method"), [pytest.param(1, "constant", marks=pytest.mark.long), (0.3, "affine")]
)
def test_one_unit_is_proved_near_its_true_error_in_twenty_dimensions(tol, method, tmp_path):
    done, seen = check(typical([20, 16, 16, 1]), Ball(), tol, tmp_path)

    assert (done.method, done.network.units) == (method, 1)
    assert seen > 0.7 * done.error_bound


def test_the_affine_bound_of_a_sum_of_squares_is_exact():
    # Unit by unit it would be 4, but ‖x‖² is within 1/2 of 1/2 on the ball.
    source = Network(
        (Layer(np.eye(8), np.zeros(8), "square"), Layer(np.ones((1, 8)), [0.0], "identity"))
    )
    constant, affine, quadratic = LowOrders(source.layers, chart_of(source, True), 0).gaps(
        ORDERS[:3]
    )

    assert 0.5 <= constant < 0.505
    assert 0.5 <= affine < 0.505
    assert quadratic < 0.005


@pytest.mark.parametrize("seed", range(10))
def test_every_order_keeps_its_bound_on_a_dense_grid(seed):
    name, is_round = list(PLAIN)[seed], seed % 2 == 0
    source = deep(
        [2, 3, 2, 1 + seed % 3], [name, list(PLAIN)[seed - 4], "identity"], scale=1.3, seed=seed
    )
    activation, chart = ("cos", "relu")[seed // 2 % 2], chart_of(source, is_round)
    x = np.stack(np.meshgrid(*[np.linspace(-1, 1, 61)] * 2), axis=-1).reshape(-1, 2)
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1) if is_round else 1
    low, order = LowOrders(source.layers, chart, 0), ORDERS[seed % 5 : seed % 5 + 1]
    ((ridges, _),) = low.within(1.1 * low.gaps(order)[0] + 1e-3, activation, order, is_quick=False)
    hidden = PLAIN[activation](x @ ridges.rows.T @ ridges.rates.T + ridges.phases)
    errors = abs(hidden @ ridges.amplitudes.T + ridges.offsets - values(source, x)).max(axis=0)

    assert (errors <= ridges.gaps).all()
    assert errors.max() > ridges.gaps.max() / 3


def test_wrong_multipliers_give_a_worse_bound_and_never_a_false_one():
    source, random = deep([1, 2, 2, 1], "tanh", scale=2), np.random.default_rng(0)
    relaxed = relax(chart_of(source, False), np.inf)
    form, v = relaxed.outputs.rows[0], np.zeros((len(KNOTS), 2 + len(relaxed.bends)))
    v[:, 0], v[:, 1] = 1, KNOTS
    for j, (row, bend) in enumerate(zip(relaxed.sums, relaxed.bends, strict=True)):
        v[:, 2 + j] = np.interp(v @ row, KNOTS, bend)
    terms, square, (best, _) = best_multipliers(relaxed, form, 2, is_quadratic=True)
    form = form - np.append(terms, 0 * form[2:])
    truth = (v @ form - square[0, 0] * KNOTS**2).max()

    for noise in np.geomspace(1e-5, 1, 30):
        parts = (best.top, best.coordinates, best.quadratics)
        wrong = Multipliers(*(part + noise * random.normal(size=np.shape(part)) for part in parts))
        assert upper_bound(relaxed, form, square, wrong) >= truth


@pytest.mark.parametrize(("domain", "swing"), [(Ball(0.01), 0.05), ((-0.01, 0.01), 0.07)])
def test_units_that_never_bend_on_the_domain_give_their_exact_constant(domain, swing):
    hidden = Layer(np.eye(2), np.ones(2), "relu")
    source = Network((hidden, hidden, Layer([[3.0, 4.0]], [0.0], "identity")))
    done = flatten(source, domain, 0.1)

    assert done.method == "constant"
    assert swing <= done.error_bound < 1.001 * swing


def test_samples_of_the_whole_bulk_rule_out_orders_without_a_semidefinite_program(monkeypatch):
    monkeypatch.setattr(low_orders, "best_multipliers", None)
    source, bulk = typical([12, 8, 8, 1]), Region(np.zeros(12), np.full(12, 7.0), True, 1.0)
    low = LowOrders(source.layers, rank_chart(source.layers, bulk), 0)
    points = np.random.default_rng(1).standard_normal((20_000, 12))

    assert low.spread == pytest.approx(values(source, points).std(), rel=0.1)
    assert not list(low.within(0.1, "cos", ORDERS, is_quick=False))


def test_under_a_gaussian():
    source = typical([12, 8, 4, 1])
    done = flatten(source, Gaussian(0.03), 0.02)
    points = np.random.default_rng(0).normal(0, 0.03, (5000, 12))

    assert done.network.units == 1
    assert (
        np.sqrt(np.mean((values(source, points) - values(done.network, points)) ** 2))
        <= done.error_bound
    )


@pytest.mark.long
@pytest.mark.parametrize(("activation", "most"), [("cos", 20), ("relu", 120)])
def test_the_first_layer_is_kept_below_the_affine_bound(activation, most, tmp_path):
    done, _ = check(typical([20, 16, 16, 1]), Ball(), 0.2, tmp_path, activation, dtype="float32")

    assert done.method == "first layer"
    assert done.network.units <= most


@pytest.mark.long
@pytest.mark.parametrize("domain", [Ball(), CUBE])
def test_a_refusal_offers_nothing_that_a_constant_beats(domain, monkeypatch):
    monkeypatch.setattr(search, "PLANS", search.PLANS[:1])
    source = typical([10, 8, 8, 1])
    with pytest.raises(UnreachableError) as refusal:
        flatten(source, domain, 0.002)
    offer = re.search(r"; (\S+) can be met, with a width of (\d+);", str(refusal.value))
    points = np.random.default_rng(0).normal(size=(20_000, 10))
    points /= abs(points) if domain == CUBE else np.linalg.norm(points, axis=1, keepdims=True)

    assert offer[2] == "1" or float(offer[1]) < np.ptp(values(source, points)) / 2
    assert flatten(source, domain, float(offer[1])).network.units <= int(offer[2])
