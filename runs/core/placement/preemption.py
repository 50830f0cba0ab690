"""Hosts during one pass of placement, and how room is made on a full one."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from runs.core.placement.capacity import Ledger, Need
from runs.core.placement.fair_share import Turn, Usage
from runs.core.placement.types import Held, HostView

# Stopping a unit takes about this long, so one that ends sooner is waited for.
SOON_SECONDS = 2.0
# By default, no unit loses more work than this, unless it holds a checkpoint.
YOUNG_SECONDS = 600.0
# A unit of unknown length is guessed to run as long again as it has, and at least this.
GUESS_SECONDS = 60.0


class Exit(IntEnum):
    """How a lease would give up its share, best first."""

    SOON = 0
    PREEMPTED = 1
    LATER = 2


class Leaving(NamedTuple):
    exit: Exit
    seconds: float  # of work lost if it is preempted; else until it ends, which may be infinite
    lease: Held
    take_back: bool


@dataclass(frozen=True)
class Hold:
    """A place kept for a request that has to wait for running units."""

    run: int
    level: int
    seconds: float  # how long work may take to fill the gap without delaying it


class Room:
    def __init__(self, host: HostView) -> None:
        self.host = host
        self.now = Ledger(host.capabilities, (lease.grant for lease in host.leases))
        # Once the claimed leases have left, and the requests that claimed them have come.
        self.later: Ledger | None = None
        self.claimed: set[str] = set()
        self.claimed_for: int | None = None  # a run
        self.hold: Hold | None = None
        self.reserved_by = host.reserved_by
        self.wanted_at = -math.inf  # the highest level that is waiting for this host

    def claim(self, leaving: list[Leaving], need: Need, run: int) -> None:
        self.later = self.later or self.now.copy()
        for each in leaving:
            self.later.release(each.lease.grant)
            self.claimed.add(each.lease.id)
        self.later.book(self.later.share(need))
        self.claimed_for = self.claimed_for or run


@dataclass(frozen=True)
class Plan:
    """The leases that must leave a room before a unit fits."""

    leaving: list[Leaving]

    @property
    def waits(self) -> bool:
        return any(each.exit == Exit.LATER for each in self.leaving)

    @property
    def cost(self) -> tuple[Exit, float, int]:
        worst = max((each.exit for each in self.leaving), default=Exit.SOON)
        seconds = [each.seconds for each in self.leaving if each.exit == worst]
        # The count settles unknown waits. It falls as a room drains, so the choice stays put.
        return worst, sum(seconds) if worst == Exit.PREEMPTED else max(seconds, default=0), len(self.leaving)


def elapsed(lease: Held, now: float) -> float:
    return max(0.0, now - (lease.leased_at if lease.started_at is None else lease.started_at))


class Planner:
    def __init__(self, usage: Usage, now: float) -> None:
        self._usage, self._now = usage, now

    def plan(self, turn: Turn, need: Need, room: Room) -> Plan | None:
        """The cheapest way to fit the unit, if there is one."""
        if room.host.capabilities.cluster:
            return None
        options = [
            self.leaving(turn, lease)
            for lease in room.host.leases
            if lease.id not in room.claimed and not _renews(turn, lease)
        ]
        options.sort(key=lambda each: (each.exit, each.seconds, each.lease.id))
        # What a long hold will leave over is of no use now, so there the unit must fit both ways.
        ledgers = [room.now, room.later] if room.hold else [room.later or room.now]
        leaving = _enough(options, need, [ledger.copy() for ledger in ledgers if ledger])
        if leaving is None or (room.hold and Plan(leaving).waits):
            return None
        return Plan(leaving)

    def leaving(self, turn: Turn, lease: Held) -> Leaving:
        if lease.stopping:
            return Leaving(Exit.SOON, 0, lease, take_back=False)
        level = self._usage.level(lease)
        take_back = lease.unstarted > 0 and (
            level < turn.level or (level == turn.level and self._due(turn, lease))
        )
        seconds = self._remaining(lease, 0 if take_back else lease.unstarted)
        if seconds <= SOON_SECONDS:
            return Leaving(Exit.SOON, seconds, lease, take_back)
        if level < turn.level and lease.claimant.run != turn.demand.claimant.run and self._preemptible(lease):
            lost = elapsed(lease, self._now) if lease.started_at is not None else 0
            if lease.checkpointed_at is not None:
                lost = min(lost, max(0, self._now - lease.checkpointed_at))
            return Leaving(Exit.PREEMPTED, lost * lease.grant.cpus, lease, take_back)
        return Leaving(Exit.LATER, seconds, lease, take_back)

    def gap(self, turn: Turn, plan: Plan) -> float:
        """How long the plan leaves room idle. Leases newer than the request can't stretch a guess."""
        return max(
            each.seconds
            if each.seconds < math.inf
            else max(GUESS_SECONDS, elapsed(each.lease, self._now)) * (each.lease.leased_at <= turn.since)
            for each in plan.leaving
            if each.exit == Exit.LATER
        )

    def _due(self, turn: Turn, lease: Held) -> bool:
        """Whether, at the same level, the request should have the slot rather than the rest of the batch."""
        ours, theirs, shares = turn.demand.claimant, lease.claimant, self._usage.shares
        if turn.demand.served_at is None and not turn.in_flight:
            return ours.run != theirs.run
        size = self._usage.size(lease.grant.cpus, len(lease.grant.gpus))
        return shares[ours.person] + 1.5 * size < shares[theirs.person]

    def _remaining(self, lease: Held, behind: int) -> float:
        ran, usual, limit = elapsed(lease, self._now), lease.unit_seconds, lease.grant.time
        at_most = (
            max(0, limit - ran) + behind * limit
            if limit and ran < limit + lease.spec.work.grace
            else math.inf
        )
        if usual is None or ran > usual + max(1, usual / 4):
            return at_most
        return min(at_most, max(0, usual - ran) + behind * usual)

    def _preemptible(self, lease: Held) -> bool:
        if not lease.spec.restartable:
            return False
        if lease.spec.preemptible is not None:
            return lease.spec.preemptible
        cheap = elapsed(lease, self._now) < YOUNG_SECONDS or lease.checkpointed_at is not None
        return cheap and self._usage.is_extra(lease)


def _renews(turn: Turn, lease: Held) -> bool:
    """A task's own slot will suit its next unit anyway, so it needs no claim."""
    asked, grant = turn.demand.resources, lease.grant
    if lease.task != turn.demand.task:
        return False
    return asked.cpus <= grant.cpus and (asked.memory or 0) <= grant.memory and asked.gpus <= len(grant.gpus)


def _enough(options: list[Leaving], need: Need, ledgers: list[Ledger]) -> list[Leaving] | None:
    """The first options that together make room, less any that turn out not to matter."""

    def fits() -> bool:
        return not any(ledger.lacks(need) for ledger in ledgers)

    def book(option: Leaving, times: int) -> None:
        for ledger in ledgers:
            ledger.book(option.lease.grant, times)

    taken = 0
    while not fits():
        if taken == len(options):
            return None
        book(options[taken], -1)
        taken += 1
    needed = []
    for option in reversed(options[:taken]):
        book(option, 1)
        if not fits():
            book(option, -1)
            needed.append(option)
    return needed
