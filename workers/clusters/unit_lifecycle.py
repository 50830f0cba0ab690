"""Takes each unit from its lease to its result. One thread calls all of this, so nothing here is locked.

Polls move a unit between the phases that its folder shows; every other move of `phases.py` is made here.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from workers.clusters.endings import Ending, ending_of
from workers.clusters.files import results
from workers.clusters.files.download import Collector, Download
from workers.clusters.files.logs import Streams
from workers.clusters.files.transfers import Transfers
from workers.clusters.files.upload import Staged, Stager
from workers.clusters.jobs.packing import pool_of
from workers.clusters.login_node import Channel, LoginNode
from workers.clusters.phases import Phase
from workers.clusters.reporting import Reports
from workers.clusters.state import Board, Job, Unit, UnitNotes
from workers.clusters.transports.session import OutOfReach, ScriptFailed
from workers.launcher import Services
from workers.link.blob_cache import hashes_of
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, Peek
from workers.protocol.reports import Checkpointed, Closed, Outcome, Peeked
from workers.protocol.results import lacks_end
from workers.units.endings import FOLDER_STAYS_AFTER, wants_results
from workers.units.results.live import LiveCurves
from workers.units.results.taking import Places

log = logging.getLogger(__name__)

# A sweep's leases come one by one out of the same message, and should go as one array. So an upload
# waits for a gap between arrivals, though not for ever.
GATHER_SECONDS = 0.03
MAX_GATHER_SECONDS = 1
CURVES_A_POLL = 10
UNITS_A_TRANSFER = 1000
RETRY_SECONDS = 2
# How long after its grace a unit's job may live before the scheduler is asked to end it.
STOP_SECONDS = 15
# The same, after its unit has a result.
LINGER_SECONDS = 120
# A packed unit that waits this long is shown the state of an allocation that could take it.
EXPLAIN_SECONDS = 10
MAX_PRUNE_INTERVAL = 3600
MAX_DOWNLOADS_AHEAD_OF_PEEK = 2


class EndedUnit(NamedTuple):
    """A unit whose outcome is known, and whose files are still on the cluster."""

    unit: Unit
    ending: Ending


class UnitLifecycle:
    def __init__(
        self, login_node: LoginNode, services: Services, deliver: Callable[[Callable[[], None]], None]
    ) -> None:
        """`deliver` runs a transfer's callback on the thread that calls everything else here."""
        self._login_node = login_node
        self._cluster = login_node.cluster
        self._services = services
        self._spool = services.spool
        self._reports = Reports(self._spool)
        self._uploads = Transfers(Channel(login_node), deliver)
        self._downloads = Transfers(Channel(login_node), deliver)
        self._stager = Stager(self._uploads.channel, services)
        self._collector = Collector(self._downloads.channel, services.cache, services.taker)

        self.board = Board()
        self.streams = Streams(self._spool)
        self.leftovers: set[str] = set()  # units' folders, to remove once the server has their results
        self.trouble = ""
        self.wants_poll = False  # there is something to poll for at once

        self._last_arrival_at = 0.0
        self._prune_at = 0.0
        self._forgotten: set[str] = set()  # leases to close as soon as their upload is done
        self._lingering: dict[Unit, Job] = {}

    # Orders

    def admit(self, lease: Lease) -> Unit:
        pool = self._pool_of(lease)
        queue_position = time.time_ns() // 1000
        time_limit = math.ceil(lease.grant.time or 0)
        self._last_arrival_at = time.monotonic()
        unit = Unit(lease, f"{pool}/{queue_position}.{time_limit}.{lease.id}", self._last_arrival_at)
        unit.saved = unit.order.checkpoint
        self.board.units[lease.id] = unit
        return unit

    def _pool_of(self, lease: Lease) -> str:
        return pool_of(lease, self._cluster.pack)

    def stop(self, lease: str, outcome: Outcome) -> None:
        unit = self.board.units.get(lease)
        if not unit or unit.stop:
            return
        unit.stop = outcome
        self.wants_poll = True
        self._note(unit, UnitNotes(stop=outcome))
        if unit.phase is Phase.NEW and not unit.may_be_there:
            self.end(unit, Ending(None))

    def forget(self, lease: str) -> None:
        """For a lease that the server disowns. Its folder is removed, which ends it if it runs."""
        unit = self.board.units.get(lease)
        if not unit:
            return
        if unit.phase is Phase.UPLOADING:
            self._forgotten.add(lease)
        else:
            self._close(unit)

    def peek(self, order: Peek) -> None:
        def failed(error: object) -> None:
            self._spool.add(Peeked(id=order.id, error=f"Its files can't be shown: {error}."))

        unit = self.board.units.get(order.lease)
        if not unit or not unit.started:
            self._spool.add(Peeked(id=order.id, error="The unit is not running."))
        elif self._downloads.pending > MAX_DOWNLOADS_AHEAD_OF_PEEK:
            failed("the cluster is busy sending others")
        else:
            self._downloads.start(partial(self._collector.peek, order), self._spool.add, failed)

    def reconnected(self) -> None:
        self.wants_poll = True
        self._uploads.backoff.reset()
        self._downloads.backoff.reset()

    def end_transfers(self) -> None:
        """For good. Their threads and logins go."""
        self._uploads.close()
        self._downloads.close()

    # Uploading

    def upload(self, now: float) -> float:
        """Start the next upload, or else tidy the cluster. Gives the time at which to call it again."""
        self._skip_stopped_uploads()
        if self._uploads.pending:
            return math.inf
        if not self._uploads.is_ready:
            return self._uploads.backoff.retry_at
        if new := self.board.units_in(Phase.NEW):
            gathered_at = min(self._last_arrival_at + GATHER_SECONDS, new[0].arrived_at + MAX_GATHER_SECONDS)
            if now < gathered_at:
                return gathered_at
            self._start_upload(new[:UNITS_A_TRANSFER])
        elif now >= self._prune_at:
            self._start_pruning(now)
        return self._prune_at

    def _skip_stopped_uploads(self) -> None:
        """A stopped unit's upload may never work, and would hold up all others."""
        for unit in self.board.units_in(Phase.NEW):
            if unit.stop:
                unit.move_to(Phase.QUEUED)
                self.wants_poll = True
                self._uploads.backoff.reset()

    def _start_upload(self, units: Sequence[Unit]) -> None:
        for unit in units:
            unit.move_to(Phase.UPLOADING)
            unit.may_be_there = True
        work = partial(self._stager.stage, [Staged(unit.lease, unit.ticket) for unit in units])
        self._uploads.start(work, self._uploaded, partial(self._upload_failed, units))

    def _uploaded(self, results: Sequence[Staged]) -> None:
        self.wants_poll = True
        for result in results:
            unit = self.board.units[result.lease.id]
            unit.facts = result.facts
            unit.trouble = ""
            if result.lease.id in self._forgotten:
                self._forgotten.remove(result.lease.id)
                self._close(unit)
            elif result.failure and unit.stop:
                self.end(unit, Ending(None))
            elif result.failure:
                said = result.log.encode()
                self.streams.take(unit, "log", len(said), said)
                self.end(unit, Ending("failed", result.failure))
            elif result.reused:
                self._reports.reused(unit, result.reused)
                self._close(unit)
            else:
                unit.move_to(Phase.QUEUED)
                self._note(unit, UnitNotes(facts=result.facts))

    def _upload_failed(self, units: Sequence[Unit], error: Exception) -> None:
        self._show_trouble(f"files can't be copied to the cluster: {error}", error)
        for unit in units:
            unit.move_to(Phase.NEW)
            unit.trouble = self.trouble

    def _start_pruning(self, now: float) -> None:
        """It shares the uploads' thread, so that it never removes a file that an upload counts on."""
        settings = self._services.settings
        interval = min(self._cluster.cache_time, settings.keep_time or math.inf, MAX_PRUNE_INTERVAL)
        self._prune_at = now + max(interval, 1)
        prune = partial(self._stager.prune, settings.keep_failed, settings.keep_time)
        self._uploads.start(prune, lambda _: None, partial(log.info, "The cluster isn't tidied: %s"))

    # After each poll

    def review(self, now: float) -> None:
        """Act on what a poll has found."""
        to_collect: list[EndedUnit] = []
        oldest_packs = {job.plan.pool: job for job in reversed(self.board.live("pack"))}
        for unit in self.board.polled_units():
            self._report_job(unit, oldest_packs.get(unit.pool), now)
            ending = self._ending_of(unit, now)
            if not ending or not self._has_whole_log(unit, now):
                self._follow(unit, now)
            elif not _may_have_run(unit):
                self.end(unit, ending)
            elif now >= unit.retry_at:
                to_collect.append(EndedUnit(unit, ending))
        self.trouble = next((unit.trouble for unit in self.board.units.values() if unit.trouble), "")
        if self._downloads.is_ready:
            if to_collect:
                self._start_collecting(to_collect[:UNITS_A_TRANSFER], now)
            else:
                self._save_a_checkpoint(now)
        if self._downloads.is_ready:
            self._look_at_curves()
        self._close_lingering()

    def _ending_of(self, unit: Unit, now: float) -> Ending | None:
        return ending_of(unit, self._cluster, now)

    def _report_job(self, unit: Unit, pack: Job | None, now: float) -> None:
        if unit.job:
            self._reports.job(unit, unit.job)
        elif pack and not unit.claim and now - unit.arrived_at > EXPLAIN_SECONDS:
            self._reports.job(unit, pack)

    def _follow(self, unit: Unit, now: float) -> None:
        """For a unit that has no result yet."""
        if unit.started and not unit.announced:
            self._reports.started(unit)
            unit.save_at = now + self._services.settings.checkpoint_interval
        if unit.stop and unit.claim and unit.own_job:
            unit.own_job.cancel_by(now + unit.lease.work.grace + STOP_SECONDS)

    def _has_whole_log(self, unit: Unit, now: float) -> bool:
        if unit.exit:
            # A shared file system may show the exit file before the end of the log.
            is_short = unit.sizes.get("log", 0) < unit.exit.log_size
            if is_short and now - unit.exit.read_at < self._cluster.file_delay:
                return False
        return unit.missing_at is not None or self.streams.finish(unit)

    # Checkpoints of running units

    def _save_a_checkpoint(self, now: float) -> None:
        running = [unit for unit in self.board.polled_units() if not unit.exit]
        unit = min(running, key=lambda unit: unit.save_at, default=None)
        if not unit or now < unit.save_at:
            return
        unit.save_at = now + self._services.settings.checkpoint_interval
        outbox = self._spool.outboxes.get(unit.lease.id)
        if not outbox or any(event.files for event in outbox.pending):
            return  # its last checkpoint is still on its way to the server
        work = partial(self._collector.save, unit.lease, unit.saved)
        self._downloads.start(work, partial(self._saved, unit), partial(log.info, "No checkpoint: %s"))

    def _saved(self, unit: Unit, entries: list[Entry] | None) -> None:
        if not entries:
            return
        outdated = set(hashes_of(unit.saved or [])) - set(hashes_of(entries))
        self._services.cache.unpin(unit.lease.id, outdated)
        unit.saved = entries
        self._spool.add(Checkpointed(lease=unit.lease.id, index=unit.order.index, files=entries))

    # Results

    def _look_at_curves(self) -> None:
        running = [unit for unit in self.board.polled_units() if unit.started and not unit.exit]
        due = []
        for unit in running:
            if not unit.curves:
                unit.curves = LiveCurves(self._spool, self._services.taker, unit.lease, unit.order.index)
            if unit.curves.is_due:
                due.append((unit.lease, unit.curves, self._places(unit)))
        due.sort(key=lambda look: look[1].due_at)

        def work() -> None:
            for lease, curves, places in due[:CURVES_A_POLL]:
                results.look(self._downloads.channel, lease, curves, places)

        if due:
            self._downloads.start(work, lambda _: None, partial(log.info, "No curves: %s"))

    def _places(self, unit: Unit) -> Places:
        return Places(
            log=self._spool.stream_path(unit.lease.id, unit.order.index),
            log_lacks_start=bool(unit.order.checkpoint),
            log_lacks_end=lacks_end(self.streams.warnings(unit)),
        )

    # Collecting

    def _start_collecting(self, ended: Sequence[EndedUnit], now: float) -> None:
        downloads = []
        for unit, ending in ended:
            unit.move_to(Phase.COLLECTING)
            unit.collecting_at = unit.collecting_at or now
            last_try = now - unit.collecting_at >= self._cluster.file_delay
            download = _download_of(unit, ending, last_try)
            download.succeeded = ending.outcome == "succeeded"
            if wants_results(unit.lease.work, ending):
                download.places = replace(self._places(unit), was_stopped=ending.outcome == "cancelled")
            downloads.append(download)
        work = partial(self._collector.collect, downloads)
        self._downloads.start(work, partial(self._collected, ended), partial(self._collecting_failed, ended))

    def _collected(self, ended: Sequence[EndedUnit], downloads: Sequence[Download]) -> None:
        self.wants_poll = True
        for (unit, ending), download in zip(ended, downloads, strict=True):
            if unit.phase is not Phase.COLLECTING:
                continue  # the server has disowned it meanwhile
            if download.whole or download.last_try:
                self.end(unit, ending, download)
            else:
                unit.postpone_collecting()
                unit.retry_at = time.monotonic() + RETRY_SECONDS
                unit.trouble = ""

    def _collecting_failed(self, ended: Sequence[EndedUnit], error: Exception) -> None:
        self._show_trouble(f"files can't be copied from the cluster: {error}", error)
        for unit, _ in ended:
            if unit.phase is Phase.COLLECTING:
                unit.postpone_collecting()
                unit.trouble = self.trouble

    # Ending

    def end(self, unit: Unit, ending: Ending, files: Download | None = None) -> None:
        folder = ""
        if files:
            folder = f"{self._login_node.info.root}/units/{unit.lease.id}"
        self._reports.ended(unit, ending, self.streams.warnings(unit), files, folder)
        self._close(unit)

    def _close(self, unit: Unit) -> None:
        del self.board.units[unit.lease.id]
        if unit.may_be_there:
            self.leftovers.add(unit.lease.id)
        job = unit.own_job
        if job and _will_end_by_itself(unit, job):
            # The lease stays open until then, so that the job's last state is reported.
            unit.move_to(Phase.LINGERING)
            job.cancel_by(time.monotonic() + LINGER_SECONDS)
            self._lingering[unit] = job
            return
        self._close_lease(unit)
        if job:
            job.cancel_by(time.monotonic())
            self.wants_poll = True

    def _close_lingering(self) -> None:
        for unit, job in list(self._lingering.items()):
            self._reports.job(unit, job)
            if job.is_over or job.cancelled:
                del self._lingering[unit]
                self._close_lease(unit)

    def _close_lease(self, unit: Unit) -> None:
        unit.move_to(Phase.CLOSED)
        self._spool.add(Closed(lease=unit.lease.id))

    def _note(self, unit: Unit, notes: UnitNotes) -> None:
        try:
            self._spool.note(unit.lease.id, notes)
        except OSError as error:
            log.warning("A note for the next worker can't be written: %s", error)

    def _show_trouble(self, trouble: str, error: Exception) -> None:
        """A full disk or a lost connection fails no unit: it waits, and the host says why."""
        if trouble != self.trouble:
            is_expected = isinstance(error, OutOfReach | ScriptFailed | OSError)
            log.warning("For now, %s", trouble, exc_info=None if is_expected else error)
        self.trouble = trouble


def _may_have_run(unit: Unit) -> bool:
    """If so there is something to download, if only its trace."""
    return unit.missing_at is None and unit.may_have_started


def _download_of(unit: Unit, ending: Ending, last_try: bool) -> Download:
    # A job lists its unit's files as it ends, but the signal that ended it may have cut that list short.
    doubts_list = last_try and ending.outcome != "succeeded"
    folders: str | None = "out checkpoint"
    if unit.exit and unit.exit.listed and not doubts_list:
        folders = ""
    elif unit.exit and ending.outcome == "succeeded":
        folders = None
    stays = ending.outcome in FOLDER_STAYS_AFTER
    return Download(unit.lease, folders, stays, last_try, saved=unit.saved, facts=unit.facts)


def _will_end_by_itself(unit: Unit, job: Job) -> bool:
    """A job ends after its unit's exit, unless the scheduler stopped it and has put it back in the queue."""
    if not unit.exit:
        return False
    return not (job.is_queued and unit.exit.cause)
