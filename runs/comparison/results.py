"""Units' results, loaded to be paired. However many tasks are asked for, it takes two queries."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from runs.core import summary_warnings
from runs.core.comparison.points import Result, TaskResults
from runs.core.states import ACTIVE
from runs.models import Attempt, Task, Unit


def of_tasks(tasks: Sequence[Task]) -> Iterator[tuple[Task, TaskResults]]:
    """Only one task's units are in memory at a time."""
    remaining = {task.id: task for task in tasks}
    unreadable = _unreadable_units(tasks)
    has_stops = {task.run_id for task in tasks if task.stopped}
    units = Unit.objects.filter(**_chosen("task", tasks)).order_by("task_id", "index")
    rows = units.values_list("task_id", "id", "index", "replicate", "point", "state", "summary")
    for task_id, own_rows in groupby(rows.iterator(), itemgetter(0)):
        if task := remaining.pop(task_id, None):
            by_when = task.passed_over and task.run_id not in has_stops
            results = [
                Result(index, replicate, point, state, summary, unit in unreadable, by_when)
                for _, unit, index, replicate, point, state, summary in own_rows
            ]
            yield task, TaskResults(results, _is_growing(task))
    for task in remaining.values():
        yield task, TaskResults([], _is_growing(task))


def _chosen(field: str, tasks: Sequence[Task]) -> dict[str, object]:
    """By run and name, since a list of every task could be longer than a database takes."""
    return {
        f"{field}__run__in": {task.run_id for task in tasks},
        f"{field}__name__in": {task.name for task in tasks},
    }


def _is_growing(task: Task) -> bool:
    written = sum(task.counts.values())
    return task.state in ACTIVE and (task.total is None or bool(task.unwritten) or written < task.total)


def _unreadable_units(tasks: Sequence[Task]) -> set[int]:
    attempts = Attempt.objects.counting().filter(**_chosen("unit__task", tasks), warnings__isnull=False)
    rows = attempts.order_by().values_list("unit_id", "warnings")
    return {unit for unit, warnings in rows.iterator() if summary_warnings.mean_unreadable(warnings or ())}
