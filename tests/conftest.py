import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from netwright.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # the oracles' libraries hold millions of objects, which each collection would scan


@pytest.fixture(scope="session")
def shared():
    """The folder of published cases, which is kept outside the project."""
    if "NETWRIGHT_CASES" not in os.environ:
        pytest.skip("NETWRIGHT_CASES does not name the folder of published cases")
    return Path(os.environ["NETWRIGHT_CASES"])


@pytest.fixture
def cli(capsys):
    """Run the command line in this process; returns the exit status, the output and the errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def _cluster(tmp_path_factory):
    from cluster import running_cluster

    with running_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture
def cluster(_cluster):
    """A Dask cluster of two workers: its `address`, a `client`, and the `workers`' processes."""
    _cluster.replenish()
    return _cluster
