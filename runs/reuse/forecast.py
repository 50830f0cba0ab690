"""Before anything runs: how many of each task's units will be taken, and why not the rest."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from runs import result_cache
from runs.core import decisions
from runs.core.reuse.plans import TaskPlan, followed
from runs.core.spec import Sweep, Table, TaskSpec
from runs.core.sweeps import stages
from runs.core.sweeps.points import points_of
from runs.models import Run, Task
from runs.results import inputs, stems
from runs.reuse import matching
from runs.reuse.objections import TaskInRun, objection, objection_of_cache, objection_to_derived

MOST_UNITS = 200_000  # that are looked up while the submitter waits
RECENT_RUNS = 5  # in which the cache's results are looked for


@dataclass
class Forecast:
    """It reads no stored file, so a unit that proves damaged is computed after all."""

    places: Sequence[str] | None  # of its units, in order; None if they aren't known
    earlier: Task | None = None
    taken: set[str] = field(default_factory=set)  # places
    skipped: set[str] = field(default_factory=set)  # places, for want of a result that `from_run` lacks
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
    """By task id. Empty for a run that takes nothing. It knows nothing of the cache."""
    return _forecast(run, specs, plans, read, None) if plans else {}


def forecast_with_cache(
    run: Run, specs: Sequence[TaskSpec], plans: Mapping[str, TaskPlan], read: Callable[[Table], bytes]
) -> dict[str, Forecast]:
    """Empty unless the cache may serve. It goes by the best of a few recent runs, so it may count too few."""
    cached = [spec.id for spec in specs if spec.cache]
    if not (cached and run.use_cache):
        return {}
    alike = Task.objects.filter(run__name=run.name, name__in=cached, succeeded__gt=0, plan_json="")
    alike = alike.exclude(run__state=Run.DELETED)
    recent = alike.order_by("-run_id").values_list("run_id", flat=True).distinct()[:RECENT_RUNS]
    forecasts = (_forecast(run, specs, plans, read, earlier) for earlier in recent)
    return max(forecasts, key=lambda found: sum(len(own.taken) for own in found.values()), default={})


def _forecast(
    run: Run,
    specs: Sequence[TaskSpec],
    plans: Mapping[str, TaskPlan],
    read: Callable[[Table], bytes],
    cached_run: int | None,
) -> dict[str, Forecast]:
    found: dict[str, Forecast] = {}
    skipped = decisions.ruled_out(specs, run.params)
    for spec in specs:
        if spec.id in skipped:
            found[spec.id] = Forecast([])
            continue
        plan = plans.get(spec.id) or TaskPlan()
        name = spec.from_run.task if spec.from_run else spec.id
        earlier = inputs.task_named(plan.runs[0], name) if plan.runs else None
        by_cache = False
        if cached_run and spec.cache and not (plan.runs or plan.anew):
            earlier = _cached_task(cached_run, name)
            by_cache = True
        own = Forecast(_places(spec, specs, earlier, found, read), earlier)
        found[spec.id] = own
        if own.places is None:
            continue
        if spec.stems_from and found[spec.stems_from].skipped:
            own.skipped = _skipped(spec, _named(specs, spec.stems_from), own.places, found[spec.stems_from])
        if spec.from_run and earlier:
            own.taken = set(matching.places(earlier))
            own.skipped = set(own.places) - own.taken
        elif earlier:
            new = TaskInRun(run, spec, specs)
            _match(new, earlier, own, found, _objection(new, earlier, found, by_cache))
        elif plan.runs:
            own.not_taken[f"run {plan.runs[0]} has no such task"] = len(own.places)
        elif plan.anew:
            own.not_taken["--from asks for that"] = len(own.places)
    return found


def _places(
    spec: TaskSpec,
    specs: Sequence[TaskSpec],
    earlier: Task | None,
    found: dict[str, Forecast],
    read: Callable[[Table], bytes],
) -> Sequence[str] | None:
    sweep = spec.sweep
    if sweep and sweep.each:
        return _places_of_stage(sweep, _named(specs, sweep.each), found[sweep.each].places, read)
    if spec.from_run:
        return _places_of(earlier)
    if sweep and sweep.from_task:
        is_same_table = found[sweep.from_task.task].is_as_before and earlier and earlier.spec.sweep == sweep
        return _places_of(earlier) if is_same_table else None
    points = points_of(sweep, read, max_units=10**18)
    if len(points) > MOST_UNITS:
        return None
    return [matching.place(point, replicate) for point, replicate in points]


def _places_of_stage(
    sweep: Sweep, source: TaskSpec, inherited: Sequence[str] | None, read: Callable[[Table], bytes]
) -> Sequence[str] | None:
    if sweep.by is None and not sweep.multiplies:
        return inherited
    if inherited is None or sweep.from_task:
        return None
    axes = points_of(sweep.axes, read, max_units=10**18)
    own_stems = stages.stems_of(sweep, source, [json.loads(place) for place in inherited])
    if len(own_stems) * len(axes) > MOST_UNITS:
        return None
    return [matching.place(*place) for place in stages.branches(own_stems, axes)]


def _skipped(spec: TaskSpec, source_spec: TaskSpec, places: Sequence[str], source: Forecast) -> set[str]:
    members = _members(spec, source_spec, source.places or ())
    fan = len(places) // len(members)
    return {place for index, place in enumerate(places) if source.skipped.issuperset(members[index // fan])}


def _named(specs: Sequence[TaskSpec], name: str) -> TaskSpec:
    return next(spec for spec in specs if spec.id == name)


def _places_of(task: Task | None) -> Sequence[str] | None:
    if not task or task.total is None or task.total > MOST_UNITS:
        return None
    return [matching.place(*unit) for unit in task.units.values_list("point", "replicate").iterator()]


def _cached_task(run_id: int, name: str) -> Task | None:
    task = inputs.task_named(run_id, name)
    return task if task and task.spec.cache and not task.plan_json else None


def _objection(new: TaskInRun, earlier: Task, found: dict[str, Forecast], by_cache: bool) -> str:
    before = TaskInRun.of(earlier)
    if not by_cache:
        reason = objection(new, before) or _doubt_about_inputs(new.spec, earlier, found)
        return reason or _doubt_about_order(new.spec, earlier, found)
    if reason := objection_of_cache(new, before):
        return f"since run {earlier.run_id}, {reason}"
    return _doubt_about_inputs(new.spec, earlier, found) or _doubt_about_tables(new, before)


def _doubt_about_tables(new: TaskInRun, before: TaskInRun) -> str:
    """To the cache, the parameters in a sweep's `units.csv` are content like any other."""
    whole = {given.task for given in new.spec.inputs.values()} - {followed(new.spec)}
    earlier_params = {spec.id: spec.given(before.run.params) for spec in before.specs}
    for spec in new.specs:
        if spec.id in whole and spec.sweep and spec.given(new.run.params) != earlier_params.get(spec.id):
            return f"the parameters in the units.csv of {spec.id} changed"
    return ""


def _match(new: TaskInRun, earlier: Task, own: Forecast, found: dict[str, Forecast], reason: str) -> None:
    indexes = matching.places(earlier)
    before = TaskInRun.of(earlier)
    is_derived_anew = new.spec.derivation != earlier.spec.derivation
    starts_as_before = _stem_judge(new, earlier, own, found)
    spec_json = new.spec_json
    for index, place in enumerate(own.places or ()):
        if place in own.skipped:
            continue
        if place not in indexes:
            own.not_taken[matching.NO_RESULT] += 1
        elif reason:
            own.not_taken[reason] += 1
        elif is_derived_anew and (own_reason := objection_to_derived(new, before, matching.point_at(place))):
            own.not_taken[own_reason] += 1
        elif not starts_as_before(index, indexes[place]):
            own.not_taken[_may_change(new.spec.stems_from)] += 1
        elif index != indexes[place] and result_cache.uses_index(new.run, spec_json):
            own.not_taken[matching.OTHER_INDEX] += 1
        else:
            own.taken.add(place)


def _stem_judge(
    new: TaskInRun, earlier: Task, own: Forecast, found: dict[str, Forecast]
) -> Callable[[int, int], bool]:
    """From a unit's index now and before: whether all that it starts from is taken, and is what it had."""
    sweep = new.spec.sweep
    if not (sweep and sweep.each):
        return lambda index, earlier_index: True
    source = found[sweep.each]
    if not (source.places and own.places and _is_same_task(source, earlier, earlier.spec.stems_from)):
        return lambda index, earlier_index: False
    source_spec = _named(new.specs, sweep.each)
    earlier_source = stems.source_of(earlier)
    earlier_places = _places_of(earlier_source) or ()
    now = _members(new.spec, source_spec, source.places)
    before = _members(earlier.spec, earlier_source.spec, earlier_places)
    had_results = matching.places(earlier_source)
    fan = len(own.places) // len(now)
    earlier_fan = stems.fan(earlier, len(before))

    def judge(index: int, earlier_index: int) -> bool:
        members = now[index // fan]
        if not before or members != before[earlier_index // earlier_fan]:
            return False
        return all(place in (source.taken if place in had_results else source.skipped) for place in members)

    return judge


def _members(spec: TaskSpec, source: TaskSpec, places: Sequence[str]) -> list[list[str]]:
    """For each stem of a task, the places of the units of `source` that it holds."""
    if not (spec.sweep and spec.gathers):
        return [[place] for place in places]
    points = (source.known_at(matching.point_at(place)) for place in places)
    return [[places[index] for index in group.members] for group in stages.groups(points, spec.sweep)]


def _doubt_about_inputs(spec: TaskSpec, earlier: Task, found: dict[str, Forecast]) -> str:
    for name, given in spec.inputs.items():
        before = earlier.spec.inputs[name]
        if given.folder != before.folder:
            return _may_change(given.task)
        if given.task == spec.stems_from:
            continue
        if not (found[given.task].is_as_before and _is_same_task(found[given.task], earlier, before.task)):
            return _may_change(given.task)
    return ""


def _doubt_about_order(spec: TaskSpec, earlier: Task, found: dict[str, Forecast]) -> str:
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
