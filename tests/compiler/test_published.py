"""The published formulas, exactly as spelled, against onnxruntime and an independent parser."""

import json
import re

import _hunt
import onnxruntime
import pytest
from _cases import exact_values, probing_points, published_formulas

import netwright

pytestmark = pytest.mark.long
SHARDS = 8


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_formula_is_proved_and_stays_inside_its_bound(shared, shard, tmp_path):
    cases = published_formulas()[shard::SHARDS]
    assert cases
    for case in cases:
        network = netwright.compile(case["formula"], case["domain"], case["tol"])
        netwright.save(network, tmp_path / "f.onnx")
        points = probing_points(case["domain"], 1000)
        (values,) = onnxruntime.InferenceSession(tmp_path / "f.onnx").run(None, {"input": points})
        error = abs(values[:, 0] - exact_values(case, points)).max()

        assert network.certificate.evidence == "proved"
        assert error <= network.certificate.error_bound <= case["tol"], case["name"]


def test_singular_formulas_take_their_limit_or_are_refused_at_a_pole(shared, tmp_path):
    removable, *poles = json.loads((shared / "cases" / "formulas_singular.json").read_text())
    network = netwright.compile(removable["formula"], removable["domain"], 1e-3)
    netwright.save(network, tmp_path / "f.onnx")

    assert network.certificate.singularities in (("omega = omega_0",), ("omega_0 = omega",))
    assert 0 < _hunt.hunt(tmp_path / "f.onnx", _hunt.QUICK) <= 1
    for case in poles:
        with pytest.raises(netwright.InputError, match="is undefined at") as refusal:
            netwright.compile(case["formula"], case["domain"], 1e-3)
        point = {k: float(v) for k, v in re.findall(r"(\w+)=([-+.\de]+)", str(refusal.value))}

        assert point.keys() == case["domain"].keys()
        with pytest.raises(netwright.InputError):
            netwright.compile(case["formula"], {k: (v, v) for k, v in point.items()}, 1e-3)


def test_formulas_as_written_are_proved_or_refused_for_their_jump(shared, tmp_path):
    for case in json.loads((shared / "cases" / "formulas_as_written.json").read_text()):
        options = {key: case[key] for key in ("tol", "rtol", "where") if key in case}
        if "refused" in case:
            with pytest.raises(netwright.UnreachableError, match="jumps by"):
                netwright.compile(case["formula"], case["domain"], **options)
            continue
        network = netwright.compile(case["formula"], case["domain"], **options)
        netwright.save(network, tmp_path / "f.onnx")

        assert (network.certificate.evidence, network.certificate.clamped) == ("proved", ())
        assert 0 < _hunt.hunt(tmp_path / "f.onnx", _hunt.QUICK) <= 1, case["name"]
