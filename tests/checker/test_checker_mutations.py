"""A changed file is refused in one of the checker's two ways, or else its claim is true."""

import random
from collections import Counter

import pytest
from _mutations import BAD_FILE, Mutant, specimens, trial_of
from _trials import ACCEPTED, BROKEN, REJECTED, rules_of

from netwright.checker import check, identities, steps
from netwright.checker.extensions import rules as extensions

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return specimens(tmp_path_factory.mktemp("specimens") / "f.onnx")


def test_the_specimens_use_every_rule(files):
    used = set().union(*(rules_of(Mutant(data, None).proof) for data in files))
    routes = (
        "deep",
        "hinges",
        "relative hinges",
        "rays",
        "two layers",
        "exact gap",
        "ridges",
        "free hinges",
        "decoder",
        "conditions",
        "offsets",
        "subdivided ranges",
    )

    assert used == {
        *(f"step: {rule}" for rule in steps.RULES),
        *(f"equation: {rule}" for rule in identities._COMPARISONS | identities._REWRITES),
        *(f"extension: {rule}" for rule in extensions.RULES),
        *(f"route: {route}" for route in routes),
    }


def test_the_specimens_have_flat_levels_stated_ratios_and_splines(files):
    proofs = [Mutant(data, None).proof for data in files]
    used = [step for proof in proofs for step in proof.get("steps", ())]
    folded = [step for step in used if step.get("flats") and any(r[2:] for r in step["radices"])]
    rows = [row for proof in proofs for row in proof["nodes"]]

    assert {step["rule"] for step in folded} >= {"square", "product", "spline"}
    assert {step["rule"] for step in used if "ratios" in step} == {"square", "product"}
    assert {numbers[0] for op, _, numbers in rows if op == "bspline"} == {"1", "2", "3"}


def test_a_specimen_that_is_put_together_again_is_accepted(files, tmp_path):
    for data in files:
        mutant = Mutant(data, random.Random(0))
        (tmp_path / "f.onnx").write_bytes(mutant.serialized())

        assert list(check(tmp_path / "f.onnx").error_bounds) == mutant.claim["error_bounds"]


def test_no_mutation_that_is_accepted_breaks_its_claim(files, tmp_path):
    trials = {seed: trial_of(seed, files, tmp_path / "f.onnx") for seed in range(1000)}
    outcomes = Counter(trial.outcome for trial in trials.values())
    expected = (ACCEPTED, REJECTED, BAD_FILE)

    assert {seed: trial for seed, trial in trials.items() if trial.outcome not in expected} == {}
    assert min(outcomes[outcome] for outcome in expected) >= 10
    assert sum(trial.share > 0.9 for trial in trials.values()) >= 10
    accepted = [trial.rules for trial in trials.values() if trial.outcome == ACCEPTED]
    assert set().union(*accepted) >= {"flats", "stated_ratios"}


def test_a_checker_that_accepts_everything_is_found_out(files, tmp_path, monkeypatch):
    monkeypatch.setattr("_mutations.check", lambda path: None)

    assert any(trial_of(seed, files, tmp_path / "f.onnx").outcome == BROKEN for seed in range(40))
