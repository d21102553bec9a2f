"""A transported profile V(T⁻¹(x)) as a deep reduced network: Venturi, Proposition 2.6.

Each frame keeps y = (x - T(0))₊ and a guess σ at T⁻¹(x), from ½. Two layers make a bisection:

    hinges:      y,  σ,  (σ - σⱼ)₊ for each knot σⱼ
    comparison:  y,  σ,  s = step(y - (T(σ) - T(0))),  reading T from the hinges

The next hinges are taken at σ ± 2^-(k+1), by s, and the output reads V from the last of them.
All the comparisons are one layer, and the hinges differ only in that increment.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.rom.lowrank.network import Core, ReducedLayer, ReducedNetwork
from netwright.rom.lowrank.subspaces import Curves, Frame, find_frames
from netwright.rom.queries import Parameters


def transported(
    curves: Curves, parameters: Parameters, names: tuple[str, str], tol: float
) -> ReducedNetwork:
    """The ReLU and step network in x for Σ over frames of V(T⁻¹(x)), within `tol` in L².

    `curves(rows)` gives for each frame `(places, values)`, both of shape (len(rows), R): the
    polylines T and V at R equally spaced σ in [0, 1]. Places never decrease, and a jump is a
    stretch of equal places. Beyond its ends a frame keeps its end values. `names` are those of
    the input and the output.

    Samples of `curves` fix the bases and the depth, so the tolerance is estimated, not proved.
    The cores are projections of the exact curves at each query. Rounding moves a jump of height
    h by about 1e-14, at a cost of 1e-7·h: `estimated_error` shows it if `tol` is below that.
    """
    frames, bisections, error = find_frames(curves, parameters, tol)
    count, knots = len(frames), len(frames[0].places.basis) + 1

    # The hinge units are σ·(1, 1, 1, …) - (0, σ₀, σ₁, …), which spans two dimensions.
    offsets = np.append(0.0, np.arange(knots - 1) / (knots - 1))
    plane, coordinates = np.linalg.qr(np.column_stack([np.ones(knots), -offsets]))
    left, state = block_diag(*[np.eye(1), plane] * count), np.eye(3 * count)
    maps = block_diag(*(block for frame in frames for block in (np.eye(2), frame.places.basis)))
    profiles = block_diag(*(np.pad(frame.values.basis, ((2, 0), (0, 0))) for frame in frames))

    comparison = ReducedLayer(state, maps, ("relu", "relu", "step") * count)
    layers = (
        ReducedLayer(left, np.eye(1), "relu"),
        *(comparison, ReducedLayer(left, state, "relu")) * bisections,
        ReducedLayer(np.eye(1), profiles, "identity"),
    )
    slope, offset = np.vstack([np.zeros(2), coordinates]).T
    moves = []
    for k in range(1, bisections + 1):
        gamma = np.column_stack([[1.0, 0.0, 0.0], slope, slope * 2.0**-k])
        moves.append(
            (block_diag(*[gamma] * count), np.tile(offset - slope * 2.0 ** -(k + 1), count))
        )
    cores = _Cores(curves, parameters, frames, offset + slope / 2, tuple(moves))
    return ReducedNetwork(layers, names[:1], names[1:], error, "L² in x", parameters, cores)


@dataclass(frozen=True)
class _Cores:
    curves: Curves
    parameters: Parameters
    frames: tuple[Frame, ...]
    middle: Floats  # a frame's c for the hinges at σ = ½
    moves: tuple[Core, ...]

    def __call__(self, row: Floats) -> list[Core]:
        starts, comparisons, profiles, level = [], [], [], 0.0
        for frame, (places, values) in zip(self.frames, self.curves(row[None]), strict=True):
            self._check_fitted(frame, row, places, values)
            starts.append(self.middle - [places[0, 0], 0.0, 0.0])
            gamma = np.eye(3, 2 + frame.places.rank)
            gamma[2] = np.append([1.0, 0.0], -frame.places.coordinates(places[0]))
            comparisons.append(gamma)
            profiles.append(frame.values.coordinates(values[0]))
            level += values[0, 0]
        count = len(self.frames)
        comparison = block_diag(*comparisons), np.zeros(3 * count)
        return [
            (np.tile([[1.0], [0.0], [0.0]], (count, 1)), np.concatenate(starts)),
            *(core for move in self.moves for core in (comparison, move)),
            (np.concatenate(profiles)[None], np.array([level])),
        ]

    def _check_fitted(self, frame: Frame, row: Floats, places: Floats, values: Floats) -> None:
        """Sampling can overlook a small part of the box, but a query's own curve shows it."""
        is_inside = ((self.parameters.lows <= row) & (row <= self.parameters.highs)).all()
        pairs = (frame.places, places), (frame.values, values)
        if is_inside and any(space.miss(curve) > space.allowed for space, curve in pairs):
            raise overlooked(row)


def overlooked(row: Floats) -> UnreachableError:
    return UnreachableError(
        f"at the parameters {row.tolist()} the solution is unlike those that the network was "
        "fitted to, which would miss its tolerance; build it on a narrower range around them"
    )
