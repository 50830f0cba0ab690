"""What submission says of a source and its commands, and what it keeps quiet about."""

import hashlib
import json

import pytest

from runs.models import Attempt, Identity
from runs.operations import references
from simweb.mcp.replies import brief_run


def put(admin, content):
    sha256 = hashlib.sha256(content).hexdigest()
    admin.call("PUT", f"blobs/{sha256}/", content)
    return sha256


def source(admin, files, links=None, **fields):
    """As a current client sends it."""
    entries = [{"path": path, "sha256": put(admin, text.encode())} for path, text in files.items()]
    entries += [{"path": path, "link": target} for path, target in (links or {}).items()]
    snapshot = admin.call("POST", "snapshots/", {"files": entries}).json()["id"]
    times = put(admin, json.dumps({"files": list(range(len(entries))), "folders": {"": 0}}).encode())
    return {"name": "source", "snapshot": snapshot, "times": times, "folder": "/home/ada/model"} | fields


def notes(admin, script, given, **task):
    workflow = {"tasks": [{"id": "t", "shell": script, **task}]}
    body = {"workflow": workflow, "sources": [given], "directory": "case"}
    return admin.call("POST", "validate/", body).json()["notes"]


FILES = {"case/Makefile": "V := $(shell git describe)\n", "case/in.txt": "", "mesh/m.txt": ""}


@pytest.mark.parametrize(
    ("script", "kind", "named"),
    [
        ("cat ../../meshes/m.txt", "outside_path", "../../meshes/m.txt"),
        ("solve --mesh=../../m", "outside_path", "../../m"),
        ("cc -I../../include a.c", "outside_path", "../../include"),
        ("cd ..; cat ../m", "outside_path", "../m"),
        ("cat /home/ada/model/mesh/m.txt", "live_path", "/home/ada/model/mesh/m.txt"),
        ("cd /home/ada/model", "live_path", "/home/ada/model"),
        ("echo $(git rev-parse HEAD)", "no_repository", "git rev-parse"),
        ("make all", "no_repository", "git describe"),
    ],
)
def test_a_command_that_reaches_past_the_snapshot_gets_one_note(admin, script, kind, named):
    [note] = notes(admin, script, source(admin, FILES))
    assert note["kind"] == kind
    assert named in note["message"]


@pytest.mark.parametrize(
    "script",
    [
        "cat ../mesh/m.txt",
        "mkdir -p a/b; cd a/b; cmake ../../..",
        "(cd a && cat ../../mesh/m.txt)",
        "cd $SIMWEB_OUT; ls ../../..",
        "echo ../../not/read",
        "source /home/ada/model/.venv/bin/activate; cat /home/ada/model2/x /etc/hosts",
        "git clone /srv/lib.git; cd lib; git describe",
        "echo ${SIMWEB_DESCRIBE:-$(git describe)}",
    ],
)
def test_a_command_that_will_work_gets_none(admin, script):
    assert notes(admin, script, source(admin, FILES)) == []


def test_a_variable_that_leads_into_the_working_tree_is_noted(admin):
    [note] = notes(admin, "solve", source(admin, FILES), env={"PYTHONPATH": "/opt/x:/home/ada/model/mesh"})
    assert note["kind"] == "live_path"


def test_links_and_missing_parts_get_a_note_for_each_kind(admin):
    links = {f"up{n}": f"../{n}" for n in range(7)}
    links |= {"case/fine": "../mesh", "quiet": "/dev/null", "full": "/data/m", "built": "build/solver"}
    reasons = {"build/": "ignored", "docs/": "sparse", "lib/": "special", "pipe": "special"}
    left_out = [{"path": path, "reason": reason} for path, reason in reasons.items()]
    said = {
        n["kind"]: n["message"] for n in notes(admin, "x", source(admin, FILES, links, left_out=left_out))
    }
    assert len(said) == 5
    assert "up4 -> ../4 and 2 more." in said["outside_link"]
    assert ": full -> /data/m." in said["absolute_link"]
    assert ": built -> build/solver." in said["link_to_left_out"]
    assert ": docs/." in said["sparse_checkout"]
    assert ": lib/." in said["missing_submodule"]


def test_a_build_sent_without_times_is_noted_for_agents_and_on_its_page(admin, client):
    run = admin.run(admin.submit("tasks: [{id: t, run: make}]", files={"Makefile": ""}))
    [note] = brief_run(run)["notes"]
    assert (note["kind"], note["file"], note["line"]) == ("no_file_times", "workflow.yaml", 1)
    client.force_login(Identity.objects.get(name=run["owner"]))
    assert "came without its files&#x27; times" in client.get(f"/runs/{run['id']}/").text


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ("[]", 'they need a list "files"'),
        ('{"files": [], "folders": {}}', "there are 0 times for 1 files"),
        ('{"files": [1.5], "folders": {}}', "a whole number"),
        ('{"files": [1], "folders": {"": 1, "a": 1}}', "'a' can't be a folder"),
        ('{"files": [1], "folders": {"": 1, "a/b": 1}}', "'a/b' can't be a folder"),
    ],
)
def test_times_that_dont_fit_their_snapshot_are_refused(admin, times, cause):
    given = source(admin, {"a": ""}, times=put(admin, times.encode()))
    assert cause in admin.refusal("tasks: [{id: t, run: x}]", sources=[given])


def test_a_runs_times_are_kept_by_cleanup_and_backups(admin):
    given = source(admin, {"a": ""})
    admin.submit("tasks: [{id: t, run: x}]", sources=[given])
    assert given["times"] in {reference.sha256 for reference in references.all_references()}


@pytest.mark.parametrize("is_current", [False, True])
def test_a_build_under_an_older_worker_is_warned_of_and_never_cached(admin, fleet, is_current):
    host = fleet.add(restores_working_trees=is_current)
    workflow = "tasks: [{id: build, cache: true, run: make}, {id: plain, cache: true, run: ./solve}]"
    run = admin.submit(workflow, sources=[source(admin, {"Makefile": ""})])
    host.work()
    assert admin.task(run, "plain")["warning"] == ""
    assert ("older worker" in admin.task(run, "build")["warning"]) != is_current
    cached = Attempt.objects.exclude(cache_key="").values_list("lease__task__name", flat=True)
    assert set(cached) == ({"build", "plain"} if is_current else {"plain"})
