"""One layer of a Kolmogorov-Arnold network, with all that a layer of pykan may hold."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints, frozen_array, real_array
from netwright.checker.series.bsplines import MAX_DEGREE
from netwright.errors import InputError
from netwright.kan.functions import BASES, SYMBOLIC
from netwright.rigor.roundoff import quiet


class SymbolicEdge(NamedTuple):
    """weight·(c·function(a·x + b) + d), from the input `source` into the sum `target`."""

    source: int
    target: int
    function: str
    a: float
    b: float
    c: float
    d: float
    weight: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class KANLayer:
    """Sums of functions of one input each, of which the last few may be multiplied in groups.

    The edge from input i into sum j is mask·(base_scale·base(x) + spline_scale·spline(x)), and any
    symbolic edge. Each sum is scaled and shifted, then the products are taken, and then each node
    is scaled and shifted again. Whatever is left out changes nothing.

    Attributes
    ----------
    knots
        (inputs, intervals + 2·degree + 1): each input's grid, with its extension by `degree` knots
        at either end. Splines are 0 outside it.
    coefficients
        (inputs, sums, intervals + degree), of the B-splines.
    base
        The name of the base function.
    base_scale, spline_scale, mask
        (inputs, sums).
    products
        The number of factors of each multiplication node. They take the last sums, in order.
    sum_affine, node_affine
        (2, sums) and (2, nodes): the scales, and then the shifts.
    """

    knots: Floats
    coefficients: Floats
    base: str = "silu"
    base_scale: Floats = None  # type: ignore[assignment]
    spline_scale: Floats = None  # type: ignore[assignment]
    mask: Floats = None  # type: ignore[assignment]
    symbolic: tuple[SymbolicEdge, ...] = ()
    products: tuple[int, ...] = ()
    sum_affine: Floats = None  # type: ignore[assignment]
    node_affine: Floats = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        store = partial(object.__setattr__, self)
        store("knots", _finite(self.knots, "knots"))
        store("coefficients", _finite(self.coefficients, "coefficients"))
        shapes = self.knots.shape, self.coefficients.shape
        if tuple(map(len, shapes)) != (2, 3) or shapes[0][0] != shapes[1][0] or 0 in shapes[1]:
            raise InputError(
                f"knots of shape {shapes[0]} do not go with coefficients of shape {shapes[1]}; "
                "give (inputs, knots) and (inputs, sums, coefficients)"
            )
        whole_number(self.degree, "the degree of the splines", 1, MAX_DEGREE)
        whole_number(self.intervals, "the number of intervals in a grid", 1)
        store("products", tuple(whole_number(n, "a product's arity", 2) for n in self.products))
        if sum(self.products) > self.sums:
            raise InputError("the products have more factors than there are sums; correct them")
        edges, affine = shapes[1][:2], np.array([[1.0], [0.0]])
        for name, default in (
            ("base_scale", np.zeros(edges)),
            ("spline_scale", np.ones(edges)),
            ("mask", np.ones(edges)),
            ("sum_affine", affine.repeat(self.sums, axis=1)),
            ("node_affine", affine.repeat(self.nodes, axis=1)),
        ):
            given = getattr(self, name)
            store(name, array := _finite(default if given is None else given, name))
            if array.shape != default.shape:
                raise InputError(f"{name} must have the shape {default.shape}, not {array.shape}")
        if not (isinstance(self.base, str) and self.base in BASES):
            raise InputError(
                f"the base function {self.base!r:.60} is not known; use one of {', '.join(BASES)}"
            )
        store("symbolic", tuple(self._checked(SymbolicEdge(*edge)) for edge in self.symbolic))
        if len({edge[:2] for edge in self.symbolic}) < len(self.symbolic):
            raise InputError("two symbolic edges join the same input and sum; keep one")
        # Where a knot repeats, pykan's 0/0 drops B-splines, and what is left of the edge jumps.
        is_repeated = (np.diff(self.knots) <= 0).any(axis=1) & self.has_spline.any(axis=1)
        if is_repeated.any():
            raise InputError(
                f"the knots of input {is_repeated.argmax()} do not increase; prune that node, or "
                "update the grid on data where it varies"
            )

    def _checked(self, edge: SymbolicEdge) -> SymbolicEdge:
        if not (isinstance(edge.function, str) and edge.function in SYMBOLIC):
            raise InputError(
                f"the symbolic function {edge.function!r:.60} is not one of pykan's own; "
                "choose one of those, or make the edge a spline again with unfix_symbolic"
            )
        return SymbolicEdge(
            whole_number(edge.source, "a symbolic edge's source", 0, self.inputs - 1),
            whole_number(edge.target, "a symbolic edge's target", 0, self.sums - 1),
            edge.function,
            *_finite(edge[3:], "a symbolic edge").reshape(5).tolist(),
        )

    def __repr__(self) -> str:
        sizes = f"{self.inputs} -> {self.nodes}, degree {self.degree}, {self.intervals} intervals"
        return f"<KANLayer {sizes}>"

    @property
    def inputs(self) -> int:
        return len(self.knots)

    @property
    def sums(self) -> int:
        return int(self.coefficients.shape[1])

    @property
    def nodes(self) -> int:
        return self.sums - sum(self.products) + len(self.products)

    @property
    def degree(self) -> int:
        return int(self.knots.shape[1] - self.coefficients.shape[2] - 1)

    @property
    def intervals(self) -> int:
        return int(self.coefficients.shape[2] - self.degree)

    @property
    def has_spline(self) -> Floats:
        """(inputs, sums): the edges whose spline is not 0 everywhere."""
        is_spread = (self.knots != self.knots[:, :1]).any(axis=1, keepdims=True)
        is_scaled = (self.mask != 0) & (self.spline_scale != 0)
        return np.asarray(is_spread & is_scaled & self.coefficients.any(axis=2))

    @property
    def groups(self) -> list[range]:
        """The sums of which each node is the product."""
        sizes = [1] * (self.sums - sum(self.products)) + list(self.products)
        ends = np.cumsum(sizes).tolist()
        return [range(end - size, end) for size, end in zip(sizes, ends, strict=True)]

    @quiet
    def edges(self, source: int, x: Floats) -> Floats:
        """The edges (n, sums) that leave one input, at its values x (n,)."""
        values = np.zeros((len(x), self.sums))
        if self.has_spline[source].any():
            splines = spline_values(self.knots[source], self.coefficients[source].T, x)
            values += self.spline_scale[source] * splines
        if self.base_scale[source].any():
            values += self.base_scale[source] * BASES[self.base].sample(x)[:, None]
        values *= self.mask[source]
        for e in self.symbolic:
            if e.source == source:
                inner = SYMBOLIC[e.function].sample(e.a * x + e.b)
                values[:, e.target] += e.weight * (e.c * inner + e.d)
        return values

    @quiet
    def __call__(self, x: Floats) -> Floats:
        sums = sum((self.edges(i, column) for i, column in enumerate(x.T)), np.zeros(self.sums))
        sums = self.sum_affine[0] * sums + self.sum_affine[1]
        nodes = np.multiply.reduceat(sums, [group.start for group in self.groups], axis=1)
        return np.asarray(self.node_affine[0] * nodes + self.node_affine[1])


def _finite(values: object, name: str) -> Floats:
    array = real_array(values, name).astype(np.float64)  # type: ignore[arg-type]
    if not np.isfinite(array).all():
        raise InputError(f"there is NaN or infinity in {name}; go back to a model that has none")
    return frozen_array(array)


@quiet
def basis(knots: Floats, degree: int, x: Floats) -> tuple[Ints, Floats]:
    """The B-splines (degree + 1, n) that are not 0 at each x, and the number of the last of them.

    This is Cox and de Boor's recursion, with pykan's own operations, so that one bound on rounding
    serves both. Near the ends it also gives B-splines that the knots do not have.
    """
    last = np.searchsorted(knots, x, "right") - 1
    is_inside = (last >= 0) & (last < len(knots) - 1)
    last, x = np.where(is_inside, last, 0), np.where(is_inside | np.isnan(x), x, knots[0])
    near = knots[np.clip(last + np.arange(-degree, degree + 2)[:, None], 0, len(knots) - 1)]
    values = 1.0 * is_inside[None]
    for k in range(1, degree + 1):
        starts, ends = near[degree - k + 1 : degree + 1], near[degree + 1 : degree + k + 1]
        lengths, wider = ends - starts, np.zeros((k + 1, len(x)))
        wider[1:] = (x - starts) / lengths * values
        wider[:-1] += (ends - x) / lengths * values
        values = wider
    return last, values


def spline_values(knots: Floats, coefficients: Floats, x: Floats) -> Floats:
    """Splines (n, m) at x (n,), for coefficients (count, m) of the B-splines on some knots."""
    degree = len(knots) - len(coefficients) - 1
    last, values = basis(knots, degree, x)
    padded = np.pad(coefficients, [(degree, degree), (0, 0)])
    return np.asarray(sum(row[:, None] * padded[last + r] for r, row in enumerate(values)))
