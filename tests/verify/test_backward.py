"""Back-substitution and the shrinking of boxes, against sampling."""

from itertools import pairwise

import numpy as np
import pytest

from netwright import Layer, Network, verify
from netwright.rigor.interval import Interval
from netwright.verify.box.affine import HIGH, LOW, new_work
from netwright.verify.box.cells import BOUND, MAX_CORNERS, whole
from netwright.verify.box.search import SETTLED, Search, explore
from netwright.verify.box.substitution import new_backward
from netwright.verify.box.tape import TapeWriter


def random_layers(random, sizes, slope=0.0, scale=1.0):
    """Hidden values are about `scale`."""
    layers = []
    for k, (n, m) in enumerate(pairwise(sizes), start=2):
        weight = random.normal(size=(m, n)) * (2 / n) ** 0.5 * (scale if k == 2 else 1)
        name = "identity" if k == len(sizes) else "leaky_relu"
        layers.append(Layer(weight, random.normal(size=m) * scale / 4, name, slope=slope))
    return layers


def one_step(tape, work, back, box, goal):
    """The cells that are left of a box, and the bound on the rest of it."""
    cell = whole(box)[None]
    report, stack = np.full(3 + tape.inputs, -np.inf), np.empty((3, cell.size))
    left = explore(
        tape, work, back, cell, box.hi - box.lo, goal, 1, stack, stack[:2].copy(), report
    )
    return stack[:left], report[SETTLED]


@pytest.mark.parametrize("scale", [1.0, 1e-150, 1e150])
@pytest.mark.parametrize("slope", [0.0, 0.1, -1.0, 2.5])
@pytest.mark.parametrize("seed", range(4))
def test_every_unit_is_enclosed_and_no_high_point_is_cut_off(seed, slope, scale):
    random, inputs = np.random.default_rng(seed), 3 + seed % 3
    layers = random_layers(random, [inputs, 13, 20, 9, 4], slope, scale)
    box = Interval(-np.ones(inputs), np.ones(inputs))
    writer = TapeWriter(box, 1e-9)
    outputs = writer.network(Network(layers), range(4))
    clauses = [[[0]], [[0, 1, 2]], [[0, 1], [2, 3]], [[0], [1], [2, 3]]][seed]
    tape = writer.finish([[outputs[k] for k in clause] for clause in clauses])
    work = new_work(tape, MAX_CORNERS)
    back = new_backward(tape, work)
    for radius in np.tile([1, 0.3, 0.1, 0.01], 4):
        centre = random.uniform(-1, 1, inputs) * (1 - radius)
        points = centre + radius * random.uniform(-1.3, 1.3, (2000, inputs)).clip(-1, 1)
        values = [points]
        for layer in layers:
            z = values[-1] @ layer.weight.T + layer.bias
            values.append(np.where(z > 0, z, z * layer.slopes))
        heights = np.max([values[-1][:, clause].min(axis=1) for clause in clauses], axis=0)
        goal = heights.max() + np.ptp(heights) * random.uniform(-0.3, 0.1)
        cells, settled = one_step(
            tape, work, back, Interval(centre - radius, centre + radius), goal
        )

        units, dust = np.hstack(values[1:]), 1e-12 * scale
        assert (work.nodes[inputs:, LOW] <= units.min(axis=0) + dust).all()
        assert (work.nodes[inputs:, HIGH] >= units.max(axis=0) - dust).all()
        bounds = np.full(len(points), settled)
        for cell in cells:
            inside = ((cell[1 : 1 + inputs] <= points) & (points <= cell[1 + inputs :])).all(axis=1)
            bounds[inside] = np.maximum(bounds[inside], cell[BOUND])
        assert (heights <= bounds + dust).all()


def test_conditions_that_exclude_each_other_need_no_cut():
    box = Interval(-np.ones(3), np.ones(3))
    writer = TapeWriter(box, 1e-9)
    goals = [writer.node([(x, side) for x in writer.inputs], -1) for side in (1, -1)]
    search = Search(writer.finish([goals]), box, writer.varying)

    assert search.run(0.0, np.inf).upper < 0
    assert search.visited == 1


def test_a_deep_network_takes_few_cells():
    random = np.random.default_rng(0)
    network = Network(random_layers(random, [5, 20, 20, 20, 20, 1]))
    box = Interval(-np.ones(5), np.ones(5))
    writer = TapeWriter(box, 1e-9)
    tape = writer.finish([[writer.network(network, [0])[0]]])
    goal = network(random.uniform(-1.5, 1.5, (100_000, 5)).clip(-1, 1)).max() + 0.1

    # Affine arithmetic alone takes 25,000.
    assert Search(tape, box, writer.varying).run(goal, np.inf, 10_000).upper <= goal


def test_witnesses_of_a_float64_network_are_float32_points(tmp_path):
    network = Network(random_layers(np.random.default_rng(0), [2, 8, 1]))
    path = tmp_path / "p.vnnlib"
    path.write_text(
        "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)"
        "(assert (and (>= X_0 0.1) (<= X_0 0.7) (>= X_1 0.1) (<= X_1 0.7) (>= Y_0 -99)))"
    )
    for result in (
        verify.check_formula(network, "x*y", {"x": (0.1, 0.7), "y": (0.1, 0.7)}, 1e-3),
        verify.check_property(network, path),
    ):
        assert result.witness == tuple(np.float32(result.witness).tolist())
        assert all(0.1 <= x <= 0.7 for x in result.witness)
