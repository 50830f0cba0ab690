"""Moves out of a final state: a retry, or the return of a host that was given up for lost."""

from django.db.models import Q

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
)
from runs.errors import Conflict
from runs.models import Host, Run, Task
from runs.results import sort_index, stems
from runs.transitions import moves
from runs.transitions.change import Change
from runs.transitions.conditions import LACKS_UNITS
from runs.transitions.moves import Move

_BY_A_PERSON = Q(stop=CANCELLED)


def retry(change: Change, run: Run) -> list[Task]:
    """Run again, within the same run, each unit that did not succeed. Gives their tasks."""
    if run.is_active:
        raise Conflict(f"Run {run.id} hasn't ended. Wait for it, or cancel it, and then retry.")
    if run.round_state == Run.FOLLOWED:
        raise Conflict(f"A later round has gone on from run {run.id} as it is. Use `rerun`.")
    tasks = change.tasks_of(run)
    unfinished = _unfinished(tasks)
    lacks_a_task = any(task.stopped and not task.succeeded for task in unfinished)
    # No task is at fault, so the round is judged again.
    if run.round_state and run.state != SUCCEEDED and not lacks_a_task:
        _reopen_run(change, run)
        change.note("run.retried", f"Run {run.id} was retried", run=run.id)
        return []
    if not unfinished and any(task.passed_over or task.stopped for task in tasks):
        raise Conflict(
            f"Nothing in run {run.id} failed, and `when` and `stop_when` would decide as before. Use `rerun`."
        )
    if not unfinished:
        raise Conflict(f"Everything in run {run.id} succeeded, so there is nothing to retry. Use `rerun`.")
    frozen = _built_upon(tasks)
    chosen = [task for task in unfinished if task.name not in frozen]
    if not chosen:
        raise Conflict(
            f"Later tasks of run {run.id} have used the results of {unfinished[0].name} as they are, and "
            "retrying its failed units would leave those stale. Use `rerun`."
        )
    _check_hosts_remain(run, chosen)
    again = {task.name for task in chosen}
    for task in chosen:
        has_new_inputs = bool(again & _read_whole(task))  # so its checkpoints are stale
        restart = Move(STOPPED, WAITING, afresh=True, drops_checkpoint=has_new_inputs)
        change.move_units(task, STOPPED, WAITING, _BY_A_PERSON, **restart.fields)
        _reset(change, task, (FAILED, CANCELLED, SKIPPED), drops_checkpoints=has_new_inputs)
    _reopen_run(change, run)
    change.note("run.retried", f"Run {run.id} was retried: {', '.join(t.name for t in chosen)}", run=run.id)
    return chosen


def _unfinished(tasks: list[Task]) -> list[Task]:
    """What `when` or `stop_when` decided stands, unless something that the task depends on goes again."""
    found: dict[str, Task] = {}
    for task in tasks:
        went_wrong = task.failed or (task.state in (FAILED, CANCELLED, SKIPPED) and not task.passed_over)
        was_cancelled = task.stopped and task.units.filter(_BY_A_PERSON, state=STOPPED).exists()
        may_now_run = (task.skipped or task.passed_over) and found.keys() & task.depends_on
        if went_wrong or was_cancelled or may_now_run:
            found[task.name] = task
    return list(found.values())


def _check_hosts_remain(run: Run, tasks: list[Task]) -> None:
    needed = set(filter(None, (run.reserve_id, *(task.bound_host_id for task in tasks))))
    if gone := Host.objects.filter(id__in=needed, removed=True).first():
        raise Conflict(f"Run {run.id} is tied to {gone}, which was removed. Use `rerun`.")


def _read_whole(task: Task) -> set[str]:
    """The tasks of which it reads all outputs, and not just one unit's."""
    return {given.task for given in task.spec.inputs.values() if given.task != task.each}


def _built_upon(tasks: list[Task]) -> set[str]:
    """The tasks whose outputs, as a whole, have gone into a result that is kept."""
    names: set[str] = set()
    for task in reversed(tasks):
        sweep = task.spec.sweep
        if task.succeeded:
            names |= _read_whole(task)
        if sweep and sweep.from_task and task.total is not None:
            names.add(sweep.from_task.task)
        if task.name in names and task.each:
            names.add(task.each)
    return names


def resume(change: Change, task: Task, index: int) -> None:
    """A unit that had failed by being lost is back, so undo what followed from that failure."""
    run = change.run(task.run_id)
    if task.ending:
        task.ending = task.errand = task.message = ""
    if task.state in FINAL:
        change.move(task, RUNNING if task.started_at else WAITING)
        task.message = ""
        task.ended_at = None
        task.stats = None
        sort_index.forget_results(task)
    reopened = {task.name}
    reset = set()
    for later in change.tasks_of(run):
        state = later.ending or later.state
        if state == SKIPPED and reopened.intersection(later.depends_on):
            change.move(later, SKIPPED)  # if it was still on its way there
            _reset(change, later, (SKIPPED,))
            reopened.add(later.name)
            reset.add(later.name)
        elif state in ACTIVE and later.each in reset and later.ready_at and not later.halted:
            # It may be part of the way through skipping the twins of all those units.
            moves.move_all(change, later, Move(SKIPPED, WAITING))
            later.unfollowed = 0
            reopened.add(later.name)
            reset.add(later.name)
        elif state in ACTIVE and later.each in reopened and not later.halted:
            # A chain of followers multiplies this task's units, each by the same number.
            fan = stems.fan(later, task.total)
            change.move_units(later, SKIPPED, WAITING, stems.of_stem(index, fan))
            reopened.add(later.name)
    if not run.is_active:
        _reopen_run(change, run)
    change.review.add(run.id)


def _reset(change: Change, task: Task, states: tuple[str, ...], *, drops_checkpoints: bool = False) -> None:
    for state in states:
        moves.move_all(change, task, Move(state, WAITING, afresh=True, drops_checkpoint=drops_checkpoints))
    change.move(task, WAITING)
    task.ending = task.errand = ""
    task.halted = False
    task.passed_over = False
    if task.warning.startswith(LACKS_UNITS):
        task.warning = ""
    task.message = ""
    task.ready_at = task.started_at = task.ended_at = None
    task.input_trees = None
    task.summary = task.stats = None
    task.unwritten = (task.total or 0) - sum(task.counts.values())
    sort_index.forget_results(task)


def _reopen_run(change: Change, run: Run) -> None:
    change.move(run, RUNNING if run.started_at else QUEUED)
    run.cancel_requested = False
    run.round_state = ""
    run.message = ""
    run.ended_at = None
    change.review.add(run.id)
    change.wake = True
