"""What the worker knows of its units and jobs. The cluster's folder is the truth, and this follows it.

Times named `*_at` are by `time.monotonic`; `started`, `ended` and `began` are the worker's epoch seconds.
"""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from workers.clusters.schedulers.adapter import Seen
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Outcome

OWN = "own"  # the pool of the units that get a job each
Phase = Literal["new", "staging", "staged", "collecting"]


class JobPlan(BaseModel):
    """One submit command, as it is written down on the cluster before it runs."""

    name: str
    kind: Literal["plain", "inner", "besteffort", "pack", "container"]
    leases: list[str] = []  # a job for each; a pack or a container is one job, with none
    pool: str = ""
    lanes: int = 0
    time: float = 0
    container: str = ""  # the name of an inner job's
    cpus: float = 0
    memory: int = 0
    gpus: list[str] = []


@dataclass(eq=False)
class Job:
    plan: JobPlan
    element: int
    created_at: float
    id: str = ""
    answered: bool = False  # the submit command has ended
    complaint: str = ""  # what it said, if it gave no id
    refused: bool = False
    seen: Seen | None = None
    seen_at: float = -math.inf
    ran: bool = False
    misses: int = 0
    over_at: float | None = None
    said: str | None = None  # the end of its own output, once it has been asked for
    began: float | None = None
    cores: int = 0
    retired: bool = False  # a pack that takes no more units
    retiring: bool = False
    unwanted_at: float | None = None  # when to cancel it
    cancelled: bool = False
    judged: bool = False

    @property
    def is_shared(self) -> bool:
        return not self.plan.leases

    @property
    def is_over(self) -> bool:
        return self.over_at is not None

    @property
    def is_gone(self) -> bool:
        """Over, with no word from the scheduler on how."""
        return self.is_over and not (self.seen and self.seen.phase == "over")

    @property
    def is_queued(self) -> bool:
        return not self.is_over and bool(self.seen and self.seen.phase == "queued")

    def drop(self, at: float) -> None:
        if not self.cancelled:
            self.unwanted_at = at if self.unwanted_at is None else min(at, self.unwanted_at)


@dataclass(frozen=True)
class Exit:
    code: int
    cause: str  # why the job's script stopped the unit, or couldn't start it
    ended: float
    cpu_seconds: float | None
    log_size: int
    listed: bool  # whether it left files
    read_at: float
    peak_memory: int | None = None


@dataclass(eq=False)
class Unit:
    lease: Lease
    ticket: str  # POOL/ORDER.SECONDS.LEASE
    arrived_at: float
    phase: Phase = "new"
    may_be_there: bool = False  # an upload has been tried, so a pack may have taken it
    retry_at: float = 0
    trouble: str = ""  # why its files can't be copied for now
    facts: dict[str, Any] | None = None
    job: Job | None = None
    route: str = ""
    claim: str = (
        ""  # the name of the job that started it, "withdrawn", or "unknown" while that is being written
    )
    claimed_at: float = math.inf
    started: float | None = None
    announced: bool = False
    cpu_model: str = ""
    exit: Exit | None = None
    missing_at: float | None = None
    sizes: dict[str, int] = field(default_factory=dict)  # of its streams on the cluster
    copied: dict[str, int] = field(default_factory=dict)
    log_skipped: int = 0
    stop: Outcome | None = None
    stop_sent: bool = False
    giving_back: bool = False  # to the server, if it hasn't started
    failure: str = ""  # why it fails, if it hasn't started
    told: tuple[str, ...] = ()
    saved: list[Any] | None = None  # the checkpoint that the server has
    save_at: float = math.inf
    collecting_at: float | None = None

    @property
    def order(self) -> UnitOrder:
        return self.lease.units[0]

    @property
    def pool(self) -> str:
        return self.ticket.partition("/")[0]

    @property
    def is_leaving(self) -> bool:
        return bool(self.stop or self.giving_back or self.failure or (self.job and self.job.is_over))

    @property
    def is_waiting(self) -> bool:
        """Ready to start, and meant to."""
        return self.phase == "staged" and not self.claim and not self.is_leaving


@dataclass
class Board:
    units: dict[str, Unit] = field(default_factory=dict)
    jobs: dict[str, list[Job]] = field(default_factory=dict)  # by their plan's name

    def all_jobs(self) -> Iterator[Job]:
        return (job for jobs in self.jobs.values() for job in jobs)

    def live(self, *kinds: str) -> list[Job]:
        return [job for job in self.all_jobs() if not job.is_over and (not kinds or job.plan.kind in kinds)]

    def enter(self, plan: JobPlan, now: float) -> None:
        self.jobs[plan.name] = [Job(plan, element, now) for element in range(len(plan.leases) or 1)]
        for lease, job in zip(plan.leases, self.jobs[plan.name], strict=False):
            if unit := self.units.get(lease):
                unit.job = job
            else:
                job.drop(now)


def new_name() -> str:
    """15 characters, which is the most that older PBS versions take."""
    return f"simweb-{secrets.token_hex(4)}"
