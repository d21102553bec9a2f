"""One unit's sum in floating point, taken in the orders that hurt most."""

import numpy as np


def sums(weights, values, bias, rng):
    """One unit's sum in several orders, as a chain and as a tree, with and without flushing."""
    terms = np.append(weights * values, bias)
    tiny = np.finfo(terms.dtype).tiny
    flushed = np.append(weights * np.where(abs(values) < tiny, 0, values), bias)
    flushed[abs(flushed) < tiny] = 0
    for parts in (terms, flushed):
        for key in (parts, -parts, abs(parts), -abs(parts), rng.random(len(parts))):
            ordered = parts[np.argsort(key)]
            yield np.cumsum(ordered)[-1]
            while len(ordered) > 1:
                ordered = np.add.reduceat(ordered, np.arange(0, len(ordered), 2))
            yield ordered[0]
