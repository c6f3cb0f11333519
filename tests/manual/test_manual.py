"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def with_examples(page):
    return EXAMPLE.search(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", list(filter(with_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text(encoding="utf-8"))), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    try:
        names = runpy.run_path(str(script), run_name="__main__")
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "jax"):
            raise
        pytest.skip(f"{error.name} is not installed")
    assert "pl" in names


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text(encoding="utf-8"))
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_list_of_passes_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "describe_passes.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/describe_passes.py"
