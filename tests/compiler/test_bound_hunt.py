"""Compile random requests, and hunt for a point where a certificate is wrong.

A draw depends on its seed alone. For a long run, set NETWRIGHT_HUNT_DRAWS to the number of draws
and NETWRIGHT_HUNT_START to the first seed.
"""

import os
import re
from dataclasses import replace

import _hunt
import numpy as np
import pytest
from _requests import Request, draw, draw_small, draw_written
from oracles import FUNCTION_NAMES, SPECIAL_NAMES

import netwright
from netwright import constructions
from netwright.network.certificate import Side

START = int(os.environ.get("NETWRIGHT_HUNT_START", 0))
SEEDS = range(START, START + int(os.environ.get("NETWRIGHT_HUNT_DRAWS", 44)))


def hunt(net, folder):
    netwright.save(net, folder / "net.onnx")
    return _hunt.hunt(folder / "net.onnx", kernel=net)


@pytest.mark.long
@pytest.mark.parametrize("draw", [draw, draw_written])
@pytest.mark.parametrize("first", SEEDS[::30])
def test_no_point_breaks_a_random_certificate(draw, first, tmp_path):
    seeds, shares = range(first, min(first + 30, SEEDS.stop)), []
    for seed in seeds:
        request = draw(seed)
        try:
            shares.append(hunt(request.compile(), tmp_path))
        except netwright.NetwrightError:
            continue
        except Exception as failure:
            failure.add_note(f"seed {seed}: {request}")
            raise

    assert len(shares) >= 0.7 * len(seeds) - 1, "too few draws compile"
    assert np.median(shares) > 0.5, "the hunt comes nowhere near the bounds"


@pytest.mark.long
@pytest.mark.parametrize(("draw", "count"), [(draw, 600), (draw_small, 2500)])
def test_the_draws_use_every_function(draw, count):
    text = " ".join(formula for seed in range(count) for formula in draw(seed).formulas)

    assert sorted(set(re.findall(r"(\w+)\(", text))) == FUNCTION_NAMES


def test_the_written_draws_use_every_construct():
    requests = list(map(draw_written, range(600)))
    text = " ".join(formula for request in requests for formula in request.formulas)

    assert set(re.findall(r"(\w+)\(", text)) >= {*SPECIAL_NAMES, "where", "if", "solve"}
    assert all(word in text for word in (" else ", " and ", " or ", "not ", "==", "; "))
    assert any(request.where for request in requests)
    assert any(isinstance(request.tol, tuple) for request in requests)


UNIT = (0.0, 1.0)
TRAPS = {
    "a shared sum with a common factor": Request(
        ("(2*x^2+2*y)*z + (2*x^2+2*y) + (2*x^2+2*y)*w",), dict.fromkeys("xyzw", UNIT), 1e-4
    ),
    "a root of an even power": Request(
        ("(x^2)^(1/2)*(y^6)^(1/2)",), {"x": (-1, 2), "y": (-2, 1)}, 1e-4
    ),
    "an edge touched along a line": Request(
        ("sqrt(x^2 - 2*x*y + y^2)",), {"x": UNIT, "y": UNIT}, 1e-2
    ),
    "a base that reaches zero": Request(("x^y",), {"x": UNIT, "y": (0.5, 2)}, 1e-3),
    "an error that underflows on the way": Request(
        ("x*y/d",), {"x": (-1e30, 1e30), "y": (-1e28, 1e28), "d": (1e200, 2e200)}, 1e-140
    ),
    "a narrow spike": Request(("x + exp(-1e8*(x - 0.3137)^2)",), {"x": UNIT}, 1e-3),
    "ends that float32 rounds": Request(("sqrt(x - 0.1)",), {"x": (0.1, 0.7)}, 1e-2, "float32"),
    "a fine root from zero": Request(("sqrt(x)",), {"x": UNIT}, 1e-9),
    "a fine length through zero": Request(("hypot(x, y)",), {"x": (-1, 2), "y": (-2, 1)}, 1e-9),
    "stages split to fit a width": Request(("sqrt(x*y)",), {"x": UNIT, "y": UNIT}, 1e-3, width=5),
}


@pytest.mark.long
@pytest.mark.parametrize("name", TRAPS)
def test_no_point_breaks_a_certificate_that_is_easy_to_get_wrong(name, tmp_path):
    hunt(TRAPS[name].compile(), tmp_path)


@pytest.mark.parametrize("levels", [0, 1, 5])
@pytest.mark.parametrize("x", [(-10, 10), (0.5, 3)])
def test_no_point_breaks_a_classic_construction(levels, x, tmp_path):
    hunt(constructions.product(levels, x, (-3, 0.5)), tmp_path)
    hunt(constructions.quotient(levels, x, (-3, -0.5)), tmp_path)
    hunt(constructions.polynomial([0.5, 0, 0, 1], levels, x), tmp_path)


@pytest.fixture(scope="module", params=["float64", "float32"])
def sound(request):
    return netwright.compile("sin(3*x)*y", {"x": (-1, 2), "y": UNIT}, 1e-3, dtype=request.param)


def test_the_hunt_finds_a_damaged_weight(sound, tmp_path):
    last = sound.layers[-1]
    layers = (*sound.layers[:-1], replace(last, weight=last.weight * 1.002))
    damaged = replace(sound, layers=layers, certificate=replace(sound.certificate))  # unbound

    assert hunt(sound, tmp_path) <= 1
    with pytest.raises(AssertionError, match="an output errs"):
        hunt(damaged, tmp_path)


def test_the_hunt_finds_a_bound_that_is_slightly_too_small(sound, tmp_path):
    used = hunt(sound, tmp_path) * sound.certificate.error_bound
    certificate = replace(sound.certificate, error_bounds=(0.98 * used,))

    with pytest.raises(AssertionError, match="an output errs"):
        hunt(replace(sound, certificate=certificate), tmp_path)


def test_the_hunt_finds_a_unit_bound_that_is_too_narrow(sound, tmp_path):
    bounds = [layer.copy() for layer in sound.certificate.unit_bounds]
    bounds[1][0, 1] = bounds[1][0].mean()
    certificate = replace(sound.certificate, unit_bounds=tuple(bounds))

    with pytest.raises(AssertionError, match="a unit of layer 1"):
        hunt(replace(sound, certificate=certificate), tmp_path)


def test_the_hunt_finds_a_wrong_side(sound, tmp_path):
    certificate = replace(sound.certificate, side=Side("upper"))

    with pytest.raises(AssertionError, match="on the wrong side"):
        hunt(replace(sound, certificate=certificate), tmp_path)


def test_the_hunt_finds_a_band_that_is_too_narrow(tmp_path):
    net = netwright.compile("exp(x)", {"x": (0, 6)}, rtol=1e-2, depth=1)
    certificate = replace(net.certificate, rtol=0.98e-2 * hunt(net, tmp_path))

    with pytest.raises(AssertionError, match="an output errs"):
        hunt(replace(net, certificate=certificate), tmp_path)
