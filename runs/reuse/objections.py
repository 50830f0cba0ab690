"""Why none of an earlier task's units can stand for those of a new one. Its code is never a reason."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from runs.core.reuse import parameters
from runs.core.reuse.plans import followed
from runs.core.spec import TaskSpec
from runs.core.sweeps.points import canonical
from runs.core.wording import listed
from runs.errors import Damaged, NotFound
from runs.models import Run, Task
from runs.models.task import read_spec
from runs.result_cache import SEARCHED_BYTES, SEARCHED_FILES
from runs.store import blobs, trees

# These decide what a unit is given or what is kept of it, whatever its code.
_DECISIVE_KEYS = ("data", "outputs", "results", "keep")


class TaskInRun(NamedTuple):
    """The run needn't be saved yet."""

    run: Run
    spec: TaskSpec
    specs: Sequence[TaskSpec]  # of all the run's tasks

    @classmethod
    def of(cls, task: Task) -> "TaskInRun":
        texts = Task.objects.filter(run=task.run_id).values_list("spec_json", flat=True)
        return cls(task.run, task.spec, [read_spec(text) for text in texts])


def objection(new: TaskInRun, earlier: TaskInRun) -> str:
    """Empty if there is none. Inputs' contents and points are for `runs.reuse.matching` to compare."""
    if earlier.spec.from_run:
        return f"it stood for a task of run {earlier.spec.from_run.run}"
    if canonical(new.run.seed) != canonical(earlier.run.seed):
        return "the seed changed"
    if (new.spec.sweep is None) != (earlier.spec.sweep is None):
        return "it is a sweep in only one of the runs"
    if _shape_of_inputs(new.spec) != _shape_of_inputs(earlier.spec):
        return "it has other inputs"
    for key in _DECISIVE_KEYS:
        if getattr(new.spec.work, key) != getattr(earlier.spec.work, key):
            return f"its `{key}` changed"
    return objection_to_parameters(new, earlier)


def objection_to_parameters(new: TaskInRun, earlier: TaskInRun) -> str:
    changed = changed_parameters(new.run, earlier.run)
    if not changed:
        return ""
    read = _read(new, changed) | _read(earlier, changed) | _filled_in(new, earlier, changed)
    if not read:
        return ""
    return f"the parameter{'s' if len(read) > 1 else ''} {listed(sorted(read))} changed"


def changed_parameters(new: Run, earlier: Run) -> frozenset[str]:
    """As text, since a program may tell 1.10 from 1.1."""
    return frozenset(
        name for name in new.params | earlier.params if new.params.get(name) != earlier.params.get(name)
    )


def _shape_of_inputs(spec: TaskSpec) -> dict[str, bool]:
    """For each, whether it is one unit's outputs, and not the whole task's."""
    return {name: given.task == followed(spec) for name, given in spec.inputs.items()}


def _filled_in(new: TaskInRun, earlier: TaskInRun, changed: frozenset[str]) -> set[str]:
    """Some keys have their placeholders filled at submission, so only the values show what they named."""

    def text(task: TaskInRun) -> str:
        return task.spec.work.model_dump_json(include={"environment", "templates"})

    if text(new) == text(earlier):
        return set()
    return {
        name
        for name in changed
        if new.run.params.get(name, "") in text(new) and earlier.run.params.get(name, "") in text(earlier)
    }


def _read(task: TaskInRun, names: frozenset[str]) -> frozenset[str]:
    specs = tuple(spec.model_dump_json(exclude_defaults=True) for spec in task.specs)
    try:
        return _read_in_sources(task.spec.id, specs, task.run.code, task.run.workflow_path, names)
    except (Damaged, NotFound):
        return names


@lru_cache(maxsize=256)
def _read_in_sources(
    task: str,
    spec_texts: tuple[str, ...],
    snapshots: tuple[str, ...],
    workflow_file: str,
    names: frozenset[str],
) -> frozenset[str]:
    entries = {
        f"{position}/{entry['path']}": entry
        for position, snapshot in enumerate(snapshots)
        for entry in trees.entries(snapshot)
        if "sha256" in entry and (position > 0 or entry["path"] != workflow_file)
    }
    if len(entries) > SEARCHED_FILES or sum(entry["size"] for entry in entries.values()) > SEARCHED_BYTES:
        return names
    # Without NULs, as a deck may be UTF-16.
    files = {
        path: blobs.read(entry["sha256"]).replace(b"\0", b"").decode("latin-1")
        for path, entry in entries.items()
    }
    specs = [read_spec(text) for text in spec_texts]
    spec = next(spec for spec in specs if spec.id == task)
    return frozenset(parameters.read_by(spec, specs, files, names))
