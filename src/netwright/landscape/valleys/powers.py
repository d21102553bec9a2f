"""The valleys of even powers: one for any z²ᵏ, and one with exact levels for the square."""

import math
from itertools import combinations_with_replacement, count

import numpy as np
from scipy.linalg import eigvalsh, solve, solve_triangular

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.harmonics.polynomial_parts import factorial
from netwright.harmonics.sphere import sample_sphere
from netwright.landscape.activation import ParsedActivation
from netwright.landscape.valleys.construction import (
    SPREAD,
    Construction,
    Units,
    axis_rows,
    check_size,
    convex_valley,
)
from netwright.landscape.verdicts import widest

# The valley of an even power z²ᵏ.
#
# The trapped network is Σ (wᵢ·x)²ᵏ, where the forms (wᵢ·x)ᵏ are independent. Its catalecticant, a
# matrix that is linear in its values on the rows, then has full rank, which fewer units cannot
# give.

_FEW_TERMS, _MAX_TERMS = 120, 1_500  # of an even polynomial in the inputs that the units use
_ROWS_A_TERM = 4
_MAX_CONDITION = 1e8
_MARGIN = 1e-4  # off the shortfall: a thousand times the rounding at that condition number
_ORIGINS = 8

Monomials = list[tuple[int, ...]]


def power_valley(activation: ParsedActivation, inputs: int, width: int, seed: int) -> Construction:
    """For 1 ≤ `width` ≤ `widest`."""
    power = activation.homogeneity
    used = _inputs_used(power, inputs, width)
    check_size(2 * (_ROWS_A_TERM * _terms(power, used) + inputs) + _ORIGINS, inputs)
    directions: Floats
    half: Floats
    if width == 1:  # without its unit the network is a constant, which misses 1, 0, 1
        directions, half, shortfall = np.ones((1, 1)), np.ones((1, 1)), 1.6
    else:
        random = np.random.default_rng(seed)
        directions = _directions(power // 2, used, width, random)
        half = sample_sphere(used, _ROWS_A_TERM * _terms(power, used), random)
        # Chebyshev's radii tell the top degree best from the lower ones, which biases bring.
        half *= np.resize(np.cos(np.pi * np.arange(power // 2) / power), len(half))[:, None]
        rows = np.vstack([half, np.zeros((_ORIGINS // 2, used))])
        shortfall = 2 * _shortfall(power // 2, directions, rows)
    pad = ((0, 0), (0, inputs - used))
    x = np.vstack(
        [
            np.zeros(inputs),
            axis_rows(range(inputs - 1, inputs), inputs),
            axis_rows(range(used, inputs - 1), inputs),
            np.pad(np.vstack([half, -half]), pad),
        ]
    )
    bump, counts = np.zeros(len(x)), np.ones(len(x), dtype=np.int64)
    bump[:3], counts[0] = (2 / _ORIGINS, -1, -1), _ORIGINS
    output = np.full(width, 1 / float(activation.terms[-1]))
    trapped = Units(np.pad(directions, pad) / SPREAD, np.zeros(width), output)
    turned = x[1] / SPREAD, 0.0
    return convex_valley(activation, x * SPREAD, counts, bump, trapped, turned, shortfall)


def _terms(power: int, inputs: int) -> int:
    return sum(math.comb(inputs + k - 1, k) for k in range(0, power + 1, 2))


def _inputs_used(power: int, inputs: int, width: int) -> int:
    """As many as the width needs; more, which condition it better, while the rows stay few."""
    used = 1
    while _terms(power, used) <= _MAX_TERMS:
        has_room = used < min(width, inputs - 1) and _terms(power, used + 1) <= _FEW_TERMS
        if widest(power, used + 1) >= width and not has_room:
            return used
        used += 1
    raise UnreachableError(
        f"this valley exists, but for z^{power} it is built only up to width "
        f"{widest(power, used)}; lower the width"
    )


def _directions(k: int, inputs: int, width: int, random: np.random.Generator) -> Floats:
    """Unit vectors whose k-th powers are far from dependent, by pivoted Cholesky."""
    pool = np.vstack([np.eye(inputs), sample_sphere(inputs, 20 * width, random)])
    factor, chosen = np.zeros((len(pool), width)), []
    for step in range(width):
        left = 1 - np.sum(factor**2, axis=1)
        best = int(left.round(12).argmax())
        factor[:, step] = ((pool @ pool[best]) ** k - factor @ factor[best]) / left[best] ** 0.5
        chosen.append(best)
    return pool[chosen]


def _monomials(degree: int, inputs: int) -> Monomials:
    return list(combinations_with_replacement(range(inputs), degree))


def _values(monomials: Monomials, points: Floats) -> Floats:
    return np.column_stack([points[:, list(monomial)].prod(axis=1) for monomial in monomials])


def _multinomials(monomials: Monomials) -> Floats:
    return np.array([math.factorial(len(m)) / factorial(m) for m in monomials])


def _shortfall(k: int, directions: Floats, rows: Floats) -> float:
    """A lower bound on the sum of squares on `rows` by which fewer units' even part misses.

    With forms pᵢ of degree k such that pᵢ(wⱼ) = δᵢⱼ, the matrix T = Σ u·p(w)p(w)ᵀ over a network's
    units depends on its terms of degree 2k alone. It is I for the trapped network and singular for
    a narrower one, so their values lie at least 1/‖T‖ apart.
    """
    width, inputs = directions.shape
    middle, top = _monomials(k, inputs), _monomials(2 * k, inputs)
    lower = [m for degree in range(0, 2 * k, 2) for m in _monomials(degree, inputs)]
    table = _values(lower + top, rows)
    triangle = np.asarray(np.linalg.qr(table, mode="r"))
    gram = (directions @ directions.T) ** k
    scaled = triangle / np.linalg.norm(triangle, axis=0)
    if max(np.linalg.cond(scaled), np.linalg.cond(gram)) > _MAX_CONDITION:
        raise UnreachableError(
            f"this valley exists, but float64 cannot resolve its barrier for z^{2 * k} at width "
            f"{width}; lower the power, or use width 1"
        )
    forms = solve(gram, _values(middle, directions) * _multinomials(middle))
    index = {monomial: n for n, monomial in enumerate(top)}
    products = np.zeros((len(top), width, width))
    for first, column in zip(middle, forms.T, strict=True):
        sums = [index[tuple(sorted(first + second))] for second in middle]
        products[sums] += column[:, None] * forms.T[:, None, :]
    from_terms = products.reshape(len(top), -1) / _multinomials(top)[:, None]
    from_values = solve_triangular(triangle[len(lower) :, len(lower) :], from_terms, trans="T")
    return (1 - _MARGIN) / float(eigvalsh(from_values @ from_values.T)[-1])


# The valley of the square, from Venturi (2021), section 4.4, on finitely many rows.
#
# The target is xᵀAx with A = diag(−1, 5/4, …, 5/4) on the first N + 1 inputs. The rows have the
# fourth moments of a standard Gaussian there, so a network xᵀMx has the loss 2‖A − M‖² + tr²(A −
# M). Their second moments are t·diag(3, 1, …, 1), which leaves the residual a mean of zero on the
# whole floor of the valley: biases then gain nothing. docs/mathematics/landscape.md has the
# argument.

_POSITIVE = 5 / 4


def quadratic_valley(activation: ParsedActivation, inputs: int, width: int) -> Construction:
    """For 1 ≤ `width` < `inputs`."""
    used = width + 1
    check_size(5 * used**2, inputs)
    signs = _signs(used)
    root = math.sqrt(len(signs))
    # Rows at the origin bring t² down to 1/dilution, which limits what biases take off the barrier.
    dilution = 9 if width < 8 else 5
    total = math.ceil(dilution * (root + 2) ** 2) + 2 * (inputs - used)
    check_size(total, inputs)

    # On the first axis, pairs whose squares, in units of √total, sum to `reach` and have norm 1.
    reach = root + 3
    pairs = math.floor(reach**2)
    last = (reach - math.sqrt(pairs * (pairs + 1 - reach**2))) / (pairs + 1)
    blocks = [
        (np.pad(signs / math.sqrt(root), ((0, 0), (0, inputs - used))), 1),
        (axis_rows(range(1), inputs, math.sqrt((reach - last) / pairs)), pairs),
        (axis_rows(range(1), inputs, math.sqrt(max(last, 0))), 1),
        (axis_rows(range(1, inputs), inputs), 1),
    ]
    blocks.append((np.zeros((1, inputs)), total - sum(len(rows) * n for rows, n in blocks)))
    x = np.vstack([rows for rows, _ in blocks]) * total**0.25
    counts = np.concatenate([np.full(len(rows), n) for rows, n in blocks])
    target = np.array([-1.0] + [_POSITIVE] * width)

    def without(missed: int) -> Units:
        kept = np.delete(np.arange(used), missed)
        output = (target[kept] + target[missed] / (width + 2)) / float(activation.terms[-1])
        return Units(np.eye(used, inputs)[kept] / SPREAD, np.zeros(width), output)

    floor = 25 * (width + 3) / (8 * (width + 2))
    return Construction(
        x * SPREAD,
        x[:, :used] ** 2 @ target,
        counts,
        trapped=without(width),
        better=without(0),
        climb=41 / 8 + 1 / (8 * (width + 1)) - floor,
        climb_with_biases=41 / 8 - 4 / (dilution - 1) - floor,
    )


def _signs(columns: int) -> Floats:
    """Rows of ±1 that hold −s with s, and in which any five columns are independent.

    Column j of row r is the parity of the bits that r shares with a label of j. The labels share
    their lowest bit, so no odd number of them sums to 0; they are chosen so that no four do.
    """
    labels: list[int] = []
    twos, barred = {0}, set[int]()
    for label in count():
        if label not in barred:
            twos |= {label ^ other for other in labels}
            barred |= {label ^ two for two in twos}
            labels.append(label)
            if len(labels) == columns:
                break
    rows = np.arange(2 << labels[-1].bit_length())
    return np.asarray(1.0 - 2 * (np.bitwise_count(rows[:, None] & (2 * np.array(labels) + 1)) % 2))
