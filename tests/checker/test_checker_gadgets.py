"""Each gadget's lemma in exact arithmetic, with random parameters and errors in its units."""

import itertools
import random
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from oracles import rational

from netwright.checker.gadgets import conics, folds
from netwright.checker.gadgets.circuit import (
    UNIT_SIGNAL,
    Circuit,
    Form,
    absolute,
    interpolate,
    maximum,
)
from netwright.checker.gadgets.splines import Bend, Spline
from netwright.checker.intervals import Interval, exact
from netwright.checker.untrusted import BadFile, Rejected, work_limit
from netwright.compiler.gadgets.roots import length_angles, root_angles

RADICES = [(), (2,), (7,), (2, 2, 2, 2, 2), (5, 4, 3), (7, 7, 7, 8)]
ROOTS = {
    "from zero": (0.0, 1.0, 1e-6),
    "from below zero": (-1e-3, 37.0, 1e-12),
    "above zero": (0.3, 0.7, 0.3),
    "short of the least": (1e20, 1e30, 1e22),
}
BOXES = {
    "a square": ((0.0, 1.0), (0.0, 1.0)),
    "off both axes": ((0.1, 3.0), (2.0, 2.5)),
    "across both axes": ((-2.0, 1.0), (-1.0, 3.0)),
    "a sliver": ((0.0, 1e-6), (1.0, 1e3)),
    "a point": ((3.0, 3.0), (4.0, 4.0)),
}
SEEDS = range(20)


def circuit_on(*box):
    return Circuit(box, np.dtype(np.float64))


def run(circuit, form, inputs, slips=None):
    """The value of `form` when unit i is off by `slips[i]`. Every stated range must hold."""
    values = [exact(x) for x in inputs]

    def read(signal):
        return sum((weight * values[item] for item, weight in signal.terms.items()), signal.offset)

    for stage in circuit.stages:
        signals = list(map(read, stage.forms))
        for row in stage.rows:
            total = sum((w * s for w, s in zip(row.weights, signals, strict=True)), row.bias)
            assert exact(row.lo) <= total <= exact(row.hi)
            values.append(max(total, exact(0)) + exact(slips[len(values)] if slips else 0))
    return rational(read(form))


def trials(circuit, part, rng):
    """Points, the part's value at each, and its noise, as errors grow until it has no bound."""
    for size in (0.0, 1e-14, 1e-9, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.1):
        errors = [size * rng.choice([0, 1, 1, rng.random()]) for _ in range(circuit.count)]
        if (noise := part.noise(np.array(errors))) == np.inf:
            assert size > 0
            return
        for _ in range(8):
            point = [
                rng.choice([lo, hi, *(min(rng.uniform(lo, hi), hi) for _ in range(3))])
                for _, lo, hi in circuit.inputs
            ]
            slips = [error * rng.choice([-1, 1]) for error in errors]
            yield list(map(Fraction, point)), run(circuit, part.form, point, slips), Fraction(noise)


def a_range(rng):
    return tuple(sorted(rng.choice([0.0, rng.uniform(-3, 3), rng.uniform(-3, 3)]) for _ in "ab"))


def some_radices(rng):
    return [rng.randint(2, 5) for _ in range(rng.randint(0, 4))]


def is_near_root(value, square, error):
    low, high = value - Fraction(error), value + Fraction(error)
    return max(low, 0) ** 2 <= square <= high * abs(high)


@pytest.mark.parametrize("seed", SEEDS)
def test_kinks_err_only_by_their_noise(seed):
    rng = random.Random(seed)
    circuit = circuit_on(a_range(rng), a_range(rng))
    a, b = circuit.inputs
    larger, size = maximum(circuit, a, b), absolute(circuit, a, two_sided=seed % 2)

    for part, function in ((larger, max), (size, lambda a, b: abs(a))):
        for point, value, noise in trials(circuit, part, rng):
            assert abs(value - function(*point)) <= noise


@pytest.mark.parametrize("seed", SEEDS)
def test_a_square_errs_in_proportion_to_its_divisor(seed):
    rng = random.Random(seed)
    circuit = circuit_on(a_range(rng), (least := rng.uniform(0.1, 2), least * rng.choice([1, 9])))
    part = folds.square(circuit, *circuit.inputs, some_radices(rng), flats=seed % 3)
    error = Fraction(part.error) / Fraction(circuit.inputs[1].hi)

    for (z, d), value, noise in trials(circuit, part, rng):
        assert abs(value - z * z / d) <= error * d + noise


def test_the_error_of_a_square_is_attained():
    circuit = circuit_on((0.0, 1.0))
    part = folds.square(circuit, circuit.inputs[0], UNIT_SIGNAL, [2, 4])

    assert -run(circuit, part.form, [0.0]) == part.error == 1 / 512


@pytest.mark.parametrize(("flats", "pieces"), [(0, 24), (1, 28), (2, 30), (9, 30)])
def test_flat_levels_add_pieces_and_no_units(flats, pieces):
    """The parabola is met at every knot and middle, with errors of alternating sign."""
    circuit, rng = circuit_on((0.0, 2.0 * pieces)), random.Random(0)
    part = folds.square(circuit, circuit.inputs[0], UNIT_SIGNAL, [2, 2, 3, 2], flats)
    errors = [run(circuit, part.form, [x]) - x * x for x in range(2 * pieces + 1)]

    assert (circuit.count, part.error) == (9, 0.5)
    assert errors == [-0.5, 0.5] * pieces + [-0.5]
    noise = part.noise(np.full(circuit.count, 1e-3))
    for x in range(2 * pieces + 1):
        slips = [rng.choice([-1e-3, 1e-3]) for _ in range(circuit.count)]
        assert abs(run(circuit, part.form, [x], slips) - x * x) <= 0.5 + noise < 1


@pytest.mark.long
@pytest.mark.parametrize("ratio", [(0.0, 1.0), (0.25, 0.625)])
def test_flat_levels_bear_every_sign_of_error_at_every_knot(ratio):
    """With a divisor, a cap that binds, and a ratio narrower than the ranges give."""
    circuit, (lo, hi) = circuit_on((0.0, 1.0), (1.0, 2.0)), map(Fraction, ratio)
    part = folds.square(circuit, *circuit.inputs, [2, 2, 2, 2], 2, Interval(*ratio))
    noise, halves = Fraction(part.noise(np.full(circuit.count, 2.0**-15))), 44

    for k, d in itertools.product(range(halves + 1), (1, 2)):
        if (z := (lo + (hi - lo) * k / halves) * d) <= 1:
            for slips in itertools.product([-(2.0**-15), 2.0**-15], repeat=circuit.count - 2):
                value = run(circuit, part.form, [z, d], [0, 0, *slips])
                assert abs(value - z * z / d) <= Fraction(part.error) * d / 2 + noise


@pytest.mark.parametrize("seed", SEEDS)
def test_a_product_holds_for_any_alpha(seed):
    rng = random.Random(seed)
    circuit = circuit_on(a_range(rng), a_range(rng), (0.7, rng.choice([0.7, 3.0])))
    alpha = rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 1)
    radices = [some_radices(rng), some_radices(rng)]
    part = folds.multiply(circuit, *circuit.inputs, alpha, radices, flats=seed % 3)
    error = Fraction(part.error) / Fraction(circuit.inputs[2].hi)

    for (x, y, d), value, noise in trials(circuit, part, rng):
        assert abs(value - x * y / d) <= error * d + noise


@pytest.mark.parametrize("seed", SEEDS)
def test_a_wave_has_the_sine_of_its_argument(seed):
    rng = random.Random(seed)
    radices, start = [*some_radices(rng), 2], rng.choice([1, 1e9]) * rng.uniform(-9, 9)
    circuit = circuit_on((start, start + rng.uniform(0, 3 * (np.prod(radices) - 1))))
    part = folds.wave(circuit, circuit.inputs[0], radices)

    with mp.workprec(300):
        for (u,), value, noise in trials(circuit, part, rng):
            miss = mp.mpf(value.numerator) / value.denominator - mp.asin(mp.sin(float(u)))
            assert abs(miss) - part.error <= float(noise)


def a_spline(rng):
    count = rng.randint(2, 7)

    def table(lo, hi):
        return np.array([rng.uniform(lo, hi) for _ in range(count)])

    def bend():
        signs = np.repeat([rng.choice([-1.0, 1.0]) for _ in range(count)], 2)[: count - 1]
        return Bend(table(-2, 2), rng.choice([table(0.2, 3), np.full(count, 0.3)]), signs)

    return Spline(np.sort(table(-3, 3)), table(-1, 1), tuple(bend() for _ in range(count % 3)))


def spline_at(spline, z):
    """From the definition: the chord, less ±(the chord of S − S) for each bend."""
    piece = min(sum(knot <= z for knot in spline.knots.tolist()), len(spline.knots) - 1) - 1

    def ends(table):
        return [Fraction(value) for value in table[piece : piece + 2]]

    def line(a, b):
        start, end = ends(spline.knots)
        return a + (b - a) * (z - start) / (end - start)

    value = line(*ends(spline.values))
    for ratios, scales, signs in spline.bends:
        (u, v), (d, e) = ends(ratios), ends(scales)
        sag = line(u * u * d, v * v * e) - line(u * d, v * e) ** 2 / line(d, e)
        value -= int(signs[piece]) * sag
    return value


@pytest.mark.parametrize("seed", range(40))
def test_a_spline_is_built_within_its_error(seed):
    spline = a_spline(rng := random.Random(seed))
    circuit = circuit_on(spline.knots[[0, -1]])
    radices = [[*some_radices(rng), 4] for _ in spline.bends]
    part = spline.build(circuit, circuit.inputs[0].form, radices, (len(spline.knots) - 1) // 2)

    for (z,), value, noise in trials(circuit, part, rng):
        assert abs(value - spline_at(spline, z)) <= Fraction(part.error) + noise


@pytest.mark.parametrize("seed", SEEDS)
def test_a_spline_moves_no_more_than_its_modulus_allows(seed):
    spline = a_spline(rng := random.Random(seed))
    modulus, (first, last) = spline.modulus(), spline.knots[[0, -1]].tolist()

    for _ in range(20):
        a = rng.uniform(first, last)
        b = min(a + 10 ** rng.uniform(-4, 1), last)
        step = np.nextafter([b - a], np.inf)
        (gain,) = modulus.gain(np.array([a]), np.array([b]), step)
        rise = spline_at(spline, Fraction(b)) - spline_at(spline, Fraction(a))
        assert abs(rise) <= Fraction(gain) * Fraction(step[0])


def a_root(name, radices, rng=None):
    """With `rng`, the sectors of each level reach well past those of the one before."""
    lo, hi, least = ROOTS[name]
    circuit, angles = circuit_on((lo, hi)), root_angles(least, hi, radices)
    if rng:
        angle, angles = np.log(hi / least) / 2, []
        for radix in (*radices, 2):
            angle *= rng.choice([1.01, 1.3, 2.5]) / radix
            angles.append(float(np.float32(np.expm1(angle))))
    points = [lo, 0.0, least, *np.geomspace(least / 4, hi, 20), *np.linspace(lo, hi, 6)]
    root = conics.root(circuit, circuit.inputs[0], least, radices, angles)
    return circuit, root, sorted({Fraction(z) for z in points if lo <= z <= hi})


def slopes_of(circuit, root, points):
    graph = [(z, run(circuit, root.part.form, [z])) for z in points]
    return graph, [(v - u) / (b - a) for (a, u), (b, v) in itertools.pairwise(graph)]


def assert_close_or_above(root, graph, least):
    """Where it is not close, it is below `least`, above the root, and on one line."""
    far = [(z, v) for z, v in graph if z >= 0 and not is_near_root(v, z, root.part.error)]
    start = rational(root.value(0.0))
    slope = start - rational(root.value(-1.0))
    assert all(z < least and v * abs(v) > z and v == start + slope * z for z, v in far)


def assert_no_steeper_than_stated(root, points, slopes):
    for z, slope in zip(points, slopes, strict=False):
        assert 0 < slope <= root.steepest
        assert 4 * z * slope**2 <= Fraction(root.excess) ** 2


@pytest.mark.parametrize("radices", RADICES)
@pytest.mark.parametrize("name", ROOTS)
def test_a_root_is_close_and_no_steeper_than_stated(name, radices):
    circuit, root, points = a_root(name, radices)
    graph, slopes = slopes_of(circuit, root, points)

    assert_close_or_above(root, graph, ROOTS[name][2])
    assert all(rational(root.value(z)) == value for z, value in graph)
    assert slopes == sorted(slopes, reverse=True)
    assert_no_steeper_than_stated(root, points, slopes)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["from zero", "above zero"])
def test_a_root_holds_when_its_sectors_overshoot(name, seed):
    rng = random.Random(seed)
    radices = [rng.randint(2, 3) for _ in range(rng.randint(1, 3))]
    circuit, root, points = a_root(name, radices, rng)
    graph, slopes = slopes_of(circuit, root, points)

    assert_close_or_above(root, graph, ROOTS[name][2])
    assert_no_steeper_than_stated(root, points, slopes)
    for (z,), value, noise in trials(circuit, root.part, rng):
        assert abs(value - rational(root.value(z))) <= noise


def test_a_root_that_is_not_concave_is_no_steeper_than_stated():
    circuit, points = circuit_on((0.0, 1.0)), [Fraction(k, 8) for k in range(9)]
    root = conics.root(circuit, circuit.inputs[0], 0.5, [2], [0.3, 3.0])
    slopes = slopes_of(circuit, root, points)[1]

    assert slopes[0] < slopes[-1]
    assert_no_steeper_than_stated(root, points, slopes)


@pytest.mark.parametrize("radices", RADICES)
@pytest.mark.parametrize("name", BOXES)
def test_a_length_errs_in_proportion_to_itself(name, radices):
    circuit, rng = circuit_on(*BOXES[name]), random.Random(0)
    sizes = [(float(x.span.clearance), float(x.span.magnitude)) for x in circuit.inputs]
    part = conics.length(circuit, circuit.inputs, radices, length_angles(*sizes, radices))
    share = Fraction(part.error / np.hypot(sizes[0][1], sizes[1][1]))

    for a, b in itertools.product(*(np.linspace(*ends, 4).tolist() for ends in BOXES[name])):
        value, square = run(circuit, part.form, [a, b]), Fraction(a) ** 2 + Fraction(b) ** 2
        assert (1 - share) ** 2 * square <= value * abs(value) <= (1 + share) ** 2 * square
    for point, value, noise in trials(circuit, part, rng):
        assert abs(value - run(circuit, part.form, point)) <= noise


@pytest.mark.parametrize("seed", SEEDS)
def test_a_length_holds_when_its_sectors_overshoot(seed):
    rng = random.Random(seed)
    circuit, radices = circuit_on((-1.0, 2.0), (rng.choice([-1.0, 0.5]), 1.0)), some_radices(rng)
    angle, angles = np.pi / 2, [0.0]
    for radix in (*radices, 2):
        angle *= rng.uniform(1.01, 1.9) / radix
        angles.append(float(np.float32(np.tan(angle / 2))))
    part = conics.length(circuit, circuit.inputs, radices, angles)

    for (a, b), value, noise in trials(circuit, part, rng):
        assert is_near_root(value, a * a + b * b, Fraction(part.error) + noise)


def test_noise_is_small_for_small_errors_and_infinite_where_a_range_may_fail():
    circuit = circuit_on((0.0, 1.0), (0.0, 1.0))
    a, b = circuit.inputs
    parts = [
        conics.length(circuit, [a, b], [3] * 3, length_angles((0, 1), (0, 1), [3] * 3)),
        conics.root(circuit, a, 1e-6, [5, 4, 3], root_angles(1e-6, 1.0, [5, 4, 3])).part,
        folds.square(circuit, a, UNIT_SIGNAL, [3] * 3),
        folds.wave(circuit, a, [3] * 3),
    ]

    for part in parts:
        assert 0 < part.noise(np.full(circuit.count, 2.0**-40)) < 1e-6
        for size in (0.1, np.inf, np.nan):
            assert part.noise(np.full(circuit.count, size)) == np.inf


def bent(ratios=(0, 1, 2, 3), scales=(1, 1, 1, 1), signs=(1, 1, 1), knots=(0, 1, 2, 3)):
    bend = Bend(*(np.array(table, float) for table in (ratios, scales, signs)))
    return Spline(np.array(knots, float), np.zeros(4), (bend,))


# Each takes a circuit, a signal in [−1, 1], and one in [1, 2].
PRECONDITIONS = [
    ("divisor may be zero", lambda c, x, y: folds.square(c, y, x, [2])),
    ("divisor may be zero", lambda c, x, y: folds.square(c, x, y.negated(), [2])),
    ("too few folds", lambda c, x, y: folds.wave(c, y, [])),
    ("too few folds", lambda c, x, y: folds.wave(c, y._replace(hi=18.0), [2, 3])),
    ("do not increase", lambda c, x, y: interpolate(c, x.form, [0.0, 0.0], [[exact(0)] * 2], 0)),
    ("do not increase", lambda c, x, y: bent(knots=(0, 2, 1, 3))),
    ("spline has the wrong size", lambda c, x, y: bent(knots=(0, 1, 2))),
    ("bend has the wrong size", lambda c, x, y: bent(signs=(1,))),
    ("bend has the wrong size", lambda c, x, y: bent(scales=(1,))),
    ("wrong sign", lambda c, x, y: bent(scales=(1, 0, 1, 1))),
    ("wrong sign", lambda c, x, y: bent(signs=(1, 0.5, 1))),
    ("not finite", lambda c, x, y: bent(ratios=(0, np.nan, 0, 0))),
    ("between two concave", lambda c, x, y: bent(signs=(-1, 1, -1)).build(c, y.form, [[2]], 0)),
    ("root has no range", lambda c, x, y: conics.root(c, x, 0.0, [], [9.0])),
    ("root has no range", lambda c, x, y: conics.root(c, x, 2.0, [], [9.0])),
    ("angle is out of range", lambda c, x, y: conics.root(c, y, 1.0, [], [-3.0])),
    ("do not cover", lambda c, x, y: conics.root(c, y, 1.0, [2], [0.18, 9.0])),
    ("do not cover", lambda c, x, y: conics.root(c, y, 1.0, [2], [0.2, 0.09])),
    ("angle is out of range", lambda c, x, y: conics.length(c, [x, y], [], [0.0, 1.5])),
    ("do not cover", lambda c, x, y: conics.length(c, [x, y], [], [0.0, 0.41])),
    ("do not cover", lambda c, x, y: conics.length(c, [x, y], [6], [0.0, 0.9, 0.9])),  # a full turn
    ("turned too far", lambda c, x, y: conics.length(c, [x, y], [], [0.42, 0.9])),
    ("always zero", lambda c, x, y: conics.length(c, [x._replace(lo=0, hi=0), y], [], [0, 0.9])),
]


@pytest.mark.parametrize(("failure", "build"), PRECONDITIONS)
def test_a_gadget_whose_precondition_fails_is_rejected(failure, build):
    circuit = circuit_on((-1.0, 1.0), (1.0, 2.0))

    with pytest.raises(Rejected, match=failure):
        build(circuit, *circuit.inputs)


@pytest.mark.parametrize(
    "build",
    [
        lambda c, x: folds.square(c, x, UNIT_SIGNAL, [100_000]),
        lambda c, x: conics.root(c, x, 0.5, [100_000], [0.1, 0.1]),
        lambda c, x: c.range_over_inputs(Form(dict.fromkeys(range(1000), exact(1)))),
    ],
)
def test_work_is_counted_before_units_are_made(build):
    circuit = circuit_on(*[(0.0, 1.0)] * 1000)

    with work_limit(5000), pytest.raises(BadFile, match="more work"):
        build(circuit, circuit.inputs[0])
    assert not circuit.stages
