"""The examples run, at a small size."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_deep_model_beats_pod_and_a_shallow_network(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--quick"])
    *others, deep = runpy.run_path(str(EXAMPLES / "error_against_size.py"))["curves"].values()

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert all(deep[-1][1] < error for curve in others for _, error in curve)
