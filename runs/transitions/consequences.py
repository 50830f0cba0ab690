"""What follows from a change to some units: for their task, the tasks that wait for it, and the run.

A task with `each` *follows* another: each of its units waits only for one unit of that task, its *twin*.
With `by` it follows none, and waits for the whole task as any reader does.
"""

from datetime import datetime
from typing import NamedTuple

from django.db.models import Q

from runs.core.expressions import ExpressionError
from runs.core.problems import Invalid
from runs.core.states import (
    ACTIVE,
    CANCELLED,
    FAILED,
    FINAL,
    QUEUED,
    RUNNING,
    SKIPPED,
    STOPPED,
    SUCCEEDED,
    WAITING,
    run_state,
    task_state,
    tolerated,
)
from runs.core.sweeps.points import Points
from runs.errors import Damaged
from runs.messaging import notices
from runs.models import Delivery, Host, Lease, Run, Task, Unit, prepared
from runs.models.task import read_plan
from runs.results import sort_index, statistics, stems
from runs.results.failures import first_failure
from runs.transitions import conditions, errands, expansion, moves, rounds
from runs.transitions.change import Change
from runs.transitions.moves import Move

UNSUCCESSFUL = (FAILED, CANCELLED, SKIPPED, STOPPED)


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
    plan_json: str
    has_when: bool
    passed_over: bool
    succeeded: int
    stopped: int
    skipped: int
    moves: list[object] | None
    ending: str


_glances = prepared.Repeated(lambda run: Task.objects.filter(run=run).values_list(*Glance._fields), int)
_one_that_waits = prepared.Prepared(
    lambda run: (
        Task.objects.filter(Q(ready_at=None) | ~Q(each=""), run=run)
        .exclude(state__in=FINAL)
        .order_by()
        .values_list("id")
    ),
    int,
)
# The state is negated so that the query goes by the run, and not through the whole queue.
_unended = prepared.Prepared(
    lambda run: Task.objects.filter(run=run).exclude(state__in=FINAL).order_by().values_list("id"), int
)


def settle(change: Change) -> None:
    """The last step of every change: bring tasks in line with their units, and runs with their tasks."""
    for task in list(change.tasks.values()):
        if task.state in ACTIVE and task.ready_at:
            if task.each or task.id in change.ended:
                change.review.add(task.run_id)
            if not task.each:  # a follower's state depends on the followed task, so `_review` sets it
                _refresh(change, task)
    for run_id in sorted(change.review):
        run = change.run(run_id)
        if not _goes_on_as_it_is(change, run):
            _review(change, run)
    for task in change.tasks.values():
        _note_backlog(change, task)


def _note_backlog(change: Change, task: Task) -> None:
    was_behind = task.behind
    task.behind = bool(task.unwritten or task.moves or task.errand) or task.unfollowed is not None
    if task.behind and not was_behind:
        change.wake = True


def catch_up(change: Change, task: Task) -> None:
    """Take the next step of what earlier changes left undone."""
    moves.go_on(change, task)
    if task.ending and not task.errand:
        _end(change, task, task.ending)
    change.review.add(task.run_id)


def _goes_on_as_it_is(change: Change, run: Run) -> bool:
    """Whether no task of the run waits for another, and some have yet to end. Then none need be read."""
    loaded = [task for task in change.tasks.values() if task.run_id == run.id]
    if any(task.depends_on or task.each or not task.ready_at for task in loaded) or _one_that_waits(
        run.id, limit=1
    ):
        return False
    return any(task_id not in change.tasks for (task_id,) in _unended(run.id, limit=len(loaded) + 1))


def halt(change: Change, task: Task, reason: str) -> None:
    """Start no more of the task's units, and stop those that run."""
    if task.ending:
        return
    task.halted = True
    task.unwritten = 0
    task.unfollowed = None
    task.errand = ""
    moves.move_all(change, task, Move(WAITING, CANCELLED))
    moves.move_all(change, task, Move(QUEUED, CANCELLED))
    if task.leased:
        Lease.objects.filter(task=task, state=Lease.OPEN).update(stop=CANCELLED, stop_reason=reason)
        change.wake = True
    if not task.ready_at:
        _end(change, task, CANCELLED)


def fail_unstarted(change: Change, task: Task, cause: str) -> None:
    """The task can't start, or can't go on, through no fault of a unit."""
    if task.ending:
        return
    task.message = cause
    if not task.ready_at:
        moves.move_all(change, task, Move(WAITING, SKIPPED))
        _end(change, task, FAILED)
        return
    moves.move_all(change, task, Move(QUEUED, FAILED))
    halt(change, task, cause)


def refuse_next_unit(change: Change, task: Task, cause: str) -> None:
    """Its next queued unit asks for what no host has. The others go on."""
    if not (unit := task.units.filter(state=QUEUED, lease=None).first()):
        return
    change.move_units(task, QUEUED, FAILED, Q(id=unit.id))
    change.unit_ended(task, unit.index, FAILED)
    message = f"unit {unit.index} can't run: {cause}"
    task.message = task.message or message
    change.note("unit.refused", f"Task {task.name}: {message}", run=task.run_id, task=task.name)


def _review(change: Change, run: Run) -> None:
    """Let each waiting task go on if it can, and end the run once all its tasks have ended.

    One pass is enough, as each task comes after those that it depends on.
    """
    earlier: dict[str, Task | Glance] = {}
    has_stopped_units = False
    for glance in map(Glance._make, _glances(run.id)):
        # A task that this change has loaded may be newer than its row.
        task = change.tasks.get(glance.id, glance)
        was_ready = bool(task.ready_at)
        if task.state in ACTIVE and not was_ready and not task.ending:
            _prepare(change, task, earlier)
        if task.state in ACTIVE and task.each:
            follower = change.task(task.id)
            if follower.ready_at and not follower.ending:
                _follow(change, follower, earlier[task.each], newly_ready=not was_ready)
        earlier[task.name] = change.tasks.get(glance.id, glance)
        has_stopped_units = has_stopped_units or task.stopped > 0
        if has_stopped_units and glance.id in change.tasks:
            conditions.warn_of_missing_units(change.tasks[glance.id], earlier)

    task_states = [task.state for task in earlier.values()]
    state = run_state(task_states, started=bool(run.started_at), cancelled=run.cancel_requested)
    if state == SUCCEEDED and run.loop and run.is_active:
        state = rounds.state_once_tasks_succeeded(change, run)
    if state in FINAL and run.is_active:
        causes = [task for task in earlier.values() if task.state == state]
        if state == SUCCEEDED and has_stopped_units:
            run.message = ". ".join(filter(None, [run.message, conditions.stops_of_run(earlier)]))
        _end_run(change, run, state, causes)


def _prepare(change: Change, glance: Task | Glance, earlier: dict[str, Task | Glance]) -> None:
    """Write a waiting task's units as soon as they are known, and queue them once its inputs are there."""
    dependencies = [earlier[name] for name in glance.depends_on]
    # Until their rows have caught up, a unit that is being retried would pass for one that has failed.
    if glance.moves or any(dependency.moves or dependency.ending for dependency in dependencies):
        return
    if glance.plan_json and read_plan(glance.plan_json).left_out:
        task = change.task(glance.id)
        task.message = "it is no part of this run"
        _end(change, task, SKIPPED)
        return
    for dependency in dependencies:
        if dependency.state in UNSUCCESSFUL and not dependency.passed_over:
            _skip(change, change.task(glance.id), dependency)
            return
    is_in_doubt = glance.has_when or any(map(conditions.has_no_results, dependencies))
    if is_in_doubt and not _is_to_run(change, change.task(glance.id), earlier):
        return
    if not _has_all_units(glance):
        task = change.task(glance.id)
        try:
            _write_units(change, task, earlier)
        except (Invalid, Damaged) as error:
            fail_unstarted(change, task, str(error))
            return
        if not _has_all_units(task):
            return
    # The followed task need not have ended: `_follow` queues units one by one, as their twins succeed.
    if all(dependency.state in FINAL for dependency in dependencies if dependency.name != glance.each):
        task = change.task(glance.id)
        if task.spec.gathers:
            source = change.task(earlier[task.spec.stems_from].id)
            if (shortfall := _shortfall(change, task, source)) is None:
                return
            _skip_empty_groups(change, task, source, shortfall)
        task.ready_at = change.now
        if not task.each:
            _go_on(change, task, QUEUED)
            _refresh(change, task)


def _shortfall(change: Change, task: Task, source: Task) -> stems.Shortfall | None:
    """None until an errand has found it."""
    if source.succeeded == source.total or (source.total or 0) <= expansion.MOST_POINTS:
        return stems.shortfall(task, source)
    groundwork = change.groundwork.get(task.id)
    if groundwork and groundwork.shortfall:
        return groundwork.shortfall
    errands.ask(change, task, errands.UNITS)
    return None


def _skip_empty_groups(change: Change, task: Task, source: Task, shortfall: stems.Shortfall) -> None:
    """Where `source` tolerated failures, a mean may be over fewer units than its reader thinks, or none."""
    missing, empty = shortfall
    if not missing:
        return
    if not (task.plan and task.plan.points is not None):  # otherwise they were left out on purpose
        task.warning = f"its inputs lack {missing:,} of the {source.total:,} units of {source.name}"
    _skip_stems(change, task, empty, stems.fan(task, len(stems.groups_of(task, source))))


def _skip_stems(change: Change, task: Task, which: list[int], fan: int) -> None:
    _move_stems(change, task, SKIPPED, which, fan)
    for stem in which:  # and so on, down a chain of followers
        for index in range(stem * fan, (stem + 1) * fan):
            change.unit_ended(task, index, SKIPPED)


def _move_stems(change: Change, task: Task, state: str, which: list[int], fan: int) -> None:
    if fan > 1:
        for stem in which:
            _go_on(change, task, state, stems.of_stem(stem, fan))
    elif which:
        _go_on(change, task, state, Q(index__in=which))


def _is_to_run(change: Change, task: Task, earlier: dict[str, Task | Glance]) -> bool:
    """Not while its `when` is undecided. Where it is never to run, this ends it."""
    try:
        reason = conditions.why_passed_over(change, task, earlier)
        if reason == "":
            return True
        # Its units are written all the same, so that a comparison can pair them. A table that another task
        # writes need not exist, so it is left alone unless the writing of its units has begun.
        sweep = task.spec.sweep
        if task.unwritten or (task.total is None and not (sweep and sweep.from_task)):
            _write_units(change, task, earlier)
    except ExpressionError as error:
        fail_unstarted(change, task, f"`when: {task.spec.when}` has no answer: {error}")
        return False
    except (Invalid, Damaged) as error:
        fail_unstarted(change, task, str(error))
        return False
    # It ends only after its dependencies, since a task that comes `after` it counts on their order too.
    is_written = not (task.unwritten or task.errand)
    if reason and is_written and all(earlier[name].state in FINAL for name in task.depends_on):
        task.passed_over = True
        task.message = reason
        moves.move_all(change, task, Move(WAITING, SKIPPED))
        _end(change, task, SKIPPED)
    return False


def _go_on(change: Change, task: Task, state: str, which: Q | None = None) -> None:
    """Move waiting units to `state`. Where the task has a plan, the scheduler decides which are queued."""
    if state == QUEUED and task.plan_json:
        if task.waiting:
            task.sifting = True
            change.wake = True
    elif which is None:
        moves.move_all(change, task, Move(WAITING, state))
    else:
        change.move_units(task, WAITING, state, which)


def _skip(change: Change, task: Task, dependency: Task | Glance) -> None:
    task.message = _sentence(dependency.name, dependency.state, "")
    moves.move_all(change, task, Move(WAITING, SKIPPED))
    _end(change, task, SKIPPED)


def _has_all_units(task: Task | Glance) -> bool:
    return task.total is not None and not task.unwritten


def _write_units(change: Change, task: Task, earlier: dict[str, Task | Glance]) -> None:
    """Write rows for as many of its units as are known, and as the change's budget allows."""
    sweep = task.spec.sweep
    if sweep and sweep.from_task and earlier[sweep.from_task.task].state != SUCCEEDED:
        return
    if task.spec.stems_from and not _has_all_units(earlier[task.spec.stems_from]):
        return
    run = change.run(task.run_id)
    written = sum(task.counts.values())
    if stood_for := task.spec.from_run:
        total = stood_for.units
        units = expansion.copied(task, expansion.id_of(stood_for), written, change.row_budget)
    elif (points := _points(change, task, earlier)) is None:
        return
    elif task.spec.stems_from:
        source = change.task(earlier[task.spec.stems_from].id)
        total, units = expansion.staged(run, task, source, points, written, change.row_budget)
    else:
        total, units = expansion.computed(run, task, points, written, change.row_budget)
    prepared.insert_each(Unit, units)
    change.row_budget -= len(units)
    task.total = total
    task.waiting += len(units)
    task.unwritten = total - written - len(units)
    if task.unwritten and task.id in change.groundwork:  # the same errand goes on, as it has the points
        task.errand = errands.UNITS


def _points(change: Change, task: Task, earlier: dict[str, Task | Glance]) -> Points | None:
    """None where working them out is left to an errand, which then writes the units too."""
    run = change.run(task.run_id)
    totals = {name: earlier[name].total for name in task.depends_on}
    if task.id in change.groundwork:
        points = change.groundwork[task.id].points
    elif task.errand or expansion.needs_groundwork(run, task, totals):
        errands.ask(change, task, errands.UNITS)
        if total := change.totals.get(task.id):
            task.total = task.unwritten = total
        return None
    else:
        points = expansion.own_points(run, task)
    expansion.warn_of_assumptions(task, points)
    return points


def _follow(change: Change, task: Task, followed: Task | Glance, *, newly_ready: bool) -> None:
    """Queue each unit whose twin has succeeded, and skip each whose twin has ended otherwise."""
    if task.waiting and not task.halted:
        # Twins may have ended before this change, or all at once, and then only the database knows.
        if newly_ready or (followed.state in FINAL and task.unfollowed is None):
            task.unfollowed = 0
        if task.unfollowed != 0:
            _follow_news(change, task, followed)
        # While rows are being moved, a unit that is to run again may still show how it ended before.
        if task.unfollowed is not None and not (task.moves or followed.moves):
            _follow_rows(change, task, followed, task.unfollowed)
    if not (task.waiting or task.moves):
        task.unfollowed = None
    if conditions.has_no_results(followed):
        task.passed_over = True
        task.message = conditions.lack_of_results(task.each, followed)
        _refresh(change, task, SKIPPED)
    else:
        _refresh(change, task, followed.state)


def _follow_news(change: Change, task: Task, followed: Task | Glance) -> None:
    """Go by the twins that have ended in this change."""
    twins = change.ended.get(followed.id, [])
    fan = stems.fan(task, followed.total)
    if twins and len(twins) * fan > change.move_budget:
        first = min(twin.index for twin in twins) * fan
        task.unfollowed = first if task.unfollowed is None else min(first, task.unfollowed)
        return
    _move_stems(change, task, QUEUED, [twin.index for twin in twins if twin.state == SUCCEEDED], fan)
    _skip_stems(change, task, [twin.index for twin in twins if twin.state in UNSUCCESSFUL], fan)


def _follow_rows(change: Change, task: Task, followed: Task | Glance, start: int) -> None:
    """Look up the twins of the units from `start` on, as far as the change's budget allows."""
    assert task.total
    end = min(start + change.move_budget, task.total)
    if end <= start:
        return
    change.move_budget -= end - start
    fan = stems.fan(task, followed.total)
    twins = Unit.objects.filter(task=followed.id, index__gte=start // fan, index__lte=(end - 1) // fan)
    for twin_states, new_state in (((SUCCEEDED,), QUEUED), (UNSUCCESSFUL, SKIPPED)):
        ended = stems.of_twins(twins.filter(state__in=twin_states, lease=None), fan)
        _go_on(change, task, new_state, Q(index__gte=start, index__lt=end) & ended)
    if end < task.total:
        task.unfollowed = end
    elif start and followed.state in FINAL and not task.sifting:  # it may have ended since `start` was 0
        task.unfollowed = 0
    else:
        task.unfollowed = None


def _refresh(change: Change, task: Task, followed: str = SUCCEEDED) -> None:
    """Set the task's state from the counts of its units. `followed` is the state of the task it follows."""
    if task.ending:
        return
    spec = task.spec
    if spec.on_failure == "stop" and not task.halted and task.failed > tolerated(spec, task.total or 0):
        halt(change, task, "another unit failed, and the task has `on_failure: stop`")
    state = task_state(spec, task.counts, started=bool(task.started_at), followed=followed)
    if state in FINAL:
        task.message = task.message or _outcome_in_words(task, state)
        if task.stopped and state == SUCCEEDED:
            task.message = "; ".join(filter(None, [task.message, conditions.stops_in_words(task)]))
        _end(change, task, state)
        return
    change.move(task, state)
    awaits_first_lease = task.queued and task.input_trees is None and not task.halted
    if awaits_first_lease and not task.errand and errands.has_large_inputs(change, task):
        errands.ask(change, task, errands.INPUTS)


def _outcome_in_words(task: Task, state: str) -> str:
    if not task.failed:
        return f"{task.each} did not succeed" if state == SKIPPED else ""
    if not task.swept:
        return first_failure(task).cause
    count = f"{task.failed:,} of {task.total:,} units failed"
    if state != FAILED:
        return f"{count}, which is tolerated"
    first = first_failure(task)
    return f"{count}; unit {first.index}: {first.cause}"


def _end(change: Change, task: Task, state: str) -> None:
    """A large task takes the state only once its units have moved, and its statistics are there."""
    task.unwritten = 0
    task.unfollowed = None
    task.errand = ""
    moves.go_on(change, task)
    if task.moves or not _has_statistics(change, task):
        task.ending = state
        return
    task.ending = ""
    change.move(task, state)
    task.ended_at = change.now
    sort_index.index_results(task)
    change.note(
        f"task.{state}", _sentence(f"Task {task.name}", state, task.message), run=task.run_id, task=task.name
    )
    change.review.add(task.run_id)


def _has_statistics(change: Change, task: Task) -> bool:
    """Gather them if that is quick, and otherwise ask for an errand."""
    if task.stats is not None or not (task.swept and task.succeeded):
        return True
    if task.succeeded <= change.value_budget:
        found = statistics.gather(task, change.value_budget)
        change.value_budget -= found.values
        if change.value_budget >= 0:
            task.stats = found.result()
            return True
    errands.ask(change, task, errands.STATISTICS)
    return False


def _end_run(change: Change, run: Run, state: str, causes: list[Task | Glance]) -> None:
    change.move(run, state)
    run.ended_at = change.now
    if causes and state != SUCCEEDED and not run.cancel_requested:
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
    if not run.bisection and run.round_state != Run.FOLLOWED:
        _owe_notifications(change, run)


def _owe_notifications(change: Change, run: Run) -> None:
    """Write down whom to tell of the run's end. They are told later, outside the transaction."""
    for identity_id in filter(None, (run.owner_id, run.agent_id)):
        identity = change.identity(identity_id)
        addresses = {}
        if identity.notify_by_email and identity.email:
            addresses[Delivery.EMAIL] = identity.email
        if identity.webhook_url:
            addresses[Delivery.WEBHOOK] = identity.webhook_url
        for channel, address in addresses.items():
            Delivery.objects.create(run=run, identity=identity, channel=channel, address=address)
            change.wake = True


def mark_started(change: Change, task: Task, at: datetime) -> None:
    """The first unit to start also starts its task, and the first task its run."""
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
