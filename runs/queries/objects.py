"""Runs, units and hosts as the API's objects. Each list takes a fixed number of queries."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from runs.models import Attempt, Event, Host, Lease, Run, Task, Unit, prepared
from runs.queries import why_waiting
from runs.results import failures
from runs.reuse import lineage

Object = dict[str, Any]

_tasks = prepared.Fetch(Task, lambda tasks, run: tasks.filter(run=run), int)


def tasks_of(run: Run) -> list[Task]:
    return _tasks(run.id)


def runs(listed: Sequence[Run], base_url: str) -> list[Object]:
    tasks = tasks_of(listed[0]) if len(listed) == 1 else list(Task.objects.filter(run__in=listed))
    outlooks = why_waiting.outlooks(tasks)
    by_run = defaultdict(list)
    for task in tasks:
        by_run[task.run_id].append(task)
    lineages = lineage.of([run.id for run in listed])
    return [_run(run, by_run[run.id], outlooks, base_url) | vars(lineages[run.id]) for run in listed]


def _run(run: Run, tasks: list[Task], outlooks: dict[int, why_waiting.Outlook], base_url: str) -> Object:
    return {
        "id": run.id,
        "url": base_url + run.get_absolute_url(),
        "name": run.name,
        "state": run.state,
        "message": run.message,
        "group": run.group or None,
        "project": run.project and run.project.name,
        "owner": run.owner.name,
        "agent": run.agent and run.agent.name,
        "priority": run.priority,
        "params": run.params,
        "sources": run.sources,
        "directory": run.directory,
        "notes": run.submission_notes,
        "tasks": [_task(task, outlooks.get(task.id) or why_waiting.Outlook()) for task in tasks],
        "note": run.note,
        "tags": run.tags,
        "starred": run.starred,
        "alias": run.alias or None,
        "rerun_of": run.rerun_of,
        "bisection": run.bisection,
        "round": run.round,
        "loop": run.loop,
        "submitted_at": run.submitted_at,
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "eta_seconds": why_waiting.run_eta(tasks, outlooks),
    }


def _task(task: Task, outlook: why_waiting.Outlook) -> Object:
    return {
        "id": task.name,
        "state": task.state,
        "message": task.message,
        "warning": task.warning,
        "swept": task.swept,
        "depends_on": task.depends_on,
        "total": task.total,
        "counts": {state: count for state, count in task.counts.items() if count},
        "reused_from": task.reused_from,
        "not_reused": task.not_reused_for,
        "from_run": task.spec.from_run and task.spec.from_run.model_dump(include={"run", "task"}),
        "summary": task.summary,
        "stats": task.stats,
        "waiting_for": outlook.waiting_for,
        "eta_seconds": outlook.eta_seconds,
        "started_at": task.started_at,
        "ended_at": task.ended_at,
    }


def why(run: Run) -> Object:
    tasks = tasks_of(run)
    outlooks = defaultdict(why_waiting.Outlook, why_waiting.outlooks(tasks, whole_queue=True))
    return {
        "run": run.id,
        "state": run.state,
        "message": run.message,
        "tasks": [
            {
                "id": task.name,
                "state": task.state,
                "message": task.message,
                "waiting_for": outlooks[task.id].waiting_for,
                "hosts": why_waiting.by_host(outlooks[task.id].hosts),
            }
            for task in tasks
        ],
        "failures": [
            {
                "task": failure.task.name,
                "count": failure.count,
                "index": failure.attempt.index,
                "params": failure.params,
                "outcome": failure.attempt.outcome,
                "exit_code": failure.attempt.exit_code,
                "message": failure.cause,
                "log_tail": failure.log_tail,
            }
            for failure in failures.grouped(run, tasks)[:20]
        ],
    }


def units(run: Run, task: Task, listed: Sequence[Unit], *, detailed: bool = False) -> list[Object]:
    found = Attempt.objects.filter(unit__in=[unit.id for unit in listed]).defer("outputs")
    leases = Lease.objects.filter(id__in=found.values("lease")).select_related("host").defer("order")
    by_id = {lease.id: lease for lease in (leases.select_related("platform") if detailed else leases)}
    attempts = defaultdict(list)
    for attempt in found.select_related("platform") if detailed else found:
        lease = by_id.get(attempt.lease_id)
        # A job in a cluster's queue is worth showing before it starts.
        if lease and (attempt.started_at or attempt.outcome or lease.job):
            extra = _provenance(task, attempt, lease) if detailed else {}
            attempts[attempt.unit_id].append(_attempt(attempt, lease) | extra)
    return [
        {
            "index": unit.index,
            "replicate": unit.replicate,
            "params": task.params_in(run) | task.spec.varying(unit.point),
            "point": unit.point,
            "derived": task.spec.derived(unit.point),
            "state": unit.state,
            "stop_reason": unit.stop_reason,
            "summary": unit.summary,
            "attempt": unit.attempt,
            "attempts": attempts[unit.id],
        }
        for unit in listed
    ]


def _attempt(attempt: Attempt, lease: Lease) -> Object:
    return {
        "number": attempt.number,
        "host": lease.host.name,
        "outcome": attempt.outcome or None,
        "exit_code": attempt.exit_code,
        "message": attempt.message,
        "warnings": attempt.warnings or [],
        "started_at": attempt.started_at,
        "ended_at": attempt.ended_at,
        "peak_memory": attempt.peak_memory,
        "cpu_seconds": attempt.cpu_seconds,
        "log_size": attempt.log_size,
        "folder": attempt.folder,
        "job": lease.job,
        "cached_from": attempt.cached_from,
    }


def _provenance(task: Task, attempt: Attempt, lease: Lease) -> Object:
    platform = attempt.platform or lease.platform
    maker = lineage.making_task(task, attempt) or task
    return {
        "environment": platform.facts if platform else {},
        "inputs": (maker.input_trees or {}) | (attempt.inputs or {}),
        "resources": lease.grant.model_dump(),
    }


def hosts(listed: Sequence[Host]) -> list[Object]:
    held = defaultdict(list)
    leases = (
        Lease.objects.filter(state=Lease.OPEN, host__in=listed).select_related("task").order_by("leased_at")
    )
    slots = set()
    for lease in leases.only("host", "run", "grant_json", "job", "slot", "task__name"):
        if lease.slot in slots:  # it takes turns with one that is listed
            continue
        slots.add(lease.slot or lease.id)
        share = {"cpus": lease.grant.cpus, "memory": lease.grant.memory, "gpus": lease.grant.gpus}
        held[lease.host_id].append({"run": lease.run_id, "task": lease.task.name, **share, "job": lease.job})
    return [
        {
            "name": host.name,
            "state": host.state,
            "trouble": host.trouble,
            "draining": host.draining,
            "reserved_by": host.reserved_by_id,
            "last_contact": host.last_contact,
            "load": host.load,
            "memory_used": host.memory_used,
            "capabilities": host.capabilities.model_dump(),
            "in_use": {
                "cpus": sum(lease["cpus"] for lease in held[host.id]),
                "memory": sum(lease["memory"] for lease in held[host.id]),
                "gpus": len({gpu for lease in held[host.id] for gpu in lease["gpus"]}),
            },
            "leases": held[host.id],
        }
        for host in listed
    ]


def event(row: Event) -> Object:
    names = {name: getattr(row, name) or None for name in ("actor", "run", "task", "host")}
    return {"id": row.id, "at": row.at, "kind": row.kind, **names, "message": row.message}
