import json
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from layered import random_network

import netwright
from netwright import InputError, Layer, Network, constructions
from netwright.reports.function import draw_function
from netwright.verify import inspect
from netwright.verify.bounds import substitution
from netwright.verify.line import counting as pieces

SQUARE = ["--on", "x=-1:1", "--on", "y=-1:1"]


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr(substitution, "_WORK", 1e7)


@pytest.fixture
def run(cli, tmp_path):
    def command(network, *arguments):
        netwright.save(network, tmp_path / "net.onnx")
        return cli("inspect", tmp_path / "net.onnx", *arguments)

    return command


@pytest.fixture
def facts(run):
    def command(network, *arguments):
        status, output, errors = run(network, *arguments, "--json")
        assert (status, errors) == (0, "")
        return json.loads(output, parse_constant=pytest.fail)

    return command


def _hinges():
    """3·relu(x) + 4·relu(y)."""
    layers = [Layer(np.eye(2), np.zeros(2)), Layer([[3.0, 4.0]], [0.0], "identity")]
    return Network(layers, inputs=("x", "y"))


def _random(*sizes, activation="relu"):
    return random_network(np.random.default_rng(0), sizes, (activation,))


def test_the_facts_of_a_known_network(facts):
    found = facts(_hinges(), "--on", "y=-2:-1", "--on", "x=-1:2", "--line", "-1,-pi", "2*pi,1")
    assert [found[key] for key in ("depth", "width", "units", "weights")] == [1, 2, 2, 4]
    assert found["unit_bounds"] == [[[-1, 2], [-2, -1]]]
    assert found["output_bounds"] == [[0, 6]]
    assert (found["switching"], found["pieces"], found["pieces_at_most"]) == (1, 3, 3)
    assert found["weight_norms"] == pytest.approx([1, 5])
    assert (found["lipschitz"], found["lipschitz_everywhere"]) == pytest.approx((3, 5))
    assert found["lipschitz_evidence"] == "proved"


def test_other_names_go_by_position(run):
    _, output, notes = run(_hinges(), "--on", "a=-2:-1", "--on", "b=-1:2", "--json")
    found = json.loads(output)
    assert (found["inputs"], found["output_bounds"]) == (["a", "b"], [[0, 8]])
    assert "a as x, b as y" in notes


def test_one_input_is_counted_on_its_range_or_the_whole_line(facts):
    network = constructions.sawtooth(4)
    assert facts(network)["pieces"] == 16
    assert facts(network, "--on", "x=0:0.5")["pieces"] == 8
    bare = facts(Network(network.layers))
    assert bare["pieces"] > 16
    assert bare["unit_bounds"] is bare["switching"] is bare["line"] is None


def test_a_certificate_gives_only_its_box():
    network = constructions.sawtooth(3)
    false = replace(network.certificate, unit_bounds=(np.ones((2, 2)),) * 3)
    assert inspect(replace(network, certificate=false)).switching == 3


def test_too_many_pieces_fail_only_where_asked_for(run, facts, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_WORK", 10)
    found = facts(constructions.sawtooth(6))
    assert found["pieces"] is None
    assert "too many" in found["pieces_reason"]
    assert run(constructions.sawtooth(6), "--line", 0, 1)[0] == 1


def test_smooth_networks_have_no_pieces(run, facts):
    network = _random(1, 4, 1, activation="tanh")
    assert facts(network, "--on", "x=0:1")["pieces"] is None
    assert "not counted" in run(network)[1]
    assert run(network, "--line", 0, 1)[0] == 2


def test_overflow_is_null_in_json_and_infinite_in_words(run, facts):
    network = Network([Layer([[1e200]], [0.0])] * 3)
    assert facts(network, "--on", "x=1:2")["lipschitz"] is None
    assert "<= inf" in run(network, "--on", "x=1:2")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--on", "x=0:1"], "2 inputs (x, y) but got 1 range"),
        (["--line", "0", "1,1"], "one number for each input"),
        (["--line", "0,t", "1,1"], "'t' in FROM"),
        (["--line", "0,0", "1,inf"], "finite"),
        (["--plot", "f.png"], "--on"),
        (["--plot", "f.doc", *SQUARE], ".png"),
        (["--plot", "absent/f.png", *SQUARE], "folder"),
    ],
)
def test_bad_input(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, output, errors = run(_hinges(), *arguments)
    assert (status, output) == (2, "")
    assert message in errors
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_bad_arguments_in_python():
    with pytest.raises(InputError, match="load it first"):
        inspect("net.onnx")
    with pytest.raises(InputError, match="pair of points"):
        inspect(_hinges(), line=3)


@pytest.mark.parametrize(
    ("extension", "start"),
    [("PNG", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF"), ("jpg", b"\xff\xd8")],
)
def test_plots_repeat_and_keep_names_plain(run, tmp_path, extension, start):
    network = Network(_random(1, 5, 2).layers, outputs=(r"$\oops{$", "_速度"))
    paths = [tmp_path / f"{name}.{extension}" for name in "ab"]
    for path in paths:
        assert run(network, "--on", "x=-2:2", "--plot", path)[0] == 0
    assert paths[0].read_bytes().startswith(start)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_two_inputs_are_drawn_with_their_regions_and_line():
    network = _hinges()
    found = inspect(network, {"x": (-1, 1), "y": (-1, 3)}, line=([-1, 0.5], [1, 0.5]))
    values, regions, curve = draw_function(network, found).axes[:3]
    corners = values.images[0].get_array()[[0, 0, -1], [0, -1, 0]]
    np.testing.assert_allclose(corners, [0, 3, 12], atol=0.02)
    assert "4 seen" in regions.get_title()
    assert curve.lines[0].get_ydata()[[0, -1]].tolist() == [2, 5]


def test_published_samples_stay_within_their_bounds(shared):
    for path in sorted((shared / "public/onnx").glob("*.onnx")):
        network = netwright.load(path)
        found = inspect(network, dict.fromkeys(network.inputs, (0, 1)))
        session = onnxruntime.InferenceSession(path)
        (entry,) = session.get_inputs()
        shape = [size if isinstance(size, int) else 1 for size in entry.shape]
        dtype = np.float64 if "double" in entry.type else np.float32
        lo, hi = found.output_bounds.T
        for points in np.random.default_rng(0).random((20, *shape), dtype):
            values = session.run(None, {entry.name: points})[0].reshape(-1, len(lo))
            slack = 1e-5 * (1 + abs(values))
            assert np.all((lo - slack <= values) & (values <= hi + slack)), path.name
