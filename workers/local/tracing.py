"""Has the auditor trace each slot's units, and says afterwards what they ran."""

import logging
import os
import platform
import threading
import time
from contextlib import suppress
from pathlib import Path

from workers.launcher import Services
from workers.local.environments.commands import Invocation
from workers.local.environments.probes import find_program
from workers.local.host_files import LocalFiles
from workers.local.keeper import processes
from workers.local.machine.run_as import Account
from workers.local.secrets.spellings import Secrets
from workers.protocol.orders import Lease
from workers.units.recording.host_files import UNIT
from workers.units.recording.recorder import IN_IMAGE, WORKER_FAILED, Place, Recorder, Recording
from workers.units.recording.trace import (
    AUDITORS,
    END_OF_BLOCK,
    FULL_TRACE_BYTES,
    Footprint,
    Mention,
    Process,
    is_noted,
)

log = logging.getLogger(__name__)

READ_BYTES = 64 * 1024  # no block is larger
# Emptying a trace costs more than a short unit's part of it.
EMPTIED_ABOVE_BYTES = 1024**2
# Between very short units, the files that they used are looked at as often as costs this share of a CPU.
# A task with `cache` has them looked at after every unit.
SHARE_OF_TIME = 0.005
# A running unit's processes are looked at ever less often, down to this.
LONGEST_PAUSE_SECONDS = 30


class Tracing:
    """What all of a host's slots share."""

    def __init__(self, folder: Path, account: Account | None, services: Services) -> None:
        self.is_on = services.settings.recording
        self.folder = folder / "traces"
        self.auditor = self.folder / "auditor.so"
        self._account = account
        self._files = LocalFiles(account, services.environ)
        self.recorder = Recorder(self._files)
        # By `Invocation.spans_runs`: the run that has started such a process, until it is recorded.
        self.unrecorded: dict[str, int] = {}
        self._traces: dict[str, SlotTrace] = {}
        self._copying = threading.Lock()
        self._build = b""
        with suppress(FileNotFoundError):
            self._build = (AUDITORS / f"{platform.machine()}.so").read_bytes()
        self.can_audit = self.is_on and self._try_auditor()

    def of_slot(self, name: str, unit_folder: str) -> "SlotTrace":
        if name not in self._traces:
            self._traces[name] = SlotTrace(self, f"{self.folder}/{name}", unit_folder)
        return self._traces[name]

    def empty_trace(self, slot: str) -> None:
        """Only for a slot that this worker hasn't traced yet."""
        with suppress(OSError):
            os.truncate(self.folder / slot, 0)

    def open_trace(self, path: str) -> int:
        """Done for each lease, since what cleans out /tmp would take these files."""
        with self._copying:
            if not self.auditor.exists() or self.auditor.read_bytes() != self._build:
                self.folder.mkdir(exist_ok=True)
                self.folder.chmod(0o755)
                # By a rename, since running units have the last one mapped.
                new = self.auditor.with_suffix(".new")
                new.write_bytes(self._build)
                new.chmod(0o644)
                new.rename(self.auditor)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        if self._account:
            os.fchown(descriptor, self._account.uid, self._account.gid)
        return descriptor

    def _try_auditor(self) -> bool:
        """It can't work under musl or noexec. Most glibcs before 2.30 crash at it, with no word."""
        path = f"{self.folder}/trial"
        try:
            with open(self.open_trace(path), "rb+") as trace:
                trace.truncate()
                variables = {"LD_AUDIT": str(self.auditor), "SIMWEB_TRACE": path}
                complaint = self._files.output(["/bin/sh", "-c", "echo"], variables)
                if trace.read() and complaint == "\n":
                    return True
        except OSError as error:
            complaint = str(error)
        log.warning("Only the programs that tasks name can be recorded here. %s", complaint.strip())
        return False


class SlotTrace:
    """One slot's trace, for the thread that holds the slot."""

    def __init__(self, tracing: Tracing, path: str, unit_folder: str) -> None:
        self._tracing = tracing
        self._path = path
        self._unit_folder = unit_folder
        self._descriptor: int | None = None
        self._lease = ""
        self._task: object = None  # the task that `_recording` is of
        self._place = Place(0, unit_folder, is_cached=False)
        self._invocation: Invocation | None = None
        self._warm = ""
        self._started_at = 0.0
        # A process that serves several runs is recorded as if they were all the one that started it.
        self._spanning = ""  # its key
        self._first_run = 0
        self._process_number = 0  # a run's id wouldn't tell it from the last, as that run may be retried

        self.offset = 0  # where the running unit's part of the trace begins
        self._unit_starts_at = 0  # later than `offset`, for a unit that shares a harness
        self._read_to = 0
        self._is_at_end = False  # the last unit was read whole, and nothing of it is left to write more
        self._blocks: set[bytes] = set()  # of the unit, or of all units that its harness has served
        self._is_whole = True
        self._polled: set[str] = set()  # programs that were found running without the auditor
        self._poll_at = 0.0
        self._head_start: threading.Thread | None = None

        self._parsed: object = None  # what `_footprint` was made from
        self._footprint = Footprint()
        self._recording: Recording | None = None
        self._check_at = 0.0

    def start(self, lease: Lease, invocation: Invocation, has_harness: bool) -> None:
        """Just before a unit goes to its keeper. It adds to the invocation."""
        if invocation.spans_runs:
            self._span(lease, invocation, has_harness)
        else:
            self._spanning = ""
        self._take(lease)
        self._invocation = invocation
        if not invocation.surroundings.container:
            invocation.env["SIMWEB_TRACE"] = self._path
            if self._tracing.can_audit:
                invocation.env.setdefault("LD_AUDIT", str(self._tracing.auditor))
        if invocation.warm:
            # What a harness loaded counts for all of its units, so one of an earlier worker can't serve.
            invocation.warm += f" {os.getpid()}"
        if not invocation.warm or invocation.warm != self._warm:
            self._skip_to_end()
            self._started_at = time.time()
        self._warm = invocation.warm
        self._unit_starts_at = self._read_to
        self._poll_at = 0.0

    def resume(self, lease: Lease, started_at: float, offset: int) -> None:
        """For a unit that an earlier worker started."""
        self._take(lease)
        self._read_to = offset
        self._unit_starts_at = offset
        self._started_at = started_at

    def still_running(self, keeper_folder: Path) -> None:
        now = time.time()
        if now < self._poll_at:
            return
        self._poll_at = now + min(now - self._started_at, LONGEST_PAUSE_SECONDS)
        if self._is_in_image:
            return
        self._poll(keeper_folder)
        self._read()
        is_recording = self._head_start and self._head_start.is_alive()
        if not self._recording and not is_recording:
            self._begin_recording()
            # Hashes and surveys are remembered, so those made now cost nothing when the unit ends.
            arguments = (self._parse(), self._place)
            self._head_start = threading.Thread(
                target=self._tracing.recorder.record, args=arguments, daemon=True
            )
            self._head_start.start()

    def blank(self, secrets: Secrets) -> None:
        """Once a unit has ended. The auditor notes programs' arguments, and a secret may be among them."""
        assert self._descriptor is not None
        with suppress(OSError):
            secrets.blank_in_place(self._descriptor, self._unit_starts_at)

    def finish(self) -> Recording:
        """The very same object as last time, if nothing has changed."""
        try:
            return self._record()
        except Exception:  # it must not cost the unit its result
            log.exception("What a unit of run %s used could not be recorded", self._place.run)
            return Recording(doubts=[WORKER_FAILED])

    def _record(self) -> Recording:
        self._begin_recording()
        if self._is_in_image:
            self._recording = self._recording or Recording(unseen=[IN_IMAGE])
            return self._recording
        self._read()
        self._is_at_end = self._is_whole and not self._warm
        if (self._blocks, self._polled, self._is_whole) != self._parsed or not self._footprint.was_traced:
            self._parsed = (set(self._blocks), set(self._polled), self._is_whole)
            footprint = self._parse()
            if footprint != self._footprint:
                self._footprint = footprint
                self._recording = None
        if not self._recording or not self._is_current(self._recording):
            recorder = self._tracing.recorder
            self._recording = recorder.record(self._footprint, self._place)
        return self._recording.since(self._started_at)

    def _begin_recording(self) -> None:
        """A process that starts from now on may import other files than this one's survey finds."""
        if self._invocation:
            self._tracing.unrecorded.pop(self._invocation.spans_runs, None)

    @property
    def _is_in_image(self) -> bool:
        return bool(self._invocation and self._invocation.surroundings.container)

    def _span(self, lease: Lease, invocation: Invocation, has_harness: bool) -> None:
        """A later run gets the same process only while all that was recorded of it still holds."""
        self._check_at = 0.0
        is_same = has_harness and invocation.warm == self._spanning
        if not (is_same and self._recording and self._is_current(self._recording)):
            self._process_number += 1
            # Processes that have all started before any is recorded can share one survey.
            self._first_run = self._tracing.unrecorded.setdefault(invocation.spans_runs, lease.run)
        self._spanning = invocation.warm
        invocation.warm += f" {self._process_number}"

    def _take(self, lease: Lease) -> None:
        if lease.id == self._lease:
            return
        self._lease = lease.id
        self._is_at_end = False
        run = lease.run
        task: object = (run, lease.task, lease.work)
        if self._spanning:  # `_span` has only just looked at the recorded files
            run = self._first_run
            task = self._process_number
        else:
            self._check_at = 0.0
        if task != self._task:
            self._task = task
            self._recording = None
        self._place = Place(run, self._unit_folder, lease.cached)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
        self._descriptor = self._tracing.open_trace(self._path)

    def _skip_to_end(self) -> None:
        assert self._descriptor is not None
        if not self._is_at_end:
            self._read_to = os.lseek(self._descriptor, 0, os.SEEK_END)
        self._is_at_end = False
        if self._read_to > EMPTIED_ABOVE_BYTES:
            os.ftruncate(self._descriptor, 0)
            self._read_to = 0
        self.offset = self._read_to
        self._blocks = set()
        self._polled = set()
        self._is_whole = True

    def _read(self) -> None:
        """Keeps only distinct blocks, as a loop may start one program a million times."""
        assert self._descriptor is not None
        while True:
            data = os.pread(self._descriptor, READ_BYTES, self._read_to)
            *blocks, rest = data.split(END_OF_BLOCK)
            self._blocks.update(blocks)
            self._read_to += len(data) - len(rest)
            if len(data) < READ_BYTES or not blocks:
                break
        self._is_whole = not rest and self._read_to < FULL_TRACE_BYTES

    def _poll(self, keeper_folder: Path) -> None:
        keeper = processes.read(f"{keeper_folder}/pid")
        for pid in processes.descendants(int(keeper)) if keeper else ():
            with suppress(OSError):
                program = os.readlink(f"/proc/{pid}/exe")
                maps = processes.read(f"/proc/{pid}/maps")
                auditor = os.fsencode(self._tracing.auditor)
                # One that is only starting has no auditor yet, but it has the loader and the variable.
                is_starting = b"/ld-" in maps and auditor in processes.read(f"/proc/{pid}/environ")
                is_audited = auditor in maps or is_starting
                if maps and not is_audited and program == os.readlink(f"/proc/{pid}/exe"):
                    self._polled.add(program)

    def _parse(self) -> Footprint:
        footprint = Footprint(is_whole=self._is_whole)
        trace = b"".join(block + END_OF_BLOCK for block in self._blocks)
        footprint.add_trace(trace, self._unit_folder)
        for program in self._polled:
            footprint.launched.add(Mention(self._anywhere(program), "/", ""))
        if not footprint.was_traced and self._invocation:
            self._add_command(footprint, self._invocation)
        return footprint

    def _add_command(self, footprint: Footprint, invocation: Invocation) -> None:
        """In place of what the auditor would have written."""
        folder = invocation.env["PWD"]
        if program := find_program(invocation.argv[0], invocation.env, folder):
            variables = {
                name: self._anywhere(text) for name, text in invocation.env.items() if is_noted(name)
            }
            arguments = [self._anywhere(word) for word in invocation.argv]
            process = Process(self._anywhere(program), self._anywhere(folder), arguments, variables)
            process.tells_libraries = False
            footprint.add_process(process)

    def _anywhere(self, text: str) -> str:
        return text.replace(self._unit_folder, UNIT)

    def _is_current(self, recording: Recording) -> bool:
        now = time.monotonic()
        if now < self._check_at and not self._place.is_cached:
            return True
        cpu_before = time.thread_time()
        is_current = now < recording.expires_at and self._tracing.recorder.is_current(recording)
        self._check_at = now + (time.thread_time() - cpu_before) / SHARE_OF_TIME
        return is_current
