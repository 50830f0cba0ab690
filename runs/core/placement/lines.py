"""Tasks that placement can't tell apart stand in one line, of which a pass reads only the front.

Within a pass hosts only fill. So once a line's front has had to wait, the tasks behind it would get
nothing either, and leaving them unread changes no decision.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

from runs.core.placement import fit
from runs.core.placement.types import Demand

Key = TypeVar("Key", bound=Hashable)


class Member(NamedTuple):
    """Sorts as the queue does."""

    waiting_since: float
    task: int


def likeness(demand: Demand) -> Hashable:
    """Equal for the tasks of a line. They must also agree in priority and submitter.

    A task that holds a lease, or whose run reserves a host, stands in no line. Those of a run that holds
    a lease stand in lines of that run's own, since a run never preempts itself.
    """
    spec = demand.spec
    size = demand.resources.model_dump_json()
    return fit.requirements(demand), size, demand.bind, spec.preemptible, spec.restartable


def tally(counts: Counter[Key], key: Key, more: int) -> None:
    """Keeps no zeros, so that the counter's length is the number of different keys."""
    counts[key] += more
    if not counts[key]:
        del counts[key]


class Line:
    """Its tasks differ only in what has been learned of them, which is counted by value."""

    def __init__(self, demand_of: Callable[[int], Demand]) -> None:
        self.demand_of = demand_of
        self.members: list[Member] = []
        self.memories: Counter[int | None] = Counter()
        self.durations: Counter[float | None] = Counter()

    def add(self, member: Member, memory: int | None, seconds: float | None) -> None:
        insort(self.members, member)
        tally(self.memories, memory, 1)
        tally(self.durations, seconds, 1)

    def remove(self, member: Member, memory: int | None, seconds: float | None) -> None:
        del self.members[bisect_left(self.members, member)]
        tally(self.memories, memory, -1)
        tally(self.durations, seconds, -1)

    @property
    def is_uniform(self) -> bool:
        return len(self.memories) == 1 and len(self.durations) == 1


class Reading:
    """How far one pass has got in a line."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.is_stuck = False  # the rest would only wait
        self.memories_without_room: set[int | None] = set()
        self._next = 0

    def next_demand(self) -> Demand | None:
        if self._next == len(self.line.members):
            return None
        self._next += 1
        return self.line.demand_of(self.line.members[self._next - 1].task)

    def skip_to(self, limit: Member) -> Demand | None:
        """Pass over the tasks ahead of `limit`, and give the last of them."""
        position = bisect_left(self.line.members, limit)
        if position <= self._next:
            return None
        self._next = position - 1
        return self.next_demand()
