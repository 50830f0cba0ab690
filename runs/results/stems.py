"""For a task with `each`: which units of the other task each of its own starts from.

`runs.core.sweeps.stages` explains stems and fans.
"""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from django.db.models import F, Q, QuerySet
from django.db.models.lookups import In

from runs.core.states import SUCCEEDED
from runs.core.sweeps import stages
from runs.core.sweeps.stages import Group
from runs.models import Run, Task, Unit
from runs.models.task import read_spec


class Shortfall(NamedTuple):
    """Of a task with `by`."""

    missing: int  # units of the other task that have no result
    empty: list[int]  # the groups in which none has


def source_of(task: Task) -> Task:
    assert task.spec.sweep
    return Task.objects.get(run=task.run_id, name=task.spec.sweep.each)


def groups_of(task: Task, source: Task) -> list[Group]:
    """For a task with `by`. Call it once all the units of `source` are written."""
    submitted_at = Run.objects.values_list("submitted_at", flat=True).get(id=task.run_id)
    return _groups(task.spec_json, source.id, source.spec_json, submitted_at)


@lru_cache(maxsize=8)
def _groups(spec_json: str, source_id: int, source_spec_json: str, submitted_at: datetime) -> list[Group]:
    """The time is in the key because an id is given out again after a transaction is rolled back."""
    sweep = read_spec(spec_json).sweep
    assert sweep
    points = Unit.objects.filter(task=source_id).values_list("point", flat=True).iterator()
    return stages.groups(map(read_spec(source_spec_json).known_at, points), sweep)


def fan(task: Task, stems: int | None) -> int:
    """How many units it has for each of its stems."""
    if not (stems and task.total):
        return 1
    return task.total // stems


def fan_of(task: Task) -> int:
    """For a task with `each` and no `by`, whose row has been saved."""
    if not (task.spec.sweep and task.spec.sweep.multiplies):
        return 1
    return fan(task, source_of(task).total)


def of_stem(stem: int, fan: int) -> Q:
    return Q(index__gte=stem * fan, index__lt=(stem + 1) * fan)


def of_twins(twins: QuerySet[Unit], fan: int) -> Q:
    """The units that start from these units of the followed task."""
    if fan == 1:
        return Q(index__in=twins.values("index"))
    return Q(In(F("index") / fan, twins.values("index").query))


def shortfall(task: Task, source: Task) -> Shortfall:
    if source.succeeded == source.total:
        return Shortfall(0, [])
    missing = set(source.units.exclude(state=SUCCEEDED).values_list("index", flat=True))
    groups = enumerate(groups_of(task, source))
    return Shortfall(len(missing), [stem for stem, group in groups if missing.issuperset(group.members)])
