"""A lease's life: granted, stopped or recalled, and closed; or lost, and perhaps back again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runs.core.states import FAILED, FINAL, LOST, PREEMPTED, QUEUED, RUNNING, SUCCEEDED, IllegalMove
from runs.messaging import notices
from runs.models import Attempt, Lease, Task, Unit, prepared
from runs.store.logs import Log
from runs.transitions import reopening
from runs.transitions.attempts import SEAT_FIELDS, Attempts, Ending, Seat
from runs.transitions.change import Change

_unfinished = prepared.Fetch(
    Lease, lambda leases, key: leases.filter(id=key).exclude(state=Lease.CLOSED), str
)


def load(change: Change, lease_id: str) -> Lease | None:
    """The lease, unless it has closed. Load each at most once in a change."""
    found = _unfinished(lease_id)
    return change.track(found[0]) if found else None


class NewAttempt(NamedTuple):
    """A queued unit that a new lease takes. Its fields are columns of `Attempt`."""

    unit_id: int
    index: int  # type: ignore[assignment]
    number: int
    cache_key: str
    inputs: str | None  # JSON: the tree of each input that is the unit's own


def grant(change: Change, task: Task, lease: Lease, attempts: Sequence[NewAttempt]) -> None:
    prepared.create(lease)
    taken = [(lease.id, new.number + 1, new.unit_id, QUEUED, new.number) for new in attempts]
    if prepared.update(Unit, ("lease", "next_attempt"), ("id", "state", "next_attempt"), taken) != len(taken):
        raise IllegalMove(f"units of task {task.id} were leased twice")
    prepared.insert(Attempt, ("lease", *NewAttempt._fields), [(lease.id, *new) for new in attempts])
    task.leased += len(attempts)
    task.served_at = change.now
    change.groups.add(notices.HOSTS)


def preempt(change: Change, lease_id: str, for_run: int) -> None:
    reason = f"stopped to make room for run {for_run}"
    Lease.objects.filter(id=lease_id, state=Lease.OPEN, stop="").update(stop=PREEMPTED, stop_reason=reason)
    change.groups.add(notices.HOSTS)


def recall(lease_id: str, keep: int) -> None:
    prepared.update(Lease, ("keep",), ("id", "state"), [(keep, lease_id, Lease.OPEN)])


def close(attempts: Attempts) -> None:
    """The host is done with the lease."""
    lease, change = attempts.lease, attempts.change
    seats = attempts.open_seats().values() if lease.pending else ()
    for seat in seats:
        if seat.started_at:
            attempts.end(
                seat, Ending(LOST, "its host gave no result for it", log_size=_log_size(lease, seat))
            )
    attempts.release(seat for seat in seats if not seat.started_at)
    lease.state, lease.order, lease.drop, lease.keep = Lease.CLOSED, "", [], None
    change.groups.add(notices.HOSTS)
    change.wake = True


def lose(change: Change, lease: Lease, reason: str) -> None:
    """Give up on the lease. Its units go again, if they may."""
    attempts = Attempts(change, lease)
    seats = attempts.open_seats()
    for seat in seats.values():
        attempts.end(seat, Ending(LOST, reason, log_size=_log_size(lease, seat), presumed=True))
    attempts.write()
    lease.state, lease.keep = Lease.LOST, None
    if seats:
        task = attempts.task
        message = f"{len(seats):,} unit{'s' * (len(seats) > 1)} of {task.name} lost: {reason}"
        change.note("attempt.lost", message, run=task.run_id, task=task.name, host=lease.host.name)
    change.groups.add(notices.HOSTS)
    change.wake = True


def revive(attempts: Attempts, fruitful: Callable[[Seat], bool]) -> None:
    """A lost lease's host is back. Each attempt counts again unless a replacement has ended, or has
    started and this one is no better (`fruitful` says that it is running, or has succeeded).
    Whichever doesn't count is stopped.
    """
    lease, change, task = attempts.lease, attempts.change, attempts.task
    presumed = Attempt.objects.filter(lease=lease, presumed=True)
    back, dropped = [], set(lease.drop)
    for seat in (Seat(*row) for row in presumed.values_list(*SEAT_FIELDS)):
        if seat.index in dropped or not _counts_again(attempts, seat, fruitful(seat)):
            dropped.add(seat.index)
            continue
        if seat.state == FAILED:
            attempts.move(seat, QUEUED, None)
            reopening.resume(change, task, seat.index)
        if seat.holder:
            _drop(seat.holder, seat.index)
        seat.counting = seat.number if seat.started_at else seat.counting
        attempts.move(seat, RUNNING if seat.started_at else QUEUED, lease.id)
        lease.running_since = seat.started_at or lease.running_since
        back.append(seat.id)
    attempts.write()
    presumed.filter(id__in=back).update(outcome="", presumed=False, message="", ended_at=None, log_size=0)
    lease.state, lease.pending, lease.drop = Lease.OPEN, len(back), sorted(dropped)
    if back and task.state not in FINAL:
        message = f"{lease.host.name} is back, and its work on {task.name} counts again"
        change.note("attempt.resumed", message, run=task.run_id, task=task.name, host=lease.host.name)
    change.wake = True


def _counts_again(attempts: Attempts, seat: Seat, fruitful: bool) -> bool:
    task = attempts.task
    if attempts.lease.stop:  # the order that it missed still stands
        return False
    if seat.state == FAILED:  # by this very loss, if it must not start twice
        # Where the failure was tolerated, later tasks have gone ahead without this unit.
        wanted = task.state != SUCCEEDED and not attempts.change.run(task.run_id).cancel_requested
        return wanted and seat.counting == seat.number
    if seat.state == RUNNING:
        return fruitful and not task.halted
    return seat.state == QUEUED and not task.halted


def _drop(lease_id: str, index: int) -> None:
    other = Lease.objects.filter(id=lease_id)
    other.update(drop=[*other.values_list("drop", flat=True)[0], index])


def _log_size(lease: Lease, seat: Seat) -> int:
    return Log(lease.run_id, lease.id, seat.index).size
