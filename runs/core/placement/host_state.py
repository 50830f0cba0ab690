"""A host during one pass of placement: what is free now, and what waiting requests have claimed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from runs.core.placement.capacity import FreeCapacity, Need
from runs.core.placement.lines import Line
from runs.core.placement.types import Held, HostView


@dataclass(frozen=True)
class BackfillWindow:
    """A large request waits for running units to end, and what is free meanwhile is kept for it.

    Other work may use that capacity only if it won't delay the request.
    """

    run: int
    priority: int
    seconds: float  # until the request is expected to start
    line: Line | None = None  # in which it stands


class HostState:
    def __init__(self, host: HostView) -> None:
        self.host = host
        self.free = FreeCapacity(host.capabilities, (lease.grant for lease in host.leases))
        # What will be free once the claimed leases have left and the requests that claimed them
        # have started. None while nothing is claimed.
        self.free_after_claims: FreeCapacity | None = None
        self.claimed_leases: set[str] = set()
        self.claimed_by_run: int | None = None  # the first run to claim any
        self.window: BackfillWindow | None = None
        self.reserved_by = host.reserved_by
        self.highest_waiting_priority = -math.inf

    def claim(self, leases: Iterable[Held], need: Need, run: int) -> None:
        """Promise the shares of these leases to a unit of the run."""
        if self.free_after_claims is None:
            self.free_after_claims = self.free.copy()
            self.claimed_by_run = run
        for lease in leases:
            self.free_after_claims.release(lease.grant)
            self.claimed_leases.add(lease.id)
        self.free_after_claims.book(self.free_after_claims.share_for(need))
