"""Lower bounds for a known equation, on linear models and on shallow networks.

They come from a curved profile, or from a jump or a kink that moves as (t, μ) runs along a
straight line.

The two bounds from a break are limits for large N, where only the break matters and not the
profile around it. A break of order r (0 a jump, 1 a kink) has the size h, the jump of the r-th
derivative, and the place X. Each bound is the best over the lines given and over every stretch of
their samples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import qmc

from netwright.arrays import Floats
from netwright.rom.equations.model import EquationModel
from netwright.rom.kolmogorov.result import Law
from netwright.rom.snapshots.fields import Form
from netwright.rom.snapshots.snapshots import Snapshots

_NAMES: tuple[Literal["jump", "kink"], ...] = ("jump", "kink")
_MOST_FRONTS = 4  # the largest breaks are tried; the others only stand in their way
_LEAST_MOVEMENT = 1e-6  # of the domain's length: a smaller movement may be the solver's error

_STENCILS = 5  # a jump or a kink spoils at most two second differences in a row
_STRIDES = (1, 2, 4)  # a model may be a polyline, whose curvature shows only at longer steps
_MARGIN = 30  # the ripples of a model's own error give a constant of a few times that error

_SNAPSHOTS, _POINTS = 384, 2049
_CORNERS, _LINES, _SAMPLES = 32, 32, 129


@dataclass(frozen=True)
class Fronts:
    """Breaks of the solution at equally spaced points of lines in (t, μ)."""

    orders: tuple[int, ...]
    places: Floats  # (fronts, lines, samples)
    strengths: Floats  # the same shape
    domain: tuple[float, float]

    def largest(self, order: int) -> list[int]:
        inside = (self.places > self.domain[0]) & (self.places < self.domain[1])
        sizes = (self.strengths * inside).max((1, 2), initial=0)
        chosen = [k for k in np.argsort(-sizes).tolist() if self.orders[k] == order and sizes[k]]
        return chosen[:_MOST_FRONTS]

    def rivals(self, front: int) -> list[int]:
        """The other breaks that are as sharp, and so could cancel this one."""
        sharp = (k for k, order in enumerate(self.orders) if order <= self.orders[front])
        return [k for k in sharp if k != front and self.strengths[k].any()]

    @property
    def least(self) -> float:
        return _LEAST_MOVEMENT * (self.domain[1] - self.domain[0])


def linear_law(fronts: Fronts, order: int) -> Law:
    """d_N ≳ (∫h^(2/q) dX / N)^(q/2) / (π^(r+1)·√q), with q = 2r + 1.

    Keep only the interval that the break sweeps, alone, and name each solution by the break's
    place s. For a density w(s), d_N² is at least the tail Σ_{k>N} σ_k² of the singular values of
    the kernel √w(s)·u(x; s). Its r-th derivative jumps by √w·h across the diagonal, so by Weyl's
    law σ_k ~ (∫(√w·h)^(1/(r+1)) ds / (πk))^(r+1). Hölder's inequality picks w ∝ h^(2/q).

    References
    ----------
    Venturi (2021), Propositions 2.1 and 2.2, give a rate; that of 2.2 should read N^(-s-3/2).
    """
    name, q, best, length = _NAMES[order], 2 * order + 1, 0.0, 0.0
    places = np.clip(fronts.places, *fronts.domain)
    for k in fronts.largest(order):
        rivals = places[fronts.rivals(k)]
        for line, (path, sizes) in enumerate(zip(places[k], fronts.strengths[k], strict=True)):
            steps = np.diff(path)
            swept = np.abs(path - path[:, None])
            is_valid = (_least_onward(steps) >= 0) | (_least_onward(-steps) >= 0)
            is_valid = np.pad(is_valid, ((0, 1), (1, 0))) & (swept > fronts.least)
            low, high = np.minimum(path, path[:, None]), np.maximum(path, path[:, None])
            for rival in rivals[:, line]:
                is_above = _least_onward(rival) >= high - 1e-3 * fronts.least
                is_valid &= is_above | (-_least_onward(-rival) <= low + 1e-3 * fronts.least)
            sums = np.cumsum([0, *np.abs(steps) * np.minimum(sizes[1:], sizes[:-1]) ** (2 / q)])
            integrals = np.where(is_valid, sums - sums[:, None], 0)
            if integrals.max() > best:
                best, length = float(integrals.max()), float(swept.flat[integrals.argmax()])
    if not best:
        return Law("linear", name, None, None, f"no {name} moves inside the domain on its own")
    constant = best ** (q / 2) / (np.pi ** (order + 1) * q**0.5)
    reason = f"a {name} of about {(best / length) ** (q / 2):.3g} sweeps a length of {length:.3g}"
    return Law("linear", name, q / 2, constant, reason)


def shallow_law(fronts: Fronts, order: int) -> Law:
    """Error ≳ h·√(ε/8) for a jump and h·√(ε³/24) for a kink, with ε = κ/(16N²).

    Along a stretch 0 ≤ s ≤ 1 with |X''| ≥ κ, each unit breaks at a place a(s) that is affine.
    The set where |X - a| < ε has a measure m ≤ 4√(ε/κ): it holds three points m/2 apart, whose
    second difference gives κ ≤ 16ε/m². So at some s all N units break at least ε from X, and the
    network is affine in x within ε of X. The best affine fit there errs as stated.

    References
    ----------
    Venturi (2021), Proposition 2.4 and Corollary A.5, argue so with ε ≳ N^-3, which gives the
    weaker N^(-3/2) and N^(-9/2).
    """
    name, power, best, bend = _NAMES[order], order + 0.5, 0.0, 0.0
    samples = np.arange(fronts.places.shape[2] - 2)
    spans = np.maximum(samples - samples[:, None], 0) ** 2
    for k in fronts.largest(order):
        places = fronts.places[k]
        is_clear = (places > fronts.domain[0]) & (places < fronts.domain[1])
        is_clear &= (np.abs(fronts.places[fronts.rivals(k)] - places) > fronts.least).all(0)
        curvatures = np.diff(places, 2) * is_clear[:, 1:-1]
        for curvature, sizes in zip(curvatures, fronts.strengths[k][:, 1:-1], strict=True):
            bends = np.maximum(_least_onward(curvature), _least_onward(-curvature)).clip(0) * spans
            values = _least_onward(sizes).clip(0) * (bends / 16) ** power * (bends > fronts.least)
            if values.max() > best:
                best, bend = float(values.max()), float(bends.flat[values.argmax()])
    if not best:
        reason = (
            f"each {name} is at rest or moves along a plane in (x, t, μ), which units can follow"
        )
        return Law("shallow", name, None, None, reason)
    reason = f"the path of a {name} bends by at least {bend / 8:.3g} from a straight line"
    return Law("shallow", name, 2 * power, best / (8, 24)[order] ** 0.5, reason)


def _least_onward(values: Floats) -> Floats:
    """Entry (i, j) is the least of values[i : j + 1], and -inf for j < i."""
    is_onward = ~np.tri(len(values), k=-1, dtype=bool)
    least = np.minimum.accumulate(np.where(is_onward, values, np.inf), 1)
    return np.where(is_onward, least, -np.inf)


def curvature_law(u: Floats, error: float) -> Law:
    """Error ≳ (∫|u''|^(2/5) dx)^(5/2) / (√720·N²), for rows `u` of values times √spacing.

    At fixed (t, μ) the network has N + 1 affine pieces in x. On a short piece of length h the
    best one errs by u''²·h⁵/720 in square, and the sum is least for h ∝ |u''|^(-2/5). `error`
    is the L² error of `u`.

    References
    ----------
    Venturi (2021), Corollary A.6 and Proposition A.9, give the weaker N^(-15/2) and N^(-7/2).
    """
    constant = max(_constant(u[:, ::stride] * stride**0.5) for stride in _STRIDES)
    if constant <= _MARGIN * error:
        reason = "the profiles show no curvature in x beyond the model's own error"
        return Law("shallow", "curvature", None, None, reason)
    return Law("shallow", "curvature", 2.0, constant, "the profiles are curved in x")


def _constant(u: Floats) -> float:
    windows = sliding_window_view(np.diff(u, 2), _STENCILS, 1)
    least = np.maximum(windows.min(2), -windows.max(2))
    least[least < 1e-12 * np.abs(u).max()] = 0
    return float((least**0.4).sum(1).max() ** 2.5 / np.sqrt(720))


def model_laws(model: EquationModel) -> tuple[Law, ...]:
    """For each kind of model, the bounds from the sharpest break down to the first that holds."""
    fronts = _fronts(model)
    linear = list(_until_one_holds(linear_law, fronts))
    if not linear:
        reason = "no jump or kink is tracked in the domain, and smooth data may need few modes"
        if model.equation == "burgers":
            reason = "shocks are not tracked; one that moves gives N^-0.5, as any jump does"
        linear = [Law("linear", None, None, None, reason)]
    shallow = list(_until_one_holds(shallow_law, fronts))
    if not any(law.cause == "jump" and law.constant for law in shallow):
        x = np.linspace(*model.domain["x"], _POINTS // 2 + 1)
        u = model(_scaled(model, _design(len(model.ranges))), x) * np.sqrt(x[1] - x[0])
        shallow.append(curvature_law(u, model.estimated_error))
    return (*linear, *shallow)


def sampled_solutions(model: EquationModel) -> Snapshots:
    """At parameters that are spread over the box, its corners among them."""
    x = np.linspace(*model.domain["x"], _POINTS)
    params = _scaled(model, _design(len(model.ranges)))
    return Snapshots((x,), params, model(params, x)[:, None], Form.real(1))


def _until_one_holds(law_of: Callable[[Fronts, int], Law], fronts: Fronts) -> Iterator[Law]:
    for order in filter(fronts.largest, (0, 1)):
        yield (law := law_of(fronts, order))
        if law.constant is not None:
            return


def _fronts(model: EquationModel) -> Fronts:
    lines = _lines(len(model.ranges))
    found = model._solution.singularities(_scaled(model, lines.reshape(-1, lines.shape[2])))
    if getattr(model._solution, "velocity", None):
        # A jump of a wave's initial velocity makes kinks too, which may cancel the tracked ones.
        found = [each for each in found if each.order == 0]
    shape = (len(found), *lines.shape[:2])
    return Fronts(
        tuple(each.order for each in found),
        np.reshape([each.places for each in found], shape),
        np.reshape([each.strengths for each in found], shape),
        model.domain["x"],
    )


def _lines(dimensions: int) -> Floats:
    """Chords of the unit cube, (lines, samples, dimensions): edges in t, diagonals, and others."""
    corners = _corners(dimensions)
    starts = corners[corners[:, 0] == 0]
    later = starts + np.eye(dimensions)[0]
    pairs = [np.stack([starts, later], 1)]
    if dimensions > 1:
        ends = np.random.default_rng(0).uniform(-0.5, 1.5, (_LINES, 2, dimensions)).clip(0, 1)
        across = np.column_stack([later[:, 0], 1 - later[:, 1:]])
        pairs += [np.stack([starts, across], 1), np.stack([later, across], 1), ends]
    first, last = np.concatenate(pairs).transpose(1, 0, 2)[:, :, None]
    return np.asarray(first + (last - first) * np.linspace(0, 1, _SAMPLES)[:, None])


def _design(dimensions: int) -> Floats:
    """Points of the unit cube, its corners among them."""
    if dimensions == 1:
        return np.linspace(0, 1, _SNAPSHOTS)[:, None]
    corners = _corners(dimensions)
    inner = qmc.Halton(dimensions, scramble=False).random(_SNAPSHOTS - len(corners) + 1)[1:]
    return np.vstack([corners, inner])


def _corners(dimensions: int) -> Floats:
    if 2**dimensions > _CORNERS:
        return np.unique(np.random.default_rng(0).random((_CORNERS, dimensions)).round(), axis=0)
    return 1.0 * (np.arange(2**dimensions)[:, None] >> np.arange(dimensions) & 1)


def _scaled(model: EquationModel, points: Floats) -> Floats:
    lows, highs = model.ranges.T
    return np.asarray(np.clip(lows + points * (highs - lows), lows, highs))
