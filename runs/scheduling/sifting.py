"""A task with a plan queues no unit by itself. Here each that is ready is skipped, taken or queued.

It is the scheduler's job because stored files must be checked, which no transaction should wait for.
"""

import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import Q, QuerySet

from runs import result_cache
from runs.core.states import ACTIVE, FAILED, QUEUED, SKIPPED, SUCCEEDED, WAITING
from runs.core.wording import counted, listed
from runs.models import Attempt, Task, Unit
from runs.results import inputs, stems
from runs.reuse import lineage, matching
from runs.scheduling import leasing
from runs.store.logs import Log
from runs.transitions import taking
from runs.transitions.change import Change

# Of one turn, after which other tasks have theirs.
MOST_UNITS = 500
MOST_SECONDS = 0.5
MOST_REASONS = 10  # that a task keeps, for not taking units


@dataclass
class Sifted:
    task: Task  # as it was read
    unchosen: list[Unit] = field(default_factory=list)
    taken: list[taking.Taking] = field(default_factory=list)
    untaken: dict[str, list[Unit]] = field(default_factory=lambda: defaultdict(list))  # by the reason


def sift(task_id: int) -> Sifted | None:
    """Call this outside the transaction. None if the task has been deleted."""
    task = Task.objects.select_related("run").filter(id=task_id).first()
    if not task or not task.plan:
        return None
    sifted = Sifted(task)
    chosen = []
    for unit in _ready(task)[:MOST_UNITS]:
        if task.plan.chooses(unit.point, unit.replicate):
            chosen.append(unit)
        else:
            sifted.unchosen.append(unit)
    name = task.spec.from_run.task if task.spec.from_run else task.name
    matches = {}
    for run_id in task.plan.runs:
        if chosen and (earlier := inputs.task_named(run_id, name)):
            matches[run_id] = matching.match(task, chosen, earlier)
    chooser = _Chooser(task, matches)
    deadline = time.monotonic() + MOST_SECONDS
    for unit in chosen:
        chooser.decide(unit, sifted)
        if time.monotonic() > deadline:
            break
    return sifted


def _ready(task: Task) -> QuerySet[Unit]:
    units = Unit.objects.filter(task=task, state=WAITING)
    if task.each:
        twins = Unit.objects.filter(task__run=task.run_id, task__name=task.each, state=SUCCEEDED)
        units = units.filter(stems.of_twins(twins, stems.fan_of(task)))
    return units


class _Chooser:
    """Takes a unit's first match that can still be had."""

    def __init__(self, task: Task, matches: dict[int, dict[int, matching.Match]]) -> None:
        self._task = task
        self._matches = matches  # by run, and then by index
        self._host_id = task.bound_host_id
        self._leases: dict[str, str] = defaultdict(lambda: secrets.token_hex(12))  # by the original's

    def decide(self, unit: Unit, sifted: Sifted) -> None:
        reasons = []
        for matches in self._matches.values():
            original, reason = matches[unit.index]
            if original:
                reason = self._obstacle(original)
            if original and not reason:
                sifted.taken.append(self._take(unit, original))
                return
            if reason == matching.NO_RESULT and self._task.spec.from_run:  # a failure that it tolerated
                sifted.unchosen.append(unit)
                return
            reasons.append(reason)
        sifted.untaken[reasons[0] if reasons else ""].append(unit)

    def _obstacle(self, original: Attempt) -> str:
        host = original.lease.host
        if self._task.bind and host.removed:
            return f"it is tied to {host}, which was removed"
        if self._task.bind and self._host_id not in (None, host.id):
            return f"it ran on {host}, and this task is tied to another host"
        if fault := result_cache.fault_of(original, self._task):
            return str(fault)
        return ""

    def _take(self, unit: Unit, original: Attempt) -> taking.Taking:
        self._host_id = original.lease.host_id
        lease = self._leases[original.lease_id]
        for stream in ("log", "progress"):
            link = Log(self._task.run_id, lease, unit.index, stream)
            link.copy_from(Log.of(original, original.lease.run_id, stream))
        return taking.Taking(unit, original, lease)


def record(change: Change, sifted: Sifted) -> None:
    task = change.task(sifted.task.id)
    if task.halted or task.state not in ACTIVE or not task.ready_at:
        task.sifting = False
        return
    if (task.ready_at, task.bound_host_id) != (sifted.task.ready_at, sifted.task.bound_host_id):
        return  # it was retried or bound meanwhile, so it is sifted again
    _end(change, task, sifted.unchosen, WAITING, SKIPPED)
    if sifted.taken and task.bind and not task.bound_host_id:
        leasing.bind(change, task, sifted.taken[0].original.lease.host_id)
    taking.take(change, task, sifted.taken)
    lineage.note_makers(task.run_id, {taken.maker for taken in sifted.taken})
    for reason, units in sifted.untaken.items():
        _leave_untaken(change, task, units, reason)
    if task.total and task.skipped == task.total and sifted.unchosen and not task.spec.from_run:
        task.message = "its sweep has none of the chosen points"
    task.sifting = _ready(task).exists()


def _leave_untaken(change: Change, task: Task, units: list[Unit], reason: str) -> None:
    assert task.plan
    change.move_units(task, WAITING, QUEUED, Q(id__in=[unit.id for unit in units]))
    which = f"unit {units[0].index}" if len(units) == 1 else counted(len(units), "unit")
    if task.plan.never_compute:
        _end(change, task, units, QUEUED, FAILED)
        runs = listed((f"run {run}" for run in task.plan.runs), "or") or "an earlier run"
        task.message = task.message or f"{which} can't be taken from {runs}: {reason or matching.NO_RESULT}"
        return
    reasons = task.not_reused or {}
    if reason and (reason in reasons or len(reasons) < MOST_REASONS):
        task.not_reused = reasons | {reason: reasons.get(reason, 0) + len(units)}


def _end(change: Change, task: Task, units: list[Unit], old: str, new: str) -> None:
    if units:
        change.move_units(task, old, new, Q(id__in=[unit.id for unit in units]))
    for unit in units:
        change.unit_ended(task, unit.index, new)
