"""Turns the places that a task was given into leases, each with the order that its host will get."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django.conf import settings

from runs import result_cache, working_trees
from runs.core.placement import same_host
from runs.core.placement.types import Demand, Place
from runs.core.states import ACTIVE, QUEUED
from runs.core.sweeps import points
from runs.messaging import broker
from runs.models import Identity, Lease, Run, Task, Unit, prepared
from runs.models.fields import to_json
from runs.results import inputs
from runs.transitions import leases
from runs.transitions.change import Change
from workers.protocol import orders
from workers.protocol.dependencies import Dependencies
from workers.protocol.files import Entry, tree_id

# Tasks are leased together until one commit has this many of them, or of their units.
TASKS_A_COMMIT = 60
UNITS_A_COMMIT = 2000


OwnInputs = dict[int, dict[str, list[Entry]]]  # by a unit's index, and then by the input's name


class Listed(NamedTuple):
    """A task's inputs."""

    trees: dict[str, str]  # that all of its units share
    groups: OwnInputs  # with `by`, of its next units
    ready_at: datetime | None = None  # the task's, when they were listed


class Turn(NamedTuple):
    """A place, as one task has it."""

    place: Place
    slot: str = ""  # names the place, if other tasks share it
    follows: bool = False


class _QueuedUnit(NamedTuple):
    """Its fields are columns of `Unit`."""

    id: int
    index: int  # type: ignore[assignment]
    replicate: int
    point: dict[str, Any]
    next_attempt: int
    checkpoint: Any


_next_units = prepared.Prepared(
    lambda task: Unit.objects.filter(task=task, state=QUEUED, lease=None).values_list(*_QueuedUnit._fields),
    int,
)


def by_task(places: list[Place]) -> dict[int, list[Turn]]:
    turns = defaultdict(list)
    for place in places:
        slot = secrets.token_hex(12) if place.followers else ""
        turns[place.task].append(Turn(place, slot))
        for task_id in place.followers:
            turns[task_id].append(Turn(place, slot, follows=True))
    return turns


def commits(turns: dict[int, list[Turn]]) -> Iterator[list[int]]:
    """The tasks, in groups that are each small enough for one transaction."""
    group = []
    units = 0
    for task_id, own in turns.items():
        group.append(task_id)
        units += sum(turn.place.count for turn in own)
        if len(group) == TASKS_A_COMMIT or units >= UNITS_A_COMMIT:
            yield group
            group = []
            units = 0
    if group:
        yield group


def list_inputs(demand: Demand, turns: list[Turn]) -> Listed:
    """Call this outside the transaction, as listing a sweep's outputs takes a while."""
    if not (demand.spec.inputs or demand.spec.previous):
        return Listed({}, {})
    task = prepared.get(Task, demand.task)
    run = prepared.get(Run, demand.claimant.run)
    assert task and run
    trees = inputs.resolve(run, task) if task.input_trees is None else task.input_trees
    groups = {}
    if task.spec.gathers:
        groups = inputs.own_inputs(task, [unit.index for unit in _units_for(task, turns)])
    return Listed(trees, groups, task.ready_at)


def _units_for(task: Task, turns: list[Turn]) -> list[_QueuedUnit]:
    wanted = sum(turn.place.count for turn in turns)
    return [_QueuedUnit._make(row) for row in _next_units(task.id, limit=wanted)]


def lease_places(change: Change, task_id: int, turns: list[Turn], listed: Listed) -> list[Lease]:
    """The task may have changed since the places were chosen, so there may be fewer leases than places."""
    task = change.task(task_id)
    if task.halted or task.state not in ACTIVE or not task.ready_at:
        return []
    if listed.ready_at not in (None, task.ready_at):  # it was retried, and its inputs may differ
        return []
    if task.input_trees is None:
        task.input_trees = listed.trees
    run = change.run(task.run_id)
    queued = _units_for(task, turns)
    own_inputs = listed.groups
    if any(unit.index not in own_inputs for unit in queued):
        own_inputs = inputs.own_inputs(task, [unit.index for unit in queued])
    provenance = _provenance(run, task, change.identity)
    made = []
    for turn in turns:
        place = turn.place
        if task.bind and not task.bound_host_id:
            bind(change, task, place.host)
        if queued and task.bound_host_id in (None, place.host):
            made.append(_lease(change, run, task, turn, queued[: place.count], provenance, own_inputs))
            if not turn.follows:  # which may be given back, and must then not have lost its place in line
                task.served_at = change.now
            queued = queued[place.count :]
    return made


def bind(change: Change, task: Task, host_id: int) -> None:
    """Tasks that are linked by outputs kept on a host all go to that host."""
    tasks = {other.name: other for other in change.tasks_of(change.run(task.run_id))}
    together = {task.name}
    for group in same_host.groups([other.spec for other in tasks.values()]):
        if task.name in group:
            together = group
    for name in together:
        tasks[name].bound_host_id = host_id


def _provenance(run: Run, task: Task, identity: Callable[[int], Identity]) -> dict[str, Any]:
    """The run's part of what each unit finds in its provenance file."""
    return {
        "run": run.id,
        "name": run.name,
        "group": run.group,
        "owner": identity(run.owner_id).name,
        "agent": identity(run.agent_id).name if run.agent_id else None,
        "submitted_at": run.submitted_at.isoformat(),
        "params": task.params_in(run),
        "sources": [_without_left_out(source) for source in run.sources],
    }


def _without_left_out(source: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in source.items() if key != "left_out"}


def _lease(
    change: Change,
    run: Run,
    task: Task,
    turn: Turn,
    units: list[_QueuedUnit],
    provenance: dict[str, Any],
    own_inputs: OwnInputs,
) -> Lease:
    place = turn.place
    unit_orders = _unit_orders(run, task, units, own_inputs)
    cache_keys = [""] * len(units)
    cached = task.spec.cache
    if cached and working_trees.has_old_worker(place.host):
        # A result that may not be the working tree's must never be reused.
        cached = not working_trees.old_worker_warning(run, task)
    if cached:
        cache_keys = result_cache.keys(run, task, place.grant, unit_orders)
    dependencies = {}
    if cached and run.use_cache and not (task.plan and task.plan.anew):
        offers = result_cache.offers(run, task, place.host, cache_keys)
        dependencies = offers.dependencies
        unit_orders = [
            unit_order.model_copy(
                update={
                    "results": offers.results.get(key, []),
                    "kept": offers.kept.get(key, {}),
                    "on_host": offers.on_host.get(key, {}),
                }
            )
            for unit_order, key in zip(unit_orders, cache_keys, strict=True)
        ]
    order = _order(run, task, place.grant, task.input_trees, provenance, unit_orders, dependencies)
    tags = list(task.spec.requires.tags)
    order = order.model_copy(update={"tags": tags, "priority": place.priority, "slot": turn.slot})
    lease = Lease(
        id=order.id,
        host_id=place.host,
        run_id=run.id,
        task_id=task.id,
        leased_at=change.now,
        grant_json=place.grant.model_dump_json(),
        order=broker.encode(order),
        pending=len(units),
        slot=turn.slot,
    )
    attempts = [
        _new_attempt(unit, unit_order, key)
        for unit, unit_order, key in zip(units, unit_orders, cache_keys, strict=True)
    ]
    leases.grant(change, task, lease, attempts)
    return lease


def order_of_one(
    run: Run, task: Task, unit: Unit, attempt: int, grant: orders.Grant, trees: dict[str, str]
) -> orders.Lease:
    """What a host would be told to run this unit alone. Nothing is leased."""
    queued = _QueuedUnit._make(getattr(unit, column) for column in _QueuedUnit._fields)
    own_inputs = inputs.own_inputs(task, [unit.index])
    unit_orders = _unit_orders(run, task, [queued._replace(next_attempt=attempt)], own_inputs)
    provenance = _provenance(run, task, lambda key: Identity.objects.get(id=key))
    return _order(run, task, grant, trees, provenance, unit_orders, {})


def _order(
    run: Run,
    task: Task,
    grant: orders.Grant,
    trees: dict[str, str],
    provenance: dict[str, Any],
    unit_orders: list[orders.UnitOrder],
    dependencies: dict[str, Dependencies],
) -> orders.Lease:
    return orders.Lease(
        id=secrets.token_hex(12),
        run=run.id,
        task=task.name,
        work=task.spec.work.model_copy(update={"restartable": task.spec.restartable}),
        grant=grant,
        params=task.params_in(run),
        sources={source["name"]: source["snapshot"] for source in run.sources},
        working_trees=working_trees.of(run),
        directory=run.directory,
        inputs=trees,
        provenance=provenance,
        limits=orders.Limits(log=settings.MAX_LOG, summary=settings.MAX_SUMMARY, upload=settings.MAX_UPLOAD),
        cached=task.spec.cache,
        dependencies=dependencies,
        units=unit_orders,
    )


def _unit_orders(
    run: Run, task: Task, units: list[_QueuedUnit], own_inputs: OwnInputs
) -> list[orders.UnitOrder]:
    seed = run.seed_for(task.spec)
    return [
        orders.UnitOrder(
            index=unit.index,
            replicate=unit.replicate,
            attempt=unit.next_attempt,
            seed=points.unit_seed(seed, task.name, unit.point, unit.replicate),
            point=task.spec.varying(unit.point),
            inputs=own_inputs.get(unit.index, {}),
            checkpoint=unit.checkpoint or [],
        )
        for unit in units
    ]


def _new_attempt(unit: _QueuedUnit, order: orders.UnitOrder, cache_key: str) -> leases.NewAttempt:
    own_trees = {name: tree_id(files) for name, files in order.inputs.items()}
    return leases.NewAttempt(
        unit_id=unit.id,
        index=unit.index,
        number=unit.next_attempt,
        cache_key=cache_key,
        inputs=to_json(own_trees or None),
    )
