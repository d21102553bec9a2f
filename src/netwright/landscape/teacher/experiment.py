"""Safran and Shamir's experiment: how often does gradient descent miss a ReLU teacher?"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.network.layer import Layer
from netwright.network.network import Network
from netwright.parallel import Workers, completed, on_threads, thread_limit
from netwright.progress import Show, silent

STUCK = 1e-3  # a run that stops with a higher loss is stuck
LEVEL = 0.95
OUTCOMES = ("solved", "stuck", "unfinished", "diverged")


@dataclass(frozen=True, eq=False)
class TeacherRuns:
    """Runs of gradient descent against one teacher. The arrays have one entry for each of `runs`.

    Attributes
    ----------
    outcomes
        "solved" or "stuck" for a run that stopped with a loss up to 1e-3 or above it,
        "unfinished" for one still going at `max_steps`, and "diverged" for one whose loss
        passed 1e30.
    losses, gradients
        The last loss and the longest gradient of a unit; infinite where the run diverged.
    steps
        How many steps each run took.
    """

    teacher: int
    width: int
    runs: range
    seed: int
    step: float
    max_steps: int
    outcomes: NDArray[Any]
    losses: Floats
    gradients: Floats
    steps: Ints

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.counts.items())
        return f"<TeacherRuns teacher {self.teacher}, width {self.width}: {counts}>"

    @property
    def counts(self) -> dict[str, int]:
        """The number of runs with each outcome."""
        return {name: int(np.count_nonzero(self.outcomes == name)) for name in OUTCOMES}

    @property
    def stuck_share(self) -> float:
        """The stuck runs, as a fraction of all."""
        return self.counts["stuck"] / len(self.runs)

    @property
    def stuck_interval(self) -> tuple[float, float]:
        """The exact (Clopper–Pearson) 95% interval for the chance of getting stuck.

        Unfinished and diverged runs decide nothing, so the upper end counts them as stuck.
        """
        from scipy.special import betaincinv

        counts, runs, tail = self.counts, len(self.runs), (1 - LEVEL) / 2
        least, most = counts["stuck"], runs - counts["solved"]
        return (
            float(betaincinv(least, runs - least + 1, tail)) if least else 0.0,
            float(betaincinv(most + 1, runs - most, 1 - tail)) if most < runs else 1.0,
        )

    @property
    def best_loss(self) -> float | None:
        """The lowest loss that a run ended with; None if all diverged."""
        return lowest if (lowest := float(self.losses.min())) < np.inf else None

    @property
    def above_best_share(self) -> float:
        """The fraction of runs that are stuck more than 1e-3 above `best_loss`.

        This is the telling share for a student too narrow to match the teacher.
        """
        is_above = self.losses > self.losses.min() + STUCK
        return float(np.mean(is_above & (self.outcomes == "stuck")))

    def student(self, run: int) -> Network:
        """The network that run number `run` ended with, found by repeating the run."""
        from netwright.landscape.teacher.kernel import descend, start

        if (run := whole_number(run, "`run`")) not in self.runs:
            raise InputError(f"`run` must be in {self.runs}, not {run}")
        if self.outcomes[self.runs.index(run)] == "diverged":
            raise InputError(f"run {run} diverged, so it has no network; use a smaller `step`")
        first = iter([(run, start(self.teacher, self.width, self.seed, run))])
        (ending,) = descend(first, self.teacher, self.width, self.step, self.max_steps)
        hidden = Layer(ending.weights, np.zeros(self.width))
        return Network((hidden, Layer(np.ones((1, self.width)), np.zeros(1), "identity")))


MAX_UNITS = 1000
MAX_RUNS = 10_000_000
_TASK_RUNS, _MAX_TASKS = 32, 2_000

_Endings = tuple[np.ndarray, ...]  # by run: whether it stopped, its loss, its gradient, its steps


def teacher_student(
    teacher: int,
    width: int,
    runs: int | range,
    *,
    seed: int = 0,
    step: float = 0.1,
    max_steps: int = 1_000_000,
    executor: Workers = None,
    progress: Show | None = None,
) -> TeacherRuns:
    """Train Σᵢ (wᵢ·x)₊ with `width` units towards Σⱼ (xⱼ)₊, where x has `teacher` entries.

    The loss is half the mean squared error over standard Gaussian x, in closed form. Weights
    start N(0, 1/teacher). A run stops when every unit's gradient is shorter than 1e-7 or the loss
    is below 1e-6, and is stuck if its loss is then above 1e-3.

    `runs` is a count, or a range of run numbers. A run depends on `seed` and its number alone,
    so ranges computed apart give the same bits as one call, with any number of threads. They are
    shared out on `executor`, a `concurrent.futures.Executor` or a Dask client, if one is given.

    References
    ----------
    Safran and Shamir (2018), Spurious local minima are common in two-layer ReLU neural networks.
    """
    teacher = whole_number(teacher, "`teacher`", 1, MAX_UNITS)
    width = whole_number(width, "`width`", 1, MAX_UNITS)
    numbers, seed = _checked_runs(runs), whole_number(seed, "`seed`")
    step = positive_number(step, "`step`")
    max_steps = whole_number(max_steps, "`max_steps`", 0, 10**12)
    show = progress or silent
    walk = partial(_walk, teacher, width, seed, step, max_steps)
    if executor is None:
        stopped, losses, gradients, steps = walk(numbers, show, thread_limit())
    else:
        stopped, losses, gradients, steps = _shared_out(walk, numbers, executor, show)
    kinds = np.where(stopped, losses > STUCK, 2 + np.isinf(losses))
    arrays = np.array(OUTCOMES)[kinds], losses, gradients, steps
    for array in arrays:
        array.flags.writeable = False
    return TeacherRuns(teacher, width, numbers, seed, step, max_steps, *arrays)


def _shared_out(
    walk: Callable[[range], _Endings],
    numbers: range,
    executor: Workers,
    show: Show,
) -> _Endings:
    size = max(_TASK_RUNS, -(-len(numbers) // _MAX_TASKS))
    tasks = [numbers[first : first + size] for first in range(0, len(numbers), size)]
    parts = {}
    with closing(completed(walk, tasks, executor)) as outcomes:
        for place, endings in outcomes:
            parts[place] = endings
            show(f"{min(len(parts) * size, len(numbers)):,} of {len(numbers):,} runs")
    return tuple(map(np.concatenate, zip(*(parts[k] for k in sorted(parts)), strict=True)))


def _walk(
    teacher: int,
    width: int,
    seed: int,
    step: float,
    max_steps: int,
    numbers: range,
    show: Show = silent,
    threads: int = 1,
) -> _Endings:
    from netwright.jit.simd import LANES
    from netwright.landscape.teacher.kernel import descend, start

    show("compiling")  # in this thread, where Ctrl-C can end it
    next(descend(iter([(0, np.ones((1, 1)))]), 1, 1, step, 0))

    count = len(numbers)
    losses, gradients = np.full((2, count), np.nan)
    steps, stopped = np.zeros(count, np.int64), np.zeros(count, bool)
    waiting, cancelled = iter(numbers), Event()

    def work() -> None:
        starts = ((run, start(teacher, width, seed, run)) for run in waiting)
        for ending in descend(starts, teacher, width, step, max_steps, cancelled.is_set):
            at = numbers.index(ending.run)
            steps[at], stopped[at] = ending.steps, ending.has_stopped
            gradients[at], losses[at] = ending.gradient, ending.loss

    def show_counts() -> None:
        done, stuck = np.count_nonzero(losses >= 0), np.count_nonzero(stopped & (losses > STUCK))
        show(f"{done:,} of {count:,} runs, {stuck:,} stuck")

    on_threads([work] * min(threads, -(-count // LANES)), stop=cancelled.set, watch=show_counts)
    return stopped, losses, gradients, steps


def _checked_runs(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(whole_number(runs, "`runs`", 1, MAX_RUNS))
    if not runs or runs[MAX_RUNS:] or min(runs[0], runs[-1]) < 0:
        raise InputError(f"`runs` must hold 1 to {MAX_RUNS:,} numbers, none negative, not {runs}")
    return runs
