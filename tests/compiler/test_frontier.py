"""The frontier, its command, and the trained networks beside it."""

import json
import sys
from functools import partial

import pytest

import netwright
from netwright.compiler import frontier, training
from netwright.constructions import sawtooth

EXP = "frontier", "exp(x)", "--on", "x=0:1", "--tol", 1e-4


@pytest.mark.parametrize(
    ("formula", "box"),
    [("log(x)", {"x": (1, 32)}), (["x*y", "-x"], {"x": (-1, 1), "y": (0, 1)})],
)
def test_units_fall_with_depth_and_stay_above_the_bound(formula, box):
    points = netwright.frontier(formula, box, 1e-4).points
    assert [point.depth for point in points] == list(range(1, len(points) + 1))
    built = [point for point in points if point.network is not None]
    units = [point.units for point in built]
    assert points[-len(built) :] == tuple(built)
    assert units == sorted(units, reverse=True)
    assert units.count(units[-1]) == 1
    assert units[-1] <= netwright.compile(formula, box, 1e-4).units
    for point in built:
        assert point.network.depth <= point.depth
        assert point.network.certificate.error_bound <= 1e-4
        assert point.units_at_least <= point.units


def test_a_linear_formula_has_one_point():
    (point,) = netwright.frontier("2*x", {"x": (0, 1)}, 1e-6).points
    assert (point.depth, point.units, point.units_at_least) == (1, 0, 0)


def test_depths_thin_out_and_hopeless_ones_are_not_tried(monkeypatch):
    network, tried = sawtooth(40), []

    def compile(*_, where, dtype, depth=None):
        tried.append(depth)
        if depth:
            raise netwright.UnreachableError
        return network

    monkeypatch.setattr(frontier, "compile", compile)
    points = netwright.frontier(network.certificate.formulas, {"x": (0, 1)}, 0.1).points
    assert [point.depth for point in points] == [*range(1, 13), 16, 21, 27, 35, 40]
    assert [point.units for point in points] == [None] * 16 + [80]
    assert tried == [None, 35]


def test_json(cli):
    status, out, err = cli(*EXP, "--json", "--max-depth", 2)
    first, second = json.loads(out)["points"]
    assert (status, err) == (0, "")
    assert (first["depth"], first["units"], first["units_at_least"]) == (1, 33, 32)
    assert (second["depth"], second["units_at_least"], second["evidence"]) == (2, 10, "proved")
    mean = json.loads(cli(*EXP, "--json", "--max-depth", 1, "--norm", "l2")[1])
    assert mean["norm"] == "l2"
    assert 16 < mean["points"][0]["units_at_least"] < 32


@pytest.mark.parametrize("formula", ["-x^2", "x", "x*y"])
def test_table_and_figure(cli, tmp_path, formula):
    plot, box = tmp_path / "frontier.svg", ("--on", "x=0:1", "--on", "y=0:1")
    status, out, _ = cli("frontier", formula, *box, "--tol", 1e-2, "--plot", plot)
    assert status == 0
    assert out.split()[:4] == ["depth", "units", "at", "least"]
    assert plot.read_text().startswith("<?xml")


@pytest.mark.long
@pytest.mark.parametrize(
    ("extra", "status", "words"),
    [
        (("--max-depth", 0), 2, "depth"),
        (("--plot", "frontier.txt"), 2, ".png"),
        (("--tol", -1), 2, "tolerance"),
        (("--tol", 1e-30), 1, "tolerance"),
        (("--train",), 2, "pip install torch"),
    ],
)
def test_failures(cli, monkeypatch, extra, status, words):
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = cli(*(EXP[: EXP.index("--tol")] if "--tol" in extra else EXP), *extra)
    assert outcome[:2] == (status, "")
    assert words in outcome[2]


@pytest.mark.long
def test_training_learns_and_repeats():
    pytest.importorskip("torch")
    run = partial(training.train, ["100*x^2", "x + y"], {"x": (0, 1), "y": (2, 3)}, [12], steps=150)
    first = run(seed=1)
    assert first == run(seed=1) != run(seed=2)
    assert 0 < first.rms_error < first.max_error < 10


def test_trained_errors_are_estimates(cli, monkeypatch, tmp_path):
    pytest.importorskip("torch")
    monkeypatch.setattr(training, "train", partial(training.train, steps=30))
    request = *EXP, "--train", "--max-depth", 2
    for point in json.loads(cli(*request, "--json")[1])["points"]:
        assert point["trained"]["evidence"] == "estimated"
        assert point["trained"]["max_error"] > point["error_bound"]
    assert "estimated: trained" in cli(*request, "--plot", tmp_path / "frontier.png")[1]
