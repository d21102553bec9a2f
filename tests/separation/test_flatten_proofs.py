"""The terms of flattening's proofs, each where nothing else would make up for it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from oracles import mp
from test_flatten import CUBE, check, deep, values

from netwright.errors import UnreachableError
from netwright.network.network import Layer, Network
from netwright.separation.flattening import search
from netwright.separation.flattening.activations import SMOOTH
from netwright.separation.flattening.distance import (
    Outcome,
    fourth_derivatives,
    grid_for,
    prove_on_grid,
)
from netwright.separation.flattening.flatten import flatten
from netwright.separation.flattening.regions import Ball, Chart, Gaussian, Hull, Region

SUM = Layer([[1.0]], [0.0], "identity")


def chart_of(*layers, stray=0.0):
    rank = layers[0].weight.shape[1]
    region = Region(np.zeros(rank), np.ones(rank), is_round=False)
    return Chart(region, np.eye(rank), layers, np.full(len(layers[0].bias), stray))


def on_grid(chart, shallow, allowed, limit=9.0):
    hull = Hull(np.eye(len(chart.rows)))
    return prove_on_grid(chart, hull, shallow, limit, grid_for(chart, shallow, allowed))


@pytest.mark.parametrize("name", ["tanh", "sigmoid"])
def test_the_peaks_of_the_derivatives(name):
    peaks = np.max([np.abs(list(mp.diffs(getattr(mp, name), z / 50, 4))) for z in range(90)], 0)
    for order in range(1, 5):
        assert 1 <= SMOOTH[name].bound(order, 9.0) / peaks[order] < 1.01


def test_fourth_derivatives_are_met_where_every_term_is_positive():
    first, second, terms = [[0.5, 0.25], [0.125, 1.0]], [[0.5, 0.75]], (0.1, 1.0, 0.5, 0.3, 0.2)

    def curve(z):
        return mp.polyval(terms[::-1], z)

    def exact(*t):
        return curve(mp.fdot(second[0], [curve(mp.fdot(row, t)) for row in first]))

    layers = [Layer(w, np.zeros(len(w)), "polynomial", coefficients=terms) for w in (first, second)]
    found = fourth_derivatives(tuple(layers), 0.0)[0][0]
    for j, k in itertools.product(range(2), repeat=2):
        truth = mp.diff(exact, (1.3, 1.3), (2 * np.bincount([j, k], minlength=2)).tolist())
        assert 1 <= found[j, k] / truth < 1 + 1e-6


@pytest.mark.parametrize("allowed", [1e-3, 0.03, 3.0])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_crest_between_the_points_of_a_grid_is_not_missed(rank, allowed):
    """Waves of height 1 in all, which meet at a cell's centre."""
    chart = chart_of(Layer(np.zeros((1, rank)), [0.0], "identity"))
    mean = Layer(np.full((1, rank), 1 / rank), [1.0], "identity")
    waves = Layer(3 * np.eye(rank), np.zeros(rank), "cos")
    steps = grid_for(chart, (waves, mean), allowed).steps
    shallow = replace(waves, bias=-1.5 * steps), mean
    assert 2 <= on_grid(chart, shallow, allowed).bounds[0] < 2.15
    assert len(on_grid(chart, shallow, allowed, limit=1.999).witnesses)


def test_a_wave_that_vanishes_on_the_grid_is_counted_by_the_remainder():
    chart, nothing = chart_of(Layer([[4 * np.pi]], [0.0], "sin")), Layer([[0.0]], [0.0], "cos")
    assert 1 <= on_grid(chart, (nothing, replace(SUM, weight=[[0.0]])), 5.0).bounds[0] < 3


def test_a_grid_counts_the_stray_and_takes_no_kinks():
    wave = Layer([[1.0]], [0.0], "cos")
    assert on_grid(chart_of(wave, SUM, stray=0.01), (wave, SUM), 1e-6).bounds[0] >= 0.01
    steep = Layer([[1.0]], [0.0], "leaky_relu", slope=2.0)
    assert grid_for(chart_of(steep), (wave, SUM), 0.1) is None


@pytest.mark.parametrize(
    ("sizes", "names", "domain", "tol"),
    [
        ([9, 3, 3, 2], "tanh", CUBE, 0.01),
        (
            [9, 2, 2, 2, 1],
            [("sin", "square"), ("polynomial", "identity"), "cos", "sigmoid"],
            Ball(),
            1e-4,
        ),
    ],
)
def test_no_point_breaks_the_bound_from_a_grid(sizes, names, domain, tol, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "prove_on_cells", lambda *_: Outcome(None, np.empty((0, 1)), 0.0))
    monkeypatch.setattr(search, "PLANS", ())
    done, seen = check(deep(sizes, names, norm=2), domain, tol, tmp_path)
    assert seen > done.error_bound / 10


@pytest.mark.parametrize(("kink", "activation"), [(1.0, "cos"), (3.0, "relu"), (5.0, "relu")])
def test_a_steep_gaussian_tail_against_quadrature(kink, activation):
    """The source is zero on most of the Gaussian, and all of its norm lies beyond the kink."""
    x = np.linspace(-14, 14, 56_001)
    masses = np.exp(-x * x / 2) / np.sqrt(2 * np.pi) * (x[1] - x[0])
    height = 1 / np.sqrt(masses @ np.maximum(x - kink, 0) ** 2)
    source = Network((Layer([[2.0]], [-kink]), Layer([[height]], [0.0]), SUM))
    done = flatten(source, Gaussian(0.5), 0.5, activation)
    errors = values(source, x[:, None] / 2) - values(done.network, x[:, None] / 2)
    assert np.sqrt(masses @ errors[:, 0] ** 2) <= done.error_bound


def test_a_shallow_network_of_many_inputs_needs_no_square_matrix():
    assert flatten(deep([200_000, 2, 1], "relu"), Ball(), 1e-6, "relu").method == "unchanged"


def test_a_fit_whose_proof_is_too_long_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(search, "_within_reach", lambda *_: "")
    monkeypatch.setattr(search, "_PROOF_WORK", 100)
    monkeypatch.setattr(search, "PLANS", ())

    with pytest.raises(UnreachableError, match=r"a fit of \d+ units meets it on samples"):
        flatten(deep([3, 3, 2, 1], "relu"), CUBE, 0.05)


def test_overflow_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(search, "_within_reach", lambda *_: "")
    source = Network((Layer([[1e60]], [0.0], "tanh"), SUM))
    with pytest.raises(UnreachableError, match="would overflow float32"):
        flatten(source, (-1e-60, 1e-60), 0.1, dtype="float32")
