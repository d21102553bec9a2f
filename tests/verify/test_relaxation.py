"""The search's bounds on random networks and formulas, against dense sampling."""

import time
from fractions import Fraction

import numpy as np
import pytest
from oracles import Reference

from netwright import Layer, Network
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.verify.box.affine import new_work
from netwright.verify.box.cells import MAX_CORNERS, whole
from netwright.verify.box.search import SETTLED, Search, explore
from netwright.verify.box.substitution import new_backward
from netwright.verify.box.tape import TapeWriter

FORMULAS = [
    "x*y - z^2",
    "sin(5*x)*exp(y)/(2+z)",
    "sqrt(x^2+y^2) + abs(z-x)",
    "max(x,y,z)^3 - atan(3*y)/3",
    "asin(x)*erf(z) + log(1.001+y)",
    "(1.5+x)^(y*z) + (2+y)^pi/9",
    "1/(x-1.1) + tanh(20*y)*cosh(z)",
    "(1+x)^(1/3) + sigmoid(y*z)",
]
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z > 0, z, -0.25 * z),
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "identity": lambda z: z,
}


def random_network(random):
    sizes = [3, *random.integers(2, 7, random.integers(1, 4)), 1]
    names = [*random.choice(list(ACTIVATIONS)[:4], len(sizes) - 2), "identity"]
    return Network(
        [
            Layer(random.normal(size=(m, n)) * 2, random.normal(size=m), str(name), slope=-0.25)
            for n, m, name in zip(sizes, sizes[1:], names, strict=False)
        ]
    )


@pytest.mark.parametrize("seed", range(48))
def test_bounds_hold_at_every_stage_and_close_in_on_the_maximum(seed):
    random = np.random.default_rng(seed)
    network, text = random_network(random), FORMULAS[seed % len(FORMULAS)]
    ends = np.sort(random.uniform(-1.3, 1.3, (3, 2)).clip(-1, 1))
    fixed = random.permutation(3)[: seed // len(FORMULAS) % 3]  # boxes, polygons and segments
    ends[fixed, 1] = ends[fixed, 0]
    box = dict(zip("xyz", map(tuple, ends.tolist()), strict=True))
    ranges, side = Ranges(box), int(random.choice([-1, 1]))
    writer = TapeWriter(ranges.limits, 1e-9)
    output = writer.network(network, [0])[0]
    target = writer.formula(Formula.parse(text, box).root, ranges)
    tape = writer.finish([[writer.node([(output, side), (target, -side)])]])

    def excess(points):
        values = points
        for layer in network.layers:
            values = ACTIVATIONS[layer.activation](values @ layer.weight.T + layer.bias)
        return side * (values[:, 0] - Reference(text, box).rough(points))

    shares = random.uniform(-0.3, 1.3, (100_000, 3))
    most = excess(np.clip(ends[:, 0] + np.ptp(ends, axis=1) * shares, *ends.T)).max()
    search, goal = Search(tape, ranges.limits, writer.varying), most - 1
    for cells in 2 ** np.arange(24):
        bracket = search.run(goal, time.monotonic() + 600, cells)
        assert bracket.upper >= most - 1e-12
        if bracket.seen > goal:
            most = max(most, excess(bracket.point[None])[0])
            assert bracket.seen <= most + 1e-6
            goal = most + 1e-4
        if bracket.upper <= goal:
            break

    assert bracket.upper <= most + 1e-4


def test_a_coefficient_that_underflows_is_not_lost_on_a_huge_box():
    network = Network([Layer([[w]], [0.0], "identity") for w in (1e-200, 1e-200, 1e100)])
    ranges = Ranges({"x": (-1e300, 1e300)})
    writer = TapeWriter(ranges.limits, 1e-9)
    tape = writer.finish([[writer.node([(writer.network(network, [0])[0], 1)])]])

    assert Search(tape, ranges.limits, writer.varying).run(2.0, np.inf, 1).upper >= 1


def test_a_weight_too_small_for_a_float_still_counts():
    ranges = Ranges({"x": (-1e-30, 1e-30)})
    writer = TapeWriter(ranges.limits, 1e-9)
    relu = writer.network(Network([Layer([[1.0]], [0.0])]), [0])[0]
    tape = writer.finish([[writer.node([(relu, Fraction(1, 10**400))])]])

    assert Search(tape, ranges.limits, writer.varying).run(1.0, np.inf, 1).upper > 0


@pytest.mark.parametrize("width", [19, 600])  # the wider has more kinks than there are symbols
@pytest.mark.parametrize("inputs", [2, 5])
def test_wide_layers_are_enclosed_whatever_the_cells_before_left_in_memory(inputs, width):
    random = np.random.default_rng(width)
    sizes, names = [inputs, width, width, 1], ["relu", "leaky_relu", "identity"]
    network = Network(
        [
            Layer(random.normal(size=(m, n)) / n**0.5, random.normal(size=m) / 9, name, slope=0.1)
            for n, m, name in zip(sizes, sizes[1:], names, strict=False)
        ]
    )
    box = Interval(-np.ones(inputs), np.ones(inputs))
    writer = TapeWriter(box, 1e-9)
    tape = writer.finish([[writer.network(network, [0])[0]]])
    work = new_work(tape, MAX_CORNERS)
    back = new_backward(tape, work)
    for radius in (1, 1e-3, 1e308, 0.1, 1e-6, 1):
        centre = random.uniform(-1, 1, inputs)
        cell = whole(Interval(centre - radius, centre + radius))[None]
        report, stack = np.full(3 + inputs, -np.inf), np.empty((3, cell.size))
        explore(tape, work, back, cell, box.hi, np.inf, 1, stack, stack[:2].copy(), report)
        if radius <= 1:
            values = network(centre + radius * random.uniform(-1, 1, (200, inputs)))
            assert values.max() <= report[SETTLED] <= values.max() + 1e3 * radius
