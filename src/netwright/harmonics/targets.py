"""A function on the sphere, from a formula, a network or a callable, in its fewest variables."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, real_array
from netwright.errors import InputError
from netwright.harmonics.climbing import landmarks
from netwright.harmonics.sphere import checked_dimension
from netwright.network.activating import forward
from netwright.network.network import Network

if TYPE_CHECKING:
    from netwright.formula.expr import Expr

Function: TypeAlias = str | Network | Callable[[Floats], ArrayLike]

_MAX_SIZE = 1e100  # fourth powers must stay finite
_MAX_VARIABLES = 20_000


@dataclass(frozen=True, eq=False)
class Target:
    """f(x) = `local`(y), where y is x[active], or `rotation` @ x[active].

    The rows of `rotation` are orthonormal, so y is distributed like the first `size` coordinates
    of the sphere. `cost` is about the nanoseconds that a value takes; it only paces the sampling.
    """

    d: int
    active: list[int]
    evaluate: Callable[[Floats], ArrayLike]
    cost: float
    rotation: Floats | None = None
    root: "Expr | None" = None
    network: Network | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return len(self.active if self.rotation is None else self.rotation)

    def reduce(self, points: Floats) -> Floats:
        """From points (n, d) to the variables that matter, (n, size)."""
        chosen = points[:, self.active]
        return chosen if self.rotation is None else chosen @ self.rotation.T

    def local(self, points: Floats) -> Floats:
        """Values (n,) at points (n, size)."""
        values = real_array(self.evaluate(points), "the function's values")
        if values.shape not in ((len(points),), (len(points), 1)):
            raise InputError(
                f"the function must map points of shape (n, {self.d}) to values of shape (n,), "
                f"but for n = {len(points)} it gave {values.shape}"
            )
        values = values.reshape(-1).astype(np.float64, copy=False)
        if not (is_usable := abs(values) < _MAX_SIZE).all():
            from netwright.harmonics.formulas import place

            point, value = points[is_usable.argmin()], values[is_usable.argmin()]
            where = place(self.active, point if self.rotation is None else point @ self.rotation)
            problem = f"is {value:.3g}, past 1e100," if np.isfinite(value) else "is not finite"
            raise InputError(f"the function {problem} on the sphere at {where}")
        return values

    def __call__(self, points: Floats) -> Floats:
        return self.local(self.reduce(points))


def on_sphere(function: Function, d: int | None) -> Target:
    """Check `function`, which a network alone may give without its dimension."""
    if isinstance(function, Network):
        return _of_network(function, d)
    if d is None:
        raise InputError("give the dimension of the sphere's space, as in --dim 100")
    d = checked_dimension(d)
    if isinstance(function, str):
        target = _of_formula(function, d)
    elif not callable(function):
        raise InputError(
            "the function must be a formula in x1…xd, a Network, or a callable on points (n, d), "
            f"not {type(function).__name__}"
        )
    elif d > _MAX_VARIABLES:
        raise InputError(f"a callable may have at most {_MAX_VARIABLES:,} variables, not {d:,}")
    else:
        target = Target(d, list(range(d)), function, 100 + 10 * d)
    with np.errstate(all="ignore"):
        target.local(landmarks(d, target.size, np.random.default_rng(0)))
    return target


def _of_formula(text: str, d: int) -> Target:
    from netwright.formula.expr import walk
    from netwright.harmonics.formulas import (
        check_defined_on_sphere,
        evaluate_formula,
        parse_on_sphere,
    )

    formula, active = parse_on_sphere(text, d)
    root, active = formula.root, active or [0]
    check_defined_on_sphere(formula, active, d)
    cost = sum(3 * len(node.args) if node.op in ("add", "mul") else 12 for node in walk([root]))
    return Target(d, active, partial(evaluate_formula, root, active), cost, root=root)


def _of_network(network: Network, d: int | None) -> Target:
    inputs, first = len(network.inputs), network.layers[0]
    if d is not None and checked_dimension(d) != inputs:
        raise InputError(f"the network has {inputs} inputs, so the dimension cannot be {d}")
    if inputs < 2:
        raise InputError("the network has 1 input; a sphere needs a dimension d of at least 2")
    if len(network.outputs) != 1:
        raise InputError(
            f"the network has {len(network.outputs)} outputs; keep the row of its last layer "
            "that you want"
        )
    layers = [
        replace(layer, weight=layer.weight.astype(np.float64), bias=layer.bias.astype(np.float64))
        for layer in network.layers
    ]
    active = np.flatnonzero(first.weight.any(axis=0)).tolist() or [0]
    weight, rotation = layers[0].weight[:, active], None
    if 0 < 2 * len(weight) <= len(active):
        rotation = np.linalg.qr(weight.T)[0].T
        weight = weight @ rotation.T
    reduced = Network((replace(layers[0], weight=weight), *layers[1:]))
    cost = 10 + sum(layer.weight.size / 10 + 5 * len(layer.bias) for layer in reduced.layers)
    return Target(inputs, active, partial(forward, reduced.layers), cost, rotation, network=reduced)
