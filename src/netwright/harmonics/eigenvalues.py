"""Funk–Hecke eigenvalues λ_k = E[σ(x₁)·P_k(x₁)], by which a ridge function expands in harmonics.

They come in closed form for kinks and jumps, from the Taylor series of an analytic activation,
and by adaptive quadrature for any other function. Venturi (2021), Theorem 3.10.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from flint import arb
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import betainc, logsumexp

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.errors import InputError, UnreachableError
from netwright.harmonics.counting import log_dimension
from netwright.harmonics.polynomials import MAX_NODES, log_normalised, orthonormal, quadrature
from netwright.harmonics.sphere import checked_degrees, checked_dimension, density_constant

NameOrFunction = str | Callable[[Any], ArrayLike]

_MAX_DEGREE = 5_000  # where there is no closed form
# The power of t₊ in an activation with a kink or a jump, and whether its mirror image is added.
_ONE_SIDED = {"relu": (1, False), "abs": (1, True), "step": (0, False)}


def funk_hecke(activation: NameOrFunction, d: int, k: ArrayLike) -> Floats:
    """λ_k = E[σ(x₁)·P_k(x₁)] on the sphere in d dimensions, for one degree or an array of them.

    The kernel σ(w·x) multiplies every harmonic of degree k by λ_k. A name (relu, abs, step,
    identity, square, tanh, sigmoid, cos, sin, exp) gives about twelve digits however small the
    value. A callable on [−1, 1] is integrated adaptively, kinks and jumps included, and errs by a
    few roundings of ‖σ‖₂/√N(d, k).
    """
    signs, logs = log_funk_hecke(activation, d, k)
    return np.asarray(signs * np.exp(logs))[()]


def log_funk_hecke(activation: NameOrFunction, d: int, k: ArrayLike) -> tuple[Floats, Floats]:
    """The sign of λ_k and the natural logarithm of its size; 0 and −inf where it vanishes."""
    d, degrees = checked_dimension(d), checked_degrees(k)
    wanted, index = np.unique(degrees, return_inverse=True)
    top = int(wanted.max(initial=0))
    name = activation.lower() if isinstance(activation, str) else None
    if name in _ONE_SIDED:
        power, is_mirrored = _ONE_SIDED[name]
        signs, logs = (part[wanted, 0] for part in log_hinge(d, top, np.zeros(1), power))
        if is_mirrored:  # t₊ + (−t)₊
            signs, logs = signs * (1 - wanted % 2), np.where(wanted % 2, -np.inf, logs + np.log(2))
    elif name not in _TAYLOR and not callable(activation):
        raise InputError(
            f"no eigenvalues are known for the activation {activation!r:.40}; give a function of "
            f"t, or one of {', '.join([*_ONE_SIDED, *_TAYLOR])}"
        )
    elif top > _MAX_DEGREE:
        raise InputError(f"the degree k may be at most {_MAX_DEGREE:,} for this activation")
    elif name:
        signs, logs = np.array([_by_series(name, d, int(n)) for n in wanted]).reshape(-1, 2).T
    else:
        assert callable(activation)
        found = ridge_coefficients(_profile(activation), d, top, np.longdouble)[0][wanted, 0]
        with np.errstate(divide="ignore"):
            logs = np.log(abs(found)).astype(np.float64) - log_dimension(d, wanted) / 2
        signs = np.sign(found).astype(np.float64)
    return signs[index].reshape(degrees.shape)[()], logs[index].reshape(degrees.shape)[()]


def zonal_gamma1(d: int, k: int) -> float:
    """γ₁ of P_k(w·x): the least total weight of units |w·x| that make it; inf for odd k.

    It is ‖P_k‖₁/|σ_k|, with σ_k the eigenvalue of abs. Venturi (2021), Proposition 3.14.
    """
    d, k = checked_dimension(d), whole_number(k, "the degree k", 0, MAX_NODES)
    if k % 2:
        return math.inf
    # The integral of P_k from each of its zeros to 1 alternates in sign.
    log_norm = math.log(2) + logsumexp(log_hinge(d, k, quadrature(d, k)[0], 0)[1][k]) if k else 0
    return math.exp(log_norm - log_funk_hecke("abs", d, k)[1])


def _profile(function: Callable[[Any], ArrayLike]) -> Callable[[Floats], Floats]:
    """The function on arrays, in extended precision if it takes that."""

    def profile(t: Floats) -> Floats:
        with np.errstate(all="ignore"):
            try:
                values = np.broadcast_to(function(t), t.shape)
            except (TypeError, ValueError):  # written for one float64 at a time
                values = np.array([function(point) for point in t.astype(np.float64).tolist()])
        if values.dtype.kind not in "fiub" or values.shape != t.shape:
            raise InputError("the activation must give one real number for each t")
        if not (is_finite := np.isfinite(values)).all():
            raise InputError(f"the activation is not finite at t = {t[~is_finite][0]:.6g}")
        return values[:, None].astype(values.dtype if values.dtype.kind == "f" else t.dtype)

    return profile


def _by_series(name: str, d: int, k: int) -> tuple[float, float]:
    """Sum the eigenvalues of the powers in the Taylor series, at a precision that outlasts the
    cancellation. That of t^(k + 2j) is (k + 2j)!/(2^(k + 2j)·j!·(d/2)(d/2 + 1)…(d/2 + k + j − 1)).
    """
    bits = 128 + 2 * k
    with precision(bits):
        moment = arb.fac_ui(k) / arb(2) ** k / (arb(d) / 2).rising(k)
        total, previous = arb(0), arb(0)
        for j in itertools.count():
            n = k + 2 * j
            term = _TAYLOR[name](n) * moment
            total += term
            if n > 2 and abs(term).mid() <= min(abs(previous).mid(), abs(total).mid() * 2.0**-70):
                break
            moment *= arb((n + 1) * (n + 2)) / (2 * (j + 1) * (d + 2 * k + 2 * j))
            previous = term
        if total == 0:
            return 0.0, -math.inf
        return (1.0 if total > 0 else -1.0), float(abs(total).log())


def _tanh_coefficient(n: int) -> Any:
    if not n % 2:
        return arb(0)
    return (-1) ** (n // 2) * 2 * (2 ** (n + 1) - 1) * arb(n + 1).zeta() / arb.pi() ** (n + 1)


# The coefficient of t^n, as a ball.
_TAYLOR: dict[str, Callable[[int], Any]] = {
    "identity": lambda n: arb(int(n == 1)),
    "square": lambda n: arb(int(n == 2)),
    "tanh": _tanh_coefficient,
    "sigmoid": lambda n: (_tanh_coefficient(n) + int(n == 0)) / arb(2) ** (n + 1),
    "cos": lambda n: (-1) ** (n // 2) * (1 - n % 2) / arb.fac_ui(n),
    "sin": lambda n: (-1) ** (n // 2) * (n % 2) / arb.fac_ui(n),
    "exp": lambda n: 1 / arb.fac_ui(n),
}


# The expansion of a ridge function σ(w·x), ‖w‖ = 1, in orthonormal polynomials.
#
# Its coefficient of degree k is λ_k·√N(d, k), with λ_k = E[σ(x₁)·P_k(x₁)]. The squares of these
# sum to E[σ(x₁)²], so they stay of ordinary size where λ_k and N(d, k) leave the range of floats.

_ORDER = 32  # of the Clenshaw–Curtis rule on each panel
_PHASE = 8.0  # radians of the highest polynomial in a panel
_HALVINGS = 70
_MAX_VALUES = 20_000_000
_LOG_NEGLIGIBLE = -46.0  # of the root of the density, past which no coefficient changes


def log_hinge(d: int, max_degree: int, offsets: Floats, power: int) -> tuple[Floats, Floats]:
    """Sign and logarithm of λ_k for (t − b)₊^power, power 0 or 1; shape (degrees, offsets).

    Each integration of Rodrigues' formula lowers the degree by one and raises d by two.
    """
    b = np.clip(offsets, -1, 1)
    with np.errstate(divide="ignore"):
        log_rim = np.log1p(-b * b)
    log_first = math.log(density_constant(d) / (d - 1)) + (d - 1) / 2 * log_rim
    if power:
        low = np.array([np.exp(log_first) - offsets * _above(d, b), _above(d + 2, b) / d])
        log_first = log_first + log_rim - math.log(d + 1)
    else:
        low = _above(d, b)[None]
    rest = np.arange(max(max_degree - power, 0))[:, None]
    signs, logs = log_normalised(d + 2 + 2 * power, rest, b)
    with np.errstate(divide="ignore"):
        signs = np.vstack([np.sign(low), signs * (abs(b) < 1)])
        logs = np.vstack([np.log(abs(low)), logs + log_first])
    return signs[: max_degree + 1], logs[: max_degree + 1]


def hinge_coefficients(d: int, max_degree: int, offsets: Floats, power: int = 1) -> Floats:
    """λ_k·√N(d, k) for (t − b)₊^power; shape (degrees, offsets)."""
    signs, logs = log_hinge(d, max_degree, offsets, power)
    return np.asarray(signs * np.exp(logs + log_dimension(d, np.arange(len(logs)))[:, None] / 2))


def hinge_remainder(d: int, max_degree: int, offsets: Floats, power: int = 1) -> Floats:
    """The energy of (t − b)₊^power past `max_degree` ≥ 1, for each offset b."""
    b = abs(offsets)  # the mirrored hinge has the same high degrees, and no large mean to cancel
    found = hinge_coefficients(d, max_degree, b, power)
    energy = found[1] / math.sqrt(d) - b * found[0] if power else found[0]
    return np.asarray(np.maximum(energy - (found**2).sum(axis=0), 0))


def _above(d: int, b: Floats) -> Floats:
    return np.asarray(betainc((d - 1) / 2, (d - 1) / 2, (1 - b) / 2))


def ridge_coefficients(
    profiles: Callable[[Floats], Floats], d: int, max_degree: int, dtype: DTypeLike = np.float64
) -> tuple[Floats, Floats]:
    """The coefficients (degrees, profiles) and the energies (profiles,) of any functions of t.

    `profiles` maps t of shape (n,) to (n, profiles). Panels are halved until each profile is
    resolved on them, which finds kinks and jumps. The error is a few roundings of the norm.
    """
    angles, weights, values = _resolve(profiles, d, max_degree, np.dtype(dtype))
    root = np.sqrt(weights / weights.sum())
    weighted = root[:, None] * values
    basis = itertools.islice(orthonormal(d, np.sin(angles), root), max_degree + 1)
    blocks = iter(lambda: list(itertools.islice(basis, 64)), [])
    return np.vstack([np.array(block) @ weighted for block in blocks]), (weighted**2).sum(axis=0)


def _resolve(
    profiles: Callable[[Floats], Floats], d: int, max_degree: int, dtype: np.dtype[Any]
) -> tuple[Floats, Floats, Floats]:
    """Angles φ, where t = sin φ and the density is cos^(d−2) φ; their weights; the values there."""
    nodes, rule, last_terms = _panel_rule(dtype)
    reach = np.arccos(np.exp(dtype.type(2 * _LOG_NEGLIGIBLE) / (d - 2)) if d > 2 else dtype.type(0))
    frequency = math.sqrt(max_degree * (max_degree + d)) + 4 * math.sqrt(d)
    count = 2 * math.ceil(float(reach) * frequency / _PHASE)
    half = reach / count
    middles = half * np.arange(1 - count, count, 2, dtype=dtype)
    done, spent, noise, scale = [], 0, 0.0, dtype.type(0)
    for halvings in range(_HALVINGS + 1):
        angles = middles[:, None] + half * nodes
        sampled = profiles(np.sin(angles).ravel())
        noise = noise or 8 * float(np.finfo(sampled.dtype).eps)
        values = sampled.astype(dtype).reshape(*angles.shape, -1)
        if (spent := spent + values.size) > _MAX_VALUES:
            raise UnreachableError(
                f"the function is too rough to integrate with {_MAX_VALUES:,} values; "
                "smooth it, or ask for a lower degree"
            )
        density = _density(d, angles)
        damped = values * np.sqrt(density)[..., None]
        scale = np.maximum(scale, abs(damped).max(axis=(0, 1)))
        # A panel may err more as it shrinks, so the noise of a steep function ends the search.
        allowed = noise * scale * 2 ** (halvings / 2)
        is_rough = (abs(last_terms @ damped) > allowed).any(axis=(1, 2)) & (halvings < _HALVINGS)
        done.append((angles[~is_rough], (half * rule * density)[~is_rough], values[~is_rough]))
        if not is_rough.any():
            break
        half = half / 2
        middles = np.concatenate([middles[is_rough] - half, middles[is_rough] + half])
    angles, weights, values = map(np.concatenate, zip(*done, strict=True))
    return angles.ravel(), weights.ravel(), values.reshape(angles.size, -1)


def _density(d: int, angles: Floats) -> Floats:
    if d < 20:
        return np.asarray(abs(np.cos(angles)) ** (d - 2))
    return np.asarray(np.exp((d - 2) / 2 * np.log1p(-(np.sin(angles) ** 2))))


@cache
def _panel_rule(dtype: np.dtype[Any]) -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [−1, 1], and the map from values to the last Chebyshev coefficients."""
    index = np.arange(_ORDER + 1, dtype=dtype)
    turn = np.arccos(dtype.type(-1)) / _ORDER
    ends = np.where((index == 0) | (index == _ORDER), 0.5, 1).astype(dtype)
    cosines = np.cos(turn * (np.outer(index, index) % (2 * _ORDER)))
    transform = cosines * np.outer(ends, ends) * 2 / _ORDER
    return cosines[1], 2 / (1 - index[::2] ** 2) @ transform[::2], transform[-3:]
