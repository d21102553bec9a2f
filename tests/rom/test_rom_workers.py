"""A fitted model's file does not depend on the workers."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from _transport import CASES

from netwright import InputError, rom

SOD = CASES["Sod"](nx=64, trajectories=12, times=6)


def written(case, path, **options):
    options |= {"values": case.values, "tol": 0.01}
    rom.save(rom.fit(case.x, case.params, case.u, **options), path)
    return path.read_bytes()


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


@pytest.mark.long
def test_threads_give_the_same_file(tmp_path):
    with Counting(3) as pool:
        shared = written(SOD, tmp_path / "a.nwr", executor=pool)

    assert pool.tasks > 1
    assert shared == written(SOD, tmp_path / "b.nwr")


@pytest.mark.long
def test_a_cluster_survives_a_killed_worker(cluster, tmp_path):
    executor = cluster.client.get_executor(pure=False)
    submit, futures = executor.submit, []

    def submit_then_kill(*arguments):
        futures.append(submit(*arguments))
        if len(futures) == 2:
            cluster.workers[0].kill()
        return futures[-1]

    executor.submit = submit_then_kill
    shared = written(SOD, tmp_path / "a.nwr", executor=executor)

    assert cluster.workers[0].wait(10) == -signal.SIGKILL
    assert len(futures) > 2
    assert shared == written(SOD, tmp_path / "b.nwr")


@pytest.mark.long
def test_the_command_writes_the_same_file(cluster, cli, tmp_path):
    np.savez(data := tmp_path / "a.npz", x=SOD.x, params=SOD.params, u=SOD.u)
    files = []
    for k, options in enumerate([(), ("--jobs", 2), ("--scheduler", cluster.address)]):
        output = tmp_path / f"{k}.nwr"
        assert (
            cli("rom", "fit", data, "-o", output, "--values", "cells", "--tol", 0.01, *options)[0]
            == 0
        )
        files.append(output.read_bytes())

    assert rom.load(output).method == "rearrangement"
    assert files[0] == files[1] == files[2]


def test_an_executor_is_checked():
    with pytest.raises(InputError, match="executor must be"):
        rom.fit(SOD.x, SOD.params, SOD.u, executor=2)
