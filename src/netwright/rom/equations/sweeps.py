"""Compiled kernels that read a polyline of initial data, with its integral, at increasing x."""

import numpy as np

from netwright.arrays import Floats
from netwright.jit import compiled


@compiled
def entropy_solution(
    times: Floats, starts: Floats, values: Floats, integrals: Floats, x: Floats
) -> tuple[Floats, Floats]:
    """Burgers' equation by the Hopf-Lax formula: of the characteristics that reach a point, the
    one of least action holds. Returns u and that action, each (n, len(x)); the action's slope is u.
    """
    u, least = np.empty((len(times), len(x))), np.full((len(times), len(x)), np.inf)
    for i, t in enumerate(times):
        u[i], j = values[i, 0], 0
        for k in range(starts.shape[1] - 1):
            a, b = values[i, k], values[i, k + 1]
            low, high = starts[i, k] + t * a, starts[i, k + 1] + t * b
            if not high > low:
                continue
            action = integrals[i, k] + t * a * a / 2
            defect = integrals[i, k + 1] + t * b * b / 2 - action - (high - low) * (a + b) / 2
            while j > 0 and x[j - 1] >= low:
                j -= 1
            while j < len(x) and (x[j] <= high or k == starts.shape[1] - 2):
                s = min((x[j] - low) / (high - low), 1.0)
                cost = action + (x[j] - low) * (a + s * (b - a) / 2) + s * s * (3 - 2 * s) * defect
                if s >= 0 and cost < least[i, j]:
                    least[i, j], u[i, j] = cost, a + s * (b - a)
                j += 1
    return u, least


@compiled
def integral_at(starts: Floats, values: Floats, integrals: Floats, x: Floats) -> Floats:
    """The integral at x (n, m), increasing along each row, by Hermite's cubic between the nodes."""
    out = np.empty(x.shape)
    for i in range(len(x)):
        k = 0
        for j in range(x.shape[1]):
            while k < starts.shape[1] - 2 and starts[i, k + 1] <= x[i, j]:
                k += 1
            a, b, width = values[i, k], values[i, k + 1], starts[i, k + 1] - starts[i, k]
            run = x[i, j] - starts[i, k]
            s = min(max(run / width, 0.0), 1.0) if width > 0 else 0.0
            defect = integrals[i, k + 1] - integrals[i, k] - width * (a + b) / 2
            out[i, j] = integrals[i, k] + run * (a + s * (b - a) / 2) + s * s * (3 - 2 * s) * defect
    return out
