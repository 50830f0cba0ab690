"""What keeps a large fleet cheap. A server that is behind doesn't blame its hosts, or add to its own load."""

import base64
import json
import threading
import time
from datetime import timedelta
from unittest import mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs.core.placement.fit import Matcher
from runs.hosts import heartbeats, pulse
from runs.live.report_threads import ReportThreads
from runs.messaging import broker, notices
from runs.models import Event, Host, Identity
from runs.scheduling import outbox
from runs.scheduling.loop import Scheduler
from runs.scheduling.situation import Situation
from tests.redis_server import redis_client
from tests.stack import until
from workers.protocol import QUEUE

__all__ = ["redis_client"]

ONE = "tasks: [{id: a, run: 'true'}]"


def last_heard(seconds_ago):
    moment = timezone.now() - timedelta(seconds=seconds_ago)
    Host.objects.update(last_contact=moment)
    return moment


@pytest.fixture
def crowded(monkeypatch):
    monkeypatch.setattr(heartbeats, "HOSTS_AT_ONCE", 0)
    monkeypatch.setattr(heartbeats, "_unrecorded", {})


@pytest.fixture
def own_redis(redis_client, monkeypatch):
    monkeypatch.setattr(notices, "client", lambda: redis_client)


def test_heartbeats_share_one_write(fleet, crowded):
    hosts = [fleet.add(f"h{number}") for number in range(5)]
    before = last_heard(3)
    with CaptureQueriesContext(connection) as statements:
        for number, host in enumerate(hosts):
            host.report(load=number + 1, memory_used=10)
    assert all(statement["sql"].startswith("SELECT") for statement in statements)
    assert heartbeats.is_due() and heartbeats.longest_wait() > 0

    heartbeats.record()
    assert list(Host.objects.order_by("name").values_list("load", flat=True)) == [1, 2, 3, 4, 5]
    assert Host.objects.filter(last_contact__gt=before).count() == 5
    assert not heartbeats.is_due() and heartbeats.longest_wait() == 0


def test_news_is_never_put_off(admin, fleet, crowded):
    host = fleet.add()
    run = admin.submit(ONE)
    lease = host.lease()
    last_heard(3)
    host.finish(lease)
    assert admin.run(run)["state"] == "succeeded"
    last_heard(3)
    host.report(trouble="its disk is full")
    assert Host.objects.get().trouble == "its disk is full"
    fleet.silence(host, 20)
    host.report(trouble="its disk is full")
    assert Host.objects.get().online
    assert not heartbeats.is_due()


def test_a_late_heartbeat_does_not_bring_back_a_removed_host(fleet, crowded):
    host = fleet.add()
    last_heard(3)
    host.report()
    Host.objects.update(removed=True, online=False)
    heartbeats.record()
    assert not Host.objects.get().online


@pytest.mark.parametrize(
    ("behind", "kinds"),
    [
        ([0.2], ["attempt.lost", "host.offline"]),
        ([0.2, 20], ["host.offline"]),
        ([90, 0.2], []),
        ([], []),  # no web process is running
    ],
)
def test_the_servers_own_backlog_is_not_a_hosts_silence(admin, fleet, own_redis, monkeypatch, behind, kinds):
    monkeypatch.setattr(pulse, "_LASTS_MS", 600_000)
    host = fleet.add()
    admin.submit(ONE)
    host.start(host.lease())
    scheduler = Scheduler()
    scheduler.chores = []
    scheduler.listening_since = last_heard(70)
    scheduler.swept = time.monotonic()
    for seconds in behind:
        pulse.beat(seconds)
    scheduler._sweep()
    noted = Event.objects.filter(kind__in=["attempt.lost", "host.offline"])
    assert sorted(noted.values_list("kind", flat=True)) == kinds


def test_a_backlog_is_forgotten_once_it_is_over(own_redis):
    pulse.beat(30)

    def has_caught_up():
        pulse.beat(0)
        return pulse.seconds_behind() == 0

    assert until(has_caught_up)


def test_threads_know_their_oldest_unanswered_report():
    go_on = threading.Event()
    with ReportThreads(2, "reports") as threads:
        threads.submit(go_on.wait, 60)
        stuck_since = time.monotonic()
        threads.submit(int).result()  # a later report overtakes it
        at_least = time.monotonic() - stuck_since
        assert threads.longest_wait() >= at_least
        go_on.set()
    assert threads.longest_wait() == 0


def test_orders_are_not_repeated_while_their_confirmation_may_be_waiting(
    admin, fleet, own_redis, monkeypatch
):
    monkeypatch.setattr(pulse, "_LASTS_MS", 600_000)
    monkeypatch.setattr(outbox, "RESEND_SECONDS", -1)
    scheduler = Scheduler()
    scheduler.chores = []
    assert scheduler._lead()
    fleet.dispatcher = scheduler.dispatcher
    host = fleet.add()
    admin.submit(ONE)
    pulse.beat(500)
    scheduler._sweep()
    lease = host.lease()
    assert host.orders() == []

    notices.client().flushall()
    pulse.beat(0)
    scheduler._sweep()
    assert host.lease() == lease


def test_all_hosts_orders_share_a_connection_and_each_gets_its_own(redis_client, settings):
    settings.REDIS_URL = f"redis+socket://{redis_client.connection_pool.connection_kwargs['path']}"
    assert broker.send(0, ["0"])
    connections = len(redis_client.client_list())
    for host in range(1, 50):
        assert broker.send(host, [str(host)])
    assert len(redis_client.client_list()) == connections
    assert len(redis_client.keys()) == 50
    for host in range(50):
        message = json.loads(redis_client.rpop(broker.key_prefix(host) + QUEUE))
        [document], *_ = json.loads(base64.b64decode(message["body"]))
        assert json.loads(document) == {"orders": [host]}


def alike_tasks(count, command="solve"):
    return {"tasks": [{"id": f"t{number}", "run": f"{command} {number}"} for number in range(count)]}


def test_a_run_is_shown_without_reading_others_and_alike_tasks_are_explained_once(admin, fleet, monkeypatch):
    for number in range(4):
        fleet.add(f"h{number}")
    admin.submit(alike_tasks(4, "other"))
    fleet.schedule()
    run = admin.submit(alike_tasks(30))
    held_against_hosts = mock.create_autospec(Matcher.reasons, side_effect=Matcher.reasons)
    monkeypatch.setattr(Matcher, "reasons", held_against_hosts)

    tasks = admin.run(run)["tasks"]
    assert {tuple(task["waiting_for"]) for task in tasks} == {
        ("Each of h0, h1, h2 and 1 more has 0 of 1 CPU free, not 1.",)
    }
    assert held_against_hosts.call_count == 4
    assert {demand.claimant.run for demand in Situation([run]).queue} == {run}


def test_a_quota_counts_the_leases_of_other_runs(api_for, fleet):
    ada = api_for("ada")
    Identity.objects.filter(name="ada").update(max_cpus=2)
    fleet.add(cpus=8)
    ada.submit(alike_tasks(2))
    fleet.schedule()
    run = ada.submit(ONE)
    assert ada.task(run, "a")["waiting_for"] == [
        "ada may use 2 CPUs at once, is using 2, and a unit needs 1."
    ]


def test_a_dry_run_that_reserves_a_host_counts_the_leases_of_other_runs(admin, fleet):
    host = fleet.add(cpus=8)
    admin.submit(ONE)
    host.start(host.lease())
    answer = admin.call("POST", "runs/", {"workflow": ONE, "dry_run": True, "reserve": "box"}, 200).json()
    assert answer["tasks"][0]["hosts"] == [
        {"name": "box", "fits": False, "reasons": ["must first finish 1 unit of other runs"]}
    ]
