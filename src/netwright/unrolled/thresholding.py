"""Iterative soft thresholding as a ReLU network (Venturi 2021, section 5.4).

The iterations are z ← soft(feedback·z + drive·c, threshold), from z = 0. Since
soft(v, θ) = relu(v - θ) - relu(-v - θ), each is one layer that holds z as a ± pair. It also hands
on c, a linear image of the signal, as a ± pair, which is exact at every scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, Ints, finite_array, finite_matrix, frozen_array
from netwright.errors import InputError, UnreachableError
from netwright.network.layer import forward
from netwright.network.network import Layer, Network


def ista(dictionary: ArrayLike, penalty: ArrayLike, steps: int) -> Network:
    """The ReLU network from x to the code z after `steps` iterations of ISTA.

    The iterations minimise ½‖x - Az‖² + penalty·‖z‖₁ from z = 0 with the step 1/‖A‖₂², where A
    is `dictionary`, of shape (signal size, atoms). `penalty` is one number, or one for each step.
    The network equals them for every x, up to rounding relative to the size of x.

    It has one hidden layer for each step, of 2·atoms + 2·min(signal size, atoms) units, and the
    last has 2·atoms. Without a penalty the iterations are linear, and it has no hidden layer.

    Raises
    ------
    InputError
        If an argument has the wrong shape, is not finite or is negative.
    UnreachableError
        If the weights would take more than 1 GiB.
    """
    atoms = Dictionary.of(dictionary)
    given = finite_array(penalty, "penalty")
    steps = atoms.checked_steps(steps, alike=not given.ndim)
    if not given.ndim:
        positive_number(np.asarray(penalty).item(), "`penalty`", or_zero=True)
    elif given.shape != (steps,) or (given < 0).any():
        found = f"shape {given.shape}" if given.shape != (steps,) else given.min()
        raise InputError(
            f"`penalty` must be 0 or more, once or for each of {steps} steps, not {found}"
        )
    if not steps or not atoms.core.size:
        return atoms.linear(0.0)
    if not given.any():
        return atoms.linear(_landweber(atoms.core, steps))

    norm = np.linalg.norm(atoms.core, 2)
    unit = atoms.core / norm
    reader, drive = atoms.carry(unit.T / norm)
    feedback = np.eye(len(drive)) - unit.T @ unit
    with np.errstate(over="ignore"):
        thresholds = np.atleast_1d(given) / norm / norm
    iterations = [Iteration(feedback, drive, np.full(len(drive), each)) for each in thresholds]
    return atoms.unroll(reader, iterations if given.ndim else iterations * steps)


def _landweber(dictionary: Floats, steps: int) -> Floats:
    """The matrix of `steps` plain gradient steps, summed along each singular direction."""
    left, values, right = np.linalg.svd(dictionary, full_matrices=False)
    ratios = values / values[0]
    with np.errstate(divide="ignore"):
        reached = -np.expm1(steps * np.log1p(-(ratios**2)))
    gains = np.divide(reached, ratios, out=np.zeros_like(ratios), where=ratios > 0) / values[0]
    product: Floats = (right.T * gains) @ left.T
    return product


# The layout of iterations as layers, which `homotopy` and `lista` share.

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
        whole = finite_matrix(dictionary, "dictionary", "signal size, atoms")
        rows, atoms = np.flatnonzero(whole.any(axis=1)), np.flatnonzero(whole.any(axis=0))
        core = whole[np.ix_(rows, atoms)]
        if core.size and not 1e-280 < abs(core).max() < 1e280:
            raise InputError(
                "the largest entry of `dictionary` must be 1e-280 to 1e280; rescale it"
            )
        return Dictionary(core, rows, atoms, (whole.shape[0], whole.shape[1]))

    def checked_steps(self, steps: object, *, tied: bool = True, alike: bool = False) -> int:
        """Refuse what will not fit. `tied` layers share weights, and `alike` ones biases too."""
        count = whole_number(steps, "`steps`", most=MAX_STEPS)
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


# A network of many dense layers, most of them repeats, which is too large to list by weight.

_BLOCK = 256  # points that pass through the layers together


class LongNetwork(Network):
    """Runs its layers as matrix products, so that a repeated layer takes no more memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        make, _ = super().__reduce__()
        return _restored, (make.keywords,)

    def _evaluator(self, points: NDArray[Any]) -> Floats:  # type: ignore[override]
        values = np.empty((len(points), len(self.outputs)), self.dtype)
        for start in range(0, len(points), _BLOCK):
            with np.errstate(over="ignore"):
                block = points[start : start + _BLOCK].astype(self.dtype)
            values[start : start + _BLOCK] = forward(self.layers, block)
        return values


def _restored(fields: dict[str, Any]) -> Network:
    return LongNetwork(**fields)
