"""Descend by the output layer, in which the loss is convex.

The loss only falls along the straight line to the best output layer. That end is a global minimum
once the hidden units span every function on the data, which `complete_basis` brings about.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from netwright.arrays import Floats
from netwright.landscape.descent.path import PathBuilder, Problem, Weights
from netwright.landscape.dimensions import powers, whitening
from netwright.network.activations import Smooth
from netwright.network.layer import Layer, activate

RISE = 1e-11  # of the starting loss: what rounding may add along a stage
_RESOLVED = (1e-13, 1e-11, 1e-9, 1e-7, 1e-5)
_NEAR = 1e-7  # of the loss's size
_NOISE, _FAINT = 1e-14, 1e-8


class PivotedFeatures:
    """The features of some weights, in the order of a pivoted QR factorisation.

    Each is scaled to norm 1, or to less if its rounding would then count as a new direction.
    """

    def __init__(self, problem: Problem, weights: Weights) -> None:
        self.features, self.rounding = problem.features(weights), problem.rounding(weights)
        norms = np.maximum(*map(_column_norms, (self.features, self.rounding / _NOISE)))
        # Nor does a faint unit count in full, which would take a huge weight, unless it has one.
        outputs, outer = self.features @ weights[-1].T, abs(weights[-1]).max(axis=0)
        usual = np.minimum(norms.max(), (np.linalg.norm(outputs) + 1e-150) / (outer + 1e-150))
        norms[:-1] = np.maximum(norms, _FAINT * usual)[:-1]
        self.norms = np.where(norms > 1e-140, norms, np.inf)
        self.norms[-1] /= 1.001  # first, since the output's bias cannot become another unit
        scaled = self.features / self.norms
        self.basis, self.triangle, self.order = qr(scaled, mode="economic", pivoting=True)

    def rank(self, least: float) -> int:
        """How many leading features each add at least this much to those before."""
        return int((np.minimum.accumulate(abs(np.diag(self.triangle))) > least).sum())

    def weights(self, rank: int, outputs: Floats) -> Floats:
        """The layer (outputs, features) on the leading features that comes nearest `outputs`."""
        layer, kept = np.zeros((outputs.shape[1], len(self.order))), self.order[:rank]
        found = solve_triangular(self.triangle[:rank, :rank], self.basis[:, :rank].T @ outputs)
        layer[:, kept] = found.T / self.norms[kept]
        return layer


@dataclass(frozen=True)
class Fit:
    """The `rank` of the features used, whether their minimum exists, and whether rounding lets
    the layer come near it."""

    rank: int
    is_attained: bool
    is_reached: bool


def fit_output_layer(problem: Problem, route: PathBuilder) -> Fit:
    """Add that line.

    Features that are nearly dependent can ask for weights whose rounding spoils the loss; as few
    of them as will do are then left as they are.
    """
    loss, layer = problem.loss, route.end[-1]
    pivoted = PivotedFeatures(problem, route.end)
    outputs = pivoted.features @ layer.T
    for rank in dict.fromkeys(map(pivoted.rank, _RESOLVED)):
        best = loss.minimum(pivoted.basis[:, :rank], outputs)
        change = pivoted.weights(rank, best.outputs - outputs)
        if _loss_noise(problem, pivoted, change, best.outputs) <= 10 * RISE * problem.start_loss:
            break

    def loss_of(candidate: Floats) -> float:
        return loss(pivoted.features @ candidate.T)

    end: Floats = layer + change
    if _loss_noise(problem, pivoted, abs(layer) + abs(change), best.outputs) > RISE * loss.size:
        # A change of outputs that are far too large leaves their rounding, so start from none.
        fresh = loss.minimum(pivoted.basis[:, :rank], 0 * outputs)
        if loss_of(anew := pivoted.weights(rank, fresh.outputs)) < loss_of(end):
            end, best = anew, fresh
    if loss(outputs) - loss_of(end) > 100 * _loss_noise(problem, pivoted, layer, outputs):
        route.go_straight("fit the output layer", (*route.end[:-1], end))
    excess = loss_of(route.end[-1]) - loss(best.outputs)
    return Fit(rank, best.is_attained, excess <= _NEAR * loss.size)


def _loss_noise(
    problem: Problem, pivoted: PivotedFeatures, layer: Floats, outputs: Floats
) -> float:
    """How much the rounding that `layer` passes on moves the loss near `outputs`."""
    noise = np.sqrt(pivoted.rounding**2 @ layer.T**2)
    slope = np.linalg.norm(problem.loss.gradient(outputs) * noise)
    return float(slope + (noise**2).sum() / len(noise))


def _column_norms(columns: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", columns, columns)))


# One hidden layer at or above the intrinsic dimension. Venturi (2021), Theorem 4.5.
#
# Units that add nothing hand their share of the output to the others. They can then move freely,
# until all units together span every function on the data, and the best output layer is global.

_INDEPENDENT = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-13)
_SOUND = 1e-7  # features this independent are a basis as they are
_ROUNDS = 4


def complete_basis(problem: Problem, route: PathBuilder, dimension: int) -> None:
    """Add stages until the features have rank `dimension`, as far as rounding lets them."""
    random = np.random.default_rng(0)
    for turn in range(_ROUNDS):
        pivoted = PivotedFeatures(problem, route.end)
        if pivoted.rank(_SOUND / 100**turn) >= dimension:
            return
        if (release := _release(problem, route, pivoted)) is None:
            return
        rank, layer = release
        idle = np.sort(pivoted.order[rank:])
        idle = idle[idle < len(route.end[0])]
        fresh = _fresh_units(
            problem, pivoted.basis[:, :rank], min(dimension - rank, len(idle)), random
        )
        if not len(fresh):
            return
        route.go_straight("free the dependent units", (route.end[0], layer))
        hidden = route.end[0].copy()
        hidden[idle[: len(fresh)]] = fresh
        route.go_straight("move the free units to a basis", (hidden, layer))


def _release(
    problem: Problem, route: PathBuilder, pivoted: PivotedFeatures
) -> tuple[int, Floats] | None:
    """A number of leading features, and an output layer on them alone that is reached downhill.

    Dropping a unit that is dependent only nearly costs a little loss. Going half of the way to the
    best layer on the rest pays for it: a convex loss falls all along a line if it does at the end.
    """
    loss, features = problem.loss, pivoted.features
    outputs = features @ route.end[-1].T
    for rank in dict.fromkeys(map(pivoted.rank, _INDEPENDENT)):
        basis = pivoted.basis[:, :rank]
        kept = basis @ (basis.T @ outputs)
        for share in (0.0, 0.5):
            end = kept + share * (loss.minimum(basis, kept).outputs - kept) if share else kept
            layer = pivoted.weights(rank, end)
            reached = features @ layer.T
            if np.vdot(loss.gradient(reached), reached - outputs) <= RISE * problem.start_loss:
                return rank, layer
    return None


def _fresh_units(
    problem: Problem, basis: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Up to `count` candidates, each the furthest from the span of `basis` and those before."""
    layer, x = problem.network.layers[0], problem.x
    units = candidates(layer, x, problem.bias, count + count // 2 + 40, random)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.nan_to_num(
            activate(layer, x @ units[:, :-1].T + units[:, -1]), posinf=0, neginf=0
        )
        values /= np.linalg.norm(values, axis=0).clip(1e-100)
    for _ in range(2):
        values -= basis @ (basis.T @ values)
    triangle, order = qr(values, mode="r", pivoting=True, overwrite_a=True)
    return np.asarray(units[order[: min(max(count, 0), (abs(np.diag(triangle)) > 1e-12).sum())]])


# Units from which a basis of all that an activation spans on the data can be chosen.

_DIRECTIONS = 16  # tried for the one along which the points lie furthest apart
_SATURATED = 4.0  # how far a unit's sum gets from 0 at the points next to its threshold


def candidates(
    layer: Layer, x: Floats, bias: bool, count: int, random: np.random.Generator
) -> Floats:
    """Rows (weights, bias): at least `count` random units, and for an activation that is no
    polynomial a staircase, with one threshold between each two points along a line."""
    points = np.unique(x, axis=0)
    matrix, centre = whitening(points, bias)
    z = (points - centre) @ matrix
    size = z.shape[1]
    weight = random.standard_normal((count, size))
    weight /= np.linalg.norm(weight, axis=1, keepdims=True).clip(1e-300)
    near = z[random.integers(len(z), size=count)] + 0.1 * random.standard_normal((count, size))
    offset = -np.einsum("ij,ij->i", weight, near) * bias  # never on a point, where a step is unsure
    units = np.column_stack([weight, offset])
    is_bent = not np.isnan(layer.slopes[0])
    if (degrees := powers(layer)) is not None:
        units[:, -1] += bias * random.standard_normal(count)
        units *= _balanced(layer, degrees) * np.exp(random.uniform(-1.5, 0.5, (count, 1)))
    elif size:
        stairs = _staircase(z, bias, random)
        if is_bent:
            stairs /= np.linalg.norm(stairs, axis=1, keepdims=True)
        else:  # smooth units tell points apart only when steep enough for their distance
            steepest = 4 * len(z) ** (1 / max(size - 1, 0.7))
            units *= np.exp(random.uniform(-1, np.log(steepest), (count, 1)))
            if isinstance(row := layer.groups[0].row, Smooth) and row.is_periodic:
                units[:, -1] = bias * random.uniform(0, 2 * np.pi, count)
                stairs *= random.uniform(0, 1, (len(stairs), 1))
        units = np.vstack([units, stairs] + [-units[: size + 1], -stairs] * (not bias))
    weight = units[:, :-1] @ matrix.T
    return np.column_stack([weight, units[:, -1] - weight @ centre])


def _balanced(layer: Layer, degrees: list[int]) -> float:
    """The size of z at which a polynomial's first and last terms are alike."""
    if len(degrees) < 2 or layer.coefficients is None:
        return 1.0
    first, last = degrees[0], degrees[-1]
    ratio = abs(layer.coefficients[first] / layer.coefficients[last])
    return float(np.clip(ratio ** (1 / (last - first)), 1e-6, 1e6))


def _staircase(z: Floats, bias: bool, random: np.random.Generator) -> Floats:
    """Their features are triangular in the order of the points, so they span everything.

    Without biases the thresholds are angles in a plane, which a unit crosses on both sides.
    """
    tries = []
    for _ in range(_DIRECTIONS):
        plane = np.linalg.qr(random.standard_normal((z.shape[1] + 1, 2)))[0][:-1]
        u, v = (z @ plane).T
        places = np.unique(u if bias else (np.arctan2(v, u) % np.pi).round(12))
        ends = [places[0] - 1, *places] if bias else [places[-1] - np.pi, *places]
        tries.append((np.diff(ends).min(), np.array(ends), plane))
    _, edges, plane = max(tries, key=lambda found: found[0])
    middles, steepness = (edges[1:] + edges[:-1]) / 2, 2 * _SATURATED / np.diff(edges)
    if bias:
        stairs = np.column_stack([np.tile(plane[:, 0], (len(middles), 1)), -middles])
    else:
        normals = np.column_stack([-np.sin(middles), np.cos(middles)]) @ plane.T
        stairs = np.column_stack([normals, np.zeros(len(middles))])
    return np.asarray(stairs * steepness[:, None])
