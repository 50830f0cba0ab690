"""Why is it waiting, when will it end, and where would it go?"""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from runs.core.placement import decide, estimates, explain
from runs.core.placement.types import Demand
from runs.core.problems import Invalid
from runs.core.states import ACTIVE, SUCCEEDED, WAITING
from runs.core.wording import listed
from runs.models import History, Lease, Run, Task
from runs.scheduling.situation import Situation, for_next_units
from runs.submit import CheckedSubmission


@dataclass
class Outlook:
    waiting_for: list[str] = field(default_factory=list)
    hosts: list[dict[str, Any]] = field(default_factory=list)  # name, fits and reasons
    eta_seconds: float | None = None


def outlooks(tasks: Sequence[Task], *, whole_queue: bool = False) -> dict[int, Outlook]:
    """For the active ones among all the tasks of some runs, in a fixed number of queries.

    `whole_queue` also tells of work that is ahead, which costs as much as a pass of the scheduler.
    """
    active = [task for task in tasks if task.state in ACTIVE]
    if not active:
        return {}
    now = time.time()
    runs = {task.run_id for task in active}
    situation = Situation(None if whole_queue else runs)
    rivals = situation.queue if whole_queue else []
    # Reading an uneven task's next units takes queries of its own, which a list of runs can't afford.
    in_detail = whole_queue or len(runs) == 1
    states = {(task.run_id, task.name): task.state for task in tasks}

    found = {}
    for task in active:
        outlook = Outlook()
        found[task.id] = outlook
        if task.waiting or task.state == WAITING:
            outlook.waiting_for += _for_inputs(task, states)
        demand = situation.demands.get(task.id)
        if demand is None:
            continue
        if demand.queued:
            if task.uneven and in_detail:
                with suppress(Invalid):
                    demand = for_next_units(demand)
            explanation = explain.explain(demand, situation.hosts, rivals, now)
            outlook.waiting_for += explanation.sentences
            outlook.hosts = _by_host(explanation.hosts)
        outlook.eta_seconds = _task_eta(task, demand, situation, now)
        outlook.waiting_for += _for_hosts(task, situation)
    if any(host.kind.elastic and host.leases for host in situation.hosts):
        _add_jobs(found)
    return found


def _task_eta(task: Task, demand: Demand, situation: Situation, now: float) -> float | None:
    held = [lease for host in situation.hosts for lease in host.leases if lease.task == task.id]
    if not held:
        return None
    elapsed = [now - lease.started_at if lease.started_at else 0.0 for lease in held]
    unstarted = max(0, task.waiting + task.queued + task.running - len(held))
    return estimates.eta(unstarted, elapsed, demand.unit_seconds)


def _for_inputs(task: Task, states: dict[tuple[int, str], str]) -> list[str]:
    if pending := [name for name in task.depends_on if states.get((task.run_id, name)) != SUCCEEDED]:
        return [f"Waiting for {listed(pending)} to finish."]
    if task.unwritten:
        return [f"Its {task.total:,} units are being written down."]
    return []


def _for_hosts(task: Task, situation: Situation) -> Iterable[str]:
    for host in situation.hosts:
        if not any(lease.task == task.id for lease in host.leases):
            continue
        if not host.online:
            yield f"It has work on {host.name}, which is silent."
        elif host.trouble:
            yield f"It has work on {host.name}, which reports: {host.trouble.rstrip('.')}."
        elif task.halted:
            yield f"Its units on {host.name} are being stopped."


def _add_jobs(found: dict[int, Outlook]) -> None:
    jobs = Lease.objects.filter(state=Lease.OPEN, task__in=found, job__isnull=False, running_since=None)
    for task_id, host, job in jobs.values_list("task", "host__name", "job"):
        assert job
        reason = f" ({job['reason']})" if job["reason"] else ""
        sentence = f"On {host}, it is {job['state']}{reason}."
        if sentence not in found[task_id].waiting_for:
            found[task_id].waiting_for.append(sentence)


def _by_host(hosts: list[explain.HostReasons]) -> list[dict[str, Any]]:
    return [
        {"name": name, "fits": not reasons, "reasons": [r.text for r in reasons]} for name, reasons in hosts
    ]


def run_eta(tasks: Sequence[Task], found: dict[int, Outlook]) -> float | None:
    """Until its running tasks end."""
    etas = [found[task.id].eta_seconds for task in tasks if task.id in found]
    return max((eta for eta in etas if eta is not None), default=None)


def outline(planned: CheckedSubmission) -> dict[str, Any]:
    tasks = [
        {"id": s.id, "units": planned.sizes[s.id].units, "depends_on": s.depends_on}
        for s in planned.workflow.tasks
    ]
    return {"name": planned.run.name, "params": planned.run.params, "tasks": tasks}


def estimate(planned: CheckedSubmission) -> dict[str, Any]:
    hosts = Situation(()).hosts
    kinds = {spec.id: estimates.task_kind(planned.workflow.name, spec) for spec in planned.workflow.tasks}
    histories = History.objects.in_bulk(kinds.values())
    answer = outline(planned)
    ends: dict[str, float | None] = {}
    for task in answer["tasks"]:
        history = histories.get(kinds[task["id"]]) or History()
        demand = replace(
            planned.demands[task["id"]],
            learned_memory=estimates.learned_memory(history.peaks),
            unit_seconds=estimates.typical_seconds(history.seconds),
        )
        seconds = None
        if task["units"] is not None:
            seconds = estimates.estimate_seconds(demand, task["units"], hosts)
        start = _latest([ends[name] for name in task["depends_on"]])
        ends[task["id"]] = None if start is None or seconds is None else start + seconds
        task |= _resources(demand) | {"unit_seconds": demand.unit_seconds, "seconds": seconds}
        task["hosts"] = _by_host(explain.explain(demand, hosts, (), time.time()).hosts)
    return answer | {"priority": planned.run.priority, "seconds": _latest(list(ends.values()))}


def _latest(ends: list[float | None]) -> float | None:
    """Unknown if any of them is."""
    if None in ends:
        return None
    return max(filter(None, ends), default=0)


def _resources(demand: Demand) -> dict[str, Any]:
    learned = demand.resources.memory is None and demand.learned_memory is not None
    resources = demand.resources.model_dump()
    if learned:
        resources["memory"] = demand.learned_memory
    return {"resources": resources, "learned": learned}


def queue_in_order() -> list[Demand]:
    situation = Situation()
    return [
        demand for demand in decide.in_order(situation.queue, situation.hosts, time.time()) if demand.queued
    ]


def describe_queue(demands: Sequence[Demand]) -> list[dict[str, Any]]:
    names = dict(Run.objects.filter(id__in={d.claimant.run for d in demands}).values_list("id", "name"))
    described = []
    for demand in demands:
        claimant = demand.claimant
        is_agent = claimant.identity != claimant.person
        described.append(
            {
                "run": claimant.run,
                "name": names.get(claimant.run, ""),
                "task": demand.spec.id,
                "owner": claimant.person,
                "agent": claimant.identity if is_agent else None,
                "priority": claimant.priority,
                "queued": demand.queued,
            }
        )
    return described
