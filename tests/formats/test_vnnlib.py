import gzip
import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from netwright import InputError
from netwright.formats.vnnlib import Condition, read_property

HEAD = "(declare-const X_0 Real)\n(declare-const Y_0 Real)\n(declare-const Y_1 Real)\n"
BOXED = HEAD + "(assert (<= -2 X_0 2))\n"
SECOND = """(vnnlib-version <2.0>)
(declare-network f
  (declare-input A real [2, 3]) (declare-input B real []) (declare-output Y real [2]))
"""


def _chained(value, count):
    """Lets within lets, each of which makes a new condition `a` of the one before."""
    return f"(assert (let ((a (> Y_0 0))) {f'(let ((a {value})) ' * count} a {')' * count}))"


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
        name = random.choice(["<=", ">=", "<", ">", "=", "!="])
        test = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "=": "eq", "!=": "ne"}[name]
        a, b, c, d = map(int, random.integers(-2, 3, 4) * (random.random(4) < 0.6))
        text = f"({name} (- (* {a} X_0) (* Y_0 {b}) {d}) (/ (+ (- Y_1) Y_1 (* {c} Y_1)) -2))"
        return text, lambda x, y, z: getattr(operator, test)(a * x - b * y - d, c * z / -2)
    (first, f), (second, g) = (_assertion(random, random.integers(depth)) for _ in range(2))
    return [
        (f"(and {first} {second})", lambda *p: f(*p) and g(*p)),
        (f"(or {first} {second})", lambda *p: f(*p) or g(*p)),
        (f"(not {first})", lambda *p: not f(*p)),
        (f"(=> {first} {second})", lambda *p: not f(*p) or g(*p)),
        (
            f"(let ((|a b| {first})) (or (not |a b|) (and |a b| {second})))",
            lambda *p: g(*p) or not f(*p),
        ),
    ][random.integers(5)]


def _holds(condition, x, ys):
    side = condition.constant + condition.inputs.get(0, 0) * x
    side += sum(factor * ys[j] for j, factor in condition.outputs.items())
    return side > 0 if condition.strict else side >= 0


@pytest.mark.parametrize("seed", range(60))
def test_the_cases_are_the_set_that_the_text_describes(read, seed):
    text, meaning = _assertion(np.random.default_rng(seed), 4)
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
        ("(vnnlib-version <2.0>)", "must follow the version"),
        (SECOND.replace("2.0", "3.0"), "version <3.0> is not supported"),
        (SECOND + "(declare-network g)", "line 4: .*several networks"),
        (SECOND.replace(" f", " f (equal-to g)"), "equal-to.*several networks"),
        (SECOND.replace(" f", ' f (declare-hidden H real [1] "h")'), "hidden nodes"),
        (SECOND.replace("real", "int8"), "type 'int8' is not supported"),
        (SECOND.replace("2, 3", "2 3"), "malformed"),
        (SECOND.replace("2, 3", "99999,99999"), "more than 2,000,000 elements"),
        (SECOND.replace("Y", "A"), "A is already declared"),
        (SECOND + "(assert (> (* Y[0] Y[1]) 0))", "nonlinear"),
        (SECOND + "(assert (> A[0,3] 0))", "not an element of A"),
        (SECOND + "(assert (> Y 0))", "one index for each axis"),
        (SECOND + "(assert (> Y[-1] 0))", "malformed"),
        (SECOND + "(assert (<= 0 A[0,0] 1))", r"line 3: A\[0,1\] is unbounded"),
        (SECOND.replace("B real", "B float32") + "(assert (> B Y[0]))", "mixes the types"),
        (
            SECOND.replace("B real", "B float32") + "(assert (let ((c 0.1)) (> B c)))",
            "'c' has no element type",
        ),
        (SECOND + "(declare-const X_0 Real)", "out of place"),
        (BOXED + "(assert (let ((a 1) (a 2)) (> Y_0 a)))", "different names"),
        (BOXED + "(assert (let (a) true))", "a let must read"),
        (BOXED + "(assert (and (let ((a 1)) (> Y_0 a)) (> Y_1 a)))", "'a' is not declared"),
        (BOXED + "(assert (let ((a (> Y_0 1))) (> a 0)))", "not a linear term"),
        (BOXED + "(assert (let ((a Y_0)) a))", "not a condition"),
        (BOXED + "(assert (> Y_0 |1|))", "not declared"),
        (BOXED + _chained("(and (or a (> Y_0 1)) (or (not a) (> Y_1 1)))", 60), "multiplied out"),
        (BOXED + _chained("(and (> Y_1 1) " * 20 + "a" + ")" * 20, 60), "nest more than 200"),
        (BOXED + f"(assert (distinct {'Y_0 ' * 2000}))", "repeats more than"),
        ("", "needs inputs"),
        (b"\x08\xff\x00", "line 1: expected"),
        (gzip.compress(BOXED.encode(), mtime=0)[:-9], "gzip compression is damaged"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_bad_files_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_missing_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        read_property(tmp_path / "absent.vnnlib")
    monkeypatch.setattr("netwright.formats.vnnlib.reader.MAX_BYTES", 50)
    with pytest.raises(InputError, match="larger than"):
        read(BOXED)
    with pytest.raises(InputError, match="larger than"):
        read(gzip.compress(b" " * 1000))


def test_common_and_alternative_conditions_count_together(monkeypatch, tmp_path):
    path = tmp_path / "p.vnnlib"
    path.write_text(BOXED + "(assert (or (> Y_0 1) (> Y_1 1)))" * 4 + "(assert (> Y_0 0))" * 2)
    monkeypatch.setattr("netwright.formats.vnnlib.assertions.MAX_CONDITIONS", 16 * 5)
    with pytest.raises(InputError, match="80 conditions"):
        read_property(path)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("(> |Y_0| 1)", "(> Y_0 1)"),
        ("(=> (> Y_0 1) (> Y_1 2) (> Y_1 Y_0))", "(or (<= Y_0 1) (<= Y_1 2) (> Y_1 Y_0))"),
        ("(let ((Y_0 Y_1) (Y_1 Y_0)) (> Y_0 (* 2 Y_1)))", "(> Y_1 (* 2 Y_0))"),
        ("(let ((a 1)) (> (let ((a (+ a Y_0))) a) (- a)))", "(> Y_0 -2)"),
        ("(> (/ Y_0 2 4) (* 2 3 Y_1 0.5))", "(> (* 0.125 Y_0) (* 3 Y_1))"),
        ("(> Y_0 limit)", "(> Y_0 0.75)"),
    ],
)
def test_names_and_implications_mean_what_smt_lib_says(read, text, plain):
    defined = BOXED + "(define-fun limit () Real (/ 3 4))"
    assert read(f"{defined}(assert {text})") == read(f"{BOXED}(assert {plain})")


@pytest.mark.parametrize("value", ["(and a a)", "(or a (or a a))", "(and a (and true a))"])
def test_sharing_does_not_multiply_the_work(read, value):
    assert read(BOXED + _chained(value, 90)) == read(BOXED + "(assert (> Y_0 0))")


def test_tensors_are_numbered_row_by_row_in_order(read):
    ends = [f"(<= {3 * i + j} A [ {i},\n{j} ] 10)" for i in range(2) for j in range(3)]
    found = read(f"{SECOND}(assert (and {' '.join(ends)} (== B 7) (!= Y[1] A[1,0])))")
    (case,) = found.cases

    assert case.box == (*((k, 10) for k in range(6)), (7, 7))
    assert case.clauses == (
        (Condition({1: -1}, {3: 1}, 0, True),),
        (Condition({1: 1}, {3: -1}, 0, True),),
    )


@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("number", ["0.1", "-3.3333333333", "16777217", "1e-44", "1e-60", "3.4e38"])
def test_numbers_have_the_type_of_their_tensor(read, kind, number):
    network = f"(declare-network f (declare-input X {kind} [1]) (declare-output Y real [1]))"
    (case,) = read(f"{network}(assert (== X[0] {number})) (assert (> Y[0] 0.1))").cases

    assert case.box == ((Fraction(float(np.dtype(kind).type(number))),) * 2,)
    assert case.clauses[0][0].constant == Fraction(-1, 10)
