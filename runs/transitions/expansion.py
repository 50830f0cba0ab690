"""A task's units, a part at a time, so that a large sweep is written over several transactions."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings

from runs.core.names import name_problem
from runs.core.problems import Invalid
from runs.core.spec import FromRun, Table
from runs.core.states import FINAL
from runs.core.sweeps import stages
from runs.core.sweeps.points import Points, check_size, points_of
from runs.core.sweeps.sampling import Sampler
from runs.core.wording import suggestion
from runs.models import Run, Task, Unit
from runs.models.task import read_spec
from runs.results import inputs, stems
from runs.store import blobs, trees
from workers.protocol import placeholders

LISTED_OUTPUTS = 10  # in the message that a table is not among them
# Working out the points of more than this is an errand.
MOST_TABLE_BYTES = 32_000
MOST_POINTS = 4000


class NewUnit(NamedTuple):
    """Its fields are columns of `Unit`."""

    task: int
    index: int  # type: ignore[assignment]
    point: str  # JSON
    replicate: int


class SweepPart(NamedTuple):
    total: int  # units in the whole sweep
    units: list[NewUnit]


class TableFile(NamedTuple):
    task: str  # that wrote it; empty for a file of the source
    path: str
    sha256: str
    size: int


class Groundwork(NamedTuple):
    """What takes too long to work out inside a change."""

    points: Points
    shortfall: stems.Shortfall | None = None  # for a task with `by`, once the task that it gathers has ended


def needs_groundwork(run: Run, task: Task, totals: Mapping[str, int | None]) -> bool:
    """Whether any of its units would cost a pass over much else. `totals` are those of earlier tasks."""
    sweep = task.spec.sweep
    if not sweep:
        return False
    if task.spec.gathers and (totals[task.spec.stems_from] or 0) > MOST_POINTS:
        return True
    if sweep.from_task and (totals[sweep.from_task.task] or 0) > MOST_POINTS:
        return True
    if sweep.sample and sweep.sample.n > MOST_POINTS and Sampler(sweep.sample).may_repeat:
        return True
    return any(table.size > MOST_TABLE_BYTES for table in _tables(run, task))


def lay_groundwork(run: Run, task: Task) -> Groundwork:
    """Call this outside the transaction. May raise Invalid or Damaged."""
    points = own_points(run, task)
    points.find_repeats()
    if not task.spec.gathers:
        return Groundwork(points)
    source = stems.source_of(task)
    stems.groups_of(task, source)  # which this process then remembers
    return Groundwork(points, stems.shortfall(task, source) if source.state in FINAL else None)


def computed(run: Run, task: Task, points: Points, start: int, limit: int) -> SweepPart:
    """Up to `limit` units of the task's own sweep, from the index `start` on."""
    if points and start == 0:
        _check_placeholders(run, task, points.names)
    indexes = range(start, min(len(points), start + limit))
    return SweepPart(len(points), [_new_unit(task, index, points[index]) for index in indexes])


def staged(run: Run, task: Task, source: Task, axes: Points, start: int, limit: int) -> SweepPart:
    """The same for a task with `each`, which names `source`."""
    sweep = task.spec.sweep
    assert sweep and source.total is not None
    groups = stems.groups_of(task, source) if task.spec.gathers else None
    fan = len(axes)
    total = fan * (source.total if groups is None else len(groups))
    check_size(total, settings.MAX_UNITS)
    indexes = range(start, min(total, start + limit))
    if not indexes:
        return SweepPart(total, [])
    first = indexes[0] // fan
    last = indexes[-1] // fan
    if groups is None:
        twins = source.units.filter(index__gte=first, index__lte=last)
        places = list(twins.values_list("point", "replicate"))
    else:
        places = [(group.point, 0) for group in groups[first : last + 1]]
    if start == 0:
        inherited, _ = places[0]
        stages.check_axes(sweep, inherited, axes.names)
        _check_placeholders(run, task, [*inherited, *axes.names])
    units = []
    for index in indexes:
        stem, position = divmod(index, fan)
        units.append(_new_unit(task, index, stages.branch(places[stem - first], axes, position)))
    return SweepPart(total, units)


def _new_unit(task: Task, index: int, place: stages.Place) -> NewUnit:
    point, replicate = place
    task.spec.derived(point)  # a formula that has no value here fails the task before any unit starts
    return NewUnit(task.id, index, json.dumps(point), replicate)


def own_points(run: Run, task: Task) -> Points:
    """Of its sweep, apart from what `each` brings."""
    return _points(task.spec_json, _tables(run, task))


def _tables(run: Run, task: Task) -> tuple[TableFile, ...]:
    sweep = task.spec.sweep
    if not sweep:
        return ()
    return tuple(_locate(run, table) for table in (sweep.table, sweep.from_task) if table)


def warn_of_assumptions(task: Task, points: Points) -> None:
    """Submission never saw the table of `from`, so it could note nothing of it."""
    sweep = task.spec.sweep
    for note in points.notes:
        if sweep and sweep.from_task and note.file.startswith(f"{sweep.from_task.task}/"):
            task.warning = task.warning or f"{note.file}: {note.message}"


def copied(task: Task, followed_id: int, start: int, limit: int) -> list[NewUnit]:
    """The same for a task with `from_run`, which has a unit for each one of another task."""
    twins = Unit.objects.filter(task=followed_id, index__gte=start, index__lt=start + limit)
    return [
        NewUnit(task.id, index, json.dumps(point), replicate)
        for index, point, replicate in twins.values_list("index", "point", "replicate")
    ]


def id_of(stood_for: FromRun) -> int:
    task = inputs.task_named(stood_for.run, stood_for.task)
    if not task:  # a trial is retried, after which nothing kept that run
        raise Invalid(f"run {stood_for.run} has been deleted")
    return task.id


def _check_placeholders(run: Run, task: Task, swept: list[str]) -> None:
    """Only now are the columns of `from` known. Without this, every unit would start and fail alike."""
    spec = task.spec
    if not (table := spec.sweep and spec.sweep.from_task):
        return
    given = [*swept, *run.params]
    if spec.derivation:
        given += spec.derivation.names(swept)
    for text in (*(spec.work.run or ()), *spec.work.env.values(), *spec.unit_resources.values()):
        for name in placeholders.names(text):
            if name not in given and not name_problem(name):
                raise Invalid(f'{table.task}/{table.path} has no column "{name}"{suggestion(name, given)}')


@lru_cache(maxsize=4)
def _points(spec_json: str, tables: tuple[TableFile, ...]) -> Points:
    hashes = {(table.task, table.path): table.sha256 for table in tables}

    def read(table: Table) -> bytes:
        sha256 = hashes[table.task, table.path]
        if table.task and not blobs.is_stored(sha256):
            raise Invalid(
                f"{table.path} was kept on its host, or the server has lost it; "
                "a sweep's table must be on the server"
            )
        blobs.require_sound([{"path": table.path, "sha256": sha256}])
        return blobs.read(sha256)

    sweep = read_spec(spec_json).sweep
    return points_of(sweep and sweep.axes, read, max_units=settings.MAX_UNITS)


def _locate(run: Run, table: Table) -> TableFile:
    if table.task:
        entries = inputs.outputs_of(run, run.tasks.get(name=table.task))
    else:
        entries = trees.entries(run.sources[0]["snapshot"]) if run.sources else iter(())
    others: list[str] = []
    for entry in entries:
        if entry["path"] == table.path and "sha256" in entry:
            return TableFile(table.task, table.path, entry["sha256"], entry["size"])
        if len(others) < LISTED_OUTPUTS:
            others.append(entry["path"])
    if table.task:
        wrote = f"it wrote {', '.join(others)}" if others else "it wrote nothing to $SIMWEB_OUT"
        raise Invalid(f"the sweep's table {table.path} is not among the outputs of {table.task}; {wrote}")
    raise Invalid(f"the sweep's table {table.path} is not a file of the source")
