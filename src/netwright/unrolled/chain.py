"""Lay iterations z ← soft(feedback·z + drive·c, threshold), from z = 0, out as ReLU layers.

soft(v, θ) = relu(v - θ) - relu(-v - θ), so an iteration is one layer that holds z as a ± pair.
It also hands on c, a linear image of the signal, as a ± pair, which is exact at every scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, Ints, frozen_array
from netwright.errors import InputError, UnreachableError
from netwright.network.network import Layer, Network
from netwright.unrolled.checks import matrix
from netwright.unrolled.long_network import LongNetwork

MAX_STEPS = 100_000
_MAX_STORED = 2**27  # weights and biases, without repeats: 1 GiB
_MAX_LISTED = 2**21  # weights, with repeats, that the usual evaluator is left to list one by one


class Iteration(NamedTuple):
    feedback: Floats  # (atoms, atoms)
    drive: Floats  # (atoms, carried)
    threshold: Floats  # (atoms,)


@dataclass(frozen=True)
class Dictionary:
    """A dictionary without its zero rows and columns, which need no units."""

    core: Floats
    rows: Ints
    atoms: Ints
    shape: tuple[int, int]

    @staticmethod
    def of(dictionary: ArrayLike) -> "Dictionary":
        whole = matrix(dictionary, "dictionary", "signal size, atoms")
        rows, atoms = np.flatnonzero(whole.any(axis=1)), np.flatnonzero(whole.any(axis=0))
        core = whole[np.ix_(rows, atoms)]
        if core.size and not 1e-280 < abs(core).max() < 1e280:
            raise InputError("dictionary's largest entry must be 1e-280 to 1e280; rescale it")
        return Dictionary(core, rows, atoms, (whole.shape[0], whole.shape[1]))

    def checked_steps(self, steps: object, *, tied: bool = True, alike: bool = False) -> int:
        """Refuse what will not fit. `tied` layers share weights, and `alike` ones biases too."""
        count = whole_number(steps, "steps", most=MAX_STEPS)
        width = 2 * len(self.atoms) + 2 * min(self.core.shape) * (count > 1)
        squares = min(count - 1, 2) if tied else count - 1
        stored = width * (sum(self.shape) + squares * width + (0 if alike else count))
        if count and stored > _MAX_STORED:
            raise UnreachableError(
                f"{count:,} steps on a dictionary of shape {self.shape} take "
                f"{stored / 2**27:.1f} GiB of weights, past the limit of 1; use fewer atoms"
                + " or steps"
                * (not alike)
            )
        return count

    def linear(self, gain: Floats | float) -> Network:
        """The network without hidden layers that multiplies the signal by `gain`."""
        weight = np.zeros(self.shape[::-1])
        weight[np.ix_(self.atoms, self.rows)] = gain
        return _network([Layer(weight, np.zeros(len(weight)), "identity")])

    def carry(self, gain: Floats) -> tuple[Floats, Floats]:
        """Split gain·x into drive·(reader·x), by way of the shorter of x and gain·x."""
        atoms, rows = gain.shape
        return (np.eye(rows), gain) if rows <= atoms else (gain, np.eye(atoms))

    def unroll(self, reader: Floats, iterations: Sequence[Iteration]) -> Network:
        """One hidden layer for each iteration, with c = reader·x.

        Neighbours that are the same object share a layer, and those with the same `feedback` and
        `drive` objects share its weight. The last layer carries nothing.
        """
        if not iterations:
            return self.linear(0.0)
        code, carried = 2 * len(self.atoms), 2 * len(reader)
        layers: list[Layer] = []
        for index, step in enumerate(iterations):
            before = iterations[index - 1]
            units = code + carried * (index < len(iterations) - 1)
            if index > 1 and step is before and units > code:
                layers.append(layers[-1])
                continue
            if index == 0:
                weight: Floats = np.zeros((code + carried, self.shape[0]))
                first = step.drive @ reader
                weight[:, self.rows] = np.vstack([first, -first, reader, -reader])
            elif (
                index == 1 or step.feedback is not before.feedback or step.drive is not before.drive
            ):
                sums = np.hstack([step.feedback, -step.feedback, step.drive, -step.drive])
                weight = frozen_array(
                    np.vstack([sums, -sums, np.eye(carried, code + carried, code)])
                )
            bias = np.concatenate([-step.threshold, -step.threshold, np.zeros(units - code)])
            if not np.isfinite(bias).all():
                raise InputError("the penalty overflows at this dictionary's scale; rescale both")
            layers.append(Layer(weight[:units], bias))
        last = np.zeros((self.shape[1], code))
        last[np.tile(self.atoms, 2), np.arange(code)] = np.repeat([1, -1], len(self.atoms))
        return _network([*layers, Layer(last, np.zeros(len(last)), "identity")])


def _network(layers: Sequence[Layer]) -> Network:
    names = tuple(f"z{k + 1}" for k in range(len(layers[-1].bias)))
    is_long = sum(layer.weight.size for layer in layers) > _MAX_LISTED
    return (LongNetwork if is_long else Network)(tuple(layers), outputs=names)
