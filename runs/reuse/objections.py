"""Why none of an earlier task's units can stand for those of a new one."""

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from runs import result_cache
from runs.core import decisions
from runs.core.notes import first_few
from runs.core.reuse import parameters
from runs.core.reuse.plans import followed
from runs.core.spec import TaskSpec
from runs.core.sweeps.points import canonical
from runs.core.wording import listed
from runs.errors import Damaged, NotFound
from runs.models import Run, Task
from runs.models.task import read_spec
from runs.result_cache import SEARCHED_BYTES, SEARCHED_FILES
from runs.secrets import giving
from runs.store import blobs, trees
from workers.protocol import structured

# These decide what a unit is given or what is kept of it, whatever its code.
_DECISIVE_KEYS = ("data", "outputs", "results", "keep")
Search = Callable[[TaskSpec, Sequence[TaskSpec], Mapping[str, str], Collection[str]], set[str]]


class TaskInRun(NamedTuple):
    """The run needn't be saved yet."""

    run: Run
    spec: TaskSpec
    specs: Sequence[TaskSpec]  # of all the run's tasks

    @property
    def params(self) -> dict[str, str]:
        return self.spec.given(self.run.params)

    @property
    def spec_json(self) -> str:
        return self.spec.model_dump_json(exclude_defaults=True)

    @property
    def stopping_rule(self) -> object:
        return decisions.stopping_rule(self.spec, self.run.params)

    @classmethod
    def of(cls, task: Task) -> "TaskInRun":
        texts = Task.objects.filter(run=task.run_id).values_list("spec_json", flat=True)
        return cls(task.run, task.spec, [read_spec(text) for text in texts])


def objection(new: TaskInRun, earlier: TaskInRun) -> str:
    """Empty if there is none. Code is never one. Inputs and points are for `runs.reuse.matching`."""
    if reason := _objection_to_shape(new, earlier):
        return reason
    for key in _DECISIVE_KEYS:
        if getattr(new.spec.work, key) != getattr(earlier.spec.work, key):
            return f"its `{key}` changed"
    return objection_to_parameters(new, earlier)


def _objection_to_shape(new: TaskInRun, earlier: TaskInRun) -> str:
    if earlier.spec.from_run:
        return f"it stood for a task of run {earlier.spec.from_run.run}"
    if canonical(new.run.seed_for(new.spec)) != canonical(earlier.run.seed_for(earlier.spec)):
        return "the seed changed" if new.run.round == earlier.run.round else "it ran in another round"
    if new.spec.previous != earlier.spec.previous:
        return "it has other inputs"
    if new.spec.previous and new.run.previous_round != earlier.run.previous_round:
        return "it followed another round"
    if (new.spec.sweep is None) != (earlier.spec.sweep is None):
        return "it is a sweep in only one of the runs"
    if _shape_of_inputs(new.spec) != _shape_of_inputs(earlier.spec):
        return "it has other inputs"
    # Under `on_stop: succeed` the rule decides where a unit ends, and so what its results are.
    if "succeed" in (new.spec.on_stop, earlier.spec.on_stop) and new.stopping_rule != earlier.stopping_rule:
        return "its `stop_when` changed, or a parameter that this reads"
    return ""


def objection_to_parameters(new: TaskInRun, earlier: TaskInRun) -> str:
    counting = _filled_in(new, earlier, changed_parameters(new.run.params, earlier.run.params))
    if changed := changed_parameters(new.params, earlier.params):
        for task in (new, earlier):
            counting |= (
                read_by(task, changed) if task.spec.cache_params is None else changed & set(task.params)
            )
    if changed := _changed_columns(new, earlier) - counting:
        for task in (new, earlier):
            counting |= read_by(task, changed, parameters.columns_read_by)
    return _have_changed(counting)


def _changed_columns(new: TaskInRun, earlier: TaskInRun) -> frozenset[str]:
    """Of the `units.csv` of sweeps that it reads. They hold parameters that it may not be given itself."""

    def columns(task: TaskInRun, name: str) -> dict[str, str]:
        source = next(spec for spec in task.specs if spec.id == task.spec.inputs[name].task)
        return source.given(task.run.params) if source.sweep else {}

    changed: frozenset[str] = frozenset()
    for name in new.spec.inputs.keys() & earlier.spec.inputs.keys():
        if new.spec.inputs[name].task != followed(new.spec):
            changed |= changed_parameters(columns(new, name), columns(earlier, name))
    return changed


def objection_to_derived(new: TaskInRun, earlier: TaskInRun, point: dict[str, str]) -> str:
    """The same for the values that are derived for the unit at this point."""
    now = new.spec.derived(point)
    before = earlier.spec.derived(point)
    if now == before:
        return ""
    names = {*now, *before}
    now = {name: text for name, text in (new.params | now).items() if name in names}
    before = {name: text for name, text in (earlier.params | before).items() if name in names}
    changed = changed_parameters(now, before)
    counting: set[str] = set()
    for task, given in ((new, now), (earlier, before)):
        counting |= read_by(task, changed) if task.spec.cache_params is None else changed & set(given)
    return _have_changed(counting)


def objection_of_cache(new: TaskInRun, earlier: TaskInRun) -> str:
    """What `result_cache.keys` would find different, in words. For forecasts; only the keys decide."""
    for key, value in new.spec.work:
        if key not in result_cache.UNCOUNTED_KEYS and value != getattr(earlier.spec.work, key):
            return f"its `{key}` changed"
    if reason := _have_changed(changed_parameters(new.params, earlier.params)):
        return reason
    if reason := _objection_to_shape(new, earlier):
        return reason
    for key in ("cpus", "gpus", "nodes"):
        if getattr(new.spec.resources, key) != getattr(earlier.spec.resources, key):
            return f"its `{key}` changed"
    if giving.have_changed_since(earlier.run, new.run.owner_id, new.spec.work.secrets):
        return "its secrets changed, or were someone else's"
    return _objection_to_code(new, earlier)


def _objection_to_code(new: TaskInRun, earlier: TaskInRun) -> str:
    now = result_cache.code_of(new.run, new.spec_json)
    before = result_cache.code_of(earlier.run, earlier.spec_json)
    if now.tree != before.tree:
        counting = now.paths | before.paths
        files = [path for path in changed_files(new.run, earlier.run) if path in counting]
        return f"{first_few(files) or 'its code'} changed"
    if (new.run.code[1:], new.run.directory) != (earlier.run.code[1:], earlier.run.directory):
        return "another of its sources, or its starting folder, changed"
    beside_content = [
        result_cache.beside_content(task.run, Task(spec_json=task.spec_json)) for task in (new, earlier)
    ]
    if beside_content[0] != beside_content[1]:
        return "its files' times, its empty folders or its version changed"
    return ""


def _have_changed(names: Collection[str]) -> str:
    if not names:
        return ""
    return f"the parameter{'s' if len(names) > 1 else ''} {listed(sorted(names))} changed"


def changed_parameters(new: Mapping[str, str], earlier: Mapping[str, str]) -> frozenset[str]:
    """As text, since a program may tell 1.10 from 1.1."""
    return frozenset(name for name in {*new, *earlier} if new.get(name) != earlier.get(name))


def _shape_of_inputs(spec: TaskSpec) -> dict[str, str]:
    """For each, whether it holds the outputs of one unit, of a group, or of a whole task."""
    own = "group" if spec.gathers else "unit"
    return {name: own if given.task == spec.stems_from else "task" for name, given in spec.inputs.items()}


def _filled_in(new: TaskInRun, earlier: TaskInRun, changed: frozenset[str]) -> set[str]:
    """Some keys have their placeholders filled at submission, so only the values show what they named."""

    def text(task: TaskInRun) -> str:
        return "\n".join(
            [*task.spec.work.templates, *map(str, task.spec.work.environment.model_dump().values())]
        )

    def shows(task: TaskInRun, name: str) -> bool:
        parts = structured.single_values(task.run.params.get(name, ""))
        # A template's path is stored in its plainest spelling.
        return any(part in text(task) or posixpath.normpath(part) in text(task) for part in parts)

    if text(new) == text(earlier):
        return set()
    return {name for name in changed if shows(new, name) and shows(earlier, name)}


def read_by(task: TaskInRun, names: frozenset[str], search: Search = parameters.read_by) -> frozenset[str]:
    """Those of `names` that the search finds in its sources. All, if they can't be searched."""
    found = _search(task, names, search)
    return names if found is None else found


def files_reading_all(task: TaskInRun) -> list[str]:
    """Those of its sources for which every parameter counts."""
    found = _search(task, frozenset(), parameters.files_reading_all) or ()
    return sorted(path.partition("/")[2] for path in found)


def _search(task: TaskInRun, names: frozenset[str], search: Search) -> frozenset[str] | None:
    specs = tuple(spec.model_dump_json(exclude_defaults=True) for spec in task.specs)
    try:
        return _search_sources(task.spec.id, specs, task.run.code, task.run.workflow_path, names, search)
    except (Damaged, NotFound):
        return None


@lru_cache(maxsize=256)
def _search_sources(
    task: str,
    spec_texts: tuple[str, ...],
    snapshots: tuple[str, ...],
    workflow_file: str,
    names: frozenset[str],
    search: Search,
) -> frozenset[str] | None:
    entries = {
        f"{position}/{entry['path']}": entry
        for position, snapshot in enumerate(snapshots)
        for entry in trees.entries(snapshot)
        if "sha256" in entry and (position > 0 or entry["path"] != workflow_file)
    }
    if len(entries) > SEARCHED_FILES or sum(entry["size"] for entry in entries.values()) > SEARCHED_BYTES:
        return None
    # Without NULs, as a deck may be UTF-16.
    files = {
        path: blobs.read(entry["sha256"]).replace(b"\0", b"").decode("latin-1")
        for path, entry in entries.items()
    }
    specs = [read_spec(text) for text in spec_texts]
    spec = next(spec for spec in specs if spec.id == task)
    return frozenset(search(spec, specs, files, names))


def changed_files(run: Run, earlier: Run) -> list[str]:
    """But for the workflow's own file, whose changes are told task by task."""
    if run.code == earlier.code:
        return []
    now = _files(run)
    before = _files(earlier)
    changed = {path for path in now | before if now.get(path) != before.get(path)}
    return sorted(changed - {run.workflow_path, earlier.workflow_path})


def _files(run: Run) -> dict[str, str | None]:
    files = {}
    for source in run.sources:
        prefix = "" if source is run.sources[0] else f"{source['name']}/"
        for entry in trees.entries(source["snapshot"]):
            files[prefix + entry["path"]] = entry.get("sha256") or entry.get("link")
    return files
