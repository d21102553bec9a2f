"""A standalone kernel computes what its source says, whatever its arguments and its cache hold."""

import io
import math
import sys
import time
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from kernel_package import imported, install

from netwright.jit import cache, lowering, machine, standalone

FACTOR = 1234.5678
SOURCES = {
    "constants": "SHIFT = 1.0\n",
    "parts": "from netwright.jit import subroutine\n\n"
    f"@subroutine\ndef scaled(x):\n    return {FACTOR} * x\n",
    "whole": "from kernels.constants import SHIFT\nfrom kernels.parts import scaled\n\n"
    "def line(x, out):\n    out[0] = scaled(x) + SHIFT\n",
}
DAMAGES = {
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[: len(stored) // 2],
    "garbled": lambda stored: stored.replace(np.float64(FACTOR).tobytes(), np.float64(7).tobytes()),
}


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    """The kernels that are compiled, with an empty cache and a package beside it."""
    install(tmp_path, SOURCES, monkeypatch)
    seen, compile_ = [], lowering.object_code
    monkeypatch.setattr(lowering, "object_code", lambda *args: seen.append(1) or compile_(*args))
    return seen


def line_at(x):
    """The kernel's value as a new process would find it."""
    out = np.zeros(1)
    standalone(imported("whole").line)(x, out)
    return out[0]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_replaced(tmp_path, compilations, damage):
    line_at(2.0)
    (path,) = tmp_path.rglob("*.code")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))

    assert line_at(2.0) == line_at(2.0) == 2 * FACTOR + 1
    assert len(compilations) == 2


def test_a_file_that_cannot_be_replaced_leaves_no_draft(tmp_path):
    line_at(2.0)
    (path,) = tmp_path.rglob("*.code")
    path.unlink()
    path.mkdir()

    assert line_at(2.0) == 2 * FACTOR + 1
    assert list(path.parent.iterdir()) == [path]


def test_the_code_for_other_arguments_is_not_run(tmp_path):
    line_at(2)
    (for_integers,) = tmp_path.rglob("*.code")
    line_at(2.0)
    (for_floats,) = set(tmp_path.rglob("*.code")) - {for_integers}
    for_integers.replace(for_floats)

    assert line_at(0.5) == 0.5 * FACTOR + 1


def test_another_processor_gets_its_own_code(compilations, monkeypatch):
    line_at(2.0)
    monkeypatch.setattr(machine, "host", lambda: machine.Processor("generic", ""))
    line_at(2.0)

    assert len(compilations) == 2


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [("parts", str(FACTOR), "3.0", 7), ("constants", "1.0", "2.0", 2 * FACTOR + 2)],
)
def test_an_upgrade_of_another_file_is_noticed(tmp_path, module, old, new, expected):
    line_at(2.0)
    (tmp_path / "kernels" / f"{module}.py").write_text(SOURCES[module].replace(old, new))

    assert line_at(2.0) == expected


def first_of(pair):
    return pair.first


def test_fields_that_an_upgrade_reorders_are_noticed():
    for names in (["first", "second"], ["second", "first"]):
        pair = NamedTuple("Pair", [(name, int) for name in names])

        assert standalone(first_of)(pair(first=1, second=2)) == 1


def test_another_system_on_the_same_processor_gets_its_own_code(compilations, monkeypatch):
    line_at(2.0)
    monkeypatch.setattr(machine, "system", lambda: "x86_64-apple-darwin")
    line_at(2.0)

    assert len(compilations) == 2


class Inner(NamedTuple):
    absent: None
    cube: np.ndarray
    scale: float


class Outer(NamedTuple):
    index: int
    inner: Inner
    out: np.ndarray


def pick(outer, column):
    outer.out[0] = outer.inner.cube[outer.index][2, column] * outer.inner.scale
    return outer.inner.cube.size - column


def test_fields_arrive_as_they_were_given():
    cube, out = np.arange(60, dtype=np.float32).reshape(3, 4, 5), np.zeros(1)

    assert standalone(pick)(Outer(-2, Inner(None, cube, -0.1), out), np.int32(3)) == 57
    assert out[0] == float(cube[-2, 2, 3]) * -0.1


def shuffle(cube, at, out):
    out[0], out[-1] = cube[at, -2, 1], cube[np.uint32(2), 3, at]
    cube[at, np.uint64(0), -1] = 7


def test_elements_are_read_and_written_as_by_numpy():
    ours, theirs = (
        (np.arange(60, dtype=np.float32).reshape(3, 4, 5), -3, np.zeros(3)) for _ in range(2)
    )
    standalone(shuffle)(*ours)
    shuffle(*theirs)

    np.testing.assert_equal(ours, theirs)


def test_an_array_with_gaps_is_refused():
    cube = np.zeros((3, 4, 10))[..., ::2]
    with pytest.raises(TypeError, match="C-contiguous"):
        standalone(pick)(Outer(0, Inner(None, cube, 1.0), np.zeros(1)), 0)


def rounded(x, out):
    out[0] = x[0] * x[0] - 1.0
    total = 0.0
    for k in range(len(x)):
        total += x[k]
    out[1] = total


def test_no_product_is_fused_and_no_sum_reordered():
    x, out = np.array([1 + 2.0**-30, *[2.0**-53] * 99]), np.zeros(2)
    standalone(rounded)(x, out)

    assert out[0] == 2.0**-29 != Fraction(x[0]) ** 2 - 1
    assert out[1] == x[0] != math.fsum(x)


def gamma(x):
    x[0] = math.gamma(x[0])


def test_a_kernel_that_needs_a_helper_of_numba_is_refused():
    with pytest.raises(TypeError, match="cannot run without Numba"):
        standalone(gamma)(np.ones(1))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_is_told_of_a_compilation(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("multiprocessing.parent_process", lambda: None)
    with cache.compiling():
        deadline = time.monotonic() + (30 if is_terminal else 0.6)
        while not stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)

    assert ("compiling a kernel" in stream.getvalue()) == is_terminal
