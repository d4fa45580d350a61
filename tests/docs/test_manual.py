"""The manual stays true: its examples run, its links lead somewhere, and its lists are current."""

import re
from pathlib import Path

import pytest
from processes import python

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def outputs_of(page):
    """The text blocks that follow an example. One that holds times is marked `text varies`."""
    return re.findall(r"^```\n\n```text\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def without_places(text):
    return re.sub(r"\S+\.py:\d+", "", text)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks_of(p)], ids=lambda page: page.name)
def test_the_examples_of_a_page_print_and_warn_as_it_says(page, tmp_path):
    source, script = "\n".join(blocks_of(page)), tmp_path / "page.py"
    script.write_text(source, encoding="utf-8")
    done = python(script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for output in outputs_of(page):
        assert without_places(output) in without_places(done.stdout + done.stderr)
    lines = enumerate(source.splitlines(), 1)
    marked = {(n, name) for n, line in lines for name in re.findall(r"# (\w+Warning)", line)}
    warned = re.findall(r"^.*?(\d+): (\w*Warning): ", done.stderr, re.M)
    assert {(int(number), name) for number, name in warned} == marked, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)[)#]", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_list_of_missing_names_is_current():
    done = python(ROOT / "tools" / "missing_api.py")
    assert done.returncode == 0, done.stderr
    page = (ROOT / "docs" / "differences.md").read_text(encoding="utf-8")
    assert done.stdout in page, "Run: python tools/missing_api.py --write"


def test_the_api_reference_builds(tmp_path):
    done = python(ROOT / "tools" / "api_reference.py", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "`sum(a, axis=None" in (tmp_path / "sunsu.numpy.md").read_text(encoding="utf-8")
