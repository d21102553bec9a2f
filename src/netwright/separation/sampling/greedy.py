"""Grow a small hidden layer: add the best of many candidates, drop the least useful, repeat."""

from collections.abc import Callable, Sequence

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr
from netwright.network.network import Network
from netwright.separation.sampling.measures import choose
from netwright.separation.sampling.problem import (
    BLOCK,
    POINTS_PER_UNKNOWN,
    LeastSquares,
    Model,
    Problem,
    Sampler,
)

Candidates = Callable[[int, Model], Floats]  # about so many new units, given the fit so far
Estimate = tuple[float, float, int]

MARGIN = 3  # standard errors between an accepted estimate and the tolerance
_GROWTH = 1.6
_POOL = 384
_POINTS = 10_000
_SPARE_ROUNDS = 4  # at full size, or after the tolerance is met, exchanging units for better ones
_HOPELESS = 8  # times the limit; exchanging units often beats the trend severalfold
_FAIR_TRIAL = 100  # units before a trend is believed


def meets(estimate: Estimate, tol: float) -> bool:
    return estimate[0] + MARGIN * estimate[1] <= tol


def search(
    problem: Problem, candidates: Candidates, limit: int, tol: float | None, is_trial: bool = False
) -> tuple[Model, Estimate]:
    """The smallest layer found that meets `tol`, or without one the best of `limit` units.

    A trial that has not met `tol` at `limit` units ends there, and gives that layer.
    """
    width = problem.width
    model = Model(np.zeros((0, width + 1)), np.zeros(0), np.zeros(width), 0.0)
    best: tuple[Model, Estimate] | None = None
    history: list[tuple[int, float]] = []
    size, spare, optimism = min(8, limit), _SPARE_ROUNDS, 1.05
    while spare:
        pool = np.vstack([model.units, candidates(_POOL + size, model)])
        count = max(_POINTS, POINTS_PER_UNKNOWN * (size + width)) * min(optimism**2, 4)
        fit = LeastSquares(problem, pool, int(count))
        grown = fit.grow(len(model.units), size + max(size // 2, 8))
        chosen, fitted = fit.prune(grown, size, (tol or 0) / optimism)
        model = fit.model(chosen)
        estimate = model.error(problem)
        # How far the fit's own error understates the one that is to meet the tolerance.
        seen = (estimate[0] + MARGIN * estimate[1]) / fitted if fitted else 1.0
        optimism = float(np.clip(1.01 * np.sqrt(seen * max(seen, optimism)), 1.01, 3))
        if tol is None:
            best = min(best or (model, estimate), (model, estimate), key=lambda b: b[1][0])
        elif meets(estimate, tol) and (best is None or len(chosen) < len(best[0].units)):
            best = model, estimate
            if not len(chosen):
                break
        if is_trial and best is None and size == limit:
            return model, estimate
        if size == limit or (tol is not None and best is not None):
            spare = max(spare - 1 - size // 400, 0)
        history.append((len(chosen), estimate[0] + MARGIN * estimate[1]))
        if tol is not None and best is None and not is_trial:
            is_far = size >= _FAIR_TRIAL and min(error for _, error in history) > 1.5 * tol
            if not spare or (is_far and _forecast(history, tol) > _HOPELESS * limit):
                break
        if tol is None or best is None:
            size = min(int(_GROWTH * size), limit)
    if best is None:
        raise UnreachableError(_refusal(history, float(tol or 0), limit + 2 * problem.linear))
    return best


def _forecast(history: list[tuple[int, float]], tol: float) -> float:
    """The units that `tol` would take if the last rounds' trend went on; a heuristic."""
    if len(history) < 5:
        return np.inf
    (n0, e0), (n1, e1), (n2, e2) = history[-5::2]
    if not (n0 < n1 < n2 and e2 < e1):
        return np.inf
    if e2 <= tol:
        return n2
    earlier, later = ((e0 / e1) ** 2 - 1) / (n1 - n0), 1 - (e2 / e1) ** 2
    if later / (n2 - n1) > 0.6 * earlier:  # each unit still takes off as much as those before
        return n2 + (n2 - n1) * ((e2 / e1) ** 2 - (tol / e1) ** 2) / later
    rate = np.log(e1 / e2) / np.log(n2 / n1)
    return float(n2 * np.exp(min(np.log(e2 / tol) / rate, 700)))


def _refusal(history: list[tuple[int, float]], tol: float, limit: int) -> str:
    units, error = min(history, key=lambda entry: entry[1])
    needed = _forecast(history, tol)
    trend = f"; at that rate it takes about {needed:.1e}" if limit < needed < 1e12 else ""
    return (
        f"no shallow network of up to {limit:,} units was found for the tolerance {tol:g}: "
        f"{units:,} chosen units reach an estimated L2 error of {error:.3g}, margin included"
        f"{trend}; raise the tolerance"
    )


# Units worth trying: along the function's own variables and gradients, and near good units.

Directions = Callable[[int], Floats]

GRADIENTS = 256
_STEP = 1e-5
_SCREENED = 4  # candidates looked at for each that is offered
_SCREENING_POINTS = 4000


def term_groups(root: Expr, names: Sequence[str]) -> list[Ints]:
    """For each term of a sum, the places in `names` of its variables."""
    place = {name: index for index, name in enumerate(names)}
    groups, seen, stack = set(), set(), [root]
    while stack:
        if (node := stack.pop()) not in seen and node.variables:
            seen.add(node)
            if node.op == "add":
                stack.extend(node.args)
            else:
                groups.add(tuple(sorted(place[name] for name in node.variables)))
    return [np.array(group) for group in sorted(groups)]


def _within(groups: Sequence[Ints], width: int, random: np.random.Generator) -> Directions:
    """Directions in one group of variables each: any, diagonal, or along a few axes."""

    def draw(count: int) -> Floats:
        directions = np.zeros((count, width))
        for row in directions:
            group, kind = groups[int(random.integers(len(groups)))], random.random()
            if kind < 0.4:
                group = random.permutation(group)[: random.geometric(0.6)]
            normal = random.standard_normal(len(group))
            row[group] = np.sign(normal) if kind < 0.7 else normal
        return directions

    return draw


def _among(slopes: Floats, random: np.random.Generator) -> Directions:
    """Gradients, differences of two, their principal axes, and mixtures with their covariance."""
    slopes = slopes / (abs(slopes).max() or 1.0)
    _, sizes, axes = np.linalg.svd(slopes - slopes.mean(0), full_matrices=False)

    def draw(count: int) -> Floats:
        one, other = slopes[random.integers(len(slopes), size=(2, count))]
        mixed = (random.standard_normal((count, len(sizes))) * np.sqrt(sizes)) @ axes
        kinds = np.stack([one, one - other, mixed, axes[choose(sizes, count, random)]])
        return kinds[random.integers(len(kinds), size=count), np.arange(count)]

    return draw


def gradients(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """By central differences."""
    steps = _STEP * np.eye(points.shape[1])
    batches = np.array_split(points, min(1 + points.size * len(steps) // BLOCK, len(points)))
    moved = (
        (x[:, None] + np.stack([steps, -steps])[:, None]).reshape(-1, len(steps)) for x in batches
    )
    rises = np.concatenate([np.subtract(*np.split(function(x), 2)) for x in moved])
    return np.asarray(rises.reshape(points.shape) / (2 * _STEP))


def propose(
    problem: Problem,
    groups: Sequence[Ints],
    slopes: Floats,
    *,
    sampler: Sampler | None = None,
    network: Network | None = None,
) -> Candidates:
    """Candidates for a function with these groups of variables and sampled gradients.

    The units of its `sampler` are candidates too, as is the first layer of its `network`.
    """
    random, width = problem.random, problem.width
    sources = [_within(groups or [np.arange(width)], width, random), _among(slopes, random)]
    own = np.zeros((0, width + 1))
    if network is not None:
        own = np.column_stack([network.layers[0].weight, network.layers[0].bias])
        sources.append(lambda count: own[random.integers(len(own), size=count), :-1])

    def candidates(count: int, model: Model) -> Floats:
        points, values = problem.draw(_SCREENING_POINTS)
        misses = (values - model.at(problem, points)) * problem.scales(points)
        share = count // 4
        fresh = np.vstack([source(_SCREENED * count // len(sources)) for source in sources])
        fresh = _placed(problem, fresh, points, misses)
        best = np.argsort(-_promise(problem, fresh, points, misses))[: 2 * share]
        found = [fresh[best], random.permutation(fresh)[: share // 2]]
        if len(model.units):
            old = _normalised(model.units[:, :-1])
            one, other, same = old[random.integers(len(old), size=(3, share))]
            step = random.standard_normal((share, 1)) * 10 ** random.uniform(-1.5, 0, (share, 1))
            found.append(_placed(problem, np.vstack([one + step * other, same]), points, misses))
        if sampler:
            found.append(sampler(share).units)
        return np.vstack([*found, random.permutation(own)[:count]])

    return candidates


def _placed(problem: Problem, directions: Floats, points: Floats, misses: Floats) -> Floats:
    """A unit for each direction, bent at the centre or at a point where the fit is poor."""
    random, weights = problem.random, _normalised(directions)
    through = points[choose(abs(misses) + abs(misses).mean() / 2, len(weights), random)]
    kinks = (weights * through).sum(1) * (random.random(len(weights)) > 0.15)
    # Facing away from the centre changes only the linear part, and keeps values small.
    units = np.column_stack([weights * np.where(kinks < 0, -1, 1)[:, None], -abs(kinks)])
    if not problem.linear:
        units *= 10 ** random.uniform(-0.5, 1, (len(units), 1)) / points.std()
    return units


def _promise(problem: Problem, units: Floats, points: Floats, misses: Floats) -> Floats:
    """The squared error that each unit takes off, with a line along its own direction."""
    misses = (misses - misses.mean()) / (abs(misses).max() or 1.0)
    gains = []
    for block in np.array_split(units, 1 + len(units) // 64):
        hidden = problem.hidden(block, points)
        hidden -= hidden.mean(0)
        overlap, energy = misses @ hidden, np.einsum("ij,ij->j", hidden, hidden)
        if problem.linear:
            line = points @ block[:, :-1].T
            shared = np.einsum("ij,ij->j", hidden, line)
            ratio = shared / (np.einsum("ij,ij->j", line, line) + 1e-300)
            overlap, energy = overlap - ratio * (misses @ line), energy - ratio * shared
        gains.append(overlap**2 / np.maximum(energy, 1e-12))
    return np.concatenate(gains)


def _normalised(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))
