"""`--jobs` and `--scheduler`: local processes, or a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from netwright.errors import InputError, optional_module

if TYPE_CHECKING:
    from concurrent.futures import Executor

Command = TypeVar("Command", bound=Callable[..., Any])
_PATIENCE = 15  # seconds, for a scheduler to answer and for its first worker


def workers_options(command: Command) -> Command:
    jobs = click.option(
        "--jobs", type=click.IntRange(1, 512), metavar="N", help="Work in N local processes."
    )
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
    return jobs(scheduler(command))


@contextmanager
def workers(jobs: int | None, scheduler: str | None) -> Iterator["Executor | None"]:
    if jobs is not None and scheduler is not None:
        raise InputError("--jobs and --scheduler are two ways to get workers; give one")
    if scheduler is not None:
        with _cluster(scheduler) as executor:
            yield executor
    elif jobs is not None and jobs > 1:
        from netwright.parallel import processes

        with processes(jobs) as executor:
            yield executor
    else:
        yield None


@contextmanager
def _cluster(address: str) -> Iterator["Executor"]:
    from importlib.metadata import version

    distributed = optional_module("distributed", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address:.100} ({error!s:.100}); start one with "
            "`dask scheduler`, and give the address that it prints"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise InputError(
                f"the scheduler has no workers; start some with `dask worker {address:.100}`"
            ) from None
        # Another version would give other results.
        found = client.run(version, "netwright", on_error="return")
        if strays := [name for name, theirs in found.items() if theirs != version("netwright")]:
            raise InputError(
                f"the worker {strays[0]} lacks netwright {version('netwright')}; install it there"
            )
        yield client.get_executor(pure=False)
