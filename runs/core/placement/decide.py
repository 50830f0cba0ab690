"""What to start, take back and stop: a pure function of the queue, the fleet and the time."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from runs.core.placement import batches
from runs.core.placement.capacity import Need, Share
from runs.core.placement.fair_share import Turn, Turns, Usage, exceeds, latest_moment
from runs.core.placement.fit import Matcher, too_small, wishes
from runs.core.placement.host_search import Vacancies
from runs.core.placement.preemption import Exit, Hold, Leaving, Planner, Room
from runs.core.placement.types import Decisions, Demand, Held, HostView, Place, Preempt, Reserve, TakeBack
from workers.protocol.orders import Grant

# Making room means looking at every lease, so among requests that suit the same hosts, only the
# first few kinds try it. The others could only wait behind these.
_MOST_PLANS = 16


def place(queue: Sequence[Demand], hosts: Sequence[HostView], now: float) -> Decisions:
    return Pass(queue, hosts, now).decide() if queue else Decisions()


def in_order(queue: Sequence[Demand], hosts: Sequence[HostView], now: float | None = None) -> list[Demand]:
    """The demands with queued units, in the order in which their next units are offered a place."""
    turns = Turns(queue, Usage(hosts), latest_moment(queue, hosts) if now is None else now)
    ordered = []
    for turn in turns:
        if turn.left:
            ordered.append(turn.demand)
            turns.served(turn, None, again=False)
    return ordered


class Pass:
    def __init__(self, queue: Sequence[Demand], hosts: Sequence[HostView], now: float) -> None:
        self.now = now
        self.rooms = {host.id: Room(host) for host in hosts}
        self._decisions = Decisions()
        self._matcher = Matcher(hosts)
        self._usage = Usage(hosts)
        self._turns = Turns(queue, self._usage, now)
        self._planner = Planner(self._usage, now)
        self._suited: dict[Hashable, list[Room]] = {}
        self._free: dict[Hashable, list[Room]] = {}
        self._vacancies: dict[Hashable, Vacancies] = {}
        self._plans: Counter[Hashable] = Counter()
        self._running = {lease.claimant.run for host in hosts for lease in host.leases}
        self._reserving = {host.reserved_by for host in hosts}
        self._saving: set[tuple[str, str]] = set()  # quotas that a request ahead is waiting for
        self._told: set[str] = set()  # leases already asked to give something up
        self._hoards: dict[int, list[Held]] = {}
        self._unstarted: dict[int, int] = {}

    def decide(self) -> Decisions:
        for turn in self._turns:
            if turn.left or self._hoarding(turn):
                self._offer(turn)
        return self._decisions

    def _offer(self, turn: Turn) -> None:
        demand = turn.demand
        if demand.reserve in self.rooms:
            self._reserve(turn, self.rooms[demand.reserve])
        # A run that reserves a host sees another fleet than the rest do.
        special = demand.reserve is not None or demand.claimant.run in self._reserving
        kind = (wishes(demand), demand.claimant.run if special else None)
        vacancies = self._vacancies_for(demand, kind)
        if demand.claimant.quotas and not self._within_quotas(turn, vacancies):
            return
        if found := vacancies.find(turn):
            self._occupy(turn, vacancies, *found)
        elif turn.left:
            self._make_room(turn, vacancies, kind)

    def _vacancies_for(self, demand: Demand, kind: Hashable) -> Vacancies:
        key = (kind, Need.of(demand), demand.resources.time, demand.bind)
        if key not in self._vacancies:
            if kind not in self._suited:
                self._suited[kind] = [
                    room
                    for room in self._candidates(demand)
                    if room.host.reserved_by in (None, demand.claimant.run)
                    and not any(self._matcher.unsuited(demand, room.host))
                ]
            self._vacancies[key] = Vacancies(demand, self._suited[kind], self._still_free(demand, kind))
        return self._vacancies[key]

    def _still_free(self, demand: Demand, kind: Hashable) -> list[Room]:
        """Learned memory makes every task a size of its own, so full rooms are ruled out by a coarser one."""
        need = Need.of(demand)
        coarse = need._replace(memory=2 ** need.memory.bit_length() // 2, scratch=0)
        rooms = self._free.get((kind, coarse), self._suited[kind])
        self._free[kind, coarse] = [room for room in rooms if not room.now.lacks(coarse)]
        return self._free[kind, coarse]

    def _candidates(self, demand: Demand) -> list[Room]:
        if demand.bound_host is None:
            return list(self.rooms.values())
        return [self.rooms[demand.bound_host]] if demand.bound_host in self.rooms else []

    def _within_quotas(self, turn: Turn, vacancies: Vacancies) -> bool:
        within = True
        for quota, noun, cap, used, asked in self._usage.caps(turn.demand):
            if (quota.identity, noun) in self._saving:
                within = False
            elif exceeds(used + asked, cap):
                within = False
                if turn.left and not exceeds(asked, cap) and vacancies.rooms:
                    self._saving.add((quota.identity, noun))
        return within

    def _occupy(self, turn: Turn, vacancies: Vacancies, room: Room, share: Share, gap: float) -> None:
        if turn.left:
            count = 1 if room.host.capabilities.cluster else self._batch(turn, vacancies, gap)
            self._decisions.place.append(
                Place(turn.demand.task, room.host.id, _grant(turn.demand, share), count)
            )
            turn.left -= count
            self._bind(turn, room)
        elif not self._share_out(turn):
            return
        room.now.book(share)
        if room.later and not (room.hold and gap == room.hold.seconds):
            room.later.book(share)
        self._turns.served(turn, room.host)

    def _batch(self, turn: Turn, vacancies: Vacancies, gap: float) -> int:
        demand = turn.demand
        if turn.left == 1 or demand.unit_seconds is None:
            return 1
        if demand.task not in self._unstarted:
            leases = self._usage.leases.get(demand.task, ())
            self._unstarted[demand.task] = demand.queued + sum(lease.unstarted for lease in leases)
        return min(turn.left, batches.batch_size(demand, self._unstarted[demand.task], vacancies.slots, gap))

    def _bind(self, turn: Turn, room: Room) -> None:
        if turn.demand.bind and turn.demand.bound_host is None:
            turn.demand = replace(turn.demand, bound_host=room.host.id)

    def _hoarding(self, turn: Turn) -> list[Held]:
        """The task's leases that have units waiting, the best to take from last."""
        task = turn.demand.task
        if task not in self._hoards:
            leases = [lease for lease in self._usage.leases.get(task, ()) if lease.unstarted]
            leases.sort(key=lambda lease: (lease.recalling, batches.backlog_seconds(lease, self.now)))
            self._hoards[task] = leases
        return self._hoards[task]

    def _share_out(self, turn: Turn) -> bool:
        """Get units back for a slot that would idle. Returns whether some are on their way."""
        lease = self._hoarding(turn).pop()
        if not lease.recalling and batches.backlog_seconds(lease, self.now) <= batches.ROUND_TRIP_SECONDS:
            # No event will tell if its running unit turns out to be a long one.
            self._decisions.again_in = batches.stranded_after(lease)
            return False
        self._take_back(lease, batches.units_to_keep(lease, self.now))
        return True

    def _make_room(self, turn: Turn, vacancies: Vacancies, kind: Hashable) -> None:
        run = turn.demand.claimant.run
        view = run if run in self._running else None
        if not vacancies.has_planned(view):
            if self._plans[kind] == _MOST_PLANS:
                return
            self._plans[kind] += bool(vacancies.rooms)
            for room in vacancies.rooms:
                room.wanted_at = max(room.wanted_at, turn.level)
        if not (found := vacancies.cheapest(turn, self._planner, view)):
            return
        room, plan = found
        room.claim(plan.leaving, vacancies.need, run)
        self._evict(plan.leaving, run)
        if plan.waits:
            room.hold = Hold(run, turn.level, self._planner.gap(turn, plan))
        else:
            turn.left -= 1
            self._bind(turn, room)
            self._turns.served(turn, room.host, again=turn.left > 0)

    def _evict(self, leaving: list[Leaving], run: int) -> None:
        """Nothing is stopped while the request would have to wait for something else anyway."""
        waits = any(each.exit == Exit.LATER for each in leaving)
        for each in leaving:
            if each.exit == Exit.PREEMPTED and not waits and each.lease.id not in self._told:
                self._told.add(each.lease.id)
                self._decisions.preempt.append(Preempt(each.lease.id, run))
            elif each.take_back:
                self._take_back(each.lease, 0)

    def _take_back(self, lease: Held, keep: int) -> None:
        if not lease.recalling and lease.id not in self._told:
            self._told.add(lease.id)
            self._decisions.take_back.append(TakeBack(lease.id, keep))

    def _reserve(self, turn: Turn, room: Room) -> None:
        demand, host = turn.demand, room.host
        run = demand.claimant.run
        if room.reserved_by is None and room.later is None and room.wanted_at <= turn.level:
            # Work that was placed there in this pass is ahead of the reservation.
            unchanged = room.now.units == len(host.leases)
            capped = any(exceeds(asked, cap) for _, _, cap, _, asked in self._usage.caps(demand))
            if (
                unchanged
                and not capped
                and not any([*self._matcher.unsuited(demand, host), *too_small(demand, host)])
            ):
                room.reserved_by = run
                self._decisions.reserve.append(Reserve(host.id, run))
        if room.reserved_by == run and not host.capabilities.cluster:
            leaving = [
                self._planner.leaving(turn, lease) for lease in host.leases if lease.claimant.run != run
            ]
            self._evict(
                [
                    each._replace(take_back=each.lease.unstarted > 0 and not each.lease.stopping)
                    for each in leaving
                ],
                run,
            )


def _grant(demand: Demand, share: Share) -> Grant:
    asked = demand.resources
    return Grant(
        **share._asdict(),
        enforce_memory=bool(asked.memory),
        time=asked.time,
        idle_time=asked.idle_time,
        nodes=asked.nodes,
    )
