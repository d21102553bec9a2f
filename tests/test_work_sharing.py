"""Threads, local processes and searches with a deadline: their results, failures and endings."""

import os
import subprocess
import sys
import threading
from functools import partial

import pytest

from netwright import InputError
from netwright.parallel import checked_executor, on_threads, until_deadline

ABANDONED_POOL = """
import time
from netwright.parallel import mapped, processes

def work():
    with processes(2) as pool:
        mapped(time.sleep, [-1, *[600] * 20], pool)

try:
    work()
except ValueError:
    print("ended")
"""


def test_jobs_run_at_once_and_the_caller_takes_the_first():
    barrier = threading.Barrier(3, timeout=60)

    def job(number):
        barrier.wait()
        return number, threading.current_thread() is threading.main_thread()

    assert on_threads([partial(job, k) for k in range(3)]) == [(0, True), (1, False), (2, False)]
    assert on_threads([]) == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_stops_the_other_jobs(order):
    stop = threading.Event()
    with pytest.raises(ZeroDivisionError):
        on_threads([stop.wait, lambda: 1 / 0][::order], stop=stop.set)


def test_an_interrupted_watch_stops_the_jobs_and_waits_for_them():
    stop, ended = threading.Event(), []

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        on_threads([lambda: ended.append(stop.wait())], stop=stop.set, watch=interrupt)

    assert ended == [True]


def test_an_abandoned_pool_ends_without_a_traceback():
    ran = subprocess.run([sys.executable, "-c", ABANDONED_POOL], capture_output=True, timeout=300)

    assert (ran.stdout, ran.stderr) == (b"ended\n", b"")


def test_a_search_gives_its_results_whatever_it_prints():
    assert until_deadline(partial(map, print, "ab"), 300) == ([None, None], None)


def test_a_search_that_ends_early_keeps_its_results_and_says_why():
    with pytest.raises(InputError) as refusal:
        checked_executor(2)

    assert until_deadline(partial(map, checked_executor, [None, 2]), 300) == (
        [None],
        str(refusal.value),
    )
    assert until_deadline(partial(os._exit, 3), 300) == ([], "the search failed with status 3")
