"""`netwright.export`: a network as a file for another tool, chosen by the file's extension."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from netwright.errors import InputError
from netwright.network.network import Network, check_network

if TYPE_CHECKING:
    from netwright.optimize.milp.encoding import Encoding

_Path: TypeAlias = str | os.PathLike[str]


class Exported(Protocol):
    """What a writer says about its file."""

    @property
    def facts(self) -> Mapping[str, Any]:
        """What it holds, in values that JSON takes."""

    @property
    def cautions(self) -> tuple[str, ...]:
        """What its user should be warned of."""


@dataclass(frozen=True)
class Format:
    """One kind of file: its suffix, the options of `export` that it takes, and its writer.

    The writer takes the network, the path and those options. It writes all of the file or nothing,
    and imports what it needs when it is called.
    """

    suffix: str
    options: tuple[str, ...]
    writer: Callable[..., Exported]
    takes_softmax: bool = False


@dataclass(frozen=True)
class _Plain:
    facts: Mapping[str, Any] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()


def _milp(network: Network, path: _Path, **options: Any) -> Exported:
    from netwright.optimize.milp.files import write_milp

    return write_milp(network, path, **options)


def _c(network: Network, path: _Path, **options: Any) -> Exported:
    from netwright.optimize.firmware.files import write_c

    return write_c(network, path, **options)


def _torch(network: Network, path: _Path) -> Exported:
    from netwright.formats.torch_files import write_torch

    write_torch(network, path)
    return _Plain()


def _breakpoints(network: Network, path: _Path, domain: Any = None) -> Exported:
    from netwright.optimize.breakpoints import write_breakpoints

    write_breakpoints(network, path, domain)
    return _Plain()


_MILP_OPTIONS = ("objective", "of", "domain", "encoding")
_ROWS = (
    Format(".mps", _MILP_OPTIONS, partial(_milp, suffix=".mps")),
    Format(".lp", _MILP_OPTIONS, partial(_milp, suffix=".lp")),
    Format(".c", ("name", "fixed_point", "domain"), _c),
    Format(".pt2", (), _torch, takes_softmax=True),
    Format(".csv", ("domain",), _breakpoints),
)
FORMATS: Mapping[str, Format] = MappingProxyType({row.suffix: row for row in _ROWS})


def export(
    network: Network,
    path: str | os.PathLike[str],
    *,
    objective: Literal["min", "max"] | None = None,
    of: str | None = None,
    domain: Mapping[Any, Any] | None = None,
    encoding: "Encoding | None" = None,
    name: str | None = None,
    fixed_point: int | None = None,
) -> Mapping[str, Any]:
    """Write a network as a MILP (.mps, .lp), C99 (.c), PyTorch (.pt2) or breakpoints (.csv).

    Parameters
    ----------
    objective, of
        For a MILP: "min" or "max", and with several outputs which one, such as "output2".
        An output too small for a solver takes a power of ten, as in "1e8*output"; its variable is
        then `output_times_1e8`.
        Without an objective the file holds the constraints alone.
    domain
        For a MILP, breakpoints or fixed point: each input's (lo, hi). It defaults to the
        certificate's box.
        A MILP also has the certificate's conditions, and is refused if one of them is not linear.
    encoding
        For a MILP: "big-m" or "log". By default a shallow network of one input gets "log".
    name
        For C: the prefix of every name in the file. The function is `NAME_eval`.
    fixed_point
        For C, and a network of one input: use 32-bit integers alone, with each output scaled by
        2^`fixed_point`. The input is a whole number, and is clamped to the box.

    Returns
    -------
    Mapping
        What `netwright export --json` says of a MILP or of C, such as the file's own "error_bound".

    Warns
    -----
    UserWarning
        If a MILP's error bound is below a solver's tolerance, or does not hold on `domain`, or
        `encoding` had to be changed. Also if `NAME_in_box` cannot test one of the conditions.

    Raises
    ------
    UnreachableError
        If a solver could not resolve the network on that box, or an output in fixed point does not
        fit in 32 bits.
    """
    milp = {"objective": objective, "of": of, "encoding": encoding}
    written = write(network, path, domain=domain, name=name, fixed_point=fixed_point, **milp)
    for caution in written.cautions:
        warnings.warn(caution, stacklevel=2)
    return written.facts


def format_of(path: _Path) -> Format:
    """The row for the path's extension, in any letter case."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the name of a file, not {type(path).__name__}")
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in FORMATS:
        *others, last = FORMATS
        raise InputError(
            f"cannot tell what to write from the name {os.fspath(path)!r}; "
            f"end it in {', '.join(others)} or {last}"
        )
    return FORMATS[suffix]


def write(network: Network, path: _Path, **options: Any) -> Exported:
    """`export`, giving the file's description in place of its warnings."""
    row = format_of(path)
    check_network(network, softmax=row.takes_softmax)
    options = {key: value for key, value in options.items() if value is not None}
    for key in options:
        if key not in row.options:
            suffixes = ", ".join(other.suffix for other in _ROWS if key in other.options)
            raise InputError(f"`{key}` is for {suffixes} files, not {row.suffix}; leave it out")
    return row.writer(network, path, **options)
