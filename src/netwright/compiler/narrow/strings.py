"""Max–min strings as networks. Venturi (2021), Theorem 5.2, after Hanin and Sellke.

max(g, ℓ) = ℓ + (g − ℓ)₊ and min(g, ℓ) = ℓ − (ℓ − g)₊, and ℓ can be read off the carried inputs. So
each step is one unit beside them.

A string is found inside a tube, from its last step back to its first.
The string must stay above a floor and below a ceiling. If its last step is max(·, ℓ), with the
plane ℓ nowhere above the ceiling, then the floor is settled wherever ℓ is above it, and the rest of
the string need only heed what is left of the floor. A min settles the ceiling likewise. Each step
frees the next ones, and when one wall is gone the string is complete. Every test is made on whole
cells, with rounding against it, so the construction is also the proof.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.circuit.chain import Frame, Link, power_of_two, store
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.formula.evaluate import enclose, expand
from netwright.formula.expr import Expr
from netwright.jit import compiled
from netwright.rigor.bisection import SETTLED, bisect
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import EPSILON, round_up

_MISS = 0.12  # of the tolerance, left to the planes that stand for the formula
_MAX_PATCHES = 60_000


def strings(request: Request, frame: Frame, work: float, most: int) -> Compiled | None:
    """Within `tol` before rounding, if found in `most` steps and `work`, as `Peeling` counts it."""
    roots, ranges, tols = request.roots, request.ranges, request.tols
    variables, found = [ranges.variables[column] for column in frame.columns], []
    for root, tol in zip(roots, tols, strict=True):
        if not (patches := cover(root, variables, frame, _MISS * tol, _MAX_PATCHES)):
            return None
        peeling = Peeling(*patches, tol, work)
        if not (best := peeling.string((1, -1), most)):
            return None
        spent, work = work - peeling.work, peeling.work
        for sign in (1, -1):  # a convex or concave formula needs steps of one kind only
            peeling.work = spent
            best = peeling.string((sign,), len(best.signs) - 1) or best
        found.append(best)
    scales = [power_of_two(float(np.ptp(ranges.samples(root)))) for root in roots]
    chain = store(_links(found, scales, frame), frame.box, request.dtype)
    return Compiled.of_chain(chain, np.array(tols))


def _links(found: list[String], scales: list[float], frame: Frame) -> list[Link]:
    """The strings run side by side. A shorter one repeats its last step, which changes nothing."""
    size, count = len(frame.columns), len(found)
    depth = max(len(string.signs) for string in found)
    matrices = np.zeros((2, depth, size + count, size + count + 1))
    matrices[:, :, range(size), range(size)] = 1
    sums = np.zeros((2, depth, size + count))
    sums[1, :, :size] = 1
    last = np.zeros((2, count, size + count + 1))
    places = [*range(size), -1]
    for k, (string, scale) in enumerate(zip(found, scales, strict=True)):
        steps = np.minimum(np.arange(depth), len(string.signs) - 1)
        planes, signs = Interval(string.planes[steps]) * (1 / scale), string.signs[steps]
        rows = (planes[:-1] - planes[1:]) * signs[1:, None]
        matrices[:, 1:, size + k, places] = rows.lo, rows.hi
        matrices[:, 1:, size + k, size + k] = signs[1:] * signs[:-1]
        reach = sum((planes[:, i] * Interval(0.0, 1.0) for i in range(size)), planes[:, -1])
        values = np.array([reach.lo, reach.hi]).T
        for n in range(1, depth):
            values[n] = (np.maximum if signs[n] > 0 else np.minimum)(values[n], values[n - 1])
        inner = (Interval(*values.T)[:-1] - reach[1:]) * signs[1:]
        sums[:, 1:, size + k] = inner.lo, inner.hi
        last[:, k, places], last[:, k, size + k] = string.planes[-1], signs[-1] * scale
    links = [frame.first_link()]
    for matrix, span in zip(
        [*matrices.swapaxes(0, 1)[1:], last], [*sums.swapaxes(0, 1)[1:], last[..., 0]], strict=True
    ):
        # The first layer holds the inputs alone.
        columns = places if len(links) == 1 else slice(None)
        links.append(Link(Interval(*matrix[..., columns]), Interval(*span)))
    return links


_FINENESS = 0.1  # a cell that a plane crosses is cut until it spans this share of the cut's depth
_IDLE_TURNS = 12
_GRACE = 0.05  # of the work, by which a search may fall behind
_MAX_CELLS = 400_000


@dataclass(frozen=True)
class String:
    """g = planes[0], then g = max(g, planes[k]) where signs[k] is 1, and min where it is −1.

    A plane is a row of slopes, then its value at u = 0.
    """

    planes: Floats
    signs: Floats


class Peeling:
    """`work` counts down over all calls, in cells times slopes tried."""

    def __init__(self, patches: Patches, misses: Floats, tol: float, work: float) -> None:
        room = np.nextafter(tol - misses, -np.inf)
        # The ceiling is kept upside down, so that both walls are floors.
        self._walls = {
            sign: replace(
                patches,
                value=np.nextafter(sign * patches.value - room, np.inf),
                slope=sign * patches.slope,
            )
            for sign in (1, -1)
        }
        self._steepness = 8 * float(np.median(abs(patches.slope)) + np.ptp(patches.value) + tol)
        self.work = work

    def string(self, signs: tuple[int, ...], most: int) -> String | None:
        """With steps of these `signs`, and at most `most` planes; None if none is found."""
        walls, random = dict(self._walls), np.random.default_rng(0)
        size = len(walls[1].half)
        cutters = {sign: Cutter(size, random) for sign in signs}
        planes: list[Floats] = []
        steps, idle, granted = [], 0, self.work
        while len(planes) < most and idle < _IDLE_TURNS and self.work > 0:
            cells = len(walls[1]) + len(walls[-1])
            self.work -= len(signs) * TRIES * size * (cells + 2_000)
            # A step costs by the cells left, so the work still needed falls as their square.
            unsettled = min((2 * wall.half).prod(axis=0).sum() for wall in walls.values())
            if cells > _MAX_CELLS or self.work / granted < unsettled**2 - _GRACE:
                break
            steepness = self._steepness * 2.0**idle
            offers = {s: cutters[s].best(walls[s], walls[-s], steepness) for s in signs}
            sign = max(signs, key=lambda s: offers[s][1])
            slope = offers[sign][0]
            offset = -float(_extremes(walls[-sign], slope, 1.0)[1].max())
            left, has_settled = _settle(walls[sign], slope, offset)
            idle = 0 if has_settled else idle + 1
            if has_settled:
                walls[sign] = left
                planes.append(sign * np.append(slope, offset))
                steps.append(sign)
            if not len(left):
                return String(np.array(planes[::-1]), np.array(steps[::-1], float))
        return None


def _extremes(cells: Patches, slope: Floats, factor: float) -> tuple[Floats, Floats]:
    """Bounds on slope·u + `factor`·(the cell's plane) over each cell, for a factor of ±1."""
    middle = slope @ cells.centre + factor * cells.value
    spread = (abs(slope[:, None] + factor * cells.slope) * cells.half).sum(axis=0)
    sizes = abs(slope).sum() + abs(cells.value) + spread
    slack = (len(slope) + 8) * EPSILON * sizes + 1e-300
    return middle - spread - slack, middle + spread + slack


def _settle(wall: Patches, slope: Floats, offset: float) -> tuple[Patches, bool]:
    """What is left of a floor where the plane is not proved above it, and whether any is gone."""
    kept, has_settled, fine = [], False, None
    while len(wall):
        low, high = _extremes(wall, slope, -1.0)
        fine = fine or _FINENESS * max(float(high.max()) + offset, 1e-300)
        is_settled = low >= -offset
        has_settled |= bool(is_settled.any())
        axis = (abs(slope[:, None] - wall.slope) * wall.half).argmax(axis=0)
        is_crossed = ~is_settled & (high + offset > fine) & (high - low > fine)
        is_crossed &= (wall.half.min(axis=0) > SMALLEST) & (len(wall) < _MAX_CELLS)
        kept.append(wall[~is_settled & ~is_crossed])
        wall = wall[is_crossed].halves(axis[is_crossed])
    return Patches.join(kept), has_settled


# Look for the plane that settles most of one wall and crosses none of the other. A heuristic.

_FRESH, _KEPT, _LOCAL = 40, 12, 16
_NARROWINGS = (0.3, 0.1, 0.03)
TRIES = _FRESH + _KEPT + _LOCAL * len(_NARROWINGS)


class Cutter:
    """The search for one wall, which remembers slopes that did well."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self._random, self._kept = random, np.zeros((0, size))

    def best(self, wall: Patches, guard: Patches, steepness: float) -> tuple[Floats, float]:
        """A slope, and about the volume that it settles. Up to `steepness`, more is tried."""
        random, volume = self._random, wall.half.prod(axis=0)
        # Tangent planes, tilted to fall away inwards from the outermost cells.
        points = wall.centre.T
        middle = (guard.centre.min(axis=1) + guard.centre.max(axis=1)) / 2
        directions = random.standard_normal((_FRESH, points.shape[1]))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        picks = (directions @ wall.centre).argmax(axis=1)
        picks[::4] = random.integers(len(wall), size=len(picks[::4]))
        picks[1] = ((points - middle) ** 2).sum(axis=1).argmax()
        directions[1] = points[picks[1]] - middle
        tilts = steepness * 10 ** random.uniform(-2.5, 0, (_FRESH, 1))
        tilts[::4] = 0
        slopes = np.vstack([wall.slope.T[picks] + tilts * directions, self._kept])
        scales = np.vstack([tilts, np.zeros((len(self._kept), 1))])

        def gains(tries: Floats) -> Floats:
            return _gains(tries, wall.arrays, guard.arrays, volume)

        found = gains(slopes)
        self._kept = slopes[np.argsort(-found)[1 : _KEPT + 1]]
        slope, gain = slopes[found.argmax()], found.max()
        near = ((wall.slope.T - slope) ** 2).sum(axis=1) ** 0.5
        reach = max(float(np.median(near)), float(scales[found.argmax(), 0]), 1e-9)
        for narrowing in _NARROWINGS:
            tries = slope + narrowing * reach * random.standard_normal((_LOCAL, len(slope)))
            if (found := gains(tries)).max() > gain:
                slope, gain = tries[found.argmax()], found.max()
        return slope, float(gain)


@compiled
def _gains(
    tries: Floats, wall: tuple[Floats, ...], guard: tuple[Floats, ...], volume: Floats
) -> Floats:
    centre, half, value, slope = wall
    guard_centre, guard_half, guard_value, guard_slope = guard
    gains = np.empty(len(tries))
    top, margin, spread = np.empty(len(guard_value)), np.empty(len(value)), np.empty(len(value))
    for k in range(len(tries)):
        for n in range(len(top)):
            top[n] = guard_value[n]
        for n in range(len(margin)):
            margin[n], spread[n] = -value[n], 1e-300
        for i in range(tries.shape[1]):
            a = tries[k, i]
            for n in range(len(top)):
                top[n] += a * guard_centre[i, n] + abs(a + guard_slope[i, n]) * guard_half[i, n]
            for n in range(len(margin)):
                margin[n] += a * centre[i, n]
                spread[n] += abs(a - slope[i, n]) * half[i, n]
        highest, gain = -np.inf, 0.0
        for n in range(len(top)):
            highest = max(highest, top[n])
        for n in range(len(margin)):
            depth = margin[n] - highest + spread[n]
            if depth > 0:
                share = min(depth / (2 * spread[n]), 1.0)
                gain += volume[n] * share * share * (3 - 2 * share)
        gains[k] = gain
    return gains


# Cover the box with cells on each of which a formula is proved near a plane.

SMALLEST = 2.0**-44  # centres and half-widths stay exact, and a centre stays inside the box


@dataclass(frozen=True)
class Patches:
    """Dyadic cells of [0, 1]^d, each with the plane `value` + `slope`·(u − `centre`).

    `centre`, `half` and `slope` have shape (d, cells).
    """

    centre: Floats
    half: Floats
    value: Floats
    slope: Floats

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.centre, self.half, self.value, self.slope

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, chosen: Bools | Ints) -> Patches:
        return Patches(*(np.ascontiguousarray(part[..., chosen]) for part in self.arrays))

    @staticmethod
    def join(parts: list[Patches]) -> Patches:
        columns = zip(*(part.arrays for part in parts), strict=True)
        return Patches(*(np.concatenate(column, axis=-1) for column in columns))

    def halves(self, axis: Ints) -> Patches:
        """Each cell cut in two, on its own plane or, by rounding, just above."""
        step = self.half / 2 * (np.arange(len(self.half))[:, None] == axis)
        rise = (self.slope * step).sum(axis=0)  # a power of two scales the one term exactly
        sides = [
            Patches(
                self.centre + sign * step,
                self.half - step,
                np.nextafter(self.value + sign * rise, np.inf),
                self.slope,
            )
            for sign in (-1, 1)
        ]
        return Patches.join(sides)


def cover(
    root: Expr, variables: list[Expr], frame: Frame, aim: float, most: int
) -> tuple[Patches, Floats] | None:
    """Patches and how far `root` may lie from each, at most `aim`; None past `most` of them."""
    done: list[Patches] = []
    misses: list[Floats] = []

    def examine(cells: Interval) -> Ints | None:
        half = (cells.hi - cells.lo) / 2
        if sum(map(len, done)) + half.shape[1] > most or (half < SMALLEST).any():
            return None
        patches, miss, blame = _planes(root, variables, frame, cells.middle, half)
        is_near = miss <= aim
        done.append(patches[is_near])
        misses.append(miss[is_near])
        return np.where(is_near, SETTLED, blame)

    if not bisect(Interval(np.zeros(len(variables)), np.ones(len(variables))), examine):
        return None
    return Patches.join(done), np.concatenate(misses)


def _planes(
    root: Expr, variables: list[Expr], frame: Frame, centre: Floats, half: Floats
) -> tuple[Patches, Floats, Ints]:
    """By the mean value theorem or, where that is worse, a level plane through the plain range.

    Also the axis along which each cell had best be cut.
    """
    start, length = frame.start[:, None], frame.length[:, None]
    limits = frame.box[frame.columns][:, None]
    spans = Interval(centre - half, centre + half) * length + start
    spans = spans.clip(limits.lo, limits.hi)
    centres = (Interval(centre) * length + start).clip(limits.lo, limits.hi)
    axes = np.eye(len(variables))[:, :, None]
    jet = expand(root, {v: Jet([spans[i], Interval(axes[i])], 1) for i, v in enumerate(variables)})
    slopes, values = jet[1].broadcast(spans.lo.shape) * length, jet[0].broadcast(centre.shape[1:])
    there = enclose(root, {v: centres[i] for i, v in enumerate(variables)})
    doubts = (slopes - slopes.middle).magnitude * half
    tilted = round_up((there - there.middle).magnitude + doubts.sum(axis=0))
    level = (values - values.middle).magnitude
    is_tilted = tilted < level
    value = np.where(is_tilted, there.middle, values.middle)
    # A term such as x·y leaves doubt about the slope in x because the cell is wide in y.
    shares = np.nan_to_num(doubts / doubts.max(axis=0), nan=1.0)
    blame = (half * (0.25 + shares)).argmax(axis=0)
    planes = Patches(centre, half, value, np.where(is_tilted, slopes.middle, 0.0))
    return planes, np.where(is_tilted, tilted, level), blame
