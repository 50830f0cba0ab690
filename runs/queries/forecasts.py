"""Where a workflow would run and for how long, and the order in which the queue will be served."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from runs.core import decisions, notes
from runs.core.placement import decide, estimates, explain
from runs.core.placement.types import Demand
from runs.core.placement.usage import EXTRA_UNIT_DISCOUNT
from runs.models import History, Lease, Run
from runs.queries.why_waiting import by_host
from runs.reuse.forecast import Forecast, forecast_with_cache
from runs.scheduling.situation import Situation
from runs.submit import CheckedSubmission


def outline(planned: CheckedSubmission) -> dict[str, Any]:
    tasks = [
        {"id": s.id, "units": planned.sizes[s.id].units, "depends_on": s.depends_on}
        for s in planned.workflow.tasks
    ]
    run = planned.run
    return {"name": run.name, "params": run.params, "tasks": tasks, "notes": run.submission_notes}


def estimate(planned: CheckedSubmission) -> dict[str, Any]:
    hosts = Situation(()).hosts
    explainer = explain.Explainer(hosts, now=time.time())
    kinds = {spec.id: estimates.task_kind(planned.workflow.name, spec) for spec in planned.workflow.tasks}
    histories = History.objects.in_bulk(kinds.values())
    answer = outline(planned)
    with_cache = forecast_with_cache(planned.run, planned.workflow.tasks, planned.plans, planned.read_table)
    expected = with_cache or planned.forecasts
    skipped = decisions.ruled_out(planned.workflow.tasks, planned.run.params)
    answer["notes"] = [*answer["notes"], *notes.as_documents(list(_notes_on_conditions(planned, skipped)))]
    ends: dict[str, float | None] = {}
    for task in answer["tasks"]:
        history = histories.get(kinds[task["id"]]) or History()
        demand = replace(
            planned.demands[task["id"]],
            learned_memory=estimates.learned_memory(history.peaks),
            unit_seconds=estimates.typical_seconds(history.seconds),
        )
        seconds: float | None = None
        task |= _reuse(expected.get(task["id"]))
        if task["id"] in skipped:
            task["units"] = 0
            seconds = 0
        elif task["units"] is not None and task["reused"] and not task["not_reused"]:
            seconds = 0
        elif task["units"] is not None:
            seconds = estimates.estimate_seconds(demand, task["units"] - (task["reused"] or 0), hosts)
        start = _latest([ends[name] for name in task["depends_on"]])
        ends[task["id"]] = None if start is None or seconds is None else start + seconds
        task |= _resources(demand) | {"unit_seconds": demand.unit_seconds, "seconds": seconds}
        task["hosts"] = by_host(explainer.explain(demand).hosts)
    return answer | {"priority": planned.run.priority, "seconds": _latest(list(ends.values()))}


def _notes_on_conditions(planned: CheckedSubmission, skipped: set[str]) -> Iterator[notes.Note]:
    for spec in planned.workflow.tasks:
        if spec.id in skipped:
            message = f"{spec.id} will be skipped, by its `when` or that of a task that it needs"
        elif decisions.read_by_when(spec):
            message = f"{spec.id} is counted here, but runs only if {spec.when}"
        else:
            continue
        yield notes.Note("when", message, planned.run.file, spec.line)


def _reuse(forecast: Forecast | None) -> dict[str, Any]:
    if not forecast:
        return {"reused": 0, "not_reused": []}
    is_unknown = forecast.places is None and forecast.earlier
    return {
        "reused": None if is_unknown else len(forecast.taken),
        "not_reused": [{"reason": reason, "units": units} for reason, units in forecast.not_taken.items()],
    }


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
    leases = Lease.objects.filter(state=Lease.OPEN, task__in=[demand.task for demand in demands])
    under_way = set(leases.values_list("task", flat=True))
    described = []
    for demand in demands:
        claimant = demand.claimant
        is_agent = claimant.identity != claimant.person
        discount = EXTRA_UNIT_DISCOUNT if demand.task in under_way else 0
        described.append(
            {
                "run": claimant.run,
                "name": names.get(claimant.run, ""),
                "task": demand.spec.id,
                "owner": claimant.person,
                "agent": claimant.identity if is_agent else None,
                "priority": claimant.priority,
                "next_priority": claimant.priority - discount,
                "queued": demand.queued,
            }
        )
    return described
