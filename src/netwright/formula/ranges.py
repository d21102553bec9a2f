"""Proved ranges of expressions over a box, as tight as their use needs.

Plain interval arithmetic comes first. Where that is loose, branch and bound cuts a `Space` into
cells, and the mean value form sharpens the enclosure on each.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.formula.evaluate import enclose, enclose_step, evaluate, expand, sample, sample_step
from netwright.formula.expr import Expr, variable, walk
from netwright.rigor.bisection import Partition
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet

EMPTY = Interval(np.inf, -np.inf)
_SAMPLES = 512
_MAX_SHARED = 4  # nodes that are cut as if they were variables
_MAX_GRADIENT = 16  # variables; past this the mean-value form costs more than it saves


class Ranges:
    """What is known of every node on one box.

    Each range holds wherever its node is defined. Samples only say where to look and when to
    stop; they never enter a range. `partitions` has the subdivisions behind each node's range,
    from which the checker can prove it again.
    """

    def __init__(self, box: Mapping[str, tuple[float, float]]) -> None:
        self.box = box
        self.variables = [variable(name) for name in box]
        self.limits = Interval(*np.array(list(box.values())).reshape(-1, 2).T)
        self.points = _spread_points(self.limits)
        self._proved = {node: self.limits[i] for i, node in enumerate(self.variables)}
        self._sampled = dict(zip(self.variables, self.points, strict=True))
        self._seen: dict[Expr, tuple[float, float]] = {}
        self._tight: set[Expr] = set()
        self.partitions: dict[Expr, list[Partition]] = {}

    def samples(self, root: Expr) -> Floats:
        """The node's floating-point values at `points`."""
        for node in walk([root], self._sampled):
            self._sampled[node] = sample_step(node, [self._sampled[arg] for arg in node.args])
        return np.broadcast_to(self._sampled[root], self.points.shape[1:])

    def seen(self, node: Expr) -> tuple[float, float]:
        """The least and the largest of a node's samples."""
        if node not in self._seen:
            values = self.samples(node)
            self._seen[node] = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        return self._seen[node]

    def of(self, root: Expr) -> Interval:
        """The best range known, or else the one that follows from those of the arguments."""
        for node in walk([root], self._proved):
            self._proved[node] = enclose_step(node, [self._proved[arg] for arg in node.args])
        return self._proved[root]

    def narrow(self, node: Expr, lo: float, hi: float) -> None:
        """Record a proved fact about a node."""
        self._proved[node] = self.of(node).clip(lo, hi)

    def narrow_by(self, node: Expr, partition: Partition) -> None:
        """Record the range that a partition proves, and the partition if that is any narrower."""
        known, hull = self.of(node), partition.hull
        if hull.lo > known.lo or hull.hi < known.hi:
            self.partitions.setdefault(node, []).append(partition)
        self.narrow(node, float(hull.lo), float(hull.hi))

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
        least, most = self.seen(node)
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
        self.narrow_by(node, partition)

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
        return Partition(space.box, natural, sharpen, labels=space.directions)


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


class Space:
    """A cell is a range for each of `inputs`, and then for a few nodes that are used twice.

    Cutting the range of A settles sqrt(A² + B) - A long before cutting the variables inside A
    would. `known` gives each node's range on the whole box.
    """

    def __init__(
        self, roots: Sequence[Expr], inputs: Sequence[Expr], known: Callable[[Expr], Interval]
    ) -> None:
        self._roots, self._inputs, self._known = roots, inputs, known
        uses = Counter(arg for node in walk(roots) for arg in node.args)
        shared = [
            node
            for node, count in uses.items()
            if count > 1 and len(node.variables) > 1 and np.isfinite(known(node).magnitude)
        ][-_MAX_SHARED:]
        self._rows = {node: len(inputs) + i for i, node in enumerate(shared)}
        self.directions = [*inputs, *shared]
        spans = [known(node) for node in self.directions]
        self.box = Interval([span.lo for span in spans], [span.hi for span in spans])

    def enclose(self, cells: Interval) -> tuple[list[Interval], Bools]:
        """The roots on each cell, and which cells are proved to hold no point."""
        empty = np.zeros(cells.lo.shape[1], bool)

        def step(node: Expr, args: list[Interval]) -> Interval:
            span = self._known(node)
            if not node.variables:
                return span
            value = enclose_step(node, args).clip(span.lo, span.hi)
            if node not in self._rows:
                return value
            allowed = cells[self._rows[node]]
            empty[(value.lo > allowed.hi) | (value.hi < allowed.lo)] = True
            return value.clip(allowed.lo, allowed.hi)

        return evaluate(self._roots, {v: cells[i] for i, v in enumerate(self._inputs)}, step), empty


@quiet
def mean_value(root: Expr, inputs: Sequence[Expr], cells: Interval) -> Interval:
    """Enclose by the mean value theorem, about the centres that are best for each end.

    Any centre in the cell is valid. Baumann's lie on a face wherever the node is monotone.
    """
    cells = cells[: len(inputs)]
    axes = np.eye(len(inputs))[:, :, None]
    jets = {v: Jet([cells[i], Interval(axes[i])], 1) for i, v in enumerate(inputs)}
    slopes = expand(root, jets)[1].broadcast(cells.lo.shape)
    falling = np.nan_to_num(np.clip(slopes.lo / (slopes.lo - slopes.hi), 0, 1), nan=0.5)
    falling = np.where(slopes.lo >= 0, 0.0, np.where(slopes.hi <= 0, 1.0, falling))
    shares = np.array([falling, 1 - falling])
    centres = Interval(np.clip(cells.lo * (1 - shares) + cells.hi * shares, cells.lo, cells.hi))
    steps = slopes * (cells - centres)
    value = enclose(root, {v: centres[:, i] for i, v in enumerate(inputs)})
    both = sum((steps[:, i] for i in range(len(inputs))), value)
    return Interval(both.lo[0], both.hi[1])
