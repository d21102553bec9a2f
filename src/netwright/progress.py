"""The line that a long job shows on a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeAlias

from netwright.errors import InputError

Show: TypeAlias = Callable[[str], None]  # is told the name of each step

_DELAY, _REDRAW = 2.0, 0.25  # seconds


def silent(step: str) -> None:
    """Show nothing."""


def shown(progress: Show | bool | None) -> AbstractContextManager[Show]:
    """What a user's `progress` asks for: a function is told the steps, and True shows them."""
    if callable(progress):
        return nullcontext(progress)
    if progress is None or progress is False:
        return nullcontext(silent)
    if progress is not True:
        raise InputError(f"`progress` must be a function, True or False, not {progress!r:.40}")
    return steps()


@contextmanager
def steps(delay: float | None = None) -> Iterator[Show]:
    """Show the name of the current step, on standard error if that is a terminal.

    Nothing shows for the first two seconds, or for `delay`. The line is then redrawn by the clock,
    so steps may be many, and a long one still shows.
    """
    from tqdm import tqdm

    def redraw() -> None:
        while not is_done.wait(_REDRAW):
            bar.update(0)

    line, delay = "{elapsed} {desc}", _DELAY if delay is None else delay
    with tqdm(bar_format=line, disable=None, leave=False, delay=delay, miniters=0) as bar:
        is_done, clock = threading.Event(), threading.Thread(target=redraw, daemon=True)
        if not bar.disable:
            clock.start()
        try:
            yield partial(bar.set_description_str, refresh=False)
        finally:
            is_done.set()
            if clock.is_alive():
                clock.join()
