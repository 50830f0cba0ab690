"""A task's units, a part at a time. Each is its index, its point as JSON, and its replicate."""

import json
from functools import lru_cache

from django.conf import settings

from runs.core.names import name_problem
from runs.core.problems import Invalid
from runs.core.spec import Table, TaskSpec
from runs.core.sweeps.points import Points, points_of
from runs.core.wording import suggestion
from runs.errors import NotFound
from runs.models import Run, Task, Unit
from runs.models.task import read_spec
from runs.results import inputs
from runs.store import blobs, trees
from workers.protocol import placeholders

Row = tuple[int, str, int]


def computed(run: Run, task: Task, start: int, limit: int) -> tuple[int, list[Row]]:
    """How many units the sweep has, and up to `limit` of them from `start` on."""
    sweep = task.spec.sweep
    tables = (sweep.table, sweep.from_task) if sweep else ()
    points = _points(task.spec_json, tuple((t.task, t.path, _locate(run, t)) for t in tables if t))
    if sweep and sweep.from_task and points and not start:
        _check_placeholders(task.spec, [*points.names, *run.params], sweep.from_task)
    part = (points[index] for index in range(start, min(len(points), start + limit)))
    return len(points), [
        (i, json.dumps(point), replicate) for i, (point, replicate) in enumerate(part, start)
    ]


def copied(task_id: int, start: int, limit: int) -> list[Row]:
    units = Unit.objects.filter(task=task_id, index__gte=start, index__lt=start + limit)
    return [
        (i, json.dumps(point), replicate)
        for i, point, replicate in units.values_list("index", "point", "replicate")
    ]


def _check_placeholders(spec: TaskSpec, given: list[str], table: Table) -> None:
    """Only now are the table's columns known. Without this, every unit would start and fail alike."""
    for text in (*(spec.work.run or ()), *spec.work.env.values(), *spec.unit_resources.values()):
        for name in placeholders.names(text):
            if name not in given and not name_problem(name):
                raise Invalid(f'{table.task}/{table.path} has no column "{name}"{suggestion(name, given)}')


@lru_cache(maxsize=4)
def _points(spec_json: str, tables: tuple[tuple[str, str, str], ...]) -> Points:
    hashes = {(task, path): sha256 for task, path, sha256 in tables}

    def read(table: Table) -> bytes:
        try:
            return blobs.read(hashes[table.task, table.path])
        except NotFound:
            raise Invalid(
                f"{table.path} was kept on its host, but a sweep's table must reach the server"
            ) from None

    return points_of(read_spec(spec_json).sweep, read, max_units=settings.MAX_UNITS)


def _locate(run: Run, table: Table) -> str:
    """The hash of a table's file."""
    if table.task:
        entries = inputs.outputs_of(run, run.tasks.get(name=table.task))
    else:
        entries = trees.entries(run.sources[0]["snapshot"]) if run.sources else iter(())
    others: list[str] = []
    for entry in entries:
        if entry["path"] == table.path and "sha256" in entry:
            return entry["sha256"]
        if len(others) < 10:
            others.append(entry["path"])
    if table.task:
        wrote = f"it wrote {', '.join(others)}" if others else "it wrote nothing to $SIMWEB_OUT"
        raise Invalid(f"the sweep's table {table.path} is not among the outputs of {table.task}; {wrote}")
    raise Invalid(f"the sweep's table {table.path} is not a file of the source")
