"""Whatever is in the cache of compiled kernels, a kernel computes what its source says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from kernel_package import imported, install

from netwright import jit

PROGRAM = Path(sys.executable).with_name("netwright")
FACTOR = 1234.5678
SOURCES = {
    "constants": "SHIFT = 1.0\n",
    "parts": f"import numba\n\n@numba.njit\ndef scaled(x):\n    return {FACTOR} * x\n",
    "whole": "from kernels.constants import SHIFT\nfrom kernels.parts import scaled\n\n"
    "def line(x):\n    return scaled(x) + SHIFT\n",
}
DAMAGES = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(path.stat().st_size)),
    "missing": Path.unlink,
    "folder": lambda path: (path.unlink(), path.mkdir()),  # not even root can read or replace it
}


def fresh():
    """The kernel as a new process would find it."""
    return jit.compiled(imported("whole").line)


def found_on_disk():
    kernel = fresh()
    assert kernel(2.0) == 2 * FACTOR + 1
    return not kernel.stats.cache_misses


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache that holds one kernel, of a package beside it."""
    install(tmp_path, SOURCES, monkeypatch)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    assert not found_on_disk()
    return tmp_path / "cache"


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_rebuilt_or_skipped(cache, suffix, damage):
    (path,) = cache.rglob(f"*.{suffix}")
    DAMAGES[damage](path)

    assert not found_on_disk()
    assert found_on_disk() == (damage != "folder")


def test_garbled_machine_code_is_not_run(cache):
    (path,) = cache.rglob("*.nbc")
    stored, factor = path.read_bytes(), np.float64(FACTOR).tobytes()
    assert factor in stored
    path.write_bytes(stored.replace(factor, np.float64(7).tobytes()))

    assert not found_on_disk()


def test_the_code_for_another_signature_is_not_run(cache):
    (index,) = cache.rglob("*.nbi")
    first = index.read_bytes()
    index.unlink()
    assert fresh()(2) == 2 * FACTOR + 1  # takes the same data file, for an integer
    index.write_bytes(first)

    assert fresh()(0.5) == 0.5 * FACTOR + 1


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [("parts", str(FACTOR), "3.0", 7), ("constants", "1.0", "2.0", 2 * FACTOR + 2)],
)
def test_an_upgrade_of_another_file_is_noticed(cache, module, old, new, expected):
    (cache.parent / "kernels" / f"{module}.py").write_text(SOURCES[module].replace(old, new))

    assert fresh()(2.0) == expected


def test_a_write_that_fails_leaves_no_entry_for_older_code(cache):
    resource = pytest.importorskip("resource")
    (cache.parent / "kernels" / "whole.py").write_text(SOURCES["whole"].replace("+", "-"))
    (index,) = cache.rglob("*.nbi")
    before, limits = index.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))  # room for the index alone
    try:
        value = fresh()(2.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert index.read_bytes() != before
    assert value == fresh()(2.0) == 2 * FACTOR - 1


def test_a_folder_that_is_taken_away_after_the_import(cache):
    kernel = fresh()
    shutil.rmtree(cache)
    cache.touch()

    assert kernel(2.0) == 2 * FACTOR + 1


@pytest.mark.long
def test_a_command_gives_the_same_file_from_a_damaged_cache(tmp_path):
    def compiled():
        command = [PROGRAM, "compile", "sin(x)", "--on", "x=0:6", "--tol", "1e-7", "--depth", "1"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        ran = subprocess.run(
            [*command, "-o", "f.onnx"], cwd=tmp_path, env=environment, capture_output=True
        )
        assert (ran.returncode, ran.stderr) == (0, b"")
        return (tmp_path / "f.onnx").read_bytes()

    expected = compiled()
    for suffix, damage in [("nbi", "empty"), ("nbc", "cut"), ("nbi", "folder")]:
        paths = list(tmp_path.rglob(f"*.{suffix}"))
        assert paths
        for path in paths:
            DAMAGES[damage](path)
        assert compiled() == expected
