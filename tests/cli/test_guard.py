"""No command replaces one of its inputs, and only a verdict decides the exit status."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import h5py
import numpy as np
import onnx
import pytest

import netwright
from netwright.cli.group import program
from netwright.formats.atomic import sparing, write_atomically

SAMPLE = Path(__file__).parents[1] / "data" / "version1.onnx"
PROGRAM = Path(sys.executable).with_name("netwright")
WRITTEN = {"--output", "--plot", "--result"}
READ = {"--batch", "--data", "--params", "--property"}
ROM_READ = {"--x", "--y", "--z", "--cells"}


def commands(command=program, words=()):
    if not isinstance(command, click.Group):
        yield words, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


def is_input(words, parameter):
    if isinstance(parameter, click.Argument):
        return not isinstance(parameter.type, click.Choice)
    return parameter.opts[-1] in READ | (ROM_READ if words[0] == "rom" else set())


def clashes():
    """Each command with each of its outputs set to each of its inputs, and to its other output."""
    for words, command in commands():
        outputs = [p for p in command.params if p.opts[-1] in WRITTEN and p.type != click.INT]
        for output in outputs:
            for other in command.params:
                is_file = is_input(words, other) or other in outputs
                if is_file and other is not output and other.opts != ["--batch"]:
                    name = "-".join([*words, output.name, other.name])
                    yield pytest.param(words, command, output, other, id=name)


@pytest.mark.parametrize("spelling", ["kept.png", "./folder/../kept.png", "link.png"])
@pytest.mark.parametrize(("words", "command", "output", "other"), list(clashes()))
def test_no_output_replaces_an_input(
    cli, tmp_path, monkeypatch, words, command, output, other, spelling
):
    monkeypatch.chdir(tmp_path)
    Path("kept.png").write_text("kept")
    Path("link.png").symlink_to("kept.png")
    Path("folder").mkdir()
    arguments = []
    for parameter in command.params:
        plain = parameter.type.choices[0] if isinstance(parameter.type, click.Choice) else "2"
        value = spelling if parameter is output else "kept.png" if parameter is other else plain
        if parameter.required or parameter in (output, other):
            arguments += [parameter.opts[-1]] * isinstance(parameter, click.Option) + [value]
    status, _, errors = cli(*words, *arguments)

    assert (status, Path("kept.png").read_text()) == (2, "kept")
    assert "also uses that file" in errors


def test_every_option_for_a_file_is_in_the_walk():
    for words, command in commands():
        for option in command.params:
            if "FILE" in (option.metavar or "") or isinstance(option.type, click.Path):
                assert option.opts[-1] in WRITTEN or is_input(words, option), (words, option)


def test_files_that_are_named_indirectly_are_kept(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    external = {"save_as_external_data": True, "location": "w.data", "size_threshold": 0}
    onnx.save(onnx.load(SAMPLE), "f.onnx", **external)
    Path("u.zarr").mkdir()
    shutil.copy(SAMPLE, "u.zarr/zarr.json")
    Path("mu.csv").write_text("1")
    Path("x.onnx").write_text('[{"name": "x", "formula": "x", "domain": {"x": [0, 1]}}]')
    Path("points.csv").write_text(",".join("0" * len(netwright.load(SAMPLE).inputs)))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    for arguments in [
        "eval f.onnx points.csv -o w.data",
        "rom fit u.zarr -o u.zarr/zarr.json",
        "rom fit u.npy --params t.csv,mu.csv -o mu.csv",
        "compile --batch x.onnx --tol 1 -o .",
    ]:
        assert "also uses that file" in cli(*arguments.split())[2], arguments
    with open("points.csv") as points:
        monkeypatch.setattr(sys, "stdin", points)
        assert "also uses that file" in cli("eval", "f.onnx", "-", "-o", "points.csv")[2]
    assert {path: path.read_bytes() for path in before} == before


def test_the_source_of_a_virtual_dataset_is_kept(tmp_path):
    x, source = np.arange(6.0), tmp_path / "data.h5"
    with h5py.File(source, "w") as file:
        file["u"] = np.outer(x[:5], x)
    with h5py.File(tmp_path / "view.h5", "w") as file:
        layout = h5py.VirtualLayout((5, 6), "f8")
        layout[:] = h5py.VirtualSource("data.h5", "u", (5, 6))
        file.create_virtual_dataset("u", layout)
        file["x"], file["params"] = x, x[:5]

    with sparing([]):
        netwright.rom.read_snapshots(tmp_path / "view.h5")
        with pytest.raises(netwright.InputError, match="also uses that file"):
            write_atomically(source, [b"model"])


@pytest.mark.parametrize(("formula", "status"), [("x", 0), ("x + 1", 1), ("x +", 2)])
def test_a_closed_pipe_leaves_the_verdict(tmp_path, formula, status):
    netwright.save(netwright.compile("x", {"x": (0, 1)}, 1e-3), path := tmp_path / "f.onnx")
    reader, writer = os.pipe()
    os.close(reader)
    claim = [formula, "--on", "x=0:1", "--tol", "0.1"]
    ran = subprocess.run([PROGRAM, "verify", path, *claim], stdout=writer, stderr=writer)
    os.close(writer)

    assert ran.returncode == status


@pytest.mark.parametrize(("fault", "status"), [(KeyError("k"), 70), (MemoryError(), 3)])
def test_a_fault_is_no_refutation(cli, monkeypatch, fault, status):
    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(netwright.verify, "check_certificate", fail)

    assert cli("verify", SAMPLE)[0] == status
