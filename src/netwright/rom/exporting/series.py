"""A tensor train as an expression for the compiler: splines of one variable, and products."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial.chebyshev import chebval

from netwright.errors import UnreachableError
from netwright.formula.expr import ONE, Expr, add, call, constant, multiply
from netwright.formula.series import Series
from netwright.rom.chebyshev.train import Train, tails

_MOST_TERMS = 600


def expression(train: Train, variables: Sequence[Expr], accuracy: float) -> Expr:
    """The train, less terms that together weigh about `accuracy`."""
    train = train.rounded(0)
    cores = list(train.cores)
    # With the earlier cores orthonormal, a bond's weights are the norms of what follows it.
    weights = [np.ones(1)]
    for core in reversed(cores[1:]):
        weights.insert(0, np.sqrt(((core * weights[0]) ** 2).sum((1, 2))))
    sizes = [np.abs(core).sum(1) * weight for core, weight in zip(cores, weights, strict=True)]
    ordered = np.sort(np.concatenate([size.ravel() for size in sizes]))[::-1]
    count = max(int(np.count_nonzero(tails(ordered) > accuracy)), 1)
    if count > _MOST_TERMS:
        raise UnreachableError(
            f"a series of {count:,} products is too large for one network (the limit is "
            f"{_MOST_TERMS:,})"
        )

    def entry(k: int, a: int, b: int) -> Expr:
        series = cores[k][a, :, b]
        needed = np.count_nonzero(tails(series) * weights[k][b] > accuracy / (4 * count))
        series = series[: max(needed, 1)]
        if len(series) == 1:
            return constant(series[0])
        ends = chebval(np.array([-1.0, 1.0]), series)
        return call(Series(train.box[k], ends, series[None].copy()), variables[k])

    @cache
    def head(k: int, b: int) -> Expr:
        """Entry b of the product of the cores up to k."""
        if k < 0:
            return ONE
        rows = np.flatnonzero(sizes[k][:, b] >= ordered[count - 1]).tolist()
        return add(
            (multiply([(head(k - 1, a), 1), (entry(k, a, b), 1)]), Fraction(1)) for a in rows
        )

    return head(len(cores) - 1, 0)
