"""Safran and Shamir's experiment: how often does gradient descent miss a ReLU teacher?"""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from threading import Event

import numpy as np

from netwright.arguments import positive_number, whole_number
from netwright.errors import InputError
from netwright.landscape.teacher.result import OUTCOMES, STUCK, TeacherRuns
from netwright.network.runtime.slices import thread_limit
from netwright.parallel import Workers, completed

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
    progress: Callable[[str], None] | None = None,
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
    teacher = whole_number(teacher, "teacher", 1, MAX_UNITS)
    width = whole_number(width, "width", 1, MAX_UNITS)
    numbers, seed = _checked_runs(runs), whole_number(seed, "seed")
    step = positive_number(step, "step")
    max_steps = whole_number(max_steps, "max_steps", 0, 10**12)
    show = progress or (lambda _: None)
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
    show: Callable[[str], None],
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
    show: Callable[[str], None] = lambda _: None,
    threads: int = 1,
) -> _Endings:
    from netwright.landscape.teacher.batch import descend, start
    from netwright.landscape.teacher.lanes import LANES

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

    threads = min(threads, -(-count // LANES))
    pool = ThreadPoolExecutor(threads)
    try:
        pending = {pool.submit(work) for _ in range(threads)}
        while pending:
            done, stuck = (
                np.count_nonzero(losses >= 0),
                np.count_nonzero(stopped & (losses > STUCK)),
            )
            show(f"{done:,} of {count:,} runs, {stuck:,} stuck")
            finished, pending = wait(pending, 0.25, FIRST_EXCEPTION)
            for future in finished:
                future.result()
    finally:
        cancelled.set()
        pool.shutdown(wait=False)
    return stopped, losses, gradients, steps


def _checked_runs(runs: int | range) -> range:
    if not isinstance(runs, range):
        return range(whole_number(runs, "runs", 1, MAX_RUNS))
    if not runs or runs[MAX_RUNS:] or min(runs[0], runs[-1]) < 0:
        raise InputError(f"runs must hold 1 to {MAX_RUNS:,} numbers, none negative, not {runs}")
    return runs
