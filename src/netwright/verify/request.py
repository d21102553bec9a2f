"""What a verification is given, and the checks on it: a network, a box, a seed and a timeout."""

import math
import numbers
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from netwright.arguments import whole_number
from netwright.errors import InputError, listed
from netwright.formats.tables.names import counts_from_zero, misplaced, note_pairing
from netwright.formula.box import Box, make_box
from netwright.network.activations import Hinge, Step
from netwright.network.network import Network, check_network
from netwright.verify.outcome import Verdict

_LAST_STEPS = 3  # judging the last point and evaluating take about so many times the setting up
_GRACE = 2.0  # seconds that the evaluation after a proof may take, however late that came


def has_steps(network: Network) -> bool:
    return any(layer.of_kind(Step).any() for layer in network.layers)


def chosen_outputs(network: Network, output: int | None) -> list[int]:
    """The output that is numbered, or else all of them."""
    count = len(network.outputs)
    if output is None:
        return list(range(count))
    if not isinstance(output, numbers.Integral) or not 0 <= output < count:
        raise InputError(f"there is no output {output!r:.40}; they run from 0 to {count - 1}")
    return [int(output)]


def check_request(network: Network, seed: int) -> None:
    """The searches and their witnesses take the network to be continuous."""
    check_network(network)
    whole_number(seed, "the seed")
    if has_steps(network):
        raise InputError(
            "the network has step units, and only continuous networks can be verified; "
            "inspect proves bounds on its units and outputs"
        )


def is_smooth(network: Network) -> bool:
    """Whether any unit is not a hinge, so that the network has no linear pieces."""
    return not all(layer.of_kind(Hinge).all() for layer in network.layers)


def box_for(network: Network, domain: Mapping[Any, Any]) -> Box:
    """The checked ranges in the order of the network's inputs, under the user's names.

    They go by name if the names are the network's own, in any order. If none is, they go by
    position and the pairing is logged. Names that match in part, or that suggest another order,
    are refused.
    """
    count = len(network.inputs)
    if isinstance(domain, Mapping) and len(domain) != count:
        raise InputError(
            f"the network has {count:,} input{'s' * (count != 1)} ({listed(network.inputs)}) "
            f"but got {len(domain):,} range{'s' * (len(domain) != 1)}; "
            "give one range for each input with `domain`, in order"
        )
    box = make_box(domain)
    given, own = list(box), network.inputs
    if set(given) == set(own):
        return {name: box[name] for name in own}
    remedy = f"give the ranges the network's own names, {listed(own)}"
    if set(given) & set(own) and not counts_from_zero(given, own):
        unknown = [name for name in given if name not in own]
        raise InputError(
            f"the ranges name some inputs of the network, but it has no input {listed(unknown)}; "
            f"{remedy}"
        )
    if cause := misplaced(given, own):
        raise InputError(f"ranges with other names go by position, but {cause}; {remedy}")
    note_pairing("ranges", given, own)
    return box


class Check(Protocol):
    @property
    def verdict(self) -> Verdict: ...

    def run(self) -> None:
        """Work until the verdict is known or the turn ends."""


class Clock:
    """A timeout that several checks share.

    All must end by `deadline`, and the running check by `turn`, in `time.monotonic()`.
    """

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

    @contextmanager
    def keeping_time(self, began: float) -> Iterator[None]:
        """Keep back time for the search of evaluation, but at most a quarter of what is left.

        The setting up, which `began` then and has just ended, tells how much it needs.
        """
        now = time.monotonic()
        kept = min(_LAST_STEPS * (now - began), max(self.deadline - now, 0.0) / 4)
        self.deadline -= kept
        yield
        self.deadline += kept

    def end_of_evaluation(self, is_proved: bool) -> float:
        """When the search of evaluation must end, if it starts now. No proof goes without one."""
        return max(self.deadline, time.monotonic() + _GRACE) if is_proved else self.deadline

    def share(self, checks: Sequence[Check]) -> None:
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
