"""`netwright.export`: a network as a file for another tool, chosen by the file's extension."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from netwright.errors import InputError
from netwright.network.network import Network, check_network

if TYPE_CHECKING:
    from netwright.optimize.milp.encoding import Encoding
    from netwright.optimize.milp.files import Written

_MILP_OPTIONS = ("objective", "of", "domain", "encoding")
_OPTIONS = {
    ".mps": _MILP_OPTIONS,
    ".lp": _MILP_OPTIONS,
    ".c": ("name",),
    ".pt2": (),
    ".csv": ("domain",),
}


def export(
    network: Network,
    path: str | os.PathLike[str],
    *,
    objective: Literal["min", "max"] | None = None,
    of: str | None = None,
    domain: Mapping[Any, Any] | None = None,
    encoding: "Encoding | None" = None,
    name: str | None = None,
) -> None:
    """Write a network as a MILP (.mps, .lp), C99 (.c), PyTorch (.pt2) or breakpoints (.csv).

    Parameters
    ----------
    objective, of
        For a MILP: "min" or "max", and with several outputs which one, such as "output2".
        Without an objective the file holds the constraints alone.
    domain
        For a MILP or breakpoints: each input's (lo, hi). It defaults to the certificate's box.
    encoding
        For a MILP: "big-m" or "log". By default a shallow network of one input gets "log".
    name
        For C: the prefix of every name in the file. The function is `NAME_eval`.

    Warns
    -----
    UserWarning
        If a MILP's error bound is below a solver's tolerance, or does not hold on `domain`, or
        `encoding` had to be changed, or the file serves for its optimum alone.

    Raises
    ------
    UnreachableError
        If a solver could not resolve the network on that box.
    """
    written = write(
        network, path, objective=objective, of=of, domain=domain, encoding=encoding, name=name
    )
    if written is not None and not isinstance(written, str):
        written.encoded.warn()


def format_of(path: str | os.PathLike[str]) -> str:
    """The extension, in lower case."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the name of a file, not {type(path).__name__}")
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in _OPTIONS:
        raise InputError(
            f"cannot tell what to write from the name {os.fspath(path)!r}; "
            "end it in .mps, .lp, .c, .pt2 or .csv"
        )
    return suffix


def write(network: Network, path: str | os.PathLike[str], **options: Any) -> "Written | str | None":
    """`export`, giving a MILP's description in place of its warnings, or a C function's name."""
    check_network(network)
    suffix = format_of(path)
    options = {key: value for key, value in options.items() if value is not None}
    for key in options:
        if key not in _OPTIONS[suffix]:
            option = "a box (--on)" if key == "domain" else f"--{key}"
            formats = ", ".join(each for each, keys in _OPTIONS.items() if key in keys)
            raise InputError(f"{option} is for {formats} files, not {suffix}; leave it out")
    match suffix:
        case ".c":
            from netwright.formats.c_source import write_c

            return write_c(network, path, **options)
        case ".pt2":
            from netwright.formats.torch_files import write_torch

            write_torch(network, path)
        case ".csv":
            from netwright.optimize.breakpoints import write_breakpoints

            write_breakpoints(network, path, **options)
        case _:
            from netwright.optimize.milp.files import write_milp

            return write_milp(network, path, suffix, **options)
    return None
