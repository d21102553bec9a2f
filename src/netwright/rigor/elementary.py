"""tanh, cosine and sine on large arrays, with proved errors.

Arb is too slow for millions of points, and no maths library states its errors. So Arb fills a
table once, and the addition theorem goes from the nearest entry by IEEE's four operations.
"""

import math
from functools import cache

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.rigor.balls import at_points
from netwright.rigor.roundoff import EPSILON, quiet

TANH_ERROR = 6 * EPSILON
TANH_STEP = 2.0**-8  # between entries
PHASOR_ERROR = 2.0**-46  # 128 unit roundoffs, for each unit of 1 + |z|
_SATURATED = 20.0  # the end of the table: 1 − tanh 20 < 1e-17
_TURN = 2048  # entries for one period of the cosine


@cache
def _tanh_table() -> Floats:
    right = at_points(arb.tanh, np.arange(0, _SATURATED + TANH_STEP, TANH_STEP)).middle
    return np.concatenate([-right[:0:-1], right])


@cache
def _circle_table() -> tuple[Floats, Floats]:
    cosines = at_points(arb.cos_pi, np.arange(_TURN) * (2 / _TURN)).middle
    return cosines, np.roll(cosines, _TURN // 4)


def nearest_tanh(z: Floats) -> tuple[Floats, Floats]:
    """tanh at the nearest entry of the table, and z less that entry."""
    count = np.rint(np.fmax(np.fmin(z, _SATURATED), -_SATURATED) / TANH_STEP)
    index = (count + _SATURATED / TANH_STEP).astype(np.intp)
    return _tanh_table()[index], z - count * TANH_STEP


@quiet
def tanh(z: Floats) -> Floats:
    """Within `TANH_ERROR` of tanh z, even if z carries two roundings of its own.

    In units of 2⁻⁵², the entry errs by under 1, the series by under 0.1 and the last three
    roundings by under 1.6. Those of z add under 0.5, as |z|·sech² z < 0.45.
    """
    near, h = nearest_tanh(np.clip(z, -_SATURATED, _SATURATED))  # h is exact, and at most 2⁻⁹
    square = h * h
    step = h + h * square * (-1 / 3 + square * (2 / 15))
    return (near + step) / (1 + near * step)


def nearest_phasor(z: Floats) -> tuple[Floats, Floats, Floats]:
    """The cosine and sine at the nearest entry, and z less that entry, which is under 0.0016."""
    step = 2 * math.pi / _TURN
    count = np.rint(z * (1 / step))
    index = count.astype(np.int64) & (_TURN - 1)
    cosines, sines = _circle_table()
    return cosines[index], sines[index], z - count * step


def phasor(z: Floats) -> tuple[Floats, Floats]:
    """The cosine and the sine, each within `PHASOR_ERROR`·(1 + |z|)."""
    cos, sin, d = nearest_phasor(z)
    # Past 2^55 the reduced argument is no longer small, and the allowance is above 2.
    d = np.clip(d, -1, 1)  # or its powers would overflow, and give NaN
    square = d * d
    even, odd = 1 - square * (0.5 - square / 24), d * (1 - square / 6)
    return np.clip(cos * even - sin * odd, -1, 1), np.clip(sin * even + cos * odd, -1, 1)
