"""What grows with a task is done a step at a time, or as an errand, and comes out the same."""

import math
from collections import Counter
from contextlib import contextmanager

import pytest
from django.db import connection

from runs.core import summaries
from runs.core.sweeps import points
from runs.models import Attempt, Lease, Run, Task, Unit
from runs.operations import verify
from runs.results import inputs, statistics
from runs.scheduling import errands, pace
from runs.scheduling.backlog import Backlog
from runs.scheduling.dispatch import Dispatcher
from runs.store import logs
from runs.transitions import change, expansion
from tests.server.conftest import take_tiny_steps

STUDY = """
tasks:
  - {id: plan, run: plan}
  - {id: a, run: a, sweep: {from: plan/points.csv, count: 2}, tolerate: 2}
  - {id: b, run: b, sweep: {each: a, sample: {n: 3, ranges: {j: {low: 1, high: 2, scale: integer}}}}}
  - {id: c, run: c, sweep: {each: a, by: [k]}, inputs: {x: a}}
  - {id: d, run: d, inputs: {x: b}}
  - {id: e, run: e, sweep: {count: 5}, after: d}
"""
RESULT = {"summary": lambda unit: {"y": unit.index / 3}, "outputs": {"points.csv": "k\n1\n2\n3\n"}}


@pytest.fixture
def tiny_steps(monkeypatch):
    take_tiny_steps(monkeypatch)


@pytest.fixture
def no_errands(fleet, monkeypatch):
    """As if their processes took for ever. Gives the tasks for which one was started."""
    monkeypatch.setattr(pace, "BUSY_SECONDS", math.inf)
    started = set()
    fleet.dispatcher = Dispatcher(backlog=Backlog(started.add))
    return started


def record_of(run):
    columns = ("state", "message", "warning", "total", "stats", "input_trees", "behind", "ending")
    tasks = Task.objects.filter(run=run)
    units = Unit.objects.filter(task__run=run).order_by("task", "index")
    return [
        *tasks.values("name", *columns),
        *units.values("task__name", "point", "replicate", "state", "summary"),
    ]


def work(host, failing):
    while leases := host.leases():
        for lease in leases:
            for unit in lease.units:
                outcome = "failed" if (lease.task, unit.index) in failing else "succeeded"
                host.finish(lease, outcome, indexes=[unit.index], close=unit is lease.units[-1], **RESULT)


def test_a_study_in_tiny_steps_with_a_new_scheduler_for_each_ends_as_one_in_a_single_step(
    admin, fleet, monkeypatch
):
    def stages():
        run = admin.submit(STUDY)
        work(host, {("a", 2), ("a", 3), ("d", 0)})
        yield record_of(run)
        admin.call("POST", f"runs/{run}/retry/")
        work(host, ())
        assert admin.run(run)["state"] == "succeeded"
        yield record_of(run)

    def schedule_afresh():
        while Dispatcher().run_pass() == 0:
            pass

    host = fleet.add()
    whole = list(stages())
    take_tiny_steps(monkeypatch)
    host.schedule = schedule_afresh
    for found, expected in zip(stages(), whole, strict=True):
        for row, expected_row in zip(found, expected, strict=True):
            assert row == expected_row


@contextmanager
def most_rows_written():
    """By one statement."""
    most = [0]

    def count(execute, sql, params, many, context):
        result = execute(sql, params, many, context)
        if "runs_unit" in sql[:30] and not sql.startswith("SELECT"):
            most[0] = max(most[0], context["cursor"].rowcount)
        return result

    with connection.execute_wrapper(count):
        yield most


def test_no_statement_writes_more_of_a_larger_sweep(admin, fleet, tiny_steps):
    with most_rows_written() as most:
        run = admin.submit("tasks: [{id: a, run: a, sweep: {count: 15}}, {id: b, run: b, sweep: {each: a}}]")
        fleet.schedule()
        assert admin.task(run, "a")["counts"] == {"queued": 15}
        assert admin.call("POST", f"runs/{run}/cancel/").json()["state"] == "queued"
        assert admin.task(run, "a")["waiting_for"] == ["Its units are being marked as cancelled."]
        fleet.schedule()
        assert admin.run(run)["state"] == "cancelled"
        admin.call("POST", f"runs/{run}/retry/")
        fleet.schedule()
        assert [task["counts"] for task in admin.run(run)["tasks"]] == [{"queued": 15}, {"waiting": 15}]
        admin.call("POST", f"runs/{run}/cancel/")
        fleet.schedule()
        admin.call("DELETE", f"runs/{run}/")
        fleet.schedule()
    assert most == [2]
    assert not Unit.objects.exists() and not Run.with_deleted.exists()


def test_tables_samples_statistics_and_inputs_are_left_to_errands(
    admin, fleet, tiny_steps, no_errands, monkeypatch
):
    calls = Counter()

    def counted(owner, name):
        function = getattr(owner, name)

        def wrapper(*arguments, **keys):
            calls[name, in_errand, len(connection.atomic_blocks) > outside] += 1
            return function(*arguments, **keys)

        monkeypatch.setattr(owner, name, wrapper)

    asked = set()
    in_errand = False
    outside = len(connection.atomic_blocks)
    host = fleet.add()
    run = admin.submit(STUDY.replace(", inputs: {x: a}", ""))
    expansion._points.cache_clear()
    counted(points, "read_table")
    counted(summaries.Statistics, "add")
    counted(inputs, "_units_table")
    while admin.run(run)["state"] != "succeeded":
        in_errand = False
        work(host, ())
        in_errand = True
        asked.update(Task.objects.exclude(errand="").values_list("name", "errand"))
        while no_errands:
            errands.run(no_errands.pop())
    assert {("a", "units"), ("b", "units"), ("c", "units"), ("d", "inputs"), ("e", "statistics")} <= asked
    assert set(calls) == {(name, True, False) for name in ("read_table", "add", "_units_table")}


def test_a_few_wide_summaries_are_an_errand_too_and_others_run_meanwhile(
    admin, fleet, no_errands, monkeypatch
):
    monkeypatch.setattr(change, "VALUE_BUDGET", 100)
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a, sweep: {count: 3}}]")
    host.work(summary=lambda unit: {f"k{n}": unit.index for n in range(60)})
    assert admin.task(run, "a")["waiting_for"] == ["Its statistics are being worked out."]
    other = admin.submit("tasks: [{id: a, run: a}]")
    host.work()
    assert (admin.run(run)["state"], admin.run(other)["state"]) == ("running", "succeeded")
    errands.run(no_errands.pop())
    assert admin.task(run, "a")["stats"]["k59"] == {"count": 3, "mean": 1, "min": 0, "max": 2}
    assert admin.run(run)["state"] == "succeeded"


def test_statistics_are_thrown_away_if_a_lost_unit_comes_back_meanwhile(
    admin, fleet, tiny_steps, no_errands, monkeypatch
):
    gone, other = fleet.add("gone"), fleet.add("other")
    run = admin.submit("tasks: [{id: a, run: a, sweep: {count: 4}, restartable: false, tolerate: 1}]")
    lease = gone.lease()
    gone.start(lease)
    fleet.silence(gone, 100)
    other.work(summary={"y": 0})
    gather = statistics.gather

    def gather_and_be_overtaken(task):
        found = gather(task)
        monkeypatch.setattr(statistics, "gather", gather)
        gone.finish(lease, summary={"y": 8})
        return found

    monkeypatch.setattr(statistics, "gather", gather_and_be_overtaken)
    errands.run(no_errands.pop())
    assert admin.task(run, "a")["stats"]["y"] == {"count": 4, "mean": 2, "min": 0, "max": 8}
    assert admin.task(run, "a")["message"] == ""


def test_a_bad_table_fails_its_task_from_the_errand(admin, fleet, tiny_steps, settings):
    settings.MAX_UNITS = 2
    host = fleet.add()
    run = admin.submit("tasks: [{id: a, run: a}, {id: b, run: b, sweep: {from: a/points.csv}}]")
    host.work(**RESULT)
    assert "the table's rows are over the limit of 2 units" in admin.run(run)["message"]


def test_a_large_run_is_gone_at_once_though_its_rows_take_longer(admin, fleet, no_errands, monkeypatch):
    host = fleet.add()
    workflow = "tasks: [{id: a, run: a, sweep: {count: 7}}]"
    key = {"headers": {"Idempotency-Key": "once"}}
    run = admin.call("POST", "runs/", {"workflow": workflow}, **key).json()["id"]
    host.work(log=b"x", **RESULT)
    admin.call("PATCH", f"runs/{run}/", {"alias": "best"})
    take_tiny_steps(monkeypatch)
    admin.call("DELETE", f"runs/{run}/", expect=204)
    assert Unit.objects.count() == 7
    for path in ("", "tasks/a/units/", "tasks/a/units/0/log/", "tasks/a/units/0/outputs/points.csv"):
        admin.call("GET", f"runs/{run}/{path}", expect=404)
    admin.call("POST", f"runs/{run}/retry/", expect=404)
    assert admin.read("runs/")["results"] == [] and not inputs.task_named(run, "a")
    assert not list(verify.problems())
    again = admin.call("POST", "runs/", {"workflow": workflow}, **key).json()["id"]
    admin.call("PATCH", f"runs/{again}/", {"alias": "best"})
    admin.call("POST", f"runs/{again}/cancel/")

    fleet.schedule()
    errands.run(no_errands.pop())
    assert not Lease.objects.exists() and not Attempt.objects.exists() and not logs.run_folder(run).exists()
    assert [each.id for each in Run.with_deleted.all()] == [again]


def test_a_sweep_whose_table_is_half_written_can_still_be_passed_over(admin, fleet, tiny_steps, monkeypatch):
    monkeypatch.setattr(expansion, "MOST_TABLE_BYTES", 1000)
    host = fleet.add(cpus=2)
    run = admin.submit("""
        tasks:
          - {id: plan, run: plan}
          - {id: probe, run: probe}
          - {id: mesh, run: mesh, when: probe.y > 0}
          - {id: a, run: a, sweep: {from: plan/points.csv}, inputs: {x: mesh}}
    """)
    plan, probe = sorted(host.leases(), key=lambda lease: lease.task)
    host.schedule = lambda: None
    host.finish(plan, **RESULT)
    assert Task.objects.get(run=run, name="a").unwritten
    host.finish(probe, summary={"y": 0})
    fleet.schedule()
    assert admin.run(run)["state"] == "succeeded"
    assert admin.task(run, "a")["counts"] == {"skipped": 3}
