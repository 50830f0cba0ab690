"""Reads the queue and the fleet from the database, as placement wants to see them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import QuerySet

from runs.core.placement import estimates
from runs.core.placement.types import Claimant, Demand, Held, HostView, Pool, Quota
from runs.core.spec import Resources, TaskSpec
from runs.core.states import FINAL, QUEUED, RUNNING, WAITING
from runs.core.workflow import unit_resources
from runs.models import Host, Identity, Lease, Run, Task, Unit, prepared
from runs.models.host import read_capabilities
from runs.models.lease import read_grant
from runs.models.task import read_spec
from runs.scheduling import licences

LOOK_AHEAD = 200  # units of an uneven task that are read to find how many ask for the same

_UNREAD_TASK = Demand(
    task=0,
    claimant=Claimant(run=-1, priority=0, identity="", person=""),  # 0 is a run that is being planned
    spec=TaskSpec.model_validate({"id": "", "work": {}}),
    resources=Resources(),
    queued=0,
    ready_at=0,
)


class ActiveTask(NamedTuple):
    """Its fields are columns of `Task`."""

    id: int
    state: str
    spec_json: str
    queued: int
    running: int
    leased: int
    halted: bool
    errand: str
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
    history: str
    history__peaks: list[int]
    history__seconds: list[float]

    @property
    def unleased(self) -> int:
        """Its units that wait for a lease."""
        return 0 if self.halted or self.errand else self.queued + self.running - self.leased


class OpenLease(NamedTuple):
    """Its fields are columns of `Lease`."""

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
    slot: str


class Kept(NamedTuple):
    """What the scheduler knows already, so that it needn't read the queue."""

    leases: list[OpenLease]
    tasks: list[ActiveTask]  # those that hold the leases
    learned: Mapping[str, tuple[int | None, float | None]]  # memory and seconds, by kind of task
    is_empty: bool
    names_licences: bool
    streaks: Mapping[int, int]  # by person


class NextUnits(NamedTuple):
    """Those of an uneven task that ask for the same."""

    resources: Resources
    count: int  # type: ignore[assignment]
    raised_memory: int | None


class _Caps(NamedTuple):
    name: str
    max_cpus: int | None
    max_gpus: int | None


def _active(tasks: QuerySet) -> QuerySet:
    # The state is negated so that the query goes by run or by id, and not through the whole queue.
    return tasks.exclude(state__in=(WAITING, *FINAL)).order_by().values_list(*ActiveTask._fields)


_leasing_tasks = prepared.Prepared(
    lambda: _active(Task.objects.filter(id__in=Lease.objects.filter(state=Lease.OPEN).values("task")))
)
_one_runs_tasks = prepared.Prepared(lambda run: _active(Task.objects.filter(run=run)), int)
_all_tasks = prepared.Repeated(
    lambda: Task.objects.filter(state__in=(QUEUED, RUNNING)).order_by().values_list(*ActiveTask._fields)
)
_leases = prepared.Prepared(lambda: Lease.objects.filter(state=Lease.OPEN).values_list(*OpenLease._fields))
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


def open_leases() -> list[OpenLease]:
    return [OpenLease(*row) for row in _leases()]


def host_views(held: Mapping[int, list[Held]] | None = None) -> list[HostView]:
    held = held or {}
    return [
        HostView(
            id=host_id,
            name=name,
            capabilities=read_capabilities(capabilities_json),
            online=online,
            draining=draining,
            trouble=trouble,
            reserved_by=reserved_by,
            leases=tuple(held.get(host_id, ())),
        )
        for host_id, name, capabilities_json, online, draining, trouble, reserved_by in _hosts()
    ]


def quotas_of(*identities: tuple[str, int | None, int | None]) -> tuple[Quota, ...]:
    """Of those that have one. Each identity is its name, its most CPUs and its most GPUs."""
    quotas = []
    for name, max_cpus, max_gpus in dict.fromkeys(identities):
        if max_cpus is not None or max_gpus is not None:
            quotas.append(Quota(name, max_cpus, max_gpus))
    return tuple(quotas)


def active_tasks(runs: Collection[int] | None) -> list[ActiveTask]:
    rows: Iterable[Any]
    if runs is None:
        rows = _all_tasks()
    elif len(runs) == 1:
        rows = _one_runs_tasks(*runs)
    else:
        rows = _active(Task.objects.filter(run__in=runs))
    return list(map(ActiveTask._make, rows))


class Situation:
    """The fleet now, with the whole queue or only the part that belongs to `runs`.

    With `runs`, others' leases take up their room, but whose they are is read only if a quota depends on it.
    Such hosts can tell what fits, and are not for a pass of placement.
    """

    def __init__(
        self,
        runs: Collection[int] | None = None,
        *,
        served: Mapping[int, float] | None = None,
        specs: Mapping[str, TaskSpec] | None = None,
        kept: Kept | None = None,
    ) -> None:
        """`served` is when each person last got a lease. `specs` are the last pass's, to save parsing."""
        self.leases = kept.leases if kept else open_leases()
        tasks = kept.tasks if kept else active_tasks(runs)
        self._kept = kept
        self.specs: dict[str, TaskSpec] = {}
        self._known_specs = specs or {}
        self._served = served or {}
        self._identities: dict[int, _Caps] = {}
        if tasks or (kept and not kept.is_empty):
            self._identities = {key: _Caps(*columns) for key, *columns in _identities()}
        if runs is not None and any(map(self._has_quota, tasks)):
            others = map(ActiveTask._make, _leasing_tasks())
            tasks += [task for task in others if task.run not in runs]
        self._claimants: dict[int, Claimant] = {}
        self.pools: dict[str, Pool] = {}
        if (kept and kept.names_licences) or any(self._spec(task.spec_json).names_licences for task in tasks):
            self.pools = licences.pools()
        self.demands = {task.id: self.demand_of(task, *self._learned(task)) for task in tasks}
        held = defaultdict(list)
        for lease in holders(self.leases):
            held[lease.host].append(self._held(lease))
        self.hosts = host_views(held)

    @property
    def queue(self) -> list[Demand]:
        return list(self.demands.values())

    def _has_quota(self, task: ActiveTask) -> bool:
        submitters = filter(None, (task.run__owner, task.run__agent))
        return bool(quotas_of(*(self._identities[key] for key in submitters)))

    def _spec(self, spec_json: str) -> TaskSpec:
        if spec_json not in self.specs:
            self.specs[spec_json] = self._known_specs.get(spec_json) or read_spec(spec_json)
        return self.specs[spec_json]

    def _learned(self, task: ActiveTask) -> tuple[int | None, float | None]:
        """The memory and the seconds that such units have needed."""
        if self._kept:
            return self._kept.learned[task.history]
        return estimates.learned_memory(task.history__peaks), estimates.typical_seconds(task.history__seconds)

    def demand_of(self, task: ActiveTask, learned_memory: int | None, unit_seconds: float | None) -> Demand:
        spec = self._spec(task.spec_json)
        if task.measured:
            unit_seconds = task.measured_seconds / task.measured
        return Demand(
            task=task.id,
            claimant=self._claimant(task),
            spec=spec,
            resources=spec.resources,
            queued=task.unleased,
            ready_at=task.ready_at.timestamp(),
            served_at=_epoch(task.served_at),
            learned_memory=learned_memory,
            unit_seconds=unit_seconds,
            measured=task.measured,
            bound_host=task.bound_host,
            bind=task.bind,
            reserve=task.run__reserve,
            pools=self.pools,
        )

    def _claimant(self, task: ActiveTask) -> Claimant:
        if task.run not in self._claimants:
            person = self._identities[task.run__owner]
            submitter = self._identities[task.run__agent or task.run__owner]
            self._claimants[task.run] = Claimant(
                run=task.run,
                priority=task.run__priority,
                identity=submitter.name,
                person=person.name,
                quotas=quotas_of(submitter, person),
                served_at=self._served.get(task.run__owner),
                short_streak=self._kept.streaks.get(task.run__owner, 0) if self._kept else 0,
            )
        return self._claimants[task.run]

    def _held(self, lease: OpenLease) -> Held:
        # A lease can outlive its task for a moment: it holds its share until the host closes it.
        demand = self.demands.get(lease.task, _UNREAD_TASK)
        return Held(
            id=lease.id,
            task=lease.task,
            claimant=demand.claimant,
            spec=demand.spec,
            grant=read_grant(lease.grant_json),
            leased_at=lease.leased_at.timestamp(),
            started_at=_epoch(lease.running_since),
            checkpointed_at=_epoch(lease.checkpointed_at),
            unstarted=max(0, lease.pending - 1),
            unit_seconds=demand.unit_seconds,
            stopping=bool(lease.stop) or demand is _UNREAD_TASK or not lease.pending,
            recalling=lease.keep is not None,
        )


def holders(leases: list[OpenLease]) -> list[OpenLease]:
    """Leases that take turns in a slot hold one share of the host. The one whose turn it is stands for it."""
    by_slot: defaultdict[str, list[OpenLease]] = defaultdict(list)
    for lease in leases:
        by_slot[lease.slot or lease.id].append(lease)
    return [min(sharers, key=_turn) for sharers in by_slot.values()]


def _turn(lease: OpenLease) -> tuple[bool, bool, int]:
    return not lease.running_since, bool(lease.stop) or not lease.pending, lease.task


def for_next_units(demand: Demand) -> Demand:
    """An uneven task's demand, narrowed to its next units that ask for the same. May raise Invalid."""
    units = next_units(demand)
    learned_memory = units.raised_memory or demand.learned_memory
    return replace(demand, resources=units.resources, queued=units.count, learned_memory=learned_memory)


def next_units(demand: Demand) -> NextUnits:
    params = Run.objects.values_list("params", flat=True).get(id=demand.claimant.run)
    units = Unit.objects.filter(task=demand.task, state=QUEUED, lease=None).values_list("point", "memory")
    spec = demand.spec
    asked = (
        (unit_resources(spec, params | spec.known_at(point)), memory) for point, memory in units[:LOOK_AHEAD]
    )
    first = next(asked, None)
    if first is None:
        return NextUnits(demand.resources, 0, None)
    queued = 1
    for other in asked:
        if other != first:
            break
        queued += 1
    # A unit that ran out of memory is tried again with more.
    resources, raised_memory = first
    if raised_memory and resources.memory:
        resources = resources.model_copy(update={"memory": raised_memory})
    return NextUnits(resources, queued, raised_memory)


def _epoch(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None
