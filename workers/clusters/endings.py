"""How a unit ended, from its exit file and its job's state together.

Unknown is not failed, and gone is not succeeded: only an exit file with code 0 is a success.
"""

import signal

from workers.clusters.config import ClusterFile
from workers.clusters.state import Exit, Job, Unit
from workers.clusters.transports.session import last_words
from workers.protocol.quantities import format_time
from workers.protocol.reports import Outcome
from workers.units.endings import Ending, killed_by_signal, passed_idle_time, passed_time_limit

# A job that was listed this recently can't have ended in the usual way and been forgotten since.
RECENT_SECONDS = 120
# How long a packed unit that died of a signal waits to see whether its whole allocation is ending.
PACK_SIGNAL_SECONDS = 10

_CAUSES: dict[Outcome, str] = {
    "cancelled": "was cancelled outside simweb",
    "timed_out": "reached its time limit",
    "out_of_memory": "ran out of memory",
    "preempted": "was preempted",
    "lost": "lost its node",
}


def ending_of(unit: Unit, cluster: ClusterFile, now: float) -> Ending | None:
    """None while it is too early to tell."""
    if unit.missing_at is not None:
        if unit.stop and not unit.claim:
            return Ending(None)
        if now - unit.missing_at < cluster.file_delay:
            return None  # the login node may only be slow to show it
        return Ending(unit.stop or "lost", "Its folder was removed from the cluster.")
    if unit.claim == "withdrawn":
        return _never_started(unit)
    if unit.exit:
        return _own_ending(unit, unit.exit) or _cut_short(unit, cluster) or _unexplained(unit, cluster, now)
    job = unit.job
    if not job and now - unit.claimed_at > cluster.file_delay:
        return Ending(unit.stop or "lost", "Its allocation ended without leaving a result.")
    if not job or not (job.is_over or _was_requeued(unit, job, cluster)):
        return None
    if unit.claim and (ending := _cut_short(unit, cluster)):
        return Ending(unit.stop) if unit.stop else ending
    patience = cluster.file_delay
    if not unit.claim:
        # The next poll withdraws it, which settles whether it ever started.
        patience = max(patience, RECENT_SECONDS)
    if now - (job.over_at or now) < patience:
        return None
    return Ending(unit.stop or "lost", f"{describe(job)} ended without leaving a result.")


def describe(job: Job) -> str:
    what = {"pack": "Its allocation", "container": "Its container"}.get(job.plan.kind, "Its job")
    return f"{what} {job.id}".strip()


def why_unstarted(job: Job) -> str:
    """For a job that ended before it got as far as any unit."""
    if job.refused:
        return f"The scheduler refused {describe(job).lower()}: {job.complaint}."
    ended = f"{describe(job)} ended"
    if job.seen and not job.is_gone:
        ended += f" ({_schedulers_words(job)})"
    why = "it left no output; can compute nodes reach work_dir?"
    if said := last_words(job.said or ""):
        why = f"{said.rstrip('.')}."
    return f"{ended} before the unit could start: {why}"


def _never_started(unit: Unit) -> Ending | None:
    job = unit.job
    if unit.failure and not unit.stop:
        return Ending("failed", unit.failure)
    if unit.stop or unit.giving_back or not job or not job.is_over:
        return Ending(None)
    if job.refused:
        container_is_gone = job.plan.kind == "inner" and "container" in job.complaint.lower()
        return Ending(None) if container_is_gone else Ending("failed", why_unstarted(job))
    if not job.id:
        return Ending(None)
    if job.said is None:
        return None
    outcome = job.seen.outcome if job.seen else None
    if outcome in ("preempted", "lost"):
        return Ending(None)
    if outcome == "cancelled":
        return Ending(outcome, f"{describe(job)} {_CAUSES[outcome]}.")
    if job.is_gone and not job.said:
        # Slurm forgets a waiting array task as soon as it is cancelled.
        if _was_just_listed(job):
            return Ending("cancelled", f"{describe(job)} was taken out of the queue outside simweb.")
        return Ending("lost", f"{describe(job)} never started, and the scheduler no longer knows it.")
    return Ending("failed", why_unstarted(job))


def _own_ending(unit: Unit, exit: Exit) -> Ending | None:
    grant = unit.lease.grant
    if exit.code == 0 and not exit.cause:
        return Ending("succeeded")
    if unit.stop or exit.cause == "stop":
        return Ending(unit.stop or "cancelled")
    match exit.cause:
        case "time":
            return passed_time_limit(grant)
        case "idle":
            return passed_idle_time(grant)
        case "allocation":
            return Ending("preempted", "Its allocation ran out of time.")
        case "unprepared":
            return Ending("failed", "Its folder could not be laid out on the cluster; see its log.")
        case "no-command":
            return Ending("failed", "Its command is not on the job's PATH (a file of the source needs ./).")
    return None


def _cut_short(unit: Unit, cluster: ClusterFile) -> Ending | None:
    """What the scheduler did to it, if anything."""
    job = unit.job
    exit = unit.exit
    if not job or not job.seen:
        return None
    if job.is_shared and exit and not exit.cause and exit.code <= 128:
        return None
    if _was_requeued(unit, job, cluster):
        return Ending("preempted", f"{describe(job)} was put back in the queue.")
    if not (outcome := job.seen.outcome):
        return None
    message = f"{describe(job)} {_CAUSES[outcome]} ({_schedulers_words(job)})."
    if job.is_shared and outcome in ("cancelled", "timed_out"):
        return Ending("preempted", message)  # it was the allocation's end, and no fault of this unit's
    return Ending(outcome, message)


def _schedulers_words(job: Job) -> str:
    assert job.seen
    return ", ".join(filter(None, (job.seen.state, job.seen.reason)))


def _unexplained(unit: Unit, cluster: ClusterFile, now: float) -> Ending | None:
    """It failed by its exit file, but only the scheduler knows of a limit or a cancel, so that is awaited."""
    job = unit.job
    exit = unit.exit
    assert exit
    patience = cluster.file_delay + 2 * cluster.poll
    if job and job.is_shared and not exit.cause:
        patience = min(patience, PACK_SIGNAL_SECONDS) if exit.code > 128 else 0
    if job and not job.is_over and now - exit.read_at < patience:
        return None
    if not exit.cause:
        signal_number = exit.code - 128
        if signal_number in signal.valid_signals():
            return killed_by_signal(signal_number)
        return Ending("failed")
    limit = unit.lease.grant.time
    if limit and unit.started and exit.ended - unit.started > 0.9 * limit:
        return Ending("timed_out", f"It was ended at its time limit of {format_time(limit)}.")
    if job and job.is_shared:
        return Ending("preempted", f"{describe(job)} was ended.")
    if job and job.is_gone and _was_just_listed(job):
        return Ending("cancelled", f"{describe(job)} was ended outside simweb.")
    return Ending("lost", "Its job was ended by a signal, and the cluster doesn't say why.")


def _was_just_listed(job: Job) -> bool:
    return (job.over_at or 0) - job.seen_at < RECENT_SECONDS


def _was_requeued(unit: Unit, job: Job, cluster: ClusterFile) -> bool:
    """A listing can lag behind a job's start, so being listed as queued isn't enough."""
    if not job.is_queued or job.seen_at <= unit.claimed_at:
        return False
    signalled = unit.exit is not None and unit.exit.cause == "signal"
    return job.ran or signalled or job.seen_at - unit.claimed_at > max(cluster.file_delay, RECENT_SECONDS)
