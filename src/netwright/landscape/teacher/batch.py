"""Keep the kernel's lanes full: a run that stops hands its lane to the next."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from netwright.arrays import Floats
from netwright.landscape.teacher.kernel import BLOCK, DIVERGED, FLAT, SOLVED, advance
from netwright.landscape.teacher.lanes import LANES
from netwright.network.runtime.slices import aligned_zeros

_WORK = 5e7  # multiplications in one call of the kernel, which Ctrl-C has to wait for


@dataclass(frozen=True)
class Ending:
    """Where a run ended. `has_stopped` says whether it met a stopping rule."""

    run: int
    weights: Floats
    loss: float
    gradient: float
    steps: int
    has_stopped: bool


def start(teacher: int, width: int, seed: int, run: int) -> Floats:
    """The first weights of a run, of shape (width, teacher), each N(0, 1/teacher)."""
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run,)))
    return np.asarray(random.standard_normal((width, teacher)) / np.sqrt(teacher))


def descend(
    starts: Iterator[tuple[int, Floats]],
    teacher: int,
    width: int,
    step: float,
    max_steps: int,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Iterator[Ending]:
    """Run gradient descent from each numbered start; the endings come in no particular order."""
    rows, columns = (-(-size // BLOCK) * BLOCK for size in (width, teacher))
    weights, state = _zeros(rows, columns), _zeros(3)
    arrays = (weights, _zeros(rows, columns), _zeros(rows, rows), _zeros(rows, columns + 3), state)
    stride = max(int(_WORK / (rows * (rows + columns) * (columns + 30))), 1)
    runs: dict[int, int] = {}  # by lane
    steps = [0] * LANES
    while not is_cancelled():
        for lane in range(LANES):
            if lane not in runs and (following := next(starts, None)):
                runs[lane], weights[:width, :teacher, lane] = following
                steps[lane], state[0, lane] = 0, step
        if not runs:
            return
        most = min(stride, *(max_steps - steps[lane] for lane in runs))
        taken = advance(*arrays, width, teacher, most)
        for lane in list(runs):
            steps[lane] += taken
            loss, gradient = state[1:, lane].tolist()
            has_stopped = loss < SOLVED or gradient < FLAT
            has_diverged = not loss <= DIVERGED
            if has_stopped or has_diverged or steps[lane] == max_steps:
                final = weights[:width, :teacher, lane].copy()
                weights[..., lane] = state[0, lane] = 0
                if has_diverged:
                    loss, gradient, has_stopped = np.inf, np.inf, False
                yield Ending(
                    runs.pop(lane), final, max(loss, 0), gradient, steps[lane], has_stopped
                )


def _zeros(*shape: int) -> Floats:
    return aligned_zeros(prod(shape) * LANES, np.dtype(np.float64)).reshape(*shape, LANES)
