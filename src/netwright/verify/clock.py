"""A timeout, and how several checks share it."""

import math
import numbers
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from netwright.errors import InputError
from netwright.verify.outcome import Verdict


class Clock:
    """All must end by `deadline`, and the running check by `turn`, in `time.monotonic()`."""

    def __init__(self, timeout: float) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout > 0:
            raise InputError(
                f"the timeout must be a positive number of seconds, not {timeout!r:.40}"
            )
        self.deadline: float = time.monotonic() + float(min(timeout, 2**40))
        self.turn: float = self.deadline

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self.deadline

    def after(self, share: float) -> float:
        """The moment when that share of the rest of the turn will have passed."""
        now = time.monotonic()
        return now + share * (self.turn - now)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """For Numba's compilation, which is not on the clock."""
        began = time.monotonic()
        yield
        spent = time.monotonic() - began
        self.deadline, self.turn = self.deadline + spent, self.turn + spent

    def share(self, checks: Sequence["Check"]) -> None:
        """Run checks in turn until one is refuted. Those cut short get what the others leave."""
        while checks:
            late = []
            for done, check in enumerate(checks):
                now = time.monotonic()
                self.turn = now + (self.deadline - now) / math.sqrt(len(checks) - done)
                check.run()
                if check.verdict == Verdict.REFUTED or self.is_over:
                    return
                if check.verdict == Verdict.UNDECIDED and time.monotonic() >= self.turn:
                    late.append(check)
            checks = late


class Check(Protocol):
    @property
    def verdict(self) -> Verdict: ...

    def run(self) -> None:
        """Work until the verdict is known or the turn ends."""
