"""VNN-COMP's instances: result files, declarations against the ONNX file, and lists."""

import csv
import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import netwright
from netwright import InputError, Layer, Network, verify
from netwright.formats.vnnlib.competition import read_instances

DECLARED = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)"
BOXED = DECLARED + "(assert (and (<= 0 X_0 1) (<= 0 X_1 1e-5)))"
LIST = """onnx/n.onnx,safe.vnnlib,30
onnx/n.onnx,absent.vnnlib,30
./onnx/n.onnx,unsafe.vnnlib,30
=cmd(),safe.vnnlib,soon
"[('f', 'a.onnx'), ('g', 'b.onnx')]",safe.vnnlib,5
onnx/n.onnx,safe.vnnlib
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """y = x₀ + 2x₁ compressed, as the competition ships it, and two claims about it."""
    monkeypatch.chdir(tmp_path)
    Path("set/onnx").mkdir(parents=True)
    netwright.save(Network([Layer([[1.0, 2.0]], [0.0], "relu")]), "n.onnx")
    Path("set/onnx/n.onnx.gz").write_bytes(gzip.compress(Path("n.onnx").read_bytes()))
    Path("set/safe.vnnlib.gz").write_bytes(gzip.compress(f"{BOXED}(assert (> Y_0 2))".encode()))
    Path("set/unsafe.vnnlib").write_text(f"{BOXED}(assert (> Y_0 1))")
    Path("set/instances.csv").write_text(LIST)
    return tmp_path / "set"


def test_the_result_file_holds_an_assignment_that_replays(cli, folder):
    assert cli("verify", "n.onnx", "--property", "set/safe.vnnlib.gz", "--result", "r")[0] == 0
    assert Path("r").read_text() == "unsat\n"
    assert cli("verify", "n.onnx", "--property", "set/unsafe.vnnlib", "--result", "r")[0] == 1
    form = r"sat\n\(\(X_0 ([\d.]+)\)\n \(X_1 ([\d.]+)\)\n \(Y_0 ([\d.]+)\)\)\n"
    a, b, y = map(float, re.fullmatch(form, Path("r").read_text()).groups())
    assert (a <= 1, b <= 1e-5, y) == (True, True, a + 2 * b)
    assert y > 1


def test_undecided_is_a_timeout_only_if_time_ran_out(folder):
    Path("p").write_text(f"{DECLARED}(assert (and (<= 0 X_0 1) (<= 0 X_1 0) (> Y_0 0.5)))")
    boxes = "".join(f"(and (<= {k} X_0 {k}) (<= 0 X_1 0))" for k in range(3))
    Path("many").write_text(f"{DECLARED}(assert (or {boxes})) (assert (> Y_0 9))")
    verify.check_instance("n.onnx", "many", timeout=1e-9, result="r")
    assert Path("r").read_text() == "timeout\n"

    netwright.save(
        Network(
            [
                Layer([[1e300, 0]], [0.0]),
                Layer(
                    [
                        [1e300],
                    ],
                    [0.0],
                ),
                Layer([[0.0]], [0.0]),
            ]
        ),
        "big.onnx",
    )
    verify.check_instance("big.onnx", "p", result="r")  # it is 0, but NaN as evaluated
    assert Path("r").read_text() == "unknown\n"


def two_inputs(path):
    """y = a - 2·b for inputs b and a, in that order, of shape (1, 2)."""
    b, a, y = (helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, [1, 2]) for k in "bay")
    nodes = [helper.make_node("Sub", ["a", "b"], ["c"]), helper.make_node("Sub", ["c", "b"], ["y"])]
    graph = helper.make_graph(nodes, "g", [b, a], [y])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )


QUERY = """(vnnlib-version <2.0>)
(declare-network f (declare-input A float32 [1,2] "a") (declare-input B float32 [1,2] "b")
  (declare-output Y float32 [1,2] "y"))
(assert (and (<= 0 A[0,0] 1) (<= 2 A[0,1] 3) (<= 4 B[0,0] 5) (<= 6 B[0,1] 7) (>= Y[0,1] -9.5)))"""


def test_tensors_go_by_their_onnx_names(folder):
    two_inputs("two.onnx")
    Path("q").write_text(QUERY)
    verify.check_instance("two.onnx", "q", result="r")
    word, *lines = Path("r").read_text().splitlines()
    a, b, y = (np.array([lines[k : k + 2]], np.float32) for k in (1, 4, 7))

    assert [word, *lines[::3]] == ["sat", *(f"{name} float32 [1,2]" for name in "ABY")]
    assert (
        onnxruntime.InferenceSession("two.onnx").run(None, {"a": a, "b": b})[0].tolist()
        == y.tolist()
    )
    assert (2 <= a[0, 1] <= 3, 6 <= b[0, 1] <= 7, y[0, 1] >= -9.5) == (True, True, True)
    with pytest.raises(InputError, match="check_instance"):
        verify.check_property(netwright.load("two.onnx"), "q")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"a"', '"c"', "not those of the ONNX file, 'b', 'a'"),
        ("A float32", "A float64", "ONNX input 'a' is float32"),
        ("B float32 [1,2]", "B float32 [1,3]", r"ONNX input 'b' is float32 \[1, 2\]"),
    ],
)
def test_declarations_must_match_the_file(folder, old, new, message):
    two_inputs("two.onnx")
    Path("q").write_text(QUERY.replace(old, new))
    with pytest.raises(InputError, match=message):
        verify.check_instance("two.onnx", "q", result="r")
    assert not Path("r").exists()


def test_a_bad_row_does_not_stop_the_rest(cli, folder):
    status, out, _ = cli("verify", "--batch", "set/instances.csv", "--result", "r.csv", "--json")
    rows, table = (
        json.loads(out)["results"],
        list(csv.DictReader(Path("r.csv").read_text().splitlines())),
    )
    words = ["unsat", "error", "sat", "error", "error", "unsat"]

    assert (status, [r["result"] for r in rows], [r["result"] for r in table]) == (2, words, words)
    assert [r["timeout"] for r in rows[::5]] == [30, 120]
    assert np.dot(rows[2]["verification"]["witness"], [1, 2]) > 1
    assert table[3]["onnx"] == "'=cmd()"
    for row, cause in ((1, "No such file"), (3, "timeout 'soon'"), (4, "several networks")):
        assert cause in table[row]["error"]
    with ThreadPoolExecutor(1) as pool:
        again = verify.check_batch("set/instances.csv", timeout=60, executor=pool)
    assert ([r.result for r in again], [r.timeout for r in again[::5]]) == (words, [30, 60])


@pytest.mark.parametrize(("rows", "status"), [([0], 0), ([0, 2], 1)])
def test_the_exit_status_of_a_batch(cli, folder, rows, status):
    (folder / "few.csv").write_text("\n".join(LIST.splitlines()[k] for k in rows))
    code, out, _ = cli("verify", "--batch", "set/few.csv")
    assert (code, out.splitlines()[-1]) == (
        status,
        f"1 unsat, {status} sat, 0 timeout, 0 unknown, 0 error",
    )


@pytest.mark.long
def test_processes_and_a_cluster_give_the_same_results(cli, folder, cluster):
    def rows(*workers):
        status, out, _ = cli("verify", "--batch", "set/instances.csv", "--json", *workers)
        return status, [row | {"seconds": 0} for row in json.loads(out)["results"]]

    assert rows() == rows("--jobs", 2) == rows("--scheduler", cluster.address)


@pytest.mark.parametrize("name", ["instances.csv", "onnx/n.onnx.gz", "unsafe.vnnlib"])
def test_the_table_replaces_no_listed_file(cli, folder, name):
    before = (folder / name).read_bytes()
    status, _, errors = cli("verify", "--batch", "set/instances.csv", "--result", folder / name)
    assert (status, "also uses that file" in errors, (folder / name).read_bytes()) == (
        2,
        True,
        before,
    )


@pytest.mark.parametrize(
    "text",
    [
        "a b.onnx,p.vnnlib,1.5\r\n\r\n",
        "\ufeffMy set\nonnx;vnnlib;timeout\na b.onnx;p.vnnlib;1,5\n",
        "a b.onnx;p.vnnlib;1,5\n;;\n",
        ",timeout,property,network,expected\n0,1.5,p.vnnlib,a b.onnx,1\n",
        "# a remark\n\"[('f', 'a b.onnx')]\", p.vnnlib, 1.5,\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    (row,) = read_instances(tmp_path / "list.csv")
    assert row[1:] == ("a b.onnx", "p.vnnlib", 1.5, None)


def test_the_timeouts_share_one_decimal_mark(tmp_path):
    def timeouts(*cells):
        (tmp_path / "list.csv").write_text("".join(f'n.onnx,p.vnnlib,"{c}"\n' for c in cells))
        return [row.error or row.timeout for row in read_instances(tmp_path / "list.csv")]

    assert timeouts("1.200", "30,5") == timeouts("1,200", "30.5") == [1200, 30.5]
    assert "'1,200' is unclear" in timeouts("1,200", "30")[0]
