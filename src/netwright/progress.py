"""The line that a long job shows on a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

_REDRAW = 0.25  # seconds


@contextmanager
def steps(delay: float = 0.0) -> Iterator[Callable[[str], None]]:
    """Show the name of the current step, on standard error if that is a terminal.

    With a `delay`, nothing shows for that many seconds. The line is then redrawn by the clock, so
    steps may be many, and a long one still shows.
    """
    from tqdm import tqdm

    def redraw() -> None:
        while not is_done.wait(_REDRAW):
            bar.update(0)

    line = "{elapsed} {desc}"
    with tqdm(bar_format=line, disable=None, leave=False, delay=delay, miniters=0) as bar:
        is_done, clock = threading.Event(), threading.Thread(target=redraw, daemon=True)
        if delay and not bar.disable:
            clock.start()
        try:
            yield partial(bar.set_description_str, refresh=not delay)
        finally:
            is_done.set()
            if clock.is_alive():
                clock.join()
