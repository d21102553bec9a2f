"""Proper orthogonal decomposition: the model with the identity for its map."""

import numpy as np

from netwright.rom.fitting.candidate import Candidate, principal_components
from netwright.rom.fitting.problem import Level
from netwright.rom.parts.still import Still


def pod(data: Level, most: int) -> Candidate:
    flat = data.u.reshape(len(data.u), -1)
    mean = flat.mean(0)
    weighted = flat - mean
    weighted /= data.norms[:, None]
    scores, modes = principal_components(weighted, most)
    terms = np.vstack([mean, modes]).reshape(-1, *data.u.shape[1:])
    part = Still(terms, data.grid)
    return Candidate("pod", (part,), scores * data.norms[:, None], np.arange(len(flat)))
