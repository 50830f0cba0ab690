"""What happens to a lease's attempts, and through them to its units."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import F

from runs.core.states import (
    CANCELLED,
    FINAL,
    MEMORY_RETRY_FACTOR,
    OUT_OF_MEMORY,
    PREEMPTED,
    QUEUED,
    RUNNING,
    SUCCEEDED,
    IllegalMove,
    Setbacks,
    after_attempt,
)
from runs.core.summaries import Summary
from runs.messaging import notices
from runs.models import Attempt, Lease, Unit, prepared
from runs.models.fields import storable, to_json
from runs.results.failures import cause
from runs.transitions import consequences
from runs.transitions.change import Change
from workers.protocol.files import Entry
from workers.protocol.quantities import format_size

REMEMBERED = 20  # measurements of each kind of task
NOTED_FAILURES = 20  # of each task; its units list the rest


@dataclass(slots=True)
class Seat:
    """An attempt that has no outcome yet, with what matters of its unit."""

    id: int
    index: int
    number: int
    started_at: datetime | None
    cache_key: str
    unit_id: int
    state: str
    holder: str | None  # the lease whose result counts, which after a loss may be another
    counting: int | None
    failures: int
    timeouts: int
    memory_kills: int
    memory: int | None


SEAT_FIELDS = (
    *("id", "index", "number", "started_at", "cache_key", "unit_id"),
    *(
        f"unit__{name}"
        for name in ("state", "lease", "attempt", "failures", "timeouts", "memory_kills", "memory")
    ),
)
_seats = prepared.Prepared(
    lambda lease, low, high: (
        Attempt.objects.filter(lease=lease, outcome="", index__gte=low, index__lte=high)
        .order_by()
        .values_list(*SEAT_FIELDS)
    ),
    *(str, int, int),
)


@dataclass(slots=True)
class Ending:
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
    cached_from: int | None = None
    presumed: bool = False


_UNIT_FIELDS = (
    *("state", "lease", "attempt", "failures", "timeouts", "memory_kills", "memory"),
    *("summary", "seconds", "peak_memory"),
)
_ATTEMPT_FIELDS = (
    *("outcome", "message", "exit_code", "started_at", "ended_at", "peak_memory", "cpu_seconds"),
    *("log_size", "folder", "outputs", "warnings", "cached_from", "presumed"),
)


class Attempts:
    """Changes to one lease's attempts, gathered so that `write` needs two statements for all of them."""

    def __init__(self, change: Change, lease: Lease) -> None:
        self.change, self.lease = change, lease
        self.task = change.task(lease.task_id)
        self._units: list[tuple[Any, ...]] = []
        self._attempts: list[tuple[Any, ...]] = []
        self._stamp = connection.ops.adapt_datetimefield_value

    def open_seats(self, low: int = 0, high: int = 2**31 - 1) -> dict[int, Seat]:
        self.write()
        return {row[1]: Seat(*row) for row in _seats(self.lease.id, low, high)}

    def start(self, seat: Seat, at: datetime) -> None:
        if seat.started_at:
            return
        seat.started_at = at
        prepared.update(Attempt, ("started_at",), ("id",), [(self._stamp(at), seat.id)])
        self.lease.running_since, self.lease.checkpointed_at = at, None
        if self._holds(seat):
            seat.counting = seat.number
            self.move(seat, RUNNING, self.lease.id)
            consequences.mark_started(self.change, self.task, at)
            self.change.groups.add(notices.log_group(self.task.id, seat.index))

    def checkpoint(self, seat: Seat, files: list[Entry]) -> None:
        if self._holds(seat):
            Unit.objects.filter(id=seat.unit_id).update(checkpoint=files or None)
            self.lease.checkpointed_at = self.change.now if files else None

    def end(self, seat: Seat, ending: Ending) -> None:
        if ending.outcome in (CANCELLED, PREEMPTED) and self.lease.stop_reason:
            ending.message = self.lease.stop_reason
        if self._holds(seat):
            self._end_unit(seat, ending)
        elif not ending.presumed:
            ending.outcome, ending.message = CANCELLED, "another attempt of this unit counts instead"
        self._attempts.append(
            (
                *(ending.outcome, storable(ending.message), ending.exit_code),
                *(
                    self._stamp(ending.started_at or seat.started_at),
                    self._stamp(ending.ended_at or self.change.now),
                ),
                *(ending.peak_memory, ending.cpu_seconds, ending.log_size, ending.folder),
                *(to_json(ending.outputs or None), to_json(ending.warnings or None)),
                *(ending.cached_from, ending.presumed, seat.id, ""),
            )
        )
        self.lease.pending -= 1
        self.lease.running_since = self.lease.checkpointed_at = None
        if seat.started_at:  # viewers of a unit that began and ended in one report find out by themselves
            self.change.groups.add(notices.log_group(self.task.id, seat.index))

    def release(self, seats: Iterable[Seat]) -> None:
        """Forget attempts that never started."""
        if not (seats := list(seats)):
            return
        for seat in filter(self._holds, seats):
            seat.counting = None if seat.counting == seat.number else seat.counting
            self.move(seat, CANCELLED if self.task.halted else QUEUED, None)
        attempts = Attempt.objects.filter(id__in=[seat.id for seat in seats])
        last = attempts.filter(unit__next_attempt=F("number") + 1)
        Unit.objects.filter(id__in=last.values("unit")).update(next_attempt=F("next_attempt") - 1)
        attempts.delete()
        self.lease.pending -= len(seats)

    def move(self, seat: Seat, state: str, holder: str | None, ending: Ending | None = None) -> None:
        self.change.count(self.task, seat.state, state)
        self.task.leased += bool(holder) - bool(seat.holder)
        result = (to_json(ending.summary), _seconds(ending), ending.peak_memory) if ending else (None,) * 3
        setbacks = (seat.failures, seat.timeouts, seat.memory_kills, seat.memory)
        self._units.append((state, holder, seat.counting, *setbacks, *result, seat.unit_id, seat.state))
        seat.state, seat.holder = state, holder
        if state in FINAL and self.task.followed:
            self.change.ended[self.task.id].append((seat.index, state))
        self.change.wake |= state == QUEUED and not holder

    def write(self) -> None:
        for model, names, where, pending in (
            (Unit, _UNIT_FIELDS, ("id", "state"), self._units),
            (Attempt, _ATTEMPT_FIELDS, ("id", "outcome"), self._attempts),
        ):
            if prepared.update(model, names, where, pending) != len(pending):
                raise IllegalMove(f"the units of lease {self.lease.id} changed under this transaction")
            pending.clear()

    def _holds(self, seat: Seat) -> bool:
        return seat.holder == self.lease.id

    def _end_unit(self, seat: Seat, ending: Ending) -> None:
        before = Setbacks(seat.failures, seat.timeouts, seat.memory_kills)
        state, used = after_attempt(self.task.spec, ending.outcome, before)
        seat.failures, seat.timeouts, seat.memory_kills = used.failures, used.timeouts, used.memory_kills
        if self.task.halted and (state == QUEUED or ending.presumed):
            state = CANCELLED
        if ending.outcome == OUT_OF_MEMORY:
            self._after_memory_kill(seat, ending, again=state == QUEUED)
        if ending.started_at or seat.started_at or state in FINAL:
            seat.counting = seat.number
        self.move(seat, state, None, ending if state in FINAL else None)
        if ending.started_at:
            consequences.mark_started(self.change, self.task, ending.started_at)
        if state in FINAL and not self.task.swept:
            self.task.summary = ending.summary
        if ending.outcome == SUCCEEDED:
            self._learn(ending)
            if ending.warnings and not self.task.warning:
                self.task.warning = f"unit {seat.index}: " * self.task.swept + ending.warnings[0]
        elif ending.outcome != CANCELLED and not ending.presumed and self.task.failed <= NOTED_FAILURES:
            self._note_setback(seat, ending)

    def _after_memory_kill(self, seat: Seat, ending: Ending, *, again: bool) -> None:
        grant = self.lease.grant
        size = grant.memory if grant.enforce_memory else max(grant.memory, ending.peak_memory or 0)
        if again and size:
            seat.memory, self.task.uneven = int(size * MEMORY_RETRY_FACTOR), True
            ending.message = (
                f"out of memory with {format_size(size)}; it goes again with {format_size(seat.memory)}"
            )
        elif seat.memory and seat.memory_kills > 1:
            first = format_size(seat.memory / MEMORY_RETRY_FACTOR)
            ending.message = (
                f"out of memory with {first}, and again with {format_size(size)}; raise `resources.memory`"
            )

    def _learn(self, ending: Ending) -> None:
        if (seconds := _seconds(ending)) is None:
            return
        self.change.wake |= not self.task.measured  # batches can be sized now
        self.task.measured += 1
        self.task.measured_seconds += seconds
        if ending.cached_from is None:
            history = self.change.history(self.task)
            history.seconds = [*history.seconds[1 - REMEMBERED :], seconds]
            if ending.peak_memory:
                history.peaks = [*history.peaks[1 - REMEMBERED :], ending.peak_memory]

    def _note_setback(self, seat: Seat, ending: Ending) -> None:
        task, why = self.task, cause(ending.outcome, ending.exit_code, ending.message)
        message = f"Unit {seat.index} of {task.name}, attempt {seat.number}: {why}"
        host = self.lease.host.name
        self.change.note(f"attempt.{ending.outcome}", message, run=task.run_id, task=task.name, host=host)


def _seconds(ending: Ending) -> float | None:
    if ending.started_at and ending.ended_at:
        return (ending.ended_at - ending.started_at).total_seconds()
    return None
