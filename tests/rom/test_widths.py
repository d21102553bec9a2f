"""Bounds on the Kolmogorov widths of snapshots, against exact widths."""

import json

import numpy as np
import pytest

from netwright import rom
from netwright.errors import InputError
from netwright.rom.kolmogorov.widths import cell_sizes
from netwright.rom.snapshots.gather import gather

D1 = (1 + np.e**2) ** -0.5


def sweep(count, cells, kind):
    t, edges = np.linspace(0, 1, count)[:, None], np.linspace(0, 1, cells + 1)
    if kind == "averages":
        return edges, t, np.clip((t - edges[:-1]) * cells, 0, 1)
    x = edges if kind == "nodes" else (edges[1:] + edges[:-1]) / 2
    return x, t, 1.0 * (x < t)


def smooth(count=40):
    x, t = np.linspace(0, 1, 101), np.linspace(0, 1, count)[:, None]
    return x, t, 1 / (1 + 30 * t * x)


@pytest.fixture(scope="module")
def step():
    return rom.widths(*sweep(128, 1024, "averages"))


def test_a_sweeping_step_has_the_known_widths(step):
    assert step.continuum_lower[0] <= step.lower[0] <= D1 <= step.upper[0]
    assert step.upper[0] <= step.continuum_upper[0] < 1.05 * D1
    np.testing.assert_allclose(
        [step.lower[[1, 3]], step.upper[[1, 3]]], [[0.236, 0.164]] * 2, 0.015
    )
    assert (step.decay, step.rate) == ("algebraic", pytest.approx(0.5, abs=0.06))
    assert step.verdict == "no"


def test_the_bounds_are_tight_and_never_rise(step):
    assert list(step.n) == list(range(1, 129))
    assert (step.lower <= step.upper).all()
    assert (step.upper[:16] < 1.03 * step.lower[:16]).all()
    for bounds in (step.lower, step.upper, step.continuum_lower, step.continuum_upper):
        assert (np.diff(bounds) <= 0).all()


@pytest.mark.parametrize("kind", ["averages", "nodes", "centres"])
@pytest.mark.parametrize(("count", "cells"), [(24, 512), (200, 24)])
def test_the_widened_bounds_hold_the_continuum_when_the_data_are_coarse(count, cells, kind):
    widths = rom.widths(*sweep(count, cells, kind))

    exact = [D1, 0.236, 0.164]
    assert (widths.continuum_lower[[0, 1, 3]] <= exact).all()
    assert (widths.continuum_upper[[0, 1, 3]] >= exact).all()


def test_orthonormal_snapshots_tie_every_singular_value_and_are_still_bracketed():
    widths = rom.widths(np.arange(9.0), np.arange(8.0), np.eye(8))

    exact = np.sqrt(1 - np.arange(1, 9) / 8)
    np.testing.assert_allclose(widths.lower, exact, atol=1e-6)
    assert (widths.lower <= exact).all()
    assert (exact <= widths.upper).all()
    assert (widths.upper[:-1] < 1.06 * exact[:-1]).all()
    assert widths.verdict == "undecided"


def test_smooth_data_decay_exponentially_down_to_rounding():
    widths = rom.widths(*smooth(), tol=1e-10)

    (modes,) = widths.modes
    assert (widths.decay, widths.verdict) == ("exponential", "yes")
    assert widths.lower[modes.at_least - 2] > 1e-10 >= widths.upper[modes.at_most - 1]
    assert modes.at_most - modes.at_least in (0, 1)
    assert rom.widths(*smooth(), tol=1e-20).modes[0].at_most is None


def test_fields_on_an_uneven_plane_are_measured_in_their_integral_norm():
    x, y = np.linspace(0, 1, 41) ** 2, np.linspace(3, 1, 7)
    angles = np.linspace(0, np.pi, 12, endpoint=False)[:, None, None]
    plane = np.ones((41, 7))
    u = {"a": np.cos(angles) * np.sqrt(2 * x)[:, None] * plane, "b": np.sin(angles) * plane}

    widths = rom.widths((x, y), angles.ravel(), u)  # a circle of radius √2

    assert widths.lower[0] <= np.sqrt(2)
    assert np.sqrt(2) * np.cos(np.pi / 24) <= widths.upper[0] <= np.sqrt(2) + 1e-9
    assert widths.upper[1] < 1e-12
    assert (widths.decay, widths.verdict) == (None, "yes")


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_change_only_the_scale(unit):
    x, t, u = smooth(12)
    plain, scaled = rom.widths(x, t, u), rom.widths(4 * x, t, unit * u)

    np.testing.assert_allclose(scaled.lower[:5], 2 * unit * plain.lower[:5], 1e-6)
    assert [m.at_least for m in scaled.modes] == [m.at_least for m in plain.modes]


def test_equal_snapshots_take_one_mode_and_zeros_are_refused():
    x, t, u = smooth(6)

    assert rom.widths(x, t, np.ones_like(u)).modes[-1].at_most == 1
    with pytest.raises(InputError, match="zero"):
        rom.widths(x, t, 0 * u)


def test_the_command_prints_words_or_json_and_draws(cli, tmp_path):
    file, plot = tmp_path / "s.npz", tmp_path / "w.png"
    np.savez(file, **dict(zip(("x", "params", "u"), smooth(), strict=True)))

    status, words, _ = cli("rom", "widths", file, "--plot", plot)
    facts = json.loads(cli("rom", "widths", file, "--tol", "1e-3", "--json")[1])

    assert (status, plot.exists()) == (0, True)
    assert "A linear model can work" in words
    assert "proved" not in words
    assert len(facts["n"]) == len(facts["lower"]) == len(facts["upper"]) == 40
    assert facts["modes"] == [{"tol": 1e-3, "at_least": 5, "at_most": 5}]
    assert (facts["evidence"], facts["rate_evidence"]) == ("computed", "estimated")
    assert cli("rom", "widths", file, "--tol", "-1")[0] == 2
    assert cli("rom", "widths", file, "--plot", tmp_path / "w.txt")[0] == 2


@pytest.mark.parametrize(
    ("x", "noise", "is_masked"),
    [
        (np.linspace(0, 1, 41), 1e-4, False),  # the ends differ a little
        (np.linspace(0, 1, 41), 0, True),
        (np.linspace(0, 1, 7), 0, False),
        (np.linspace(0, 1, 41) + 1 / 80, 0, False),  # it starts as cell centres do
        (np.arange(40) / 40, 0, False),
        ((np.arange(40) + 0.5) / 40, None, False),  # the ends are equal by symmetry
    ],
)
def test_a_ring_is_measured_over_one_period_however_it_lists_its_seam(x, noise, is_masked):
    t = np.linspace(0.1, 0.9, 6)[:, None]
    u = t * np.cos(2 * np.pi * x) if noise is None else np.sin(2 * np.pi * (x - t))
    u[:, -1] += noise or 0
    if is_masked:
        u[:, 1] = np.nan
    snapshots = gather(x, t, u)

    assert cell_sizes(snapshots, False, (True,))[0].sum() == pytest.approx(1)
