"""The manual's links lead somewhere, and the README lists every page."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))


def local_links(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [README, ROOT / "sdk/typescript/README.md", *MANUAL], ids=lambda page: page.name
)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in local_links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no #{anchor}"


def test_the_readme_lists_every_page():
    assert set(MANUAL) <= {target for target, _ in local_links(README)}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_source_files_that_a_page_names_exist(page):
    for name in re.findall(r"`((?:\w+/)+\w+\.(?:py|proto))`", page.read_text()):
        assert (ROOT / name).exists() or (ROOT / "meshnode" / name).exists(), name


def test_the_architecture_page_quotes_the_tested_examples():
    tested = "".join(
        (ROOT / "tests" / name).read_text() for name in ("api/toy.py", "record/test_toy_kind.py")
    )
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)
    assert blocks
    for block in blocks:
        assert textwrap.dedent(block).strip() in tested
