"""The loop of `minimize` and `solve`: searches take turns until their gaps close or time is up."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from netwright.progress import Show, shown
from netwright.verify.request import Clock

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@dataclass(frozen=True, kw_only=True)
class Bracket:
    """An optimum lies between `lower` and `upper`. One is a point's value, the other a bound."""

    lower: float
    upper: float
    rests_on_solver: bool
    converged: bool


class Search(Protocol):
    """Narrows a bracket on a minimum."""

    @property
    def is_closed(self) -> bool: ...

    def advance(self, deadline: float) -> bool:
        """Bound, polish the bound's point, and refine. False if another turn would do no good."""


def close(
    searches: Sequence[Search], clock: Clock, progress: Show | bool | None, words: Callable[[], str]
) -> bool:
    """Share the time among the open searches, turn by turn. False if one of them is stuck.

    `progress` is told the `words` after each round. If it is True, a terminal is.
    """
    with shown(progress) as show:
        while not clock.is_over and (left := [each for each in searches if not each.is_closed]):
            for done, search in enumerate(left):
                deadline = clock.after(1 / (len(left) - done))
                is_stuck = not search.advance(deadline) and time.monotonic() < deadline
                if is_stuck and not search.is_closed:
                    return False
            show(words())
    return True


class _OutOfTime(Exception):
    pass


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Leave the block at the first `check_time` after the deadline."""
    token = _deadline.set(deadline)
    try:
        with suppress(_OutOfTime):
            yield
    finally:
        _deadline.reset(token)


def check_time() -> None:
    """For loops whose length grows with a model. Outside `until` it does nothing."""
    if time.monotonic() > _deadline.get():
        raise _OutOfTime
