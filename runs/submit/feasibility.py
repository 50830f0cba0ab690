"""Whether the hosts and secrets that exist could ever run a checked submission."""

from dataclasses import replace

from runs.core import decisions, notes
from runs.core.placement import explain, explain_seats, same_host
from runs.core.placement.types import Demand, HostView
from runs.core.problems import Invalid, Problem
from runs.core.spec import TaskSpec
from runs.core.states import SUCCEEDED
from runs.core.wording import listed
from runs.models import Lease, Run, Task
from runs.secrets import giving
from runs.submit.checking import CheckedSubmission


def refuse_impossible(checked: CheckedSubmission) -> None:
    """Refuse a workflow with a task that no host could ever run, however long it waited."""
    problems = _missing_secrets(checked)
    for demand in checked.demands.values():
        refusal = _refusal(demand, checked)
        if refusal and _needs_a_host(demand.spec, checked):
            problems.append(Problem(refusal, checked.run.file, demand.spec.line))
        elif refusal:
            checked.hostless.add(demand.spec.id)
    if problems:
        raise Invalid(problems)
    if not checked.hosts:
        return
    for group in same_host.groups(checked.workflow.tasks):
        demands = [demand for name, demand in checked.demands.items() if name in group]
        if any(_needs_a_host(demand.spec, checked) for demand in demands):
            _choose_host(checked, demands)


def _missing_secrets(checked: CheckedSubmission) -> list[Problem]:
    run = checked.run
    problems: dict[str, Problem] = {}  # each at the first task that has it
    for spec in checked.workflow.tasks:
        if spec.work.secrets and _needs_a_host(spec, checked):
            repeated = Run.objects.filter(id=run.rerun_of or 0)
            for message in giving.lacks(run.owner, spec.work.secrets, repeated):
                problems.setdefault(message, Problem(message, run.file, spec.line))
    return list(problems.values())


def note_whose_secrets(checked: CheckedSubmission) -> None:
    run = checked.run
    specs = [spec for spec in checked.workflow.tasks if spec.work.secrets and _needs_a_host(spec, checked)]
    if specs and (repeated := Run.objects.filter(id=run.rerun_of or 0).first()):
        run.submission_notes += notes.as_documents(giving.notes_on_repeat(run.owner, specs, repeated))


def _needs_a_host(spec: TaskSpec, checked: CheckedSubmission) -> bool:
    """Not so if an earlier run has all of its results, whose host may be long gone, or if it is skipped."""
    if spec.id in decisions.ruled_out(checked.workflow.tasks, checked.run.params):
        return False
    plan = checked.plans.get(spec.id)
    if not plan:
        return True
    if plan.left_out or plan.never_compute:
        return False
    if expected := checked.forecasts.get(spec.id):
        return expected.places is None or bool(expected.not_taken) or not expected.taken
    return not Task.objects.filter(run__in=plan.runs, name=spec.id, state=SUCCEEDED).exists()


def _refusal(demand: Demand, checked: CheckedSubmission) -> str | None:
    for request in checked.sizes[demand.spec.id].requests:
        asking = replace(demand, resources=request)
        if reason := explain_seats.impossible(asking) or explain.impossible(asking, checked.hosts):
            return reason
    return None


def _choose_host(checked: CheckedSubmission, group: list[Demand]) -> None:
    """For tasks that must share a host.

    The first of them usually takes whichever host is free. If that could be one which doesn't suit the
    others, the host is chosen now.
    """
    common = same_host.hosts_for(group, checked.hosts)
    if not common:
        names = listed(demand.spec.id for demand in group)
        message = f"{names} must share a host, because of `keep: host`, and no one host suits them all"
        raise Invalid([Problem(message, checked.run.file, group[0].spec.line)])
    if any(len(same_host.hosts_for([demand], checked.hosts)) > len(common) for demand in group):
        holders = _hosts_of_earlier_units(checked, group)
        best = max(common, key=lambda host: (host.id in holders, _preference(host)))
        for demand in group:
            checked.demands[demand.spec.id] = replace(demand, bound_host=best.id)


def _hosts_of_earlier_units(checked: CheckedSubmission, group: list[Demand]) -> set[int]:
    hosts: set[int] = set()
    for spec in (demand.spec for demand in group):
        if plan := checked.plans.get(spec.id):
            name = spec.from_run.task if spec.from_run else spec.id
            leases = Lease.objects.filter(run__in=plan.runs, task__name=name)
            hosts.update(leases.values_list("host", flat=True).distinct())
    return hosts


def _preference(host: HostView) -> tuple[bool, float]:
    takes_work = host.online and not host.draining and not host.trouble
    return takes_work, host.capabilities.cpus
