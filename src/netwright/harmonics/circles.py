"""Energies of any function, from its Fourier series along random great circles.

The mean of f(x)·f(y) over points at an angle θ is Σ ‖f_k‖²·P_k(cos θ). Equally spaced points of a
great circle estimate it without bias at every multiple of their spacing, however rough f is.
"""

import math
from itertools import islice

import numpy as np
from scipy.optimize import nnls
from scipy.special import logsumexp

from netwright.arrays import Floats, Ints
from netwright.harmonics.polynomials import normalised
from netwright.harmonics.targets import Energies, Target

_PILOT_POINTS, _PILOT_CIRCLES = 1024, 48
_ROUNDING = 1e-27  # of the power
_UNRESOLVED = 1e-4  # of the power, left above the frequencies that a rough function gets
_WORK = 2e9  # in the units of `Target.cost`
_LEAST_CIRCLES = 1_000
_LEAST_DEGREE = 8  # low degrees are told from the rest only with those after them
# Standard errors, as shares of the variance, that end the sampling early and that double its work.
_ENOUGH, _POOR = 1e-3, 5e-3
_BLOCK = 200_000  # coordinates


def measure(target: Target, max_degree: int, random: np.random.Generator) -> Energies:
    max_degree = max(max_degree, _LEAST_DEGREE)
    points, band, shift = _plan(target, max_degree, random)
    edges = np.arange(band + 2) if band is not None else _bins(points, max_degree)
    most = _WORK / (points * (target.cost + 2 * target.size + 15) + 30 * target.size + 300)
    size = max(_BLOCK // (points * target.size), 8)
    powers = np.append(np.full(len(edges) - 1, 2), 1)  # of f, in each column of the rows
    centre, first, second = *np.zeros((2, len(powers))), np.zeros((len(powers),) * 2)
    count, unit = 0, 1e-300
    while True:
        frames, weights = _frames(target.d, target.size, size, random)
        series = _series(target, frames, points, shift)
        # The sums are kept in a unit that follows f, since its fourth power may be no float.
        if (largest := float(abs(series.view(np.float64)).max())) > unit:
            shrink, unit = (unit / (16 * largest)) ** powers, 16 * largest
            centre, first, second = (
                centre * shrink,
                first * shrink,
                second * np.outer(*[shrink] * 2),
            )
        series /= unit
        power = np.add.reduceat(_power(series)[:, : edges[-1]], edges[:-1], axis=1)
        rows = np.column_stack([power, series[:, 0].real]) * weights[:, None]
        centre = centre if count else rows.mean(axis=0)
        rows -= centre
        count, first, second = count + size, first + rows.sum(axis=0), second + rows.T @ rows
        mean = centre + first / count
        covariance = (second - np.outer(first, first) / count) / (count * (count - 1))
        error = math.sqrt(max(covariance[:-1, :-1].sum(), 0))
        share = error / (mean[:-1].sum() or 1)
        if count >= _LEAST_CIRCLES and count >= most * (2 if share > _POOR else 1):
            break
        if count >= 20 * _LEAST_CIRCLES and share <= _ENOUGH:
            break
    top = max_degree if band is None else max(band, max_degree)
    values, errors, beyond = deconvolve(
        target.d, points, edges, mean[:-1], covariance[:-1, :-1], top, is_complete=band is not None
    )
    if target.d == 2 and band is None:  # only here do high degrees alias exactly onto low ones
        errors += 2 * mean[-3:-1].sum() / np.diff(edges)[-2:].sum()
    values[values < _ROUNDING * mean[:-1].sum()] = 0
    values, errors, mean = values * unit**2, errors * unit**2, mean * unit**powers
    # The circles saw f − shift, so that a large constant adds no noise to the other degrees.
    offset, offset_error = mean[-1], unit * math.sqrt(max(covariance[-1, -1], 0))
    variance = max(mean[:-1].sum() - offset**2, values[1:].sum())
    constant = shift + offset
    is_zero = abs(constant) <= 1e-14 * math.sqrt(variance)
    values[0] = 0.0 if is_zero else constant**2
    errors[0] = (2 * abs(constant) + offset_error) * offset_error + 4e-16 * values[0]
    total = float(values[0] + variance)
    return Energies(values, errors, total, band is not None, beyond * unit**2, count)


def _plan(
    target: Target, max_degree: int, random: np.random.Generator
) -> tuple[int, int | None, float]:
    """The points on a circle; the last frequency above rounding, if there is one; the mean."""
    circles = int(np.clip(_WORK / 10 / (_PILOT_POINTS * target.cost), 8, _PILOT_CIRCLES))
    frames, weights = _frames(target.d, target.size, circles, random)
    most = max(_PILOT_POINTS, 1 << (2 * max_degree + 1).bit_length())
    series = np.vstack([_series(target, frame[None], most, 0.0) for frame in frames])
    shift = float(np.average(series[:, 0].real, weights=weights))
    power = weights @ _power(series)
    above = np.cumsum(power[::-1])[::-1]  # at each frequency and past it
    band = int((above > _ROUNDING * above[0]).sum()) - 1
    rough = int((above > _UNRESOLVED * above[1]).sum())
    points = min(
        max(64 if target.cost < 200 else 32, 1 << (2 * max(rough, max_degree) + 1).bit_length()),
        most,
    )
    # A kink can hide from a few circles, but hardly from all, unless f is nearly always constant.
    if band < 1 or band >= min(max(points, 64), most // 2 - 8):
        return most if target.d == 2 else points, None, shift
    return 2 * band + 4, band + 1, shift


def _bins(points: int, max_degree: int) -> Ints:
    """Where each group of frequencies starts, and the last ends: alone, then ever wider."""
    edges = list(range(min(max(34, max_degree + 10), points // 2 + 1) + 1))
    while edges[-1] <= points // 2:
        edges.append(min(math.ceil(1.2 * edges[-1]), points // 2 + 1))
    return np.array(edges)


def _series(target: Target, frames: Floats, points: int, shift: float) -> np.ndarray:
    """Fourier coefficients (circles, points/2 + 1) of f − shift."""
    angles = 2 * np.pi / points * np.arange(points)
    places = frames.transpose(1, 0, 2).reshape(-1, 2) @ np.array([np.cos(angles), np.sin(angles)])
    with np.errstate(all="ignore"):
        values = target.local(places.reshape(target.size, -1).T)
    return np.fft.rfft(values.reshape(len(frames), points) - shift, norm="forward")


def _power(series: np.ndarray) -> Floats:
    power = series.real**2 + series.imag**2
    power[:, 1:-1] *= 2
    return np.asarray(power)


def _frames(d: int, size: int, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The first `size` rows of orthonormal pairs, (count, size, 2), with weights of mean 1.

    A function of few variables has its high degrees where those are large, which uniform circles
    seldom visit. So half of the circles come from normal vectors stretched in these variables.
    """
    is_stretched = size <= 12 and 2 * size < d
    variances = (1 + 2 / math.sqrt(size)) ** np.array([0, 0, 0, 1, 2, 3] if is_stretched else [0])
    stretch = np.sqrt(random.choice(variances, count))[:, None]
    u, v = np.zeros((2, count, size + 2))
    u[:, :size], v[:, :size] = stretch * random.standard_normal((2, count, size))
    if size < d:  # two rows stand for all the others, by Bartlett's decomposition
        u[:, size] = np.sqrt(random.chisquare(d - size, count))
        v[:, size] = random.standard_normal(count)
    if size < d - 1:
        v[:, size + 1] = np.sqrt(random.chisquare(d - size - 1, count))
    u /= np.linalg.norm(u, axis=1, keepdims=True)
    v -= u * np.einsum("ij,ij->i", u, v)[:, None]
    v /= np.linalg.norm(v, axis=1, keepdims=True)
    u, v = u[:, :size], v[:, :size]
    frames = np.stack([u, v], axis=-1)
    if not is_stretched:
        return frames, np.ones(count)
    # The density of such a plane against a uniform one: the matrix angular central Gaussian.
    uu, uv, vv = (np.einsum("ij,ij->i", a, b) for a, b in ((u, u), (u, v), (v, v)))
    shrink = (1 - 1 / variances)[:, None]
    log_determinant = np.log1p(shrink * (shrink * (uu * vv - uv * uv) - uu - vv))
    log_density = -size * np.log(variances)[:, None] - d / 2 * log_determinant
    return frames, len(variances) * np.exp(-logsumexp(log_density, axis=0))


# From the mean power at each frequency of a great circle to the energy of each degree.
#
# Degree k spreads its energy over the frequencies k, k − 2, … in the shares that P_k(cos θ) has.
# Undoing that is ill-conditioned in high dimension, and it is energies being non-negative that
# makes it possible. So the errors come from how far each energy can move before the fit gets
# clearly worse, which also covers what the data cannot tell apart.

_SIGMAS = 3.0
_FAR = 2_048  # past this degree, cos^k θ stands for P_k(cos θ)
_RIDGE = 1e-3  # added to the correlations, which are sampled too
_PROFILED = 40  # degrees of each parity; later ones share the error of the energy around them


def deconvolve(
    d: int,
    points: int,
    edges: Ints,
    power: Floats,
    covariance: Floats,
    max_degree: int,
    *,
    is_complete: bool,
) -> tuple[Floats, Floats, float]:
    """Energies and standard errors to `max_degree`, from `power` summed between `edges`; and the
    energy of later degrees, with a margin of two standard errors.

    `is_complete` says that no degree lies past the last frequency.
    """
    values, errors = np.zeros((2, max_degree + 1))
    if not (total := power.sum()):
        return values, errors, 0.0
    degrees, shares = _shares(d, points, edges, is_complete)
    # Rounding in the values of f blurs each amplitude by a share of the largest.
    blur = 1e-14 * np.sqrt(power / total) + 1e-28
    deviation = np.sqrt(np.maximum(np.diag(covariance), 0) / total**2 + blur**2)
    correlation = covariance / total**2 / np.outer(deviation, deviation)
    np.fill_diagonal(correlation, 1 + _RIDGE)
    whiten = np.linalg.inv(np.linalg.cholesky(correlation)) / deviation
    design, data = whiten @ shares, whiten @ power / total
    scales = np.linalg.norm(design, axis=0)
    design /= scales
    best, misfit = _fit(design, data)
    # A misfit past what chance explains widens every error.
    allowance = _SIGMAS**2 * max(1.0, misfit / len(data))
    for column in np.flatnonzero(degrees <= max_degree).tolist():
        k = degrees[column]
        values[k] = best[column] / scales[column] * total
        if 0 < k <= 2 * _PROFILED or best[column]:
            reach = _reach(design, data, column, best[column], misfit, allowance)
            errors[k] = reach / _SIGMAS / scales[column] * total
    for k in range(2 * _PROFILED + 1, min(max_degree, degrees.max()) + 1):
        errors[k] = errors[k] or errors[k - 2]
    if is_complete:
        return values, errors, 0.0
    # Later degrees are as unsure as their frequencies, and can pass for the last two degrees.
    beyond, late = (best / scales)[degrees > max_degree].sum() * total, edges[:-1] > max_degree
    doubt = math.sqrt(max(covariance[late][:, late].sum(), 0)) / (power[late].sum() or 1)
    return values, errors, float(beyond * (1 + 2 * doubt) + 2 * errors[-2:].sum())


def _shares(d: int, points: int, edges: Ints, is_complete: bool) -> tuple[Ints, Floats]:
    """Degrees, and the share (groups, degrees) of each one's energy in each group."""
    cosines = np.cos(2 * np.pi / points * np.arange(points // 2 + 1))
    alone = int((np.diff(edges) == 1).sum())
    degrees = list(range(edges[-1] if is_complete or d == 2 else 2 * alone))
    while not (is_complete or d == 2) and degrees[-1] < 4 * points**2:
        start = math.ceil(1.06 * degrees[-1])
        degrees += [start, start + 1]
    near = [k for k in degrees if k <= max(_FAR, 2 * alone)]
    wanted, table = set(near), islice(normalised(d, cosines), near[-1] + 1)
    profiles = [p for k, p in enumerate(table) if k in wanted]
    profiles += [cosines**k for k in degrees[len(near) :]]
    shares = np.fft.irfft(profiles, points)[:, : points // 2 + 1]
    shares[:, 1:-1] *= 2
    # Exact zeros, where the transform leaves rounding that a tiny deviation would magnify.
    gap = np.array(degrees)[:, None] - np.arange(points // 2 + 1)
    shares[(gap < 0) | (gap % 2 == 1)] = 0
    shares = np.maximum(shares, 0)[:, : edges[-1]]
    return np.array(degrees), np.add.reduceat(shares, edges[:-1], axis=1).T


def _fit(design: Floats, data: Floats) -> tuple[Floats, float]:
    solution, residual = nnls(design, data, maxiter=100 * design.shape[1])
    return solution, residual**2


def _reach(
    design: Floats, data: Floats, column: int, best: float, misfit: float, allowance: float
) -> float:
    """How far one unknown can move, up or down, before the misfit grows by `allowance`."""
    others = np.delete(design, column, axis=1)

    def growth(step: float) -> float:
        moved = _fit(others, data - (best + step) * design[:, column])[1]
        return math.sqrt(max(moved - misfit, 0) / allowance)

    def distance(direction: int, limit: float) -> float:
        # The columns have norm 1, so the misfit grows by at most about the step squared.
        low, high, step = 0.0, math.inf, min(math.sqrt(allowance), limit)
        for _ in range(40):
            ratio = growth(direction * step)
            if abs(ratio - 1) < 0.05 or (ratio < 1 and step == limit):
                break
            low, high = (step, high) if ratio < 1 else (low, step)
            step = min(step / max(ratio, 0.03), limit)
            if not low < step < high:
                step = math.sqrt(low * high) if low else high / 2
            if high < 1.1 * low:
                break
        return step

    up = distance(1, math.inf)
    return up if best <= up else max(up, distance(-1, best))
