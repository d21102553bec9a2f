"""The bounds for known equations, against closed forms and against actual approximations."""

import json

import numpy as np
import pytest

from netwright import rom
from netwright.rom.kolmogorov.laws import Fronts, linear_law, model_laws, shallow_law

BOX = {"x": (0, 1), "t": (0, 1)}
S = np.linspace(0, 1, 257)
X = (np.arange(600) + 0.5) / 600


def fronts(order, *paths, strengths=1.0):
    places = np.array(paths)[:, None]
    return Fronts((order,) * len(paths), places, strengths + 0 * places, (0.0, 1.0))


def laws(initial, box=BOX, **problem):
    found = model_laws(rom.build(initial, box, 1e-3, **problem))
    return {(law.models, law.cause): (law.rate, law.constant) for law in found}


@pytest.mark.parametrize("order", [0, 1])
def test_the_linear_constant_is_the_limit_of_the_weighted_tails(order):
    law = linear_law(fronts(order, S, strengths=1 + 2 * S), order)

    s, n = X[:, None] + 1 / 1200, 30
    u = (1 + 2 * s) * (s > X) * (s - X) ** order * np.exp(X - s)
    weights = (1 + 2 * s) ** (2 / (2 * order + 1))
    values = np.linalg.svd(u * np.sqrt(weights / weights.sum() / len(X)), compute_uv=False)
    assert np.linalg.norm(values[n:]) == pytest.approx(law.constant * n**-law.rate, rel=0.02)


@pytest.mark.parametrize("order", [0, 1])
def test_the_shallow_constant_is_met_by_the_best_lines_beside_a_parabola(order):
    law, n = shallow_law(fronts(order, 0.2 + 0.6 * S**2), order), 8

    s, middles = np.linspace(0, 1, 4001), (np.arange(n)[:, None] + 0.5) / n
    lines = 0.6 * (2 * middles * s - middles**2 + 1 / (8 * n**2))
    gap = np.abs(0.6 * s**2 - lines).min(0).max()
    z = gap * (2 * X - 1)
    u = (z > 0) * z**order
    error = np.sqrt(2 * gap * np.mean((u - np.polyval(np.polyfit(z, u, 1), z)) ** 2))
    assert 0.97 * error < law.constant * n**-law.rate <= error


def test_only_what_a_front_sweeps_alone_and_inside_the_domain_counts():
    assert linear_law(fronts(0, 3 * S - 1), 0).constant == pytest.approx(1 / np.pi)
    assert linear_law(fronts(0, 2 * S * (1 - S)), 0).constant == pytest.approx(0.5**0.5 / np.pi)
    assert linear_law(fronts(0, S, S + 0.25), 0).constant == pytest.approx(0.5 / np.pi)
    assert linear_law(fronts(0, S, S), 0).constant is None
    assert shallow_law(fronts(0, S**2, S**2), 0).constant is None
    assert shallow_law(fronts(0, 1 + S**2), 0).constant is None


def test_a_front_at_a_varying_speed_is_hard_for_both():
    found = laws("2*step(-x)", {**BOX, "m": (0, 1)}, speed="m")

    assert found["linear", "jump"] == (0.5, pytest.approx(2 / np.pi))
    assert found["shallow", "jump"] == (1, pytest.approx(2 * (2 / 128) ** 0.5, rel=0.03))


def test_a_front_that_is_still_or_moves_along_a_plane_gives_no_bound():
    plane, still = laws("step(-x)", speed=1), laws("step(0.5-x)", speed="x-0.5")

    assert [key for key, (rate, _) in plane.items() if rate] == [("linear", "jump")]
    assert set(still.values()) == {(None, None)}


def test_kinks_and_curvature_give_faster_rates():
    ramp, parabola = laws("max(-x, 0)", speed=1), laws("x^2", speed=1)

    assert ramp["linear", "kink"] == (1.5, pytest.approx(1 / (3**0.5 * np.pi**2), rel=1e-3))
    assert ramp["shallow", "curvature"] == parabola["linear", None] == (None, None)
    assert parabola["shallow", "curvature"] == (2, pytest.approx(180**-0.5, rel=0.02))


def test_a_kink_that_the_velocity_cancels_gives_no_bound():
    found = laws("max(x-1, 0)", equation="wave", speed=1, velocity="-step(x-1)")

    assert not any(rate for rate, _ in found.values())


def test_the_command_takes_an_equation_or_its_model(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("netwright.rom.kolmogorov.laws._SNAPSHOTS", 24)
    file = tmp_path / "model.nwr"
    rom.save(rom.build("step(-x)", BOX, 1e-3, speed=1), file)
    equation = ("--speed", "1", "--initial", "step(-x)", "--on", "x=0:1", "--on", "t=0:1")

    words = cli("rom", "widths", file)[1]
    facts = json.loads(cli("rom", "widths", *equation, "--json")[1])

    assert "at least 0.3183 N^-0.5" in words
    assert "moves along a plane" in words
    assert facts["continuum_lower"][0] < (1 + np.e**2) ** -0.5 < facts["continuum_upper"][0]
    assert (facts["laws"][0]["rate"], facts["laws_evidence"]) == (0.5, "estimated")
    for wrong in ((), (file, *equation), (file, "--u", "v"), (file, "--periodic")):
        assert cli("rom", "widths", *wrong)[0] == 2
