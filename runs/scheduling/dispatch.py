"""One pass of the scheduler: read the situation, decide, record the decisions, and send the orders."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import InterfaceError, OperationalError

from runs.core.placement import decide, explain
from runs.core.placement.types import Decisions, Place, Reserve
from runs.core.problems import Invalid
from runs.core.states import ACTIVE
from runs.errors import Damaged, NotFound
from runs.messaging import notices
from runs.models import Fleet, Host, Task, prepared
from runs.scheduling import leasing, sifting
from runs.scheduling.backlog import Backlog
from runs.scheduling.kept_queue import KeptQueue
from runs.scheduling.outbox import Outbox
from runs.scheduling.situation import open_leases
from runs.transitions import changing, consequences, leases
from workers.protocol.capabilities import Capabilities

logger = logging.getLogger(__name__)

PUT_OFF_SECONDS = 10.0

_tasks_to_sift = prepared.Prepared(lambda: Task.objects.filter(sifting=True).values_list("id"))
_active_scheduler = prepared.Prepared(lambda: Fleet.objects.values_list("scheduler"))


class Deposed(Exception):
    """Another scheduler has taken over."""


class Dispatcher:
    """What it remembers between passes only saves work, or evens out turns. The database has the rest."""

    def __init__(self, name: str = "", backlog: Backlog | None = None) -> None:
        self.name = name
        self._backlog = backlog or Backlog()
        self.queue = KeptQueue()
        self._offers: list[tuple[int, Capabilities]] = []  # of the hosts, at the last pass
        self._put_off_until: dict[int, float] = {}  # by task
        self.outbox = Outbox()

    def run_pass(self) -> float | None:
        """Returns the seconds after which there should be another, if sooner than usual."""
        now = time.time()
        try:
            decisions = self.decide(now)
        except BaseException:
            self.queue.forget()  # it may have taken in only part of what it read
            raise
        situation = self.queue.now
        for reserve in decisions.reserve:
            _reserve_host(reserve)
        leased = self._lease_all(decisions.place)
        if decisions.preempt or decisions.take_back:
            self._interrupt(decisions)
            situation.leases = open_leases()
        self.outbox.add_pending(situation.leases, now)
        self.outbox.add_withdrawals(situation.pools.values(), now)
        self.outbox.send()

        # Any of these may have brought units to the head of the queue, and no event will say so.
        backlog_in = self._backlog.work()
        sifted_units = self._sift()
        leased_uneven_task = not self.queue.uneven.isdisjoint(leased)
        if sifted_units or leased_uneven_task:
            return 0
        return min((wait for wait in (backlog_in, decisions.again_in) if wait is not None), default=None)

    def decide(self, now: float) -> Decisions:
        self.queue.refresh()
        hosts = self.queue.now.hosts
        offers = [(host.id, host.capabilities) for host in hosts]
        if offers != self._offers:  # the only host that suited a task's next unit may have gone
            self._offers = offers
            for task_id in self.queue.uneven:
                self.queue.look_again(task_id)
        refused = [task_id for task_id in self.queue.unnarrowed() if not self._narrow(task_id)]
        self._put_off_until = {task: until for task, until in self._put_off_until.items() if until > now}
        demands, lines = self.queue.arrange(left_out={*refused, *self._put_off_until})
        return decide.place(demands, hosts, now, lines)

    def _narrow(self, task_id: int) -> bool:
        """An uneven task's units differ in size, so only now can it be told whether the next can ever run."""
        refusal = None
        try:
            demand = self.queue.narrow(task_id)
            if demand.queued:
                refusal = explain.impossible(demand, self.queue.now.hosts)
        except Invalid as error:
            refusal = str(error)
        if refusal:
            self.queue.look_again(task_id)
            with changing() as change:
                consequences.refuse_next_unit(change, change.task(task_id), refusal)
        return not refusal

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

    def _lease_all(self, places: list[Place]) -> list[int]:
        """Returns the tasks that had a place."""
        by_task = leasing.by_task(places)
        for tasks in leasing.commits(by_task):
            ready = {}
            for task_id in tasks:
                with self._guarding(task_id):
                    ready[task_id] = leasing.list_inputs(self.queue.demand_of(task_id), by_task[task_id])
            try:
                self._lease(ready, by_task)
            except (Deposed, OperationalError, InterfaceError):
                raise
            except Exception:  # nothing was leased, so find the task that is at fault
                for task_id, listed in ready.items():
                    with self._guarding(task_id):
                        self._lease({task_id: listed}, by_task)
            self.outbox.send()
        return list(by_task)

    def _lease(self, ready: dict[int, leasing.Listed], turns: dict[int, list[leasing.Turn]]) -> None:
        """`ready` has the inputs of each task that is to be leased."""
        if not ready:
            return
        made = []
        with changing() as change:
            self._check_still_active()
            change.load_tasks(ready)
            for task_id, inputs in ready.items():
                made += leasing.lease_places(change, task_id, turns[task_id], inputs)
        now = time.time()
        for lease in made:
            self.queue.note_served(lease.task_id, now)
            self.outbox.add_new(lease, now)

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
                self.outbox.forget(take_back.lease)


def _reserve_host(reserve: Reserve) -> None:
    with changing() as change:
        if not change.run(reserve.run).is_active:
            return
        if not Host.objects.filter(id=reserve.host, reserved_by=None).update(reserved_by=reserve.run):
            return
        host = Host.objects.get(id=reserve.host).name
        change.note("host.reserved", f"{host} is reserved for run {reserve.run}", run=reserve.run, host=host)
        change.groups.add(notices.HOSTS)
