"""Why a run's tasks wait, and when they will end. `runs.core.placement.explain` words the hosts' part."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from runs.core.placement import estimates, explain
from runs.core.placement.types import Demand
from runs.core.problems import Invalid
from runs.core.states import ACTIVE, FINAL, WAITING
from runs.core.wording import listed
from runs.models import Lease, Task
from runs.scheduling.situation import Situation, for_next_units
from runs.transitions import errands
from runs.transitions.moves import Move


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
    everyone = cache(lambda: Situation().queue)
    # Reading an uneven task's next units takes queries of its own, which a list of runs can't afford.
    in_detail = whole_queue or len(runs) == 1
    states = {(task.run_id, task.name): task.state for task in tasks}

    found = {}
    for task in active:
        outlook = Outlook()
        found[task.id] = outlook
        if task.waiting or task.state == WAITING or task.behind:
            outlook.waiting_for += _for_inputs(task, states)
        demand = situation.demands.get(task.id)
        if demand is None:
            continue
        if demand.queued:
            if task.uneven and in_detail:
                with suppress(Invalid):
                    demand = for_next_units(demand)
            explanation = explain.explain(demand, situation.hosts, rivals, now)
            has_room = any(not host.reasons for host in explanation.hosts)
            if (
                has_room and demand.resources.licences and not whole_queue
            ):  # its seats may be kept for another
                explanation = explain.explain(demand, situation.hosts, everyone(), now)
            outlook.waiting_for += explanation.sentences
            outlook.hosts = by_host(explanation.hosts)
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
    if task.errand == errands.STATISTICS:
        return ["Its statistics are being worked out."]
    if task.errand == errands.INPUTS:
        return ["The files that it reads are being listed."]
    if task.moves:
        return [f"Its units are being marked as {Move(*task.moves[-1]).new}."]
    if pending := [name for name in task.depends_on if states.get((task.run_id, name)) not in FINAL]:
        return [f"Waiting for {listed(pending)} to finish."]
    if task.unwritten:
        return [f"Its {task.total:,} units are being written down."]
    if task.errand:
        return ["Its points are being worked out."]
    if task.sifting:
        return ["Its units are being looked up in earlier runs."]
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


def by_host(hosts: list[explain.HostReasons]) -> list[dict[str, Any]]:
    return [
        {"name": name, "fits": not reasons, "reasons": [r.text for r in reasons]} for name, reasons in hosts
    ]


def run_eta(tasks: Sequence[Task], found: dict[int, Outlook]) -> float | None:
    """Until its running tasks end."""
    etas = [found[task.id].eta_seconds for task in tasks if task.id in found]
    return max((eta for eta in etas if eta is not None), default=None)
