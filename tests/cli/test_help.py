"""What `--help` shows a newcomer, and how little it loads to do so."""

import re
import shlex
import subprocess
import sys

import pytest

from netwright.cli.group import program

GROUPS = {(): program} | {(name,): program.commands[name] for name in ("rom", "kan", "landscape")}


def test_commands_are_listed_by_job_with_compile_first(cli):
    status, out, _ = cli("--help")
    _, *sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", out, re.MULTILINE)
    jobs = {job: re.findall(r"^  (\w+)", rows, re.MULTILINE) for job, rows in sections}

    assert status == 0
    assert next(iter(jobs)) == "Build a network"
    assert jobs["Build a network"][0] == "compile"
    assert jobs["Check a network"][0] == "verify"
    assert sorted(name for names in jobs.values() for name in names) == sorted(program.commands)


@pytest.mark.parametrize("columns", [60, 80, 120])
@pytest.mark.parametrize("path", GROUPS, ids=lambda path: " ".join(["netwright", *path]))
def test_no_summary_is_cut_off(cli, monkeypatch, path, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    listed = cli(*path, "--help")[1].partition("Options:")[2]

    assert "..." not in listed
    assert max(map(len, listed.splitlines())) <= columns
    for name, command in GROUPS[path].commands.items():
        # Lines may break after a hyphen, so compare without any spaces.
        whole = name + command.help.split("\n\n")[0]
        assert "".join(whole.split()) in "".join(listed.split())


def test_the_example_in_the_help_ends_with_a_replayed_proof(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"^ +netwright (.*)", cli("--help")[1], re.MULTILINE)
    results = [cli(*shlex.split(example)) for example in examples]

    assert [status for status, _, _ in results] == [0, 0]
    assert "by the proof in the file" in results[-1][1]


def test_a_usage_error_is_whole_sentences(cli):
    status, _, err = cli("eval", "f.onnx", "0.5", "0.25")

    assert status == 2
    assert err.endswith("(0.25). See --help.\n")


def test_help_loads_no_numerical_library():
    """Any one of them would double the time that it takes."""
    script = """
import contextlib, sys
from netwright.cli import main
with contextlib.suppress(SystemExit):
    main(["--help"])
print(sorted({"flint", "matplotlib", "numba", "numpy", "onnx", "scipy"} & set(sys.modules)))
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout

    assert "compile" in out
    assert out.endswith("\n[]\n")
