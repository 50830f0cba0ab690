"""What separate tasks and a long queue cost the server, in statements and rows."""

from contextlib import contextmanager

import pytest
from django.db import connection

from runs.core.placement import sharing
from runs.models import Lease, Task, TaskChange, prepared
from runs.scheduling import journal
from runs.scheduling.dispatch import Dispatcher
from tests.server.conftest import CheckedDispatcher


@pytest.fixture(autouse=True)
def all_are_short(monkeypatch):
    monkeypatch.setattr(sharing, "SHORT_SECONDS", 1000)


def separate(count):
    return {"tasks": [{"id": f"t{number}", "run": f"solve {number}"} for number in range(count)]}


@contextmanager
def counting(monkeypatch):
    """Statements, and the rows that prepared queries give."""
    counts = {"statements": 0, "rows": 0}
    query = prepared.Prepared.__call__

    def count_statement(execute, *arguments):
        counts["statements"] += 1
        return execute(*arguments)

    def count_rows(*arguments, **keys):
        rows = query(*arguments, **keys)
        counts["rows"] += len(rows)
        return rows

    with monkeypatch.context() as patch, connection.execute_wrapper(count_statement):
        patch.setattr(prepared.Prepared, "__call__", count_rows)
        yield counts


def finish_together(host, leases):
    events = []
    for lease in leases:
        events.append(host.finished(lease, lease.units[0], "succeeded", {}, []))
        events.append({"kind": "closed", "lease": lease.id})
    host.report(*events)


def test_a_task_costs_the_same_however_long_the_queue(admin, fleet, monkeypatch):
    host = fleet.add()

    def cost_of_one():
        host.finish(next(iter(host.held.values())))
        host.lease()
        with counting(monkeypatch) as counts:
            host.finish(next(iter(host.held.values())))
            host.lease()
        return counts

    admin.submit(separate(10))
    host.lease()
    short = cost_of_one()
    admin.submit(separate(100))
    assert cost_of_one() == short


def test_short_tasks_share_passes_and_reports_and_each_keeps_its_own_record(admin, fleet):
    host = fleet.add(cpus=2, shares_slots=True)
    run = admin.submit(separate(80))
    rounds = []
    while leases := host.leases():
        assert len({lease.slot or lease.id for lease in leases}) == 2
        assert admin.read("hosts/")["results"][0]["in_use"]["cpus"] == 2
        assert not host.leases()
        finish_together(host, leases)
        rounds.append(len(leases))
    assert rounds == [2, 6, 18, 54]
    assert admin.run(run)["state"] == "succeeded"
    assert admin.outcomes(run, "t79") == ["succeeded"]
    assert Lease.objects.values("task").distinct().count() == 80


def test_a_slot_is_shared_while_the_hosts_other_slot_is_busy(admin, fleet):
    host = fleet.add(cpus=2, shares_slots=True)
    admin.submit(separate(40))
    busy, first = host.leases()
    host.start(busy)
    rounds = []
    leases = [first]
    for _ in range(3):
        finish_together(host, leases)
        leases = host.leases()
        rounds.append(len(leases))
    assert rounds == [2, 4, 8]


def test_a_slot_is_not_shared_where_a_larger_task_waits_for_room(admin, fleet):
    host = fleet.add(cpus=2, shares_slots=True)
    admin.submit(separate(1))
    host.finish(host.lease())
    admin.submit({"tasks": [{"id": "long", "run": "long", "resources": {"time": "1h"}}]})
    host.start(host.lease())
    admin.submit({"tasks": [{"id": "large", "run": "large", "resources": {"cpus": 2}}]})
    admin.submit({"tasks": [task | {"resources": {"time": "1m"}} for task in separate(9)["tasks"]]})
    assert [lease.task for lease in host.leases()] == ["t0"]


def test_a_slot_is_held_until_its_last_lease_closes_and_those_given_back_keep_their_place(admin, fleet):
    host = fleet.add(shares_slots=True)
    run = admin.submit(separate(9))
    host.finish(host.lease())
    finish_together(host, host.leases())
    first, second, *behind = host.leases()
    host.finish(first)
    host.start(second)
    host.report(*({"kind": "closed", "lease": lease.id} for lease in behind))
    assert not host.leases()
    host.finish(second)
    assert [lease.task for lease in host.leases()] == ["t5", "t6", "t7", "t8"]
    assert admin.outcomes(run, "t5") == []


def test_the_kept_queue_outlives_pruning_deletion_and_another_scheduler(admin, fleet, monkeypatch):
    monkeypatch.setattr(journal, "PRUNED_AT_ONCE", 3)
    host = fleet.add()
    first = fleet.dispatcher = CheckedDispatcher()
    doomed = admin.submit(separate(3))
    run = admin.submit(separate(6))
    lease = host.lease()
    admin.call("POST", f"runs/{doomed}/cancel/")
    host.finish(lease, "cancelled")
    admin.call("DELETE", f"runs/{doomed}/")
    host.finish(host.lease())
    fleet.dispatcher = Dispatcher()
    for _ in range(3):
        host.finish(host.lease())
    fleet.dispatcher = first
    host.work()
    assert admin.run(run)["state"] == "succeeded"
    assert Task.objects.count() == 6 and TaskChange.objects.count() <= 3
