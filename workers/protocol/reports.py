"""From a worker to the server, and the server's answers.

Times are the host's epoch seconds; the server corrects them by `Report.sent_at`.
"""

import base64
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from workers.protocol.capabilities import Capabilities
from workers.protocol.dependencies import Dependencies
from workers.protocol.message import Message
from workers.protocol.orders import Entries
from workers.protocol.results import Curve, Taken

Outcome = Literal["succeeded", "failed", "timed_out", "out_of_memory", "preempted", "lost", "cancelled"]
Stream = Literal["log", "progress"]
Content = Annotated[
    bytes,
    BeforeValidator(lambda value: base64.b64decode(value) if isinstance(value, str) else value),
    PlainSerializer(lambda value: base64.b64encode(value).decode()),
]

# A file up to this size travels inside the report that names it; a larger one is uploaded before.
INLINE_BYTES = 64 * 1024
# A worker splits its reports to stay near this much content. The server takes 16 times as much.
REPORT_BYTES = 4 * 1024**2


class Hello(Message):
    version: int
    instance: str  # random, kept in the worker's data folder: tells a restart from a second worker
    name: str = ""  # empty keeps the name that the token was made for
    capabilities: Capabilities


class Welcome(Message):
    name: str
    release: str
    # With the host's own user. An empty host name means "the host that you reach the server at".
    redis_url: str
    key_prefix: str


class Described(Message):
    """What a lease's units run on. It holds for each result that follows, until the next of its kind.

    Keys of `facts`, where they apply: cpu, gpus (models), os, arch, executable {path, sha256},
    python {version, packages {name: version}}, image {name, digest}, data {name: fingerprint},
    built_conda {name: version} (of `environment.conda`),
    variables {name: search path}. Once a unit has run, also: programs and libraries {path: sha256},
    pythons {path: {version, packages, contents {name: hash}}}, conda {folder: {name: version}}, and
    unseen (what could not be checked, in words).
    """

    kind: Literal["described"] = "described"
    lease: str
    facts: dict[str, Any]
    fingerprint: str  # a hash of the facts known before a unit runs, but for hardware models and paths
    dependencies: Dependencies | None = None  # without them, a result is never reused


class Job(Message):
    """The batch scheduler's own words for a lease's job."""

    kind: Literal["job"] = "job"
    lease: str
    id: str
    state: str
    reason: str = ""


class Started(Message):
    """May be left out when `Finished` is in the same report."""

    kind: Literal["started"] = "started"
    lease: str
    index: int
    at: float


class Checkpointed(Message):
    kind: Literal["checkpointed"] = "checkpointed"
    lease: str
    index: int
    files: Entries


class Plotted(Message):
    """A running unit's curves, in place of those before."""

    kind: Literal["plotted"] = "plotted"
    lease: str
    index: int
    curves: dict[str, Curve]
    results: dict[str, Taken] = {}  # as they now stand, under `Work.watched`


class Finished(Message):
    """Sent with or after the last of its log and files."""

    kind: Literal["finished"] = "finished"
    lease: str
    index: int
    outcome: Outcome
    exit_code: int | None = None  # 128 + N after signal N
    message: str = ""  # the cause, as a sentence, where the exit code doesn't tell it
    started_at: float
    ended_at: float
    peak_memory: int | None = None
    cpu_seconds: float | None = None
    log_size: int = 0
    outputs: Entries = []  # sorted by path; under `keep: host`, only summary.json is uploaded
    lacks_outputs: bool = False  # it didn't succeed, and one of them could not be kept
    checkpoint: Entries | None = None  # None leaves the last one in place
    warnings: list[str] = []
    folder: str = ""  # where a failed unit's folder stays on the host
    results: dict[str, Taken] = {}  # for `Work.results`, if its program succeeded, or see `Work.watched`
    curves: dict[str, Curve] = {}


class Reused(Message):
    kind: Literal["reused"] = "reused"
    lease: str
    index: int
    result: str = ""  # which of the unit's `results`
    taken_from: int | None = None  # the attempt that its `Kept` named, if it had one
    results: dict[str, Taken] = {}
    curves: dict[str, Curve] = {}


class Released(Message):
    """These units were never started, and never will be under this lease."""

    kind: Literal["released"] = "released"
    lease: str
    indexes: list[int]


class Closed(Message):
    """A lease's last event. Its share is free, and any unit that never started is released."""

    kind: Literal["closed"] = "closed"
    lease: str


class Peeked(Message):
    kind: Literal["peeked"] = "peeked"
    id: str
    files: Entries = []  # `path` and `size` only; at most 2,000
    content: Content = b""  # at most 1 MiB
    offset: int = 0  # of the content; an old worker ignores the order's, and reads from the start
    size: int = 0
    error: str = ""


Event = Annotated[
    Described | Job | Started | Checkpointed | Plotted | Finished | Reused | Released | Closed | Peeked,
    Field(discriminator="kind"),
]


class Position(Message):
    lease: str
    index: int
    stream: Stream = "log"
    offset: int


class Chunk(Position):
    data: Content


class Report(Message):
    """Written with `json.dumps(report.model_dump())`. A worker has one report in flight at a time."""

    instance: str
    sent_at: float
    # Every lease that it has taken and whose `Closed` the server hasn't accepted yet. Being here
    # confirms a lease; a confirmed lease that goes missing from here is lost.
    held: list[str] = []
    events: list[Event] = []
    chunks: list[Chunk] = []
    blobs: dict[str, Content] = {}
    capabilities: Capabilities | None = None  # when they have changed
    # Why it can take no new work now: a full disk, a deaf Celery consumer, a cluster out of reach.
    trouble: str = ""
    load: float | None = None  # busy CPUs
    memory_used: int | None = None


class Reply(Message):
    # If either of these has items, no event was applied: send what they ask for, and the events again.
    rewind: list[Position] = []  # the server has only this much of a stream
    missing: list[str] = []  # blobs that events name and the server lacks

    unknown: list[str] = []  # held leases that the server has no use for: kill and forget them
    check_paths: list[str] = []  # answer in `Capabilities.paths`, and keep the answers current
