"""The API's replies, for its OpenAPI schema.

`runs.queries.objects` builds them, and `simweb.client.records` types them for the client. A new field goes in
all three; tests/server/test_reply_fields.py holds them together.
"""

from datetime import datetime
from functools import cache
from types import GenericAlias
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model

from runs.core.spec import Resources
from workers.protocol.capabilities import Capabilities


class Shape(BaseModel):
    model_config = ConfigDict(defer_build=True)


@cache
def page_of(shape: type[BaseModel]) -> type[BaseModel]:
    fields: dict[str, Any] = {"results": GenericAlias(list, shape), "next": str | None}
    return create_model(f"{shape.__name__}List", __base__=Shape, **fields)


class Problem(Shape):
    message: str
    file: str
    line: int | None


class Note(Problem):
    kind: str


class Secret(Shape):
    name: str
    set_by: str | None
    set_at: datetime
    usable: bool  # false if the server no longer has the key to it


class Error(Shape):
    detail: str
    errors: list[Problem]


class RecordedSource(Shape):
    name: str
    snapshot: str
    commit: str | None
    branch: str | None
    remote: str | None
    changed_files: list[str]
    diff_sha256: str | None
    left_out: list[dict[str, str]]
    times: str | None = None
    folder: str | None = None
    version: str | None = None
    submodules: dict[str, str] = {}
    edited_from: dict[str, Any] | None = None
    projects: list[dict[str, str]] = []


class Reuse(Shape):
    run: int
    units: int


class NotReused(Shape):
    reason: str
    units: int


class StoodFor(Shape):
    run: int
    task: str


class Kin(Shape):
    """`kind` is reuse, from_run or round."""

    run: int
    kind: str


class Task(Shape):
    id: str
    state: str
    message: str
    warning: str
    swept: bool
    depends_on: list[str]
    total: int | None
    counts: dict[str, int]
    reused_from: list[Reuse]
    not_reused: list[NotReused]
    from_run: StoodFor | None
    summary: dict[str, Any] | None
    stats: dict[str, dict[str, float | str]] | None
    waiting_for: list[str]
    eta_seconds: float | None
    started_at: datetime | None
    ended_at: datetime | None


class Run(Shape):
    id: int
    url: str
    name: str
    state: str
    message: str
    group: str | None
    project: str | None
    owner: str
    agent: str | None
    priority: int
    params: dict[str, str]
    sources: list[RecordedSource]
    directory: str
    notes: list[Note]
    tasks: list[Task]
    note: str
    tags: list[str]
    starred: bool
    alias: str | None
    rerun_of: int | None
    bisection: int | None
    round: int | None
    loop: int | None
    built_on: list[Kin]
    used_by: list[Kin]
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    eta_seconds: float | None


class Attempt(Shape):
    number: int
    host: str
    outcome: str | None
    exit_code: int | None
    message: str
    warnings: list[str]
    started_at: datetime | None
    ended_at: datetime | None
    peak_memory: int | None
    cpu_seconds: float | None
    log_size: int
    folder: str
    job: dict[str, str] | None
    cached_from: int | None
    environment: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    resources: dict[str, Any] = {}


class MeanEstimate(Shape):
    """A number that isn't finite is text."""

    n: int
    mean: float | str
    sd: float | None
    low: float | str | None
    high: float | str | None


class PointEstimates(Shape):
    point: dict[str, str]
    units: int
    keys: dict[str, MeanEstimate]


class Points(Shape):
    results: list[PointEstimates]
    next: str | None


class Unit(Shape):
    index: int
    replicate: int
    params: dict[str, str]
    point: dict[str, str]
    derived: dict[str, str]
    state: str
    stop_reason: str
    summary: dict[str, Any] | None
    attempt: int | None
    attempts: list[Attempt]


class Curve(Shape):
    name: str
    against: str
    x: list[float]
    y: list[float | None]
    skipped_until: float | None
    sampled: bool


class Curves(Shape):
    curves: list[Curve]


class File(Shape):
    path: str
    sha256: str = ""
    size: int = 0
    executable: bool = False
    link: str = ""
    kept_on: str = ""


class ReplayedAttempt(Shape):
    host: str
    on_cluster: bool
    outcome: str | None
    exit_code: int | None
    message: str
    cached_from: int | None


class Replay(Shape):
    order: dict[str, Any]
    inputs: dict[str, list[File]]
    attempt: ReplayedAttempt | None


class Snapshot(Shape):
    id: str
    file_count: int
    size: int


class NewSnapshot(Snapshot):
    times: str | None
    left_out: list[dict[str, str]]


class Missing(Shape):
    missing: list[str]
    partial: dict[str, int] = {}


class Stored(Shape):
    stored: int


class Fit(Shape):
    name: str
    fits: bool
    reasons: list[str]


class OutlinedTask(Shape):
    id: str
    units: int | None
    depends_on: list[str]


class Validation(Shape):
    valid: bool
    name: str
    params: dict[str, str]
    tasks: list[OutlinedTask]
    notes: list[Note]


class EstimatedTask(OutlinedTask):
    resources: Resources
    learned: bool
    reused: int | None  # units; None where that can't be told yet
    not_reused: list[NotReused]
    unit_seconds: float | None
    seconds: float | None
    hosts: list[Fit]


class Estimate(Shape):
    name: str
    params: dict[str, str]
    priority: int
    seconds: float | None
    tasks: list[EstimatedTask]
    notes: list[Note]


class WaitingTask(Shape):
    id: str
    state: str
    message: str
    waiting_for: list[str]
    hosts: list[Fit]


class Failure(Shape):
    task: str
    count: int
    index: int
    params: dict[str, str]
    outcome: str
    exit_code: int | None
    message: str
    log_tail: str


class Why(Shape):
    run: int
    state: str
    message: str
    tasks: list[WaitingTask]
    failures: list[Failure]


class RunWorkflow(Shape):
    file: str
    text: str
    resolved: dict[str, Any]


class Me(Shape):
    name: str
    kind: str
    person: str
    admin: bool
    read_only: bool
    priority: int
    release: str
    limits: dict[str, int]


class HostLease(Shape):
    run: int
    task: str
    cpus: float
    memory: int
    gpus: list[str]
    job: dict[str, str] | None


class Host(Shape):
    name: str
    state: str
    trouble: str
    draining: bool
    reserved_by: int | None
    last_contact: datetime | None
    load: float | None
    memory_used: int | None
    capabilities: Capabilities
    in_use: dict[str, float]
    leases: list[HostLease]


class Queued(Shape):
    run: int
    name: str
    task: str
    owner: str
    agent: str | None
    priority: int
    next_priority: int
    queued: int


class SeatHolder(Shape):
    run: int
    task: str
    host: str
    seats: int
    kept_until: datetime | None  # for work that was lost, and may still be running


class LicencePool(Shape):
    name: str
    seats: int
    in_use: int
    holders: list[SeatHolder]


class Event(Shape):
    id: int
    at: datetime
    kind: str
    actor: str | None
    run: int | None
    task: str | None
    host: str | None
    message: str
