"""Proper orthogonal decomposition: the model with the identity for its map."""

import numpy as np

from netwright.rom.fitting.candidate import Candidate, linear_candidate, principal_components
from netwright.rom.fitting.problem import Level
from netwright.rom.parts.still import Still


def pod(data: Level, most: int) -> Candidate:
    flat = data.u.reshape(len(data.u), -1)
    weighted = flat - flat.mean(0)
    weighted /= data.norms[:, None]
    scores = principal_components(weighted, most) * data.norms[:, None]
    rows = np.arange(len(flat))
    return linear_candidate("pod", scores, data.u, rows, lambda modes: Still(modes, data.grid))
