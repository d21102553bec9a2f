"""A fitted model's file does not depend on the workers."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from _transport import CASES

from netwright import InputError, rom

LINE = CASES["periodic crossing"](nx=96, trajectories=6, times=8)
SHORT = CASES["standing shock"](nx=64, trajectories=12, times=6)
PLANE = CASES["periodic 2-D"](nx=24, ny=20, trajectories=5, times=6)


def written(case, path, **options):
    options |= {"values": case.values, "periodic": case.periodic}
    rom.save(rom.fit(case.x, case.params, case.u, **options), path)
    return path.read_bytes()


@pytest.fixture
def _small_lots(monkeypatch):
    monkeypatch.setattr("netwright.rom.fitting.problem._ONE_LOT", 10_000)


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


@pytest.mark.usefixtures("_small_lots")
@pytest.mark.parametrize(
    "case", [SHORT, *(pytest.param(case, marks=pytest.mark.long) for case in (LINE, PLANE))]
)
def test_threads_give_the_same_file(case, tmp_path, monkeypatch):
    monkeypatch.setattr("netwright.rom.fitting.problem._CHUNK", 5000)
    with Counting(3) as pool:
        shared = written(case, tmp_path / "a.nwr", executor=pool)

    assert pool.tasks > 20
    assert shared == written(case, tmp_path / "b.nwr")


@pytest.mark.long
def test_a_cluster_survives_a_killed_worker(cluster, tmp_path):
    executor = cluster.client.get_executor(pure=False)
    submit, futures = executor.submit, []

    def submit_then_kill(*arguments):
        futures.append(submit(*arguments))
        if len(futures) == 20:
            cluster.workers[0].kill()
        return futures[-1]

    executor.submit = submit_then_kill
    shared = written(LINE, tmp_path / "a.nwr", executor=executor)

    assert cluster.workers[0].wait(10) == -signal.SIGKILL
    assert len(futures) > 40
    assert shared == written(LINE, tmp_path / "b.nwr")


@pytest.mark.long
def test_the_command_writes_the_same_file(cluster, cli, tmp_path):
    case = CASES["periodic 2-D"](nx=192, ny=160, trajectories=6, times=6)  # several lots
    np.savez(data := tmp_path / "a.npz", x=case.x[0], y=case.x[1], params=case.params, u=case.u)
    files = []
    for k, options in enumerate([(), ("--jobs", 2), ("--scheduler", cluster.address)]):
        output = tmp_path / f"{k}.nwr"
        assert cli("rom", "fit", data, "-o", output, "--periodic", *options)[0] == 0
        files.append(output.read_bytes())

    assert rom.load(output).method == "transport"
    assert files[0] == files[1] == files[2]


def test_an_executor_is_checked():
    with pytest.raises(InputError, match="executor must be"):
        rom.fit(LINE.x, LINE.params, LINE.u, executor=2)
