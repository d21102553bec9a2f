"""Branch and bound over a box, on every core, against the clock."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.network.runtime.slices import thread_limit
from netwright.rigor.interval import Interval
from netwright.verify.box.branching import POINT, SEEN, SETTLED, VISITED, explore
from netwright.verify.box.cells import BOUND, MAX_CORNERS, whole
from netwright.verify.box.relaxation import Work, new_work
from netwright.verify.box.sharpening import Backward, new_backward
from netwright.verify.box.tape import Tape
from netwright.verify.outcome import Bracket

_ROUND_SECONDS = 0.15
_POOL_FLOATS = 200_000  # cells are taken worst first until the pool is this large
_MAX_DEPTH = 200


class Search:
    """Brackets the maximum of a tape's quantity on `box`, whose ranges `varying` are its inputs.

    `run` can be called again, with more time or a higher goal.
    """

    def __init__(self, tape: Tape, box: Interval, varying: Ints) -> None:
        self._tape, self._whole, self._varying, self._box = tape, box, varying, box[varying]
        self._sizes = self._box.hi / 2 - self._box.lo / 2
        self._pool = whole(self._box)[None]
        works = [new_work(tape, MAX_CORNERS) for _ in range(thread_limit())]
        self._works = [(work, new_backward(tape, work)) for work in works]
        self._settled, self._steps = -np.inf, 2.0
        self.visited = 0

    def warm_up(self) -> None:
        """Have Numba compile or load the kernel, which `run` would otherwise do on the clock."""
        self._explore(self._works[0], self._pool, 0.0, 0)

    def run(self, goal: float, deadline: float, most: float = np.inf) -> Bracket:
        """Search until the maximum is proved ≤ `goal` or seen above it, or `most` cells are met."""
        seen, point = -np.inf, self._box.middle
        with ThreadPoolExecutor(len(self._works)) as threads:
            while len(self._pool) and seen <= goal:
                began, before = time.monotonic(), self.visited
                chosen, budget = self._take()
                shares = [chosen[k :: len(self._works)].copy() for k in range(len(self._works))]
                jobs = [
                    threads.submit(self._explore, work, share, goal, budget)
                    for work, share in zip(self._works, shares, strict=True)
                    if len(share)
                ]
                for left, report in (job.result() for job in jobs):
                    self._pool = np.vstack([self._pool, left])
                    self._settled = max(self._settled, report[SETTLED])
                    self.visited += int(report[VISITED])
                    if report[SEEN] > seen:
                        seen, point = report[SEEN], report[POINT:]
                now = time.monotonic()
                if now >= deadline or self.visited >= most:
                    break
                rate = (self.visited - before) / max(now - began, 1e-4)
                self._steps = max(min(rate * _ROUND_SECONDS, 4 * self._steps), 2.0)
        upper = self._pool[:, BOUND].max(initial=self._settled)
        full = self._whole.middle.copy()
        full[self._varying] = np.clip(point, self._box.lo, self._box.hi)
        return Bracket(float(seen), float(upper), full)

    def _take(self) -> tuple[Floats, int]:
        """The cells with the worst bounds, and the steps that each may take."""
        pool, threads = self._pool, len(self._works)
        crowding = pool.size / _POOL_FLOATS
        budget = 1 if crowding < 1 else int(2 ** min(6 + 2 * crowding, 40))
        count = min(len(pool), max(threads, int(self._steps / budget)))
        order = np.argsort(-pool[:, BOUND], kind="stable")
        self._pool = pool[order[count:]]
        return pool[order[:count]], min(budget, int(self._steps / count) + 1)

    def _explore(
        self, work: tuple[Work, Backward | None], cells: Floats, goal: float, budget: int
    ) -> tuple[Floats, Floats]:
        columns = cells.shape[1]
        stack = np.empty((len(cells) * min(budget + 2, _MAX_DEPTH), columns))
        report = np.concatenate([[0.0, self._settled, -np.inf], self._box.middle])
        scratch = np.empty((2, columns))
        left = explore(self._tape, *work, cells, self._sizes, goal, budget, stack, scratch, report)
        return stack[:left], report
