"""The intrinsic dimensions of Venturi (2021), Definitions 6 and 7.

With biases they are those of the units on the input (x, 1), together with the constant.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import svd

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.landscape.activation import ParsedActivation
from netwright.network.activations import Polynomial, Smooth, Step
from netwright.network.layer import Layer

# (degree, inputs) where a general form needs one power more than counting suggests
_DEFECTIVE = {(3, 5), (4, 3), (4, 4), (4, 5)}


@dataclass(frozen=True)
class Dimension:
    """A dimension known to lie from `least` to `most`, where None stands for infinity."""

    least: int | None
    most: int | None

    @property
    def exact(self) -> int | None:
        """Its value, if that is known and finite."""
        return self.least if self.least == self.most else None

    @property
    def is_infinite(self) -> bool:
        """Whether it is known to be infinite."""
        return self.least is None

    def __str__(self) -> str:
        if self.least is None:
            return "infinite"
        if self.most is None:
            return f"at least {self.least:,}"
        return f"{self.least:,}" + f" to {self.most:,}" * (self.exact is None)


def upper_dimension_of(sigma: ParsedActivation, inputs: int, bias: bool) -> int | None:
    """How many functions span the units; None for infinitely many (Lemma 4.2)."""
    if sigma.terms:
        if bias:
            return math.comb(inputs + sigma.degrees[-1], inputs)
        return sum(math.comb(inputs + k - 1, k) for k in sigma.degrees)
    if inputs == 1 and not bias and (sigma.slope is not None or isinstance(sigma.row, Step)):
        return 1 if sigma.slope == -1 else 2  # σ(x) and σ(−x)
    return None


def lower_dimension_of(sigma: ParsedActivation, inputs: int, bias: bool) -> Dimension:
    """How many units come arbitrarily close to every network (Lemmas 4.3 and 4.4)."""
    upper = upper_dimension_of(sigma, inputs, bias)
    if not sigma.terms:
        is_known = upper is not None or inputs + bias > 1
        return Dimension(upper, upper) if is_known else Dimension(1, None)
    degree = sigma.degrees[-1]
    if degree == 1:
        return Dimension(1, 1)
    if sigma.degrees == [degree] or (bias and is_shifted_power(sigma)):
        return _border_rank(degree, inputs + bias)
    degrees = [degree] if bias else [k for k in sigma.degrees if k]
    return Dimension(max(_border_rank(k, inputs).least or 1 for k in degrees), upper)


def lower_dimension_on_data(
    sigma: ParsedActivation, inputs: int, bias: bool, upper: int
) -> Dimension:
    """Bounds from counting parameters, where the units span `upper` dimensions on the rows."""
    most = min(upper, lower_dimension_of(sigma, inputs, bias).most or upper)
    is_homogeneous = sigma.slope is not None or len(sigma.degrees) == 1
    parameters = 1 if isinstance(sigma.row, Step) else inputs + bias + (not is_homogeneous)
    # A periodic unit can wind densely through a space of any dimension.
    is_periodic = isinstance(sigma.row, Smooth) and sigma.row.is_periodic
    least = 1 if is_periodic else max(1, -(-(upper - bias) // parameters))
    return Dimension(min(least, most), most)


def is_shifted_power(sigma: ParsedActivation) -> bool:
    """Whether σ(z) = a(z + h)ᵏ + c, which biases make the same as zᵏ."""
    if not sigma.terms:
        return False
    k, top = len(sigma.terms) - 1, sigma.terms[-1]
    shift = sigma.terms[-2] / (k * top)
    return all(sigma.terms[i] == top * math.comb(k, i) * shift ** (k - i) for i in range(1, k))


def _border_rank(degree: int, inputs: int) -> Dimension:
    """The largest border rank of a real form."""
    if degree == 1 or inputs == 1:
        return Dimension(1, 1)
    if degree == 2:
        return Dimension(inputs, inputs)
    if inputs == 2:  # an open set of forms has only real roots, and so the largest rank
        return Dimension(degree, degree)
    forms = math.comb(inputs + degree - 1, degree)
    # Alexander and Hirschowitz. That many powers fill an open set, whose differences are all forms.
    generic = -(-forms // inputs) + ((degree, inputs) in _DEFECTIVE)
    return Dimension(generic, min(2 * generic, forms))


# On a data set, the upper dimension dim*(σ, X) is that of the space of values that networks with
# one hidden layer of any width take there.

_DEPENDENT = 1e-11  # a singular value, against the largest
_DIGITS = 11  # to which two points must agree to lie on one line
_SPARE = 8  # random columns past the rank, which keep it well resolved
_MAX_WORK = 1e11
# Of a smooth activation: whether it is even, or else a constant plus an odd function; and whether
# it is 0 at 0.
_SYMMETRIES = {
    "tanh": (False, True),
    "sin": (False, True),
    "sigmoid": (False, False),
    "cos": (True, False),
}


def polynomial_terms(layer: Layer) -> tuple[float, ...]:
    """The coefficients of the polynomial that all the layer's units apply; () if there is none."""
    if np.all(layer.slopes == 1):
        return 0.0, 1.0
    (row, _, parameter), *others = layer.groups
    return row.terms(parameter) if isinstance(row, Polynomial) and not others else ()


def powers(layer: Layer) -> list[int] | None:
    """The degrees that the layer's activation holds, if it is a polynomial."""
    terms = polynomial_terms(layer)
    return [k for k, coefficient in enumerate(terms) if coefficient] if terms else None


def whitening(x: Floats, bias: bool) -> tuple[Floats, Floats]:
    """`matrix` and `centre` such that (x − centre) @ matrix has independent columns, with a mean
    square of 1 and orthogonal. The centre is 0 without biases."""
    centre = x.mean(axis=0) * bias
    centred = x - centre
    sizes = abs(centred).max(axis=0)
    is_live = sizes > 1e-14 * abs(centre)  # a constant column leaves only its mean's rounding
    scales = is_live / np.where(is_live, sizes, 1)
    _, values, rows = svd(centred * scales, full_matrices=False, lapack_driver="gesvd")
    # Columns far from 0 carry rounding that centring does not remove.
    noise = 4e-16 * math.sqrt(len(x)) * float(np.linalg.norm(centre * scales))
    kept = values > max(_DEPENDENT / 100 * values[0], noise)
    return scales[:, None] * rows[kept].T / values[kept] * math.sqrt(len(x)), centre


def column_space(columns: Floats) -> Floats:
    """An orthonormal basis of what rises above rounding."""
    if not columns.size:
        return columns[:, :0]
    basis, values, _ = svd(columns, full_matrices=False, lapack_driver="gesvd")
    return np.asarray(basis[:, values > _DEPENDENT * values[0]])


def upper_dimension(layer: Layer, x: Floats, bias: bool, most: int | None = None) -> int:
    """dim* for the layer's activation on the rows `x`. With biases it counts the constant.

    Past `most`, some larger number may come back instead.
    """
    points = np.unique(x + 0.0, axis=0)
    if (degrees := powers(layer)) is not None:
        return len(_polynomials(points, degrees, bias, most or len(points)).T)
    if bias:
        return len(points)
    live = points[points.any(axis=1)]
    has_origin = len(live) < len(points)
    signs = np.sign(live[np.arange(len(live)), (live != 0).argmax(axis=1)])[:, None]
    slope, row = layer.slopes[0], layer.groups[0].row
    if not np.isnan(slope) or isinstance(row, Step):
        # Positive multiples of a point tell nothing new, and σ(t) − σ(−t) is linear.
        rays = live * signs / abs(live).max(axis=1, keepdims=True)
        lines, first, index = np.unique(
            rays.round(_DIGITS) + 0.0, axis=0, return_index=True, return_inverse=True
        )
        is_two_sided = np.isin(np.arange(len(lines)), index[signs[:, 0] > 0]) & np.isin(
            np.arange(len(lines)), index[signs[:, 0] < 0]
        )
        if isinstance(row, Step):
            return len(lines) + int(is_two_sided.sum())
        return len(lines) + int(slope != -1) * len(column_space(rays[first][is_two_sided]).T)
    if row.name not in _SYMMETRIES:
        raise InputError(
            f"the dimension that {row.name} units span without biases is not known; allow biases"
        )
    is_even, is_zero_at_zero = _SYMMETRIES[row.name]
    pairs = len(np.unique(live * signs + 0.0, axis=0))  # of x and −x
    # The value at 0 is one more dimension, seen at the origin, or in σ(t) + σ(−t) if σ is not even.
    shows_constant = has_origin or (not is_even and pairs < len(live))
    return pairs + int(shows_constant and not is_zero_at_zero)


def _polynomials(points: Floats, degrees: list[int], bias: bool, most: int) -> Floats:
    """An orthonormal basis of the forms of these degrees, or with biases of all up to the last.

    Each degree is linear forms times the basis of the one before, as in Arnoldi's method, which
    stays well conditioned where monomials do not.
    """
    matrix, centre = whitening(points, bias)
    linear = (points - centre) @ matrix
    if bias:
        linear = np.column_stack([linear, np.ones(len(points))])
    random, size = np.random.default_rng(0), linear.shape[1]
    basis = np.full((len(points), 1), len(points) ** -0.5)
    wanted = {max(degrees, default=0)} if bias else set(degrees)
    found = [basis[:, : int(0 in wanted)]]
    # A form of any degree at a point is as large as the point's norm to that power.
    norms = np.linalg.norm(linear, axis=1, keepdims=True)
    directions = linear / np.where(norms > 0, norms, 1)
    for degree in range(1, max(wanted, default=0) + 1):
        count = min(math.comb(size + degree - 1, degree), len(points), most + 1) + _SPARE
        if len(points) * count**2 > _MAX_WORK:
            raise InputError(
                f"the polynomials of degree {degree} on {len(points):,} points span too much to "
                "count; use fewer rows or a lower degree"
            )
        forms = directions @ random.standard_normal((size, count))
        basis = column_space(forms * (basis @ random.standard_normal((basis.shape[1], count))))
        if degree in wanted:
            scale = (norms / (norms.max() or 1)) ** (degree * (len(wanted) > 1))
            found.append(np.linalg.qr(basis * scale)[0])
    return column_space(np.hstack(found))
