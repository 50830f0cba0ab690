"""Why a run's tasks wait, and when they will end. `runs.core.placement.explain` words the hosts' part."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from runs.core.placement import estimates, explain
from runs.core.placement.types import Demand, Held, HostView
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
    hosts: list[explain.HostReasons] = field(default_factory=list)
    eta_seconds: float | None = None


class _Holding(NamedTuple):
    host: HostView
    lease: Held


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
    explainer = explain.Explainer(situation.hosts, situation.queue if whole_queue else [], now)
    among_everyone = cache(lambda: _among_everyone(now))
    holdings = _holdings(situation)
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
            explanation = explainer.explain(demand)
            # Its seats may be kept for another.
            if demand.resources.licences and explanation.has_room and not whole_queue:
                explanation = among_everyone().explain(demand)
            outlook.waiting_for += explanation.sentences
            outlook.hosts = explanation.hosts
        outlook.eta_seconds = _task_eta(task, demand, holdings[task.id], now)
        outlook.waiting_for += _for_hosts(task, holdings[task.id])
    if any(host.kind.elastic and host.leases for host in situation.hosts):
        _add_jobs(found)
    return found


def _among_everyone(now: float) -> explain.Explainer:
    whole = Situation()
    return explain.Explainer(whole.hosts, whole.queue, now)


def _holdings(situation: Situation) -> defaultdict[int, list[_Holding]]:
    """By task."""
    holdings = defaultdict(list)
    for host in situation.hosts:
        for lease in host.leases:
            holdings[lease.task].append(_Holding(host, lease))
    return holdings


def _task_eta(task: Task, demand: Demand, holdings: list[_Holding], now: float) -> float | None:
    held = [holding.lease for holding in holdings]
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


def _for_hosts(task: Task, holdings: list[_Holding]) -> Iterable[str]:
    hosts = {host.id: host for host, _ in holdings}
    for host in hosts.values():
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
