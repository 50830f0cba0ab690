"""What an adapter is given, and what it gives back. Its commands are bash text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from workers.protocol.reports import Outcome

JobPhase = Literal["queued", "active", "over"]

# The scheduler may have taken the job although its command failed, or may take it later.
_PASSING = re.compile(
    r"timed? ?out|unable to (contact|connect)|can ?not connect|connection (refused|reset)|not responding"
    r"|try again|temporar|communication|zero bytes|end of file|LSF is down"
    # More of Slurm's, as in its slurm_errno.c: a broken exchange, and a controller that is busy or changing.
    r"|unexpected (message|missing socket)|message (send|receive) failure|insane message length"
    r"|header lengths are longer|would block|delayed socket error|connection rejected|credential expired"
    r"|standby mode|rate limit exceeded|submissions disabled|locked by another sibling",
    re.IGNORECASE,
)
_QUEUE_FULL = re.compile(
    r"MaxSubmit|MaxJobCount|job queue full|would exceed .*limit|maximum number of jobs|job threshold"
    r"|more than \d+ jobs",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Request:
    """One submit command. `cpus`, `memory` and `gpus` are for each node."""

    name: str
    folder: str  # holds `script`; the scheduler's own output goes to files there named log*
    cpus: int = 1
    memory: int = 0
    gpus: int = 0
    time: float | None = None
    nodes: int = 1
    count: int = 1  # more than one is an array
    options: Sequence[str] = ()
    grace: float = 0  # the warning that it wants before its time is up

    def leaves(self, pattern: str) -> bool:
        """Whether no option matches. One that does is the user's own term, which would clash with ours."""
        return not any(re.search(pattern, option) for option in self.options)

    @property
    def megabytes(self) -> int:
        return math.ceil(self.memory / 1024**2)

    @property
    def minutes(self) -> int:
        return math.ceil((self.time or 0) / 60)

    @property
    def clock(self) -> str:
        return f"{self.minutes // 60}:{self.minutes % 60:02}:00"


class Reply(NamedTuple):
    code: int
    out: str
    err: str = ""


@dataclass(frozen=True)
class Seen:
    """A job as the scheduler lists it. A state that nobody has heard of is `active`, never `over`."""

    id: str
    state: str
    phase: JobPhase
    reason: str = ""
    outcome: Outcome | None = None  # if the scheduler ended it, and says why
    name: str = ""
    element: int = 0  # its place in its array, from 0


class NoAnswer(Exception):
    """The status query failed, which says nothing of any job."""


class Scheduler(Protocol):
    title: str
    commands: tuple[str, ...]
    element: str  # bash arithmetic for a job's place in its array; empty where there are no arrays

    def submit(self, request: Request) -> str:
        """Run in the request's folder."""

    def accepted(self, reply: Reply, count: int) -> list[str]:
        """The id of each job, or nothing if the reply shows none."""

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        """One command for all jobs. The last reply lacked `missing`; `names` have no known id."""

    def parse(self, reply: Reply) -> list[Seen]: ...

    def cancel(self, ids: Sequence[str]) -> str: ...


def is_queue_full(reply: Reply) -> bool:
    return bool(_QUEUE_FULL.search(reply.out + reply.err))


def is_refusal(reply: Reply) -> bool:
    """Whether a submit command that printed no id has surely made no job, and never would."""
    # 124 and above: `timeout` or a signal ended it, or it is missing. OAR has refusals of its own up there.
    interrupted = reply.code == 124 or 128 < reply.code < 160
    passing = _PASSING.search(reply.out + reply.err) or is_queue_full(reply)
    return bool(reply.code) and not interrupted and not passing
