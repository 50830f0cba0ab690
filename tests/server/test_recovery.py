"""Each unit records exactly one result, whatever is lost, repeated or late."""

from datetime import UTC, datetime

import pytest

from runs.hosts import lifecycle
from runs.models import Lease
from runs.scheduling import leasing, outbox
from tests.server.fleet import entries

ONE = "tasks: [{id: a, run: a}, {id: b, run: b, after: [a]}]"


@pytest.fixture
def lost(admin, fleet):
    """A run whose running unit was lost with the host `old`."""

    def lose(workflow=ONE):
        old, run = fleet.add("old"), admin.submit(workflow)
        old.start(lease := old.lease())
        fleet.silence(old, 61)
        return run, old, lease

    return lose


def test_a_report_can_be_repeated(admin, fleet):
    host, run = fleet.add(), admin.submit("tasks: [{id: a, run: a, retries: 5}]")
    lease = host.lease()
    for close in (False, False, True, True):
        host.finish(lease, "failed", close=close, log=b"once")
    assert admin.outcomes(run, "a") == ["failed"]
    assert admin.call("GET", f"runs/{run}/tasks/a/units/0/log/").getvalue() == b"once"


def test_a_lease_is_sent_again_until_it_is_confirmed(admin, fleet, monkeypatch):
    host, _ = fleet.add(), admin.submit(ONE)
    lease = host.lease()
    assert host.orders() == []
    monkeypatch.setattr(outbox, "RESEND_SECONDS", -1)
    assert host.lease() == lease
    host.report()
    assert host.orders() == []


def test_a_result_waits_for_the_whole_of_its_log_and_files(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    lease = host.lease()
    reply = host.finish(lease, log=b"12345", log_size=9)
    assert [(position.stream, position.offset) for position in reply.rewind] == [("log", 5)]
    file = {"path": "big", "sha256": "0" * 64, "size": 1}
    finished = {"kind": "finished", "lease": lease.id, "index": 0, "outcome": "succeeded"}
    assert host.report(finished | {"started_at": 0, "ended_at": 0, "outputs": [file]}).missing == ["0" * 64]
    assert admin.units(run, "a")[0]["state"] == "queued"


def test_a_silent_host_is_marked_before_its_work_is_lost(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    host.start(host.lease())
    fleet.silence(host, 13)
    assert admin.read("hosts/")["results"][0]["state"] == "offline"
    assert admin.outcomes(run, "a") == [None]
    assert admin.task(run, "a")["waiting_for"] == ["It has work on box, which is silent."]
    fleet.silence(host, 61)
    assert (admin.outcomes(run, "a"), admin.units(run, "a")[0]["state"]) == (["lost"], "queued")


def test_a_unit_that_its_host_loses_every_time_fails_in_the_end(admin, fleet):
    host = fleet.add()
    run = admin.submit(ONE)
    for _ in range(10):
        host.finish(host.lease(), outcome="lost", message="Its keeper was killed.")
    [unit] = admin.units(run, "a")
    assert (unit["state"], admin.outcomes(run, "a")) == ("failed", ["lost"] * 10)
    assert unit["attempts"][-1]["message"] == "Its keeper was killed; it has been lost 10 times"


def test_time_that_the_server_was_down_does_not_count(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    host.start(host.lease())
    fleet.silence(host, 3600, listening=5)
    assert (admin.read("hosts/")["results"][0]["state"], admin.outcomes(run, "a")) == ("online", [None])


def test_a_clusters_jobs_are_not_lost_by_silence(admin, fleet):
    host = fleet.add(cluster={"scheduler": "slurm", "overflow": True})
    run = admin.submit(ONE)
    host.start(host.lease())
    fleet.silence(host, 3600)
    assert admin.outcomes(run, "a") == [None]


def test_a_returning_hosts_attempt_counts_and_its_replacement_is_stopped(admin, fleet, lost):
    run, old, lease = lost()
    new = fleet.add("new")
    new.start(replacement := new.lease())
    old.report()
    assert [(order.lease, order.indexes) for order in new.orders()] == [(replacement.id, [0])]
    new.finish(replacement, summary={"from": "new"})
    old.finish(lease, summary={"from": "old"})
    assert admin.outcomes(run, "a") == ["succeeded", "cancelled"]
    assert admin.task(run, "a")["summary"] == {"from": "old"}


def test_a_returning_host_takes_no_unit_back_that_it_has_not_started(admin, fleet):
    old, run = fleet.add("old"), admin.submit(ONE)
    lease = old.lease()
    old.report()
    fleet.silence(old, 61)
    new = fleet.add("new")
    replacement = new.lease()
    old.report()
    assert [(order.lease, order.indexes) for order in old.orders()] == [(lease.id, [0])]
    new.finish(replacement)
    assert admin.outcomes(run, "a") == ["lost", "succeeded"]


def test_a_recorded_result_is_never_overwritten(admin, fleet, lost):
    run, old, lease = lost()
    new = fleet.add("new")
    new.finish(new.lease(), summary={"from": "new"})
    old.report()
    assert [order.indexes for order in old.orders() if order.kind == "stop"] == [[0]]
    old.finish(lease, summary={"from": "old"})
    assert admin.outcomes(run, "a") == ["lost", "succeeded"]
    assert admin.task(run, "a")["summary"] == {"from": "new"}


def test_work_that_must_not_start_twice_fails_when_lost_and_recovers_if_its_host_does(admin, fleet, lost):
    run, old, lease = lost(ONE.replace("run: a", "run: a, restartable: false"))
    assert admin.run(run)["state"] == "failed"
    assert fleet.add("new").leases() == []
    old.report()
    assert admin.run(run)["state"] == "running"
    old.finish(lease)
    for host in fleet.hosts.values():
        host.work()
    assert (admin.run(run)["state"], admin.outcomes(run, "a")) == ("succeeded", ["succeeded"])


def test_a_returning_attempt_is_stopped_if_a_merge_has_gone_ahead_without_it(admin, fleet, lost):
    sweep = "{id: a, run: a, sweep: {count: 2}, restartable: false, tolerate: 1}"
    run, old, lease = lost(f"tasks: [{sweep}, {{id: b, run: b, inputs: {{all: a}}}}]")
    fleet.add("new").work()
    old.finish(lease)
    assert (admin.run(run)["state"], admin.outcomes(run, "a")) == ("succeeded", ["lost"])


def test_the_twin_of_a_unit_that_returns_is_no_longer_skipped(admin, fleet, lost):
    sweep = "{id: a, run: a, sweep: {count: 2}, restartable: false}"
    run, old, lease = lost(f"tasks: [{sweep}, {{id: b, run: b, sweep: {{each: a}}}}]")
    assert admin.task(run, "b")["counts"] == {"waiting": 1, "skipped": 1}
    old.finish(lease)
    old.work()
    assert admin.task(run, "b")["counts"] == {"succeeded": 2}


def test_a_returning_attempt_does_not_escape_a_cancel_of_its_replacement(admin, fleet, lost):
    run, old, lease = lost()
    new = fleet.add("new")
    new.start(new.lease())
    admin.call("POST", f"runs/{run}/cancel/")
    old.report()
    assert [(order.kind, order.lease) for order in old.orders()] == [("stop", lease.id)]


def test_a_run_cancelled_while_its_host_was_away_stays_cancelled(admin, fleet, lost):
    run, old, lease = lost()
    admin.call("POST", f"runs/{run}/cancel/")
    old.report()
    assert [order.kind for order in old.orders()] == ["stop"]
    old.finish(lease)
    assert (admin.run(run)["state"], admin.outcomes(run, "a")) == ("cancelled", ["lost"])


def test_a_lost_unit_resumes_from_its_last_saved_checkpoint(admin, fleet):
    old, blobs = fleet.add("old"), {}
    admin.submit(ONE)
    old.start(lease := old.lease())
    saved = entries({"step": "7"}, blobs)
    old.report({"kind": "checkpointed", "lease": lease.id, "index": 0, "files": saved}, blobs=blobs)
    fleet.silence(old, 61)
    assert fleet.add("new").lease().units[0].checkpoint == saved


def test_a_lease_that_its_worker_has_forgotten_is_lost(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    before = host.now()
    host.start(host.lease())
    host.report(held=[], sent_at=before)  # overtaken on its way, so it proves nothing
    assert admin.outcomes(run, "a") == [None]
    host.report(held=[])
    assert admin.outcomes(run, "a") == ["lost"]
    host.report(held=[])
    assert Lease.objects.get().state == Lease.CLOSED


def test_a_message_that_no_database_could_hold_stalls_nothing(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    host.finish(host.lease(), "failed", message="a\0b")
    assert admin.run(run)["message"] == r"Task a failed: a\0b"


def test_a_host_is_told_to_forget_the_lease_of_a_deleted_run(admin, fleet, lost):
    run, old, lease = lost()
    admin.call("POST", f"runs/{run}/cancel/")
    admin.call("DELETE", f"runs/{run}/")
    assert old.report().unknown == [lease.id]


@pytest.mark.parametrize("skew", [-86400 * 400, 3600])
def test_a_wrong_clock_gives_the_right_times(admin, fleet, skew):
    host, run = fleet.add(), admin.submit(ONE)
    host.skew = skew
    lease = host.lease()
    Lease.objects.update(leased_at=datetime(2020, 1, 1, tzinfo=UTC))
    host.finish(lease, started_at=host.now() - 100)
    [attempt] = admin.units(run, "a")[0]["attempts"]
    started, ended = (datetime.fromisoformat(attempt[key]) for key in ("started_at", "ended_at"))
    assert (ended - started).total_seconds() == pytest.approx(100, abs=10)
    assert (datetime.now(UTC) - ended).total_seconds() == pytest.approx(0, abs=60)


def test_a_second_worker_cannot_share_a_live_hosts_token(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    host.start(host.lease())
    assert "Another worker" in host.register(409, instance="other")["detail"]
    fleet.silence(host, 20)
    host.register(instance="other")
    assert admin.outcomes(run, "a") == ["lost"]
    host.report(expect=409)


def test_a_worker_of_another_protocol_is_told_what_to_upgrade(fleet):
    assert "Upgrade the server" in fleet.add().register(409, version=99)["detail"]


def test_removing_a_host_gives_its_work_to_another(admin, fleet):
    old, run = fleet.add("old"), admin.submit(ONE)
    old.start(old.lease())
    lifecycle.remove(old.row.id, admin.identity)
    old.report(expect=401)
    fleet.add("new").work()
    assert admin.outcomes(run, "a") == ["lost", "succeeded"]


def test_a_full_disk_refuses_files_but_keeps_the_host_and_loses_nothing(admin, fleet, settings):
    host, run = fleet.add(), admin.submit(ONE)
    lease = host.lease()
    settings.MIN_FREE_DISK = 2**62
    fleet.silence(host, 13)
    chunk = {"lease": lease.id, "index": 0, "offset": 0, "data": b"x"}
    assert "disk is full" in host.report(chunks=[chunk], expect=507)["detail"]
    assert admin.read("hosts/")["results"][0]["state"] == "online"
    settings.MIN_FREE_DISK = 0
    host.finish(lease, log=b"x")
    assert admin.outcomes(run, "a") == ["succeeded"]


def test_a_task_that_cannot_be_leased_does_not_stall_the_others(admin, fleet, monkeypatch):
    host, broken = fleet.add(cpus=2), admin.submit(ONE)
    sound, provenance = admin.submit(ONE), leasing._provenance
    monkeypatch.setattr(
        leasing, "_provenance", lambda run, *rest: 1 / 0 if run.id == broken else provenance(run, *rest)
    )
    assert host.lease().run == sound


def test_a_unit_lost_before_it_started_can_come_back(admin, fleet):
    host, run = fleet.add(), admin.submit("tasks: [{id: a, run: a, restartable: false}]")
    lease = host.lease()
    host.report()
    fleet.silence(host, 61)
    host.report({"kind": "closed", "lease": lease.id})
    host.work()
    assert (admin.run(run)["state"], admin.outcomes(run, "a")) == ("succeeded", ["succeeded"])


@pytest.mark.parametrize("outcome", ["lost", "preempted", "failed"])
def test_a_returning_attempt_that_has_died_leaves_its_replacement_alone(admin, fleet, lost, outcome):
    run, old, lease = lost()
    new = fleet.add("new")
    new.start(new.lease())
    old.finish(lease, outcome)
    assert (new.orders(), admin.outcomes(run, "a")) == ([], ["lost", None])


def test_a_cancel_that_a_host_missed_does_not_cancel_the_retry(admin, fleet):
    old, run = fleet.add("old"), admin.submit(ONE)
    old.start(lease := old.lease())
    admin.call("POST", f"runs/{run}/cancel/")
    fleet.silence(old, 61)
    admin.call("POST", f"runs/{run}/retry/")
    old.finish(lease, "cancelled")
    old.work()
    assert admin.run(run)["state"] == "succeeded"


def test_a_lease_is_confirmed_although_the_disk_is_full(admin, fleet, settings):
    host, _ = fleet.add(), admin.submit(ONE)
    settings.MIN_FREE_DISK = 2**62
    host.report(chunks=[{"lease": host.lease().id, "index": 0, "offset": 0, "data": b"x"}], expect=507)
    assert Lease.objects.get().confirmed_at


def test_a_run_tied_to_a_removed_host_is_rerun_and_not_retried(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE, reserve="box")
    lifecycle.remove(host.row.id, admin.identity)
    assert "was removed" in admin.call("POST", f"runs/{run}/retry/", expect=409).json()["detail"]
    admin.call("POST", f"runs/{run}/rerun/", expect=201)
