"""One pass of the scheduler: read the situation, decide, record the decisions, and send the orders."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import InterfaceError, OperationalError

from runs.core.placement import decide, explain
from runs.core.placement.types import Decisions, Demand, Place, Reserve
from runs.core.problems import Invalid
from runs.core.spec import TaskSpec
from runs.core.states import ACTIVE, WAITING
from runs.errors import Damaged, NotFound
from runs.messaging import notices
from runs.models import Fleet, Host, Task, prepared
from runs.scheduling import leasing, sifting
from runs.scheduling.outbox import Outbox
from runs.scheduling.situation import Situation, for_next_units, open_leases
from runs.transitions import changing, consequences, leases

logger = logging.getLogger(__name__)

PUT_OFF_SECONDS = 10.0

_runs_with_unwritten_units = prepared.Prepared(
    lambda: Task.objects.filter(state=WAITING, unwritten__gt=0).order_by().values_list("run")
)
_tasks_to_sift = prepared.Prepared(lambda: Task.objects.filter(sifting=True).values_list("id"))
_active_scheduler = prepared.Prepared(lambda: Fleet.objects.values_list("scheduler"))


class Deposed(Exception):
    """Another scheduler has taken over."""


class Dispatcher:
    """What it remembers between passes only saves work, or evens out turns. The database has the rest."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self._specs: dict[str, TaskSpec] = {}  # parsed, by their JSON
        self._served_at: dict[str, float] = {}  # by person
        self._put_off_until: dict[int, float] = {}  # by task
        self._outbox = Outbox()

    def run_pass(self) -> float | None:
        """Returns the seconds after which there should be another, if sooner than usual."""
        now = time.time()
        situation = Situation(served=self._served_at, specs=self._specs)
        self._specs = situation.specs
        for task_id in situation.uneven:
            _narrow_to_next_units(situation, task_id)
        self._put_off_until = {task: until for task, until in self._put_off_until.items() if until > now}
        demands = [demand for demand in situation.queue if demand.task not in self._put_off_until]

        decisions = decide.place(demands, situation.hosts, now)

        for reserve in decisions.reserve:
            _reserve_host(reserve)
        places_by_task = defaultdict(list)
        for place in decisions.place:
            places_by_task[place.task].append(place)
        for task_id, places in places_by_task.items():
            with self._guarding(task_id):
                self._lease(situation.demands[task_id], places)
            self._outbox.send()
        if decisions.preempt or decisions.take_back:
            self._interrupt(decisions)
            situation.leases = open_leases()
        self._outbox.add_pending(situation.leases, now)
        self._outbox.add_withdrawals(situation.pools.values(), now)
        self._outbox.send()

        # Any of these may have brought units to the head of the queue, and no event will say so.
        wrote_units = _expand_large_sweeps()
        sifted_units = self._sift()
        leased_uneven_task = bool(places_by_task.keys() & situation.uneven)
        if wrote_units or sifted_units or leased_uneven_task:
            return 0
        return decisions.again_in

    def _check_still_active(self) -> None:
        """Call this inside a change, so that two schedulers can never both write."""
        if self.name and _active_scheduler()[0][0] != self.name:
            raise Deposed

    @contextmanager
    def _guarding(self, task_id: int) -> Iterator[None]:
        """A task that raises is put off, so that it can't stall the others."""
        try:
            yield
        except (Invalid, Damaged, NotFound) as error:
            with suppress(NotFound), changing() as change:  # it may have been deleted just now
                task = change.task(task_id)
                task.sifting = False
                if task.state in ACTIVE:
                    consequences.fail_unstarted(change, task, str(error))
        except (Deposed, OperationalError, InterfaceError):
            raise
        except Exception:
            logger.exception("The task with the id %s could not go on", task_id)
            self._put_off_until[task_id] = time.time() + PUT_OFF_SECONDS

    def _lease(self, demand: Demand, places: list[Place]) -> None:
        trees = leasing.input_trees(demand)
        with changing() as change:
            self._check_still_active()
            made = leasing.lease_places(change, demand.task, places, trees)
        now = time.time()
        for lease in made:
            self._served_at[demand.claimant.person] = now
            self._outbox.add_new(lease, now)

    def _sift(self) -> bool:
        """Give a turn to each task that has units to sift. Says whether any had one."""
        had_turn = False
        for (task_id,) in _tasks_to_sift():
            if task_id in self._put_off_until:
                continue
            with self._guarding(task_id):
                if sifted := sifting.sift(task_id):
                    with changing() as change:
                        self._check_still_active()
                        sifting.record(change, sifted)
                    had_turn = True
        return had_turn

    def _interrupt(self, decisions: Decisions) -> None:
        with changing() as change:
            self._check_still_active()
            for preempt in decisions.preempt:
                leases.preempt(change, preempt.lease, preempt.for_run)
            for take_back in decisions.take_back:
                leases.recall(take_back.lease, take_back.keep)
                # It may equal the last recall, which has been answered.
                self._outbox.forget(take_back.lease)


def _narrow_to_next_units(situation: Situation, task_id: int) -> None:
    """An uneven task's units differ in size, so only now can it be told whether the next could ever run."""
    refusal = None
    try:
        demand = for_next_units(situation.demands[task_id])
        situation.demands[task_id] = demand
        if demand.queued:
            refusal = explain.impossible(demand, situation.hosts)
    except Invalid as error:
        refusal = str(error)
    if refusal:
        del situation.demands[task_id]
        with changing() as change:
            consequences.refuse_next_unit(change, change.task(task_id), refusal)


def _reserve_host(reserve: Reserve) -> None:
    with changing() as change:
        if not change.run(reserve.run).is_active:
            return
        if not Host.objects.filter(id=reserve.host, reserved_by=None).update(reserved_by=reserve.run):
            return
        host = Host.objects.get(id=reserve.host).name
        change.note("host.reserved", f"{host} is reserved for run {reserve.run}", run=reserve.run, host=host)
        change.groups.add(notices.HOSTS)


def _expand_large_sweeps() -> bool:
    """Write the next part of each. Says whether any rows were written."""
    wrote = False
    for run_id in {run for (run,) in _runs_with_unwritten_units()}:
        try:
            with changing() as change:
                budget_before = change.row_budget
                change.review.add(run_id)
        except NotFound:
            continue  # the run was deleted just now
        if change.row_budget < budget_before:
            wrote = True
    return wrote
