"""The published formulas, exactly as spelled, against onnxruntime and an independent parser."""

import json
import re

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


def test_singular_formulas_are_refused_at_a_point_where_they_are_undefined(shared):
    for case in json.loads((shared / "cases" / "formulas_singular.json").read_text()):
        with pytest.raises(netwright.InputError, match="is undefined at") as refusal:
            netwright.compile(case["formula"], case["domain"], 1e-3)
        point = {k: float(v) for k, v in re.findall(r"(\w+)=([-+.\de]+)", str(refusal.value))}

        assert point.keys() == case["domain"].keys()
        with pytest.raises(netwright.InputError):
            netwright.compile(case["formula"], {k: (v, v) for k, v in point.items()}, 1e-3)
