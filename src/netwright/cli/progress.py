"""The name of the current step, on standard error if that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def steps() -> Iterator[Callable[[str], None]]:
    from tqdm import tqdm

    with tqdm(bar_format="{elapsed} {desc}", disable=None, leave=False) as bar:
        yield bar.set_description_str
