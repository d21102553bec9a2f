"""Choose which way the hinges of `checker.gadgets.circuit.interpolate` face."""

from collections.abc import Sequence

import numpy as np

from netwright.checker.intervals import above
from netwright.checker.untrusted import Exact
from netwright.rigor.roundoff import quiet


@quiet
def best_pivot(knots: Sequence[float], tables: Sequence[Sequence[Exact]]) -> int:
    """The piece for which the hinges' terms, each table's against its least, are smallest.

    Steep pieces are then not made by cancelling large terms.
    """
    x, values = np.array(knots), np.array([list(map(above, table)) for table in tables])
    sizes = abs(np.diff(np.diff(values) / np.diff(x)))
    inner, start = x[1:-1], np.zeros((len(sizes), 1))
    leftward = np.hstack([start, np.cumsum(sizes * (inner - x[0]), axis=1)])
    rightward = np.hstack([start, np.cumsum((sizes * (x[-1] - inner))[:, ::-1], axis=1)])
    totals = leftward + rightward[:, ::-1]
    return int(np.nan_to_num(totals / totals.min(axis=1, keepdims=True)).sum(axis=0).argmin())
