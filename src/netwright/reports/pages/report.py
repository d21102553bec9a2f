"""`netwright.report`: find out what the source is, and write its page."""

import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from netwright import rom
from netwright.errors import InputError
from netwright.formats.atomic import check_writable, sparing, write_atomically
from netwright.formats.files import load
from netwright.network.network import Network
from netwright.progress import silent
from netwright.reports.pages.model import model_page
from netwright.reports.pages.network import network_page
from netwright.reports.pages.rendering import house_style
from netwright.rom.archive import is_model_file


def report(
    source: str | os.PathLike[str] | object,
    path: str | os.PathLike[str],
    *,
    domain: Mapping[Any, Any] | None = None,
    timeout: float = 20.0,
    progress: Callable[[str], None] = silent,
) -> None:
    """Write one HTML page, which works offline, about a network or a reduced model.

    The page checks the proof in a certificate, if there is one, and samples the error.
    If writing fails, `path` is left as it was.

    Parameters
    ----------
    source
        A `Network`, a model from `rom.fit` or `rom.build`, or whatever `load` or `rom.load` reads.
    domain
        Each input's (lo, hi), to draw a network that has no certificate. By default (-1, 1).
    timeout
        Seconds for building what the source is compared with: a network's frontier, or coarser
        models of an equation. The page shows what was finished, and 0 builds nothing.
    progress
        Called with a few words before each slow step.

    Raises
    ------
    InputError
        If the source cannot be read, or the page cannot be written.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"report takes a source and then a path, not {type(path).__name__}")
    if Path(path).suffix.lower() not in (".html", ".htm", ""):
        raise InputError(f"cannot write {path}: a report is a web page; end its name in .html")
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout >= 0:
        raise InputError(f"the timeout must be 0 or more seconds, not {timeout!r:.40}")
    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    with sparing([file] if file else []):
        subject = source if file is None else rom.load(file) if is_model_file(file) else load(file)
        check_writable(path)
    name, seconds = file and Path(file).name, float(min(timeout, 1e6))
    with house_style():
        if isinstance(subject, rom.FittedModel | rom.EquationModel):
            if domain is not None:
                raise InputError("a reduced model is drawn on its own ranges; leave out `domain`")
            page = model_page(subject, name, seconds, progress)
        elif isinstance(subject, rom.ReducedNetwork):
            raise InputError("a ReducedNetwork has no page; report one member, reduced.at(params)")
        else:
            network = subject if isinstance(subject, Network) else load(subject)
            page = network_page(network, name, domain, seconds, progress)
    write_atomically(path, [page.encode()])
