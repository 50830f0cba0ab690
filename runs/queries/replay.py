"""All that a client needs to lay out one unit on its own machine, and what the server can't give it."""

from typing import Any

from runs.core.states import QUEUED, SKIPPED, WAITING
from runs.errors import Conflict
from runs.models import Attempt, Run, Task, Unit
from runs.results import inputs
from runs.scheduling import leasing
from runs.store import blobs, trees
from workers.protocol.files import Entry
from workers.protocol.orders import Grant


def document(run: Run, task: Task, unit: Unit, attempt: Attempt | None) -> dict[str, Any]:
    _require_replayable(task, unit, attempt)
    shared = task.input_trees if task.input_trees is not None else inputs.resolve(run, task)
    grant = attempt.lease.grant if attempt else _asked_for(task)
    number = attempt.number if attempt else unit.next_attempt
    order = leasing.order_of_one(run, task, unit, number, grant, shared)
    files = {name: list(trees.entries(tree)) for name, tree in shared.items()} | order.units[0].inputs
    return {
        "order": order.model_dump(),
        "inputs": {name: _marked(run, task, name, entries) for name, entries in files.items()},
        "attempt": _ending(attempt) if attempt else None,
    }


def _require_replayable(task: Task, unit: Unit, attempt: Attempt | None) -> None:
    if origin := task.spec.from_run:
        raise Conflict(
            f"{task.name} runs nothing: it stands for {origin.task} of run {origin.run}. Replay that one."
        )
    was_ready = unit.state == QUEUED or (attempt is not None and unit.state not in (WAITING, SKIPPED))
    if task.spec.inputs and not was_ready:
        raise Conflict(
            f"Unit {unit.index} of {task.name} is {unit.state}, and has not been given its inputs."
        )


def _asked_for(task: Task) -> Grant:
    """For a unit that no host has had."""
    asked = task.spec.resources
    return Grant(cpus=asked.cpus, gpus=[str(number) for number in range(asked.gpus)], nodes=asked.nodes)


def _marked(run: Run, task: Task, name: str, entries: list[Entry]) -> list[Any]:
    """Files that never left their host say so, as they do in a list of outputs."""
    if name in task.spec.previous:
        return entries
    maker = inputs.task_named(run.id, task.spec.inputs[name].task)
    if not maker or maker.spec.work.keep != "host":
        return entries
    kept = {"kept_on": maker.bound_host.name if maker.bound_host else "its host"}
    return [
        entry if "link" in entry or blobs.is_stored(entry["sha256"]) else entry | kept for entry in entries
    ]


def _ending(attempt: Attempt) -> dict[str, Any]:
    host = attempt.lease.host
    return {
        "host": host.name,
        "on_cluster": attempt.lease.job is not None,
        "outcome": attempt.outcome or None,
        "exit_code": attempt.exit_code,
        "message": attempt.message,
        "cached_from": attempt.cached_from,
    }
