"""Verify as VNN-COMP does: an instance is an ONNX file, a VNN-LIB file and a timeout."""

import os
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from netwright.arguments import whole_number
from netwright.errors import InputError, NetwrightError
from netwright.formats.atomic import check_writable, sparing, write_atomically
from netwright.formats.files import load, read_signature
from netwright.formats.vnnlib import read_property
from netwright.progress import Show, shown
from netwright.verify.outcome import DEFAULT_TIMEOUT, Verdict, Verification
from netwright.verify.properties import check_property
from netwright.verify.request import Clock

if TYPE_CHECKING:
    from netwright.parallel import Workers


@dataclass(frozen=True, kw_only=True)
class InstanceResult:
    """What became of one row of a list of instances.

    Attributes
    ----------
    line, onnx, vnnlib
        The row's line, from 1, and its paths as they are written.
    timeout, seconds
        The time that it was given, and the time that it took, with reading the files.
    result
        "sat" if refuted, "unsat" if proved, "timeout" or "unknown" if undecided, or "error".
    verification, error
        The verdict with its figures; or else why there is none.
    """

    line: int
    onnx: str
    vnnlib: str
    timeout: float
    result: str = "error"
    seconds: float = 0.0
    verification: Verification | None = None
    error: str | None = None


def check_instance(
    onnx: str | os.PathLike[str],
    vnnlib: str | os.PathLike[str],
    *,
    timeout: float = DEFAULT_TIMEOUT,
    seed: int = 0,
    result: str | os.PathLike[str] | None = None,
) -> Verification:
    """`check_property` for a network in a file, against which 2.0's declarations are checked.

    Either file may be compressed with gzip, and reading them counts against the `timeout`. `result`
    is a path for VNN-COMP's result file, which says sat with an assignment, unsat, timeout or
    unknown.
    """
    if not isinstance(onnx, str | os.PathLike):
        raise InputError("an instance names an ONNX file; give a network to check_property")
    with sparing([os.fspath(onnx), os.fspath(vnnlib)]):
        clock, network = Clock(timeout), load(onnx)
        if result is not None:
            check_writable(result)
        is_file = os.path.isfile(onnx)  # a pipe cannot be read again
        wanted = read_property(vnnlib, partial(read_signature, onnx) if is_file else None)
        left = max(clock.deadline - time.monotonic(), 1e-9)
        found = check_property(network, wanted, timeout=left, seed=seed)
        if result is not None:
            from netwright.formats.vnnlib.competition import result_text

            point = found.witness or (), found.witness_outputs or ()
            write_atomically(result, [result_text(_word(found), wanted, *point).encode()])
    return found


def _word(found: Verification) -> str:
    words = {Verdict.PROVED: "unsat", Verdict.REFUTED: "sat"}
    return words.get(found.verdict, "timeout" if found.timed_out else "unknown")


def check_batch(
    instances: str | os.PathLike[str],
    *,
    timeout: float | None = None,
    seed: int = 0,
    result: str | os.PathLike[str] | None = None,
    executor: "Workers" = None,
    progress: Show | bool | None = None,
) -> list[InstanceResult]:
    """Verify each row of VNN-COMP's instances.csv. A bad row does not stop the rest.

    Parameters
    ----------
    instances
        A table of ONNX files, VNN-LIB files and seconds, with paths from the table's own folder.
    timeout
        The most seconds for any row. By default each has its own, or else 120.
    result
        A path for the results as CSV.
    executor
        A `concurrent.futures.Executor` or a Dask client, whose workers see the same files.
    progress
        Called with a few words as rows are done. True shows them on a terminal.

    Raises
    ------
    InputError
        If the table cannot be read, or `result` cannot be written.
    """
    from netwright.formats.vnnlib.competition import located, read_instances, results_table
    from netwright.parallel import completed

    whole_number(seed, "the seed")
    if timeout is not None:
        Clock(timeout)  # refuses a bad one
    folder, results, tasks = Path(instances).absolute().parent, list[InstanceResult](), []
    files = [os.fspath(instances)]
    for row in read_instances(instances):
        seconds = min(filter(None, [row.timeout, timeout]), default=DEFAULT_TIMEOUT)
        blank = InstanceResult(
            line=row.line, onnx=row.onnx, vnnlib=row.vnnlib, timeout=seconds, error=row.error
        )
        paths = [located(folder, name) for name in (row.onnx, row.vnnlib) if name]
        files += filter(os.path.isfile, map(os.fspath, paths))
        if not row.error:
            tasks.append((len(results), blank, paths))
        results.append(blank)
    with sparing(set(files)), shown(progress) as show:
        if result is not None:
            check_writable(result)
        lost = "its worker was lost, most likely for lack of memory; use a larger one"
        fatal = InstanceResult(line=0, onnx="", vnnlib="", timeout=0.0, error=lost)
        show(f"0 of {len(tasks):,} instances")
        with closing(completed(partial(_checked, seed), tasks, executor, fatal=fatal)) as finished:
            for count, (place, found) in enumerate(finished, start=1):
                index, blank, _ = tasks[place]
                results[index] = replace(blank, error=lost) if found is fatal else found
                show(f"{count:,} of {len(tasks):,} instances")
        if result is not None:
            cells = (
                (r.onnx, r.vnnlib, r.result, f"{r.seconds:.3f}", r.error or "") for r in results
            )
            write_atomically(result, [results_table(cells).encode(errors="replace")])
    return results


def _checked(seed: int, task: tuple[int, InstanceResult, list[Path]]) -> InstanceResult:
    (_, blank, (onnx, vnnlib)), began = task, time.monotonic()
    try:
        found = check_instance(onnx, vnnlib, timeout=blank.timeout, seed=seed)
        outcome = replace(blank, result=_word(found), verification=found)
    except NetwrightError as error:
        outcome = replace(blank, error=str(error))
    except MemoryError:
        outcome = replace(blank, error="out of memory; split the claim, or use a larger machine")
    except Exception as error:  # the other rows still count
        outcome = replace(blank, error=f"a fault in netwright ({error!r:.300}); please report it")
    return replace(outcome, seconds=time.monotonic() - began)
