"""One transaction's view of the rows that it changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from django.db import models
from django.utils import timezone

from runs.core.states import QUEUED, RUNNING, IllegalMove, check_move
from runs.errors import NotFound
from runs.messaging import notices
from runs.models import Event, History, Identity, Run, Task, TaskChange, Unit, prepared
from runs.models.fields import storable
from runs.transitions.expansion import Groundwork

M = TypeVar("M", bound=models.Model)

# What one change does for large tasks. The scheduler sees to the rest, so that nobody waits for a big sweep.
ROW_BUDGET = 4000  # units written
MOVE_BUDGET = 10_000  # units moved to another state
VALUE_BUDGET = 25_000  # values of summaries read for statistics


class EndedUnit(NamedTuple):
    index: int  # type: ignore[assignment]
    state: str


class NewEvent(NamedTuple):
    """Its fields are columns of `Event`."""

    at: object
    kind: str
    actor: str
    run: int | None
    task: str
    host: str
    message: str


class Tracked(NamedTuple):
    row: models.Model
    before: dict[str, Any]  # its attributes when it was loaded


class _Update(NamedTuple):
    tracked: Tracked
    statement: tuple[type[models.Model], tuple[str, ...], tuple[str, ...]]  # as `prepared.update` takes it
    values: tuple[Any, ...]

    @property
    def order(self) -> str:
        return self.statement[0].__name__


def _update_of(tracked: Tracked) -> _Update | None:
    row, before = tracked
    differing = {name for name, value in vars(row).items() if value is not before.get(name, ...)}
    changed = [field for field in row._meta.concrete_fields if field.attname in differing]
    if not changed:
        return None
    where = {row._meta.pk.name: row.pk}
    if "state" in before:  # so that a move made behind this change's back is noticed, not overwritten
        where["state"] = before["state"]
    statement = (type(row), tuple(field.name for field in changed), tuple(where))
    return _Update(tracked, statement, (*prepared.values_of(row, changed), *where.values()))


class Change:
    """Holds one copy of each row, and at the end writes the fields that differ."""

    def __init__(self, actor: str) -> None:
        self.actor = actor
        self.now = timezone.now()
        self.runs: dict[int, Run] = {}
        self.tasks: dict[int, Task] = {}
        self.review: set[int] = set()  # runs in which a waiting task may now be able to go on
        self.ended: dict[int, list[EndedUnit]] = defaultdict(list)  # by task; see `unit_ended`
        self.row_budget = ROW_BUDGET
        self.move_budget = MOVE_BUDGET
        self.value_budget = VALUE_BUDGET
        self.groundwork: dict[int, Groundwork] = {}  # by task: what its errand has worked out
        self.totals: dict[int, int | None] = {}  # by task: its units, as a submission has counted them
        self.groups: set[str] = set()  # of viewers, who are told after the commit to look again
        self.wake = False  # whether the scheduler should make a pass after the commit
        self.afterwards: list[Callable[[], object]] = []  # called after the commit
        self._histories: dict[str, History] = {}
        self.platforms: set[str] = set()  # that are known to be stored
        self._identities: dict[int, Identity] = {}
        self._requeued: list[tuple[int]] = []  # tasks that the scheduler must read again
        self._tracked: list[Tracked] = []
        self._events: list[NewEvent] = []

    def track(self, row: M) -> M:
        """Values are compared by identity, so assign a new list or dict; don't alter one in place."""
        self._tracked.append(Tracked(row, before=dict(vars(row))))
        if isinstance(row, Run):
            self.runs[row.id] = row
        elif isinstance(row, Task):
            self.tasks[row.id] = row
        return row

    def run(self, run_id: int) -> Run:
        if run_id not in self.runs:
            if not (run := prepared.get(Run, run_id)):
                raise NotFound(f"There is no run {run_id}.")
            self.track(run)
        return self.runs[run_id]

    def task(self, task_id: int) -> Task:
        if task_id not in self.tasks:
            if not (task := prepared.get(Task, task_id)):
                raise NotFound("That task has been deleted.")
            self.track(task)
        return self.tasks[task_id]

    def load_tasks(self, task_ids: Iterable[int]) -> None:
        """Many at once, which costs less than `task` does for each."""
        for task in prepared.get_each(Task, [key for key in set(task_ids) if key not in self.tasks]):
            self.track(task)

    def tasks_of(self, run: Run) -> list[Task]:
        return [self.tasks.get(task.id) or self.track(task) for task in Task.objects.filter(run=run)]

    def history(self, task: Task) -> History:
        if task.history_id not in self._histories:
            history = prepared.get(History, task.history_id)
            assert history
            self._histories[history.kind] = self.track(history)
        return self._histories[task.history_id]

    def load_histories(self, tasks: Iterable[Task]) -> None:
        """Many at once, which costs less than `history` does for each."""
        for history in prepared.get_each(
            History, list({task.history_id for task in tasks} - set(self._histories))
        ):
            self._histories[history.kind] = self.track(history)

    def identity(self, identity_id: int) -> Identity:
        """For reading only."""
        if identity_id not in self._identities:
            identity = prepared.get(Identity, identity_id)
            assert identity
            self._identities[identity_id] = identity
        return self._identities[identity_id]

    def move(self, row: Run | Task, state: str) -> None:
        check_move("run" if isinstance(row, Run) else "task", row.state, state)
        row.state = state

    def count(self, task: Task, old: str, new: str, units: int = 1) -> None:
        """Account for units that go from one state to another."""
        check_move("unit", old, new)
        setattr(task, old, getattr(task, old) - units)
        setattr(task, new, getattr(task, new) + units)

    def unit_ended(self, task: Task, index: int, state: str) -> None:
        """Where another task's `each` names this one, the units that start from it can go on."""
        if task.followed:
            self.ended[task.id].append(EndedUnit(index, state))

    def move_units(self, task: Task, old: str, new: str, which: models.Q | None = None, **fields: Any) -> int:
        """Move the task's units in state `old` that no lease holds."""
        if not getattr(task, old):
            return 0
        if which is None and not fields:
            moved = prepared.move_free_units(task.id, old, new)
        else:
            units = Unit.objects.filter(which or models.Q(), task=task, state=old, lease=None)
            moved = units.update(state=new, **fields)
        self.count(task, old, new, moved)
        if moved:
            self.wake = True
        return moved

    def note(
        self, kind: str, message: str, *, run: int | None = None, task: str = "", host: str = ""
    ) -> None:
        """Add an event to the history that users read."""
        event = NewEvent(
            at=prepared.timestamp(self.now),
            kind=kind,
            actor=self.actor,
            run=run,
            task=task,
            host=storable(host),
            message=storable(message),
        )
        self._events.append(event)

    def write(self) -> None:
        """Rows that changed alike share a statement."""
        updates = sorted(filter(None, map(_update_of, self._tracked)), key=lambda update: update.order)
        for (model, names, where), alike in groupby(updates, key=lambda update: update.statement):
            values = [update.values for update in alike]
            if prepared.update(model, names, where, values) != len(values):
                raise IllegalMove(f"a {model._meta.model_name} changed under this transaction")
        for update in updates:
            self._tell_of(update.tracked)
        prepared.insert_each(Event, self._events)
        prepared.insert(TaskChange, ("task",), self._requeued)

    def _tell_of(self, tracked: Tracked) -> None:
        row, before = tracked
        if isinstance(row, Run):
            self.groups |= {notices.RUNS, notices.run_group(row.id)}
            if row.priority != before["priority"]:
                self._requeued += row.tasks.filter(state__in=(QUEUED, RUNNING)).values_list("id")
        elif isinstance(row, Task):
            self.groups |= {notices.RUNS, notices.run_group(row.run_id)}
            self._requeued.append((row.id,))

    def announce(self) -> None:
        for action in self.afterwards:
            action()
        if self.groups or self.wake:
            notices.publish(self.groups, wake=self.wake)
