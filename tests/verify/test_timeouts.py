"""A timeout covers reading the files and the last evaluation, on a simulated clock."""

import time
from pathlib import Path

import numpy as np
import pytest

import netwright
from netwright import Layer, Network, verify
from netwright.rigor.interval import Interval
from netwright.verify import absolute, instances, properties, witnesses

DECLARED = "(declare-const X_0 Real)(declare-const Y_0 Real)"


class Stopwatch:
    """Time passes only in the steps that are given a cost."""

    def __init__(self, monkeypatch):
        self.now, self._patch = 0.0, monkeypatch
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def charge(self, owner, name, seconds):
        step, calls = getattr(owner, name), []

        def slow(*arguments):
            self.now += seconds
            calls.append(arguments)
            return step(*arguments)

        self._patch.setattr(owner, name, slow)
        return calls


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """With y = relu(x) - relu(x), whose intervals do not show that it stays below 1/2."""
    monkeypatch.chdir(tmp_path)
    layers = Layer([[1.0], [1.0]], [0.0, 0.0]), Layer([[1.0, -1.0]], [0.0], "identity")
    netwright.save(Network(layers), "n.onnx")
    for name, level in (("open", 0.5), ("plain", 9)):
        Path(name).write_text(f"{DECLARED}(assert (<= 0 X_0 1))(assert (> Y_0 {level}))")
    watch = Stopwatch(monkeypatch)

    def endless(check):
        watch.now = max(watch.now, check.clock.turn)

    monkeypatch.setattr(properties._Check, "run", endless)
    return watch


def test_loading_and_the_last_evaluation_fit_within_the_timeout(watch):
    watch.charge(instances, "load", 3.0)
    watch.charge(properties, "climb", 0.5)
    evaluations = watch.charge(properties, "find_failure", 1.0)

    assert verify.check_instance("n.onnx", "open", timeout=10).timed_out
    assert len(evaluations) == 1
    assert 9 <= watch.now <= 10


@pytest.mark.parametrize(("claim", "verdict"), [("open", "undecided"), ("plain", "proved")])
def test_past_the_timeout_only_a_proof_is_followed_by_evaluation(watch, claim, verdict):
    watch.charge(instances, "load", 11.0)
    watch.charge(properties, "climb", 1.0)
    evaluations = watch.charge(properties._Check, "evaluate", 1.0)

    assert verify.check_instance("n.onnx", claim, timeout=10).verdict == verdict
    assert len(evaluations) == (verdict == "proved")


@pytest.mark.parametrize(("verdict", "latest"), [("undecided", 10), ("proved", 12)])
def test_a_formula_s_evaluation_ends_with_the_timeout_or_soon_after_a_proof(
    watch, monkeypatch, verdict, latest
):
    def late(check):
        watch.now = max(watch.now, check.clock.turn)
        check.upper = 0.5 if verdict == "proved" else np.inf

    def endless(*_, deadline):
        watch.now = max(watch.now, deadline)
        searches.append(deadline)

    searches = []
    watch.charge(absolute, "climb", 0.1)
    monkeypatch.setattr(absolute.AbsoluteCheck, "run", late)
    monkeypatch.setattr(absolute, "find_failure", endless)
    network = Network([Layer([[1.0]], [0.0], "identity"), Layer([[1.0]] * 3, [0.0] * 3, "tanh")])

    found = verify.check_formula(network, ["tanh(x)"] * 3, {"x": (0, 1)}, 1, timeout=10)

    assert (found.verdict, len(searches)) == (verdict, 3)
    assert 9.9 < watch.now <= latest


def test_the_search_of_evaluation_stops_sampling_at_its_deadline(watch):
    runs, counts = watch.charge(witnesses, "_run", 0.01), []
    request = netwright.load("n.onnx"), Interval([0.0], [1.0]), lambda _, y: y[:, 0]
    for deadline in (np.inf, 0.0):
        runs.clear()
        assert not witnesses.find_failure(*request, lambda *_: False, [], 0, 0.1, deadline)
        counts.append(sum(len(points) for _, points, _ in runs))

    assert counts[1] < counts[0] / 10
