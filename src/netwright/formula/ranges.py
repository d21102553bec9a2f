"""Proved ranges of expressions over a box, as tight as their use needs."""

import itertools
import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from netwright.arrays import Floats
from netwright.formula.evaluate import enclose_step, sample, sample_step
from netwright.formula.expr import Expr, variable, walk
from netwright.formula.space import EMPTY, Space, mean_value
from netwright.rigor.bisection import Partition
from netwright.rigor.interval import Interval, quiet

_SAMPLES = 512
_MAX_GRADIENT = 16  # variables; past this the mean-value form costs more than it saves


class Ranges:
    """What is known of every node on one box.

    Each range holds wherever its node is defined. Samples only say where to look and when to
    stop; they never enter a range.
    """

    def __init__(self, box: Mapping[str, tuple[float, float]]) -> None:
        self.box = box
        self.variables = [variable(name) for name in box]
        self.limits = Interval(*np.array(list(box.values())).reshape(-1, 2).T)
        self.points = _spread_points(self.limits)
        self._proved = {node: self.limits[i] for i, node in enumerate(self.variables)}
        self._sampled = dict(zip(self.variables, self.points, strict=True))
        self._tight: set[Expr] = set()

    def samples(self, root: Expr) -> Floats:
        """The node's floating-point values at `points`."""
        for node in walk([root], self._sampled):
            self._sampled[node] = sample_step(node, [self._sampled[arg] for arg in node.args])
        return np.broadcast_to(self._sampled[root], self.points.shape[1:])

    def of(self, root: Expr) -> Interval:
        """The best range known, or else the one that follows from those of the arguments."""
        for node in walk([root], self._proved):
            self._proved[node] = enclose_step(node, [self._proved[arg] for arg in node.args])
        return self._proved[root]

    def narrow(self, node: Expr, lo: float, hi: float) -> None:
        """Record a proved fact about a node."""
        self._proved[node] = self.of(node).clip(lo, hi)

    @quiet
    def tight(self, root: Expr) -> Interval:
        """A range within a few percent of the true one, where modest subdivision finds it."""
        for node in walk([root], self._tight):
            self._tight.add(node)
            if node.args:
                fresh = enclose_step(node, [self.of(arg) for arg in node.args])
                self._proved[node] = fresh.clip(*_ends(self._proved.get(node, fresh)))
                # Only arguments that share a variable make plain intervals loose.
                if sum(len(arg.variables) for arg in node.args) > len(node.variables):
                    self._subdivide(node)
        return self.of(root)

    def _subdivide(self, node: Expr) -> None:
        values = self.samples(node)
        least, most = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        if not math.isfinite(most - least) or _excess(self.of(node), least, most) <= 0:
            return
        inputs, partition = self.inputs_of(node), self.partition(node)
        widths = []
        for turn in range(40):
            widths.append(partition.values.hi.max() - partition.values.lo.min())
            # Past the first rounds, only a range that is far too wide and shrinking is pursued.
            if turn >= (10 if len(inputs) == 1 else 6) and not (
                1.5 * (most - least) < widths[-1] < 0.95 * widths[-6]
            ):
                break
            if not partition.refine(_excess(partition.values, least, most), 32):
                break
            middles = partition.cells[: len(inputs), -64:].middle
            values = sample(node, dict(zip(inputs, middles, strict=True)))
            least, most = (
                np.fmin.reduce(values, initial=least),
                np.fmax.reduce(values, initial=most),
            )
        self.narrow(node, partition.values.lo.min(), partition.values.hi.max())

    def inputs_of(self, node: Expr) -> list[Expr]:
        return [v for v in self.variables if v.name in node.variables]

    def points_of(self, node: Expr) -> Floats:
        """The rows of `points` that belong to `inputs_of(node)`."""
        return self.points[[v.name in node.variables for v in self.variables]]

    def partition(self, root: Expr) -> Partition:
        """Branch and bound on a node. The leading directions are `inputs_of(root)`."""
        inputs = self.inputs_of(root)
        space = Space([root], inputs, self.of)

        def natural(cells: Interval) -> Interval:
            (value,), empty = space.enclose(cells)
            return Interval.where(empty, EMPTY, value)

        sharpen = partial(mean_value, root, inputs) if len(inputs) <= _MAX_GRADIENT else None
        return Partition(space.box, natural, sharpen)


def _excess(values: Interval, least: float, most: float) -> Floats:
    """How far enclosures reach past what is near enough to the range [least, most] seen."""
    slack = 0.04 * (most - least) + 1e-12 * max(abs(least), abs(most))
    floor = max(least - slack, 0.7 * least) if least > 1e-9 * slack else least - slack
    ceiling = min(most + slack, 0.7 * most) if most < -1e-9 * slack else most + slack
    return np.asarray(np.maximum(floor - values.lo, values.hi - ceiling))


def _ends(interval: Interval) -> tuple[Floats, Floats]:
    return interval.lo, interval.hi


@quiet
def _spread_points(limits: Interval) -> Floats:
    """Points (variables, n): the centre, corners, points on faces, and inner points."""
    count = len(limits.lo)
    random = np.random.default_rng(0)
    shares = random.uniform(size=(count, _SAMPLES))
    on_face = random.uniform(size=shares.shape) < np.linspace(0.9, -0.3, _SAMPLES)
    if count > 1:
        shares = np.where(on_face, shares.round(), shares)
    if count <= 9:
        corners = np.array(list(itertools.product((0.0, 1.0), repeat=count))).T
    else:
        corners = np.column_stack([np.zeros(count), np.ones(count), shares.round()])
    shares = np.column_stack([np.full(count, 0.5), corners, shares])
    lo, hi = limits.lo[:, None], limits.hi[:, None]
    return np.clip(lo * (1 - shares) + hi * shares, lo, hi)
