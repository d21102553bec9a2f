"""What a batch keeps of an earlier run, and how it words a failure."""

import json
import shutil
from pathlib import Path

import netwright

OLD_FORMAT = Path(__file__).parents[1] / "data" / "version1.onnx"
SQUARE = {"name": "f", "formula": "x^2", "domain": {"x": [0, 1]}}


def test_a_file_whose_claim_loads_unchecked_is_compiled_again(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("netwright.compiler.batch.save", lambda _, to: shutil.copy(OLD_FORMAT, to))
        netwright.compile_batch([SQUARE], tmp_path, tol=1e-2)
    assert netwright.load(tmp_path / "f.onnx").certificate.evidence == "unchecked"

    runs = [netwright.compile_batch([SQUARE], tmp_path, tol=1e-2) for _ in range(2)]

    assert [result.status for (result,) in runs] == ["compiled", "kept"]
    assert netwright.load(tmp_path / "f.onnx").certificate.evidence == "proved"


def test_a_failure_names_the_arguments_of_its_caller(cli, tmp_path):
    (file := tmp_path / "batch.json").write_text(json.dumps([SQUARE]))

    assert "give `tol`, `rtol`" in netwright.compile_batch([SQUARE], tmp_path)[0].error
    assert "give --tol, --rtol" in cli("compile", "--batch", file, "-o", tmp_path)[1]
