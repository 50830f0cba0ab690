"""Many hosts' heartbeats share a commit, and a server that is behind doesn't blame its hosts."""

import threading
import time
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs.hosts import heartbeats, pulse
from runs.live.report_threads import ReportThreads
from runs.messaging import notices
from runs.models import Event, Host
from runs.scheduling.loop import Scheduler
from tests.redis_server import redis_client
from tests.stack import until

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
