"""Before anything runs: how many of each task's units will be taken, and why not the rest."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from runs import result_cache
from runs.core.reuse.plans import TaskPlan, followed
from runs.core.spec import Table, TaskSpec
from runs.core.sweeps.points import points_of
from runs.models import Run, Task
from runs.results import inputs
from runs.reuse import matching
from runs.reuse.objections import TaskInRun, objection

MOST_UNITS = 200_000  # that are looked up while the submitter waits


@dataclass
class Forecast:
    """It reads no stored file, so a unit that proves damaged is computed after all."""

    places: Sequence[str] | None  # of its units, in order; None if they aren't known
    earlier: Task | None = None
    taken: set[str] = field(default_factory=set)  # places
    not_taken: Counter[str] = field(default_factory=Counter)  # units, by the reason

    @property
    def is_as_before(self) -> bool:
        """Whether it will give later tasks just what the earlier one gave."""
        if not self.earlier or self.places is None or self.not_taken:
            return False
        now = {place: index for index, place in enumerate(self.places) if place in self.taken}
        return now == matching.places(self.earlier)


def forecast(
    run: Run, specs: Sequence[TaskSpec], plans: Mapping[str, TaskPlan], read: Callable[[Table], bytes]
) -> dict[str, Forecast]:
    """By task id. Empty for a run that takes nothing."""
    found: dict[str, Forecast] = {}
    if not plans:
        return found
    for spec in specs:
        plan = plans.get(spec.id) or TaskPlan()
        name = spec.from_run.task if spec.from_run else spec.id
        earlier = inputs.task_named(plan.runs[0], name) if plan.runs else None
        own = Forecast(_places(spec, earlier, found, read), earlier)
        found[spec.id] = own
        if own.places is None:
            continue
        if spec.from_run and earlier:
            own.taken = set(matching.places(earlier))
        elif earlier:
            _match(TaskInRun(run, spec, specs), earlier, own, found)
        elif plan.runs:
            own.not_taken[f"run {plan.runs[0]} has no such task"] = len(own.places)
        elif plan.anew:
            own.not_taken["--from asks for that"] = len(own.places)
    return found


def _places(
    spec: TaskSpec, earlier: Task | None, found: dict[str, Forecast], read: Callable[[Table], bytes]
) -> Sequence[str] | None:
    sweep = spec.sweep
    if sweep and sweep.each:
        return found[sweep.each].places
    if spec.from_run:
        return _places_of(earlier)
    if sweep and sweep.from_task:
        is_same_table = found[sweep.from_task.task].is_as_before and earlier and earlier.spec.sweep == sweep
        return _places_of(earlier) if is_same_table else None
    points = points_of(sweep, read, max_units=10**18)
    if len(points) > MOST_UNITS:
        return None
    return [matching.place(point, replicate) for point, replicate in points]


def _places_of(task: Task | None) -> Sequence[str] | None:
    if not task or task.total is None or task.total > MOST_UNITS:
        return None
    return [matching.place(*unit) for unit in task.units.values_list("point", "replicate").iterator()]


def _match(new: TaskInRun, earlier: Task, own: Forecast, found: dict[str, Forecast]) -> None:
    reason = objection(new, TaskInRun.of(earlier)) or _doubt_about_inputs(new.spec, earlier, found)
    indexes = matching.places(earlier)
    twins = found.get(followed(new.spec))
    spec_json = new.spec.model_dump_json(exclude_defaults=True)
    for index, place in enumerate(own.places or ()):
        if place not in indexes:
            own.not_taken[matching.NO_RESULT] += 1
        elif reason:
            own.not_taken[reason] += 1
        elif twins and not (place in twins.taken and _is_same_task(twins, earlier, earlier.each)):
            own.not_taken[_may_change(followed(new.spec))] += 1
        elif index != indexes[place] and result_cache.uses_index(new.run, spec_json):
            own.not_taken[matching.OTHER_INDEX] += 1
        else:
            own.taken.add(place)


def _doubt_about_inputs(spec: TaskSpec, earlier: Task, found: dict[str, Forecast]) -> str:
    for name, given in spec.inputs.items():
        before = earlier.spec.inputs[name]
        if given.folder != before.folder:
            return _may_change(given.task)
        if given.task == followed(spec):
            continue
        if not (found[given.task].is_as_before and _is_same_task(found[given.task], earlier, before.task)):
            return _may_change(given.task)
    for name in matching.waited_for(spec):
        if found[name].not_taken or not _is_same_task(found[name], earlier, name):
            return f"{name} runs anew"
    return ""


def _is_same_task(source: Forecast, earlier: Task, name: str) -> bool:
    """Whether `source` takes its units from where the task `name` of the earlier run had its own."""
    before = inputs.task_named(earlier.run_id, name)
    if not (before and source.earlier):
        return False
    stood_for = before.spec.from_run
    origins = {(before.run_id, before.name), stood_for and (stood_for.run, stood_for.task)}
    return (source.earlier.run_id, source.earlier.name) in origins


def _may_change(task: str) -> str:
    return f"what it reads from {task} may change"
