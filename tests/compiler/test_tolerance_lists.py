"""A tolerance for each output."""

import json
import math

import numpy as np
import pytest

import netwright
from netwright import InputError, UnreachableError, verify

TEXTS, BOX, TOLS = ["sin(6*x)", "exp(x)"], {"x": (0, 1)}, [1e-2, 2e-4]
X = np.linspace(0, 1, 4001)
EXACT = np.column_stack([np.sin(6 * X), np.exp(X)])


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"depth": 1},
        {"width": 3},
        {"side": "upper"},
        {"dtype": "float32", "side": "lower"},
        {"rtol": 1e-7},
        {"rtol": 1e-7, "depth": 1, "side": "upper"},
        {"activation": "tanh"},
    ],
    ids=str,
)
def test_each_output_meets_its_own_with_fewer_units(options):
    network = netwright.compile(TEXTS, BOX, TOLS, **options)
    errors, rtol = network(X) - EXACT, options.get("rtol", 0)

    assert (abs(errors) <= TOLS + rtol * abs(EXACT)).all()
    assert (np.array(network.certificate.error_bounds) <= np.add(TOLS, 3 * rtol)).all()
    assert (errors * {"upper": 1, "lower": -1, None: 0}[options.get("side")] >= -1e-15).all()
    assert network.units < netwright.compile(TEXTS, BOX, min(TOLS), **options).units


def test_outputs_of_very_different_sizes():
    network = netwright.compile(["1e9*x*y", "x^2"], BOX | {"y": (0, 1)}, [1e3, 1e-9])

    assert (np.array(network.certificate.error_bounds) <= [1e3, 1e-9]).all()


def test_one_formula_given_twice_meets_the_tighter():
    network = netwright.compile(["x^2", "x^2"], BOX, [1e-5, 1e-2], depth=1)

    assert network.certificate.error_bounds[0] <= 1e-5


def test_a_sampled_function_takes_a_list():
    network = netwright.compile(lambda x: (math.sin(6 * float(x)), math.exp(float(x))), BOX, TOLS)

    assert (abs(network(X) - EXACT) <= TOLS).all()


def test_a_relative_claim_keeps_each_absolute_part(tmp_path):
    netwright.save(netwright.compile(TEXTS, BOX, [1e-2, 0], rtol=1e-4), tmp_path / "f.onnx")
    network = netwright.load(tmp_path / "f.onnx")

    assert network.certificate.atol == (1e-2, 0)
    assert verify.check_certificate(network).verdict == "proved"
    assert verify.check_certificate(network, method="search").verdict == "proved"


def test_verify_holds_each_output_to_its_own():
    network = netwright.compile(TEXTS, BOX, TOLS)
    swapped = verify.check_formula(network, TEXTS, BOX, TOLS[::-1])

    assert verify.check_formula(network, TEXTS, BOX, TOLS).verdict == "proved"
    assert (swapped.verdict, swapped.output) == ("refuted", 0)


@pytest.mark.long
def test_advice_raises_only_the_tolerance_that_fails():
    with pytest.raises(UnreachableError, match=r"0\.01,(\S+) can be met") as caught:
        netwright.compile(["x^3", "x^2"], BOX, [1e-2, 1e-18])
    advised = [float(tol) for tol in str(caught.value).split()[-4].split(",")]

    assert netwright.compile(["x^3", "x^2"], BOX, advised).certificate.error_bounds[1] < 1e-13


@pytest.mark.parametrize("tol", [[1e-2] * 3, [], [[1e-2, 1e-2]], [1e-2, -1], [1e-2, None]])
def test_malformed_lists(tol):
    with pytest.raises(InputError, match="tol"):
        netwright.compile(TEXTS, BOX, tol)


@pytest.mark.parametrize(
    "function", [netwright.frontier, netwright.lower_bound, netwright.minimize]
)
def test_other_functions_refuse_a_list(function):
    with pytest.raises(InputError, match="only compile and verify take a list"):
        function("x^2", BOX, TOLS)


def test_the_command_line(cli, tmp_path):
    given, file = (*TEXTS, "--on", "x=0:1"), tmp_path / "f.onnx"
    commas = cli("compile", *given, "--tol", "1e-2,2e-4", "--json", "-o", file)
    repeats = cli("compile", *given, "--tol", 1e-2, "--tol", 2e-4, "--json", "-o", file)

    assert commas == repeats
    assert json.loads(commas[1])["tol"] == TOLS
    assert cli("verify", file, *given, "--tol", "1e-2,2e-4")[0] == 0
    assert "against a tolerance of 1e-06" in cli("verify", file, "--tol", "1e-2,1e-6")[1]
    assert "take a list" in cli("frontier", *given, "--tol", 1e-2, "--tol", 2e-4)[2]
    assert "decimal mark" in cli("compile", *given, "--tol", "0,01", "--rtol", 0.1)[2]
