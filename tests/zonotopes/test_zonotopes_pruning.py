import numpy as np
import pytest
from flint import fmpq
from long_run import quick_then_long
from pruning import largest, made, seen, shallow

from netwright.zonotopes import Zonotope, hausdorff, prune, sphere_distance
from netwright.zonotopes.bounds import branch_and_bound, transport_bound
from netwright.zonotopes.support import SupportDifference


def exact_square(rows, signs, linear):
    """The square of the largest size of Σ signs·|rows·x| + linear·x on the sphere, in rationals.

    At its maximum some terms are at their kinks and the others are linear, and x lies along the
    gradient within those kinks.
    """
    rational = np.vectorize(lambda value: fmpq(*value.as_integer_ratio()), otypes=[object])
    rows, signs, linear = map(rational, (rows, signs, linear))

    def across(vector, kinks):
        return vector - sum(kink * (vector @ kink / (kink @ kink)) for kink in kinks)

    def search(k, gradient, kinks):
        if k == len(rows):
            x = across(gradient, kinks)
            return (abs(abs(rows @ x) @ signs) + abs(linear @ x)) ** 2 / (x @ x) if x @ x else 0
        best = max(search(k + 1, gradient + side * rows[k], kinks) for side in (1, -1))
        kink = across(rows[k], kinks)
        return max(best, search(k + 1, gradient, [*kinks, kink])) if kink @ kink else best

    return search(0, linear, [])


def square(number):
    return fmpq(*number.as_integer_ratio()) ** 2


def awkward(random):
    """A small network with repeated, opposed, nearly parallel, dead and badly scaled units."""
    d, units, outputs = random.choice([1, 2, 3, 4, 7, 20]), random.integers(1, 9), 1
    inner = random.standard_normal((units, d))
    if random.random() < 0.3:
        inner, outputs = inner.round(), random.integers(1, 4)
    for i in random.integers(units, size=random.integers(units)):
        noise = random.choice([0, 1e-15, 1e-8, 1e-2]) * random.standard_normal(d)
        inner[i] = random.choice([-1, 1, 3, 0]) * inner[random.integers(units)] + noise
    outer = random.choice([-1, 1, 0.3, 0, 1e-9], (outputs, units), p=[0.3, 0.3, 0.3, 0.05, 0.05])
    dtype = random.choice([np.float32, np.float64])
    scales = 10.0 ** random.choice([0, 0, 0, 10, -22] if dtype == np.float32 else [0, 40, -155], 2)
    names = ["relu", "abs", "leaky_relu", "identity"]
    activation = random.choice(names) if random.random() < 0.7 else random.choice(names, units)
    slope = random.choice([0.1, -2.0, 5.0])
    return shallow(inner * scales[0], outer * scales[1], activation.tolist(), dtype, slope)


def extended(network, x):
    hidden, last = network.layers
    z = x.astype(np.longdouble) @ hidden.weight.T
    return np.where(z > 0, z, hidden.slopes * z) @ last.weight.T


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_holds_on_awkward_networks(seed):
    random = np.random.default_rng(seed)
    network = awkward(random)
    width = random.integers(network.width)
    result = prune(network, width)
    x = np.vstack([result.error.direction, random.standard_normal((3000, len(network.inputs)))])
    x[1:1000] = x[0] + x[1:1000] * np.geomspace(1e-8, 0.3, 999)[:, None]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    errors = abs(extended(network, x) - extended(result.network, x)).max(axis=1)

    assert result.network.width <= width
    assert result.network.dtype == network.dtype
    assert result.error.lower <= errors[0] <= errors.max() <= result.error_bound
    assert abs(network(x).astype(float) - result.network(x)).max() <= result.error_bound
    assert result.error_bound <= result.magnitude_error.upper
    assert result.error.lower <= result.magnitude_error.lower


@pytest.mark.parametrize("seed", quick_then_long(range(20), 6))
def test_each_prover_alone_is_above_the_exact_error(seed):
    random = np.random.default_rng(seed)
    d = random.integers(3, 6)
    inner = random.standard_normal((6, d))
    inner[3:] = inner[:3] + 10.0 ** random.integers(-2, 1) * inner[3:]
    signs, linear = random.choice([-1.0, 1.0], 6), random.standard_normal(d) * (seed % 3) / 5
    exact, function = exact_square(inner, signs, linear), SupportDifference(inner, signs, linear)

    assert exact <= square(transport_bound(function)) <= square(function.mass * (1 + 1e-7))
    for work in 0, 1e4, 1e6:
        bound, _ = branch_and_bound(function, np.eye(d)[0], rtol=1e-4, enough=0, work=work)
        assert exact <= square(bound)


@pytest.mark.parametrize("d", [1, 2, 3, 7])
@pytest.mark.parametrize("scale", [1, 1e90, 1e-200])
def test_the_bracket_holds_to_the_last_digit_where_generators_nearly_cancel(d, scale):
    random = np.random.default_rng(d)
    for gap in 0, 1e-15, 1e-12, 1e-6, 1:
        plus = scale * random.standard_normal((2, d)) * [[1], [random.choice([0, 1e-30, 1])]]
        minus, centre = -plus * (1 + gap * random.standard_normal(plus.shape)), gap * plus[1]
        found = hausdorff(Zonotope(plus, centre), Zonotope(minus), rtol=0.1)
        exact = exact_square(np.vstack([plus, minus]), np.repeat([1.0, -1.0], 2), centre)

        assert square(found.lower) <= exact <= square(found.upper)


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "d", "activation", "gain"),
    [
        ("random", 2, "relu", 10),
        ("random", 3, "abs", 3),
        ("random", 40, "relu", 1.1),
        ("random", 100, "abs", 1),
        ("clustered", 200, "relu", 5),
        ("trained", 10, "relu", 1.3),
    ],
)
def test_it_beats_magnitude_pruning(kind, d, activation, gain):
    network = made(kind, d, 64, activation)
    result, (plain, triangle) = prune(network, 16), largest(network, 16)

    assert result.network.width <= 16
    assert result.network.layers[0].activation == activation
    assert seen(network, result.network) <= result.error_bound
    assert gain * seen(network, result.network) < seen(network, plain)
    assert gain * result.error_bound < sphere_distance(network, plain, rtol=0.01).upper < triangle


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_tolerance_finds_the_units_that_were_copied(outputs):
    random = np.random.default_rng(0)
    inner = np.tile(random.standard_normal((4, 9)), (5, 1)) * random.uniform(1, 2, (20, 1))
    result = prune(shallow(inner, random.standard_normal((outputs, 20))), tol=1e-9)

    assert result.network.width == 4
    assert result.error_bound <= 1e-9


def test_a_looser_tolerance_takes_fewer_units():
    network = made("random", 2, 16, "relu")
    results = [prune(network, tol=tol) for tol in (1e-300, 2e-2, 1e-1, 100)]

    assert results[0].network is network
    assert results[0].error_bound == 0
    assert results[1].error_bound <= 2e-2
    assert results[2].error_bound <= 1e-1
    assert 16 > results[1].network.width > results[2].network.width > results[3].network.width == 0
