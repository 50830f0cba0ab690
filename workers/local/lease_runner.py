"""Runs one lease's units in turn, on a thread of its own, and answers the orders that concern it."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from workers.link.blob_cache import Interrupted, Unavailable
from workers.local.attempt import Attempt, LaunchNote, LeaseMemory, StopOutcome
from workers.local.keeper.messages import KeeperState
from workers.local.resources import HostResources
from workers.local.slots import Slot, Slots
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import INLINE_BYTES, Released
from workers.units.probing import Facts

log = logging.getLogger(__name__)


class Adoption(NamedTuple):
    """A lease's first unit was launched by an earlier worker."""

    slot: Slot
    note: LaunchNote
    state: KeeperState | None  # None if its keeper was killed
    facts: Facts  # what was known of it before it ran


class LeaseRunner:
    def __init__(self, host: HostResources, slots: Slots, lease: Lease, units: list[UnitOrder]) -> None:
        self._host = host
        self._slots = slots
        self._lease = lease
        self._spool = host.services.spool
        self._lock = threading.Lock()
        self._unstarted = deque(units)
        self._stopped = threading.Event()
        self.current: Attempt | None = None
        self._advance()

    def start(self, on_close: Callable[[], object], adoption: Adoption | None = None) -> None:
        self.thread = threading.Thread(target=self._run, args=(on_close, adoption), daemon=True)
        self.thread.start()

    def stop(self, outcome: StopOutcome, grace: float, indexes: list[int] | None = None) -> None:
        with self._lock:
            chosen = None if indexes is None else set(indexes)
            self._release([unit for unit in self._unstarted if chosen is None or unit.index in chosen])
            if self.current and (chosen is None or self.current.unit.index in chosen):
                self._stopped.set()
                self.current.stop(outcome, min(grace, self._lease.work.grace))

    def recall(self, keep: int) -> None:
        with self._lock:
            self._release(list(self._unstarted)[max(keep, 0) :], even_if_none=True)

    def _release(self, units: list[UnitOrder], even_if_none: bool = False) -> None:
        indexes = {unit.index for unit in units}
        self._unstarted = deque(unit for unit in self._unstarted if unit.index not in indexes)
        if indexes or even_if_none:
            self._spool.add(Released(lease=self._lease.id, indexes=sorted(indexes)))

    def _advance(self) -> None:
        with self._lock:
            unit = self._unstarted.popleft() if self._unstarted else None
            self.current = Attempt(self._host, self._lease, unit) if unit else None

    def _run(self, on_close: Callable[[], object], adoption: Adoption | None) -> None:
        slot = adoption.slot if adoption else self._slots.borrow(self._lease)
        memory = LeaseMemory()
        try:
            if not adoption:
                self._prefetch()
            while attempt := self.current:
                attempt.take_slot(slot)
                try:
                    if adoption:
                        attempt.adopt(adoption.note, adoption.state, adoption.facts)
                    elif not attempt.run(memory):
                        self.recall(0)
                except Exception as error:
                    log.exception(
                        "Unit %s of run %s failed in the worker", attempt.unit.index, self._lease.run
                    )
                    attempt.abort(error)
                adoption = None
                self._advance()
        finally:
            # The slot first, so that the lease which follows this one finds it free.
            self._slots.give_back(slot)
            on_close()

    def _prefetch(self) -> None:
        """One request for the small inputs of all the units, instead of one a unit."""
        hashes = [
            entry["sha256"]
            for unit in self._lease.units[:1000]
            for entries in unit.inputs.values()
            for entry in entries[:20]
            if "sha256" in entry and entry.get("size", 0) <= INLINE_BYTES
        ]
        if hashes and len(self._lease.units) > 1:
            with suppress(Interrupted, Unavailable, OSError):
                self._host.services.cache.fetch(self._lease.id, hashes, self._stopped)
