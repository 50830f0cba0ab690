"""What happens to a lease's attempts, and through them to its units."""

from collections.abc import Iterable
from datetime import datetime

from django.db import connection

from runs.core.states import (
    CANCELLED,
    FAILED,
    FINAL,
    LOST,
    MEMORY_RETRY_FACTOR,
    MOST_LOSSES,
    OUT_OF_MEMORY,
    PREEMPTED,
    QUEUED,
    RUNNING,
    STOPPED,
    SUCCEEDED,
    IllegalMove,
    Setbacks,
    after_attempt,
)
from runs.messaging import notices
from runs.models import Attempt, Lease, Unit, prepared
from runs.models.fields import storable, to_json
from runs.results.failures import cause
from runs.transitions import consequences
from runs.transitions.attempt_records import (
    OPEN_ATTEMPT_COLUMNS,
    AttemptResult,
    AttemptUpdate,
    OpenAttempt,
    UnitUpdate,
)
from runs.transitions.change import Change
from workers.protocol.files import Entry
from workers.protocol.quantities import format_size

REMEMBERED = 20  # the latest measurements that are kept for each kind of task
NOTED_FAILURES = 20  # a task's failures get an event each up to here; its units list the rest
LAST_INDEX = 2**31 - 1

_open_attempts = prepared.Prepared(
    lambda lease, low, high: (
        Attempt.objects.filter(lease=lease, outcome="", index__gte=low, index__lte=high)
        .order_by()
        .values_list(*OPEN_ATTEMPT_COLUMNS)
    ),
    str,
    int,
    int,
)


class Attempts:
    """Changes to one lease's attempts, gathered so that `write` needs two statements for all of them."""

    def __init__(self, change: Change, lease: Lease) -> None:
        self.change = change
        self.lease = lease
        self.task = change.task(lease.task_id)
        self._unit_updates: list[UnitUpdate] = []
        self._attempt_updates: list[AttemptUpdate] = []
        # As `prepared.timestamp`, but the thread's connection is looked up once, not twice for each unit.
        self._timestamp = connection.ops.adapt_datetimefield_value

    def load_open(self, low: int = 0, high: int = LAST_INDEX) -> dict[int, OpenAttempt]:
        """The attempts with no outcome whose unit's index is from `low` to `high`, by that index."""
        self.write()  # or those that have just ended would be read as open
        found = (OpenAttempt(*row) for row in _open_attempts(self.lease.id, low, high))
        return {attempt.index: attempt for attempt in found}

    def start(self, attempt: OpenAttempt, at: datetime) -> None:
        if attempt.started_at:  # the report is a repeat
            return
        attempt.started_at = at
        prepared.update(Attempt, ("started_at",), ("id",), [(self._timestamp(at), attempt.id)])
        self.lease.running_since = at
        self.lease.checkpointed_at = None
        if self._holds_unit(attempt):
            attempt.unit_attempt = attempt.number
            self.move_unit(attempt, RUNNING, self.lease.id)
            consequences.mark_started(self.change, self.task, at)
            self.change.groups.add(notices.log_group(self.task.id, attempt.index))

    def checkpoint(self, attempt: OpenAttempt, files: list[Entry]) -> None:
        """Replace the unit's checkpoint. With no files, remove it."""
        if self._holds_unit(attempt):
            Unit.objects.filter(id=attempt.unit_id).update(checkpoint=files or None)
            self.lease.checkpointed_at = self.change.now if files else None

    def end(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        if result.outcome in (CANCELLED, PREEMPTED) and self.lease.stop_reason:
            result.message = self.lease.stop_reason
        if self._holds_unit(attempt):
            if attempt.unit_stop:
                self._settle_stop(attempt, result)
            self._end_unit(attempt, result)
        elif not result.presumed:
            result.outcome = CANCELLED
            result.message = "another attempt of this unit counts instead"
        self._attempt_updates.append(
            AttemptUpdate(
                outcome=result.outcome,
                message=storable(result.message),
                exit_code=result.exit_code,
                started_at=self._timestamp(result.started_at or attempt.started_at),
                ended_at=self._timestamp(result.ended_at or self.change.now),
                peak_memory=result.peak_memory,
                cpu_seconds=result.cpu_seconds,
                log_size=result.log_size,
                folder=result.folder,
                outputs=to_json(result.outputs or None),
                warnings=to_json(result.warnings or None),
                platform=result.platform,
                cached_from=result.cached_from,
                presumed=result.presumed,
                where_id=attempt.id,
                where_outcome="",
            )
        )
        self.lease.pending -= 1
        self.lease.running_since = None
        self.lease.checkpointed_at = None
        # A unit that began and ended within one report gets no notice: its log's viewers check by themselves.
        if attempt.started_at:
            self.change.groups.add(notices.log_group(self.task.id, attempt.index))

    def release(self, unstarted: Iterable[OpenAttempt]) -> None:
        """Delete attempts that never started, and give their units back to the queue."""
        unstarted = list(unstarted)
        if not unstarted:
            return
        state = CANCELLED if self.task.halted else QUEUED
        for attempt in filter(self._holds_unit, unstarted):
            if attempt.unit_attempt == attempt.number:
                attempt.unit_attempt = None
            self.move_unit(attempt, STOPPED if attempt.unit_stop else state, None)
        # A unit's latest attempt gives its number back, so that users see no gap in the numbers.
        numbers = [(attempt.number, attempt.unit_id, attempt.number + 1) for attempt in unstarted]
        prepared.update(Unit, ("next_attempt",), ("id", "next_attempt"), numbers)
        prepared.delete(Attempt, "id", [attempt.id for attempt in unstarted])
        self.lease.pending -= len(unstarted)

    def move_unit(
        self, attempt: OpenAttempt, state: str, lease_id: str | None, result: AttemptResult | None = None
    ) -> None:
        """Put the attempt's unit in `state`, held by that lease or by none. A final state has a result."""
        self.change.count(self.task, attempt.unit_state, state)
        if attempt.unit_lease:
            self.task.leased -= 1
        if lease_id:
            self.task.leased += 1
        self._unit_updates.append(
            UnitUpdate(
                state=state,
                lease=lease_id,
                attempt=attempt.unit_attempt,
                failures=attempt.unit_failures,
                timeouts=attempt.unit_timeouts,
                memory_kills=attempt.unit_memory_kills,
                memory=attempt.unit_memory,
                summary=to_json(result.summary) if result else None,
                seconds=result.seconds if result else None,
                peak_memory=result.peak_memory if result else None,
                where_id=attempt.unit_id,
                where_state=attempt.unit_state,
            )
        )
        attempt.unit_state = state
        attempt.unit_lease = lease_id
        if state in FINAL:
            self.change.unit_ended(self.task, attempt.index, state)
        if state == QUEUED and not lease_id:
            self.change.wake = True

    def write(self) -> None:
        """Each update is filtered on the state that was read, so a row that changed meanwhile is noticed."""
        for model, updates in ((Unit, self._unit_updates), (Attempt, self._attempt_updates)):
            if prepared.update_each(model, updates) != len(updates):
                raise IllegalMove(f"the units of lease {self.lease.id} changed under this transaction")
            updates.clear()

    def _holds_unit(self, attempt: OpenAttempt) -> bool:
        """Not so where the unit went to another lease while this one was lost."""
        return attempt.unit_lease == self.lease.id

    def _settle_stop(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        """Give the attempt the outcome that was decided for it, unless it finished first."""
        if result.outcome == SUCCEEDED:
            Unit.objects.filter(id=attempt.unit_id).update(stop="", stop_reason="")
            return
        reason = attempt.unit_stop_reason
        own_ending = result.message.rstrip(".")
        if result.outcome not in (CANCELLED, PREEMPTED):
            own_ending = cause(result.outcome, result.exit_code, own_ending)
        result.message = f"{reason}; also: {own_ending}" if own_ending else reason
        result.outcome = FAILED if attempt.unit_stop == FAILED else STOPPED
        if attempt.unit_stop == SUCCEEDED and result.is_whole:
            result.outcome = SUCCEEDED
            result.warnings = [f"It was stopped early: {reason}.", *(result.warnings or ())]
            # Where it stops depends on timing, so the cache must never offer it.
            Attempt.objects.filter(id=attempt.id).update(cache_key="")
            self.checkpoint(attempt, [])

    def _end_unit(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        state = self._use_up_allowance(attempt, result.outcome)
        if attempt.unit_stop:  # it is never tried again
            state = result.outcome
        if state == QUEUED and self._is_lost_too_often(attempt, result):
            state = FAILED
            result.message = f"{result.message.rstrip('.')}; it has been lost {MOST_LOSSES} times"
        if self.task.halted and state != STOPPED and (state == QUEUED or result.presumed):
            state = CANCELLED
        if result.outcome == OUT_OF_MEMORY:
            self._after_memory_kill(attempt, result, again=state == QUEUED)
        if result.started_at or attempt.started_at or state in FINAL:
            attempt.unit_attempt = attempt.number

        if state in FINAL:
            self.move_unit(attempt, state, None, result)
            if not self.task.swept and state != STOPPED:  # or tables would show it as the task's result
                self.task.summary = result.summary
        else:
            self.move_unit(attempt, state, None)
        if result.started_at:
            consequences.mark_started(self.change, self.task, result.started_at)

        if result.outcome == SUCCEEDED:
            self._keep_measurements(result)
            self._count_reuse(result)
            self._keep_first_warning(attempt, result)
        elif result.outcome != CANCELLED and not result.presumed:
            so_far = self.task.stopped if state == STOPPED else self.task.failed
            if so_far <= NOTED_FAILURES:
                self._note_setback(attempt, result)

    def _use_up_allowance(self, attempt: OpenAttempt, outcome: str) -> str:
        """Count the outcome against the unit's retries. Returns its next state: queued, if any is left."""
        before = Setbacks(
            failures=attempt.unit_failures,
            timeouts=attempt.unit_timeouts,
            memory_kills=attempt.unit_memory_kills,
        )
        state, used = after_attempt(self.task.spec, outcome, before)
        attempt.unit_failures = used.failures
        attempt.unit_timeouts = used.timeouts
        attempt.unit_memory_kills = used.memory_kills
        return state

    def _is_lost_too_often(self, attempt: OpenAttempt, result: AttemptResult) -> bool:
        if result.outcome != LOST or result.presumed:
            return False
        earlier = Attempt.objects.filter(unit=attempt.unit_id, outcome=LOST, presumed=False).count()
        return (earlier + 1) % MOST_LOSSES == 0  # a retry gives it as many again

    def _after_memory_kill(self, attempt: OpenAttempt, result: AttemptResult, *, again: bool) -> None:
        """Give the unit more memory for its next attempt, or say that more did not help."""
        grant = self.lease.grant
        had = grant.memory
        if not grant.enforce_memory:  # nothing held it to its grant, so it may have taken more
            had = max(had, result.peak_memory or 0)
        if again and had:
            attempt.unit_memory = int(had * MEMORY_RETRY_FACTOR)
            self.task.uneven = True
            raised = format_size(attempt.unit_memory)
            result.message = f"out of memory with {format_size(had)}; it goes again with {raised}"
        elif attempt.unit_memory and attempt.unit_memory_kills > 1:
            first = format_size(attempt.unit_memory / MEMORY_RETRY_FACTOR)
            result.message = (
                f"out of memory with {first}, and again with {format_size(had)}; raise `resources.memory`"
            )

    def _keep_measurements(self, result: AttemptResult) -> None:
        """The scheduler sizes batches, and estimates time and memory, from these."""
        seconds = result.seconds
        if seconds is None:
            return
        if not self.task.measured:  # with a first measurement, the task's batches can be sized
            self.change.wake = True
        self.task.measured += 1
        self.task.measured_seconds += seconds
        if result.cached_from is not None:  # a reused result says nothing of how long the work takes
            return
        history = self.change.history(self.task)
        history.seconds = [*history.seconds, seconds][-REMEMBERED:]
        if result.peak_memory:
            history.peaks = [*history.peaks, result.peak_memory][-REMEMBERED:]

    def _count_reuse(self, result: AttemptResult) -> None:
        if result.cached_from is not None:
            counts = self.task.reused or {}
            run = str(result.cached_from)
            self.task.reused = counts | {run: counts.get(run, 0) + 1}

    def _keep_first_warning(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        if self.task.warning or not result.warnings:
            return
        if self.task.swept:
            self.task.warning = f"unit {attempt.index}: {result.warnings[0]}"
        else:
            self.task.warning = result.warnings[0]

    def _note_setback(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        task = self.task
        why = cause(result.outcome, result.exit_code, result.message)
        message = f"Unit {attempt.index} of {task.name}, attempt {attempt.number}: {why}"
        host = self.lease.host.name
        self.change.note(f"attempt.{result.outcome}", message, run=task.run_id, task=task.name, host=host)
