"""Whatever hosts and people do, in whatever order, every run ends and no result changes."""

import math
import random

import pytest

from runs.core.states import ACTIVE
from runs.models import Lease, Run, Task, Unit
from runs.scheduling import errands, outbox, pace
from runs.scheduling.backlog import Backlog
from tests.server.conftest import CheckedDispatcher, take_tiny_steps

WORKFLOWS = [
    """
    - {id: a, run: a, sweep: {count: 6}, tolerate: 1, retries: 1}
    - {id: b, run: b, sweep: {each: a}, inputs: {x: a}, tolerate: 1}
    - {id: c, run: c, sweep: {each: b}, on_failure: stop}
    - {id: d, run: d, inputs: {x: c}}
    """,
    """
    - {id: a, run: a, restartable: false, sweep: {count: 3}, on_failure: stop}
    - {id: b, run: b, sweep: {each: a}, restartable: false, tolerate: 50%}
    - {id: c, run: c, after: [b]}
    """,
    """
    - {id: a, run: a, restartable: false}
    - {id: b, run: b, sweep: {from: a/points.csv}, resources: {memory: 12GB}, tolerate: 1}
    - {id: c, run: c, inputs: {x: b}, resume_on_timeout: 1, preemptible: true}
    """,
    """
    - {id: a, run: a, sweep: {count: 4}, restartable: false, tolerate: 2}
    - {id: b, run: b, inputs: {x: a}}
    """,
    """
    - {id: a, run: a}
    - {id: b, run: b, sweep: {count: 3}, when: a.by == "nobody"}
    - {id: c, run: c, sweep: {each: b}}
    - {id: d, run: d, sweep: {count: 2}, after: c, when: a.by != "nobody"}
    - {id: e, run: e, sweep: {each: d}, inputs: {x: d}}
    """,
    """
    - {id: a, run: a, sweep: {grid: {k: [1, 2, 3]}, count: 2}, tolerate: 3, restartable: false}
    - {id: b, run: b, sweep: {each: a, by: [k], count: 2}, inputs: {x: a}}
    - {id: c, run: c, sweep: {each: b, count: 3}}
    """,
    "".join(f"\n    - {{id: t{n}, run: t{n}, retries: 1}}" for n in range(8)),
]
OUTCOMES = ["succeeded"] * 12 + ["failed", "timed_out", "out_of_memory", "lost", "preempted"]


class Worker:
    """Does the next thing that a real worker would. While it is cut off, its events pile up."""

    def __init__(self, host, dice):
        self.host, self.dice, self.cut = host, dice, False
        self.todo, self.running, self.seen, self.spool, self.blobs = {}, {}, set(), [], {}

    def step(self, outcomes):
        if not self.cut:
            for order in self.host.orders():
                getattr(self, f"on_{order.kind}")(order)
        if self.todo:
            self.advance(self.dice.choice(list(self.todo)), self.dice.choice(outcomes))
        if not self.cut:
            self.host.held = {key: lease for key, lease in self.host.held.items() if self.knows(key)}
            assert not self.host.report(*self.spool, blobs=self.blobs).missing
            self.spool.clear()

    def knows(self, key):
        return key in self.todo or any(event["lease"] == key for event in self.spool)

    def say(self, kind, key, **fields):
        self.spool.append({"kind": kind, "lease": key, **fields})

    def on_lease(self, lease):
        if lease.id not in self.seen:
            self.seen.add(lease.id)
            self.todo[lease.id] = list(lease.units)

    def on_recall(self, order):
        if order.lease in self.todo:
            self.release(
                order.lease, self.todo[order.lease][order.keep + (order.lease not in self.running) :]
            )

    def on_stop(self, order):
        key = order.lease
        if key not in self.todo:
            self.seen.add(key)
            return self.say("closed", key)
        self.release(key, [u for u in self.todo[key] if order.indexes is None or u.index in order.indexes])
        if key in self.running and (order.indexes is None or self.running[key].index in order.indexes):
            self.advance(key, order.outcome)
        return None

    def release(self, key, units):
        self.todo[key] = [unit for unit in self.todo[key] if unit not in units]
        self.say("released", key, indexes=[unit.index for unit in units])

    def advance(self, key, outcome):
        if unit := self.running.pop(key, None):
            result = {"summary": {"by": key}, "outputs": {"points.csv": "k\n1\n2\n3\n"}}
            self.spool.append(
                self.host.finished(self.host.held[key], unit, outcome, self.blobs, [], **result)
            )
        elif self.todo[key]:
            self.running[key] = self.todo[key].pop(0)
            self.say("started", key, index=self.running[key].index, at=self.host.now())
        else:
            del self.todo[key]
            self.say("closed", key)


def assert_consistent(results):
    for unit, summary in Unit.objects.filter(state="succeeded").values_list("id", "summary"):
        assert results.setdefault(unit, summary) == summary
    tasks = {(task.run_id, task.name): task for task in Task.objects.all()}
    for task in tasks.values():
        assert task.ended_at is None or not (task.waiting or task.queued or task.running), vars(task)
        assert task.ended_at is None or not task.behind, vars(task)
        if task.ended_at and task.state == "succeeded" and not task.failed + task.stopped:
            assert task.succeeded == task.total or task.each or task.spec.gathers, vars(task)
        if task.running or task.leased:
            inputs = [tasks[task.run_id, name] for name in task.depends_on if name != task.each]
            assert all(given.state == "succeeded" or given.passed_over for given in inputs), vars(task)


def lag_behind(fleet, monkeypatch, dice):
    """Every task is large, the scheduler makes one pass at a time, and errands take their time."""
    take_tiny_steps(monkeypatch)
    monkeypatch.setattr(pace, "BUSY_SECONDS", math.inf)
    backlog = Backlog(lambda task: dice.random() < 0.5 and errands.run(task))
    fleet.dispatcher = CheckedDispatcher(backlog=backlog)
    for host in fleet.hosts.values():
        host.schedule = fleet.dispatcher.run_pass


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 40))])
def test_every_run_ends_and_no_result_changes(admin, api_for, fleet, monkeypatch, seed):
    monkeypatch.setattr(outbox, "RESEND_SECONDS", -1)
    dice, results, runs = random.Random(seed), {}, []
    workers = [Worker(fleet.add(name, cpus=2, shares_slots=name == "one"), dice) for name in ("one", "two")]
    fleet.dispatcher = CheckedDispatcher()
    if seed % 2:
        lag_behind(fleet, monkeypatch, dice)
    people = [admin, api_for("ada")]
    for _ in range(250):
        worker, roll = dice.choice(workers), dice.random()
        if roll < 0.03 or not runs:
            runs.append(dice.choice(people).submit("tasks:" + dice.choice(WORKFLOWS)))
        elif roll < 0.04:
            admin.call("POST", f"runs/{dice.choice(runs)}/cancel/")
        elif roll < 0.1:
            assert admin.post(f"/api/v1/runs/{dice.choice(runs)}/retry/").status_code in (200, 409)
        elif roll < 0.14:
            worker.cut = True
            fleet.silence(worker.host, 100)
        elif roll < 0.24:
            worker.cut = False
        elif roll < 0.25:
            admin.patch(
                f"/api/v1/runs/{dice.choice(runs)}/", {"priority": dice.randrange(999)}, "application/json"
            )
        elif roll < 0.29 and (active := list(Unit.objects.filter(state__in=ACTIVE).order_by("id"))):
            unit = dice.choice(active)
            admin.call("POST", f"runs/{unit.task.run_id}/tasks/{unit.task.name}/units/{unit.index}/cancel/")
        else:
            worker.step(OUTCOMES)
        assert_consistent(results)
    for worker in workers * 300:
        worker.cut = False
        worker.step(["succeeded"])
        if not Run.objects.filter(ended_at=None).exists() and not Lease.objects.filter(state="open").exists():
            break
    assert not Run.objects.filter(ended_at=None).exists()
    assert_consistent(results)
    assert results
    for task in Task.objects.exclude(each="").filter(skipped__gt=0, passed_over=False, state="succeeded"):
        followed = Task.objects.get(run=task.run_id, name=task.each)
        fan = task.total // followed.total
        twins = {index // fan for index in task.units.filter(state="skipped").values_list("index", flat=True)}
        assert not followed.units.filter(index__in=twins, state="succeeded"), vars(task)
