"""Functions that cannot be traced."""

import math
import re
import zlib

import numpy as np
import pytest
from long_run import quick_then_long
from scipy import special

import netwright
from netwright import InputError, UnreachableError

UNIT = (0, 1)


def box(*ranges):
    return dict(zip("pqrst", ranges, strict=False))


def noise(x):
    return zlib.crc32(np.float64(x).tobytes()) / 2**31 - 1


def largest_error(network, f):
    lo, hi = np.array(list(network.certificate.domain.values())).T
    shares = np.random.default_rng(1).uniform(-0.1, 1.1, (5000, len(lo))).clip(0, 1)
    points = lo + (hi - lo) * shares
    return abs(network(points) - [np.ravel(f(*point)) for point in points]).max(axis=0)


CASES = {
    "bessel": (lambda x: special.j0(float(x)), box((0, 20)), 1e-6, 130),
    "sine": (math.sin, box((0, math.pi)), 1e-6, 50),
    "hinge": (lambda x: max(float(x), 0.3), box(UNIT), 1e-9, 2),
    "kink": (lambda x: abs(math.sin(x)), box((1, 4)), 1e-6, 60),
    "root": (math.sqrt, box(UNIT), 1e-5, 60),
    "front": (lambda x: math.tanh(1000 * (x - 0.37)), box(UNIT), 1e-5, 80),
    "spike": (lambda x: math.exp(-1e6 * (x - 0.37) ** 2), box(UNIT), 1e-4, 60),
    "zero": (lambda x: 0 * float(x), box(UNIT), 1e-6, 0),
    "outputs": (lambda x: (math.sin(x), special.j1(x), 2), box((0, 5)), 1e-4, 80),
    "beta": (lambda x, y: special.beta(float(x), float(y)), box((1, 3), (1, 3)), 1e-4, 220),
    "kinked factor": (lambda x, y: abs(float(x) - 0.3) * math.exp(y), box(UNIT, UNIT), 1e-4, 60),
    "three": (lambda x, y, z: math.sin(x + y + z), box(UNIT, UNIT, UNIT), 1e-2, 200),
    "sum": (lambda a, b, c, d: math.sin(a) + b * b + math.exp(c) + d, box(*[UNIT] * 4), 1e-6, 90),
    "product": (lambda a, b, c, d: math.sin(a) * b * math.exp(c) * d, box(*[UNIT] * 4), 1e-4, 180),
}


@pytest.mark.parametrize("name", quick_then_long(CASES, 5))
def test_the_estimate_holds_and_the_network_is_small(name):
    f, domain, tol, units = CASES[name]
    network = netwright.compile(f, domain, tol)
    claim = network.certificate

    assert claim.evidence == "estimated"
    assert re.search(r"[\d,]+ samples.*held-out", claim.method)
    assert (largest_error(network, f) <= claim.error_bounds).all()
    assert claim.error_bound <= tol
    assert network.units <= units


def test_calls_stay_in_the_box_and_never_repeat():
    seen = []

    def simulator(y, x, gain=2.0):
        seen.append((float(x), float(y)))
        return gain * math.exp(-x * y)

    domain = {"x": (0.1, 0.7), "unused": UNIT, "y": (-1, 1 / 3), "gain": (3, 3)}
    network = netwright.compile(simulator, domain, 1e-3)

    assert len(set(seen)) == len(seen) < 1000
    assert f"{len(seen)} samples" in network.certificate.method
    assert all(0.1 <= x <= 0.7 and -1 <= y <= 1 / 3 for x, y in seen)
    assert network([[0.5, 0.2, -1, 3]])[0, 0] == pytest.approx(3 * math.exp(0.5), abs=1e-3)


def test_a_function_of_arrays_only():
    def ramp(x):
        y = x.copy()
        y[x < 0.5] = 0.5
        return y

    assert netwright.compile(ramp, box(UNIT), 1e-6)([[0.2], [0.9]]).ravel() == pytest.approx(
        [0.5, 0.9], abs=1e-6
    )


@pytest.mark.parametrize("options", [{"dtype": "float32"}, {"depth": 1}, {"depth": 2}])
def test_options_reach_the_compiler(options):
    f = CASES["kink"][0]
    network = netwright.compile(f, box((1, 4.1)), 1e-4, **options)
    assert largest_error(network, f) <= network.certificate.error_bound <= 1e-4
    assert network.dtype == options.get("dtype", "float64")
    assert network.depth <= options.get("depth", 100)


def test_the_file_round_trips_and_is_never_verified_as_proved(tmp_path, cli):
    network = netwright.compile(["p^2", math.sin], box(UNIT), 1e-4)
    netwright.save(network, tmp_path / "f.onnx")
    netwright.save(netwright.compile(["p^2", math.sin], box(UNIT), 1e-4), tmp_path / "again.onnx")

    assert network.certificate.formulas == ("p^2", "<sin>")
    assert netwright.load(tmp_path / "f.onnx").certificate == network.certificate
    assert (tmp_path / "f.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()
    for extra in ([], ["--tol", 1]):
        status, out, errors = cli("verify", tmp_path / "f.onnx", *extra)
        assert (status, out) == (2, "")
        assert "no formula to check" in errors
    assert cli("verify", tmp_path / "f.onnx", "p^2", "sin(p)", "--tol", 1e-4)[0] == 0


@pytest.mark.parametrize(
    ("f", "domain", "words"),
    [
        (lambda x: math.sin(x) + 1e-4 * noise(x), box(UNIT), "noisy"),
        (lambda x: round(math.sin(x), 4), box(UNIT), "noisy"),
        (lambda x, y: math.sin(x + y) + 1e-4 * noise(x + 7 * y), box(UNIT, UNIT), "noisy"),
    ],
)
def test_the_tolerance_that_a_refusal_offers_is_met(f, domain, words):
    with pytest.raises(UnreachableError, match=words) as refusal:
        netwright.compile(f, domain, 1e-6)
    tol = float(re.search(r"tolerance of about (\d\.\de-\d+)", str(refusal.value))[1])
    network = netwright.compile(f, domain, tol)
    assert largest_error(network, f) <= network.certificate.error_bound <= tol < 1e-2


@pytest.mark.parametrize(
    ("f", "domain", "kind", "words"),
    [
        (lambda x: float(x > 0.3), box(UNIT), UnreachableError, r"p=0\.3.*below 0\.5"),
        (lambda x, y: abs(float(x) - y), box(UNIT, UNIT), UnreachableError, "rank is too high"),
        (lambda x: math.sin(1e6 * x), box(UNIT), UnreachableError, "too many waves"),
        (math.tan, box((0, 2)), InputError, r"pole near p=1\.5707"),
        (lambda x: special.y0(float(x)), box(UNIT), InputError, r"-inf at p=0\.0"),
        (math.log, box(UNIT), InputError, r"raised ValueError at p=0\.0"),
        (lambda x: 1j * float(x), box(UNIT), InputError, "return a real number"),
        (lambda x: None if x > 0.5 else 1, box(UNIT), InputError, r"None at p=1\.0"),
        (lambda x: [1, 2] if x > 0.5 else 1, box(UNIT), InputError, "elsewhere it returns 1"),
        (math.hypot, box(*[UNIT] * 5), InputError, "5 variables is not sampled"),
    ],
)
def test_refusals(f, domain, kind, words):
    with pytest.raises(kind, match=words):
        netwright.compile(f, domain, 1e-4)
