"""The checker on whole files: its verdicts, the claim that it prints, and its independence."""

import ast
import base64
import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import to_model

import netwright
from netwright import checker
from netwright.checker import __main__ as command, claim as claims, files

FOLDER = Path(checker.__file__).parent
REQUESTS = {
    "plain": ("x*sin(y)", {"x": (-1, 1), "y": (0, 1)}, {"tol": 1e-3}),
    "upper": (
        "exp(x)",
        {"x": (0, 1)},
        {"tol": 1e-2, "depth": 1, "side": "upper", "dtype": "float32"},
    ),
    "relative": ("sqrt(x)", {"x": (1, 9)}, {"rtol": 1e-2, "depth": 1}),
    "decoded": ("-exp(9*x*y)", {"x": (-1, 1), "y": (0.5, 2)}, {"rtol": 1e-1}),
}


@pytest.fixture(scope="module")
def networks():
    return {k: netwright.compile(f, box, **options) for k, (f, box, options) in REQUESTS.items()}


@pytest.fixture
def write(networks, tmp_path):
    """Write a network's file, after changes to its model and to its certificate."""

    def write(name="plain", change=lambda model: None, **entries):
        model = to_model(networks[name])
        record = json.loads(model.metadata_props[0].value)
        for key, value in entries.items():
            old = record["certificate"].get(key)
            record["certificate"][key] = value(old) if callable(value) else value
        model.metadata_props[0].value = json.dumps(record)
        change(model)
        (tmp_path / "f.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "f.onnx"

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    def run(path):
        monkeypatch.setattr(sys, "argv", ["checker", str(path)])
        status, (out, err) = command.main(), capsys.readouterr()
        assert (bool(out), err.count("\n")) == ((True, 0) if status == 0 else (False, 1))
        return status, out + err

    return run


def test_the_whole_claim_is_printed(networks, write, run):
    network = networks["plain"]
    assert run(write()) == (
        0,
        "proved, with rounding in float64, at every float64 point with\n"
        "  input 0, 'x', in [-1.0, 1.0]\n"
        "  input 1, 'y', in [0.0, 1.0]\n"
        f"output 0 is within {network.certificate.error_bound!r} of 'x*sin(y)'\n"
        f"the stored bounds on all {network.units} hidden units hold\n",
    )
    assert checker.check(write()).formulas == ["x*sin(y)"]


@pytest.mark.parametrize(
    ("name", "entries", "words"),
    [
        ("upper", {}, "float32, at every real point with"),
        ("upper", {}, "no output is below its formula"),
        ("relative", {}, "each output is within 0.0 + 0.01*|formula|"),
        ("decoded", {}, "each output is within 0.0 + 0.1*|formula|"),
        ("plain", {"clamped": ["x"]}, "point at which the formulas are defined"),
        ("plain", {"formulas": ["x*\nsin(y)"]}, "of 'x*\\nsin(y)'"),
    ],
)
def test_each_part_of_a_claim_is_printed(write, run, name, entries, words):
    status, text = run(write(name, **entries))
    assert status == 0
    assert words in text


def narrowed(texts):
    bounds = np.frombuffer(base64.b64decode(texts[0]), "<f8") / 2
    return [base64.b64encode(bounds.tobytes()).decode(), *texts[1:]]


def not_numbers(texts):
    return [base64.b64encode(b"\xff" * len(base64.b64decode(text))).decode() for text in texts]


@pytest.mark.parametrize("name", REQUESTS)
@pytest.mark.parametrize(
    "entries",
    [
        {"error_bounds": lambda bounds: [bounds[0] / 20]},
        {"formulas": lambda texts: [f"1.5*({texts[0]})"]},
        {"formulas": lambda texts: [f"{texts[0]}+0/(x-1)"]},
        {"domain": lambda sides: [[name, lo, hi + 1] for name, lo, hi in sides]},
        {"side": "lower"},
        {"rtol": 1e-5, "atol": 0},
        {"unit_bounds": narrowed},
        {"unit_bounds": not_numbers},
    ],
)
def test_a_false_claim_fails(write, run, name, entries):
    status, text = run(write(name, **entries))
    # A tree that was made for other pieces may no longer fit them.
    assert status == 1 or ("domain" in entries and status == 2 and "tree of cuts" in text)


def scaled(factor, tensor=-2):
    def change(model):
        old = model.graph.initializer[tensor]
        old.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(old) * factor, old.name))

    return change


@pytest.mark.parametrize("name", REQUESTS)
@pytest.mark.parametrize("factor", [1.5, math.nan])
def test_other_weights_fail(write, run, name, factor):
    assert run(write(name, scaled(factor)))[0] == 1


@pytest.mark.parametrize(
    "entries",
    [
        {"proof": None},
        {"proof": []},
        {"proof": {}},
        *(
            {"proof": lambda old, k=key: old | {k: 7}}
            for key in ("nodes", "steps", "layers", "cells")
        ),
        {"proof": lambda old: old | {"outputs": [-1]}},
        {"formulas": "x"},
        {"formulas": []},
        {"formulas": ["__import__('os').getpid()"]},
        {"error_bounds": []},
        {"error_bounds": [math.nan]},
        {"error_bounds": [math.inf]},
        {"error_bounds": [True]},
        {"domain": lambda sides: sides[:1]},
        {"domain": lambda sides: [*sides, sides[0]]},
        {"domain": lambda sides: [[name, hi, lo] for name, lo, hi in sides]},
        {"side": "both"},
        {"rtol": -1, "atol": 9},
        {"unit_bounds": []},
        {"unit_bounds": ["?"]},
    ],
)
def test_a_malformed_certificate_is_a_bad_file(write, run, entries):
    assert run(write(**entries))[0] == 2


def in_text(old, new):
    def change(model):
        assert old in model.metadata_props[0].value
        model.metadata_props[0].value = model.metadata_props[0].value.replace(old, new, 1)

    return change


def second_values(model):
    tensor = model.graph.initializer[0]
    tensor.double_data.extend([0.0] * math.prod(tensor.dims))


def outside(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")


def shared_tensor(model):
    model.graph.node[2].input[2] = model.graph.node[0].input[2]


CHANGES = {
    "no metadata": lambda m: m.ClearField("metadata_props"),
    "two certificates": lambda m: m.metadata_props.append(m.metadata_props[0]),
    "later version": in_text('"version": 2', '"version": 3'),
    "a key twice": in_text('"error_bounds":', '"error_bounds": [0], "error_bounds":'),
    "inputs swapped": in_text('"inputs": ["x", "y"]', '"inputs": ["y", "x"]'),
    "deep JSON": in_text('"version": 2', '"version": ' + "[" * 100_000),
    "other activation": lambda m: setattr(m.graph.node[1], "op_type", "Tanh"),
    "other domain": lambda m: setattr(m.graph.node[1], "domain", "custom"),
    "alpha": lambda m: setattr(m.graph.node[0].attribute[0], "f", 2.0),
    "transA": lambda m: m.graph.node[0].attribute.append(helper.make_attribute("transA", 1)),
    "skipped Relu": lambda m: m.graph.node[2].input.__setitem__(0, m.graph.node[0].output[0]),
    "early output": lambda m: setattr(m.graph.output[0], "name", m.graph.node[0].output[0]),
    "last Relu": lambda m: m.graph.node.append(helper.make_node("Relu", ["output"], ["more"])),
    "no nodes": lambda m: m.graph.ClearField("node"),
    "weight as input": lambda m: m.graph.input.add(name=m.graph.initializer[0].name),
    "weight twice": lambda m: m.graph.initializer.append(m.graph.initializer[0]),
    "local function": lambda m: m.functions.add(name="Relu"),
    "old opset": lambda m: setattr(m.opset_import[0], "version", 6),
    "unknown opset": lambda m: setattr(m.opset_import[0], "version", 1000),
    "other input type": lambda m: setattr(m.graph.input[0].type.tensor_type, "elem_type", 1),
    "integer weights": lambda m: setattr(m.graph.initializer[2], "data_type", 7),
    "negative size": lambda m: m.graph.initializer[0].dims.__setitem__(0, -1),
    "huge size": lambda m: m.graph.initializer[0].dims.__setitem__(0, 2**50),
    "bias as a row": lambda m: m.graph.initializer[1].dims.insert(0, 1),
    "two sets of values": second_values,
    "values in another file": outside,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_file_that_is_not_plainly_a_chain_is_bad(write, run, name):
    assert run(write(change=CHANGES[name]))[0] == 2


def test_one_tensor_cannot_fill_many_layers(write):
    with pytest.raises(checker.BadFile, match="chain"):
        files.read(write(change=shared_tensor))


def test_what_is_no_network_is_bad(write, run, tmp_path):
    path = write()
    for content in (b"", b"text", path.read_bytes()[:-100]):
        path.write_bytes(content)
        assert run(path)[0] == 2
    assert run(tmp_path)[0] == run(tmp_path / "missing.onnx")[0] == 2


def test_values_may_be_stored_as_numbers(write, run):
    def change(model):
        for tensor in model.graph.initializer:
            tensor.double_data.extend(numpy_helper.to_array(tensor).ravel())
            tensor.ClearField("raw_data")

    assert run(write(change=change))[0] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"box": {"x": (9.0, 1.0)}},
        {"box": {"x": (1.0, math.nan)}},
        {"band": ([-1.0], 2.0)},
        {"band": ([1.0, 1.0], 2.0)},
        {"error_bounds": [1, 0]},
    ],
)
def test_a_malformed_claim_in_memory_is_refused(write, fields):
    layers, claim, proof = files.read(write("relative"))
    with pytest.raises(checker.BadFile, match="claim is malformed"):
        claims.check_claim(layers, replace(claim, **fields), proof)


def test_arithmetic_without_subnormal_numbers_is_refused(write, run, monkeypatch):
    monkeypatch.setattr(claims, "TINY", 5e-324)  # half of it is zero, as it then is of the real one
    assert "flushes subnormal" in run(write())[1]


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"formulas": ["x+" * 50_000 + "y"]}, "100,000 characters"),
        ({"formulas": ["(" * 30_000 + "x" + ")" * 30_000]}, "RecursionError"),
        ({"formulas": ["0." + "123" * 27_000]}, "262,144 bits"),
        ({"proof": lambda old: old | {"offsets": ["9" * 100_000]}}, "262,144 bits"),
    ],
)
def test_a_file_past_a_limit_is_refused(write, run, entries, words):
    status, text = run(write(**entries))
    assert status == 2
    assert words in text


def test_too_many_inputs_are_refused():
    box = {f"x{k}": (0.0, 1.0) for k in range(claims.MAX_INPUTS + 1)}
    with pytest.raises(checker.BadFile, match="1,000 inputs"):
        claims.check_claim([], claims.Claim(["x0"], box, [1.0]), "{}")


def test_too_many_bytes_are_refused_unread(write, run, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    assert "1,000 bytes" in run(write())[1]


def test_too_much_work_is_refused(write, run, monkeypatch):
    monkeypatch.setattr(claims, "WORK", 1000)
    monkeypatch.setattr(claims, "WORK_A_BYTE", 0)
    status, text = run(write())
    assert status == 2
    assert "more work than the limit" in text


def test_it_imports_only_its_own_modules_and_its_stated_libraries():
    allowed = {*sys.stdlib_module_names, "flint", "numpy", "onnx"}
    for path in FOLDER.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= allowed, path
            elif isinstance(node, ast.ImportFrom):
                is_library = node.level == 0 and node.module.split(".")[0] in allowed
                assert 0 < node.level <= len(path.relative_to(FOLDER).parts) or is_library, path
            elif isinstance(node, ast.Name):
                assert node.id not in ("eval", "exec", "__import__", "importlib", "pickle"), path


def test_the_folder_runs_when_copied_out(write, tmp_path):
    shutil.copytree(FOLDER, tmp_path / "checker")
    (tmp_path / "netwright.py").write_text("raise SystemExit('the package was imported')")
    arguments = [sys.executable, "-m", "checker", write("decoded")]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("proved")


def test_the_command_exits_with_its_verdict(write):
    arguments = [sys.executable, "-m", "netwright.checker", write(error_bounds=[1e-9])]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "the proof fails: the output is only proved within" in done.stderr
