"""A run that is killed while it writes, or that fills the disk, harms no file and leaves none."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from netwright.formats.atomic import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's devices")
DATA = Path(__file__).parents[1] / "data"
PROGRAM = Path(sys.executable).with_name("netwright")
SQUARE = ["x^2", "--on", "x=0:1", "--tol", "1e-3"]
STALLING = """
import sys
from netwright.formats.atomic import write_atomically

def chunks():
    yield bytes(1_000_000)
    print("writing", flush=True)
    sys.stdin.read()

write_atomically(sys.argv[1], chunks())
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_in_the_middle_of_a_write(tmp_path, stop):
    (path := tmp_path / "f.onnx").write_bytes(b"old")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STALLING, path], **pipes) as writer:
        assert writer.stdout.readline() == b"writing\n"
        writer.send_signal(stop)
        assert writer.wait() == -stop

    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_a_system_without_nameless_files(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    write_atomically(path := tmp_path / "f.onnx", [b"n", b"ew"])

    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"new")


def test_standard_output_on_a_full_disk():
    with open("/dev/full", "w") as full:
        ran = subprocess.run(
            [PROGRAM, "inspect", DATA / "version1.onnx", "--json"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )

    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert "No space left" in ran.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    "command",
    [
        ["compile", *SQUARE, "-o", "old.onnx"],
        ["frontier", *SQUARE, "--plot", "old.png"],
        ["export", DATA / "version1.onnx", "-o", "old.c"],
        ["export", DATA / "version1.onnx", "-o", "old.lp"],
        ["report", DATA / "version1.onnx", "-o", "old.html"],
        ["rom", "export", DATA / "version1_mesh.nwr", "-o", "old.onnx"],
        ["landscape", "valley", "--activation", "relu", "--inputs", 3, "--width", 2, "-o", "new"],
    ],
    ids=lambda command: f"{command[0]}-{command[-1]}",
)
def test_a_full_disk(tmp_path, command):
    """The disk is a tmpfs of one page, which the old file fills, mounted for this process alone."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=4k none "$0" && cd "$0"'
    if subprocess.run([*private, mount, tmp_path], capture_output=True).returncode:
        pytest.skip("a private mount is not allowed here")
    old = command[-1].replace("new", "other")
    script = f'{mount} && echo old > {old} && "$@"; echo "$?" $(ls -A) $(cat {old})'
    ran = subprocess.run(
        [*private, script, tmp_path, PROGRAM, *map(str, command)], capture_output=True, text=True
    )

    assert ran.stdout.splitlines()[-1] == f"2 {old} old"
    assert ("No space left" in ran.stderr, "Traceback" in ran.stderr) == (True, False)
