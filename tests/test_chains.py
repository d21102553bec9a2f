"""Random chains of consumers end within their bounds, and planted faults do not."""

import random
import re
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import numpy as np
import pytest
from _requests import Request
from _trials import BROKEN, CRASHED, LATE, REFUSED

import netwright
from netwright.optimize.milp.conditions import Conditions

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed"),
]

SQUARE = {"x": (-1.0, 1.0), "y": (-1.0, 1.0)}
REQUESTS = {
    "half": Request(("sqrt(x + y)", "x*y"), SQUARE, (0.03, 0.03), where=("x + y >= 0",)),
    "disc": Request(("x*y",), SQUARE, 0.03, where=("x^2 + y^2 <= 1",)),
    "above": Request(("exp(x/256)",), {"x": (0.0, 512.0)}, 0.03, side="upper"),
}


@pytest.fixture(scope="module")
def chains():
    return pytest.importorskip("chains")  # it loads torch and linopy, which the quick tests spare


def test_no_chain_ends_in_a_wrong_result(chains, tmp_path):
    done = list(chains.chains(range(300), tmp_path))
    right = [chain for chain in done if chain.outcome == chains.RIGHT]
    steps = {step.__name__ for step in (*chains.LINKS, *chains.ENDS)} - {"torch_file"}
    features = Counter(name for chain in right for name in chain.features)

    assert [str(chain) for chain in done if chain.outcome in (BROKEN, CRASHED, LATE)] == []
    assert sum(chain.outcome == REFUSED for chain in done) < len(done) / 4
    assert steps | {"kan_to_network"} <= {step for chain in done for step in chain.steps}
    assert min(features[name] for name in ("conditions", "branches", "several outputs")) > 10


def test_a_chain_depends_only_on_its_number(chains, tmp_path):
    *_, among_others = chains.chains(range(25, 31), tmp_path)
    (alone,) = chains.chains([30], tmp_path)

    assert (alone.request, alone.steps) == (among_others.request, among_others.steps)


@pytest.fixture(scope="module")
def stages(chains, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chains")
    return {name: chains.compiled(each, "relu", 0, folder) for name, each in REQUESTS.items()}


def restated(network, **changes):
    return replace(network, certificate=replace(network.certificate, **changes))


def without_conditions(network):
    return restated(network, where=())


def halved(network):
    return restated(network, error_bounds=[bound / 2 for bound in network.certificate.error_bounds])


def lowered(network):
    """Still within its bound, but on the wrong side."""
    *hidden, last = network.layers
    last = replace(last, bias=last.bias - network.certificate.error_bound / 2)
    return netwright.Network([*hidden, last], certificate=replace(network.certificate))


def spoiling_result(spoil):
    return lambda real: lambda *args, **options: spoil(real(*args, **options))


def spoiling_argument(spoil):
    def spoiled(value):
        return spoil(value) if isinstance(value, netwright.Network) else value

    return lambda real: lambda *args, **options: real(*map(spoiled, args), **options)


def ignoring_where(real):
    return lambda *args, where, **options: real(*args, **options)


def without_rows(real):
    return lambda network, limits: Conditions(np.zeros((0, 1 + len(limits.lo))))


def without_test(real):
    return lambda network, text: []


def proving_anything(real):
    return lambda *args, **options: replace(real(*args, **options), verdict="proved")


NO_ROWS = "netwright.optimize.milp.encoding.conditions_on", without_rows
FORGETS, FORGETS_AFTER = spoiling_argument(without_conditions), spoiling_result(without_conditions)
FAULTS = [
    ("half", "save_and_load", "netwright.load", FORGETS_AFTER, "conditions became"),
    ("half", "save_and_load", "netwright.load", spoiling_result(halved), "errs by"),
    ("disc", "convert", "netwright.change_activation", FORGETS, "conditions became"),
    ("half", "milp", *NO_ROWS, "fails a condition, and is feasible"),
    ("disc", "in_linopy", *NO_ROWS, "fails a condition, and is feasible"),
    ("disc", "pyomo", *NO_ROWS, "fails a condition, and is feasible"),
    ("disc", "c_source", "netwright.optimize.firmware.in_box._condition", without_test, "takes"),
    ("disc", "c_source", "netwright.export", spoiling_argument(halved), "errs by"),
    ("above", "fixed_point", "netwright.export", spoiling_argument(lowered), "errs by -"),
    ("above", "breakpoints", "netwright.export", spoiling_argument(lowered), "errs by -"),
    ("above", "torch_module", "netwright.to_torch", spoiling_argument(lowered), "errs by -"),
    ("half", "check", "netwright.save", spoiling_argument(halved), ""),
    ("half", "search_certificate", "netwright.verify.check_certificate", FORGETS, "without cause"),
    ("disc", "search_formula", "netwright.verify.check_formula", proving_anything, "was proved"),
    ("half", "minimize", "netwright.minimize", ignoring_where, "without cause|outside the domain"),
    ("half", "report", "netwright.report", FORGETS, "the page"),
]


@pytest.mark.parametrize(("request_name", "step", "target", "fault", "cause"), FAULTS)
def test_a_planted_fault_is_seen(
    chains, stages, monkeypatch, request_name, step, target, fault, cause
):
    def outcomes():
        for seed in range(6):  # a step has random choices, and not each of them meets the fault
            stage = stages[request_name]
            stage = replace(stage, model=replace(stage.model))  # a network keeps its programs
            run = partial(getattr(chains.use, step), stage, random.Random(seed))
            result = chains.attempted(run, stage, 60.0)
            yield result.args if isinstance(result, chains.Stopped) else (chains.RIGHT, "")

    assert next(outcomes())[0] not in (BROKEN, CRASHED)
    monkeypatch.setattr(target, fault(resolve_name(target)))
    assert any(outcome == BROKEN and re.search(cause, why) for outcome, why in outcomes())
