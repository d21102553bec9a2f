import gzip
import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from netwright import InputError
from netwright.formats import vnnlib
from netwright.formats.vnnlib import Condition, read_property

HEAD = "(declare-const X_0 Real)\n(declare-const Y_0 Real)\n(declare-const Y_1 Real)\n"
BOXED = HEAD + "(assert (<= -2 X_0 2))\n"


@pytest.fixture
def read(tmp_path):
    def run(text):
        path = tmp_path / "p.vnnlib"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_property(path)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_competition_file_is_read_exactly(read, encoding, newline):
    text = f"""; label: 0 (é
        (set-logic QF_LRA) {HEAD}
        (assert (>= X_0 (- 1.0))) ; low
        (assert (<= X_0 1e-1)) (assert (<= X_0 7))
        (assert (or (and (>= Y_1 Y_0)) (and (< (* 0.1 Y_0) (/ X_0 3)))))
        (check-sat)"""
    found = read(text.replace("\n", newline).encode(encoding))
    (case,) = found.cases
    assert (found.inputs, found.outputs, case.box) == (1, 2, ((-1, Fraction(1, 10)),))
    assert case.clauses == (
        (Condition({1: 1, 0: -1}, {}, 0, False),),
        (Condition({0: Fraction(-1, 10)}, {0: Fraction(1, 3)}, 0, True),),
    )


def test_clauses_that_share_a_box_merge_and_an_empty_box_has_none(read):
    text = "(assert (or (<= 0 X_0 1) (<= 0 X_0 1.0) (<= 3 X_0 2) (<= 4 X_0 5)))"
    cases = read(HEAD + text + "(assert (or (> Y_0 0) (> Y_1 0)))").cases
    assert {case.box[0]: len(case.clauses) for case in cases} == {(0, 1): 4, (3, 2): 0, (4, 5): 2}


def test_constant_conditions(read):
    assert read(BOXED + "(assert (< Y_0 Y_0))").cases == ()
    assert read(BOXED + "(assert (<= Y_0 Y_0))").cases[0].clauses == ((),)


def _assertion(random, depth):
    """Random text, and its meaning as a function of (x, y0, y1)."""
    if depth == 0:
        name = random.choice(["<=", ">=", "<", ">", "="])
        test = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "=": "eq"}[name]
        a, b, c, d = map(int, random.integers(-2, 3, 4) * (random.random(4) < 0.6))
        text = f"({name} (- (* {a} X_0) (* Y_0 {b}) {d}) (/ (+ (- Y_1) Y_1 (* {c} Y_1)) -2))"
        return text, lambda x, y, z: getattr(operator, test)(a * x - b * y - d, c * z / -2)
    (first, f), (second, g) = (_assertion(random, random.integers(depth)) for _ in range(2))
    return [
        (f"(and {first} {second})", lambda *p: f(*p) and g(*p)),
        (f"(or {first} {second})", lambda *p: f(*p) or g(*p)),
        (f"(not {first})", lambda *p: not f(*p)),
    ][random.integers(3)]


def _holds(condition, x, ys):
    side = condition.constant + condition.inputs.get(0, 0) * x
    side += sum(factor * ys[j] for j, factor in condition.outputs.items())
    return side > 0 if condition.strict else side >= 0


@pytest.mark.parametrize("seed", range(60))
def test_the_cases_are_the_set_that_the_text_describes(read, seed):
    text, meaning = _assertion(np.random.default_rng(seed), 5)
    cases = read(f"{BOXED}(assert {text})").cases
    for x, *ys in product(range(-3, 4), range(-2, 3), range(-2, 3)):
        clauses = [
            c for case in cases if case.box[0][0] <= x <= case.box[0][1] for c in case.clauses
        ]
        unsafe = any(all(_holds(c, x, ys) for c in clause) for clause in clauses)
        assert unsafe == (abs(x) <= 2 and meaning(x, *ys))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "(assert (>= X_0 0))", "line 1: X_0 is unbounded.*upper"),
        (HEAD + "(assert (or (<= 0 X_0 1) (<= X_0 3)))", "X_0 is unbounded.*lower"),
        (BOXED + "(assert (> (* Y_0 X_0) 0))", "line 5: .*nonlinear"),
        (BOXED + "(assert (> (/ 1 Y_0) 0))", "line 5: .*nonlinear"),
        (BOXED + "(assert (> (/ Y_0 0.0) 0))", "divides by zero"),
        (BOXED + "(assert\n(> Y_2 0))", "line 6: 'Y_2' is not declared"),
        (BOXED + "(assert (> Y_0 nan))", "not a finite decimal"),
        (BOXED + "(assert (> Y_0 1e999999999))", "exponent"),
        (BOXED + "(assert (> Y_0 1e400))", "float64"),
        (BOXED + f"(assert (> Y_0 (* {'1e-900 ' * 50})))", "too many digits"),
        (BOXED + "(assert (> (abs Y_0) 1))", "abs.*not a linear term"),
        (BOXED + "(assert (> Y_0))", "not a condition"),
        (BOXED + "(assert ())", "not a condition"),
        (BOXED + "(assert (> Y_0 1)", "line 5: .*never closed"),
        (BOXED + ")", "closes nothing"),
        (BOXED + "(" * 5000, "nest"),
        (BOXED + "(assert (or (> Y_0 1) (> Y_1 1)))" * 40, "alternatives"),
        (BOXED + "(declare-const Y_0 Real)", "already declared on line 2"),
        (BOXED + "(declare-const Y_7 Real)", "Y_2 is not"),
        (BOXED + "(declare-const speed Real)", "neither an input"),
        (BOXED + "(declare-const Y_2 Int)", "Real"),
        ("(vnnlib-version <2.0>)", "VNN-LIB 2"),
        ("", "needs inputs"),
        (b"\x08\xff\x00", "line 1: expected"),
        (gzip.compress(b"", mtime=0), "gunzip"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_bad_files_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_property(tmp_path / "absent.vnnlib")
    monkeypatch.setattr(vnnlib, "MAX_BYTES", 20)
    with pytest.raises(InputError, match="larger than"):
        read(BOXED)


def test_common_and_alternative_conditions_count_together(monkeypatch, tmp_path):
    path = tmp_path / "p.vnnlib"
    path.write_text(BOXED + "(assert (or (> Y_0 1) (> Y_1 1)))" * 4 + "(assert (> Y_0 0))" * 2)
    monkeypatch.setattr("netwright.formats.vnnlib.MAX_CONDITIONS", 16 * 5)
    with pytest.raises(InputError, match="80 conditions"):
        read_property(path)
