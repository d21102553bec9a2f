"""How many harmonics there are of each degree, in all and under a group of symmetries."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import betaln

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import InputError, UnreachableError
from netwright.harmonics.sphere import MAX_DEGREE, checked_degrees, checked_dimension


def dimension(d: int, k: int) -> int:
    """N(d, k), the number of independent harmonics of degree k on the sphere in d dimensions."""
    d, k = checked_dimension(d), whole_number(k, "the degree k", 0, MAX_DEGREE)
    return math.comb(k + d - 1, k) - (math.comb(k + d - 3, k - 2) if k >= 2 else 0)


def log_dimension(d: int, k: ArrayLike) -> Floats:
    """The natural logarithm of `dimension`, for one degree or an array of them."""
    d, degrees = checked_dimension(d), checked_degrees(k)
    n = np.maximum(degrees, 1)
    logs = np.log((2 * n + d - 2) / (n * (n + d - 2.0))) - betaln(n, d - 1)
    return np.where(degrees == 0, 0.0, logs)[()]


# How many harmonics a group of symmetries leaves unchanged. Venturi (2021), section 5.3.
#
# An invariant form of degree k is an invariant harmonic plus ‖x‖² times an invariant form of degree
# k − 2, so the count is M_k − M_(k−2), where M_k counts the orbits of monomials of degree k.

_MAX_ENTRIES = 20_000_000  # of the list of a group's elements, or of monomials
_MAX_ELEMENTS = 200_000
_MAX_STEPS = 50_000_000  # of multiplying out Molien's series


def invariant_dimension(d: int, k: int, group: str | Iterable[Sequence[int]]) -> int:
    """The number of independent harmonics of degree k that `group` leaves unchanged.

    `group` is "signs" (of each coordinate), "cyclic" (shifts), "symmetric" (all permutations), or
    permutations of range(d) that generate a group; all of its elements will do too.
    """
    d, k = checked_dimension(d), whole_number(k, "the degree k", 0, MAX_DEGREE)
    if not isinstance(group, str):
        return _of_generators(_checked_generators(group, d), k)
    if group == "signs":
        return 0 if k % 2 else math.comb(k // 2 + d - 2, d - 2)
    if group == "cyclic":
        return _necklaces(d, k) - _necklaces(d, k - 2)
    if group == "symmetric":
        return _molien(Counter([tuple(range(1, min(d, k) + 1))]), k)
    raise InputError(
        f"unknown group {group!r:.40}; give signs, cyclic, symmetric, or a list of permutations"
    )


def _necklaces(d: int, k: int) -> int:
    if k < 0:
        return 0
    common = math.gcd(d, k)
    orders = Counter(common // math.gcd(common, shift) for shift in range(common))
    return sum(count * math.comb((k + d) // m - 1, k // m) for m, count in orders.items()) // d


def _checked_generators(group: Iterable[Sequence[int]], d: int) -> Ints:
    try:
        generators = np.array([list(permutation) for permutation in group] or [[*range(d)]])
    except (TypeError, ValueError):
        generators = np.empty(0)
    if (
        generators.shape[1:] != (d,)
        or generators.dtype.kind not in "iu"
        or (np.sort(generators) != np.arange(d)).any()
    ):
        raise InputError(
            f"the group must be a list of permutations, each listing 0 to {d - 1} once, "
            f"not {group!r:.60}"
        )
    return generators.astype(np.int32)


def _of_generators(generators: Ints, k: int) -> int:
    """By Molien's formula where the group can be listed, else by joining monomials into orbits.

    Coordinates that the group swaps freely form blocks. The invariants of a block of size m are
    polynomials in its power sums of degrees 1 to m, so only the action on blocks is listed.
    """
    d = generators.shape[1]
    labels = _blocks(generators)
    first, sizes = np.unique(labels, return_index=True, return_counts=True)[1:]
    if (elements := _elements(labels[generators[:, first]])) is not None:
        return _molien(_cycle_types(elements, sizes, k), k)
    if math.comb(d + k - 1, k) * (k + len(generators)) > _MAX_ENTRIES:
        raise UnreachableError(
            "the group has too many elements to list, and this degree too many monomials; "
            "ask for a lower degree"
        )
    return _orbits(generators, k) - _orbits(generators, k - 2)


def _components(size: int, sources: Ints, targets: Ints) -> tuple[int, Ints]:
    graph = coo_array(
        (np.ones(sources.size, bool), (sources.ravel(), targets.ravel())), (size,) * 2
    )
    count, labels = connected_components(graph, directed=False)
    return count, labels


def _blocks(generators: Ints) -> Ints:
    """Label the coordinates, joined by the generators that swap two, and their conjugates."""
    d = generators.shape[1]
    moved = generators != np.arange(d)
    ends = np.nonzero(moved[moved.sum(axis=1) == 2])[1].reshape(-1, 2).T
    known = d + 1
    while True:
        count, labels = _components(d, ends[0], ends[1])
        if count == known:
            return labels
        known = count
        links = np.array([np.arange(d), np.unique(labels, return_index=True)[1][labels]])
        ends = np.hstack([links, *(generator[links] for generator in generators)])


def _elements(generators: Ints) -> Ints | None:
    """Every element of the group, or None if there are too many."""
    size = generators.shape[1]
    identity = np.arange(size, dtype=generators.dtype)
    seen, needed = {identity.tobytes(): identity}, []
    for generator in generators:
        if generator.tobytes() in seen:
            continue
        needed.append(generator)
        fresh = list(seen.values())
        while fresh:
            products = np.vstack([step[np.array(fresh)] for step in needed])
            new = {key: row for row in products if (key := row.tobytes()) not in seen}
            seen |= new
            fresh = list(new.values())
            if len(seen) > min(_MAX_ELEMENTS, _MAX_ENTRIES // size):
                return None
    return np.array(list(seen.values()))


def _cycle_types(elements: Ints, sizes: Ints, k: int) -> Counter[tuple[int, ...]]:
    """For each element, the degrees n of the factors 1/(1 − t^n) in its term of Molien's series."""
    count, size = elements.shape
    starts = np.arange(count * size)
    labels = _components(count * size, starts, (elements + starts[::size, None]).ravel())[1]
    lengths = np.bincount(labels)[labels].reshape(count, size)
    codes, repeats = np.unique(
        np.sort(lengths * (sizes.max() + 1) + sizes), axis=0, return_counts=True
    )
    types: Counter[tuple[int, ...]] = Counter()
    for row, repeat in zip(codes.tolist(), repeats.tolist(), strict=True):
        degrees = []
        for code, blocks in Counter(row).items():
            length, block = divmod(code, int(sizes.max()) + 1)
            degrees += list(range(length, min(length * block, k) + 1, length)) * (blocks // length)
        types[tuple(degrees)] += repeat
    return types


def _molien(types: Counter[tuple[int, ...]], k: int) -> int:
    if sum(map(len, types)) * k > _MAX_STEPS:
        raise UnreachableError("this group's series is too long to multiply out; lower the degree")
    total = 0
    for degrees, count in types.items():
        series = [1] + [0] * k
        for n in degrees:
            for power in range(n, k + 1):
                series[power] += series[power - n]
        total += count * (series[k] - (series[k - 2] if k >= 2 else 0))
    return total // types.total()


def _orbits(generators: Ints, k: int) -> int:
    if k <= 0:
        return int(k == 0)
    d = generators.shape[1]
    monomials = np.array(list(itertools.combinations_with_replacement(range(d), k)))
    # The combinatorial number system gives each sorted tuple its own rank.
    table = np.array([[math.comb(v + i, i + 1) for v in range(d)] for i in range(k)])
    ranks = [
        table[np.arange(k), np.sort(image)].sum(axis=1)
        for image in (monomials, *(generator[monomials] for generator in generators))
    ]
    return _components(len(monomials), np.tile(ranks[0], len(generators)), np.array(ranks[1:]))[0]
