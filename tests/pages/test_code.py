"""A run's code in the browser: reading it, and the links to its lines."""

import re
from html import unescape

import pytest

from runs.models import Run
from runs.pages.code import lines

ONE = "tasks: [{id: a, run: a}]"
FILES = {
    "case/solve.py": "import os\n\n\fx = '<b>'\r\nprint(x)\n",
    "case/main.c": "",
    "src/grid.f90": "end\n",
    "src/a/util.c": "",
    "src/b/util.c": "",
    "a b&c.bin": "\0",
}


def shown_lines(reply):
    rows = re.findall(r'<div id="L(\d+)">.*?<code>(.*?)</code>', reply.text)
    return {int(number): unescape(re.sub(r"<[^>]*>", "", html)) for number, html in rows}


@pytest.fixture
def run(admin):
    return admin.submit(ONE, FILES, directory="case")


def test_a_file_is_shown_as_text_with_the_line_numbers_that_its_compiler_gives(web, run):
    reply = web.get(f"/runs/{run}/code/", {"path": "case/solve.py"})
    assert shown_lines(reply) == {1: "import os", 2: "", 3: "^Lx = '<b>'", 4: "print(x)"}
    assert "<b>'" not in reply.text
    assert [item["name"] for item in reply.context["page"]] == ["main.c", "solve.py"]
    download = web.get(f"/runs/{run}/code/content/", {"path": "case/solve.py"})
    assert download.getvalue() == FILES["case/solve.py"].encode()
    assert "sandbox" in download["Content-Security-Policy"]


def test_what_cannot_be_shown_says_why(web, admin, run):
    def text(**query):
        return web.get(f"/runs/{run}/code/", query).text

    assert "This file isn't text" in text(path="a b&c.bin")
    assert "This file is empty" in text(path="case/main.c")
    assert "no file or folder <code>src/c</code>" in text(path="src/c")
    assert "there is no line 9" in text(path="src/grid.f90", line=9)
    assert "This run has no code" in web.get(f"/runs/{admin.submit(ONE)}/code/").text


def test_a_line_of_a_long_file_opens_its_page_and_a_search_finds_deep_files(web, run, monkeypatch):
    monkeypatch.setattr(lines, "PAGE_LINES", 2)
    assert list(shown_lines(web.get(f"/runs/{run}/code/", {"path": "case/solve.py", "line": 3}))) == [3, 4]
    found = web.get(f"/runs/{run}/code/", {"search": "UTIL"}).context["page"]
    assert [item["path"] for item in found] == ["src/a/util.c", "src/b/util.c"]


def test_a_name_in_a_log_is_linked_only_if_it_is_certainly_a_file_of_the_run(web, admin):
    sources = [
        {"name": "app", "snapshot": admin.snapshot(FILES)},
        {"name": "lib", "snapshot": admin.snapshot({"mesh.py": ""})},
    ]
    run = admin.submit("tasks: [{id: a, run: a}]", sources=sources, directory="case")
    expected = {
        "solve.py": "app/case/solve.py",
        "./../src/a/util.c": "app/src/a/util.c",
        "grid.f90": "app/src/grid.f90",
        "/scratch/slots/3/work/case/./solve.py": "app/case/solve.py",
        "/home/ada/simweb/units/0a1b/sources/lib/mesh.py": "lib/mesh.py",
    }
    doubtful = ["util.c", "/home/ada/work/case/solve.py", "/usr/lib/python3/solve.py", "<string>"]
    found = web.get(f"/runs/{run}/tasks/a/units/0/log/files/", {"name": [*expected, *doubtful]}).json()
    assert found == {name: f"/runs/{run}/code/?path={path}" for name, path in expected.items()}


def test_a_reused_units_log_leads_to_the_code_that_wrote_it(web, admin, fleet):
    host = fleet.add()
    first = admin.submit(ONE, {"s.py": "1\n"})
    host.work(log=b"s.py:1: warning\n")
    second = admin.submit(ONE, {"s.py": "2\n"}, reuse=first)
    fleet.schedule()
    found = web.get(f"/runs/{second}/tasks/a/units/0/log/files/", {"name": "s.py"}).json()
    assert found == {"s.py": f"/runs/{first}/code/?path=s.py"}


def test_an_edit_reuses_units_only_after_a_failure(web, admin, fleet):
    host = fleet.add()
    workflow = "tasks: [{id: a, run: a}, {id: b, run: b, when: 1 > 2}]"
    offered = {}
    for outcome in ("succeeded", "failed"):
        run = admin.submit(workflow, {"s.py": ""})
        host.work(outcome)
        offered[admin.run(run)["state"]] = "reuse=" in web.get(f"/runs/{run}/code/").context["mend"]
    assert offered == {"succeeded": False, "failed": True}


def test_each_number_of_a_diff_leads_to_that_line_of_its_own_run(web, admin):
    old = admin.submit(ONE, {"a b.py": "x = 1\ny = 2\n", "gone.py": "z\n"})
    sources = [
        {"name": "source", "snapshot": admin.snapshot({"a b.py": "w = 0\nx = 1\ny = 3\n"})},
        {"name": "lib", "snapshot": admin.snapshot({"new.py": "n\n"})},
    ]
    new = admin.submit(ONE + "\nname: other", sources=sources)
    diff = web.get("/compare/code/", {"runs": f"{old},{new}"}).text
    reached = set()
    for address, line in re.findall(r'<a href="([^"]+)#L(\d+)"', diff):
        run = Run.objects.get(id=address.split("/")[2])
        reached.add((run.id, shown_lines(web.get(unescape(address)))[int(line)]))
    assert reached == {
        *((old, text) for text in (ONE, "x = 1", "y = 2", "z")),
        *((new, text) for text in (ONE, "name: other", "w = 0", "x = 1", "y = 3", "n")),
    }
