import hashlib
import os
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from runs.models import Run, Snapshot
from runs.operations import references, verify
from runs.store import blobs
from tests.server.fleet import entries

ONE = "tasks: [{id: a, run: 'true'}]"
TWO = "tasks: [{id: a, run: 'true', sweep: {count: 2}}, {id: b, run: 'true', inputs: {all: a}}]"


@pytest.fixture(autouse=True)
def own_lock(settings, tmp_path):
    settings.DATA = tmp_path


def age():
    """Let every file's grace period pass."""
    Snapshot.objects.update(used_at=timezone.now() - timedelta(days=1))
    for entry, _ in blobs.storage().files():
        os.utime(entry.path, (0, 0))


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def stored():
    return {entry.name for entry, _ in blobs.storage().files()}


def clean(api, expect=200, **asked):
    return api.call("POST", "cleanup/", asked, expect).json()


@pytest.fixture
def ended(fleet):
    host = fleet.add()

    def make(api, name="x", outcome="succeeded", **fields):
        run = api.submit(ONE, {"shared": "shared code", "own": f"code of {name}"}, **fields)
        host.work(outcome, outputs={"same": "same result", "own": f"result of {name}"}, log=b"said\n")
        return run

    return make


def test_runs_go_by_age_group_and_state_together_but_never_starred_or_active_ones(admin, ended):
    old, starred, _recent = (ended(admin, outcome="failed", group="g") for _ in range(3))
    others = [ended(admin, group="g"), ended(admin, outcome="failed", group="h")]
    Run.objects.filter(id__in=[old, starred, *others]).update(ended_at=timezone.now() - timedelta(days=31))
    admin.call("PATCH", f"runs/{starred}/", {"starred": True})
    active = admin.submit(ONE, group="g")
    assert clean(admin)["runs"] == []
    done = clean(admin, older_than="30d", group="g", state="failed,cancelled")
    assert (done["runs"], done["starred"]) == ([old], [starred])
    clean(admin, older_than=0)
    assert set(Run.objects.values_list("id", flat=True)) == {starred, active}


def test_only_unshared_files_go_and_a_dry_run_foretells_it_exactly(
    admin, ended, settings, django_capture_on_commit_callbacks
):
    doomed = ended(admin, "doomed", group="g")
    ended(admin, "kept")
    age()
    before, tree = stored(), admin.run(doomed)["sources"][0]["snapshot"]
    foretold = clean(admin, group="g", dry_run=True)
    assert stored() == before and admin.run(doomed)
    with django_capture_on_commit_callbacks(execute=True):
        assert clean(admin, group="g") == foretold | {"dry_run": False}
    assert before - stored() == {tree, sha("code of doomed"), sha("result of doomed")}
    assert not (settings.LOGS / str(doomed)).exists()
    assert list(verify.problems()) == []


def test_people_and_agents_clean_only_their_own_runs(admin, api_for, ended):
    ada, bot = api_for("ada"), api_for("bot", agent_of="ada")
    _, hers, its, again = ended(admin), ended(ada), ended(bot), ended(bot)
    assert clean(bot, older_than=0, dry_run=True)["runs"] == [its, again]
    assert clean(ada, older_than=0)["runs"] == [hers, its, again]
    clean(ada, 403, grace="5m")


@pytest.mark.parametrize(
    "asked", [{"group": ""}, {"older_than": "30"}, {"older_than": True}, {"state": "running"}, {"grace": 1}]
)
def test_an_unclear_request_deletes_nothing(admin, ended, asked):
    run = ended(admin)
    clean(admin, 400, **asked)
    assert admin.run(run)


def test_work_under_way_keeps_its_inputs_and_checkpoints(admin, fleet):
    host = fleet.add()
    admin.submit(TWO, {"code": "code"})
    while (lease := host.lease()).task == "a":
        host.finish(lease, outputs=lambda unit: {"part": f"part {unit.index}"})
    host.finish(lease, "preempted", checkpoint={"state": "first"})
    lease, content = host.lease(), {}
    host.start(lease)
    saved = {"kind": "checkpointed", "lease": lease.id, "index": 0}
    host.report(saved | {"files": entries({"state": "second"}, content)}, blobs=content)
    age()
    assert clean(admin)["files"] == 0
    host.finish(lease)
    age()
    before = stored()
    clean(admin)
    assert before - stored() == {sha("first"), sha("second")}


def test_an_upload_under_way_keeps_both_its_new_files_and_the_old_ones_that_it_counts_on(admin):
    unchanged = admin.snapshot({"a": "unchanged tree"})
    admin.snapshot({"a": "old", "b": "forgotten"})
    age()
    assert admin.read(f"snapshots/{unchanged}/")
    asked = admin.call("POST", "blobs/missing/", {"sha256": [sha("old"), sha("new")]}).json()
    assert asked == {"missing": [sha("new")]}
    admin.call("PUT", f"blobs/{sha('new')}/", b"new")
    assert clean(admin)["recent"] == len("old" + "new")
    assert sha("forgotten") not in stored() and sha("unchanged tree") in stored()
    admin.call("POST", "snapshots/", {"files": [{"path": n, "sha256": sha(n)} for n in ("old", "new")]})


def test_a_file_whose_claim_succeeded_is_never_removed(server):
    store, name = blobs.storage(), blobs.name_of(sha("raced"))
    for _ in range(200):
        blobs.put([b"raced"])
        os.utime(store.path(name), (0, 0))
        remover = threading.Thread(target=store.remove_if_older, args=[store.path(name), time.time() - 60])
        remover.start()
        claimed = store.claim(name) is not None
        remover.join()
        assert store.exists(name) == claimed


def test_leftovers_of_a_crash_go_and_files_that_are_not_simwebs_stay(admin, settings):
    folder = Path(blobs.storage().location) / "ab"
    for path in (folder / ".part-dead", folder / "notes.txt", settings.LOGS / "999999" / "x.0.log"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
    age()
    assert clean(admin)["freed"] == 10
    assert stored() == {"notes.txt"} and not list(settings.LOGS.iterdir())


def test_files_stay_while_the_list_that_names_them_cannot_be_read(admin, ended):
    run = ended(admin)
    Path(blobs.storage().path(blobs.name_of(Snapshot.objects.get().id))).write_text("rotten")
    age()
    assert f"of run {run} can't be read" in clean(admin, 409)["detail"]
    assert sha("code of x") in stored()
    admin.call("DELETE", f"runs/{run}/")
    clean(admin)
    assert stored() == set()


def test_cleanup_gives_way_to_a_backup(admin):
    with references.holding_files():
        assert "backup" in clean(admin, 409)["detail"]


def test_usage_counts_shared_content_once_in_a_group(admin, ended):
    small, large = ended(admin, "x", group="g"), ended(admin, "x" * 100, group="g")
    ended(admin, "y")
    usage = admin.read("usage/?group=g")
    assert [run["id"] for run in usage["runs"]] == [large, small]
    assert [usage["runs"][1][part] for part in ("code", "outputs", "logs", "size")] == [20, 22, 5, 47]
    [group] = usage["groups"]
    assert [group[part] for part in ("runs", "code", "outputs", "logs")] == [2, 20 + 108, 22 + 110, 10]
    assert [group["group"] for group in admin.read("usage/")["groups"]] == ["g", None]
    assert usage["logs"] == 15 and usage["files"] > group["code"] + group["outputs"] and usage["database"]


def test_verify_names_each_missing_or_damaged_file_and_short_log(admin, ended, settings):
    run = ended(admin)
    store = blobs.storage()
    store.delete(blobs.name_of(sha("code of x")))
    Path(store.path(blobs.name_of(sha("result of x")))).write_text("result of y")
    [log_file] = [path for path in (settings.LOGS / str(run)).iterdir() if path.read_bytes() == b"said\n"]
    log_file.write_text("sa")
    log, code, result = verify.problems()
    assert "has 2 of its 5 bytes" in log
    assert code.endswith(f"is missing: the snapshot file 'own' of run {run}")
    assert result.endswith(f"is damaged: the output 'own' of run {run}")


def test_outputs_that_were_kept_on_a_host_are_not_missed(admin, fleet):
    host = fleet.add()
    admin.submit("tasks: [{id: a, run: 'true', keep: host}]")
    host.work(outputs={"big": "stays there"})
    blobs.storage().delete(blobs.name_of(sha("stays there")))
    assert list(verify.problems()) == []
    assert admin.read("usage/")["runs"][0]["outputs"] == 0
