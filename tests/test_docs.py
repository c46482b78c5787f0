import re

import pytest

import driveops
from tests.support import ROOT
from tests.test_public_api import signature

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLES = [(page, code) for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize(("page", "code"), SAMPLES, ids=[page.name for page, _ in SAMPLES])
def test_code_samples_run(page, code):
    assert "assert" in code or "backward" in code
    exec(compile(code, str(page), "exec"), {})


def test_quoted_source_is_the_real_one():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    quotes = re.findall(r"```py\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_links_to_sections_lead_to_headings():
    for page in PAGES:
        for file, section in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                page.name,
                section,
            )


def test_the_manual_has_each_function_with_its_signature():
    manual = "".join(page.read_text() for page in PAGES if page.name not in ("README.md", "benchmarks.md"))
    for name in driveops.__all__:
        assert re.search(rf"[`.]{name}\b", manual), name
        for written in re.findall(rf"`{name}(\([^`]*\))`", manual):
            assert written.replace('"', "'") == signature(getattr(driveops, name)), name
