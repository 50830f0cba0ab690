"""What the worker knows of its units and jobs. The cluster's folder is the truth, and this follows it.

Times named `*_at` are by `time.monotonic`; `started`, `ended` and `began` are the worker's epoch seconds.
Only `JobPlan` and `UnitNotes` are stored, and every later release must be able to read them.
"""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from workers.clusters.phases import POLLED, TRANSITIONS, IllegalTransition, Phase
from workers.clusters.schedulers.adapter import Seen
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Outcome
from workers.units.results.live import LiveCurves

OWN = "own"  # the pool of the units that get a job each

# What a unit's `started` file can say in place of the name of a job.
WITHDRAWN = "withdrawn"
UNKNOWN = "unknown"  # the file is still empty

# A pack is an allocation that runs many units. The last three kinds belong to OAR's hybrid mode.
JobKind = Literal["plain", "pack", "container", "inner", "besteffort"]


class JobPlan(BaseModel):
    """One submit command, as it is written down on the cluster before it runs."""

    name: str
    kind: JobKind
    leases: list[str] = []  # a job for each; a pack or a container is one job, with none
    pool: str = ""  # the units that a pack serves
    lanes: int = 0  # how many of them it runs at once
    time: float = 0
    container: str = ""  # the name of an inner job's container
    # What the job takes of a machine that has no scheduler.
    cpus: float = 0
    memory: int = 0
    gpus: list[str] = []


class UnitNotes(TypedDict, total=False):
    """What the spool keeps for the next worker, because the cluster's folder doesn't show it."""

    facts: dict[str, Any] | None  # noted once the upload is done
    stop: Outcome
    log_skipped: int


@dataclass(eq=False)
class Job:
    """A batch job, as last heard of. The scheduler decides its state, and may take any state back."""

    plan: JobPlan
    element: int  # its place in the plan's array
    created_at: float

    # From the submit command.
    id: str = ""
    answered: bool = False  # the command has ended
    complaint: str = ""  # what it said, if it gave no id
    refused: bool = False  # and that was a definite no

    # From the scheduler's listings.
    seen: Seen | None = None
    seen_at: float = -math.inf
    ran: bool = False  # it has been listed as running
    misses: int = 0  # listings in a row that lacked it
    over_at: float | None = None

    # From its folder.
    said: str | None = None  # the end of its own output, once it has been asked for
    began: float | None = None  # when a shared job's script started
    cores: int = 0
    retired: bool = False  # a pack that takes no more units

    # What the worker wants of it.
    retiring: bool = False  # a pack that should take no more units
    cancel_at: float | None = None
    cancelled: bool = False  # the cancel command has been run
    end_handled: bool = False  # a shared job is over, and its waiting units have been dealt with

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

    def cancel_by(self, at: float) -> None:
        """Have it cancelled at that time, unless an earlier one is set."""
        if self.cancelled:
            return
        if self.cancel_at is None or at < self.cancel_at:
            self.cancel_at = at


@dataclass(frozen=True)
class Exit:
    """A unit's `exit` file."""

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
    """One attempt of a unit. On a cluster, each lease holds exactly one."""

    lease: Lease
    ticket: str  # its name in the cluster's queue folder: POOL/ORDER.SECONDS.LEASE
    arrived_at: float
    _phase: Phase = Phase.NEW

    # Its upload.
    may_be_there: bool = False  # an upload has been tried, so a pack may have taken it
    trouble: str = ""  # why its files can't be copied for now
    facts: dict[str, Any] | None = None  # what it runs on, as known before it runs
    described: bool = False  # those have been reported

    curves: LiveCurves | None = None  # once it runs

    # Its job.
    job: Job | None = None
    route: JobKind | None = None  # the kind of job that OAR's hybrid mode has chosen for it

    # From its folder.
    claim: str = ""  # the name of the job that started it, WITHDRAWN or UNKNOWN
    claimed_at: float = math.inf
    started: float | None = None
    cpu_model: str = ""
    exit: Exit | None = None
    missing_at: float | None = None  # since when the folder has been absent

    # Its log and progress, in bytes.
    sizes: dict[str, int] = field(default_factory=dict)  # on the cluster
    copied: dict[str, int] = field(default_factory=dict)
    log_skipped: int = 0

    # Reasons to end it. These are wishes, not phases: a job may start it before a poll can withdraw it.
    stop: Outcome | None = None
    stop_sent: bool = False
    giving_back: bool = False  # to the server, if it hasn't started
    failure: str = ""  # why it fails, if it hasn't started

    # What the server has been told.
    announced: bool = False  # that it started
    told: tuple[str, ...] = ()  # its job's id, state and reason
    saved: list[Entry] | None = None  # its checkpoint

    # Its downloads.
    save_at: float = math.inf  # when the next checkpoint is due
    collecting_at: float | None = None  # when its outputs were first asked for
    retry_at: float = 0

    @property
    def phase(self) -> Phase:
        return self._phase

    def move_to(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self._phase]:
            raise IllegalTransition(f"Lease {self.lease.id} can't go from {self._phase} to {phase}.")
        self._phase = phase

    def record_claim(self, claim: str, now: float) -> bool:
        """Take in what its `started` file says. False if that is no news."""
        if self.claim not in ("", UNKNOWN) or claim == self.claim:
            return False
        self.claim = claim
        self.claimed_at = now
        if self._phase is not Phase.EXITED:
            self.move_to(self._phase_by_files())
        return True

    def record_exit(self, exit: Exit) -> bool:
        """Take in its `exit` file. False if that is no news."""
        if self._phase in (Phase.EXITED, Phase.WITHDRAWN):
            return False
        self.move_to(Phase.EXITED)
        self.exit = exit
        return True

    def postpone_collecting(self) -> None:
        self.move_to(self._phase_by_files())

    def _phase_by_files(self) -> Phase:
        if self.exit:
            return Phase.EXITED
        if self.claim == WITHDRAWN:
            return Phase.WITHDRAWN
        if self.claim == UNKNOWN:
            return Phase.CLAIMED
        return Phase.RUNNING

    @property
    def order(self) -> UnitOrder:
        return self.lease.units[0]

    @property
    def pool(self) -> str:
        return self.ticket.partition("/")[0]

    @property
    def own_job(self) -> Job | None:
        """Its job, unless other units share that."""
        if self.job and not self.job.is_shared:
            return self.job
        return None

    @property
    def may_have_started(self) -> bool:
        return self.claim not in ("", WITHDRAWN)

    @property
    def is_leaving(self) -> bool:
        """It must not start, if it hasn't yet."""
        return bool(self.stop or self.giving_back or self.failure or (self.job and self.job.is_over))

    @property
    def is_waiting(self) -> bool:
        """Ready to start, and meant to."""
        return self._phase is Phase.QUEUED and not self.is_leaving


@dataclass
class Board:
    """All units that have no result yet, and all jobs whose folders are still on the cluster."""

    units: dict[str, Unit] = field(default_factory=dict)  # by lease
    jobs: dict[str, list[Job]] = field(default_factory=dict)  # by their plan's name

    def units_in(self, phase: Phase) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.phase is phase]

    def polled_units(self) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.phase in POLLED]

    def all_jobs(self) -> Iterator[Job]:
        return (job for jobs in self.jobs.values() for job in jobs)

    def live(self, kind: JobKind | None = None) -> list[Job]:
        """The jobs that are not over, of one kind or of all."""
        return [job for job in self.all_jobs() if not job.is_over and kind in (None, job.plan.kind)]

    def unhandled_ends(self, kind: JobKind) -> list[Job]:
        over = [job for job in self.all_jobs() if job.plan.kind == kind and job.is_over]
        return [job for job in over if not job.end_handled]

    def enter(self, plan: JobPlan, now: float) -> None:
        """Add a plan's jobs, and give each to its unit. One whose unit has gone is cancelled."""
        jobs = [Job(plan, element, now) for element in range(len(plan.leases) or 1)]
        self.jobs[plan.name] = jobs
        for lease, job in zip(plan.leases, jobs, strict=False):
            if unit := self.units.get(lease):
                unit.job = job
            else:
                job.cancel_by(now)


def new_name() -> str:
    """15 characters, which is the most that older PBS versions take."""
    return f"simweb-{secrets.token_hex(4)}"
