"""Batches, local processes and a real Dask cluster give what one process gives."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import netwright
from netwright import InputError, UnreachableError
from netwright.cli.workers import workers
from netwright.parallel import mapped

NETWRIGHT = Path(sys.executable).with_name("netwright")
BOX = {"x": [0, 1], "y": [1, "pi"]}
GOOD = [{"name": f"f{k}", "formula": f"sin({k + 1}*x)/y", "domain": BOX} for k in range(8)]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.onnx")}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    for entry in GOOD:
        network = netwright.compile(entry["formula"], BOX, 1e-4)
        netwright.save(network, folder / f"{entry['name']}.onnx")
    return files(folder)


@pytest.fixture
def batch(tmp_path):
    def arguments(entries=GOOD):
        (tmp_path / "formulas.json").write_text(json.dumps(entries))
        options = ["--tol", "1e-4", "-o", tmp_path / "out", "--json"]
        return ["compile", "--batch", tmp_path / "formulas.json", *options]

    return arguments


@pytest.mark.long
def test_bad_formulas_are_named_and_stop_nothing(cli, batch, tmp_path, expected):
    bad = {
        "undefined": {"formula": "1/x", "domain": BOX},
        "was not proved": {"formula": "x^2", "domain": BOX, "tol": 1e-30},
        "no domain": {"formula": "x"},
        "write 'tol'": {"formula": "x", "domain": BOX, "tolerance": 1},
        "cannot be a file's": {"name": "../up", "formula": "x", "domain": BOX},
        "has this name": GOOD[0] | {"name": "F0"},
        "must be an object": "x^2",
        "whole number": {"formula": "x", "domain": BOX, "depth": "deep"},
    }
    status, output, _ = cli(*batch([GOOD[0], *bad.values(), GOOD[1] | {"source": "a book"}]))
    facts = json.loads(output)

    assert (status, facts["compiled"], facts["failed"]) == (1, 2, len(bad))
    for cause, result in zip(bad, facts["results"][1:-1], strict=True):
        assert cause in result["error"]
    assert files(tmp_path / "out") == {name: expected[name] for name in ("f0.onnx", "f1.onnx")}
    assert not files(tmp_path)


def test_a_file_is_kept_only_for_the_same_request_and_the_same_bytes(tmp_path):
    entries = [{"formula": "x*y", "domain": BOX, "name": name} for name in "abcd"]
    netwright.compile_batch(entries, tmp_path, tol=1e-2)
    (tmp_path / "b.onnx").write_bytes(b"damaged")
    entries[2]["tol"], entries[3]["domain"] = 1e-3, dict(reversed(BOX.items()))
    with ThreadPoolExecutor(2) as pool:
        results = netwright.compile_batch(entries, tmp_path, tol=1e-2, executor=pool)

    assert [result.status for result in results] == ["kept", "compiled", "compiled", "compiled"]
    assert results[0].error_bound == results[1].error_bound > 1e-3 >= results[2].error_bound


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.long
def test_an_interrupted_batch_resumes(stop, cli, batch, tmp_path, expected):
    with subprocess.Popen(
        [NETWRIGHT, *batch(), "--jobs", "2"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not (tmp_path / "out" / ".netwright" / "f0").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        errors = process.stderr.read()  # which ends only when the workers are gone too
    status, output, _ = cli(*batch())

    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert b"Traceback" not in errors
    assert (status, 0 < json.loads(output)["kept"] < len(GOOD)) == (0, True)
    assert files(tmp_path / "out") == expected


@pytest.mark.long
def test_a_cluster_survives_a_killed_worker(cluster, tmp_path, expected):
    def kill_one(words):
        if words.startswith("1 of"):
            assert all(cluster.client.processing().values())
            cluster.workers[0].kill()

    options = {"tol": 1e-4, "executor": cluster.client, "progress": kill_one}
    results = netwright.compile_batch(GOOD, tmp_path, **options)

    assert cluster.workers[0].wait(10) == -signal.SIGKILL
    assert [result.status for result in results] == ["compiled"] * len(GOOD)
    assert files(tmp_path) == expected


@pytest.mark.long
def test_teacher_runs_do_not_depend_on_the_workers(cluster, cli):
    alone = netwright.landscape.teacher_student(3, 3, 70)
    shared = netwright.landscape.teacher_student(3, 3, 70, executor=cluster.client)

    assert np.array_equal(alone.losses, shared.losses)
    assert np.array_equal(alone.steps, shared.steps)
    command = ("landscape", "teacher-student", "--teacher", 3, "--runs", 70, "--json")
    assert cli(*command, "--scheduler", cluster.address) == cli(*command)


@pytest.mark.long
def test_training_does_not_depend_on_the_workers(cluster, cli):
    command = ("frontier", "x^2", "--on", "x=0:1", "--tol", 0.05, "--train", "--json")
    status, output, _ = cli(*command, "--scheduler", cluster.address)

    assert (status, output) == cli(*command)[:2]
    assert json.loads(output)["points"][0]["trained"]


def test_a_dead_local_process_gets_a_message():
    with pytest.raises(UnreachableError, match="workers were lost"), workers(2, None) as pool:
        mapped(os._exit, [1], pool)


def test_an_absent_scheduler_gets_a_message(cli, batch, monkeypatch):
    monkeypatch.setattr("netwright.cli.workers._PATIENCE", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        status, _, message = cli(*batch(), "--scheduler", f"127.0.0.1:{ours.getsockname()[1]}")

    assert (status, "no Dask scheduler answers" in message) == (2, True)


def test_misplaced_options_are_refused(cli, batch, tmp_path):
    assert "give one" in cli(*batch(), "--jobs", 2, "--scheduler", "a")[2]
    assert "either" in cli(*batch(), "x^2")[2]
    assert "is a list" in cli(*batch({"formula": "x"}))[2]
    assert "--batch" in cli("compile", "x", "--on", "x=0:1", "--tol", 1, "--jobs", 2)[2]
    with pytest.raises(InputError, match="executor must be"):
        netwright.compile_batch(GOOD, tmp_path, executor=2)
