"""Tells the server about one attempt, through the spool: its start, progress, checkpoints and result."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from workers.local.checkpoints import Checkpoints
from workers.local.endings import ending_of, exit_code_of
from workers.local.environments.containers import take_memory_kill
from workers.local.keeper.messages import Result
from workers.local.resources import HostResources
from workers.local.secrets.events import masked_ending, masked_plot
from workers.local.secrets.files import new_collection, remove_holders
from workers.local.secrets.spellings import NO_SECRETS, Secrets
from workers.local.workspace.layout import Workspace
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Released, Started
from workers.protocol.results import lacks_end
from workers.units.endings import FOLDER_STAYS_AFTER, PROGRESS_WAS_CUT, Ending, FinalReport, wants_results
from workers.units.folders import open_inside
from workers.units.log_limits import MAX_PROGRESS_BYTES
from workers.units.outputs import Collection
from workers.units.results.live import LiveCurves
from workers.units.results.taking import Places

PROGRESS_CHUNK_BYTES = 1024**2


class AttemptReports:
    def __init__(self, host: HostResources, lease: Lease, unit: UnitOrder, workspace: Workspace) -> None:
        self._host = host
        self._spool = host.services.spool
        self._lease = lease
        self._unit = unit
        self._workspace = workspace
        self.started_at = time.time()
        self.announced = False  # the server has been told that it started
        self.disk_is_full = False
        self._checkpoints: Checkpoints | None = None  # made when needed, which a short unit never does
        self._progress_size = 0
        self._secrets = NO_SECRETS
        self._curves = LiveCurves(self._spool, host.services.taker, lease, unit.index)

    def hide(self, secrets: Secrets) -> None:
        """Comes before the unit, or any step for it, has them."""
        self._secrets = secrets
        self._curves.screen = partial(masked_plot, secrets=secrets)

    def resume(self, started_at: float) -> None:
        """Go on from where an earlier worker left off."""
        self.started_at = started_at
        self._progress_size = self._spool.stream_size(self._lease.id, self._unit.index, "progress")
        self._checkpoints = self._new_checkpoints(adopted=True)

    def started(self) -> None:
        if not self.announced:
            self.announced = True
            self._spool.add(Started(lease=self._lease.id, index=self._unit.index, at=self.started_at))

    def log_grew(self) -> None:
        self._spool.grew(self._lease.id, self._unit.index)

    def still_running(self) -> None:
        self._copy_progress(growing=True)
        self._own_checkpoints().save_if_due()
        if self._curves.is_due:
            self._curves.look_in_background(self._places([]))

    def released(self) -> None:
        self._remove_secrets()
        self._spool.add(Released(lease=self._lease.id, indexes=[self._unit.index]))

    def ended_without_result(self, ending: Ending) -> None:
        self._remove_secrets()
        self._send(FinalReport(ending, self.started_at, ended_at=time.time()), inline={})

    def ended(self, result: Result, program: str, warnings: list[str]) -> None:
        if self._lease.work.environment.has_image and take_memory_kill(self._workspace):
            result.stopped = result.stopped or "kernel"
        report = FinalReport(
            ending_of(result, self._lease.grant, program),
            started_at=result.started_at,
            ended_at=result.ended_at,
            exit_code=exit_code_of(result),
            peak_memory=result.peak_memory,
            cpu_seconds=result.cpu_seconds,
            warnings=warnings,
        )
        if result.warning:
            report.warnings.append(result.warning)
        self._copy_progress(growing=False)
        if self._progress_size >= MAX_PROGRESS_BYTES:
            report.warnings.append(PROGRESS_WAS_CUT)

        rules = self._lease.work.results
        if wants_results(self._lease.work, report.ending):  # before the outputs, which are moved away
            places = replace(self._places(report.warnings), was_stopped=report.ending.outcome == "cancelled")
            report.add_results(rules, self._host.services.taker.take(rules, places))

        inline: dict[str, bytes] = {}  # small files, which go into the spool with the event
        if outputs := self._collect_outputs(succeeded=report.ending.outcome == "succeeded"):
            report.add_outputs(outputs)
            inline |= outputs.inline
        if report.ending.outcome != "succeeded":
            inline |= self._own_checkpoints().add_last_to(report)
        self._remove_secrets()
        if report.ending.outcome in FOLDER_STAYS_AFTER:
            self._keep_folder(report)
        self._send(report, inline)
        if outputs and report.ending.outcome == "succeeded":
            outputs.remove_large_files()

    def _places(self, warnings: list[str]) -> Places:
        return Places(
            log=self._spool.stream_path(self._lease.id, self._unit.index),
            home=self._workspace.root,
            folders=(f"{self._workspace.root}/out", self._workspace.start_folder(self._lease)),
            started_at=self.started_at,
            log_lacks_start=bool(self._unit.checkpoint),
            log_lacks_end=lacks_end(warnings),
        )

    def _collect_outputs(self, succeeded: bool) -> Collection | None:
        work = self._lease.work
        workspace = self._workspace
        if not work.outputs and not workspace.wrote("out"):
            return None
        outputs = new_collection(
            self._host.services.cache,
            self._lease,
            self._secrets,
            may_mask=True,
            keep=work.keep == "host",
            # A failed unit's folder stays, and a shared process may hold a file open.
            final=succeeded and not work.reuse_process,
            home=workspace.root,
        )
        outputs.add_folder(f"{workspace.root}/out")
        outputs.add_globs(workspace.start_folder(self._lease), work.outputs)
        return outputs

    def _remove_secrets(self) -> None:
        """The unit's folders stay on the host, for the slot's next unit or for its owner to look into."""
        if self._secrets:
            for folder in (self._workspace.root, self._workspace.temporary.path):
                remove_holders(folder, self._secrets, since=self.started_at)

    def _keep_folder(self, report: FinalReport) -> None:
        """Unless the disk is full, which may well be why the unit failed."""
        scratch = self._host.scratch
        if shortage := scratch.shortage():
            self.disk_is_full = True
            message = f"{report.ending.message} The host is in trouble: {shortage}."
            report.ending = Ending(report.ending.outcome, message.strip())
        else:
            report.folder = scratch.keep_failed(self._workspace, self._lease, self._unit)

    def _send(self, report: FinalReport, inline: dict[str, bytes]) -> None:
        log_size = self._spool.stream_size(self._lease.id, self._unit.index)
        if log_size:
            self.log_grew()
        event = report.event(self._lease.id, self._unit.index, log_size)
        if self._secrets:
            event = masked_ending(event, self._secrets)
        self._spool.add(event, inline)

    def _own_checkpoints(self) -> Checkpoints:
        if not self._checkpoints:
            self._checkpoints = self._new_checkpoints(adopted=False)
        return self._checkpoints

    def _new_checkpoints(self, adopted: bool) -> Checkpoints:
        return Checkpoints(
            self._host.services, self._lease, self._unit, self._workspace.root, adopted, self._secrets
        )

    def _copy_progress(self, growing: bool) -> None:
        if not self._workspace.wrote("progress.jsonl"):
            return
        with suppress(OSError), open_inside(self._workspace.root, "progress.jsonl") as file:
            end = min(os.fstat(file.fileno()).st_size, MAX_PROGRESS_BYTES)
            # The spool takes nothing for a lease that the server has dropped.
            while self._progress_size < end and self._lease.id in self._spool.outboxes:
                length = min(end - self._progress_size, PROGRESS_CHUNK_BYTES)
                data = self._secrets.read_blanked(file.fileno(), self._progress_size, length, growing)
                if not data:
                    return
                self._append_progress(data)

    def _append_progress(self, data: bytes) -> None:
        try:
            self._spool.append(self._lease.id, self._unit.index, "progress", data)
        finally:
            # On a full disk, only part of it may have been written.
            self._progress_size = self._spool.stream_size(self._lease.id, self._unit.index, "progress")
