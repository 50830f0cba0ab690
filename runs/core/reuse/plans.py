"""From what a submitter wants of a whole run (`Part`), to what each of its tasks does (`TaskPlan`)."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from runs.core.problems import Invalid
from runs.core.spec import TaskSpec
from runs.core.sweeps.points import canonical, point_key
from runs.core.wording import quoted, suggestion
from workers.protocol.message import Message


class ChosenPoint(Message):
    point: dict[str, str]  # as `Unit.point`: the swept parameters alone
    replicates: list[int] | None = None  # None is all of them
    of_other_stage: bool = False  # whose sweep has other axes, so only those that both have count

    def covers(self, point: Mapping[str, str], replicate: int) -> bool:
        if self.of_other_stage:
            shared = self.point.keys() & point.keys()
            return all(canonical(self.point[name]) == canonical(point[name]) for name in shared)
        if point_key(self.point) != point_key(point):
            return False
        return self.replicates is None or replicate in self.replicates


@dataclass(frozen=True)
class Part:
    """What of a run is computed. With the defaults, all of it.

    `take` gives, for a task, earlier runs in order of preference. A unit that succeeded in one of them, in
    the task of the same id, is taken with its summary, outputs, log and provenance, and needs no host. The
    caller vouches for the task's *code*. All else is checked: a unit is computed anew if its point, seed
    or inputs differ, if a parameter that it may read differs, or if its stored files are damaged.
    For the tasks in `never_compute`, such a unit fails instead, and the task's message says why.

    `tasks` are run with all that they depend on, and the others are skipped. None is all of them.

    `points` gives, for a sweep, the only points to run. The other units are skipped, so each keeps the
    index and seed that it has in the whole sweep. The choice passes up and down through `each`, except
    to a sweep that another task needs whole.
    """

    take: Mapping[str, Sequence[int]] = field(default_factory=dict)
    tasks: Collection[str] | None = None
    points: Mapping[str, Sequence[ChosenPoint]] = field(default_factory=dict)
    never_compute: Collection[str] = ()
    anew: Collection[str] = ()  # tasks that not even the cache may spare


class TaskPlan(Message):
    """Tasks store it as JSON, so a field is never renamed or dropped, and a new one has a default."""

    left_out: bool = False
    points: list[ChosenPoint] | None = None
    runs: list[int] = []
    never_compute: bool = False
    anew: bool = False

    def chooses(self, point: Mapping[str, str], replicate: int) -> bool:
        if self.points is None:
            return True
        return any(chosen.covers(point, replicate) for chosen in self.points)


def plan(specs: Sequence[TaskSpec], part: Part) -> dict[str, TaskPlan]:
    """By task id. A task that runs as in any other run has none."""
    _check_names(specs, part)
    needed = _needed(specs, part.tasks)
    points = _points([spec for spec in specs if spec.id in needed], part)
    plans = {}
    for spec in specs:
        if spec.id not in needed:
            plans[spec.id] = TaskPlan(left_out=True)
        elif spec.from_run:
            plans[spec.id] = TaskPlan(points=points[spec.id], runs=[spec.from_run.run], never_compute=True)
        else:
            plans[spec.id] = TaskPlan(
                points=points[spec.id],
                runs=list(part.take.get(spec.id, ())),
                never_compute=spec.id in part.never_compute,
                anew=spec.id in part.anew,
            )
    return {name: own for name, own in plans.items() if own != TaskPlan()}


def with_followers(specs: Sequence[TaskSpec], first: Collection[str]) -> set[str]:
    """Those tasks, and all that depend on them."""
    found = set(first)
    for spec in specs:
        if found.intersection(spec.depends_on):
            found.add(spec.id)
    return found


def with_dependencies(specs: Sequence[TaskSpec], last: Collection[str]) -> set[str]:
    """Those tasks, and all that they depend on."""
    found = set(last)
    for spec in reversed(specs):
        if spec.id in found:
            found.update(spec.depends_on)
    return found


def followed(spec: TaskSpec) -> str:
    """The task that it follows unit by unit. With `by` it follows none, but waits for all of that task."""
    return "" if spec.gathers else spec.stems_from


def _check_names(specs: Sequence[TaskSpec], part: Part) -> None:
    by_id = {spec.id: spec for spec in specs}
    for name in (*part.take, *(part.tasks or ()), *part.points, *part.never_compute):
        if name not in by_id:
            raise Invalid(f"the workflow has no task {quoted(name)}{suggestion(name, by_id)}")
    for name in part.points:
        if not by_id[name].sweep:
            raise Invalid(f"{name} is not a sweep, so it has no points to choose from")


def _needed(specs: Sequence[TaskSpec], chosen: Collection[str] | None) -> set[str]:
    if chosen is None:
        return {spec.id for spec in specs}
    return with_dependencies(specs, chosen)


def _points(specs: Sequence[TaskSpec], part: Part) -> dict[str, list[ChosenPoint] | None]:
    """None stands for all of a task's points."""
    chosen: dict[str, list[ChosenPoint] | None] = {}
    for spec in specs:  # down through `each`
        if spec.id in part.points:
            chosen[spec.id] = list(part.points[spec.id])
        else:
            chosen[spec.id] = _across(spec, chosen.get(followed(spec)))
    for spec in specs:
        for given in spec.inputs.values():
            if given.task != followed(spec) and chosen[given.task] is not None:
                raise Invalid(f"{spec.id} reads all of {given.task}, which can't then run only some points")
    users_of = defaultdict(list)
    for spec in specs:
        for name in spec.depends_on:
            users_of[name].append(spec)
    for spec in reversed(specs):  # and up
        users = users_of[spec.id]
        is_asked_for = part.tasks is not None and spec.id in part.tasks
        if chosen[spec.id] is not None or is_asked_for or not users:
            continue
        if all(user.stems_from == spec.id and chosen[user.id] is not None for user in users):
            chosen[spec.id] = [point for user in users for point in _across(user, chosen[user.id]) or ()]
    return chosen


def _across(spec: TaskSpec, points: list[ChosenPoint] | None) -> list[ChosenPoint] | None:
    """A choice, as it passes either way between a task and the one that its `each` names."""
    if points is None or not (spec.gathers or (spec.sweep and spec.sweep.multiplies)):
        return points
    return [ChosenPoint(point=chosen.point, of_other_stage=True) for chosen in points]
