"""Choose the fewest units that carry pending sums across one layer.

Each pending sum is a vector over the previous layer. Carrying a basis of their span is enough,
and a unit of this layer that is always active is a basis vector for free.
"""

import heapq
from collections.abc import Callable, Hashable
from typing import TypeAlias

from netwright.circuit.circuit import Exact, exact

Vector: TypeAlias = dict[int, Exact]


class Basis:
    """A growing list of `vectors`, and exact elimination against them.

    `size` bounds the values that a vector takes. A vector is expressed through the others only if
    the parts are at most `cancellation` times its own size, since their rounding passes to it.
    """

    def __init__(self, size: Callable[[Vector], float], cancellation: float) -> None:
        self.vectors: list[Vector] = []
        self._sizes: list[float] = []
        self._size, self._cancellation = size, cancellation
        self._pivots: dict[int, int] = {}
        self._echelon: list[tuple[int, Vector, Vector]] = []  # pivot, row, its mix of `vectors`
        self._directions: dict[Hashable, tuple[Vector, Vector]] = {}

    def offer(self, vector: Vector, size: float) -> None:
        """Append a vector that is carried anyway."""
        self._append(vector, size, *self._reduce(vector))

    def express(self, vector: Vector) -> Vector:
        """The vector as a mix of `vectors`, to which it is first appended if need be."""
        # With the largest term's weight at 1, that product is exact.
        lead = max(vector, key=lambda item: self._size({item: vector[item]}))
        scale = vector[lead]
        direction = {item: weight / scale for item, weight in vector.items()}
        key = frozenset((item, float(weight)) for item, weight in direction.items())
        known, mix = self._directions.get(key, ({}, {}))
        if known != direction:
            rest, mix = self._reduce(direction)
            size = self._size(direction)
            parts = sum(abs(float(share)) * self._sizes[k] for k, share in mix.items())
            if rest or parts > self._cancellation * size:
                self._append(direction, size, rest, mix)
                mix = {len(self.vectors) - 1: exact(1)}
            self._directions[key] = direction, mix
        return {k: share * scale for k, share in mix.items()}

    def _append(self, vector: Vector, size: float, rest: Vector, mix: Vector) -> None:
        if rest:
            pivot = max(rest)
            self._pivots[pivot] = len(self._echelon)
            recipe = {k: -share for k, share in mix.items()} | {len(self.vectors): exact(1)}
            self._echelon.append((pivot, rest, recipe))
        self.vectors.append(vector)
        self._sizes.append(size)

    def _reduce(self, vector: Vector) -> tuple[Vector, Vector]:
        """(rest, mix) with vector = rest + Σ mix[k]·vectors[k], and no pivot left in rest."""
        rest: Vector = dict(vector)
        mix: Vector = {}
        queue = sorted(self._pivots[item] for item in rest if item in self._pivots)
        while queue:
            pivot, row, recipe = self._echelon[heapq.heappop(queue)]
            if pivot in rest:
                factor = rest[pivot] / row[pivot]
                for item in row:
                    if item not in rest and item in self._pivots:
                        heapq.heappush(queue, self._pivots[item])
                add_multiple(rest, -factor, row)
                add_multiple(mix, factor, recipe)
        return rest, mix


def add_multiple(target: Vector, factor: Exact, source: Vector) -> None:
    """target += factor · source, keeping no zeros."""
    for item, weight in source.items():
        if total := target.get(item, 0) + factor * weight:
            target[item] = total
        else:
            target.pop(item, None)
