"""What follows from a change to some units: for their task, the tasks that wait for it, and the run."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import Q

from runs.core import summaries
from runs.core.problems import Invalid
from runs.core.states import (
    ACTIVE,
    CANCELLED,
    FAILED,
    FINAL,
    QUEUED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    WAITING,
    run_state,
    task_state,
    tolerated,
)
from runs.messaging import notices
from runs.models import Delivery, Host, Identity, Lease, Run, Task, Unit, prepared
from runs.results import sort_index
from runs.results.failures import cause_of_first_failure
from runs.transitions import expansion
from runs.transitions.change import Change

DEAD = (FAILED, CANCELLED, SKIPPED)


class Glance(NamedTuple):
    """Enough of a task to tell whether it must be loaded."""

    id: int
    name: str
    state: str
    message: str
    depends_on: list[str]
    each: str
    ready_at: datetime | None
    total: int | None
    unwritten: int


_glances = prepared.Repeated(lambda run: Task.objects.filter(run=run).values_list(*Glance._fields), int)


def settle(change: Change) -> None:
    for task in list(change.tasks.values()):
        if task.state in ACTIVE and task.ready_at:
            if task.each or task.id in change.ended:
                change.review.add(task.run_id)
            if not task.each:
                _refresh(change, task)
    for run_id in sorted(change.review):
        _review(change, change.run(run_id))


def halt(change: Change, task: Task, reason: str) -> None:
    """Start no more of the task's units, and stop those that run."""
    task.halted, task.unwritten = True, 0
    change.move_units(task, WAITING, CANCELLED)
    change.move_units(task, QUEUED, CANCELLED)
    if task.leased:
        Lease.objects.filter(task=task, state=Lease.OPEN).update(stop=CANCELLED, stop_reason=reason)
        change.wake = True
    if not task.ready_at:
        _end(change, task, CANCELLED)


def fail_unstarted(change: Change, task: Task, cause: str) -> None:
    """The task can't start, or can't go on, through no fault of a unit."""
    task.message = cause
    if not task.ready_at:
        change.move_units(task, WAITING, SKIPPED)
        _end(change, task, FAILED)
        return
    change.move_units(task, QUEUED, FAILED)
    halt(change, task, cause)


def refuse_next_unit(change: Change, task: Task, cause: str) -> None:
    """Its next queued unit asks for what no host has. The others go on."""
    if not (unit := task.units.filter(state=QUEUED, lease=None).first()):
        return
    change.move_units(task, QUEUED, FAILED, Q(id=unit.id))
    if task.followed:
        change.ended[task.id].append((unit.index, FAILED))
    message = f"unit {unit.index} can't run: {cause}"
    task.message = task.message or message
    change.note("unit.refused", f"Task {task.name}: {message}", run=task.run_id, task=task.name)


def _review(change: Change, run: Run) -> None:
    """One pass is enough, as each task comes after those that it depends on."""
    seen: dict[str, Task | Glance] = {}
    for glance in map(Glance._make, _glances(run.id)):
        task = change.tasks.get(glance.id, glance)
        opening = not task.ready_at
        if task.state in ACTIVE and opening:
            _prepare(change, task, seen)
        if task.state in ACTIVE and task.each and change.task(task.id).ready_at:
            _follow(change, change.task(task.id), seen[task.each], opening=opening)
        seen[task.name] = change.tasks.get(glance.id, glance)
    started = bool(run.started_at)
    state = run_state([task.state for task in seen.values()], started=started, cancelled=run.cancel_requested)
    if state in FINAL and run.is_active:
        _end_run(change, run, state, [task for task in seen.values() if task.state == state])


def _prepare(change: Change, glance: Task | Glance, seen: dict[str, Task | Glance]) -> None:
    """Write a waiting task's units as soon as they are known, and queue them once its inputs are there."""
    if dead := next((seen[name] for name in glance.depends_on if seen[name].state in DEAD), None):
        task = change.task(glance.id)
        task.message = f"{dead.name} {'failed' if dead.state == FAILED else 'was ' + dead.state}"
        change.move_units(task, WAITING, SKIPPED)
        _end(change, task, SKIPPED)
        return
    if glance.total is None or glance.unwritten:
        task = change.task(glance.id)
        try:
            if not _write_units(change, task, seen):
                return
        except Invalid as error:
            fail_unstarted(change, task, str(error))
            return
    if all(seen[name].state == SUCCEEDED for name in glance.depends_on if name != glance.each):
        task = change.task(glance.id)
        task.ready_at = change.now
        if not task.each:
            change.move_units(task, WAITING, QUEUED)
            _refresh(change, task)


def _write_units(change: Change, task: Task, seen: dict[str, Task | Glance]) -> bool:
    """Whether all of its units now have rows."""
    sweep = task.spec.sweep
    if sweep and sweep.from_task and seen[sweep.from_task.task].state != SUCCEEDED:
        return False
    written = sum(task.counts.values())
    if task.each:
        followed = seen[task.each]
        if followed.total is None or followed.unwritten:
            return False
        task.total, points = followed.total, expansion.copied(followed.id, written, change.row_budget)
    else:
        task.total, points = expansion.computed(change.run(task.run_id), task, written, change.row_budget)
    prepared.insert(Unit, ("task", "index", "point", "replicate"), [(task.id, *point) for point in points])
    change.row_budget -= len(points)
    task.waiting += len(points)
    task.unwritten = task.total - written - len(points)
    change.wake |= bool(task.unwritten)
    return not task.unwritten


def _follow(change: Change, task: Task, followed: Task | Glance, *, opening: bool) -> None:
    """Queue or skip each unit whose twin in the followed task has ended."""
    for ended, new in (((SUCCEEDED,), QUEUED), (DEAD, SKIPPED)):
        if opening or followed.state in FINAL:
            twins = Unit.objects.filter(task=followed.id, state__in=ended).values("index")
            change.move_units(task, WAITING, new, Q(index__in=twins))
        elif indexes := [index for index, state in change.ended.get(followed.id, ()) if state in ended]:
            change.move_units(task, WAITING, new, Q(index__in=indexes))
            if task.followed and new == SKIPPED:
                change.ended[task.id] += [(index, SKIPPED) for index in indexes]
    _refresh(change, task, followed.state)


def _refresh(change: Change, task: Task, followed: str = SUCCEEDED) -> None:
    spec = task.spec
    if spec.on_failure == "stop" and not task.halted and task.failed > tolerated(spec, task.total or 0):
        halt(change, task, "another unit failed, and the task has `on_failure: stop`")
    state = task_state(spec, task.counts, started=bool(task.started_at), followed=followed)
    if state in FINAL:
        task.message = task.message or _outcome_in_words(task, state)
        _end(change, task, state)
    elif state != task.state:
        change.move(task, state)


def _outcome_in_words(task: Task, state: str) -> str:
    if not task.failed:
        return f"{task.each} did not succeed" if state == SKIPPED else ""
    if not task.swept:
        return cause_of_first_failure(task)[1]
    count = f"{task.failed:,} of {task.total:,} units failed"
    if state != FAILED:
        return f"{count}, which is tolerated"
    index, cause = cause_of_first_failure(task)
    return f"{count}; unit {index}: {cause}"


def _end(change: Change, task: Task, state: str) -> None:
    change.move(task, state)
    task.ended_at, task.unwritten = change.now, 0
    if task.swept and task.succeeded:
        results = task.units.filter(state=SUCCEEDED, summary__isnull=False).values_list("summary", flat=True)
        task.stats = summaries.statistics(results.order_by().iterator())
    sort_index.index_results(task)
    change.note(
        f"task.{state}", _sentence(f"Task {task.name}", state, task.message), run=task.run_id, task=task.name
    )
    change.review.add(task.run_id)


def _end_run(change: Change, run: Run, state: str, causes: list[Task | Glance]) -> None:
    change.move(run, state)
    run.ended_at = change.now
    if state != SUCCEEDED and not run.cancel_requested:
        run.message = _sentence(f"Task {causes[0].name}", state, causes[0].message)
    # Filtered on this run, so that a late release can't undo another run's reservation.
    if run.reserve_id and Host.objects.filter(reserved_by=run).update(reserved_by=None):
        change.note(
            "host.released", f"{run.reserve} is no longer reserved", run=run.id, host=str(run.reserve)
        )
        change.groups.add(notices.HOSTS)
        change.wake = True
    change.note(f"run.{state}", _sentence(f"Run {run.id}", state, ""), run=run.id)
    change.groups.add(notices.ended_group(run.id))
    _owe_notifications(change, run)


def _owe_notifications(change: Change, run: Run) -> None:
    for identity in (prepared.get(Identity, key) for key in (run.owner_id, run.agent_id) if key):
        assert identity
        email = identity.email if identity.notify_by_email else ""
        for channel, address in ((Delivery.EMAIL, email), (Delivery.WEBHOOK, identity.webhook_url)):
            if address:
                Delivery.objects.create(run=run, identity=identity, channel=channel, address=address)
                change.wake = True


def mark_started(change: Change, task: Task, at: datetime) -> None:
    if task.started_at:
        return
    task.started_at = at
    run = change.run(task.run_id)
    if not run.started_at:
        run.started_at = at
        change.note("run.started", f"Run {run.id} started", run=run.id)
    change.move(run, RUNNING)


def _sentence(subject: str, state: str, cause: str) -> str:
    verb = state if state in (SUCCEEDED, FAILED) else f"was {state}"
    return f"{subject} {verb}: {cause}" if cause else f"{subject} {verb}"
