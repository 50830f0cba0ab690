"""A task's outputs, laid out as the input folder of the tasks that read them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from runs.core import csv_writer, summaries
from runs.core.names import PREVIOUS
from runs.core.problems import Invalid
from runs.core.spec import Input, TaskSpec
from runs.core.states import SUCCEEDED
from runs.core.wording import listed
from runs.models import Attempt, Run, Task, prepared
from runs.results import stems
from runs.store import blobs, trees
from workers.protocol.files import Entry

_named = prepared.Fetch(
    Task,
    lambda tasks, run, name: tasks.filter(run=run, name=name).exclude(run__state=Run.DELETED).order_by(),
    int,
    str,
)
PAGE = 2000  # units whose lists of outputs are in memory at once
UnitRow = tuple[int, int, dict[str, str], Any]  # a unit's index, replicate, point and summary


class UnitOutputs(NamedTuple):
    index: int  # type: ignore[assignment]
    outputs: list[Entry] | None


def _successes(task: Task) -> Iterator[UnitOutputs]:
    results = Attempt.objects.filter(outcome=SUCCEEDED).order_by("unit__index")
    for low in range(0, task.total or 0, PAGE):
        page = results.filter(unit__task=task, unit__index__gte=low, unit__index__lt=low + PAGE)
        yield from map(UnitOutputs._make, page.values_list(*UnitOutputs._fields))


def task_named(run_id: int, name: str) -> Task | None:
    return next(iter(_named(run_id, name)), None)


def resolve(run: Run, task: Task) -> dict[str, str]:
    """The tree of each input that all of the task's units share."""
    resolved = {}
    for name, given in task.spec.inputs.items():
        if given.task == task.each:
            continue
        source = task_named(run.id, given.task)
        assert source
        if given.folder and source.succeeded and not source.spec.work.type:
            _check_folder(source, name, given.folder)
        if given.task != task.spec.stems_from:
            resolved[name] = trees.put(outputs_of(run, source, given.folder))
    for name, given in task.spec.previous.items():
        resolved[name] = trees.put(_of_previous_round(run, name, given))
    return resolved


def _of_previous_round(run: Run, name: str, given: Input) -> Iterable[Entry]:
    """Nothing in round 0, or if the task was skipped in the round before."""
    if run.previous_round is None:
        return ()
    source = task_named(run.previous_round, given.task)
    if not source:  # a trial is retried, after which nothing kept that run
        raise Invalid(f"run {run.previous_round}, the round before, has been deleted")
    if not source.succeeded:
        return ()
    if given.folder and not source.spec.work.type:
        _check_folder(source, name, given.folder, f"{PREVIOUS}.")
    return outputs_of(source.run, source, given.folder)


def _check_folder(source: Task, name: str, folder: str, prefix: str = "") -> None:
    """A misspelt folder would be an empty input, and the task might well succeed on it."""
    written: list[str] = []  # by the first unit that wrote anything
    for unit in _successes(source):
        if any(within(unit.outputs, folder)):
            return
        if not written:
            written = _top_level(unit.outputs or [])
    raise Invalid(
        f'the input "{name}" is the folder "{folder}" of {source.name}, which wrote no file in it '
        f"(it wrote {listed(written) or 'nothing'}); for a file, or a folder that may be empty, "
        f'write "{name}: {prefix}{source.name}"'
    )


def _top_level(entries: list[Entry]) -> list[str]:
    """The names of files, and of folders with a slash after them."""
    names = {}
    for entry in entries:
        name, slash, _ = entry["path"].partition("/")
        names[name + slash] = True
    return list(names)


def own_inputs(
    task: Task, indexes: list[int], shared: dict[str, str] | None = None
) -> dict[int, dict[str, list[Entry]]]:
    """For a task with `each`: each unit's inputs from its twin, or with `by` from its group.

    `shared` stands in for the run's parameters in a group's `units.csv`.
    """
    spec = task.spec
    folders = {name: given.folder for name, given in spec.inputs.items() if given.task == spec.stems_from}
    if not folders:
        return {}
    if spec.gathers:
        return _inputs_of_groups(task, indexes, folders, shared)
    fan = stems.fan_of(task)
    twins = Attempt.objects.filter(
        unit__task__run=task.run_id,
        unit__task__name=task.each,
        unit__index__in={index // fan for index in indexes},
        outcome=SUCCEEDED,
    )
    by_twin = {
        twin: {name: list(within(outputs, folder)) for name, folder in folders.items()}
        for twin, outputs in twins.values_list("index", "outputs")
    }
    return {index: by_twin[index // fan] for index in indexes if index // fan in by_twin}


def _inputs_of_groups(
    task: Task, indexes: list[int], folders: dict[str, str], shared: dict[str, str] | None
) -> dict[int, dict[str, list[Entry]]]:
    source = stems.source_of(task)
    if shared is None:
        shared = source.params_in(source.run)
    groups = stems.groups_of(task, source)
    fan = stems.fan(task, len(groups))
    by_group = {
        stem: _inputs_of_group(source, groups[stem].members, folders, shared)
        for stem in {index // fan for index in indexes}
    }
    return {index: by_group[index // fan] for index in indexes}


def _inputs_of_group(
    source: Task, members: list[int], folders: dict[str, str], shared: dict[str, str]
) -> dict[str, list[Entry]]:
    """Laid out as a sweep of their own, numbered from 0, so that points of other groups change nothing."""
    found: dict[str, list[Entry]] = {name: [] for name in folders}
    rows = []
    successes = Attempt.objects.filter(unit__task=source, outcome=SUCCEEDED).order_by("unit__index")
    columns = ("unit__index", "unit__replicate", "unit__point", "unit__summary", "outputs")
    numbers = {index: number for number, index in enumerate(members)}
    for low in range(0, len(members), PAGE):
        page = successes.filter(unit__index__in=members[low : low + PAGE])
        for index, replicate, point, summary, outputs in page.values_list(*columns):
            rows.append((numbers[index], replicate, point, summary))
            for name, folder in folders.items():
                found[name] += within(outputs, folder, f"{numbers[index]}/")
    table = _stored_table(_units_table(source.spec, shared, lambda: rows))
    return {name: [*entries, table] for name, entries in found.items()}


def outputs_of(run: Run, task: Task, folder: str = "") -> Iterator[Entry]:
    """Of its successful units. A sweep's lie under `<index>/`, beside `units.csv`."""
    for unit in _successes(task):
        prefix = f"{unit.index}/" if task.swept else ""
        yield from within(unit.outputs, folder, prefix)
    if task.swept:
        units = task.units.filter(state=SUCCEEDED).values_list("index", "replicate", "point", "summary")
        yield _stored_table(_units_table(task.spec, task.params_in(run), units.iterator))


def _stored_table(rows: Iterable[list[Any]]) -> Entry:
    lines = csv_writer.lines(rows, for_spreadsheets=False)  # later tasks read it
    sha256, size = blobs.put(csv_writer.encoded(lines))
    return {"path": "units.csv", "sha256": sha256, "size": size, "executable": False}


def within(entries: Iterable[Entry] | None, folder: str, prefix: str = "") -> Iterator[Entry]:
    """The entries under `folder`, with `prefix` in its place at the start of their paths."""
    start = f"{folder}/" if folder else ""
    for entry in entries or ():
        if entry["path"].startswith(start):
            yield {**entry, "path": prefix + entry["path"].removeprefix(start)}


def _units_table(
    spec: TaskSpec, shared: dict[str, str], units: Callable[[], Iterable[UnitRow]]
) -> Iterator[list[Any]]:
    """The rows of `units.csv`. Units are read twice, first for the columns, to keep none in memory."""
    names: dict[str, Any] = dict(shared)
    keys: dict[str, Any] = {}
    for _, _, point, summary in units():
        names.update(spec.varying(point))
        keys.update(summaries.leaves(summary))
    yield ["index", "replicate", *(f"params.{name}" for name in names), *(f"summary.{key}" for key in keys)]
    for index, replicate, point, summary in units():
        params = shared | spec.varying(point)
        results = dict(summaries.leaves(summary))
        yield [index, replicate, *map(params.get, names), *map(results.get, keys)]
