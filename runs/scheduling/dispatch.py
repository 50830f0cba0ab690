"""One pass of the scheduler: read the situation, decide, record the decisions, and send the orders."""

import logging
import secrets
import time
from collections import defaultdict
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError

from runs import result_cache
from runs.core.placement import decide, explain, same_host
from runs.core.placement.types import Decisions, Demand, Place
from runs.core.problems import Invalid
from runs.core.spec import TaskSpec
from runs.core.states import ACTIVE, QUEUED, WAITING
from runs.core.sweeps import points
from runs.errors import NotFound
from runs.messaging import broker, notices
from runs.models import Fleet, Host, Identity, Lease, Run, Task, Unit, prepared
from runs.models.fields import to_json
from runs.results import inputs
from runs.scheduling.situation import LeaseRow, Situation, for_next_units, open_leases
from runs.transitions import changing, consequences, leases
from runs.transitions.change import Change
from workers.protocol import orders
from workers.protocol.files import tree_id

logger = logging.getLogger(__name__)

RESEND_SECONDS = 2.0
PUT_OFF_SECONDS = 10.0

_next_units = prepared.Prepared(
    lambda task: Unit.objects.filter(task=task, state=QUEUED, lease=None).values_list(
        "id", "index", "replicate", "point", "next_attempt", "checkpoint"
    ),
    int,
)
_expanding = prepared.Prepared(
    lambda: Task.objects.filter(state=WAITING, unwritten__gt=0).order_by().values_list("run")
)
_leader = prepared.Prepared(lambda: Fleet.objects.values_list("scheduler"))


class Deposed(Exception):
    """Another scheduler has taken over."""


class Dispatcher:
    """What it remembers between passes only saves work, or evens out turns. The database has the rest."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._specs: dict[str, TaskSpec] = {}
        self._served: dict[str, float] = {}
        self._put_off: dict[int, float] = {}
        self._sent: dict[str, tuple[object, float]] = {}  # a lease's last orders, and when
        self._outbox: dict[int, list[str]] = defaultdict(list)

    def run_pass(self) -> float | None:
        """Returns the seconds after which there should be another, if sooner than usual."""
        now = time.time()
        situation = Situation(served=self._served, specs=self._specs)
        self._specs = situation.specs
        self._put_off = {task: until for task, until in self._put_off.items() if until > now}
        for task_id in situation.uneven:
            self._narrow(situation, task_id)
        demands = [demand for demand in situation.queue if demand.task not in self._put_off]
        decisions = decide.place(demands, situation.hosts, now) if demands else Decisions()
        self._reserve(decisions)
        places = defaultdict(list)
        for place in decisions.place:
            places[place.task].append(place)
        for task_id, chosen in places.items():
            self._grant_safely(situation.demands[task_id], chosen)
            self._flush()
        self._interrupt(decisions, situation)
        self._remind(situation.leases, now)
        self._flush()
        expanded = self._expand()
        return 0 if expanded or places.keys() & situation.uneven else decisions.again_in

    def _fence(self) -> None:
        if self.name and _leader()[0][0] != self.name:
            raise Deposed

    def _narrow(self, situation: Situation, task_id: int) -> None:
        try:
            demand = situation.demands[task_id] = for_next_units(situation.demands[task_id])
            refusal = explain.impossible(demand, situation.hosts) if demand.queued else None
        except Invalid as error:
            refusal = str(error)
        if refusal:
            del situation.demands[task_id]
            with changing() as change:
                consequences.refuse_next_unit(change, change.task(task_id), refusal)

    def _reserve(self, decisions: Decisions) -> None:
        for reserve in decisions.reserve:
            with changing() as change:
                free = Host.objects.filter(id=reserve.host, reserved_by=None)
                if change.run(reserve.run).is_active and free.update(reserved_by=reserve.run):
                    host = Host.objects.get(id=reserve.host).name
                    change.note(
                        "host.reserved",
                        f"{host} is reserved for run {reserve.run}",
                        run=reserve.run,
                        host=host,
                    )
                    change.groups.add(notices.HOSTS)

    def _grant_safely(self, demand: Demand, places: list[Place]) -> None:
        """A task that raises is put off, so that it can't stall the others."""
        try:
            self._grant(demand, places)
        except Invalid as error:
            with changing() as change:
                if (task := change.task(demand.task)).state in ACTIVE:
                    consequences.fail_unstarted(change, task, str(error))
        except (Deposed, OperationalError, InterfaceError):
            raise
        except Exception:
            logger.exception("Task %s of run %s could not be leased", demand.spec.id, demand.claimant.run)
            self._put_off[demand.task] = time.time() + PUT_OFF_SECONDS

    def _grant(self, demand: Demand, places: list[Place]) -> None:
        trees = _input_trees(demand)
        made = []
        with changing() as change:
            self._fence()
            task = change.task(demand.task)
            if task.halted or task.state not in ACTIVE:
                return
            if task.input_trees is None:
                task.input_trees = trees
            run = change.run(task.run_id)
            waiting = _next_units(task.id, limit=sum(place.count for place in places))
            provenance = _provenance(run)
            for place in places:
                if task.bind and not task.bound_host_id:
                    _bind(change, task, place.host)
                if waiting and task.bound_host_id in (None, place.host):
                    units, waiting = waiting[: place.count], waiting[place.count :]
                    made.append(_lease(change, run, task, place, units, provenance))
        self._served[demand.claimant.person] = now = time.time()
        for lease in made:
            self._outbox[lease.host_id].append(lease.order)
            self._sent[lease.id] = (("", [], None), now)

    def _interrupt(self, decisions: Decisions, situation: Situation) -> None:
        if not decisions.preempt and not decisions.take_back:
            return
        with changing() as change:
            self._fence()
            for preempt in decisions.preempt:
                leases.preempt(change, preempt.lease, preempt.for_run)
            for take_back in decisions.take_back:
                leases.recall(take_back.lease, take_back.keep)
                self._sent.pop(take_back.lease, None)  # it may equal the last recall, which was answered
        situation.leases = open_leases()

    def _remind(self, open_leases: list[LeaseRow], now: float) -> None:
        """Send each order that is new, and repeat each that hasn't taken effect."""
        current = {lease.id for lease in open_leases}
        self._sent = {key: sent for key, sent in self._sent.items() if key in current or sent[1] >= now}
        for lease in open_leases:
            wishes = (lease.stop, lease.drop, lease.keep)
            last, at = self._sent.get(lease.id, (None, 0.0))
            overdue = now - at > RESEND_SECONDS
            if wishes == last and not overdue:
                continue
            if pending := _pending_orders(lease, resend=overdue):
                self._outbox[lease.host] += pending
            self._sent[lease.id] = (wishes, now)

    def _flush(self) -> None:
        while self._outbox:
            broker.send(*self._outbox.popitem())

    def _expand(self) -> bool:
        """Write the next part of each large sweep. Says whether any rows were written."""
        wrote = False
        for run_id in {run for (run,) in _expanding()}:
            try:
                with changing() as change:
                    budget = change.row_budget
                    change.review.add(run_id)
                wrote |= change.row_budget < budget
            except NotFound:
                continue
        return wrote


def _pending_orders(lease: LeaseRow, *, resend: bool) -> list[str]:
    if lease.stop:
        return [broker.encode(orders.Stop.model_validate({"lease": lease.id, "outcome": lease.stop}))]
    pending: list[str] = []
    if lease.confirmed_at is None and resend:
        pending += Lease.objects.filter(id=lease.id, state=Lease.OPEN).values_list("order", flat=True)
    if lease.drop:
        pending.append(broker.encode(orders.Stop(lease=lease.id, outcome="cancelled", indexes=lease.drop)))
    if lease.keep is not None:
        pending.append(broker.encode(orders.Recall(lease=lease.id, keep=lease.keep)))
    return pending


def _input_trees(demand: Demand) -> dict[str, str]:
    """Outside the transaction, as listing a large sweep's outputs takes a while."""
    if not demand.spec.inputs:
        return {}
    task, run = prepared.get(Task, demand.task), prepared.get(Run, demand.claimant.run)
    assert task and run
    return inputs.resolve(run, task) if task.input_trees is None else task.input_trees


def _bind(change: Change, task: Task, host_id: int) -> None:
    """Tasks that are linked by outputs kept on a host all go to that host."""
    tasks = {other.name: other for other in change.tasks_of(change.run(task.run_id))}
    groups = same_host.groups([other.spec for other in tasks.values()])
    for name in next((group for group in groups if task.name in group), {task.name}):
        tasks[name].bound_host_id = host_id


def _provenance(run: Run) -> dict[str, Any]:
    owner, agent = (prepared.get(Identity, key) if key else None for key in (run.owner_id, run.agent_id))
    return {
        "run": run.id,
        "name": run.name,
        "group": run.group,
        "owner": owner and owner.name,
        "agent": agent and agent.name,
        "submitted_at": run.submitted_at.isoformat(),
        "params": run.params,
        "sources": [{key: value for key, value in s.items() if key != "left_out"} for s in run.sources],
    }


def _lease(
    change: Change, run: Run, task: Task, place: Place, units: list[Any], provenance: dict[str, Any]
) -> Lease:
    own = inputs.own_inputs(task, [unit[1] for unit in units])
    ordered = [
        orders.UnitOrder(
            index=index,
            replicate=replicate,
            attempt=number,
            seed=points.unit_seed(run.seed, task.name, point, replicate),
            point=point,
            inputs=own.get(index, {}),
            checkpoint=checkpoint or [],
        )
        for _, index, replicate, point, number, checkpoint in units
    ]
    keys = result_cache.keys(run, task, place.grant, ordered) if task.spec.cache else [""] * len(units)
    if task.spec.cache and run.use_cache:
        offers = result_cache.offers(task, place.host, keys)
        ordered = [
            u.model_copy(update={"reusable": offers.get(k, [])}) for u, k in zip(ordered, keys, strict=True)
        ]
    order = orders.Lease(
        id=secrets.token_hex(12),
        run=run.id,
        task=task.name,
        work=task.spec.work.model_copy(update={"restartable": task.spec.restartable}),
        grant=place.grant,
        params=run.params,
        sources={source["name"]: source["snapshot"] for source in run.sources},
        directory=run.directory,
        inputs=task.input_trees,
        provenance=provenance,
        limits=orders.Limits(log=settings.MAX_LOG, summary=settings.MAX_SUMMARY, upload=settings.MAX_UPLOAD),
        units=ordered,
    )
    lease = Lease(id=order.id, host_id=place.host, run_id=run.id, task_id=task.id, leased_at=change.now)
    lease.grant_json, lease.order, lease.pending = (
        place.grant.model_dump_json(),
        broker.encode(order),
        len(units),
    )
    attempts = [
        leases.NewAttempt(
            unit_id=unit[0],
            index=o.index,
            number=o.attempt,
            cache_key=key,
            inputs=to_json({name: tree_id(files) for name, files in o.inputs.items()} or None),
        )
        for unit, o, key in zip(units, ordered, keys, strict=True)
    ]
    leases.grant(change, task, lease, attempts)
    return lease
