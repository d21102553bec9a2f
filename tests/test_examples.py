"""The examples use only public names, and run at a small size."""

import ast
import inspect
import runpy
from pathlib import Path

import pytest

import netwright

EXAMPLES = Path(__file__).parents[1] / "examples"


def names_from_netwright(tree):
    """The dotted names that a script imports, and those that it reads as attributes of them."""
    bound = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            bound |= {each.asname or each.name: prefix + each.name for each in node.names}
    names = set(bound.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            head, _, rest = ast.unparse(node).partition(".")
            names.add(f"{bound.get(head)}.{rest}")
    return {name for name in names if name.partition(".")[0] == "netwright"}


def is_public(name):
    """Whether each module along the name lists the next part in its `__all__`."""
    owner = netwright
    for part in name.split(".")[1:]:
        if not inspect.ismodule(owner):
            break
        if part not in getattr(owner, "__all__", ()):
            return False
        owner = getattr(owner, part)
    return True


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_uses_only_public_names(path):
    names = names_from_netwright(ast.parse(path.read_text(encoding="utf-8")))

    assert names
    assert [name for name in names if not is_public(name)] == []


@pytest.mark.parametrize(
    "script",
    [
        "from netwright.landscape.wide.regimes import train_wide",
        "import netwright.reports.figures",
        "from netwright import separation as s; s.families.bounds",
    ],
)
def test_a_private_name_is_noticed(script):
    assert not all(map(is_public, names_from_netwright(ast.parse(script))))


@pytest.mark.long
def test_the_deep_model_beats_pod_and_a_shallow_network(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    *others, deep = runpy.run_path(str(EXAMPLES / "error_against_size.py"))["curves"].values()

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert all(deep[-1][1] < error for curve in others for _, error in curve)


@pytest.mark.long
def test_training_keeps_the_construction_and_does_not_find_it_in_ten_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    results = runpy.run_path(str(EXAMPLES / "learnability.py"))["results"]

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert len(results) == 4
    for built, errors in results.values():
        assert max(built, *errors["deep, from the construction"]) < 0.4
        assert min(errors["deep, random start"]) > built


@pytest.mark.long
def test_the_gallery_in_the_manual_has_todays_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png")])
    rows = runpy.run_path(str(EXAMPLES / "gallery.py"))["rows"]
    page = (EXAMPLES.parent / "docs/guides/published.md").read_text(encoding="utf-8")

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert len(rows) == 12
    for row in rows:
        start, units, _, _ = row.rsplit("|", 3)
        (listed,) = (line for line in page.splitlines() if line.startswith(start))
        assert int(listed.rsplit("|", 3)[1]) == pytest.approx(int(units), rel=0.05)
