"""The manual's Python snippets run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(snippets(page)), encoding="utf-8")

    assert [name for name in runpy.run_path("page.py") if not name.startswith("__")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_existing_pages_and_headings(page):
    for name, anchor in re.findall(r"\]\((\S+\.md)#?(\S*?)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / name).read_text(encoding="utf-8").lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)

        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings
        ]
