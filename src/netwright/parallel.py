"""Share out work: on threads, on local processes or a cluster, or in a process with a deadline.

`on_threads` is for compiled code that releases the GIL. `completed` and `mapped` run independent
tasks in this process or on any executor, such as that of `processes`, with the same results.
`until_deadline` is for work that cannot be stopped from inside.
"""

import atexit
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, as_completed
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Protocol, TypeAlias, TypeVar

from netwright.errors import InputError, NetwrightError, UnreachableError

Task = TypeVar("Task")
Result = TypeVar("Result")

_WATCH_SECONDS = 0.25
_ORPHAN_SECONDS = 5  # past its deadline, after which a process whose parent was killed ends itself


class DaskClient(Protocol):
    def get_executor(self, *, pure: bool) -> Executor: ...


Workers: TypeAlias = Executor | DaskClient | None


def thread_limit() -> int:
    """The number of threads that Numba would use, found without importing it if nobody has."""
    if "numba" not in sys.modules:
        setting = os.environ.get("NUMBA_NUM_THREADS", "").strip()
        if setting.isdecimal():
            return max(int(setting), 1)
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1

    import numba

    try:
        numba.threading_layer()
    except ValueError:  # `set_num_threads` was never called, and asking would start a pool
        return int(numba.config.NUMBA_NUM_THREADS)
    return int(numba.get_num_threads())


def on_threads(
    jobs: Sequence[Callable[[], Result]],
    *,
    stop: Callable[[], object] = lambda: None,
    watch: Callable[[], object] | None = None,
) -> list[Result]:
    """Run the jobs at once, each on a thread of its own, and return their results in order.

    The calling thread takes the first job, so a single job starts no thread. With `watch` it takes
    none: it calls `watch` four times a second, and stays free to receive Ctrl-C. If a job fails or
    the caller is interrupted, `stop` is called to make the others return early, perhaps more than
    once, and the first failure is raised when they have.

    The threads live for one call. Numba's own pools are left alone, since they abort after a fork
    or under concurrent callers.
    """
    results: dict[int, Result] = {}
    failures: list[BaseException] = []
    finished: SimpleQueue[int] = SimpleQueue()

    def run(place: int) -> None:
        try:
            results[place] = jobs[place]()
        except BaseException as error:
            failures.append(error)
            stop()
        finally:
            finished.put(place)

    started, own = [], 1 if jobs and watch is None else 0
    try:
        for place in range(own, len(jobs)):
            thread = Thread(target=run, args=(place,), daemon=True)
            thread.start()
            started.append(thread)
        if own:
            run(0)
        running = len(jobs)
        while running:
            if watch is not None:
                watch()
            with suppress(Empty):
                finished.get(timeout=_WATCH_SECONDS)
                running -= 1
    except BaseException:
        stop()
        raise
    finally:
        for thread in started:
            thread.join()
    if failures:
        raise failures[0]
    return [results[place] for place in range(len(jobs))]


def checked_executor(executor: Workers) -> Executor | None:
    if executor is None or isinstance(executor, Executor):
        return executor
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    raise InputError(
        "executor must be a concurrent.futures.Executor or a Dask client, "
        f"not {type(executor).__name__}"
    )


def completed(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    executor: Workers,
    *,
    fatal: Result | None = None,
) -> Generator[tuple[int, Result], None, None]:
    """Each task's place and result, as they finish. What is left is cancelled on leaving.

    Dask runs the tasks of a lost worker again. One that takes down worker after worker gets the
    result `fatal`, if that is given. Every task has one BLAS thread, since sums depend on it.
    """
    if (pool := checked_executor(executor)) is None:
        for place, task in enumerate(tasks):
            yield place, _with_one_blas_thread(function, task)
        return
    futures = {}
    try:
        for place, task in enumerate(tasks):
            futures[pool.submit(_with_one_blas_thread, function, task)] = place
        for future in as_completed(futures):
            place = futures.pop(future)
            if type(future.exception()).__name__ != "KilledWorker":
                yield place, future.result()
            elif fatal is not None:
                yield place, fatal
            else:
                raise CancelledError
    except (BrokenExecutor, CancelledError) as error:
        if isinstance(error, BrokenExecutor):
            futures.clear()  # a broken pool is failing them itself
        raise UnreachableError(
            "the workers were lost, most likely for lack of memory or of their scheduler; use "
            "fewer or larger ones, and run it again"
        ) from None
    finally:
        for future in futures:
            future.cancel()


def mapped(
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: Workers
) -> list[Result]:
    """The results in the order of the tasks."""
    results = dict(completed(function, tasks, executor))
    return [results[place] for place in range(len(tasks))]


def _with_one_blas_thread(function: Callable[[Task], Result], task: Task) -> Result:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return function(task)


@contextmanager
def processes(count: int) -> Iterator[Executor]:
    """A pool of local processes. If the block fails they are killed, rather than waited for."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield pool
    except BaseException:
        # The pool's own thread must drop the cancelled tasks before it finds the workers dead, or
        # Python 3.11 prints a traceback. It does so only for a pool that is still referred to.
        pool.shutdown(wait=False, cancel_futures=True)
        atexit.register(pool.shutdown)
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        raise
    pool.shutdown()


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if that is killed."""
    import multiprocessing

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=follow, daemon=True).start()


def until_deadline(
    search: Callable[[], Iterable[Result]], seconds: float
) -> tuple[list[Result], str | None]:
    """What `search` yields within `seconds`, and why it stopped, if it did not come to its end.

    `search` must be picklable. It runs in a new interpreter, which is killed when the time is up.
    `multiprocessing` would not do here: it runs the main script again, and the scripts that call
    a library need not be ready for that.
    """
    import subprocess

    if not seconds:
        return [], "the timeout was 0"
    try:
        ran = subprocess.run(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()", str(seconds)],
            input=pickle.dumps(search),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            timeout=seconds,
        )
        output = ran.stdout
        reason = f"the search failed with status {ran.returncode}" if ran.returncode else None
    except subprocess.TimeoutExpired as late:
        output, reason = late.stdout or b"", f"the timeout of {seconds:g} s ran out"
    except OSError as error:
        return [], f"the search could not start ({error.strerror})"
    results, stream = [], io.BytesIO(output)
    with suppress(EOFError, pickle.UnpicklingError):  # the last may have been cut short
        while True:
            results.append(pickle.load(stream))  # noqa: S301 (our own child wrote it)
    if results and isinstance(results[-1], NetwrightError):
        reason = str(results.pop())
    return results, reason


def _serve() -> None:
    """The child of `until_deadline`: write each result as it comes, and last any refusal."""
    import faulthandler

    faulthandler.dump_traceback_later(float(sys.argv[1]) + _ORPHAN_SECONDS, exit=True)
    with open(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # so that nothing that the search prints gets among them
        try:
            for result in pickle.load(sys.stdin.buffer)():  # noqa: S301 (our parent wrote it)
                pickle.dump(result, results)
                results.flush()
        except NetwrightError as error:
            pickle.dump(NetwrightError(str(error)), results)
