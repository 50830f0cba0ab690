"""The launcher for this machine: a runner for each lease, in slots whose keepers outlive the worker."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from workers.launcher import Services, Status
from workers.link.spool import EVENT_DELAY, Recovered
from workers.local.environments.commands import Commands
from workers.local.facts import Describer
from workers.local.lease_runner import Adoption, LeaseRunner
from workers.local.machine import cgroups
from workers.local.machine.probe import Probe
from workers.local.machine.run_as import find_account
from workers.local.peek import peek
from workers.local.recovery import Recovery
from workers.local.resources import HostResources
from workers.local.shared_slots import SharedSlots
from workers.local.slots import Slots
from workers.local.tracing import Tracing
from workers.local.workspace.scratch import Scratch
from workers.protocol.orders import Lease, Peek, Recall, Stop, UnitOrder
from workers.protocol.reports import Closed, Peeked, Released
from workers.settings import CannotStart

log = logging.getLogger(__name__)

SHUTDOWN_GRACE = 2.0
SHUTDOWN_SECONDS = 5.0


class LocalLauncher:
    name = ""

    def __init__(self, services: Services) -> None:
        self._services = services
        settings = services.settings
        account = find_account(settings.run_as)
        self._probe = Probe(settings, services.environ)
        self._scratch = Scratch(settings, services.instance, account)
        cgroup = _delegated_cgroup(services)
        self._slots = Slots(settings.data / "slots", self._scratch.slots, services.cache, account, cgroup)
        commands = Commands(services, self._scratch.root, account, self._probe.fixed.container_runtime)
        self._describer = Describer(self._probe.fixed)
        tracing = Tracing(self._scratch.root, account, services)
        self._host = HostResources(
            services, self._scratch, commands, self._describer, tracing, account, cgroup, self._make_room
        )
        self._offers = {**commands.offers(), "memory_enforcement": "cgroup" if cgroup else "watch"}
        self._offers["shares_slots"] = True
        self._shared = SharedSlots(lambda lease: self._run(lease, lease.units, None), self._give_back)
        self._scratch_size = 0
        self._runners: dict[str, LeaseRunner] = {}
        self._closing = False

    def recover(self, leases: Sequence[Recovered]) -> None:
        self._scratch.take_over(bool(leases) and not self._services.rebooted)
        recovery = Recovery(self._slots)
        resumed = []
        for recovered in leases:
            if self._services.rebooted:
                # Which of its units had started may not have reached the disk.
                self._services.spool.abandon(recovered.lease.id)
            else:
                resumed.append(recovery.resume(recovered))
        recovery.clear_out_the_rest()
        for lease, units, adoption in resumed:
            if lease.slot and not adoption:  # it was waiting for its turn, or has had it
                self._give_back(lease)
                continue
            if lease.slot:
                self._shared.occupy(lease)
            if adoption:
                self._limit_again(lease, adoption.slot.name)
            self._run(lease, units, adoption)

    def status(self, check_paths: Sequence[str]) -> Status:
        self._scratch.tidy()
        self._services.taker.tidy()
        if short := bool(self._scratch.shortage()):
            self._empty_cache()
        if not self._closing:
            self._slots.tidy(short)
        if not self._runners:
            self._host.commands.tidy(short)
        self._measure_scratch()
        capabilities = self._probe.capabilities(check_paths, self._slots.keepers())
        self._describer.gpus = capabilities.gpus
        capabilities = capabilities.model_copy(update={**self._offers, "scratch": self._scratch_size})
        return Status(capabilities, self._scratch.shortage(), self._probe.load(), self._probe.memory_used())

    def start(self, lease: Lease) -> None:
        if lease.slot:
            self._shared.offer(lease)
        else:
            self._run(lease, lease.units, None)

    def stop(self, order: Stop) -> None:
        self._shared.withdraw(order.lease)
        if runner := self._runners.get(order.lease):
            runner.stop(order.outcome, float("inf"), order.indexes)

    def recall(self, order: Recall) -> None:
        if runner := self._runners.get(order.lease):
            runner.recall(order.keep)
        else:
            self._services.spool.add(Released(lease=order.lease, indexes=[]))

    def peek(self, order: Peek) -> None:
        def answer() -> None:
            runner = self._runners.get(order.lease)
            attempt = runner.current if runner else None
            if runner and attempt and attempt.launched and attempt.unit.index == order.index:
                seen = peek(order, attempt.slot.workspace.root, attempt.secrets)
                if runner.current is attempt:  # or these could be the next unit's files
                    self._services.spool.add(seen)
                    return
            self._services.spool.add(Peeked(id=order.id, error="The unit is not running."))

        threading.Thread(target=answer, daemon=True).start()

    def forget(self, lease: str) -> None:
        self._shared.withdraw(lease)
        if runner := self._runners.get(lease):
            runner.stop("cancelled", 0)

    def shut_down(self, end_units: bool) -> None:
        self._closing = True
        self._shared.withdraw_all()
        if end_units:
            deadline = time.monotonic() + SHUTDOWN_SECONDS
            runners = list(self._runners.values())
            for runner in runners:
                runner.stop("preempted", SHUTDOWN_GRACE)
            for runner in runners:
                runner.thread.join(max(deadline - time.monotonic(), 0))
        self._slots.close_idle(clear=False)

    def _measure_scratch(self) -> None:
        with suppress(OSError):
            # To two digits, or the host's capabilities would change at every heartbeat.
            free = int(float(f"{self._scratch.free():.2g}"))
            if self._runners:
                # Running units' files aren't taken off, since their leases have booked that space already.
                free = max(free, self._scratch_size)
            self._scratch_size = free

    def _empty_cache(self) -> None:
        spool = self._services.spool
        cache = self._services.cache
        with spool.lock:
            cache.release_all_but(spool.held())
        with suppress(OSError):
            cache.trim(0)

    def _make_room(self) -> None:
        self._empty_cache()
        self._slots.tidy(short_of_space=True)
        self._scratch.tidy(short_of_space=True)

    def _limit_again(self, lease: Lease, slot: str) -> None:
        """For systemd to start a worker, the cgroup's division must be lifted, which drops its limits."""
        grant = lease.grant
        if self._host.cgroup and grant.enforce_memory and grant.memory:
            self._host.cgroup.limit(slot, grant.memory)

    def _run(self, lease: Lease, units: list[UnitOrder], adoption: Adoption | None) -> None:
        self._runners[lease.id] = runner = LeaseRunner(self._host, self._slots, lease, units)
        runner.start(lambda: self._close(lease), adoption)

    def _close(self, lease: Lease) -> None:
        # While its slot goes on to another lease, the server has nothing to fill, and the news can wait.
        delay = EVENT_DELAY if self._shared.has_more(lease) else None
        self._services.spool.add(Closed(lease=lease.id), delay=delay)
        self._runners.pop(lease.id, None)
        if lease.slot:
            self._shared.ended(lease)

    def _give_back(self, lease: Lease) -> None:
        self._services.spool.add(Closed(lease=lease.id))


def _delegated_cgroup(services: Services) -> cgroups.Delegated | None:
    if services.settings.cgroup:
        return cgroups.Delegated(services.settings.cgroup)
    try:
        return cgroups.Delegated(folder) if (folder := cgroups.find_delegated()) else None
    except CannotStart as error:
        log.warning("Enforcing memory by watching processes instead (%s).", error)
        return None
