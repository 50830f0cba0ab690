"""Tells the server what becomes of units, through the spool."""

import time

from workers.clusters.files.download import Download
from workers.clusters.state import Job, Unit
from workers.link.spool import Spool
from workers.protocol import reports
from workers.units.endings import Ending, FinalReport
from workers.units.probing import Facts, fingerprint_of


class Reports:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def job(self, unit: Unit, job: Job) -> None:
        state, reason = _state_and_reason(unit, job)
        if job.answered and (job.id, state, reason) != unit.told:
            unit.told = (job.id, state, reason)
            self._spool.add(reports.Job(lease=unit.lease.id, id=job.id, state=state, reason=reason))

    def started(self, unit: Unit) -> None:
        if unit.started and not unit.announced:
            unit.announced = True
            self.described(unit)
            self._spool.add(reports.Started(lease=unit.lease.id, index=unit.order.index, at=unit.started))

    def described(self, unit: Unit) -> None:
        if unit.facts and not unit.described:
            unit.described = True
            facts = _with_cpu(unit)
            self._spool.add(
                reports.Described(lease=unit.lease.id, facts=facts, fingerprint=fingerprint_of(facts))
            )

    def reused(self, unit: Unit, event: reports.Reused) -> None:
        self.described(unit)
        self._spool.add(event)

    def ended(
        self, unit: Unit, ending: Ending, warnings: list[str], files: Download | None, folder: str
    ) -> None:
        if ending.outcome is None:
            self._spool.add(reports.Released(lease=unit.lease.id, indexes=[unit.order.index]))
            return
        ended_at = unit.exit.ended if unit.exit else time.time()
        report = FinalReport(ending, unit.started or ended_at, ended_at, warnings=warnings)
        if unit.exit:
            report.exit_code = unit.exit.code
            report.cpu_seconds = unit.exit.cpu_seconds
            report.peak_memory = unit.exit.peak_memory
        if files:
            report.add_results(unit.lease.work.results, files.results)
            report.add_outputs(files.outputs)
            # By its own ending, since a job that succeeds lists no checkpoint, which would read as empty.
            if ending.outcome != "succeeded":
                report.add_checkpoint(files.checkpoint, files.saved)
            if files.stays:
                report.folder = folder
        if files and files.recording:
            is_cached = unit.lease.cached
            self._spool.add(files.recording.described(unit.lease.id, _with_cpu(unit), is_cached=is_cached))
            if is_cached:
                report.warnings += files.recording.cache_warnings()
        else:
            self.described(unit)
        self._spool.add(report.event(unit.lease.id, unit.order.index, unit.copied.get("log", 0)))


def _with_cpu(unit: Unit) -> Facts:
    facts = dict(unit.facts or {})
    if unit.cpu_model:
        facts["cpu"] = unit.cpu_model
    return facts


def _state_and_reason(unit: Unit, job: Job) -> tuple[str, str]:
    """The scheduler's own words for a job, or simweb's where it has none."""
    if job.is_gone and job.id:
        return "gone", ""
    started_since_last_listing = unit.started and job.seen_at <= unit.claimed_at
    if started_since_last_listing and not job.is_over and (not job.seen or job.is_queued):
        return "started", ""
    if job.seen:
        return job.seen.state, job.seen.reason
    if job.id:
        return "submitted", ""
    if job.refused:
        return "refused", job.complaint
    return "not accepted yet", job.complaint
