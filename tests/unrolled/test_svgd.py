"""Stein variational gradient descent against exact moments and MCMC."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from netwright.errors import InputError, UnreachableError
from netwright.unrolled import svgd
from netwright.unrolled.stein_discrepancy import moment_error
from netwright.unrolled.stein_steps import Shaper

EXAMPLE = Path(__file__).parents[2] / "examples" / "multilevel_svgd.py"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize(("count", "dimension"), [(3, 2), (50, 1), (100, 3), (100, 30)])
def test_a_badly_scaled_gaussian_gets_its_mean_and_covariance(count, dimension):
    axes = np.linalg.qr(normal(dimension, dimension, seed=1))[0]
    white, mean = axes * np.geomspace(1e4, 1e-3, dimension), 1e3 * normal(dimension, seed=2)
    result = svgd(lambda x: (mean - x) @ white @ white.T, normal(count, dimension))
    points = (result.particles - mean) @ white

    assert result.converged
    np.testing.assert_allclose(points.mean(axis=0), 0, atol=2e-3)
    np.testing.assert_allclose(points.T @ points / count, np.eye(dimension), atol=2e-3)


@pytest.mark.parametrize("dimension", [1, 10])
def test_the_map_repeats_the_particles_and_pushes_new_samples(dimension):
    initial, new = normal(600, dimension), normal(4000, dimension, seed=1)
    result = svgd([lambda x: 1 - x, lambda x: 2 - np.exp(x)], initial)
    pushed = result.map(new)

    np.testing.assert_allclose(result.map(initial), result.particles, atol=1e-12)
    np.testing.assert_allclose(result.map(initial[7:8]), result.particles[7:8], atol=1e-9)
    assert stats.kstest(pushed.ravel(), stats.loggamma(2).cdf).statistic < 0.04
    assert np.array_equal(new, normal(4000, dimension, seed=1))


def test_two_modes_get_their_weights_from_far_away():
    def gradient(x):
        return 4 * special.expit(4 * x + np.log(2)) - 2 - x

    particles = svgd(gradient, normal(200) - 10).particles
    distance = stats.kstest(
        particles, lambda x: (stats.norm.cdf(x + 2) + 2 * stats.norm.cdf(x - 2)) / 3
    )
    assert particles.shape == (200,)
    assert distance.statistic < 0.05


def banana(width):
    """x₀ is standard normal, and x₁ is x₀² plus `width` times another, of variance 2 + width²."""

    def gradient(x):
        pull, scores = (x[:, 1] - x[:, 0] ** 2) / width**2, -x
        scores[:, 0], scores[:, 1] = x[:, 0] * (2 * pull - 1), -pull
        return scores

    return gradient


def funnel(x):
    """x₀ is standard normal, and x₁ is normal with the variance exp(x₀)."""
    precision = np.exp(-x[:, 0])
    return np.column_stack([(x[:, 1] ** 2 * precision - 1) / 2 - x[:, 0], -x[:, 1] * precision])


@pytest.mark.parametrize(
    ("gradient", "means", "variances"),
    [
        (banana(1), [0, 1], [1, 3]),
        (banana(1), [0, 1, 0, 0, 0, 0], [1, 3, 1, 1, 1, 1]),
        (funnel, [0, 0], [1, np.exp(0.5)]),
        (lambda x: -7 * x / (5 + (x * x).sum(axis=1, keepdims=True)), [0, 0], [5 / 3, 5 / 3]),
    ],
    ids=["banana", "banana among Gaussians", "funnel", "Student"],
)
def test_curved_ridges_and_heavy_tails_get_their_moments(gradient, means, variances):
    result = svgd(gradient, normal(200, len(means)))

    assert result.converged
    np.testing.assert_allclose(result.particles.mean(axis=0), means, atol=0.05)
    np.testing.assert_allclose(result.particles.var(axis=0), variances, rtol=0.05)


def test_pushed_samples_stay_on_a_ridge_that_the_wide_kernel_lengthened():
    initial, new = normal(200, 2, seed=2), normal(4000, 2, seed=1)
    initial = (initial - initial.mean(axis=0)) / initial.std(axis=0)
    result = svgd(banana(1), initial)
    pushed = result.map(new)

    assert result.converged
    np.testing.assert_allclose(result.map(initial), result.particles, atol=1e-9)
    np.testing.assert_allclose(pushed.var(axis=0), [1, 3], rtol=0.2)
    assert pushed[:, 1].min() > -4.5  # the target has one point in a million below that
    assert np.isfinite(result.map([[1e50, -1e50]])).all()


def test_a_ridge_that_stays_too_short_does_not_pass_for_convergence():
    result = svgd(banana(0.3), normal(60, 2), steps=300, tol=0.05)
    error = 2.09 / result.particles[:, 1].var() - 1

    assert not result.converged
    assert error > 0.1
    assert result.moment_error == pytest.approx(error, rel=0.2)


def test_the_moment_error_of_a_shifted_or_narrow_cloud_is_exact_for_a_gaussian():
    points = np.linalg.qr(np.column_stack([np.ones(50), normal(50, 3)]))[0][:, 1:] * 50**0.5

    assert moment_error(points, np.array([0.3, 0, 0]) - points) == pytest.approx(0.3, rel=1e-3)
    assert moment_error(points, -points / [1, 1.5, 1]) == pytest.approx(0.5, rel=1e-3)


def test_too_few_particles_cannot_vouch_for_a_curved_density():
    result = svgd(banana(1), normal(20, 2))

    assert (result.moment_error, result.converged) == (np.inf, False)


def test_the_shape_field_vanishes_on_a_large_true_sample_and_is_not_affine():
    points = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None]
    flat = np.linspace(-1, 1, 4000)[:, None] * 3**0.5
    settled, field = (
        Shaper(u, 1.0)((u - u.mean()) / u.std(), 0 * u)[-1].ravel() for u in (points, flat)
    )

    assert settled.std() < field.std() / 10
    np.testing.assert_allclose([field.mean(), field @ flat.ravel()], 0, atol=1e-8)


def test_steps_are_counted_by_level():
    calls = []

    def level(number):
        return lambda x: calls.append(number) or number - x

    result = svgd(map(level, range(3)), normal(40, 2), steps=[4, 0, 2], tol=0)

    assert calls == [0] * 4 + [2] * 2
    assert result.steps == (4, 0, 2)
    assert not result.converged
    np.testing.assert_allclose(svgd(level(0), normal(40, 2), steps=0).particles, normal(40, 2))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_gradient_names_the_level_and_step(bad):
    factors = iter([1, 1, 1, bad])
    with pytest.raises(InputError, match=r"non-finite value at level 1, step 3\b"):
        svgd([np.negative, lambda x: -x * next(factors)], normal(30, 2), steps=9, tol=0)


@pytest.mark.parametrize("gradient", [np.positive, np.zeros_like])
def test_a_density_without_an_integral_is_out_of_reach(gradient):
    with pytest.raises(UnreachableError, match="diverge"):
        svgd(gradient, normal(12, 2))


def test_gradients_that_drown_in_noise_do_not_pass_for_convergence():
    assert not svgd(lambda x: 1e9 * (1 + np.sin(1e6 * x)), normal(30, 2), steps=20).converged


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gradients", {"gradients": []}),
        ("gradients", {"gradients": 3}),
        ("gradients", {"gradients": lambda x: x.sum(axis=1)}),
        ("gradients", {"gradients": lambda x: None}),
        ("initial", {"initial": normal(2, 5)}),
        ("initial", {"initial": normal(9, 2, 2)}),
        ("initial", {"initial": np.ones((9, 2))}),
        ("initial", {"initial": normal(9, 1) * [1, 2]}),
        ("initial", {"initial": normal(9, 2) * np.nan}),
        ("steps", {"steps": -1}),
        ("steps", {"steps": [1, 2]}),
        ("steps", {"steps": np.array(2.5)}),
        ("tol", {"tol": -1}),
        ("moment_tol", {"moment_tol": 0}),
        ("bandwidth", {"bandwidth": 0}),
    ],
)
def test_bad_input_is_named(name, changes):
    with pytest.raises(InputError, match=name):
        svgd(**{"gradients": np.negative, "initial": normal(9, 2)} | changes)


@pytest.mark.parametrize("samples", [normal(4, 3), normal(2), [[0, np.inf]]])
def test_bad_samples_are_named(samples):
    with pytest.raises(InputError, match="samples"):
        svgd(np.negative, normal(9, 2)).map(samples)


def test_multilevel_matches_mcmc_for_a_third_of_the_cells():
    example, random = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
    data = example["measurements"](random)
    reference = example["metropolis"](example["Grid"](1024, data), 250, random)
    costs = []
    for sizes in ([1024], [16, 128, 1024]):
        _, cells, _, errors = example["trace"](sizes, data, normal(80, 4), reference)
        assert errors[-1] < 0.1
        costs.append(cells[np.argmax(errors < 0.1)])
    assert costs[0] > 3 * costs[1]


@pytest.mark.long
def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert (tmp_path / "figure.png").stat().st_size > 10_000
