"""The superposition theorem: its lemmas in exact rationals, and its error against the function."""

import itertools
import runpy
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from netwright import kan
from netwright.errors import InputError, UnreachableError
from netwright.kan.kolmogorov import InnerFunction


def smooth(x):
    return np.sin(3 * x[:, 0]) * np.exp(x[:, 1])


def koppen(index, level, dim):
    """ψ(index/γ^level), by the recursion on the last digit."""
    base = 2 * dim + 2
    if level == 1:
        return Fraction(index, base)
    head, digit = divmod(index, base)
    if digit < base - 1:
        return koppen(head, level - 1, dim) + Fraction(
            digit, base ** ((dim**level - 1) // (dim - 1))
        )
    return (koppen(index - 1, level, dim) + koppen(head + 1, level - 1, dim)) / 2


@pytest.mark.parametrize(("dim", "depth"), [(2, 4), (3, 3), (4, 2)])
def test_the_inner_function_rises_strictly_and_its_steps_halve(dim, depth):
    inner, base = InnerFunction(dim, depth), 2 * dim + 2
    values = [inner(Fraction(i, base**depth)) for i in range(base**depth + 1)]
    steps = np.diff(values)

    assert values == [koppen(i, depth, dim) for i in range(len(values))]
    assert steps.min() == Fraction(1, base ** ((dim**depth - 1) // (dim - 1)))
    assert steps.max() <= Fraction(2, 2**depth * base)


def test_the_inner_function_is_continuous_between_its_points_and_converges():
    coarse, fine = InnerFunction(2, 2), InnerFunction(2, 5)
    points, tiny = [Fraction(i, 360) for i in range(1, 361)], Fraction(1, 10**12)

    assert all(0 <= coarse(x) - coarse(x - tiny) < 100 * tiny for x in points)
    assert max(abs(coarse(x) - fine(x)) for x in points) <= Fraction(1, 12)


def test_the_inner_sums_do_not_depend_on_the_function():
    one, other = (kan.superposition(text, 3, 1) for text in ("x1*x2*x3", "exp(x2)"))
    point = (0.3, Fraction(1, 7), 1)

    assert one.terms == 7
    assert all(one.inner_sum(q, point) == other.inner_sum(q, point) for q in range(7))
    assert one.exact(point) == sum(one.outer(q, one.inner_sum(q, point)) for q in range(7))


@pytest.mark.parametrize(("dim", "level"), [(2, 1), (2, 2), (3, 1)])
def test_the_images_of_the_cubes_are_apart(dim, level):
    built, base = kan.superposition("x1", dim, level), 2 * dim + 2
    step, plateau = Fraction(1, base**level), Fraction(base - 2, (base - 1) * base**level)
    last = int((built.scale + 2 * dim * built.shift) / step)
    ends = [(built.inner(i * step), built.inner(i * step + plateau)) for i in range(last + 1)]
    images = sorted(
        tuple(built.weights @ np.array(cube)) for cube in itertools.product(ends, repeat=dim)
    )

    assert all(high < low for (_, high), (low, _) in itertools.pairwise(images))
    assert min(np.diff([low for low, _ in images])) == built.spacings[-1]


def test_the_residual_contracts_since_most_terms_hold_each_point():
    # |f| ≤ 1, and f varies by at most 0.032 on a cube. Two terms may miss, and err by 2/5 each.
    built = kan.superposition("1 - (x1 + x2)/10", 2, 1)
    axis = [Fraction(i, 50) for i in range(0, 51, 3)] + [Fraction(1)]
    for point in itertools.product(axis, repeat=2):
        value = 1 - sum(point) / 10
        shares = [5 * built.outer(q, built.inner_sum(q, point)) for q in range(5)]

        assert sum(abs(share - value) <= 0.0321 for share in shares) >= 3
        assert abs(value - sum(shares) / 5) <= 3 / 5 * 0.0321 + 4 / 5


@pytest.mark.long
def test_the_error_falls_with_each_level():
    built = kan.superposition(smooth, 2, 3)
    rms, largest = built.errors(150)
    points = np.random.default_rng(1).random((100, 2))

    assert (rms[1:] < 0.8 * rms[:-1]).all()
    assert (np.diff(largest) < 0).all()
    assert np.sqrt(np.mean((built(points) - smooth(points)) ** 2)) == pytest.approx(
        rms[-1], rel=0.3
    )


def test_float64_loses_the_inner_function_at_the_fifth_level():
    for depth, is_lost in (4, False), (5, True):
        inner = InnerFunction(2, depth)
        rounded = {value / inner.denominator for value in inner.numerators}
        assert (len(rounded) < len(inner.numerators) / 2) == is_lost


@pytest.mark.parametrize(
    ("dim", "levels", "words"),
    [(2, 5, "at most 4"), (3, 3, "at most 2"), (5, 10**9, "at most 1"), (10**9, 1, "5 dimensions")],
)
def test_too_many_cubes_are_refused(dim, levels, words):
    with pytest.raises(UnreachableError, match=words):
        kan.superposition("x1", dim, levels)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("x1", 1, 1), "dimension"),
        (("x1", 2, 0), "levels"),
        (("x3", 2, 1), "x3"),
        (("1/x1", 2, 1), "undefined"),
        ((3, 2, 1), "callable"),
        ((lambda x: x, 2, 1), "shape"),
        ((lambda x: x[:, 0] * np.nan, 2, 1), "finite"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(InputError, match=words):
        kan.superposition(*arguments)


@pytest.mark.parametrize("points", [[[0.5, 1.5]], [[0.5]], [0.5, 0.5], [[0.5, np.nan]]])
def test_bad_points_are_refused(points):
    with pytest.raises(InputError):
        kan.superposition("x1", 2, 1)(points)


@pytest.mark.long
def test_the_example(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / "superposition.py"), run_name="__main__"
    )
    assert (tmp_path / "figure.png").stat().st_size > 10_000
