"""A task's outputs, laid out as the input folder of the tasks that read them."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from runs.core import summaries
from runs.core.problems import Invalid
from runs.core.states import SUCCEEDED
from runs.core.wording import listed
from runs.models import Attempt, Run, Task, prepared
from runs.store import blobs, trees
from workers.protocol.files import Entry

_named = prepared.Fetch(Task, lambda tasks, run, name: tasks.filter(run=run, name=name).order_by(), int, str)
_results = prepared.Prepared(
    lambda task, low, high: (
        Attempt.objects.filter(unit__task=task, unit__index__gte=low, unit__index__lt=high, outcome=SUCCEEDED)
        .order_by("unit__index")
        .values_list("index", "outputs")
    ),
    *(int, int, int),
)
PAGE = 2000


def task_named(run_id: int, name: str) -> Task | None:
    return next(iter(_named(run_id, name)), None)


def resolve(run: Run, task: Task) -> dict[str, str]:
    """The tree of each input that all of the task's units share."""
    resolved = {}
    for name, given in task.spec.inputs.items():
        if given.task != task.each:
            source = task_named(run.id, given.task)
            assert source
            if given.folder and source.succeeded and not source.spec.work.type:
                _check_folder(source, name, given.folder)
            resolved[name] = trees.put(outputs_of(run, source, given.folder))
    return resolved


def _check_folder(source: Task, name: str, folder: str) -> None:
    """A misspelt folder would be an empty input, and the task might well succeed on it."""
    written: dict[str, None] = {}
    for low in range(0, source.total or 0, PAGE):
        for _, outputs in _results(source.id, low, low + PAGE):
            if any(within(outputs, folder)):
                return
            written = written or dict.fromkeys("".join(e["path"].partition("/")[:2]) for e in outputs or ())
    raise Invalid(
        f'the input "{name}" is the folder "{folder}" of {source.name}, which wrote no file in it '
        f"(it wrote {listed(written) or 'nothing'}); for a file, or a folder that may be empty, "
        f'write "{name}: {source.name}"'
    )


def own_inputs(task: Task, indexes: list[int]) -> dict[int, dict[str, list[Entry]]]:
    """For a task with `each`: every unit's inputs from its twin."""
    folders = {name: given.folder for name, given in task.spec.inputs.items() if given.task == task.each}
    if not folders:
        return {}
    twins = Attempt.objects.filter(
        unit__task__run=task.run_id, unit__task__name=task.each, unit__index__in=indexes, outcome=SUCCEEDED
    )
    return {
        index: {name: list(within(outputs, folder)) for name, folder in folders.items()}
        for index, outputs in twins.values_list("index", "outputs")
    }


def outputs_of(run: Run, task: Task, folder: str = "") -> Iterator[Entry]:
    """Of its successful units. A sweep's lie under `<index>/`, beside `units.csv`."""
    for low in range(0, task.total or 0, PAGE):
        for index, outputs in _results(task.id, low, low + PAGE):
            yield from within(outputs, folder, f"{index}/" if task.swept else "")
    if task.swept:
        sha256, size = blobs.put(_units_table(run, task))
        yield {"path": "units.csv", "sha256": sha256, "size": size, "executable": False}


def within(entries: Iterable[Entry] | None, folder: str, prefix: str = "") -> Iterator[Entry]:
    start = f"{folder}/" if folder else ""
    for entry in entries or ():
        if entry["path"].startswith(start):
            yield {**entry, "path": prefix + entry["path"].removeprefix(start)}


def _units_table(run: Run, task: Task) -> Iterator[bytes]:
    units = task.units.filter(state=SUCCEEDED).values_list("index", "replicate", "point", "summary")
    names: dict[str, Any] = dict(run.params)
    keys: dict[str, Any] = {}
    for _, _, point, summary in units.iterator():
        names |= point
        keys.update(summaries.leaves(summary))
    text = io.StringIO()
    # The csv module quotes a carriage return only if the line end has one.
    writer = csv.writer(text, lineterminator="\r\n")

    def line(cells: list[Any]) -> bytes:
        text.seek(0)
        text.truncate()
        writer.writerow(cells)
        return text.getvalue()[:-2].encode(errors="backslashreplace") + b"\n"

    yield line(["index", "replicate", *(f"params.{n}" for n in names), *(f"summary.{k}" for k in keys)])
    for index, replicate, point, summary in units.iterator():
        params, results = run.params | point, dict(summaries.leaves(summary))
        yield line([index, replicate, *map(params.get, names), *(_cell(results.get(key)) for key in keys)])


def _cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
