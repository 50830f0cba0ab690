"""The server in this process, on the test database, with hosts that tests move by hand."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.db.models import Count
from django.utils import timezone

from runs import accounts, looping
from runs.api import worker as worker_api
from runs.api.access import RateLimit
from runs.core.placement import decide
from runs.core.states import STATES
from runs.hosts import liveness
from runs.messaging import broker
from runs.models import Attempt, Host, Lease, Task, Unit
from runs.scheduling.dispatch import Dispatcher
from runs.scheduling.situation import Situation, for_next_units
from runs.submit import sources
from runs.transitions import change, deleting, errands, expansion
from tests.server.fleet import Api, FakeHost

__all__ = ["admin", "api_for", "fleet", "server"]


@pytest.fixture
def server(db, settings, tmp_path):
    """Empty folders, and at the end a check of everything that is counted twice."""
    settings.LOGS = tmp_path / "logs"
    settings.STORAGES = settings.STORAGES | {
        "default": settings.STORAGES["default"] | {"OPTIONS": {"location": tmp_path / "blobs"}}
    }
    for cached in (sources._listing, expansion._points, worker_api._hashes_in):
        cached.cache_clear()
    RateLimit._paid_until.clear()
    yield
    for task in Task.objects.all():
        counted = dict(task.units.order_by().values_list("state").annotate(Count("id")))
        assert task.counts == {state: counted.get(state, 0) for state in STATES}
        assert task.leased == task.units.exclude(lease=None).count()
    for lease in Lease.objects.all():
        assert lease.pending == lease.attempts.filter(outcome="").count()
        assert lease.state == Lease.OPEN or not lease.pending
    results = Attempt.objects.filter(outcome="succeeded")
    assert results.count() == results.counting().count() == Unit.objects.filter(state="succeeded").count()


@pytest.fixture
def api_for(server):
    """`api_for("ada")`, `api_for("bot", agent_of="ada")`, with `admin=True` or `read_only=True`."""

    def make(name, *, agent_of=None, admin=False, **token):
        identity = accounts.ensure_identity(name, agent_of=agent_of, admin=admin)
        row, secret = accounts.create_token(identity, **token)
        api = Api(secret)
        api.identity, api.token = identity, row
        return api

    return make


@pytest.fixture
def admin(api_for):
    """The API, as the fleet's owner."""
    return api_for("admin", admin=True)


def take_tiny_steps(monkeypatch):
    """A task of a few units then goes the way of one with a million."""
    for budget in ("ROW_BUDGET", "MOVE_BUDGET", "VALUE_BUDGET"):
        monkeypatch.setattr(change, budget, 2)
    monkeypatch.setattr(expansion, "MOST_POINTS", 2)
    monkeypatch.setattr(expansion, "MOST_TABLE_BYTES", 2)
    monkeypatch.setattr(errands, "MOST_CELLS", 2)
    monkeypatch.setattr(deleting, "UNITS_AT_ONCE", 2)
    monkeypatch.setattr(deleting, "LEASES_AT_ONCE", 2)


class CheckedDispatcher(Dispatcher):
    """Holds each pass to one that reads the whole queue afresh."""

    def decide(self, now):
        decisions = super().decide(now)
        whole = Situation(served=self.queue.served_at)
        uneven = set(Task.objects.filter(uneven=True).values_list("id", flat=True))
        queue = [
            for_next_units(each) if each.task in uneven and each.queued else each for each in whole.queue
        ]
        alone = [replace(place, followers=()) for place in decisions.place]
        assert replace(decisions, place=alone) == decide.place(queue, whole.hosts, now)
        return decisions


class Fleet:
    def __init__(self):
        self.hosts, self.dispatcher = {}, Dispatcher()

    def add(self, name="box", **capabilities):
        host = FakeHost(name, self.schedule, **capabilities)
        self.hosts[host.row.id] = host
        return host

    def schedule(self):
        looping.advance_due()
        while self.dispatcher.run_pass() == 0:
            looping.advance_due()

    def silence(self, host, seconds, listening=10**6):
        """Let the scheduler find that it has heard nothing from the host for so long."""
        now = timezone.now()
        Host.objects.filter(id=host.row.id).update(last_contact=now - timedelta(seconds=seconds))
        liveness.check_hosts(now - timedelta(seconds=listening))


@pytest.fixture
def fleet(server, monkeypatch):
    """Orders go straight to the hosts' inboxes, in place of Redis."""
    made = Fleet()
    monkeypatch.setattr(broker, "admit", lambda *_: "redis://")
    monkeypatch.setattr(broker, "send", lambda host, orders: made.hosts[host].deliver(orders))
    return made
