"""Searching a log, telling failures apart, a running unit's files, and the command that it ran."""

import pytest

from runs.hosts import live_files
from runs.pages import log_search
from runs.store.logs import Log
from workers.protocol.reports import Peeked


def found(content, text):
    log = Log(1, "lease", 0)
    log.write(0, content)
    return log_search.search(log, text, 0)["matches"]


def test_a_search_reads_the_text_that_is_shown(server):
    content = "ok\n\x1b[31mERROR\x1b[0m: mesh\n10%\r20%\nÉtude\r\nlong one\r\x1b[Kshort".encode()
    expected = {"error: mesh": [2], "0m": [], "10%": [], "20%": [3], "étude": [4], "one": [], "short": [5]}
    assert {text: [match["line"] for match in found(content, text)] for text in expected} == expected
    assert found(content, "r: m")[0]["parts"] == ["ERRO", "R: m", "esh"]


@pytest.mark.parametrize("before", [0, 115, 118, 500])
def test_a_line_longer_than_a_block_is_found_once(server, monkeypatch, before):
    for name, size in {"BLOCK": 20, "LONGEST_LINE": 100, "OVERLAP": 10}.items():
        monkeypatch.setattr(log_search, name, size)
    matches = found(b"x" * before + b"needle" + b"y" * 300 + b"needle\nneedle", "needle")
    assert [(match["line"], match["offset"]) for match in matches] == [(1, before), (2, before + 313)]


def test_failures_with_one_farewell_are_told_apart_by_what_came_before(admin, fleet):
    advice = b"Rank 0 stops.\nSee the manual.\nOr ask.\n"
    reasons = [
        b"negative volume\n",
        b"licence expired\n",
        b"ERROR: mesh\n" + advice,
        b"ERROR: disk\n" + advice,
    ]
    reasons.append(b"\x1b[31mERROR\x1b[0m: disk\n" + advice)
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a, sweep: {count: 5}}]")
    host.work("failed", log=lambda unit: reasons[unit.index] + b"Simulation aborted.\n")
    groups = admin.read(f"runs/{run}/why/")["failures"]
    assert [(group["index"], group["count"]) for group in groups] == [(3, 2), (0, 1), (1, 1), (2, 1)]


@pytest.fixture
def running(admin, fleet, monkeypatch):
    """A unit's address and files. Its host answers with 100 bytes at a time."""
    files = {"out/a.png": bytes(range(256)), "out/a.txt": b"".join(b"line %d\n" % n for n in range(5000))}

    def peek(unit, path="", offset=0):
        if not path:
            return Peeked(id="", files=[{"path": name, "size": len(data)} for name, data in files.items()])
        content = files[path][offset : offset + (100 if path.endswith("png") else 20_000)]
        return Peeked(id="", content=content, offset=offset, size=len(files[path]))

    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}]")
    host.start(host.lease())
    monkeypatch.setattr(live_files, "peek", peek)
    return f"/runs/{run}/tasks/a/units/0/files/", files


def test_a_running_units_large_files_are_shown_and_downloaded(web, running):
    address, files = running
    image = web.get(web.get(address, {"path": "out/a.png"}).context["source"])
    assert (image.content, image["Content-Type"]) == (files["out/a.png"], "image/png")
    assert "sandbox" in image["Content-Security-Policy"]
    text = web.get(address, {"path": "out/a.txt"})
    assert "line 0\n" in text.text and "line 4999\n" in text.text
    assert web.get(text.context["source"]).content == files["out/a.txt"]


def test_a_file_that_is_rewritten_or_too_large_is_refused(web, running, monkeypatch):
    address, files = running
    peek = live_files.peek

    def rewrite(unit, path="", offset=0):
        if offset:
            files[path] = b"x" * 256
        return peek(unit, path, offset)

    monkeypatch.setattr(live_files, "peek", rewrite)
    assert "was rewritten" in web.get(address + "content/", {"path": "out/a.png"}).text
    monkeypatch.setattr(live_files, "LARGEST_WHOLE", 10)
    assert "only up to 10 B" in web.get(address + "content/", {"path": "out/a.png"}).text


def test_a_missing_path_is_not_an_empty_folder(web, running):
    shown = web.get(running[0], {"path": "out/b"})
    assert "no file or folder <code>out/b</code>" in shown.text
    assert [item["name"] for item in shown.context["page"]] == ["out"]


def test_a_units_command_has_no_placeholder_left(web, admin, fleet):
    host = fleet.add()
    command = "go --in={{ inputs.r }}/x {{ unit_seed }} {{ index }}"
    run = admin.submit(f"tasks: [{{id: a, run: a}}, {{id: b, run: '{command}', inputs: {{r: a}}}}]")
    seed = host.work()[-1].units[0].seed
    shown = web.get(f"/runs/{run}/tasks/b/units/0/provenance/").context["work"]
    assert shown == f'go --in="$SIMWEB_INPUT_r"/x {seed} 0'
