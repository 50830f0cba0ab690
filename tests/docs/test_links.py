"""What the docs point to exists: pages, headings and files of the repository."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from runs.core.workflow import schema

ROOT = Path(__file__).parents[2]
FOLDERS = ("docs", "examples", "tests", "benchmarks")
PAGES = sorted([*ROOT.glob("*.md"), *(page for name in FOLDERS for page in (ROOT / name).rglob("*.md"))])

# Routes such as `runs/ID/wait/` start as paths do. They have capitals, a query or a method before them.
PATH = re.compile(
    r"(?<![^\s\"=])(?:\./)?"
    r"((?:simweb|runs|workers|tests|docs|examples|scripts|benchmarks|templates|static|\.ci)/[a-z0-9_./-]*)"
    r"(?=$|[\s\":])"
)
REQUEST = re.compile(r"(GET|POST|PUT|PATCH|DELETE) ")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def tokens(page):
    for token in parse(page):
        yield token
        yield from token.children or ()


def anchors(page):
    """As GitHub makes them: no punctuation, hyphens for spaces, and a number on a repeat."""
    found = set()
    blocks = parse(page)
    for number, block in enumerate(blocks):
        if block.type != "heading_open":
            continue
        title = "".join(part.content for part in blocks[number + 1].children)
        plain = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        anchor = plain
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{plain}-{repeats}"
        found.add(anchor)
    return found


def links(page):
    """Each link or image that stays in the repository: as written, its file, and its anchor."""
    for token in tokens(page):
        address = token.attrs.get("href") or token.attrs.get("src")
        if address and not re.match(r"[a-z]+:", address):
            path, _, anchor = unquote(address).partition("#")
            target = (page.parent / path).resolve() if path else page
            yield address, target, anchor


def broken_links(page):
    return [
        address
        for address, target, anchor in links(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))
    ]


def missing_paths(page):
    code = [token.content for token in tokens(page) if token.type in ("code_inline", "fence")]
    named = [path for text in code if not REQUEST.match(text) for path in PATH.findall(text)]
    return [path for path in named if not (ROOT / path).exists()]


@each_page
def test_every_link_leads_to_a_file_and_a_heading_that_exist(page):
    assert broken_links(page) == []


@each_page
def test_every_path_of_the_repository_that_a_page_names_exists(page):
    assert missing_paths(page) == []


def test_a_wrong_link_anchor_or_path_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# OAR's `mode`\n\n[fine](#oars-mode) [a](#mode) [b](gone.md) ![c](gone.png) `[code](no.md)`\n\n"
        "`runs/actions.py` `runs/gone.py` `runs/ID/wait/` `GET runs/7/`\n\n```sh\ncat examples/gone\n```\n"
    )
    assert broken_links(page) == ["#mode", "gone.md", "gone.png"]
    assert missing_paths(page) == ["runs/gone.py", "examples/gone"]


def test_every_page_of_the_manual_can_be_reached_from_the_readme():
    reached = set()
    pending = [ROOT / "README.md"]
    while pending:
        page = pending.pop()
        if page in PAGES and page not in reached:
            reached.add(page)
            pending += [target for _, target, _ in links(page)]
    assert set((ROOT / "docs").rglob("*.md")) - reached == set()


def test_every_key_of_a_workflow_and_of_a_task_is_in_the_reference():
    quoted = {token.content for token in tokens(ROOT / "docs/workflows.md") if token.type == "code_inline"}
    assert {*schema.WORKFLOW, *schema.TASK} - quoted == set()
