"""An attempt as a transition reads it, and the rows that the transition writes back.

These stand in for model instances, which cost more to load and save than a short unit takes to run.
"""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import NamedTuple

from runs.core.summaries import Summary
from workers.protocol.files import Entry


@dataclass(slots=True)
class OpenAttempt:
    """An attempt that has no outcome yet, with what matters of its unit."""

    id: int
    index: int
    number: int
    started_at: datetime | None
    cache_key: str
    unit_id: int
    unit_state: str
    unit_lease: str | None  # the lease whose result will count; after a loss, it may be another one
    unit_attempt: int | None  # the number of the attempt that counts
    unit_failures: int
    unit_timeouts: int
    unit_memory_kills: int
    unit_memory: int | None
    unit_stop: str
    unit_stop_reason: str


# For `values_list` on attempts. They follow from the fields, so that the two can't get out of order.
OPEN_ATTEMPT_COLUMNS = tuple(field.name.replace("unit_", "unit__") for field in fields(OpenAttempt))


@dataclass(slots=True, kw_only=True)
class AttemptResult:
    """How an attempt ended: as its host reported, as the cache has it, or as the server presumes."""

    outcome: str
    message: str = ""
    exit_code: int | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    peak_memory: int | None = None
    cpu_seconds: float | None = None
    log_size: int = 0
    folder: str = ""
    outputs: list[Entry] | None = None
    warnings: list[str] | None = None
    summary: Summary | None = None
    platform: str | None = None  # the id of what it ran on
    cached_from: int | None = None  # the run that computed it
    is_whole: bool = False  # though it was cancelled, all of its outputs and required results are here
    presumed: bool = False  # its host fell silent, and may yet come back with the real result

    @property
    def seconds(self) -> float | None:
        if self.started_at and self.ended_at:
            return (self.ended_at - self.started_at).total_seconds()
        return None


class UnitUpdate(NamedTuple):
    """For `prepared.update_each`."""

    state: str
    lease: str | None
    attempt: int | None
    failures: int
    timeouts: int
    memory_kills: int
    memory: int | None
    summary: str | None  # JSON
    seconds: float | None
    peak_memory: int | None
    where_id: int
    where_state: str


class AttemptUpdate(NamedTuple):
    """For `prepared.update_each`. Times are as `prepared.timestamp` gives them."""

    outcome: str
    message: str
    exit_code: int | None
    started_at: object
    ended_at: object
    peak_memory: int | None
    cpu_seconds: float | None
    log_size: int
    folder: str
    outputs: str | None  # JSON
    warnings: str | None  # JSON
    platform: str | None
    cached_from: int | None
    presumed: bool
    where_id: int
    where_outcome: str
