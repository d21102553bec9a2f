"""What reports and notebook summaries say. test_report_browser.py checks what they draw."""

import json
import re
from base64 import b64decode
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from long_run import quick_then_long
from report_cases import DATA, HOSTILE, chord, front, hostile_model, hostile_network, stored

import netwright
from netwright import Certificate, InputError, Layer, Network, rom
from netwright.reports.pages import states
from netwright.reports.pages.searches import growing_frontier


@pytest.fixture
def page(tmp_path):
    def written(source, **options):
        netwright.report(source, tmp_path / "page.html", **{"timeout": 0} | options)
        return (tmp_path / "page.html").read_text("utf-8")

    return written


def words(html):
    html = re.sub(r"<(style|script).*?</\1>", "", html, flags=re.DOTALL)
    html = re.sub(r"</?(strong|code|bdi)>", "", html)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def rows(html, label):
    table = re.search(f'aria-label="{label}".*?<tbody>(.*?)</tbody>', html, re.DOTALL)[1]
    cells = (re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row) for row in table.split("</tr>")[:-1])
    return [list(map(words, row)) for row in cells]


def pictures(html):
    """The text in each image, which must be well-formed SVG."""
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    return [" ".join(ElementTree.fromstring(b64decode(each)).itertext()) for each in images]


def test_the_command_repeats_a_certificate_as_a_claim_and_names_no_address(cli, tmp_path):
    source, target = tmp_path / "my net.onnx", tmp_path / "page.html"
    netwright.save(chord(0.2500001, assumptions=("the moon is full",)), source)

    status, out, err = cli("report", source, "-o", target, "--timeout", 0, "--json")

    assert (status, json.loads(out), err) == (0, {"source": str(source), "file": str(target)}, "")
    html = target.read_text("utf-8")
    for phrase in (
        "output ≈ x^2",
        "|network − formula| ≤ 0.2501",
        "x ∈ [0, 1]",
        "said to be proved, given the assumptions",
        "the moon is full",
        "only the file's own claim",
        "netwright verify 'my net.onnx'",
        "None is drawn: the timeout was 0",
    ):
        assert phrase in words(html)
    assert rows(html, "Errors") == [["output", "0.2501", "0.25"]]
    assert "default-src 'none'" in unescape(html)
    assert "://" not in html
    assert str(tmp_path) not in html


def test_the_frontier_brackets_the_known_optimum_and_marks_the_network(page):
    html = page(netwright.compile("x^2", {"x": (0, 1)}, 1e-3, depth=1), timeout=300)

    depth, built, least = map(int, rows(html, "Frontier")[0])
    assert (depth, built) == (1, 12)  # M pieces err by 1/(8M²)
    assert 10 <= least <= 11
    assert "this network" in pictures(html)[-1]
    assert "incomplete" not in html


def test_each_network_of_the_frontier_is_given_as_soon_as_it_is_built():
    stages = [built for _, built in growing_frontier(["x^2"], {"x": (0, 1)}, (), 1e-4, "float64")]

    assert [len(built) for built in stages] == list(range(len(stages)))
    assert len(stages) > 3
    assert stages[-1][1] == 36  # M pieces err by 1/(8M²)


def test_a_reduced_model_in_place_of_a_network_is_sent_to_its_commands(cli):
    status, _, error = cli("verify", DATA / "version1_still.nwr")

    assert (status, "`netwright report`" in error) == (2, True)


def test_a_claim_is_shown_with_its_conditions_and_limits(page):
    network = chord(1.0, "sin(x)/x", where=["x^2 <= 0.5"], singularities=["x = 0"])

    text = words(page(network))

    assert "x ∈ [0, 1], where x^2 <= 0.5" in text
    assert "Limits taken x = 0" in text


def test_a_search_is_stopped_at_its_timeout(page):
    assert "None is drawn: the timeout of 0.01 s ran out" in words(page(chord(), timeout=0.01))


@pytest.mark.long
def test_a_bound_that_cannot_be_built_leaves_the_lower_bound(page):
    text = words(html := page(chord(1e-18), timeout=300))

    assert "this network" in pictures(html)[-1]
    assert "built" not in pictures(html)[-1]
    assert "other depths is incomplete" in text
    assert "in exact arithmetic its certificate is false" in text


@pytest.mark.parametrize(
    ("network", "is_false"),
    [
        (chord(0.249), True),
        (chord(side="upper"), False),
        (chord(side="lower"), True),
        (chord(rtol=0.5, atol=0.17), False),  # x − 1.5x² reaches 1/6
        (chord(rtol=0.5, atol=0.16), True),
        (chord(0, "x*(sin(x)^2 + cos(x)^2)"), False),  # only the samples of the formula err
    ],
)
def test_only_a_false_certificate_gets_the_warning(page, network, is_false):
    assert ("contradicts the certificate" in page(network)) == is_false


@pytest.mark.parametrize(
    ("network", "phrase"),
    [
        (chord(formula="<j0>", evidence="estimated", method="99 samples"), "which is no proof"),
        (chord(formula="<j0>"), "this function is known only by its values"),
        (chord(formula="x +"), "the formula cannot be read"),
        (chord(0, "x"), "a frontier needs an error above 0"),
        (chord(domain={"x": (1, 1)}), "the box is a single point"),
        (chord(1e308, "x", domain={"x": (-1e308, 1e308)}), "Nothing is drawn"),
        (Network([Layer([[1e300]], [0.0]), Layer([[1e300]], [0.0])]), "names no box"),
        (Network([Layer([[2.0]], [0.0], "identity")]), "nothing is claimed"),
    ],
)
def test_what_cannot_be_shown_is_explained(page, network, phrase):
    assert phrase in words(page(network))


@pytest.mark.long
@pytest.mark.parametrize("inputs", quick_then_long([2, 5], 1))
def test_several_inputs_and_outputs_each_get_their_own_error(page, inputs):
    names, offsets = [f"x{k}" for k in range(inputs)], np.arange(1.0, 15) / 16
    claim = Certificate(
        formulas=["+".join(f"{k + 1}*{name}" for k, name in enumerate(names))] * 14,
        domain={name: (k, k + 1) for k, name in enumerate(names)},
        error_bounds=2 * offsets,
        evidence="proved",
    )
    layer = Layer(np.tile(np.arange(1.0, inputs + 1), (14, 1)), offsets, "identity")

    html = page(Network([layer], certificate=claim))

    assert [float(row[2]) for row in rows(html, "Errors")] == pytest.approx(offsets[:12])
    assert len(pictures(html)) == 8
    assert "The first 4 of 14 outputs are drawn" in html


def test_a_box_is_matched_by_name_and_a_deep_network_stays_short(page):
    layers = [Layer(np.eye(2 + k % 2, 3 - k % 2), np.zeros(2 + k % 2)) for k in range(400)]
    network = Network(layers, inputs=("a", "b", "c"))

    html = page(network, domain={"c": (5, 6), "a": (1, 2), "b": (3, 4)})

    assert "output1, which runs from 1 to 2" in unescape(html)
    assert len(rows(html, "Layers")) == 15
    assert len(html) < 200_000


def test_names_in_pictures_are_not_read_as_mathematics(page):
    assert "$\\no$ {{7*7}}<!--" in pictures(page(hostile_network()))[0]


@pytest.mark.long
def test_a_fitted_model_shows_the_errors_of_its_file_and_the_same_page_twice(page, tmp_path):
    model, other = stored("mesh"), tmp_path / "no suffix"
    rom.save(model, other)

    html = page(other)

    table = rows(html, "Error against size")
    assert ["POD", str(model.coefficients), f"{model.pod_error:.2g}"] in table
    assert {row[0] for row in table} == {"POD", model.method}
    assert "://" not in html
    assert html == page(other)


@pytest.mark.long
def test_an_equations_pod_has_the_rank_of_its_solutions_and_coarser_models_are_built(page):
    box = {"x": (0, 6), "t": (0, 1), "m": (0, 1)}
    model = rom.build("sin(x)", box, 1e-3, speed="1+m*t^2")  # in the span of sin and cos

    table = rows(page(model, timeout=300), "Error against size")

    pod = [float(error) for name, _, error in table if name == "POD"]
    assert pod[0] > 0.5
    assert pod[1] < 1e-3
    assert ["this model", f"{model.numbers:,}", f"{model.estimated_error:.2g}"] in table
    assert table[0][0] == "larger tolerance"


@pytest.mark.long
@pytest.mark.parametrize("parameters", [0, 12])
def test_a_page_stays_small_however_many_parameters_there_are(page, parameters):
    html = page(front(parameters))

    assert html.count('<input type="range"') == 1 + parameters
    assert len(html) < 2_500_000


@pytest.mark.parametrize(
    "ends", [(0, np.pi), (-1e-300, 1e-300), (1e9, 1e9 + 1e-3), (-1e308, 1e308), (1 / 3, 2 / 3)]
)
def test_stops_are_distinct_and_span_their_range_from_inside(ends):
    stops, (low, high) = states._stops(*np.array(ends, float), 81), ends

    assert (np.diff(stops) > 0).all()
    assert 0 <= stops[0] - low <= high / 1e3 - low / 1e3
    assert 0 <= high - stops[-1] <= high / 1e3 - low / 1e3


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("absent.onnx", [], "No such file"),
        ("absent.nwr", [], "No such file"),
        ("../conftest.py", [], "not an ONNX file"),
        ("version1.onnx", ["--on", "x=0:1"], "leave out --on"),
        ("version1_mesh.nwr", ["--on", "x=0:1"], "leave out --on"),
        ("version1.onnx", ["--timeout", "nan"], "0 or more seconds"),
    ],
)
def test_bad_input_leaves_an_existing_page_alone(cli, tmp_path, source, options, cause):
    (target := tmp_path / "page.html").write_text("before")

    status, out, err = cli("report", DATA / source, "-o", target, *options)

    assert (status, out, err.count("\n"), target.read_text()) == (2, "", 1, "before")
    assert cause in err


def test_wrong_arguments_are_named(tmp_path):
    netwright.save(chord(), source := tmp_path / "net")
    plain = replace(chord(), certificate=None)
    for arguments, options, cause in [
        ((source, source), {}, "also uses that file"),
        ((source, tmp_path / "other.onnx"), {}, "in .html"),
        ((source, tmp_path / "absent" / "a.html"), {}, "does not exist"),
        ((tmp_path / "a.html", plain), {}, "and then a path"),
        ((plain, tmp_path / "a.html"), {"domain": {"a": (0, 1), "b": (0, 1)}}, "each input"),
        ((42, tmp_path / "a.html"), {}, "int"),
    ]:
        with pytest.raises(InputError, match=cause):
            netwright.report(*arguments, **options)
    assert list(tmp_path.iterdir()) == [source]


def test_notebooks_display_the_main_facts():
    members = [Network([Layer([[a]], [0.0]), Layer([[1.0]], [0.0])]) for a in (1.0, 2, 3, 4)]
    family, fitted = rom.reduce_networks([1, 2, 3, 4], members), stored("sheet")

    for subject, phrase in [
        (chord(0.2500001, side="upper"), "≤ 0.2501 and network ≥ formula (proved)"),
        (chord(assumptions=("luck",)), "(proved, given the assumptions) Assumptions luck"),
        (members[0], "Certificate none"),
        (fitted, f"Estimated error {fitted.estimated_error:.2g}"),
        (front(1), "Speed c 1+1*m1/100 u at t = 0 step(0.1-x)"),
        (family, "Parameters p1 ∈ [1, 4]"),
    ]:
        assert phrase in words(subject._repr_html_())


@pytest.mark.parametrize("make", [hostile_network, hostile_model])
def test_a_notebook_summary_keeps_names_as_text(make):
    table = ElementTree.fromstring(make()._repr_html_())

    assert {each.tag for each in table.iter()} == {"table", "tr", "th", "td"}
    assert HOSTILE[0] in "".join(table.itertext())
