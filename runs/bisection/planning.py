"""Settles what a bisection is to search, which work it can spare, where it runs and what it may cost."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from runs.bisection import ingredients, probes, readings, slots
from runs.bodies import Body, Priority, Text
from runs.core.bisection import changes, course, search
from runs.core.bisection.changes import Change
from runs.core.bisection.plan import DEFAULT_TRIALS, Plan, Probe
from runs.core.comparison.tolerances import read_number
from runs.core.problems import Invalid
from runs.core.reuse import plans
from runs.core.spec import TaskSpec
from runs.core.states import SUCCEEDED
from runs.core.wording import listed
from runs.errors import Conflict
from runs.models import Attempt, Host, Identity, Run, Task, Unit
from runs.queries import lookup
from runs.reuse import matching, objections
from runs.reuse.objections import TaskInRun
from runs.secrets import giving
from runs.store import blobs
from workers.protocol.files import tree_id

# Earlier tasks whose outputs differ may well carry the cause, and it costs two trials to find out. That is
# worth it if they take this long, and this much of the time of the rest.
WORTH_SPARING_SECONDS = 0.5
WORTH_SPARING_SHARE = 0.5


def _tolerance(name: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        return read_number(name, str(value)) if isinstance(value, str | int | float) else value

    return BeforeValidator(read)


RunReference = Annotated[int, Field(ge=0, le=2**62, strict=True)] | Annotated[Text, Field(max_length=200)]


class Question(Body):
    """`runs` are two numbers or @NAMEs: the baseline, and the run in which something moved."""

    runs: list[RunReference] = Field(min_length=2, max_length=2)
    keys: list[Annotated[Text, Field(min_length=1, max_length=1000)]] = Field([], max_length=20)
    rtol: Annotated[float | None, _tolerance("rtol")] = None
    atol: Annotated[float | None, _tolerance("atol")] = None
    noise: bool = False
    max_trials: int = Field(DEFAULT_TRIALS, ge=1, le=1000)
    repeat_unrestartable: bool = False
    priority: Priority | None = None
    dry_run: bool = False


class Planned(NamedTuple):
    a: Run
    b: Run
    plan: Plan
    changes: list[Change]


def plan(question: Question, person: Identity) -> Planned:
    a, b = (_ended(reference) for reference in question.runs)
    if a.id == b.id:
        raise Invalid("Name two different runs: the baseline, and the one in which something moved.")
    if a.previous_round != b.previous_round:
        raise Invalid(
            f"Runs {a.id} and {b.id} don't go on from the same round, so the cause may lie in any round "
            "before them. Bisect round 0 of each, or one round against its rerun with the changes."
        )
    options = question.model_dump(exclude={"runs", "keys", "dry_run"})
    chooser = probes.Chooser(a, b, readings.tolerances_of(b, question.rtol, question.atol), question.noise)
    try:
        followed = chooser.probes(question.keys)
    except probes.OnlyNoise as noise:
        settled = Plan(probes=[], chance=str(noise), **options)
        return Planned(a, b, settled, _changes(a, b, under_noise=True))
    if followed[0].kind == "failure":
        options["noise"] = False
    found = _changes(a, b, under_noise=options["noise"])
    work = _Work(a, b, followed, question.repeat_unrestartable)
    if lacking := giving.lacks(person, work.secrets(), (b, a)):
        raise Invalid(f"The trials would be runs of {person}'s. {'. '.join(lacking)}.")
    if differing := [name for name in work.inputs if name not in work.alike]:
        found.insert(0, changes.input_change(listed(differing)))
    settled = Plan(
        probes=followed,
        levels=work.levels,
        inputs=work.inputs,
        alike=work.alike,
        hosts=work.hosts_in(b) | work.hosts_in(a),
        other_hosts=work.hosts_in(b),
        serial_levels=[level for level, held in enumerate(work.levels) if work.may_share_files(held)],
        **options,
    )
    return Planned(a, b, _with_estimate(settled, found, b, work.seconds(work.levels[0])), found)


def _changes(a: Run, b: Run, *, under_noise: bool) -> list[Change]:
    """Under noise a seed is no suspect: all that it does is what the replicates are there to measure."""
    return changes.between(ingredients.of(a), ingredients.of(b), blobs.read, with_seed=not under_noise)


def _ended(reference: int | str) -> Run:
    run = lookup.run(lookup.run_number(str(reference), "runs"))
    if run.is_active:
        raise Conflict(f"Run {run.id} is still {run.state}. Wait for it to end.")
    return run


def _with_estimate(settled: Plan, found: Sequence[Change], b: Run, seconds: float | None) -> Plan:
    idle = 1 if 0 in settled.serial_levels else slots.idle(settled, b, own_runs=())
    cost = search.estimate(course.tree_of(found), idle, settled.max_trials)
    confirmations = 2 * course.confirmations_needed(settled, len(found))
    rounds = cost.rounds + -(-confirmations // idle)
    return settled.model_copy(
        update={
            "expected_trials": min(cost.trials + confirmations, settled.max_trials),
            "expected_seconds": None if seconds is None else rounds * seconds,
        }
    )


class _Work:
    """The tasks that lead to what is followed, in either run."""

    def __init__(self, a: Run, b: Run, followed: list[Probe], may_repeat: bool) -> None:
        self.a = a
        self.b = b
        self.followed = followed
        self.tasks = {run.id: {task.name: task for task in run.tasks.all()} for run in (a, b)}
        self.last = {probe.task for probe in followed}
        if "" in self.last:
            self.last = {name for own in self.tasks.values() for name in own}
        self._refuse_borrowed_results()
        self.needed = self._leading_to(self.last)
        shared = [name for name in self.tasks[b.id] if name in self.needed and self._succeeded_in_both(name)]
        self.earlier = [name for name in shared if name not in self.last]
        self.alike = [name for name in self.earlier if self._gave_the_same(name)]
        self.inputs = self._inputs(may_repeat)
        self.levels = self._levels()

    def _both(self, name: str) -> list[Task]:
        return [own[name] for own in self.tasks.values() if name in own]

    def _refuse_borrowed_results(self) -> None:
        """A trial of a run's own code needn't give what other code made, and that would read as chance."""
        if self.followed[0].kind == "failure":
            return
        for task in (task for name in sorted(self.last) for task in self._both(name)):
            if task.plan and task.reused:
                origins = listed(str(origin["run"]) for origin in task.reused_from)
                raise Conflict(
                    f"Run {task.run_id} took units of {task.name} from run {origins}, so its own code didn't "
                    "make that result. Name that run instead, or rerun this one without --reuse."
                )

    def _specs(self) -> list[list[TaskSpec]]:
        return [[task.spec for task in own.values()] for own in self.tasks.values()]

    def _leading_to(self, names: Collection[str]) -> set[str]:
        return set().union(*(plans.with_dependencies(specs, names) for specs in self._specs()))

    def _succeeded_in_both(self, name: str) -> bool:
        tasks = self._both(name)
        return len(tasks) == 2 and all(task.succeeded and not task.spec.from_run for task in tasks)

    def _gave_the_same(self, name: str) -> bool:
        def given(task: Task) -> dict[str, str]:
            attempts = Attempt.objects.filter(unit__task=task, outcome=SUCCEEDED).order_by()
            rows = attempts.values_list("unit__point", "unit__replicate", "unit__summary", "outputs")
            found = {}
            for point, replicate, summary, files in rows.iterator(200):
                # A sweep hands on its results too, in `units.csv`, and they needn't be in any file.
                results = json.dumps(summary, sort_keys=True) if task.swept else ""
                found[matching.place(point, replicate)] = tree_id(files or ()) + results
            return found

        before, after = map(given, self._both(name))
        return before == after

    def _inputs(self, may_repeat: bool) -> list[str]:
        """What must not run again, or came from other runs and so not from these runs' code."""
        once = set()
        if not may_repeat:
            once = {name for name in self.needed if not all(t.spec.restartable for t in self._both(name))}
        borrowed = {name for name in self.earlier if any(t.plan and t.reused for t in self._both(name))}
        inputs = self._leading_to(once | borrowed)
        if once.difference(self.earlier) or inputs & self.last:
            names = listed(sorted(once.difference(self.earlier) or once or borrowed))
            raise Conflict(
                f"Each trial would run {names} again, which `restartable: false` forbids. "
                "If that is safe, add --repeat-unrestartable."
            )
        return [name for name in self.earlier if name in inputs]

    def _levels(self) -> list[list[str]]:
        """From the most that may be spared down to nothing."""
        candidates = [name for name in self.earlier if name not in self.inputs]
        alike = self._with_all_dependencies([name for name in candidates if name in self.alike])
        most = self._with_all_dependencies([n for n in candidates if n in self.alike or self._is_takeable(n)])
        rest = self.seconds(most) or 0
        spared = (self.seconds(alike) or 0) - rest
        levels = []
        if spared >= max(WORTH_SPARING_SECONDS, WORTH_SPARING_SHARE * rest):
            levels.append(most)
        if alike:
            levels.append(alike)
        return [*levels, []]

    def _is_takeable(self, name: str) -> bool:
        """Otherwise some trials would run it and others not, and its code would count only in some."""
        tasks = list(self._both(name))
        before, after = (TaskInRun.of(task) for task in tasks)
        if objections.objection(after, before):
            return False
        if before.spec.derivation == after.spec.derivation:
            return True
        shared = matching.places(tasks[0]).keys() & matching.places(tasks[1]).keys()
        return not any(objections.objection_to_derived(after, before, matching.point_at(p)) for p in shared)

    def _with_all_dependencies(self, names: list[str]) -> list[str]:
        """Those whose inputs are the same in every trial."""
        settled = {*names, *(name for name in self.inputs if name in self.alike)}
        for name in self.needed:
            places = [task.spec.from_run for task in self._both(name)]
            if all(places) and len({(place.run, place.task) for place in places if place}) == 1:
                settled.add(name)
        return [name for name in names if self._leading_to([name]) <= settled]

    def secrets(self) -> list[str]:
        """Those of the tasks that a trial may have to run."""
        running = set(self.needed).difference(self.inputs)
        return giving.named_by(spec for own in self._specs() for spec in own if spec.id in running)

    def may_share_files(self, held: list[str]) -> bool:
        """A task that another only comes `after` may leave it something on a shared disk."""
        specs = [spec for own in self._specs() for spec in own if spec.id in self.needed]
        waited_for = {name for spec in specs for name in matching.waited_for(spec)}
        return bool(waited_for.difference(held, self.inputs))

    def _units(self, run: Run, name: str) -> list[Unit] | None:
        """Those that a trial runs, where it doesn't run them all."""
        own = [probe for probe in self.followed if probe.task == name]
        if not own:
            followers = [task.name for task in self.tasks[run.id].values() if task.each == name]
            twins = [probe for probe in self.followed if probe.task in followers]
            own = [probe.model_copy(update={"task": name}) for probe in twins]
        return [unit for probe in own for unit in readings.units_of(run, probe)] or None

    def seconds(self, held: Collection[str]) -> float | None:
        """Of one trial's units, one after another. None if some were never timed, as after a cache hit."""
        total = 0.0
        for name in self.needed.difference(held, self.inputs):
            took = []
            for task in self._both(name):
                units = self._units(task.run, name)
                if units is None:
                    took.append(task.measured_seconds)
                else:
                    took.append(sum(unit.seconds or 0 for unit in units))
            total += max(took, default=0)
        return total or None

    def hosts_in(self, run: Run) -> dict[str, int]:
        """Of those that can take work now. An earlier sweep that was spread over several may be so again."""
        working = Host.objects.filter(removed=False, online=True, draining=False)
        usable = set(working.values_list("id", flat=True))
        found = {}
        for name in self.needed.intersection(self.tasks[run.id]):
            attempts = Attempt.objects.counting().filter(unit__task=self.tasks[run.id][name]).order_by()
            if units := self._units(run, name):
                attempts = attempts.filter(index__in=[unit.index for unit in units[:500]])
            hosts = Counter(attempts.values_list("lease__host", flat=True))
            if len(hosts) == 1 or (hosts and name in self.last):
                [(host, _)] = hosts.most_common(1)
                if host in usable:
                    found[name] = host
        return found
