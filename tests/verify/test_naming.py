"""A user's names meet a file's own: all by name, all by position with a note, or not at all."""

from collections import namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import netwright
from netwright import InputError, Layer, Network
from netwright.formats.tables.columns import read_data_set
from netwright.formats.tables.reader import read_table
from netwright.rom.queries import Parameters
from netwright.rom.snapshots.reading import read_params
from netwright.verify.request import box_for


def network(*inputs):
    count = len(inputs)
    hidden = Layer(np.eye(count), np.zeros(count))
    last = Layer(10.0 ** np.arange(count)[None], np.zeros(1), "identity")
    return Network((hidden, last), inputs=inputs)


def ranges(names):
    return {name: (0.0, k + 1.0) for k, name in enumerate(names)}


COMMANDS = {
    "export": ["-o", "out.lp"],
    "inspect": [],
    "report": ["-o", "out.html", "--timeout", 0],
    "verify": ["0", "--tol", 100],
    "convert": ["--activation", "tanh", "--tol", 0.1, "-o", "out.onnx"],
    "flatten": ["--tol", 0.1, "-o", "out.onnx"],
}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    netwright.save(network("x", "y"), "f.onnx")
    return "f.onnx"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_names_that_match_in_part(cli, file, command):
    status, _, err = cli(command, file, *COMMANDS[command], "--on", "y=0:1", "--on", "X=0:0.5")

    assert status == 2
    assert "no input X" in err


@pytest.mark.parametrize("command", ["export", "inspect", "verify"])
def test_the_pairing_is_printed_once(cli, file, command):
    status, _, err = cli(command, file, *COMMANDS[command], "--on", "a=0:1", "--on", "b=0:0.5")

    assert status == 0
    assert err.count("note: ranges go by position: a as x, b as y") == 1


@pytest.mark.parametrize(
    ("own", "given"),
    [
        ("x y", "y z"),
        ("x y", "x z"),
        ("x y", "Y X"),
        ("x y", "Y z"),
        ("x y", "pos_y pos_x"),
        ("x y", "posY posX"),
        ("x y", "y0 x0"),
        ("t mu", "speed time"),
        ("θ r", "radius theta"),
        ("p T", "temperature pressure"),
        ("x1 x2", "x2 x3"),
        ("x1 x2", "x1 x0"),
        ("x1 x2", "X_1 X_0"),
        ("x1 x2", "x_2 x_1"),
    ],
)
def test_names_that_contradict_their_position_never_go_by_it(own, given):
    own, given = own.split(), given.split()

    with pytest.raises(InputError, match="own names"):
        box_for(network(*own), ranges(given))
    if given != ["Y", "X"]:  # a heading may be in another letter case
        with pytest.raises(InputError, match="name the columns"):
            read_table(f"{','.join(given)}\n1,2\n".encode(), own)


@pytest.mark.parametrize(
    ("own", "given"),
    [("x y", "a b"), ("x y", "pos_x pos_y"), ("x v", "x_now x_dot"), ("x1 x2", "x0 x1")],
)
def test_other_names_go_by_position_with_a_note(own, given, caplog):
    own, given = own.split(), given.split()

    assert box_for(network(*own), ranges(given)) == ranges(given)
    assert read_table(f"{','.join(given)}\n1,2\n".encode(), own).tolist() == [[1, 2]]
    assert caplog.messages == [
        f"ranges go by position: {given[0]} as {own[0]}, {given[1]} as {own[1]}",
        f"columns go by position: '{given[0]}' as {own[0]}, '{given[1]}' as {own[1]}",
    ]


def test_own_names_go_in_any_order_without_a_note(caplog):
    assert [*box_for(network("x", "X"), ranges("Xx")).values()] == [(0, 2), (0, 1)]
    assert read_table("μ,Time (s)\n2,1\n".encode(), ["t", "mu"]).tolist() == [[1, 2]]
    assert not caplog.messages


def test_a_temperature_is_no_time():
    assert read_table(b"T,time\n2,1\n", ["t", "T"]).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="both match the input t"):
        read_table(b"T,time,mu\n1,2,3\n", ["t", "mu"])
    with pytest.raises(InputError, match="matches both"):
        read_table(b"t,heat\n1,2\n", ["time", "T"])


@pytest.mark.parametrize("names", [("t", "mu"), None])
def test_queries_in_a_table(names, tmp_path, caplog):
    def read(header):
        (tmp_path / "p.csv").write_text(f"{header}\n0.5,2\n")
        return read_params(tmp_path / "p.csv", 2, names).tolist()

    assert read("when,speed") == [[0.5, 2]]
    assert "go by position: 'when' as" in caplog.text
    with pytest.raises(InputError, match=r"names t but not mu|time is not the first"):
        read("speed,time")


@pytest.mark.parametrize(
    "query",
    [
        {"mu": 2, "t": 0.5},
        pd.DataFrame({"mu": [2], "t": [0.5]}),
        pd.Series({"mu": 2, "t": 0.5}),
        namedtuple("Query", "mu t")(2, 0.5),
        np.array([(2, 0.5)], [("mu", float), ("t", float)]),
    ],
    ids=lambda query: type(query).__name__,
)
def test_queries_in_python_keep_their_names(query):
    lows, highs = np.zeros(2), np.full(2, 3.0)

    assert Parameters(lows, highs, ("t", "mu")).checked(query)[0].tolist() == [[0.5, 2]]
    with pytest.raises(InputError, match="lacks c"):
        Parameters(lows, highs, ("t", "c")).checked(query)
    with pytest.raises(InputError, match="t is not the first"):
        Parameters(lows, highs, None).checked(query)


def test_a_data_set_is_paired_with_a_network():
    def read(header, targets=("u",), inputs=()):
        data = f"{header}\n1,2,3\n".encode()
        table = read_data_set(data, targets, inputs, expected=["x", "y"])
        return table.x.tolist()

    assert read("y,x,u") == read("y,x,u", inputs="yx") == read("a,b,u", inputs="ba") == [[2, 1]]
    assert read("x,z,u", inputs="xz") == read("y,x,u", inputs="12") == [[1, 2]]
    for header in ("y,z,u", "z,x,u", "x,z,u", "pos_y,pos_x,u"):
        with pytest.raises(InputError, match="choose the inputs with `x`"):
            read(header)
    with pytest.raises(InputError, match="`x` has y in another place"):
        read("y,z,u", inputs="yz")
    assert read_data_set(b"x,u,v\n1,2,3\n", "vu", outputs="uv").y.tolist() == [[2, 3]]


def test_python_objects_keep_their_names():
    first = netwright.Network(
        [netwright.Layer([[1.0, 10.0]], [0.0], "identity")], inputs=("x", "y")
    )
    second = replace(first, inputs=("y", "z"))

    assert first(pd.DataFrame({"y": [1.0], "label": ["a"], "x": [2.0]})) == 12
    assert first(pd.DataFrame([[2.0, 1.0]])) == 12
    with pytest.raises(netwright.InputError, match="column y would be taken for x"):
        first(pd.DataFrame({"y": [1.0], "X": [2.0]}))
    with pytest.raises(netwright.InputError, match="input y would be taken for x"):
        netwright.constructions.add(first, second)
