"""Files that are edited for a rerun: what the new run records, and the patch that it offers."""

import json
import subprocess
from datetime import timedelta

import pytest
from django.utils import timezone

from runs.models import Run, Snapshot
from runs.operations import references
from runs.store import blobs, trees
from simweb.client import submission
from workers.protocol.files import tree_id

WORKFLOW = "tasks: [{id: a, run: a}]\n"
FILES = {
    "workflow.yaml": WORKFLOW.encode(),
    "solve.py": b"x = 1\ny = 2\n",
    "windows.f90": "\ufeff! Größe\r\nx = 1\r\nend".encode(),
    "old.in": "µ = 1\n".encode("cp1252"),
    "run.sh": b"#!/bin/sh\ntrue\n",
    "unused.txt": b"z\n",
    "mixed.txt": b"a\r\nb\n",
    "data.bin": b"\0\1",
}


def git(folder, *arguments):
    person = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", *person, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def tree(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    (folder / "run.sh").chmod(0o755)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(folder, *arguments)
    return folder


def as_the_client_records(folder):
    scanned = submission.draft(folder / "workflow.yaml").scan("source")
    return scanned, {"name": "source", "snapshot": tree_id(scanned.entries.values())} | scanned.provenance()


@pytest.fixture
def run(admin, tree):
    scanned, source = as_the_client_records(tree)
    for content in FILES.values():
        blobs.put([content])
    trees.make_snapshot(list(scanned.entries.values()))
    source["times"] = blobs.put([scanned.times().encode()])[0]
    return admin.submit(WORKFLOW, sources=[source])


def edit(web, run, path, change):
    opened = web.get(f"/runs/{run}/code/editable/", {"path": path}).json()
    return {path: {"base": opened["base"], "text": change(opened["text"])}}


def rerun(web, run, edits, **fields):
    form = {"key": "k", "from": run, "source": "run", "source_run": run, "workflow": WORKFLOW} | fields
    answer = web.post("/new/", form | {"edits": json.dumps(edits)}, headers={"Accept": "application/json"})
    return answer.json().get("refusal") or Run.objects.get(id=answer.json()["url"].split("/")[2])


def apply_patch(web, run, tree):
    file = tree.parent / "edits.patch"
    file.write_bytes(web.get(f"/runs/{run.id}/code/patch/").content)
    git(tree, "apply", file)


def test_the_patch_makes_a_working_tree_that_would_be_recorded_just_as_the_rerun_was(web, run, tree):
    edits = {}
    for path in ("solve.py", "windows.f90", "old.in", "run.sh"):
        edits |= edit(web, run, path, lambda text: text.replace("1", "3").replace("true", "false"))
    edits |= edit(web, run, "unused.txt", lambda _: None) | edit(web, run, "lib/new.py", lambda _: "é\n")
    edited = rerun(web, run, edits)
    apply_patch(web, edited, tree)

    assert (tree / "windows.f90").read_bytes() == FILES["windows.f90"].replace(b"1", b"3")
    assert (tree / "old.in").read_bytes() == b"\xb5 = 3\n"
    _, expected = as_the_client_records(tree)
    assert {key: edited.sources[0][key] for key in expected} == expected
    assert expected["changed_files"] == sorted(edits) and expected["version"].endswith("-dirty")
    assert rerun(web, run, edits) == edited  # a second try makes no second run


def test_make_sees_an_edited_file_as_the_newest(web, run):
    source = rerun(web, run, edit(web, run, "solve.py", str.upper)).sources[0]
    entries = list(trees.entries(source["snapshot"]))
    times = trees.file_times(source["times"], entries).by_path(entries)
    assert times.pop("solve.py") > max(times.values())


def test_a_patch_holds_every_reruns_edits_and_the_workflow_and_outlasts_the_first_run(web, admin, run, tree):
    first = rerun(web, run, edit(web, run, "solve.py", str.upper))
    workflow = WORKFLOW + "name: mended\n"
    second = rerun(web, first.id, edit(web, first.id, "unused.txt", str.upper), workflow=workflow)
    original = Run.objects.get(id=run).sources[0]["snapshot"]
    Snapshot.objects.update(used_at=timezone.now() - timedelta(days=100))
    assert original in references.snapshots_in_use(without_runs=[run, first.id])

    apply_patch(web, second, tree)
    found = [(tree / name).read_text() for name in ("solve.py", "unused.txt", "workflow.yaml")]
    assert found == ["X = 1\nY = 2\n", "Z\n", workflow]
    assert [one.path for one in web.get(f"/runs/{second.id}/code/").context["edited"]] == [
        "solve.py",
        "unused.txt",
        "workflow.yaml",
    ]


def test_editing_a_file_back_leaves_no_change_on_record(web, run):
    first = rerun(web, run, edit(web, run, "solve.py", str.upper))
    back = rerun(web, first.id, edit(web, first.id, "solve.py", str.lower))
    original = Run.objects.get(id=run).sources[0]
    assert back.sources[0] | {"times": None} == original | {"times": None}
    assert "has no patch" in web.get(f"/runs/{back.id}/code/patch/", follow=True).text


def test_an_edit_is_never_laid_over_another_version_or_dropped(web, admin, run):
    edits = edit(web, run, "solve.py", str.upper)
    other = admin.submit(WORKFLOW, {"solve.py": "x = 5\n"})
    assert "a version that the chosen source doesn't have" in rerun(web, other, edits)
    assert "lies in none of the chosen sources" in rerun(web, run, edits, source="none")
    assert "the chosen source has one" in rerun(web, run, {"solve.py": {"base": "", "text": ""}})


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("../up", "can't be a file"),
        (".git/config", "can't be a file"),
        ("solve.py/inner", "nothing can lie under it"),
        (".env", "looks like a secret"),
        ("workflow.yaml", "is the workflow"),
    ],
)
def test_a_new_file_needs_a_place_of_its_own(web, run, path, reason):
    assert reason in rerun(web, run, {path: {"base": "", "text": "x"}})


def test_a_file_that_an_edit_would_mangle_is_not_opened_or_not_saved(web, run):
    def problem(path):
        return web.get(f"/runs/{run}/code/editable/", {"path": path}).json()["problem"]

    assert "mixes kinds of line end" in problem("mixed.txt")
    assert "isn't text" in problem("data.bin")
    assert "is in windows-1252" in rerun(web, run, edit(web, run, "old.in", lambda _: "λ"))
