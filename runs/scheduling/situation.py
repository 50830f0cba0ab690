"""Reads the queue and the fleet from the database, as placement wants to see them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any, NamedTuple

from django.db.models import QuerySet

from runs.core.placement import estimates
from runs.core.placement.types import Claimant, Demand, Held, HostView, Quota
from runs.core.spec import TaskSpec
from runs.core.states import FINAL, QUEUED, RUNNING, WAITING
from runs.core.workflow import unit_resources
from runs.models import Host, Identity, Lease, Run, Task, Unit, prepared
from runs.models.host import read_capabilities
from runs.models.lease import read_grant
from runs.models.task import read_spec

LOOK_AHEAD = 200  # units of an uneven task that are read to find how many ask for the same


class TaskRow(NamedTuple):
    id: int
    spec_json: str
    queued: int
    running: int
    leased: int
    halted: bool
    uneven: bool
    bind: bool
    bound_host: int | None
    measured: int
    measured_seconds: float
    ready_at: datetime
    served_at: datetime | None
    run: int
    run__priority: int
    run__owner: int
    run__agent: int | None
    run__reserve: int | None
    history__peaks: list[int]
    history__seconds: list[float]


class LeaseRow(NamedTuple):
    id: str
    host: int
    task: int
    grant_json: str
    pending: int
    leased_at: datetime
    confirmed_at: float | None
    running_since: datetime | None
    checkpointed_at: datetime | None
    stop: str
    drop: list[int]
    keep: int | None


def _with_leased(tasks: QuerySet) -> QuerySet:
    """Those, and the tasks that hold a share of some host."""
    leased = Lease.objects.filter(state=Lease.OPEN).values("task")
    wanted = Task.objects.filter(id__in=tasks.order_by().values("id").union(leased))
    # The state is negated so that the query goes by id, and not through the whole queue.
    return wanted.exclude(state__in=(WAITING, *FINAL)).order_by().values_list(*TaskRow._fields)


_one_runs_tasks = prepared.Prepared(lambda run: _with_leased(Task.objects.filter(run=run)), int)
_all_tasks = prepared.Repeated(
    lambda: Task.objects.filter(state__in=(QUEUED, RUNNING)).order_by().values_list(*TaskRow._fields)
)
_leases = prepared.Prepared(lambda: Lease.objects.filter(state=Lease.OPEN).values_list(*LeaseRow._fields))
_hosts = prepared.Prepared(
    lambda: (
        Host.objects.filter(removed=False)
        .exclude(instance="")
        .values_list("id", "name", "capabilities_json", "online", "draining", "trouble", "reserved_by")
    )
)
_identities = prepared.Prepared(
    lambda: Identity.objects.order_by().values_list("id", "name", "max_cpus", "max_gpus")
)


def open_leases() -> list[LeaseRow]:
    return [LeaseRow(*row) for row in _leases()]


def host_views(held: Mapping[int, list[Held]] | None = None) -> list[HostView]:
    held = held or {}
    return [
        HostView(key, name, read_capabilities(text), online, draining, trouble, run, tuple(held.get(key, ())))
        for key, name, text, online, draining, trouble, run in _hosts()
    ]


def quotas_of(*identities: tuple[str, int | None, int | None]) -> tuple[Quota, ...]:
    return tuple(Quota(*identity) for identity in dict.fromkeys(identities) if identity[1:] != (None, None))


class Situation:
    """The fleet now, with the whole queue or only the part that belongs to `runs`."""

    def __init__(
        self,
        runs: Collection[int] | None = None,
        *,
        served: Mapping[str, float] | None = None,
        specs: Mapping[str, TaskSpec] | None = None,
    ) -> None:
        self.leases = open_leases()
        found: Iterable[Any]
        if runs is None:
            found = _all_tasks()
        elif len(runs) == 1:
            found = _one_runs_tasks(*runs)
        else:
            found = _with_leased(Task.objects.filter(run__in=runs))
        self.specs: dict[str, TaskSpec] = {}
        self._known_specs, self._served = specs or {}, served or {}
        tasks = list(map(TaskRow._make, found))
        self._identities = {key: (name, *caps) for key, name, *caps in _identities()} if tasks else {}
        self._claimants: dict[int, Claimant] = {}
        self.demands = {task.id: self._demand(task) for task in tasks}
        self.uneven = [task.id for task in tasks if task.uneven and self.demands[task.id].queued]
        held = defaultdict(list)
        for lease in self.leases:
            held[lease.host].append(self._held(lease))
        self.hosts = host_views(held)

    @property
    def queue(self) -> list[Demand]:
        return list(self.demands.values())

    def _demand(self, task: TaskRow) -> Demand:
        if not (spec := self.specs.get(task.spec_json)):
            spec = self.specs[task.spec_json] = self._known_specs.get(task.spec_json) or read_spec(
                task.spec_json
            )
        measured = task.measured_seconds / task.measured if task.measured else None
        return Demand(
            task=task.id,
            claimant=self._claimant(task),
            spec=spec,
            resources=spec.resources,
            queued=0 if task.halted else task.queued + task.running - task.leased,
            ready_at=task.ready_at.timestamp(),
            served_at=_epoch(task.served_at),
            learned_memory=estimates.learned_memory(task.history__peaks),
            unit_seconds=estimates.typical_seconds(task.history__seconds) if measured is None else measured,
            measured=task.measured,
            bound_host=task.bound_host,
            bind=task.bind,
            reserve=task.run__reserve,
        )

    def _claimant(self, task: TaskRow) -> Claimant:
        if task.run not in self._claimants:
            person = self._identities[task.run__owner]
            submitter = self._identities[task.run__agent or task.run__owner]
            quotas, served = quotas_of(submitter, person), self._served.get(person[0])
            self._claimants[task.run] = Claimant(
                task.run, task.run__priority, submitter[0], person[0], quotas, served
            )
        return self._claimants[task.run]

    def _held(self, lease: LeaseRow) -> Held:
        # A lease can outlive its task for a moment: it holds its share until the host closes it.
        demand = self.demands.get(lease.task)
        return Held(
            id=lease.id,
            task=lease.task,
            claimant=demand.claimant if demand else Claimant(0, 0, "", ""),
            spec=demand.spec if demand else TaskSpec.model_validate({"id": "", "work": {}}),
            grant=read_grant(lease.grant_json),
            leased_at=lease.leased_at.timestamp(),
            started_at=_epoch(lease.running_since),
            checkpointed_at=_epoch(lease.checkpointed_at),
            unstarted=max(0, lease.pending - 1),
            unit_seconds=demand.unit_seconds if demand else None,
            stopping=bool(lease.stop) or not demand or not lease.pending,
            recalling=lease.keep is not None,
        )


def for_next_units(demand: Demand) -> Demand:
    """An uneven task's demand, narrowed to its next units that ask for the same. May raise Invalid."""
    params = Run.objects.values_list("params", flat=True).get(id=demand.claimant.run)
    units = Unit.objects.filter(task=demand.task, state=QUEUED, lease=None).values_list("point", "memory")
    asked = ((unit_resources(demand.spec, params | point), memory) for point, memory in units[:LOOK_AHEAD])
    if not (first := next(asked, None)):
        return replace(demand, queued=0)
    resources, raised = first
    queued = 1 + sum(1 for _ in takewhile(first.__eq__, asked))
    if raised and resources.memory:
        resources = resources.model_copy(update={"memory": raised})
    return replace(demand, resources=resources, queued=queued, learned_memory=raised or demand.learned_memory)


def _epoch(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
