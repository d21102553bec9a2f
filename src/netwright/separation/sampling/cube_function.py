"""A function on the cube, as a function of the variables that it uses."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints, real_array
from netwright.errors import InputError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.formula import Formula
from netwright.formula.parser import deep_recursion
from netwright.formula.ranges import Ranges
from netwright.separation.sampling.build import MAX_DIM, check_variables
from netwright.separation.sampling.candidates import term_groups
from netwright.separation.sampling.fourier import NoTransformError, transform
from netwright.separation.sampling.measures import Measure


class CubeFunction:
    """A formula in x1 … x`dim`, or a callable on points (n, dim).

    Attributes
    ----------
    columns
        The variables that it may depend on, from 0.
    groups
        The places in `columns` of each additive term's variables.
    """

    def __init__(self, function: str | Callable[[Floats], ArrayLike], dim: int) -> None:
        self.dim = dim = whole_number(dim, "the dimension", 1, MAX_DIM)
        self.columns: Ints = np.arange(dim)
        self.groups: list[Ints] = []
        self._function: Formula | Callable[[Floats], ArrayLike]
        if isinstance(function, str):
            names = [f"x{k + 1}" for k in range(dim)]
            self._function = Formula.parse(function, dict.fromkeys(names, (-1.0, 1.0)))
            root = self._function.root
            self.columns = np.array([k for k in range(dim) if names[k] in root.variables] or [0])
            check_variables(len(self.columns))
            used = [names[k] for k in self.columns]
            self._variables = [variable(name) for name in used]
            self.groups = term_groups(root, used)
            with deep_recursion():
                check_defined(self._function, Ranges(dict.fromkeys(used, (-1.0, 1.0))))
        elif callable(function):
            check_variables(dim)
            self._function = function
        else:
            raise InputError(
                f"the function must be a formula or a callable, not {type(function).__name__}"
            )

    def __call__(self, points: Floats) -> Floats:
        if isinstance(self._function, Formula):
            given = dict(zip(self._variables, points.T, strict=True))
            values = np.broadcast_to(sample(self._function.root, given), len(points))
        else:
            values = real_array(self._function(points.copy()), "the function's values")
            if values.shape not in ((len(points),), (len(points), 1)):
                raise InputError(
                    f"the function must give one value for each of {len(points)} points, not "
                    f"shape {values.shape}"
                )
        if not (fine := abs(values.ravel()) < 1e150).all():
            point = zip(self.columns[:4], points[np.argmin(fine)], strict=False)
            place = ", ".join(f"x{k + 1} = {x:.4g}" for k, x in point)
            raise InputError(f"the function is not finite, or is past 1e150, where {place}")
        return values.ravel().astype(float)

    def transform(self, order: int) -> Measure:
        """A transform that is chosen to have a small moment of this order."""
        if not isinstance(self._function, Formula):
            raise NoTransformError("only a formula has a known Fourier transform; give its text")
        return transform(self._function, self._variables, free_slope=order > 0)
