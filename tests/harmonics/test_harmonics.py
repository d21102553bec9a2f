"""Dimensions, polynomials and eigenvalues against mpmath, SciPy and published values."""

import functools
import itertools
import json
import math

import mpmath
import numpy as np
import pytest
from scipy.special import eval_gegenbauer, roots_gegenbauer

from netwright import InputError, UnreachableError, harmonics as h
from netwright.harmonics import counting

CALLABLES = {
    "relu": lambda t: np.maximum(t, 0),
    "abs": abs,
    "step": lambda t: t > 0,
    "tanh": np.tanh,
}
QUANTITIES = {
    "harmonic_dimension": lambda d, k: h.dimension(d, k),
    "gegenbauer_normalised": lambda d, k, t: h.gegenbauer(d, k, float(t)),
    "funk_hecke_eigenvalue": lambda activation, d, k: h.funk_hecke(activation, d, k),
    "gamma1_constant_one": lambda d: h.zonal_gamma1(d, 0),
    "gamma1_zonal_harmonic": lambda d, k: h.zonal_gamma1(d, k),
    "sign_invariant_harmonic_dimension": lambda d, k: h.invariant_dimension(d, k, "signs"),
    "cyclic_invariant_harmonic_dimension": lambda d, k: h.invariant_dimension(d, k, "cyclic"),
}


def exact_gegenbauer(d, k, t):
    return mpmath.hyp2f1(-k, k + d - 2, (d - 1) / 2, (1 - mpmath.mpf(t)) / 2, maxprec=20_000)


@pytest.mark.parametrize("quantity", QUANTITIES)
def test_reference_values(shared, quantity):
    rows = json.loads((shared / "cases" / "reference_values.json").read_text())
    rows = [row for row in rows if row["quantity"] == quantity]

    assert rows
    for row in rows:
        expected = pytest.approx(float(row["value"]), rel=1e-10, abs=0)
        assert QUANTITIES[quantity](**row["args"]) == expected
        if name := row["args"].get("activation"):
            assert h.funk_hecke(CALLABLES[name], row["args"]["d"], row["args"]["k"]) == expected


def test_dimensions_are_exact_and_their_logarithms_agree():
    assert [h.dimension(3, k) for k in range(5)] == [1, 3, 5, 7, 9]
    assert [h.dimension(2, k) for k in range(4)] == [1, 2, 2, 2]
    for d, k in itertools.product((2, 3, 17, 10_000), (0, 1, 2, 31, 2000)):
        assert isinstance(h.dimension(d, k), int)
        assert h.log_dimension(d, k) == pytest.approx(math.log(h.dimension(d, k)), 1e-11, 1e-11)


def test_a_table_of_polynomials_is_scipys():
    k, t = np.arange(41)[:, None], np.linspace(-1, 1, 33)

    expected = eval_gegenbauer(k, 2.5, t) / eval_gegenbauer(k, 2.5, 1)
    np.testing.assert_allclose(h.gegenbauer(7, k, t), expected, atol=1e-14)
    np.testing.assert_allclose(h.gegenbauer(2, k, t), np.cos(k * np.arccos(t)), atol=1e-12)


@pytest.mark.parametrize("shapes", [((), (3,)), ((4,), ()), ((4,), (4,)), ((2, 1, 3), (5, 1))])
def test_degrees_and_points_broadcast(shapes):
    random = np.random.default_rng(1)
    k, t = random.integers(4, size=shapes[0]), random.uniform(-1, 1, shapes[1])

    np.testing.assert_allclose(h.gegenbauer(3, k, t), eval_gegenbauer(k, 0.5, t))
    sign, logarithm = h.log_gegenbauer(3, k, t)
    np.testing.assert_allclose(sign * np.exp(logarithm), eval_gegenbauer(k, 0.5, t))


@pytest.mark.parametrize("t", [-1, -0.4, 0.1, 0.99, 1])
def test_polynomials_in_ten_thousand_dimensions(t):
    exact = exact_gegenbauer(10_000, 2000, t)
    sign, logarithm = h.log_gegenbauer(10_000, 2000, t)

    assert h.gegenbauer(10_000, 2000, t) == pytest.approx(float(exact), rel=1e-10, abs=1e-300)
    assert sign == mpmath.sign(exact)
    assert logarithm == pytest.approx(float(mpmath.log(abs(exact))), abs=1e-9)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "cos", "sin", "exp", "square", "identity"])
@pytest.mark.parametrize(("d", "k"), [(3, 0), (3, 1), (5, 2), (41, 17), (41, 18)])
def test_named_eigenvalues_keep_their_digits_however_small(name, d, k):
    functions = {"sigmoid": mpmath.sigmoid, "square": lambda t: t * t, "identity": lambda t: t}
    function = functions.get(name) or getattr(mpmath, name)
    with mpmath.workdps(60):
        nodes = [mpmath.cospi((j + mpmath.mpf(0.5)) / 80) for j in range(80)]
        # Fejér's rule, which is exact for polynomials and converges fast for these functions.
        weights = [fejer(j, 80) * (1 - t * t) ** ((d - 3) // 2) for j, t in enumerate(nodes)]
        values = [function(t) * exact_gegenbauer(d, k, t) for t in nodes]
        exact = mpmath.fdot(weights, values) / sum(weights)

    assert h.funk_hecke(name, d, k) == pytest.approx(float(exact), rel=1e-10, abs=1e-40)


@functools.cache
def fejer(j, n):
    turn = (2 * j + 1) / mpmath.mpf(n)
    return 1 - 2 * sum(mpmath.cospi(m * turn) / (4 * m * m - 1) for m in range(1, n // 2 + 1))


@pytest.mark.parametrize("d", [2, 3, 40])
def test_a_callable_may_jump_anywhere_and_take_one_number_at_a_time(d):
    def function(t):
        return math.exp(t) if t > 0.137 else -1.0

    def weighted(angle, k):
        t = mpmath.sin(angle)
        return function(t) * exact_gegenbauer(d, k, t) * mpmath.cos(angle) ** (d - 2)

    ends = [-mpmath.pi / 2, mpmath.asin(0.137), mpmath.pi / 2]
    mass = mpmath.beta(0.5, (d - 1) / 2)
    exact = [float(mpmath.quad(lambda a, k=k: weighted(a, k), ends) / mass) for k in (0, 5)]

    np.testing.assert_allclose(h.funk_hecke(function, d, [0, 5]), exact, rtol=1e-10)


def test_logarithmic_eigenvalues_follow_the_gamma_function():
    d, k = 10_000, 2000
    exact = math.lgamma((k - 1) / 2) + math.lgamma(d / 2) - math.lgamma((k + d + 1) / 2)

    assert h.log_funk_hecke("abs", d, k) == (
        -1,
        pytest.approx(exact - math.log(2 * math.pi), 1e-13),
    )
    assert h.log_funk_hecke("abs", d, k + 1) == (0, -math.inf)
    assert h.funk_hecke("relu", d, k) == 0


def test_quadrature_is_gaussian_and_works_where_weights_underflow():
    nodes, weights = roots_gegenbauer(9, 2.5)
    np.testing.assert_allclose(h.quadrature(7, 9), [nodes, weights / weights.sum()], atol=1e-14)

    t, w = h.quadrature(10_000, 1500)
    assert w @ t**4 == pytest.approx(3 / (10_000 * 10_002), rel=1e-11)


def orbit_count(generators, d, k):
    left, count = set(itertools.combinations_with_replacement(range(d), k)) if k >= 0 else (), 0
    while left:
        count, stack = count + 1, [left.pop()]
        while stack:
            monomial = stack.pop()
            images = {tuple(sorted(g[i] for i in monomial)) for g in generators} & left
            left -= images
            stack += images
    return count


@pytest.mark.parametrize("can_list", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_invariants_of_any_group_count_orbits(seed, can_list, monkeypatch):
    if not can_list:
        monkeypatch.setattr(counting, "_MAX_ELEMENTS", 0)
    random = np.random.default_rng(seed)
    d, k = random.integers(2, 7), random.integers(7)
    swap = [1, 0, *range(2, d)]
    generators = [random.permutation(d).tolist(), swap if seed % 2 else [*range(d)][::-1]]

    expected = orbit_count(generators, d, k) - orbit_count(generators, d, k - 2)
    assert h.invariant_dimension(d, k, generators) == expected


def test_large_groups_need_not_be_listed():
    d = 300
    shift, swap = np.roll(np.arange(d), 1), [1, 0, *range(2, d)]

    assert h.invariant_dimension(d, 10, [shift, swap]) == 42 - 22  # partitions of 10 and of 8
    assert h.invariant_dimension(d, 10, "symmetric") == 42 - 22
    assert h.invariant_dimension(d, 30, [shift]) == h.invariant_dimension(d, 30, "cyclic")
    alternating = [np.roll(np.arange(21), 1), [1, 2, 0, *range(3, 21)]]
    assert h.invariant_dimension(21, 4, alternating) == 5 - 2


def test_a_group_past_both_limits_is_refused(monkeypatch):
    monkeypatch.setattr(counting, "_MAX_ELEMENTS", 100)
    with pytest.raises(UnreachableError, match="lower degree"):
        h.invariant_dimension(21, 40, [np.roll(np.arange(21), 1), [1, 2, 0, *range(3, 21)]])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: h.dimension(1, 2), "dimension d"),
        (lambda: h.dimension(3, -1), "degree k"),
        (lambda: h.gegenbauer(3, 1.5, 0), "degree k"),
        (lambda: h.gegenbauer(3, 2, [0, 1.1]), "1.1"),
        (lambda: h.gegenbauer(3, 2, np.nan), "nan"),
        (lambda: h.gegenbauer(3, [1, 2], [0, 0, 0]), r"k\[:, None\]"),
        (lambda: h.funk_hecke("gelu", 3, 1), "activation .gelu."),
        (lambda: h.funk_hecke(np.log, 3, 1), "not finite"),
        (lambda: h.funk_hecke("tanh", 3, 50_000), "at most 5,000"),
        (lambda: h.invariant_dimension(3, 2, [[0, 0, 1]]), "permutations"),
        (lambda: h.invariant_dimension(3, 2, "dihedral"), "unknown group"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
