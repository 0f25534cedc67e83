"""Every relative link in the README, the changelog and the manual leads to a file and a heading that exist."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKDOWN = MarkdownIt().enable("table")


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings. It numbers a heading that is repeated."""
    tokens, slugs = MARKDOWN.parse(page.read_text(encoding="utf-8")), []
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[position + 1].children)
            slugs.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return {f"{slug}-{n}" if n else slug for slug in slugs for n in range(slugs.count(slug))}


def broken_links(page):
    """Return the targets of a page's relative links and images that do not exist."""
    parts = [part for token in MARKDOWN.parse(page.read_text(encoding="utf-8")) for part in token.children or ()]
    broken = []
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_missing_files_and_headings_are_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `train.lr` key\n\n## Notes\n\n## Notes\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n\n[a](#top) [b](other.md#the-trainlr-key) [c](other.md#notes-1) [d](https://example.com/x#y)\n"
        "`[code](ignored.md)` [e](other.md#comment) [f](#notes) ![g](plot.png)\n\n| table |\n|---|\n| [h](gone.md) |\n"
    )
    assert broken_links(page) == ["other.md#comment", "#notes", "plot.png", "gone.md"]
