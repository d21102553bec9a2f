"""Funk–Hecke eigenvalues λ_k = E[σ(x₁)·P_k(x₁)]. Venturi (2021), Theorem 3.10."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.harmonics.counting import log_dimension
from netwright.harmonics.polynomials import MAX_NODES, quadrature
from netwright.harmonics.ridges import log_hinge, ridge_coefficients
from netwright.harmonics.sphere import checked_degrees, checked_dimension

Activation = str | Callable[[Any], ArrayLike]

_MAX_DEGREE = 5_000  # where there is no closed form
_KINKED = ("relu", "abs", "step")
_TAYLOR = ("identity", "square", "tanh", "sigmoid", "cos", "sin", "exp")


def funk_hecke(activation: Activation, d: int, k: ArrayLike) -> Floats:
    """λ_k = E[σ(x₁)·P_k(x₁)] on the sphere in d dimensions, for one degree or an array of them.

    The kernel σ(w·x) multiplies every harmonic of degree k by λ_k. A name (relu, abs, step,
    identity, square, tanh, sigmoid, cos, sin, exp) gives about twelve digits however small the
    value. A callable on [−1, 1] is integrated adaptively, kinks and jumps included, and errs by a
    few roundings of ‖σ‖₂/√N(d, k).
    """
    signs, logs = log_funk_hecke(activation, d, k)
    return np.asarray(signs * np.exp(logs))[()]


def log_funk_hecke(activation: Activation, d: int, k: ArrayLike) -> tuple[Floats, Floats]:
    """The sign of λ_k and the natural logarithm of its size; 0 and −inf where it vanishes."""
    d, degrees = checked_dimension(d), checked_degrees(k)
    wanted, index = np.unique(degrees, return_inverse=True)
    top = int(wanted.max(initial=0))
    name = activation.lower() if isinstance(activation, str) else None
    if name in _KINKED:
        signs, logs = (part[wanted, 0] for part in log_hinge(d, top, np.zeros(1), name != "step"))
        if name == "abs":  # t₊ + (−t)₊
            signs, logs = signs * (1 - wanted % 2), np.where(wanted % 2, -np.inf, logs + np.log(2))
    elif name not in _TAYLOR and not callable(activation):
        raise InputError(
            f"unknown activation {activation!r:.40}; give a function of t, or one of "
            + ", ".join(_KINKED + _TAYLOR)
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
    from flint import arb

    from netwright.rigor.balls import precision

    bits = 128 + 2 * k
    with precision(bits):
        moment = arb.fac_ui(k) / arb(2) ** k / (arb(d) / 2).rising(k)
        total, previous = arb(0), arb(0)
        for j in itertools.count():
            n = k + 2 * j
            term = _taylor(name, n) * moment
            total += term
            if n > 2 and abs(term).mid() <= min(abs(previous).mid(), abs(total).mid() * 2.0**-70):
                break
            moment *= arb((n + 1) * (n + 2)) / (2 * (j + 1) * (d + 2 * k + 2 * j))
            previous = term
        if total == 0:
            return 0.0, -math.inf
        return (1.0 if total > 0 else -1.0), float(abs(total).log())


def _taylor(name: str, n: int) -> Any:
    """The coefficient of t^n."""
    from flint import arb

    sign = -1 if n // 2 % 2 else 1
    match name:
        case "identity" | "square":
            return arb(int(n == (1 if name == "identity" else 2)))
        case "exp":
            return 1 / arb.fac_ui(n)
        case "cos" | "sin":
            return sign * int(n % 2 == (name == "sin")) / arb.fac_ui(n)
        case "sigmoid":
            return (_taylor("tanh", n) + int(n == 0)) / arb(2) ** (n + 1)
    if not n % 2:
        return arb(0)
    return sign * 2 * (2 ** (n + 1) - 1) * arb(n + 1).zeta() / arb.pi() ** (n + 1)
