"""Takes each unit from its lease to its result. One thread calls all of this, so nothing here is locked."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from workers.clusters.endings import Ending, ending_of
from workers.clusters.files.download import Collector, Harvest
from workers.clusters.files.logs import Streams
from workers.clusters.files.transfers import Transfers
from workers.clusters.files.upload import Staged, Stager
from workers.clusters.jobs.packing import pool_of
from workers.clusters.login_node import Channel, LoginNode
from workers.clusters.reporting import STAYS, Reports
from workers.clusters.state import Board, Job, Phase, Unit
from workers.clusters.transports.session import OutOfReach, ScriptFailed
from workers.launcher import Services
from workers.link.blob_cache import hashes_of
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, Peek
from workers.protocol.reports import Checkpointed, Closed, Outcome, Peeked

log = logging.getLogger(__name__)

# A sweep's leases come one by one out of the same message, and should go as one array.
GATHER_SECONDS = 0.03
BATCH = 1000
RETRY_SECONDS = 2
# How long after its grace a unit's job may live before the scheduler is asked to end it.
STOP_SECONDS = 15
LINGER_SECONDS = 120
# A packed unit that waits this long is shown the state of an allocation that could take it.
EXPLAIN_SECONDS = 10


class UnitLifecycle:
    def __init__(
        self, login_node: LoginNode, services: Services, deliver: Callable[[Callable[[], None]], None]
    ) -> None:
        self._login_node, self._services, self._spool, self._cluster = (
            login_node,
            services,
            services.spool,
            login_node.cluster,
        )
        self.board, self.streams, self._reports = Board(), Streams(self._spool), Reports(self._spool)
        self._uploads, self._downloads = (
            Transfers(Channel(login_node), deliver),
            Transfers(Channel(login_node), deliver),
        )
        self._stager = Stager(self._uploads.channel, services.cache)
        self._collector = Collector(self._downloads.channel, services.cache)
        self.leftovers: set[str] = set()  # units' folders, to remove once the server has their results
        self.trouble = ""
        self.wants_poll = False  # there is something to poll for at once
        self._arrived_at = self._prune_at = 0.0
        self._forgotten: set[str] = set()
        # With a result, but held until their jobs end, so that the scheduler's last word is reported.
        self._lingering: dict[Unit, Job] = {}

    def admit(self, lease: Lease) -> Unit:
        seconds, self._arrived_at = math.ceil(lease.grant.time or 0), time.monotonic()
        ticket = f"{pool_of(lease, self._cluster.pack)}/{time.time_ns() // 1000}.{seconds}.{lease.id}"
        unit = self.board.units[lease.id] = Unit(lease, ticket, self._arrived_at)
        unit.saved = unit.order.checkpoint
        return unit

    def stop(self, lease: str, outcome: Outcome) -> None:
        if (unit := self.board.units.get(lease)) and not unit.stop:
            unit.stop, self.wants_poll = outcome, True
            self._note(unit, stop=outcome)
            if unit.phase == "new" and not unit.may_be_there:
                self.end(unit, Ending(None))

    def reconnected(self) -> None:
        self.wants_poll = True
        self._uploads.backoff.reset()
        self._downloads.backoff.reset()

    def forget(self, lease: str) -> None:
        """Removing its folder ends it."""
        if (unit := self.board.units.get(lease)) and unit.phase == "staging":
            self._forgotten.add(lease)
        elif unit:
            self._close(unit)

    def peek(self, order: Peek) -> None:
        def failed(error: object) -> None:
            self._spool.add(Peeked(id=order.id, error=f"Its files can't be shown: {error}."))

        unit = self.board.units.get(order.lease)
        if not unit or not unit.started:
            self._spool.add(Peeked(id=order.id, error="The unit is not running."))
        elif self._downloads.pending > 2:
            failed("the cluster is busy sending others")
        else:
            self._downloads.start(partial(self._collector.peek, order), self._spool.add, failed)

    def upload(self, now: float) -> float:
        """Gives the time at which to call it again."""
        for unit in self.board.units.values():
            # Its upload may never work, and would hold up all others. A poll finds how far it got.
            if unit.phase == "new" and unit.stop:
                unit.phase, self.wants_poll = "staged", True
                self._uploads.backoff.reset()
        new = [unit for unit in self.board.units.values() if unit.phase == "new"]
        if not self._uploads.is_ready:
            return math.inf if self._uploads.pending else self._uploads.backoff.retry_at
        if new and now < (gathered := min(self._arrived_at + GATHER_SECONDS, new[0].arrived_at + 1)):
            return gathered
        if new := new[:BATCH]:
            for unit in new:
                unit.phase, unit.may_be_there = "staging", True
            work = partial(self._stager.stage, [Staged(unit.lease, unit.ticket) for unit in new])
            self._uploads.start(work, self._staged, partial(self._retry, new, "new"))
        elif now >= self._prune_at:
            settings = self._services.settings
            self._prune_at = now + max(min(self._cluster.cache_time, settings.keep_time or 3600, 3600), 1)
            prune = partial(self._stager.prune, settings.keep_failed, settings.keep_time)
            self._uploads.start(prune, lambda _: None, partial(log.info, "The cluster isn't tidied: %s"))
        return self._prune_at

    def review(self, now: float) -> None:
        """Act on what a poll has found."""
        ripe: list[tuple[Unit, Ending]] = []
        packs = {job.plan.pool: job for job in reversed(self.board.live("pack"))}
        for unit in [unit for unit in self.board.units.values() if unit.phase == "staged"]:
            waited = not unit.claim and now - unit.arrived_at > EXPLAIN_SECONDS
            if job := unit.job or (packs.get(unit.pool) if waited else None):
                self._reports.job(unit, job)
            ending = ending_of(unit, self._cluster, now)
            if not ending or not self._has_whole_log(unit, now):
                self._tend(unit, now)
            elif self._has_files(unit, ending):
                ripe += [(unit, ending)] * (now >= unit.retry_at)
            else:
                self.end(unit, ending)
        self.trouble = next((unit.trouble for unit in self.board.units.values() if unit.trouble), "")
        if ripe and self._downloads.is_ready:
            self._collect(ripe[:BATCH], now)
        elif self._downloads.is_ready:
            self._save_a_checkpoint(now)
        for unit, job in list(self._lingering.items()):
            self._reports.job(unit, job)
            if job.is_over or job.cancelled:
                del self._lingering[unit]
                self._spool.add(Closed(lease=unit.lease.id))

    def end(self, unit: Unit, ending: Ending, files: Harvest | None = None) -> None:
        folder = f"{self._login_node.info.root}/units/{unit.lease.id}" if files else ""
        self._reports.ended(unit, ending, self.streams.warnings(unit), files, folder)
        self._close(unit)

    def _close(self, unit: Unit) -> None:
        del self.board.units[unit.lease.id]
        if unit.may_be_there:
            self.leftovers.add(unit.lease.id)
        job = unit.job
        if job and not job.is_shared and unit.exit and not (job.is_queued and unit.exit.cause):
            job.drop(time.monotonic() + LINGER_SECONDS)
            self._lingering[unit] = job
            return
        self._spool.add(Closed(lease=unit.lease.id))
        if job and not job.is_shared:
            job.drop(time.monotonic())
            self.wants_poll = True

    def _note(self, unit: Unit, **note: object) -> None:
        try:
            self._spool.note(unit.lease.id, note)
        except OSError as error:
            log.warning("A note for the next worker can't be written: %s", error)

    def _staged(self, results: Sequence[Staged]) -> None:
        self.wants_poll = True
        for result in results:
            unit = self.board.units[result.lease.id]
            unit.phase, unit.facts, unit.trouble = "staged", result.facts, ""
            if result.lease.id in self._forgotten:
                self._forgotten.remove(result.lease.id)
                self._close(unit)
            elif result.failure:
                self.end(unit, Ending(None) if unit.stop else Ending("failed", result.failure))
            elif result.reused:
                self._reports.reused(unit)
                self._close(unit)
            else:
                self._note(unit, facts=result.facts)

    def _retry(self, units: Sequence[Unit], phase: Phase, error: Exception) -> None:
        """A full disk or a lost connection fails no unit: it waits, and the host says why."""
        expected = isinstance(error, OutOfReach | ScriptFailed | OSError)
        trouble = f"files can't be copied {'to' if phase == 'new' else 'from'} the cluster: {error}"
        if trouble != self.trouble:
            log.warning("For now, %s", trouble, exc_info=None if expected else error)
        self.trouble = trouble
        for unit in units:
            unit.phase, unit.trouble = phase, trouble

    def _tend(self, unit: Unit, now: float) -> None:
        if unit.started and not unit.announced:
            self._reports.started(unit)
            unit.save_at = now + self._services.settings.checkpoint_interval
        if unit.stop and unit.claim and unit.job and not unit.job.is_shared:
            unit.job.drop(now + unit.lease.work.grace + STOP_SECONDS)

    def _save_a_checkpoint(self, now: float) -> None:
        running = [unit for unit in self.board.units.values() if unit.phase == "staged" and not unit.exit]
        unit = min(running, key=lambda unit: unit.save_at, default=None)
        if not unit or now < unit.save_at:
            return
        unit.save_at = now + self._services.settings.checkpoint_interval
        outbox = self._spool.outboxes.get(unit.lease.id)
        if outbox and not any(item.files for item in outbox.pending):
            work = partial(self._collector.save, unit.lease, unit.saved)
            self._downloads.start(work, partial(self._saved, unit), partial(log.info, "No checkpoint: %s"))

    def _saved(self, unit: Unit, entries: list[Entry] | None) -> None:
        if entries:
            self._services.cache.unpin(
                unit.lease.id, set(hashes_of(unit.saved or [])) - set(hashes_of(entries))
            )
            unit.saved = entries
            self._spool.add(Checkpointed(lease=unit.lease.id, index=unit.order.index, files=entries))

    def _has_whole_log(self, unit: Unit, now: float) -> bool:
        exit = unit.exit
        if (
            exit
            and unit.sizes.get("log", 0) < exit.log_size
            and now - exit.read_at < self._cluster.file_delay
        ):
            return False
        return unit.missing_at is not None or self.streams.finish(unit)

    def _has_files(self, unit: Unit, ending: Ending) -> bool:
        if unit.missing_at is not None or unit.claim in ("", "withdrawn"):
            return False
        return not unit.exit or unit.exit.listed or ending.outcome != "succeeded"

    def _collect(self, ripe: Sequence[tuple[Unit, Ending]], now: float) -> None:
        harvests = []
        for unit, ending in ripe:
            unit.phase, unit.collecting_at = "collecting", unit.collecting_at or now
            last_try = now - unit.collecting_at >= self._cluster.file_delay
            # The signal that ended a job may have cut its own list short.
            listed = unit.exit and unit.exit.listed and not (last_try and ending.outcome != "succeeded")
            folders = "" if listed else "out checkpoint"
            harvests.append(Harvest(unit.lease, folders, ending.outcome in STAYS, last_try, unit.saved))
        failed = partial(self._retry, [unit for unit, _ in ripe], "staged")
        self._downloads.start(
            partial(self._collector.collect, harvests), partial(self._collected, ripe), failed
        )

    def _collected(self, ripe: Sequence[tuple[Unit, Ending]], harvests: Sequence[Harvest]) -> None:
        self.wants_poll = True
        for (unit, ending), harvest in zip(ripe, harvests, strict=True):
            if unit.lease.id not in self.board.units:
                continue
            if harvest.whole or harvest.last_try:
                self.end(unit, ending, harvest)
            else:
                unit.phase, unit.retry_at, unit.trouble = "staged", time.monotonic() + RETRY_SECONDS, ""
