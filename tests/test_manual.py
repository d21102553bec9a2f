"""The manual's snippets run, its site builds, and its links and paths lead somewhere."""

import operator
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from manual_files import provide

import netwright

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def label(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """Each snippet's language and text. Those marked text are synopses, or need other machines."""
    return re.findall(r"```(python|sh|console|json)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(language, text):
    lines = text.replace("\\\n", " ").splitlines()
    if language == "console":
        return [line[2:] for line in lines if line.startswith("$ ")]
    return [line for line in lines if not line.startswith("make ")]  # .ci/run runs those


@pytest.mark.long
@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=label)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for text in (text for language, text in blocks(page) if language == "json"):
        Path("formulas.json").write_text(text)
    names = {}
    for language, text in blocks(page):
        if language == "python":
            Path("snippet.py").write_text(text, encoding="utf-8")
            names = runpy.run_path("snippet.py", names)
        elif language != "json":
            for command in commands(language, text):
                provide(command, page.stem)
                ran = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
                expected = int(status[1]) if (status := re.search(r"# exit (\d)$", command)) else 0
                assert (ran.returncode, "Traceback" in ran.stderr) == (expected, False), (
                    command + ran.stdout + ran.stderr
                )


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_name_existing_pages_and_headings(page):
    """As GitHub reads them. Building the site checks them as MkDocs does."""
    links = re.findall(r'(?:\]\(|src=")(\S+\.(?:md|png|svg))#?(\S*?)[)"]', page.read_text("utf-8"))
    for name, anchor in links:
        text = (page.parent / name).read_text("utf-8", errors="replace").lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)

        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]


def test_the_readme_leads_to_every_page():
    assert not [page for page in PAGES[1:] if f"({label(page)})" not in PAGES[0].read_text("utf-8")]


def test_the_site_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert built.returncode == 0, built.stderr


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_the_source_paths_on_a_page_exist(page):
    """A path starts at the root or in the package, and is a folder or a Python file."""
    text = page.read_text("utf-8")
    paths = re.findall(r"`(?:python )?((?:\w+/)+(?:\w+\.pyi?)?|\w+\.pyi?)[` ]", text)
    starts = [ROOT, ROOT / "src" / "netwright"]

    assert not [path for path in paths if not any((start / path).exists() for start in starts)]


def test_the_pages_that_the_code_names_exist():
    files = [file for part in ("src", "examples") for file in (ROOT / part).rglob("*.py")]
    named = {
        name for file in files for name in re.findall(r"docs/[\w/-]+\.\w+", file.read_text("utf-8"))
    }

    assert not [name for name in named if not (ROOT / name).exists()]


def test_every_theorem_of_the_sources_has_a_public_function():
    lines = (ROOT / "docs" / "mathematics" / "sources.md").read_text("utf-8").splitlines()
    rows = [line.split(" | ")[:2] for line in lines if line.startswith("| ")]
    theorems = [row for row in rows if re.search("Theorem|Proposition|Corollar|Lemma", row[0])]

    assert len(theorems) > 30
    assert [result for result, cell in theorems if "`" not in cell] == []
    for _, cell in rows:
        for name in re.findall(r"`([\w.]+)`", cell.partition(" with ")[0]):
            assert callable(operator.attrgetter(name)(netwright)), name


def test_the_reference_is_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "reference.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run python docs/reference.py"
