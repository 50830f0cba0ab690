"""A lease's life: granted, stopped or recalled, and closed; or lost, and perhaps back again."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from runs.core.states import FAILED, FINAL, LOST, PREEMPTED, QUEUED, RUNNING, SUCCEEDED, IllegalMove
from runs.core.wording import counted
from runs.messaging import notices
from runs.models import Attempt, Lease, Task, Unit, prepared
from runs.store.logs import Log
from runs.transitions import reopening
from runs.transitions.attempt_records import OPEN_ATTEMPT_COLUMNS, AttemptResult, OpenAttempt
from runs.transitions.attempts import Attempts
from runs.transitions.change import Change

_unfinished = prepared.Fetch(
    Lease, lambda leases, key: leases.filter(id=key).exclude(state=Lease.CLOSED), str
)


def load(change: Change, lease_id: str) -> Lease | None:
    """The lease, unless it has closed. Load each at most once in a change."""
    found = _unfinished(lease_id)
    return change.track(found[0]) if found else None


def load_each(change: Change, lease_ids: Sequence[str]) -> list[Lease]:
    """The same for many, in their order, with their tasks."""
    found = {lease.id: lease for lease in prepared.get_each(Lease, lease_ids) if lease.state != Lease.CLOSED}
    change.load_tasks(lease.task_id for lease in found.values())
    if len(change.tasks) > 1:  # separate tasks, most of which will have ended
        change.load_histories(change.tasks.values())
    return [change.track(found[lease_id]) for lease_id in lease_ids if lease_id in found]


class NewAttempt(NamedTuple):
    """A queued unit that a new lease takes. Its fields are columns of `Attempt`."""

    unit_id: int
    index: int  # type: ignore[assignment]
    number: int
    cache_key: str
    inputs: str | None  # JSON: the tree of each input that is the unit's own


class TakenUnit(NamedTuple):
    """For `prepared.update_each`."""

    lease: str
    next_attempt: int
    where_id: int
    where_state: str
    where_next_attempt: int


def grant(change: Change, task: Task, lease: Lease, attempts: Sequence[NewAttempt]) -> None:
    prepared.create(lease)
    taken = [
        TakenUnit(
            lease=lease.id,
            next_attempt=new.number + 1,
            where_id=new.unit_id,
            where_state=QUEUED,
            where_next_attempt=new.number,
        )
        for new in attempts
    ]
    # A unit that another lease has taken meanwhile has a higher `next_attempt`, and doesn't match.
    if prepared.update_each(Unit, taken) != len(taken):
        raise IllegalMove(f"units of task {task.id} were leased twice")
    prepared.insert(Attempt, ("lease", *NewAttempt._fields), [(lease.id, *new) for new in attempts])
    task.leased += len(attempts)
    change.groups.add(notices.HOSTS)


def confirm(lease_ids: Collection[str], sent_at: float) -> None:
    """Their host has them. One that has been lost meanwhile is left for the host's next report to revive."""
    rows = [(sent_at, lease_id, Lease.OPEN) for lease_id in lease_ids]
    prepared.update(Lease, ("confirmed_at",), ("id", "state"), rows)


def preempt(change: Change, lease_id: str, for_run: int) -> None:
    reason = f"stopped to make room for run {for_run}"
    Lease.objects.filter(id=lease_id, state=Lease.OPEN, stop="").update(stop=PREEMPTED, stop_reason=reason)
    change.groups.add(notices.HOSTS)


def recall(lease_id: str, keep: int) -> None:
    """Ask the host to give back the lease's unstarted units, all but `keep` of them."""
    Lease.objects.filter(id=lease_id, state=Lease.OPEN).update(keep=keep)


def close(attempts: Attempts) -> None:
    """The host is done with the lease. What it left running is lost; the rest is queued again."""
    lease = attempts.lease
    unstarted = []
    if lease.pending:
        for attempt in attempts.load_open().values():
            if attempt.started_at:
                attempts.end(attempt, _lost(lease, attempt, "its host gave no result for it"))
            else:
                unstarted.append(attempt)
    attempts.release(unstarted)
    lease.state = Lease.CLOSED
    lease.order = ""
    lease.drop = []
    lease.keep = None
    attempts.change.groups.add(notices.HOSTS)
    attempts.change.wake = True


def lose(change: Change, lease: Lease, reason: str) -> None:
    """Give up on the lease. Its units go again, if they may."""
    attempts = Attempts(change, lease)
    lost = attempts.load_open()
    for attempt in lost.values():
        attempts.end(attempt, _lost(lease, attempt, reason, presumed=True))
    attempts.write()
    lease.state = Lease.LOST
    lease.keep = None
    if lost:
        task = attempts.task
        message = f"{counted(len(lost), 'unit')} of {task.name} lost: {reason}"
        change.note("attempt.lost", message, run=task.run_id, task=task.name, host=lease.host.name)
    change.groups.add(notices.HOSTS)
    change.wake = True


def revive(attempts: Attempts, is_running_or_succeeded: Callable[[OpenAttempt], bool]) -> None:
    """A lost lease's host is back, and meanwhile its units may have gone to other leases.

    For each unit, one attempt goes on to count (see `_counts_again`), and the other is stopped.
    """
    lease = attempts.lease
    task = attempts.task
    presumed = Attempt.objects.filter(lease=lease, presumed=True)
    revived = []
    dropped = set(lease.drop)
    for row in presumed.values_list(*OPEN_ATTEMPT_COLUMNS):
        attempt = OpenAttempt(*row)
        if attempt.index in dropped:
            continue
        if _counts_again(attempts, attempt, is_running_or_succeeded(attempt)):
            _take_unit_back(attempts, attempt)
            revived.append(attempt.id)
        else:
            dropped.add(attempt.index)
    attempts.write()
    presumed.filter(id__in=revived).update(outcome="", presumed=False, message="", ended_at=None, log_size=0)
    lease.state = Lease.OPEN
    lease.pending = len(revived)
    lease.drop = sorted(dropped)
    if revived and task.state not in FINAL:
        host = lease.host.name
        message = f"{host} is back, and its work on {task.name} counts again"
        attempts.change.note("attempt.resumed", message, run=task.run_id, task=task.name, host=host)
    attempts.change.wake = True


def _counts_again(attempts: Attempts, attempt: OpenAttempt, running_or_succeeded: bool) -> bool:
    task = attempts.task
    if attempts.lease.stop or attempt.unit_stop:  # it was to be stopped, and that order still stands
        return False
    if not task.ready_at:  # it has been retried, though this unit's row may not show that yet
        return False
    if attempt.unit_state == FAILED:
        # A unit that must not start twice fails when its host is lost. Only that failure can be undone.
        failed_by_this_loss = attempt.unit_attempt == attempt.number
        # A task that succeeded has tolerated the failure, and later tasks have gone ahead without the unit.
        if task.state == SUCCEEDED or attempts.change.run(task.run_id).cancel_requested:
            return False
        return failed_by_this_loss
    if task.halted:
        return False
    # A replacement gives way only to work that is ahead. It may have run, though no report has said so yet.
    if attempt.unit_lease:
        return running_or_succeeded
    return attempt.unit_state == QUEUED


def _take_unit_back(attempts: Attempts, attempt: OpenAttempt) -> None:
    lease = attempts.lease
    if attempt.unit_state == FAILED:
        attempts.move_unit(attempt, QUEUED, None)
        reopening.resume(attempts.change, attempts.task, attempt.index)
    if attempt.unit_lease:
        drop(attempt.unit_lease, attempt.index)
    if attempt.started_at:
        attempt.unit_attempt = attempt.number
        lease.running_since = attempt.started_at
        attempts.move_unit(attempt, RUNNING, lease.id)
    else:
        attempts.move_unit(attempt, QUEUED, lease.id)


def drop(lease_id: str, index: int) -> None:
    """Have the lease's host give up the unit."""
    other = Lease.objects.filter(id=lease_id)
    dropped = other.values_list("drop", flat=True)[0]
    other.update(drop=[*dropped, index])


def _lost(lease: Lease, attempt: OpenAttempt, reason: str, *, presumed: bool = False) -> AttemptResult:
    log = Log(lease.run_id, lease.id, attempt.index)
    return AttemptResult(outcome=LOST, message=reason, log_size=log.size, presumed=presumed)
