import re
from pathlib import Path

import pytest

from docs.generate import PAGES

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_generated_page_is_current(path):
    assert path.read_text(encoding="utf-8") == PAGES[path](), "run make docs"


def test_every_page_that_a_message_or_a_comment_names_exists():
    folders = ("daemon", "deploy", "diagnosis", "monitor", "profiler", "reports", "webhook")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.*") if file.suffix != ".pyc"]
    named = {page.decode() for file in files for page in re.findall(rb"\bdocs/[\w-]+\.md", file.read_bytes())}

    assert "docs/configuration.md" in named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_link_leads_to_a_page_and_a_heading():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"]\((?!http)([^)]+)\)", page.read_text("utf-8"))]

    def leads_somewhere(page, link):
        name, _, heading = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if heading else []
        return target.exists() and heading in (
            "",
            *(re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings),
        )

    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []
