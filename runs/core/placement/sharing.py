"""Short tasks share a slot: their leases go to the host together, and run there one after another.

Nothing need be known of a task for that. If one turns out long, its host gives back those behind it
(`workers/local/shared_slots.py`), so a wrong guess costs a round trip and never holds a slot.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

from runs.core.placement.capacity import Need
from runs.core.placement.host_search import HostSearch
from runs.core.placement.host_state import HostState
from runs.core.placement.lines import Line
from runs.core.placement.types import Demand, Place

# Beside a task that takes longer, a round trip to the server hardly counts.
SHORT_SECONDS = 0.1
# A slot stands idle for a round trip after its last task, so more would gain little.
MOST_FOLLOWERS = 100


@dataclass
class Opening:
    """A slot that this pass has given to the front of a line."""

    place: Place
    state: HostState
    # Someone else waits for this host. A task that may be long must then take its own turn.
    is_contested: bool = False
    followers: list[int] = field(default_factory=list)

    @property
    def shared_place(self) -> Place:
        return replace(self.place, followers=tuple(self.followers))


def may_lead(line: Line, opening: Opening) -> bool:
    """Whether others of its line may follow it in its slot."""
    demand = line.demand_of(opening.place.task)
    state = opening.state
    if not demand.claimant.short_streak or not state.host.capabilities.shares_slots:
        return False
    # Room is kept there for a request that waits. If that is the line's next, following serves it sooner.
    if state.window and state.window.line is not line:
        return False
    # If the host is lost, nobody can tell which of the leases had started.
    if not demand.spec.restartable:
        return False
    # Seats are counted by lease, and a task that stays on one host must choose it with care.
    if demand.resources.licences or demand.bind:
        return False
    return _is_small(demand)


def fill(line: Line, openings: Sequence[Opening], search: HostSearch, placed: set[int]) -> None:
    """Deal the line's next tasks out to the slots, in order."""
    streak = line.demand_of(openings[0].place.task).claimant.short_streak
    # The slots that are busy now will want their part too.
    even_share = math.ceil((len(line.members) - len(openings)) / search.slots)
    most = min(MOST_FOLLOWERS, streak, even_share)
    for opening, demand in zip(cycle(openings), _unplaced(line, placed), strict=False):
        if len(opening.followers) == most or not _is_small(demand):
            return
        if opening.is_contested and demand.unit_seconds is None:
            return
        if not _widen(opening, Need.of(demand)):
            return
        opening.followers.append(demand.task)


def _is_small(demand: Demand) -> bool:
    return demand.queued == 1 and (demand.unit_seconds or 0) <= SHORT_SECONDS


def _unplaced(line: Line, placed: set[int]) -> Iterator[Demand]:
    return (line.demand_of(member.task) for member in line.members if member.task not in placed)


def _widen(opening: Opening, need: Need) -> bool:
    """The slot books the most memory that any of its tasks has been seen to need, if that is free."""
    state = opening.state
    grant = opening.place.grant
    more = need.memory - grant.memory
    if more <= 0:
        return True
    if opening.is_contested or (state.host.capabilities.memory and more > state.free.memory):
        return False
    wider = grant.model_copy(update={"memory": need.memory})
    state.free.release(grant)
    state.free.book(wider)
    opening.place = replace(opening.place, grant=wider)
    return True
