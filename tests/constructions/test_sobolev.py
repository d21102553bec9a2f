"""Local Taylor polynomials on a partition of unity."""

import math

import mpmath
import numpy as np
import pytest

import netwright
from netwright import InputError, UnreachableError
from netwright.constructions import sobolev


def wave(d, k, frequency, tol):
    names = "xyz"[:d]
    formula = f"sin({frequency}*({'+'.join(names)}))"
    return sobolev(formula, dict.fromkeys(names, (0, 1)), tol, order=k, bound=frequency**k)


def largest_error(network, f):
    lo, hi = np.array(list(network.certificate.domain.values())).T
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (1500, len(lo))).clip(0, 1)
    points = (lo + (hi - lo) * shares).clip(lo, hi)
    with mpmath.workdps(40):
        pairs = zip(network(points)[:, 0].tolist(), points.tolist(), strict=True)
        return float(max(abs(value - f(*map(mpmath.mpf, point))) for value, point in pairs))


@pytest.mark.parametrize(
    ("d", "k", "frequency", "tols"),
    [
        (1, 1, 1, (3e-2, 1e-2, 3e-3)),
        (1, 2, 20, (3e-3, 1e-3, 3e-4)),
        (1, 3, 60, (3e-3, 1e-3, 2e-4)),
        (2, 1, 1, (0.2, 0.1, 0.06)),
        (2, 2, 1, (1.5e-3, 1e-3, 6e-4)),
    ],
)
@pytest.mark.long
def test_units_grow_as_the_error_to_the_minus_d_over_k(d, k, frequency, tols):
    networks = [wave(d, k, frequency, tol) for tol in tols]
    bounds = [network.certificate.error_bound for network in networks]
    for network, bound, tol in zip(networks, bounds, tols, strict=True):
        error = largest_error(network, lambda *x: mpmath.sin(frequency * sum(x)))
        assert bound / 3 < error <= bound <= tol

    slope = np.polyfit(np.log(tols), np.log([network.units for network in networks]), 1)[0]
    assert 0.78 < slope / (-d / k) < 1.05  # the products add a term in log(1/tol)


@pytest.mark.parametrize(
    ("formula", "f", "domain", "order", "bound", "tol"),
    [
        ("exp(x)", mpmath.exp, {"x": (-1, 1)}, 8, 2.72, 1e-8),
        ("abs(x - 1/3)", lambda x: abs(x - mpmath.mpf(1) / 3), {"x": (0, 1)}, 1, 1, 0.02),
        ("x*y^2 - y", lambda x, y: x * y**2 - y, {"x": (1, 3), "y": (-1, 0.1)}, 4, 0, 1e-6),
        ("exp(x*y)", lambda x, y: mpmath.exp(x * y), {"x": (0, 1), "y": (0, 1)}, 3, 8.2, 1e-2),
        ("cos(x+y)", lambda x, y: mpmath.cos(x + y), {"x": (0, 1e-3), "y": (2, 9)}, 3, 1, 1e-3),
        (
            lambda x, y, z: np.sin(x - y) * np.cos(z),
            lambda x, y, z: mpmath.sin(x - y) * mpmath.cos(z),
            {"x": (0, 1), "y": (0, 0.05), "z": (-1, 0)},
            2,
            1,
            0.03,
        ),
        ("2", lambda x: 2, {"x": (0, 1)}, 2, 1, 1e-2),
    ],
)
def test_the_bound_holds(formula, f, domain, order, bound, tol):
    network = sobolev(formula, domain, tol, order=order, bound=bound)
    claim = network.certificate
    assert largest_error(network, f) <= claim.error_bound <= tol
    assert claim.evidence == "proved"
    assert f"order {order} is at most {float(bound)}" in claim.assumptions[0]


def test_supplied_derivatives_are_an_assumption_that_the_file_keeps(tmp_path):
    def derivative(alpha, x, y):  # as wrong as it is allowed to be
        return 2 ** alpha[1] * math.sin(x + 2 * y + sum(alpha) * math.pi / 2) + 0.9e-3

    domain = {"x": (0, 1), "y": (0, 1)}
    network = sobolev(derivative, domain, 1e-2, order=3, bound=8, derivatives=True, accuracy=1e-3)
    netwright.save(network, tmp_path / "f.onnx")
    claim = netwright.load(tmp_path / "f.onnx").certificate

    assert claim == network.certificate
    assert claim.formulas == ("<derivative>",)
    assert "within 0.001" in claim.assumptions[1]
    assert largest_error(network, lambda x, y: mpmath.sin(x + 2 * y)) <= claim.error_bound


@pytest.mark.parametrize(
    ("function", "options", "kind", "words"),
    [
        ("sin(5*x)", {}, InputError, "bound 1 is false"),
        ("abs(x - 0.3)", {"bound": 0}, InputError, "it is false that"),
        (lambda alpha, x: math.sin(9 * x), {"derivatives": True}, InputError, "it is false that"),
        (lambda alpha, x: 1 / 0, {"derivatives": True}, InputError, "ZeroDivisionError"),
        (lambda alpha, x: 0, {"derivatives": True, "accuracy": 1}, UnreachableError, "known only"),
        (math.sin, {}, InputError, "derivatives=True"),
        ("1/x", {}, InputError, "undefined"),
        ("x", {"order": 0}, InputError, "order must be"),
        ("x", {"bound": math.nan}, InputError, "bound must be"),
        ("x", {"bound": 1e300}, UnreachableError, "cells"),
    ],
)
def test_refusals(function, options, kind, words):
    with pytest.raises(kind, match=words):
        sobolev(function, {"x": (0, 1)}, 1e-3, **{"order": 2, "bound": 1, **options})
