"""Finds, for units whose inputs are ready, the results of an earlier task that can stand for them."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from django.db.models import BigIntegerField, QuerySet
from django.db.models.functions import Coalesce

from runs import result_cache
from runs.core.reuse.plans import followed
from runs.core.spec import TaskSpec
from runs.core.states import SUCCEEDED
from runs.models import Attempt, Task, Unit
from runs.results import inputs, stems
from runs.reuse.objections import TaskInRun, objection, objection_to_derived, objection_to_parameters
from workers.protocol.files import Entry, tree_id

MAKER = Coalesce("cached_from", "lease__run", output_field=BigIntegerField())
NO_RESULT = "the earlier run has no result for it"
OTHER_INDEX = "its index changed, and it may read that"


class Version(NamedTuple):
    """A key for caches. A task's successes only ever grow, and never change."""

    task: int
    succeeded: int
    started_at: datetime | None

    @classmethod
    def of(cls, task: Task) -> "Version":
        return cls(task.id, task.succeeded, task.started_at)


class Match(NamedTuple):
    original: Attempt | None  # with its unit and its lease
    objection: str = ""  # why there is none


def place(point: Mapping[str, str], replicate: int) -> str:
    """What identifies a unit across runs. Values count as text, since a program may tell 1.10 from 1.1."""
    return json.dumps([point, replicate], sort_keys=True)


def point_at(place: str) -> dict[str, str]:
    point, _ = json.loads(place)
    return dict(point)


def places(task: Task) -> Mapping[str, int]:
    """The index of each of its units that succeeded."""
    return _places(Version.of(task))


def match(task: Task, units: Sequence[Unit], earlier: Task) -> dict[int, Match]:
    """By each unit's index."""
    new = TaskInRun.of(task)
    if not task.spec.from_run:
        reason = objection(new, TaskInRun.of(earlier)) or _objection_to_shared_inputs(task, earlier)
        if reason:
            return {unit.index: Match(None, reason) for unit in units}
    indexes = {unit.index: places(earlier).get(place(unit.point, unit.replicate)) for unit in units}
    wanted = [index for index in indexes.values() if index is not None]
    found = _successes(earlier.id).filter(unit__index__in=wanted)
    originals = {
        original.index: original
        for original in found.select_related("unit", "lease__host").defer("lease__order")
    }
    judge = _UnitJudge(task, new, earlier, list(indexes))
    matches = {}
    for index, earlier_index in indexes.items():
        if earlier_index not in originals:
            matches[index] = Match(None, NO_RESULT)
        elif reason := judge.objection(index, originals[earlier_index]):
            matches[index] = Match(None, reason)
        else:
            matches[index] = Match(originals[earlier_index])
    return matches


class _UnitJudge:
    """What can differ from one unit of a task to the next."""

    def __init__(self, task: Task, new: TaskInRun, earlier: Task, indexes: list[int]) -> None:
        self._task = task
        self._new = new
        self._earlier = earlier
        self._own_inputs = inputs.own_inputs(task, indexes)
        self._makers: dict[int, TaskInRun | None] = {}
        self._objections_by_maker: dict[int, str] = {}
        self._with_fresh_twins: set[int] = set()
        if task.each and not self._own_inputs:
            fan = stems.fan_of(task)
            twins = _successes(_sibling(task, task.each).id)
            twins = twins.filter(unit__index__in={index // fan for index in indexes})
            makers = _makers(inputs.task_named(earlier.run_id, task.each))
            made = twins.annotate(maker=MAKER).values_list("index", "maker")
            fresh = {twin for twin, maker in made if maker not in makers}
            self._with_fresh_twins = {index for index in indexes if index // fan in fresh}

    def objection(self, index: int, original: Attempt) -> str:
        if self._task.spec.from_run:
            return ""
        if not self._has_same_inputs(index, original):
            return "its inputs changed"
        if index in self._with_fresh_twins:
            return f"{self._task.each} ran anew"
        if index != original.index and self._reads_index():
            return OTHER_INDEX
        if original.cached_from and (reason := self._objection_to_maker(original.cached_from)):
            return reason
        maker = self._maker(original.cached_from) or self._maker(self._earlier.run_id)
        assert maker
        return objection_to_derived(self._new, maker, original.unit.point)

    def _has_same_inputs(self, index: int, original: Attempt) -> bool:
        before = original.inputs or {}
        if _trees(self._own_inputs.get(index, {})) == before:
            return True
        if not self._task.spec.gathers or _sibling(self._task, self._task.spec.stems_from).spec.from_run:
            return False
        # The run's parameters in a group's `units.csv` count only if it reads them, which is judged apart.
        maker = inputs.task_named(original.cached_from or self._earlier.run_id, self._task.name)
        if not (maker and maker.spec.gathers):
            return False
        shared = stems.source_of(maker).params_in(maker.run)
        return _trees(inputs.own_inputs(self._task, [index], shared).get(index, {})) == before

    def _reads_index(self) -> bool:
        return any(result_cache.uses_index(task.run, task.spec_json) for task in (self._task, self._earlier))

    def _objection_to_maker(self, run_id: int) -> str:
        """The earlier run took the unit too, perhaps past a change of parameters that matters only now."""
        if run_id not in self._objections_by_maker:
            maker = self._maker(run_id)
            reason = objection_to_parameters(self._new, maker) if maker else ""
            self._objections_by_maker[run_id] = reason
        return self._objections_by_maker[run_id]

    def _maker(self, run_id: int | None) -> TaskInRun | None:
        if run_id is None:
            return None
        if run_id not in self._makers:
            task = inputs.task_named(run_id, self._task.name)
            self._makers[run_id] = TaskInRun.of(task) if task else None
        return self._makers[run_id]


def _trees(own_inputs: Mapping[str, list[Entry]]) -> dict[str, str]:
    return {name: tree_id(files) for name, files in own_inputs.items()}


def _objection_to_shared_inputs(task: Task, earlier: Task) -> str:
    for name, given in task.spec.inputs.items():
        if given.task == task.spec.stems_from:
            continue
        given_before = earlier.spec.inputs[name]
        now = _digest(Version.of(_sibling(task, given.task)), given.folder)
        before = _digest(Version.of(_sibling(earlier, given_before.task)), given_before.folder)
        if now != before:
            return f'its input "{name}" changed'
    for name in _through_skipped(task, waited_for(task.spec)):
        if not _makers(_sibling(task, name)) <= _makers(inputs.task_named(earlier.run_id, name)):
            return f"{name} ran anew"
        if _makers(inputs.task_named(earlier.run_id, name)) and not _sibling(task, name).succeeded:
            return f"{name} has no results this time"
    return ""


def _through_skipped(task: Task, names: list[str]) -> list[str]:
    """With what those that were passed over came after, since the task counts on that order too."""
    found = list(names)
    for name in found:
        waited = _sibling(task, name)
        if waited.passed_over:
            found += [earlier for earlier in waited.depends_on if earlier not in found]
    return found


def waited_for(spec: TaskSpec) -> list[str]:
    """The tasks that it only comes `after`. What they left for it, such as on a shared disk, is unknown."""
    read = {given.task for given in spec.inputs.values()}
    read.add(followed(spec))
    if spec.sweep and spec.sweep.from_task:
        read.add(spec.sweep.from_task.task)
    return [name for name in spec.depends_on if name not in read and name not in spec.only_for_when]


def _sibling(task: Task, name: str) -> Task:
    found = inputs.task_named(task.run_id, name)
    assert found
    return found


def _successes(task_id: int) -> QuerySet[Attempt]:
    return Attempt.objects.filter(unit__task=task_id, outcome=SUCCEEDED).order_by()


def _makers(task: Task | None) -> set[int]:
    """The runs that computed its units."""
    if not task:
        return set()
    makers = {reuse["run"] for reuse in task.reused_from}
    if task.succeeded > sum(reuse["units"] for reuse in task.reused_from):
        makers.add(task.run_id)
    return makers


@lru_cache(maxsize=4)
def _places(version: Version) -> dict[str, int]:
    units = Unit.objects.filter(task=version.task, state=SUCCEEDED).values_list("index", "point", "replicate")
    return {place(point, replicate): index for index, point, replicate in units.iterator()}


@lru_cache(maxsize=64)
def _digest(version: Version, folder: str) -> str:
    """Of all that a task gives as an input, but for the run's parameters in `units.csv`.

    Those count only for a task that reads them. Values that are derived for each unit always count.
    """
    columns = ("index", "unit__replicate", "unit__point", "unit__summary", "outputs")
    task = Task.objects.get(id=version.task)
    digest = hashlib.sha256()
    for *row, outputs in _successes(version.task).order_by("index").values_list(*columns).iterator(200):
        files = tree_id(list(inputs.within(outputs, folder)))
        _, _, point, _ = row
        digest.update(json.dumps([row if task.swept else None, task.spec.derived(point), files]).encode())
    return digest.hexdigest()
