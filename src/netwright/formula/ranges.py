"""Proved ranges of expressions over a box, as tight as their use needs.

Plain interval arithmetic comes first. Where that is loose, branch and bound cuts a `Space` into
cells, and the mean value form sharpens the enclosure on each. Conditions narrow the nodes that
`checker.conditions` relates to them, and rule out the cells on which they fail.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.checker.conditions import Conditions
from netwright.checker.ranges import baumann_centres
from netwright.errors import InputError
from netwright.formula import implicit
from netwright.formula.evaluate import enclose, enclose_step, evaluate, expand, sample, sample_step
from netwright.formula.expr import Expr, variable, walk
from netwright.formula.region import Region
from netwright.rigor.bisection import Partition
from netwright.rigor.conversion import from_checker, to_checker
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet

EMPTY = Interval(np.inf, -np.inf)
_SAMPLES = 512
_DECADES = 1e3  # the ratio of its ends past which uniform samples miss most of a range
_MAX_SHARED = 4  # nodes that are cut as if they were variables
_MAX_GRADIENT = 16  # variables; past this the mean-value form costs more than it saves
LONG_CHAIN = (
    40  # nodes, each an argument of the next; past this, subdivision starts part of the way
)
_MAX_LINKED = 6  # variables; past this, a range is not subdivided for the conditions alone
_ROUNDS = 3  # in which conditions narrow each other's parts; the checker takes more


class NoPoint(InputError):
    """No point was found at which the conditions hold. If it `is_proved`, there is none."""

    def __init__(self, is_proved: bool) -> None:
        super().__init__(
            "the domain is empty: the conditions in `where` hold at no point of the box; correct "
            "them, or widen the box"
            if is_proved
            else "no point of the box was found at which the conditions in `where` hold, so the "
            "domain is empty or too thin; loosen them, or solve an equation among them for one "
            "variable and put that into the formula"
        )
        self.is_proved = is_proved

    def __reduce__(self) -> tuple[type["NoPoint"], tuple[bool]]:
        return NoPoint, (self.is_proved,)


class LocalPartition(Partition):
    """Its directions are the nodes from which its enclosures start, as if they were variables."""


class Ranges:
    """What is known of every node on one domain: the part of a box where `conditions` are ≥ 0.

    Each range holds wherever its node is defined. Samples only say where to look and when to
    stop; they never enter a range. `partitions` has the subdivisions behind each node's range,
    from which the checker can prove it again.

    The conditions must be defined as `formula.box.restricted` checks. `whole` is the box as it is
    given, and `box` and `limits` are a box around the domain, which may be smaller. `points` lie
    in the domain as floating point sees it. Raises `NoPoint` if none is found.
    """

    def __init__(
        self, box: Mapping[str, tuple[float, float]], conditions: Sequence[Expr] = ()
    ) -> None:
        self.whole = self.box = box
        self.conditions = tuple(conditions)
        self.variables = [variable(name) for name in box]
        self.limits = Interval(*np.array(list(box.values())).reshape(-1, 2).T)
        self.points = _spread_points(self.limits)
        self._proved = {node: self.limits[i] for i, node in enumerate(self.variables)}
        self._sampled = dict(zip(self.variables, self.points, strict=True))
        self._seen: dict[Expr, tuple[float, float]] = {}
        self._tight: set[Expr] = set()
        self._passed: set[Expr] = set()  # by `tight`, which need not have subdivided them
        self._heights: dict[Expr, int] = {}
        self.partitions: dict[Expr, list[Partition]] = {}
        self.region = Region(self.variables, self.conditions)
        self._implications, self._in_conditions = Conditions(()), set(walk(self.conditions))
        if self.conditions:
            self._restrict()

    @quiet
    def _restrict(self) -> None:
        """Narrow the conditions' own parts, move the points into the domain, and shrink the box."""
        nodes = walk(self.conditions)
        if any(self.of(condition).hi < 0 for condition in self.conditions):
            raise NoPoint(is_proved=True)
        self._implications = Conditions(self.conditions)
        for _ in range(_ROUNDS):
            # No node sees what this round found of another, so their order does not matter.
            for node, bounds in [(node, self._implied(node)) for node in nodes]:
                if node.args:
                    bounds = bounds.meet(enclose_step(node, [self.of(arg) for arg in node.args]))
                self._proved[node] = span = self.of(node).meet(bounds)
                if span.lo > span.hi:
                    raise NoPoint(is_proved=True)
        self._shrink_box()
        points = _spread_points(self.limits)
        anchors = self.region.anchors(self.limits, points)
        if not anchors.size:
            anchors = self._anchors_in_cells()
        self.points = self.region.spread(self.limits, points, anchors)
        self._sampled = dict(zip(self.variables, self.points, strict=True))
        loose = [v for v in nodes if v.op == "var" and len(self.linked([v])) <= _MAX_LINKED]
        for v, partition in [(v, self._outline(v)) for v in loose]:
            self.narrow_by(v, partition)
        self._shrink_box()

    def _shrink_box(self) -> None:
        """A range does not shrink to one value, since its variable would then be a constant."""
        spans = {v.name: self.of(v) for v in self.variables}
        self.box = {
            name: (float(span.lo) + 0.0, float(span.hi) + 0.0) if span.lo < span.hi else ends
            for (name, ends), span in zip(self.box.items(), spans.values(), strict=True)
        }
        self.limits = Interval(*np.array(list(self.box.values())).T)

    def _outline(self, v: Expr) -> Partition:
        """Cells that show how far a variable goes, to a small share of what its samples span."""
        partition, (least, most) = self.partition(v), self.seen(v)
        for _ in range(40 if len(self.linked([v])) == 1 else 12):
            beyond = np.maximum(least - partition.values.lo, partition.values.hi - most)
            slack = (most - least) * (1e-9 if len(partition.labels) == 1 else 0.25)
            if not partition.refine(beyond - slack, 32):
                break
        return partition

    def _anchors_in_cells(self) -> Floats:
        """Branch and bound on the least of the conditions, for a domain that samples miss."""
        partition = Partition(self.limits, self.region.least)
        for _ in range(60):
            if not partition.refine(
                np.where(partition.values.hi < 0, 0, 1 + partition.values.hi), 64
            ):
                break
        if partition.values.hi.max() < 0:
            raise NoPoint(is_proved=True)
        if not (anchors := self.region.anchors(self.limits, partition.cells.middle)).size:
            raise NoPoint(is_proved=False)
        return anchors

    def _implied(self, node: Expr) -> Interval:
        bounds = self._implications.bounds(node, lambda part: to_checker(self._proved[part]))
        return from_checker(bounds)

    def _derive(self, node: Expr) -> None:
        """A node's range from those of its arguments, and from the conditions."""
        fresh = enclose_step(node, [self.of(arg) for arg in node.args])
        self._proved[node] = (
            fresh.clip(*_ends(self._proved[node])) if node in self._proved else fresh
        )
        if self._implications.roots and node not in self._in_conditions:
            self.narrow(node, *map(float, _ends(self._implied(node))))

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
        for node in () if root in self._proved else walk([root], self._proved):
            self._derive(node)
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
        if root in self._tight:
            return self.of(root)
        self._passed.discard(root)
        nodes = walk([root], self._passed)
        uses = Counter(arg for node in nodes for arg in node.args)
        for node in nodes:
            self._passed.add(node)
            if node.args:
                self._derive(node)
            is_loose = self.are_dependent(node.args) or implicit.is_root(node)
            if self.height(node) <= LONG_CHAIN:
                self._tight.add(node)
                if is_loose:
                    self._subdivide(node)
            elif node is root or uses[node] > 1:
                self._tight.add(node)
                self._subdivide_in_chain(node)
        return self.of(root)

    def height(self, root: Expr) -> int:
        """The length of the longest chain of arguments that leads down from a node."""
        for node in () if root in self._heights else walk([root], self._heights):
            self._heights[node] = 1 + max((self._heights[arg] for arg in node.args), default=-1)
        return self._heights[root]

    def _subdivide_in_chain(self, node: Expr) -> None:
        """Cutting the variables at each step of a loop would cost the square of its length.

        So the ranges of the last step are cut in their place, as far as that serves.
        """
        least, most = self.seen(node)
        if not math.isfinite(most - least) or self._is_near(node):
            return
        starts = self._last_step(node)
        if 0 < len(starts) <= _MAX_LINKED:

            def step(part: Expr, args: list[Interval]) -> Interval:
                return enclose_step(part, args).clip(*_ends(self.of(part)))

            def natural(cells: Interval) -> Interval:
                return evaluate([node], {n: cells[i] for i, n in enumerate(starts)}, step)[0]

            box = Interval(*np.array([_ends(self.of(start)) for start in starts]).T)
            sharpen = partial(mean_value, node, starts)
            partition = LocalPartition(box, natural, sharpen, labels=starts)
            for _ in range(4):
                if not partition.refine(_excess(partition.values, least, most), 32):
                    break
            self.narrow_by(node, partition)
        # A small correction to the last step may stay loose, as long as it stays small.
        sizes = [most - least, *(np.ptp(self.seen(start)) for start in starts if start.args)]
        if np.ptp(_ends(self.of(node))) > 2 * max(sizes):
            self._subdivide(node)

    def _is_near(self, node: Expr, share: float = 0.04) -> bool:
        return bool(_excess(self.of(node), *self.seen(node), share) <= 0)

    def _last_step(self, root: Expr) -> list[Expr]:
        """The fewest nodes a little below `root` that determine it and have good ranges, if any."""
        front, best = {root}, list[Expr]()
        for _ in range(LONG_CHAIN):
            top = max(front, key=lambda node: (self.height(node), node.key))
            front = front - {top} | {arg for arg in top.args if arg.variables}
            inner = [node for node in front if node.args]
            is_fewer = not best or len(inner) < sum(bool(node.args) for node in best)
            if is_fewer and all(self._is_near(node, 0.15) for node in inner):
                best = sorted(front, key=lambda node: node.key)
            if not inner:
                break
        return best

    def are_dependent(self, args: Sequence[Expr]) -> bool:
        """Only arguments that share a variable, or a condition, make plain intervals loose."""
        sets = [arg.variables for arg in args]
        if self.conditions and not _overlap(sets) and len(args) > 1:
            sets = [frozenset(v.name for v in self.linked(self.inputs_of(arg))) for arg in args]
            return _overlap(sets) and len(frozenset().union(*sets)) <= _MAX_LINKED
        return _overlap(sets)

    def _subdivide(self, node: Expr) -> None:
        least, most = self.seen(node)
        if not math.isfinite(most - least) or _excess(self.of(node), least, most) <= 0:
            return
        inputs, partition = self.linked(self.inputs_of(node)), self.partition(node)
        region = self.region_of(inputs)
        widths = []
        for turn in range(40):
            widths.append(partition.values.hi.max() - partition.values.lo.min())
            # Past the first rounds, only a range that is far too wide and shrinking is pursued.
            # So is one that reaches a zero which conditions keep out, as in a ring.
            is_kept_out = region.conditions and least * most > 0 >= partition.hull.clearance
            if turn >= (10 if len(inputs) == 1 else 6) and not (
                is_kept_out or 1.5 * (most - least) < widths[-1] < 0.95 * widths[-6]
            ):
                break
            if not partition.refine(_excess(partition.values, least, most), 32):
                break
            middles = partition.cells[: len(inputs), -64:].middle
            middles = middles[:, region.seems_to_contain(middles)]
            values = sample(node, dict(zip(inputs, middles, strict=True)))
            least, most = (
                np.fmin.reduce(values, initial=least),
                np.fmax.reduce(values, initial=most),
            )
        self.narrow_by(node, partition)

    def inputs_of(self, node: Expr) -> list[Expr]:
        return [v for v in self.variables if v.name in node.variables]

    def linked(self, inputs: Sequence[Expr]) -> list[Expr]:
        """Some variables, and after them those that a chain of conditions ties to them."""
        names, count = {v.name for v in inputs}, 0
        while count < len(names):
            count = len(names)
            names.update(*[c.variables for c in self.conditions if c.variables & names])
        names -= {v.name for v in inputs}
        return [*inputs, *(v for v in self.variables if v.name in names)]

    def region_of(self, linked: Sequence[Expr]) -> Region:
        """The domain as it bears on variables that `linked` gave."""
        names = {v.name for v in linked}
        return Region(linked, [c for c in self.conditions if c.variables & names])

    def points_of(self, node: Expr) -> Floats:
        """The rows of `points` that belong to `inputs_of(node)`."""
        return self.points[[v.name in node.variables for v in self.variables]]

    def partition(self, root: Expr) -> Partition:
        """Branch and bound on a node. The leading directions are `linked(inputs_of(root))`."""
        inputs = self.inputs_of(root)
        region = self.region_of(self.linked(inputs))
        space = Space([root], region.variables, self.of, region.conditions)

        def natural(cells: Interval) -> Interval:
            (value,), empty = space.enclose(cells)
            return Interval.where(empty, EMPTY, value)

        sharpen = partial(mean_value, root, inputs) if len(inputs) <= _MAX_GRADIENT else None
        return Partition(space.box, natural, sharpen, labels=space.directions)


def _overlap(sets: Sequence[frozenset[str]]) -> bool:
    return sum(map(len, sets)) > len(frozenset().union(*sets))


def _excess(values: Interval, least: float, most: float, share: float = 0.04) -> Floats:
    """How far enclosures reach past what is near enough to the range [least, most] seen."""
    slack = share * (most - least) + 1e-12 * max(abs(least), abs(most))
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
    points = lo * (1 - shares) + hi * shares
    # On a range of many decades, every other inner point is uniform in the logarithm.
    is_wide = (limits.magnitude > _DECADES * limits.clearance) & (limits.clearance > 0)
    is_inner = (shares > 0) & (shares < 1) & (np.arange(shares.shape[1]) % 2 == 1)
    geometric = np.sign(lo) * abs(lo) ** (1 - shares) * abs(hi) ** shares
    return np.clip(np.where(is_wide[:, None] & is_inner, geometric, points), lo, hi)


class Space:
    """A cell is a range for each of `inputs`, and then for a few nodes that are used twice.

    Cutting the range of A settles sqrt(A² + B) - A long before cutting the variables inside A
    would. `known` gives each node's range on the whole domain, where `conditions` are ≥ 0.
    """

    def __init__(
        self,
        roots: Sequence[Expr],
        inputs: Sequence[Expr],
        known: Callable[[Expr], Interval],
        conditions: Sequence[Expr] = (),
    ) -> None:
        self._roots, self._inputs, self._known = roots, inputs, known
        self._conditions, self._in_conditions = conditions, set(walk(conditions))
        uses = Counter(arg for node in walk([*roots, *conditions]) for arg in node.args)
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
            value = enclose_step(node, args)
            if node in self._in_conditions:
                empty[(value.lo > span.hi) | (value.hi < span.lo)] = True
            value = value.clip(span.lo, span.hi)
            if node not in self._rows:
                return value
            allowed = cells[self._rows[node]]
            empty[(value.lo > allowed.hi) | (value.hi < allowed.lo)] = True
            return value.clip(allowed.lo, allowed.hi)

        given = {v: cells[i] for i, v in enumerate(self._inputs)}
        return evaluate([*self._roots, *self._conditions], given, step)[: len(self._roots)], empty


@quiet
def mean_value(root: Expr, inputs: Sequence[Expr], cells: Interval) -> Interval:
    """Enclose by the mean value theorem, about the centres that are best for each end.

    Any centre in the cell is valid. Baumann's lie on a face wherever the node is monotone.
    """
    cells = cells[: len(inputs)]
    axes = np.eye(len(inputs))[:, :, None]
    jets = {v: Jet([cells[i], Interval(axes[i])], 1) for i, v in enumerate(inputs)}
    slopes = expand(root, jets)[1].broadcast(cells.lo.shape)
    centres = Interval(baumann_centres(to_checker(cells), to_checker(slopes)))
    steps = slopes * (cells - centres)
    value = enclose(root, {v: centres[:, i] for i, v in enumerate(inputs)})
    both = sum((steps[:, i] for i in range(len(inputs))), value)
    return Interval(both.lo[0], both.hi[1])
