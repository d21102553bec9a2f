"""A network and its formula at sampled points. Samples can refute a certificate, never prove it."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.errors import InputError
from netwright.formula.box import Box, restricted
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, variable
from netwright.formula.parser import Formula, check_length, deep_recursion
from netwright.network.certificate import Certificate
from netwright.network.network import Network
from netwright.reports.function import affordable, claimed_at
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

MOST_OUTPUTS = 12
_SUSPECTS = 1024


@dataclass(frozen=True)
class Samples:
    """With one or two `free` inputs the points form a line or a square grid, rows first.

    With more they are random, after the first `diagonal`, which run from corner to corner.
    """

    box: Box
    free: list[int]  # the inputs whose range is more than a point
    points: Floats
    values: Floats  # of the first MOST_OUTPUTS outputs
    diagonal: int
    is_inside: Bools  # of the certificate's domain


@dataclass(frozen=True)
class Comparison:
    """One output against its formula."""

    errors: Floats  # network − formula; NaN outside the domain, and where floats lose the formula
    allowed: Floats  # by the certificate, at each point
    largest: float
    witness: Floats | None  # a point where interval arithmetic confirms that the claim fails


def is_label(formula: str) -> bool:
    """Whether it stands for a function that has no formula."""
    return formula.startswith("<") and formula.endswith(">")


@quiet
def sampled(network: Network, box: Box) -> Samples:
    lows, highs = np.array(list(box.values())).T
    free, random = np.flatnonzero(lows < highs).tolist(), np.random.default_rng(0)
    letters = sum(map(len, network.certificate.formulas)) if network.certificate else 0
    breadth = max(len(box), len(network.outputs), letters // 50)
    count = max(min(affordable(network, 256, 40_000), 4_000_000 // breadth), 64)
    side = min(count, 8000) if len(free) == 1 else int(count**0.5)
    # Equal steps would keep in time with a network's knots, and see one phase of its error.
    steps = np.arange(side) + random.uniform(-0.45, 0.45, (2, side))
    steps = np.column_stack([(0, 0), steps[:, 1:-1] / (side - 1), (1, 1)])
    diagonal = min(count // 4, 500) if len(free) > 2 else 0
    if diagonal:
        shares = random.uniform(-0.05, 1.05, (count, len(free))).clip(0, 1)  # the faces too
        shares[:diagonal] = np.linspace(0, 1, diagonal)[:, None]
    elif free:
        shares = np.stack(np.meshgrid(*steps[: len(free)]), -1).reshape(-1, len(free))
    else:
        shares = np.zeros((1, 0))
    points = np.tile(lows, (len(shares), 1))
    points[:, free] = lows[free] * (1 - shares) + highs[free] * shares
    if diagonal and (claim := network.certificate) and claim.where:  # which chance may never hit
        points = np.vstack([points, restricted(box, claim.where).points.T])
    first, last = lows.astype(network.dtype), highs.astype(network.dtype)
    first = np.where(first < lows, np.nextafter(first, np.inf), first)
    last = np.where(last > highs, np.nextafter(last, -np.inf), last)
    points = points.astype(network.dtype).clip(first, last).astype(float)
    values = network(points)[:, :MOST_OUTPUTS].astype(float)
    return Samples(box, free, points, values, diagonal, claimed_at(network, points))


@quiet
def compared(claim: Certificate, samples: Samples, output: int) -> Comparison | str:
    """The comparison, or the reason why there is none."""
    if is_label(text := claim.formulas[output]):
        return "there is no formula to compare with"
    given = {variable(name): x for name, x in zip(samples.box, samples.points.T, strict=True)}
    values = samples.values[:, output]
    with deep_recursion():
        try:
            check_length(sum(map(len, claim.formulas)))
            root = Formula.parse(text, samples.box).root
        except InputError as error:
            return f"the formula cannot be read: {error}"
        exact = np.broadcast_to(sample(root, given), values.shape)
        if not samples.is_inside.any():
            return "no sample lies in the domain"
        if not (is_known := np.isfinite(exact) & samples.is_inside).any():
            return "the formula has no finite value at the samples"
        errors = np.where(is_known, np.where(np.isnan(values), np.inf, values - exact), np.nan)
        allowed = _allowed(claim, output, abs(exact))
        excess = np.nan_to_num(_excess(claim, Interval(errors), allowed), nan=-1)
        suspects = [k for k in np.argsort(-excess)[:_SUSPECTS] if excess[k] > 0]
        witness = None
        if suspects:
            fails, is_vague = _confirmed(claim, samples, output, root, suspects)
            witness = samples.points[suspects[fails.argmax()]] if fails.any() else None
            errors[np.array(suspects)[is_vague]] = np.nan
    return Comparison(errors, allowed, float(np.fmax.reduce(abs(errors), initial=0.0)), witness)


def _allowed(claim: Certificate, output: int, sizes: Floats) -> Floats:
    allowed = np.full(sizes.shape, claim.error_bounds[output])
    if claim.rtol is None:
        return allowed
    return np.asarray(np.fmin(allowed, claim.atols[output] + claim.rtol * sizes))


def _excess(claim: Certificate, errors: Interval, allowed: Floats) -> Floats:
    """How far all of each interval lies outside what the claim allows."""
    sign = claim.side.sign if claim.side else 0
    return np.asarray(
        np.maximum(errors.lo - allowed * (sign >= 0), -allowed * (sign <= 0) - errors.hi)
    )


def _confirmed(
    claim: Certificate, samples: Samples, output: int, root: Expr, suspects: list[int]
) -> tuple[Bools, Bools]:
    """The suspects at which the claim fails, and those at which rounding hides the formula.

    Its own rounding can look like an error, above all beside a singular point, so it is enclosed.
    """
    points, values = samples.points[suspects], samples.values[suspects, output]
    given = {variable(name): Interval(x) for name, x in zip(samples.box, points.T, strict=True)}
    exact = enclose(root, given)
    sizes = np.broadcast_to(exact.magnitude, values.shape)
    allowed = _allowed(claim, output, sizes) * (1 + 1e-12)
    fails = (_excess(claim, Interval(values) - exact, allowed) > 0) | ~np.isfinite(values)
    lows, highs = np.array(list(samples.box.values())).T
    is_vague = ~fails
    fails &= ((lows <= points) & (points <= highs)).all(1)  # a box may hold no float32
    return fails, is_vague
