"""Bound a network less a simpler function in any number of coordinates, by the S-procedure.

Each unit is a line plus a multiple of its *bend* e, which is a polyline in the unit's scaled sum s.
Every value of the network is then a linear form in v = (1, t, e), up to a small error, and no entry
of v passes 1 in size.

Take any quadratics q(s, e), one for each unit, with q ≤ h on its polyline, and any λ ≥ 0. Then

    form·v ≤ [form·v − Σ q − Σ λᵢtᵢ²] + Σ h + max Σ λᵢtᵢ²,

and the bracket is at most T if T less it is a positive semidefinite quadratic form in v. This sees
that the units cannot all be at their worst at once. A semidefinite program finds good multipliers,
and `upper_bound` checks them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from netwright.arrays import Floats, Ints
from netwright.numerics.semidefinite import MatrixInequality, minimize_linear
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import by_unit
from netwright.separation.flattening.regions import LEAST_LENGTH, Chart
from netwright.separation.flattening.series import TooLarge, between

KNOTS = np.arange(-1024, 1025) / 1024
_SEARCHED = 64  # the search for multipliers looks at one knot in so many
_MAX_BENDS = 1024  # those of further units count as errors
_LEAST_BEND = 1e-9  # of a unit's values; likewise


@dataclass(frozen=True)
class Forms:
    """Values that are within `errors` of rows @ v."""

    rows: Floats
    errors: Floats

    def mapped(self, weight: Floats, bias: Floats | float = 0.0) -> "Forms":
        """weight @ values + bias."""
        rows = weight @ self.rows
        rows[:, 0] += bias
        sizes = abs(weight) @ abs(self.rows).sum(axis=1) + np.abs(bias)
        lost = dot_error(len(self.rows)) * sizes + LEAST_LENGTH
        return Forms(rows, round_up(abs(weight) @ self.errors + lost))


@dataclass(frozen=True)
class Relaxation:
    """A chart's network as forms in v = (1, t, e), where ‖t‖₂ ≤ `radius`, which may be inf.

    Bend j is the polyline through `bends[j]` at `KNOTS`, taken at sums[j] @ v. The `first` bends
    are those of the first layer, whose sums depend on t alone.
    """

    rank: int
    radius: float
    sums: Floats
    bends: Floats
    first: int
    outputs: Forms

    def reach(self, rows: Floats) -> Floats:
        """Bound each |row·v| but for its constant, as if the bends were independent."""
        return _reach(rows, self.rank, self.radius)


def _reach(rows: Floats, rank: int, radius: float) -> Floats:
    line = abs(rows[:, 1 : 1 + rank])
    length = radius * (np.sqrt((line * line).sum(axis=1)) + LEAST_LENGTH)
    rest = abs(rows[:, 1 + rank :]).sum(axis=1)
    return np.asarray(round_up(np.minimum(line.sum(axis=1), length) + rest))


def relax(chart: Chart, radius: float) -> Relaxation:
    """Raises `TooLarge` if a sum may pass 1e12."""
    rank = len(chart.rows)
    room = min(sum(len(layer.bias) for layer in chart.layers), _MAX_BENDS)
    values = Forms(np.eye(rank, 1 + rank + room, 1), np.zeros(rank))
    sums: list[Floats] = []
    bends: list[Floats] = []
    for depth, layer in enumerate(chart.layers):
        values = values.mapped(layer.weight, layer.bias)
        if not depth:
            values = Forms(values.rows, round_up(values.errors + chart.stray))
        # The margin keeps each scaled sum within ±1, in spite of the rounding of the division.
        radii = _reach(values.rows, rank, radius) * (1 + 2.0**-20) + LEAST_LENGTH
        if not (abs(values.rows[:, 0]) + radii + values.errors < 1e12).all():
            raise TooLarge
        for j, activation in enumerate(by_unit(layer) if layer.activation != "identity" else []):
            row = values.rows[j]
            centre, scaled = float(row[0]), np.append(0.0, row[1:] / radii[j])
            slip = values.errors[j] + dot_error(0) * abs(row).sum()
            curve = activation(centre + radii[j] * KNOTS)
            slope = (curve[-1] - curve[0]) / 2
            rest = curve - slope * KNOTS
            level, height = (rest.max() + rest.min()) / 2, np.ptp(rest) / 2
            height = round_up(max(float(height), float(abs(rest - level).max())))
            row[:] = slope * scaled
            row[0] = level
            steepest = activation.bound(1, round_up(abs(centre) + radii[j] + slip))
            error = steepest * slip + between(activation, centre, radii[j], KNOTS[1] - KNOTS[0])
            error += dot_error(0) * (4 * abs(curve).max() + abs(row).sum())
            if len(bends) < room and height > _LEAST_BEND * abs(curve).max() + LEAST_LENGTH:
                row[1 + rank + len(bends)] = height
                sums.append(scaled)
                bends.append((rest - level) / height)
            else:
                error += height
            values.errors[j] = round_up(float(error))
        if not depth:
            first = len(bends)
    if not (abs(values.rows).sum(axis=1) + values.errors < 1e12).all():
        raise TooLarge
    size = 1 + rank + len(bends)
    return Relaxation(
        rank,
        radius,
        np.reshape(sums, (-1, 1 + rank + room))[:, :size],
        np.reshape(bends, (-1, len(KNOTS))),
        first,
        Forms(values.rows[:, :size], values.errors),
    )


@dataclass(frozen=True)
class Multipliers:
    """T, the λ of each coordinate, and each bend's factors on s, e, s², se and e²; (5, bends)."""

    top: float
    coordinates: Floats
    quadratics: Floats


def _terms(relaxed: Relaxation) -> tuple[Floats, Ints, Ints]:
    """Forms in v, and the pairs of them whose products have the multipliers, in their order."""
    rank, count = relaxed.rank, len(relaxed.bends)
    t, e = 1 + np.arange(rank), 1 + rank + np.arange(count)
    s, forms = e + count, np.vstack([np.eye(1 + rank + count), relaxed.sums])
    return forms, np.r_[0, t, s, e, s, s, e], np.r_[0, t, 0 * s, 0 * e, s, e, e]


def _monomials(s: Floats, e: Floats) -> Floats:
    return np.array(np.broadcast_arrays(s, e, s * s, s * e, e * e))


def upper_bound(relaxed: Relaxation, form: Floats, square: Floats, found: Multipliers) -> float:
    """Bound form·v − tᵀ·square·t from above, whatever the multipliers are."""
    forms, left, right = _terms(relaxed)
    factors = np.r_[found.top, found.coordinates, found.quadratics.ravel()]
    # vᵀ·matrix·v is T less the bracket. It is ‖rootᵀv‖² ≥ 0, but for the entries of `rest`.
    matrix = (forms[left].T * factors) @ forms[right]
    matrix[0] -= form
    matrix[1 : 1 + relaxed.rank, 1 : 1 + relaxed.rank] += square
    matrix = (matrix + matrix.T) / 2
    if not abs(matrix).max() < 1e100:
        return np.inf
    sizes, axes = np.linalg.eigh(matrix)
    root = axes * np.sqrt(sizes.clip(0))
    rest = abs(matrix - root @ root.T).sum()
    lengths = abs(forms).sum(axis=1)
    mass = abs(factors) @ (lengths[left] * lengths[right]) + abs(form).sum() + abs(square).sum()
    mass += (abs(root).sum(axis=0) ** 2).sum()

    # Along a link of a polyline, a quadratic passes its ends by at most a quarter of its sag.
    q, steps, rises = found.quadratics[:, :, None], np.diff(KNOTS), np.diff(relaxed.bends)
    values = (q * _monomials(KNOTS, relaxed.bends)).sum(axis=0)
    sags = (q[2:] * _monomials(steps, rises)[2:]).sum(axis=0)
    peaks = (np.maximum(values[:, :-1], values[:, 1:]) + (-sags).clip(0) / 4).max(axis=1)
    weights = found.coordinates.clip(0)
    spread = min(weights.sum(), relaxed.radius**2 * (weights.max() + LEAST_LENGTH))
    mass += 4 * abs(q).sum() + spread + rest
    # `mass` is above every sum of absolute values on the way, so this covers all their rounding.
    lost = 2 * dot_error(len(factors) + matrix.size) * mass + LEAST_LENGTH
    return float(found.top + rest + peaks.sum() + spread + lost)


def best_multipliers(
    relaxed: Relaxation, form: Floats, free: int, is_quadratic: bool
) -> tuple[Floats, Floats, tuple[Multipliers, Multipliers]]:
    """The form in the first `free` entries of v, and the square in t, that come nearest to `form`.

    Also multipliers for what is left of it, and for the negative of that. All are estimates.
    """
    forms, left, right = _terms(relaxed)
    rank, count, size = relaxed.rank, len(relaxed.bends), len(form)
    scale = float(np.linalg.norm(form[free:])) + LEAST_LENGTH
    one, other = np.triu_indices(rank * is_quadratic)
    common = free - 1 + len(one)
    # Each sign has its own T, λ, q and h, and then come the variables that they have in common.
    is_round = relaxed.radius < np.inf
    tied = np.ones((rank, 1)) if is_round else np.eye(rank)
    head = 1 + tied.shape[1]
    own = sparse.block_diag([np.ones((1, 1)), tied, sparse.eye_array(5 * count, 6 * count)])
    monomials = _monomials(KNOTS[::_SEARCHED], relaxed.bends[:, ::_SEARCHED])
    factors = np.concatenate([-monomials, np.ones_like(monomials[:1])])
    kinds, units, knots = np.indices(factors.shape).reshape(3, -1)
    places = units * factors.shape[2] + knots, kinds * count + units
    limits = sparse.block_diag(
        [sparse.eye_array(head - 1, head, k=1), sparse.coo_array((factors.ravel(), places))]
    )
    rows = sparse.block_diag([limits, limits, sparse.coo_array((0, common))], format="csr")
    constant, blocks = np.zeros((size, size)), []
    constant[0, free:] = constant[free:, 0] = -form[free:] / scale / 2
    pairs = np.r_[left, 1:free, 1 + one], np.r_[right, np.zeros(free - 1, int), 1 + other]
    for sign, sides in (1, [own, 0 * own]), (-1, [0 * own, own]):
        parts = [sparse.hstack(sides), sign * sparse.eye_array(common)]
        mixing = sparse.csr_array(sparse.block_diag(parts))
        mixing.eliminate_zeros()
        blocks.append(MatrixInequality(sign * constant, forms, *pairs, mixing))
    price = relaxed.radius**2 if is_round else 1.0
    cost = np.r_[1, np.full(head - 1, price), np.zeros(5 * count), np.ones(count)]
    start = np.r_[np.ones(head), np.zeros(4 * count), np.ones(count), np.full(count, 2.0)]
    cost, start = (np.r_[each, each, np.zeros(common)] for each in (cost, start))
    *sides, shared = np.split(
        scale * minimize_linear(cost, blocks, sparse.csr_array(rows), start),
        [own.shape[1], 2 * own.shape[1]],
    )
    above, below = (
        Multipliers(w[0], tied @ w[1:head], w[head:].reshape(6, count)[:5]) for w in sides
    )
    square = np.zeros((rank, rank))
    square[one, other] = shared[free - 1 :] / 2
    return form[:free] + np.append(0.0, shared[: free - 1]), square + square.T, (above, below)
