"""Units' results, loaded to be paired. However many tasks are asked for, it takes two queries."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from django.db.models import QuerySet

from runs.core import summary_warnings
from runs.core.comparison.points import Result, TaskResults
from runs.core.states import ACTIVE
from runs.models import Attempt, Run, Task, Unit


def of_tasks(tasks: Sequence[Task]) -> Iterator[tuple[Task, TaskResults]]:
    """Only one task's units are in memory at a time."""
    remaining = {task.id: task for task in tasks}
    unreadable = _unreadable_units(**_chosen("unit__task", tasks))
    has_stops = _runs_with_stops(tasks)
    units = Unit.objects.filter(**_chosen("task", tasks)).order_by("task_id", "index")
    rows = units.values_list("task_id", "id", "index", "replicate", "point", "state", "summary")
    for task_id, own_rows in groupby(rows.iterator(), itemgetter(0)):
        if task := remaining.pop(task_id, None):
            by_when = task.passed_over and task.run_id not in has_stops
            results = [
                Result(index, replicate, point, state, summary, unit in unreadable, by_when)
                for _, unit, index, replicate, point, state, summary in own_rows
            ]
            yield task, TaskResults(results, is_growing(task))
    for task in remaining.values():
        yield task, TaskResults([], is_growing(task))


def of_units(task: Task, units: QuerySet[Unit]) -> list[Result]:
    """Of a batch of one task's units."""
    rows = list(units.values_list("id", "index", "replicate", "point", "state", "summary"))
    unreadable = _unreadable_units(unit__in=[row[0] for row in rows])
    by_when = task.passed_over and not _runs_with_stops([task])
    return [
        Result(index, replicate, point, state, summary, unit in unreadable, by_when)
        for unit, index, replicate, point, state, summary in rows
    ]


def attempts_of(run: Run, units: Sequence[tuple[str, int]]) -> QuerySet[Attempt]:
    """Those that count, of a batch of units named by task and index. A few others may be among them."""
    chosen = Unit.objects.filter(
        task__in=Task.objects.filter(run=run.id, name__in={task for task, _ in units}),
        index__in={index for _, index in units},
    )
    return Attempt.objects.counting().filter(unit__in=chosen).order_by()


def _runs_with_stops(tasks: Sequence[Task]) -> set[int]:
    """Any task of the run counts, as a stopped unit can be why a later task was skipped."""
    runs = {task.run_id for task in tasks if task.passed_over}
    return set(Task.objects.filter(run__in=runs, stopped__gt=0).values_list("run", flat=True))


def _chosen(field: str, tasks: Sequence[Task]) -> dict[str, object]:
    """By run and name, since a list of every task could be longer than a database takes."""
    return {
        f"{field}__run__in": {task.run_id for task in tasks},
        f"{field}__name__in": {task.name for task in tasks},
    }


def is_growing(task: Task) -> bool:
    written = sum(task.counts.values())
    return task.state in ACTIVE and (task.total is None or bool(task.unwritten) or written < task.total)


def _unreadable_units(**chosen: object) -> set[int]:
    attempts = Attempt.objects.counting().filter(**chosen, warnings__isnull=False)
    rows = attempts.order_by().values_list("unit_id", "warnings")
    return {unit for unit, warnings in rows.iterator() if summary_warnings.mean_unreadable(warnings or ())}
