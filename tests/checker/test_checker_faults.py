"""A fault in the compiler ends in a refusal or in a bound that holds, never in a false `proved`."""

import pytest
from _faults import FAULTS, PRODUCT, Fault, after
from _trials import ACCEPTED, BROKEN, REFUSED, REJECTED

ALL = {name: fault for some in FAULTS.values() for name, fault in some.items()}
QUICK = (
    "the shares in Basis.express are scaled by 1.001",
    "parity: an even term plus an odd one is even",
    "each gadget is allowed half as much error again",
    "the root of a square is its base",
    "a formula is not checked to be defined",
    "a spline's values are too large",
    "the last bias moves after the proof",
    "the hinges are 0.01% too steep",
    "the side is forgotten",
    "the band is met at its widest",
)
SLOW = [pytest.param(name, marks=pytest.mark.long) for name in ALL if name not in QUICK]


@pytest.mark.parametrize("name", [*QUICK, *SLOW])
def test_a_planted_fault_yields_no_false_proof(name, tmp_path):
    trial, has_fired = ALL[name].run(tmp_path / "f.onnx")

    assert has_fired
    assert trial.outcome in (REFUSED, REJECTED, ACCEPTED), trial.cause
    assert "in the file only" not in trial.cause


def test_the_wrong_parity_is_what_the_checker_rejects(tmp_path):
    trial, _ = ALL["parity: an even term plus an odd one is even"].run(tmp_path / "f.onnx")

    assert trial.dropped
    assert trial.outcome == ACCEPTED
    assert "equation: even" not in trial.rules


@pytest.mark.parametrize("name", ["the last bias moves after the proof", "the side is forgotten"])
def test_without_the_checker_a_fault_is_seen_to_break_the_bound(name, tmp_path, monkeypatch):
    monkeypatch.setattr("netwright.compiler.compile._checked", lambda compiled, *_: compiled)

    assert ALL[name].run(tmp_path / "f.onnx")[0].outcome == BROKEN


def test_a_fault_that_changes_nothing_has_not_fired(tmp_path):
    idle = Fault(PRODUCT, after("circuit.layout.Basis.express", lambda mix, *_: dict(mix)))
    trial, has_fired = idle.run(tmp_path / "f.onnx")

    assert trial.outcome == ACCEPTED
    assert not has_fired
