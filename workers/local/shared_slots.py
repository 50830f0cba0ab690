"""Leases that share a slot run one after another, with no word from the server in between.

The server only guesses that they are short. So those that still wait are given back as soon as one
turns out long, and nothing is ever stuck behind a long unit or keeps other work from the slot for long.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from workers.protocol.orders import Lease

# Those behind are given back once a lease has had the slot this long.
LONGEST_TURN_SECONDS = 0.3
# Or once this long has passed since the first began, which is about what stopping a unit would take.
LONGEST_WAIT_SECONDS = 2.0


@dataclass
class _Turns:
    began: float
    turn_began: float
    waiting: dict[str, Lease] = field(default_factory=dict)  # in order
    is_watched: bool = False

    @property
    def deadline(self) -> float:
        return min(self.turn_began + LONGEST_TURN_SECONDS, self.began + LONGEST_WAIT_SECONDS)


class SharedSlots:
    """`run` starts a lease, and `give_back` closes one that hasn't started."""

    def __init__(self, run: Callable[[Lease], None], give_back: Callable[[Lease], None]) -> None:
        self._run = run
        self._give_back = give_back
        # Held while a lease starts, so that an order to stop it finds it either waiting or running.
        self._lock = threading.RLock()
        self._busy: dict[str, _Turns] = {}  # by slot

    def offer(self, lease: Lease) -> None:
        """Run it now if its slot is free, or else in its turn."""
        with self._lock:
            turns = self._busy.get(lease.slot)
            if not turns:
                self.occupy(lease)
                self._run(lease)
                return
            turns.waiting[lease.id] = lease
            if not turns.is_watched:
                turns.is_watched = True
                threading.Thread(target=self._watch, args=(turns,), daemon=True).start()

    def occupy(self, lease: Lease) -> None:
        now = time.monotonic()
        with self._lock:
            self._busy[lease.slot] = _Turns(began=now, turn_began=now)

    def has_more(self, lease: Lease) -> bool:
        turns = self._busy.get(lease.slot)
        return bool(turns and turns.waiting)

    def ended(self, lease: Lease) -> None:
        """The next has its turn."""
        with self._lock:
            turns = self._busy.get(lease.slot)
            if not (turns and turns.waiting):
                self._busy.pop(lease.slot, None)
                return
            turns.turn_began = time.monotonic()
            self._run(turns.waiting.pop(next(iter(turns.waiting))))

    def withdraw(self, lease_id: str) -> None:
        """Give a lease back, if it is one that waits."""
        with self._lock:
            for turns in self._busy.values():
                if lease := turns.waiting.pop(lease_id, None):
                    self._give_back(lease)

    def withdraw_all(self) -> None:
        with self._lock:
            for turns in self._busy.values():
                self._give_up(turns)

    def _watch(self, turns: _Turns) -> None:
        while True:
            time.sleep(max(turns.deadline - time.monotonic(), 0))
            with self._lock:
                if time.monotonic() >= turns.deadline or not turns.waiting:
                    self._give_up(turns)
                    turns.is_watched = False
                    return

    def _give_up(self, turns: _Turns) -> None:
        for lease in turns.waiting.values():
            self._give_back(lease)
        turns.waiting.clear()
