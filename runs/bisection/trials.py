"""From an order to the run that carries it out."""

from collections.abc import Sequence
from dataclasses import replace

from runs import submit
from runs.bisection.case import Case
from runs.bodies import Rerun, Submission
from runs.core.bisection.course import Tried
from runs.core.bisection.plan import Order
from runs.core.placement import same_host
from runs.core.problems import Invalid
from runs.core.reuse import plans
from runs.core.reuse.plans import ChosenPoint, Part
from runs.core.spec import TaskSpec
from runs.models import Identity, Task
from runs.reuse import matching
from runs.submit import CheckedSubmission

# Of the earlier trials with the same code, a task is looked for in this many.
OFFERED_TRIALS = 4


def prepare(case: Case, order: Order, earlier: Sequence[Tried], by: Identity) -> CheckedSubmission:
    """Raises Invalid for a mix that can't be run. Only its snapshots are saved yet."""
    submission = _submission(case, order, by)
    specs = submit.check(submission, by).workflow.tasks
    checked = submit.check(submission, by, _part(case, order, specs, earlier))
    _refuse_unrestartable(case, checked)
    submit.refuse_impossible(checked)
    _bind_hosts(case, order, checked)
    checked.run.bisection = case.id
    return checked


def _refuse_unrestartable(case: Case, checked: CheckedSubmission) -> None:
    """A mix of two workflows may need a task that neither needs for what is followed."""
    if case.plan.repeat_unrestartable:
        return
    for spec in checked.workflow.tasks:
        plan = checked.plans.get(spec.id)
        if not spec.restartable and not (plan and (plan.left_out or plan.never_compute)):
            raise Invalid(f"this mix would run {spec.id} again, which is not restartable")


def _is_check(case: Case, order: Order) -> bool:
    """Whether it is there to see if a result comes out again, and so must compute it."""
    return order.purpose != "search" or bool(order.repeat) or len(order.changes) in (0, len(case.changes))


def _submission(case: Case, order: Order, by: Identity) -> Submission:
    if order.purpose in ("a", "b"):
        original = case.a if order.purpose == "a" else case.b
        submission = submit.resubmission(original.id, Rerun(group=""), by)
    else:
        submission = case.submission(order.changes, by)
    if order.purpose == "confirm" and case.plan.noise:
        submission.seed = f"{case.a.seed[:100]}-again-{order.repeat}"
    submission.once = True
    submission.priority = case.plan.priority
    submission.cache = not _is_check(case, order)
    return submission


def _part(case: Case, order: Order, specs: Sequence[TaskSpec], earlier: Sequence[Tried]) -> Part:
    plan = case.plan
    by_id = {spec.id: spec for spec in specs}
    last = {probe.task for probe in plan.probes}
    if "" in last:
        return Part()
    if absent := last.difference(by_id):
        raise Invalid(f"this mix has no task {min(absent)}")
    take = _from_trials(case, order, specs, earlier)
    for name in plan.levels[order.level]:
        take[name] = [case.a.id, case.b.id] if name in plan.alike else [case.a.id]
    is_changed = any(case.changes[position].what == "task" for position in order.changes)
    for name in plan.inputs:
        take[name] = [case.b.id if is_changed else case.a.id]
        if name in plan.alike:
            take[name] = [case.a.id, case.b.id]
    take = {name: runs for name, runs in take.items() if name in by_id and name not in last}
    part = Part(take, last, never_compute=[name for name in plan.inputs if name in by_id])
    points: dict[str, list[ChosenPoint]] = {}
    for probe in plan.probes:
        if by_id[probe.task].sweep:
            replicates = None if probe.replicate is None else [probe.replicate]
            chosen = [ChosenPoint(point=point, replicates=replicates) for point in probe.points]
            points.setdefault(probe.task, []).extend(chosen)
    try:
        plans.plan(specs, replace(part, points=points))
    except Invalid:  # another key needs the whole of that sweep
        return part
    return replace(part, points=points)


def _from_trials(
    case: Case, order: Order, specs: Sequence[TaskSpec], earlier: Sequence[Tried]
) -> dict[str, list[int]]:
    """For each task, earlier trials with the very same files and commands. Reuse checks all else."""
    if _is_check(case, order):
        return {}

    def code(positions: list[int]) -> list[int]:
        return [at for at in positions if case.changes[at].what not in ("param", "seed", "text", "task")]

    # A trial of another level holds tasks that it took from the first run, whatever its own code.
    alike = [
        trial.run
        for trial in earlier
        if trial.run and trial.sighting and trial.order.purpose == "search"
        if trial.order.level == order.level
        if code(trial.order.changes) == code(order.changes)
    ]
    # What such a task leaves on a shared disk, a later trial may have overwritten.
    waited_for = {name for spec in specs for name in matching.waited_for(spec)}
    wanted = {spec.id: spec for spec in specs if spec.id not in waited_for}
    found: dict[str, list[int]] = {}
    for task in Task.objects.filter(run__in=alike, succeeded__gt=0).order_by("-run"):
        spec = wanted.get(task.name)
        if spec and (spec.work, spec.resources) == (task.spec.work, task.spec.resources):
            found.setdefault(task.name, []).append(task.run_id)
    return {name: runs[:OFFERED_TRIALS] for name, runs in found.items()}


def _bind_hosts(case: Case, order: Order, checked: CheckedSubmission) -> None:
    """All trials run in one place, so that a difference between hosts can't pass for a change's doing."""
    hosts = case.plan.hosts
    if order.purpose == "b":
        hosts = hosts | case.plan.other_hosts
    usual = hosts.get(case.plan.probes[0].task)
    for name, demand in checked.demands.items():
        host = hosts.get(name) or (None if demand.spec.sweep else usual)
        suited = [view.id for view in same_host.hosts_for([demand], checked.hosts)]
        if demand.bound_host is None and host in suited and not demand.spec.from_run:
            checked.demands[name] = replace(demand, bound_host=host)
