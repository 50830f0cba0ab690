"""The queue and the fleet as placement sees them, and the decisions that it returns.

Times are epoch seconds.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from runs.core.spec import Resources, TaskSpec
from workers.protocol.capabilities import Capabilities
from workers.protocol.host_kinds import HostKind
from workers.protocol.orders import Grant


@dataclass(frozen=True)
class Quota:
    """A cap on what an identity uses at once. A person's covers their agents too."""

    identity: str
    cpus: float | None = None
    gpus: int | None = None


@dataclass(frozen=True)
class Holder:
    """A lease that has seats of a pool."""

    lease: str
    run: int
    task: str
    host: str
    host_id: int
    seats: int
    kept_until: float | None = None  # of a lost lease, whose unit may be running all the same
    may_yet_arrive: bool = False  # it was lost on its way to a host that now answers


@dataclass(frozen=True)
class Pool:
    """Seats of a licence, which the whole fleet shares."""

    name: str
    seats: int
    holders: tuple[Holder, ...] = ()

    @cached_property
    def in_use(self) -> int:
        return sum(holder.seats for holder in self.holders)


@dataclass(frozen=True)
class Claimant:
    """Whose work it is."""

    run: int
    priority: int
    identity: str
    person: str
    quotas: tuple[Quota, ...] = ()
    served_at: float | None = None  # when the person last got a lease, for any task, even one that has ended
    short_streak: int = 0  # how many of the person's tasks in a row have just turned out short


@dataclass(frozen=True)
class Demand:
    """A task that is ready, and has units queued or leased."""

    task: int
    claimant: Claimant
    spec: TaskSpec
    resources: Resources  # of its next unit; these count, not the spec's
    queued: int  # units without a lease; may be 0
    ready_at: float
    served_at: float | None = None  # when it last got a lease
    learned_memory: int | None = None  # booked, up to what the host has, where no memory is stated
    unit_seconds: float | None = None  # measured in this run, else learned from earlier ones
    measured: int = 0  # how many of this task's units that figure rests on
    bound_host: int | None = None  # by `single-host`, or by outputs kept on a host
    bind: bool = False  # its first lease chooses the host for all of its units
    reserve: int | None = None  # the host that its run wants to itself
    pools: Mapping[str, Pool] = field(default_factory=dict)  # the fleet's, if its task names any


@dataclass(frozen=True)
class Held:
    """A lease that holds a share of a host."""

    id: str
    task: int
    claimant: Claimant
    spec: TaskSpec
    grant: Grant
    leased_at: float
    started_at: float | None = None  # of its running unit
    checkpointed_at: float | None = None  # of that unit, if it holds a checkpoint
    unstarted: int = 0  # units behind the one that is running or about to
    unit_seconds: float | None = None
    stopping: bool = False
    recalling: bool = False  # it has been asked to give back unstarted units

    @property
    def began_at(self) -> float:
        """When its running unit started or, where that isn't known, when it was leased."""
        return self.leased_at if self.started_at is None else self.started_at

    def elapsed(self, now: float) -> float:
        return max(0.0, now - self.began_at)


@dataclass(frozen=True)
class HostView:
    id: int
    name: str
    capabilities: Capabilities
    online: bool = True
    draining: bool = False
    trouble: str = ""
    reserved_by: int | None = None  # a run
    leases: tuple[Held, ...] = ()

    @cached_property
    def kind(self) -> HostKind:
        return self.capabilities.kind


@dataclass(frozen=True)
class Reason:
    """Why a unit doesn't fit a host, as words that follow its name: "has 8 CPUs, not 16"."""

    text: str
    lasting: bool = False  # no amount of waiting mends it


@dataclass(frozen=True)
class Place:
    task: int
    host: int
    grant: Grant
    count: int  # how many of the task's next queued units
    priority: int = 0  # its run's, which the host is told
    followers: tuple[int, ...] = ()  # tasks of one unit each, which have the slot in turn after it


@dataclass(frozen=True)
class Preempt:
    lease: str
    for_run: int


@dataclass(frozen=True)
class TakeBack:
    lease: str
    keep: int  # unstarted units that stay


@dataclass(frozen=True)
class Reserve:
    host: int
    run: int


@dataclass
class Decisions:
    reserve: list[Reserve] = field(default_factory=list)
    place: list[Place] = field(default_factory=list)
    take_back: list[TakeBack] = field(default_factory=list)
    preempt: list[Preempt] = field(default_factory=list)
    again_in: float | None = None  # seconds after which to decide again, though nothing has happened
