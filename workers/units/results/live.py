"""Curves of a running unit's patterns and columns. Each look reads the text anew, so looks are spaced out."""

import threading
import time
from collections.abc import Callable

from workers.link.spool import Spool
from workers.protocol.orders import Lease
from workers.protocol.reports import Plotted
from workers.protocol.results import Curve, Rule, Taken
from workers.units.results.taking import Places, Taker

SHORTEST_PAUSE = 1.0
LONGEST_WATCHED_PAUSE = 30.0
# A look costs at most this share of one CPU, and curves change less the longer a unit has run.
CPU_SHARE = 1 / 50
SHARE_OF_AGE = 1 / 30

_looking = threading.Semaphore()  # one unit at a time, since the host's CPUs are for the units


def plotted(rules: dict[str, Rule]) -> dict[str, Rule]:
    return {name: rule for name, rule in rules.items() if not rule.field}


class LiveCurves:
    def __init__(self, spool: Spool, taker: Taker, lease: Lease, index: int) -> None:
        self._spool = spool
        self._taker = taker
        self._lease = lease
        self._index = index
        self._began_at = time.monotonic()
        self._is_first_look = True
        self._sent: dict[str, Curve] = {}
        self.screen: Callable[[Plotted], Plotted] = lambda event: event  # gives what may be sent
        self._sent_values: dict[str, Taken] = {}
        self.rules = plotted(lease.work.results)
        self.due_at = self._began_at + SHORTEST_PAUSE

    @property
    def is_due(self) -> bool:
        if not self.rules or time.monotonic() < self.due_at:
            return False
        with self._spool.lock:
            outbox = self._spool.outboxes.get(self._lease.id)
            # While the server is out of reach, curves must not pile up.
            return bool(outbox and not any(item.event.kind == "plotted" for item in outbox.pending))

    def look_in_background(self, places: Places) -> None:
        def look() -> None:
            try:
                self.look(places)
            finally:
                _looking.release()

        if _looking.acquire(blocking=False):
            threading.Thread(target=look, name="live curves", daemon=True).start()

    def look(self, places: Places) -> None:
        """The server passes over what arrives after the unit's end."""
        started_at = time.monotonic()
        found = self._taker.take(self.rules, places, growing=True)
        now = time.monotonic()
        pause = max((now - started_at) / CPU_SHARE, (now - self._began_at) * SHARE_OF_AGE, SHORTEST_PAUSE)
        if self._is_first_look:
            self._is_first_look = False
            pause = min(pause, max(now - self._began_at, SHORTEST_PAUSE))  # it had to start a process
        if self._lease.work.watched:  # a unit that has diverged should not run on for an hour
            pause = min(pause, max((now - started_at) / CPU_SHARE, LONGEST_WATCHED_PAUSE))
        self.due_at = now + pause
        curves = self._sent | found.curves  # a file may be half rewritten just now
        values = self._watched(found.taken)
        if curves != self._sent or values != self._sent_values:
            self._sent = curves
            self._sent_values = values
            event = Plotted(lease=self._lease.id, index=self._index, curves=curves, results=values)
            self._spool.add(self.screen(event))

    def _watched(self, taken: dict[str, Taken]) -> dict[str, Taken]:
        if not self._lease.work.watched:
            return {}
        return {name: found for name, found in taken.items() if self.rules[name].take != "all"}
