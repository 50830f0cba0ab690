"""Units that succeed with an earlier run's results, and never go to a host.

Each gets an attempt in a lease that is closed from the start, and that names the host and the share on
which the result was computed. So whatever reads a unit finds it as it finds any other.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runs.core.states import QUEUED, SUCCEEDED, WAITING, IllegalMove
from runs.models import Attempt, Lease, Readings, Task, Unit, prepared
from runs.models.fields import to_json
from runs.transitions import consequences
from runs.transitions.change import Change


class Taking(NamedTuple):
    unit: Unit
    original: Attempt  # with its unit and its lease
    lease: str  # the id of the new lease, under which its logs have been linked

    @property
    def maker(self) -> int:
        return self.original.cached_from or self.original.lease.run_id


class _TakenUnit(NamedTuple):
    """For `prepared.update_each`."""

    state: str
    attempt: int
    next_attempt: int
    summary: str | None  # JSON
    seconds: float
    where_id: int
    where_state: str
    where_next_attempt: int


def take(change: Change, task: Task, takings: Sequence[Taking]) -> None:
    if not takings:
        return
    leases = {taking.lease: taking.original.lease for taking in takings}
    Lease.objects.bulk_create(_lease(change, task, name, original) for name, original in leases.items())
    Attempt.objects.bulk_create(_attempt(change, taking) for taking in takings)
    _copy_readings(takings)
    if prepared.update_each(Unit, [_unit(taking) for taking in takings]) != len(takings):
        raise IllegalMove(f"the units of task {task.id} changed under this transaction")
    change.count(task, WAITING, QUEUED, len(takings))
    change.count(task, QUEUED, SUCCEEDED, len(takings))
    consequences.mark_started(change, task, change.now)
    task.reused = dict(Counter(task.reused or {}) + Counter(str(taking.maker) for taking in takings))
    for unit, original, _ in takings:
        change.unit_ended(task, unit.index, SUCCEEDED)
        if not task.swept:
            task.summary = original.unit.summary
        if original.warnings and not task.warning:
            prefix = f"unit {unit.index}: " if task.swept else ""
            task.warning = prefix + original.warnings[0]


def _lease(change: Change, task: Task, name: str, original: Lease) -> Lease:
    return Lease(
        id=name,
        host_id=original.host_id,
        run_id=task.run_id,
        task_id=task.id,
        state=Lease.CLOSED,
        grant_json=original.grant_json,
        pending=0,
        leased_at=change.now,
        platform_id=original.platform_id,
        fingerprint=original.fingerprint,
        job=original.job,
    )


def _attempt(change: Change, taking: Taking) -> Attempt:
    """It has no key, as the cache must never offer it for this run's code."""
    original = taking.original
    return Attempt(
        unit_id=taking.unit.id,
        number=taking.unit.next_attempt,
        lease_id=taking.lease,
        index=taking.unit.index,
        outcome=SUCCEEDED,
        exit_code=original.exit_code,
        warnings=original.warnings,
        started_at=change.now,
        ended_at=change.now,
        log_size=original.log_size,
        outputs=original.outputs,
        inputs=original.inputs,
        platform_id=original.platform_id,
        cached_from=taking.maker,
    )


def _unit(taking: Taking) -> _TakenUnit:
    number = taking.unit.next_attempt
    return _TakenUnit(
        state=SUCCEEDED,
        attempt=number,
        next_attempt=number + 1,
        summary=to_json(taking.original.unit.summary),
        seconds=0,
        where_id=taking.unit.id,
        where_state=WAITING,
        where_next_attempt=number,
    )


def _copy_readings(takings: Sequence[Taking]) -> None:
    by_original = {(taking.original.lease_id, taking.original.index): taking for taking in takings}
    rows = Readings.objects.filter(
        lease__in={lease for lease, _ in by_original}, index__in={index for _, index in by_original}
    )
    Readings.objects.bulk_create(
        Readings(lease_id=taking.lease, index=taking.unit.index, taken=row.taken, curves=row.curves)
        for row in rows
        if (taking := by_original.get((row.lease_id, row.index)))
    )
