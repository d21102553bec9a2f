"""Compile many formulas into a folder, so that a stop loses nothing and a failure stops nothing."""

import difflib
import hashlib
import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from netwright.arguments import listed_tolerances
from netwright.compiler.compile import compile
from netwright.errors import InputError, NetwrightError
from netwright.formats.atomic import write_atomically
from netwright.formats.files import load, save
from netwright.formula.box import make_box
from netwright.formula.sources import Untraceable, condition_texts, formula_texts
from netwright.network.certificate import Evidence
from netwright.network.network import Network
from netwright.parallel import Workers, checked_executor, completed
from netwright.progress import silent

OPTIONS = ("tol", "where", "rtol", "side", "activation", "dtype", "depth", "width", "minimize")
_KEYS = ("name", "formula", "domain", *OPTIONS)
_MISSPELT = {"tolerance": "tol", "on": "domain", "box": "domain"}
_MISSPELT |= dict.fromkeys(["condition", "conditions", "constraint", "constraints"], "where")
_NAME = re.compile(r"\w[\w .,+=()-]{0,119}")
_RECORDS = ".netwright"  # what each file was made from, in the folder


@dataclass(frozen=True)
class BatchResult:
    """One formula's file, with its size and bound; or else the `error` that it met.

    `status` is "compiled", "kept" from an earlier run, or "failed". `where` and `clamped` are those
    of the certificate.
    """

    name: str
    status: str
    file: Path | None = None
    depth: int | None = None
    units: int | None = None
    error_bound: float | None = None
    error: str | None = None
    where: tuple[str, ...] = ()
    clamped: tuple[str, ...] = ()


def compile_batch(
    requests: Iterable[Mapping[str, Any]],
    folder: str | os.PathLike[str],
    *,
    executor: Workers = None,
    progress: Callable[[str], None] = silent,
    **defaults: Any,
) -> list[BatchResult]:
    """Compile each request into `folder`/NAME.onnx. The results are in the order of the requests.

    A request has a `formula`, a `domain`, optionally a `name`, and any of `compile`'s options, for
    which `defaults` stand in. Other keys are passed over. A file that an earlier call made from
    the same request is kept, if its claim still loads as proved. `executor` is a
    `concurrent.futures.Executor` or a Dask client; the files do not depend on it.
    """
    if unknown := defaults.keys() - {"domain", *OPTIONS}:
        raise InputError(
            f"{min(unknown)} is no option of compile; choose from {', '.join(OPTIONS)}"
        )
    if isinstance(requests, str | Mapping) or not isinstance(requests, Iterable):
        raise InputError('a batch is a list, such as [{"formula": "x^2", "domain": {"x": [0, 1]}}]')
    entries, pool, home = list(requests), checked_executor(executor), Path(folder)
    try:
        (home / _RECORDS).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {home}: {error.strerror}; choose another"
        ) from None
    results: dict[int, BatchResult] = {}
    taken: set[str] = set()
    waiting = []
    for place, entry in enumerate(entries):
        name = str(entry.get("name", place + 1) if isinstance(entry, Mapping) else place + 1)
        try:
            _claim(name, taken)
            request = _checked(entry, defaults)
        except InputError as error:
            results[place] = BatchResult(name, "failed", error=str(error))
            continue
        if kept := _kept(home, name, request):
            results[place] = kept
        else:
            waiting.append((place, name, request))
    progress(f"{len(results):,} of {len(entries):,} formulas")
    tasks = [request for *_, request in waiting]
    fatal = "it killed every worker that tried it"
    outcomes: Generator[tuple[int, Network | str], None, None]
    outcomes = completed(_compile, tasks, pool, fatal=fatal)
    with closing(outcomes):
        for index, outcome in outcomes:
            place, name, request = waiting[index]
            if isinstance(outcome, str):
                results[place] = BatchResult(name, "failed", error=outcome)
            else:
                results[place] = _stored(home, name, request, outcome)
            progress(f"{len(results):,} of {len(entries):,} formulas")
    return [results[place] for place in range(len(entries))]


def _claim(name: str, taken: set[str]) -> None:
    if not _NAME.fullmatch(name) or len(name.encode()) > 240:
        raise InputError("its name cannot be a file's; use up to 120 letters, digits and _ . , + -")
    if name.casefold() in taken:  # some file systems ignore case
        raise InputError("an earlier formula has this name; rename one")
    taken.add(name.casefold())


def _checked(entry: object, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `compile`, with the formula as text."""
    if not isinstance(entry, Mapping):
        raise InputError(
            'it must be an object, such as {"formula": "x^2", "domain": {"x": [0, 1]}}'
        )
    for key in (str(key) for key in entry if key not in _KEYS):
        close = difflib.get_close_matches(key.lower(), _KEYS, 1, 0.8)
        meant = _MISSPELT.get(key.lower(), close[0] if close else None)
        if meant and meant not in entry:
            raise InputError(f"it has the key {key!r:.40}; write {meant!r}")
    given = [*defaults.items(), *entry.items()]
    request = {key: value for key, value in given if key in _KEYS[1:] and value is not None}
    if missing := {"formula", "domain"} - request.keys():
        raise InputError(f"it has no {min(missing)}")
    request["domain"] = make_box(request["domain"])
    if conditions := condition_texts(request.pop("where", None), list(request["domain"])):
        request["where"] = conditions
    if len(tols := listed_tolerances(request.get("tol"))) > 1:
        request["tol"] = tols  # an array would not be recorded in full
    try:
        request["formula"] = formula_texts(request["formula"], list(request["domain"]))
    except Untraceable:
        raise InputError("its function has no formula; compile it by itself") from None
    return request


def _compile(request: dict[str, Any]) -> Network | str:
    try:
        return compile(**request)
    except NetwrightError as error:
        return str(error)
    except Exception as error:  # running out of memory, say, must not stop the others
        return f"{type(error).__name__}: {error}"


def _record(request: Mapping[str, Any], file: Path) -> bytes:
    """Inputs keep their order, and the options are sorted."""
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return json.dumps([version("netwright"), digest, sorted(request.items())], default=str).encode()


def _kept(home: Path, name: str, request: Mapping[str, Any]) -> BatchResult | None:
    file = home / f"{name}.onnx"
    with suppress(OSError):
        if (home / _RECORDS / name).read_bytes() == _record(request, file):
            network = load(file)
            # A file in an older format loads with its claim unchecked, and must not pass as proved.
            if network.certificate and network.certificate.evidence == Evidence.PROVED:
                return _result(name, "kept", file, network)
    return None


def _stored(home: Path, name: str, request: Mapping[str, Any], network: Network) -> BatchResult:
    file = home / f"{name}.onnx"
    save(network, file)
    write_atomically(home / _RECORDS / name, [_record(request, file)])
    return _result(name, "compiled", file, network)


def _result(name: str, status: str, file: Path, network: Network) -> BatchResult:
    claim = network.certificate
    assert claim is not None
    sizes = network.depth, network.units
    return BatchResult(
        name, status, file, *sizes, claim.error_bound, None, claim.where, claim.clamped
    )
