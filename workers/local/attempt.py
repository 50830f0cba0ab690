"""One execution of a unit in a slot: lay out its folder, hand it to the keeper, and follow it to its end."""

import errno
import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from workers.link.blob_cache import Interrupted, Unavailable, hashes_of
from workers.link.secrets import fetch_secrets
from workers.local.attempt_reports import AttemptReports
from workers.local.environments.commands import Invocation
from workers.local.keeper.link import KeeperGone, KeeperLink, last_error, traceback_of
from workers.local.keeper.messages import Busy, Job, KeeperState, Result, StopJob
from workers.local.keeper_jobs import step_job, step_token, unit_job, unit_token
from workers.local.resources import HostResources
from workers.local.secrets.events import masked_description
from workers.local.secrets.spellings import NO_SECRETS, Secrets
from workers.local.slots import Slot
from workers.local.tracing import SlotTrace
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Described, Reused
from workers.units.endings import Ending, as_sentence
from workers.units.probing import Facts, fingerprint_of
from workers.units.recording.recorder import Place, Recording
from workers.units.results import retaking
from workers.units.variables import CannotRun, UnitView

log = logging.getLogger(__name__)

# A unit that ends sooner than this needs no `Started`.
ANNOUNCE_SECONDS = 0.005
# How often a running unit's progress and checkpoint are looked at.
TICK_SECONDS = 0.25

StopOutcome = Literal["cancelled", "preempted"]


class LaunchNote(NamedTuple):
    """Written to the spool just before a unit goes to its keeper, so that no unit ever starts twice.

    A worker of a later release reads these fields by name.
    """

    index: int  # type: ignore[assignment]
    slot: str
    at: float
    after: str  # the keeper's job before this one; if that is still its last, it never got this unit
    trace_offset: int | None = None  # where its part of the slot's trace begins, if it is traced


@dataclass
class LeaseMemory:
    """What a lease's units hand on to each other."""

    program: str | None = None  # the one that `facts` describe
    facts: Facts = field(default_factory=dict)  # as known before a unit runs
    told: Recording | None = None  # what the last `Described` added to them
    checked: dict[str, bool] = field(default_factory=dict)  # whether each offered result's dependencies hold
    invocation: Invocation | None = None
    secrets: Secrets = NO_SECRETS


class Attempt:
    """`stop` may be called from any thread, and at any time. All else is for the lease's own thread."""

    def __init__(self, host: HostResources, lease: Lease, unit: UnitOrder) -> None:
        self._host = host
        self._spool = host.services.spool
        self.lease = lease
        self.unit = unit
        self.launched = False
        self.secrets = NO_SECRETS
        self._lock = threading.Lock()
        self._interrupt = threading.Event()
        self._stop_outcome: StopOutcome = "preempted"
        self._busy_keeper: KeeperLink | None = None  # while it has a job of this attempt's
        self._job_token = ""
        self._trace: SlotTrace | None = None  # once it is being traced

    def take_slot(self, slot: Slot) -> None:
        """Comes before `run` or `adopt`."""
        self.slot = slot
        self._reports = AttemptReports(self._host, self.lease, self.unit, slot.workspace)

    def run(self, memory: LeaseMemory) -> bool:
        """Whether the lease can go on."""
        workspace = self.slot.workspace
        try:
            view = UnitView(self.lease, self.unit, workspace.layout(self.lease, self.unit))
            self._take_secrets(memory)
            view.secrets = self.secrets.values
            self._lay_out(view)
            invocation = self._host.commands.invocation(view, workspace, self, memory.invocation)
            memory.invocation = invocation
            if invocation.program != memory.program:
                self._describe(view, invocation, memory)
            if reused := self._reuse(memory):
                self._spool.add(reused)
                return True
            if invocation.spans_runs:
                # The process must not have imported other packages or data than this run is said to have.
                invocation.warm += f" {hash(str(memory.facts))}"
            if self._host.tracing.is_on:
                self._trace = self._host.tracing.of_slot(self.slot.name, workspace.root)
                self._trace.start(self.lease, invocation, self.slot.warm)
            self.slot.warm = bool(invocation.warm)
            self._hand_over(unit_job(self._host, self.slot, self.lease, self.unit, invocation))
        except Interrupted:
            self._give_back()
        except (CannotRun, Unavailable) as error:
            self._end(Ending("failed", as_sentence(error)))
        except (OSError, KeeperGone) as error:
            return self._fail_to_prepare(error)
        else:
            self._follow(invocation.argv[0], memory)
        return not self._reports.disk_is_full

    def adopt(self, note: LaunchNote, state: KeeperState | None, facts: Facts) -> None:
        """Take over a unit that an earlier worker launched. `state` is what its keeper said or left."""
        memory = LeaseMemory(facts=facts)
        try:
            self._take_secrets(memory)
        except Interrupted:
            self._discard(state, Ending(self._stop_outcome))
            return
        except Unavailable as error:
            self._discard(state, Ending("lost", f"After its worker restarted, {error}"))
            return
        self.launched = True
        self._reports.resume(note.at)
        if note.trace_offset is not None:
            self._trace = self._host.tracing.of_slot(self.slot.name, self.slot.workspace.root)
            self._trace.resume(self.lease, note.at, note.trace_offset)
        program = (self.lease.work.run or ["bash"])[0]
        if isinstance(state, Result):
            self._reports.ended(state, program, self._record(memory))
        elif isinstance(state, Busy):
            with self._lock:
                self._busy_keeper = self.slot.link
                self._job_token = state.running
            if self._interrupt.is_set():
                self.stop(self._stop_outcome, self.lease.work.grace)
            self._follow(program, memory)
        else:
            self._lose()

    def stop(self, outcome: StopOutcome, grace: float) -> None:
        with self._lock:
            self._stop_outcome = outcome
            self._interrupt.set()
            if not self.launched:
                grace = 0  # a preparing step has nothing to save
            if keeper := self._busy_keeper:
                keeper.send(StopJob(token=self._job_token, stop=outcome, grace=grace))

    def abort(self, error: Exception) -> None:
        """End the unit after a fault in the worker itself."""
        self.stop("cancelled", 0)
        self.slot.dismiss_keeper()
        self.slot.workspace.forget()
        self._end(Ending("failed", f"The worker failed while running it: {error!r}."))

    # `Steps`: what those who build the unit's environment may ask of it

    @property
    def interrupt(self) -> threading.Event:
        return self._interrupt

    def step(self, argv: list[str], env: Mapping[str, str], seconds: float | None = None) -> tuple[int, str]:
        """Run a command that prepares for the unit, as the unit would run. Gives its exit code and output."""
        job = step_job(self._host, self.slot, self.lease, self.unit, argv, env, seconds)
        self.slot.keeper()  # makes the folder that the step's log is in
        step_log = Path(job.log)
        step_log.write_bytes(b"")
        result = self._hand_over(job).wait_for_result()
        self._busy_keeper = None
        if self._interrupt.is_set() or result.stopped == "preempted":
            raise Interrupted
        output = step_log.read_text(errors="replace") or result.error
        if result.stopped or result.exit_code is None:
            return 1, output
        return result.exit_code, output

    def say(self, text: str) -> None:
        """Add simweb's own words to the unit's log."""
        self._reports.started()
        self._spool.append(self.lease.id, self.unit.index, "log", text.encode(errors="replace"))

    def wait_for(self, lock: threading.Lock) -> None:
        """Acquire a lock, unless the unit is stopped first."""
        while not lock.acquire(timeout=0.1):
            if self._interrupt.is_set():
                raise Interrupted

    def read_source(self, path: str) -> bytes:
        def fetch(hashes: list[str]) -> None:
            self._host.services.cache.fetch(self.lease.id, hashes, self._interrupt)

        return self.slot.workspace.read_source(self.lease, path, fetch)[0]

    # From the folder to the result

    def _take_secrets(self, memory: LeaseMemory) -> None:
        if not self.lease.work.secrets:
            return
        if not memory.secrets:
            assert self._host.services.server
            memory.secrets = Secrets(fetch_secrets(self._host.services.server, self.lease, self._interrupt))
        self.secrets = memory.secrets
        self._reports.hide(self.secrets)

    def _lay_out(self, view: UnitView) -> None:
        try:
            self.slot.keeper()  # a new one starts up while the folder is laid out
            self.slot.workspace.prepare(view, self._interrupt)
        except OSError as error:
            # It may only be that the last unit's leavings, or the host's caches, are in the way.
            self._host.scratch.discard(self.slot.workspace)
            if _is_lack_of_space(error):
                self._host.make_room()
            self.slot.keeper()
            self.slot.workspace.prepare(view, self._interrupt)

    def _describe(self, view: UnitView, invocation: Invocation, memory: LeaseMemory) -> None:
        facts = self._host.describer.describe(view, invocation, self.slot.workspace, self)
        described = Described(lease=self.lease.id, facts=facts, fingerprint=fingerprint_of(facts))
        self._spool.add(masked_description(described, self.secrets))
        memory.program = invocation.program
        memory.facts = facts
        memory.told = None
        memory.checked.clear()
        if self.slot.last_token == step_token(self.lease, self.unit.index):
            self._lay_out(view)  # a step has run in the folder, and may have changed it

    def _reuse(self, memory: LeaseMemory) -> Reused | None:
        result = self._reusable_result(memory)
        if not result:
            return None
        services = self._host.services
        return retaking.reuse(services.cache, services.taker, self.lease, self.unit, result, self._interrupt)

    def _reusable_result(self, memory: LeaseMemory) -> str | None:
        """The first of the offered results whose dependencies still hold, and whose files are still here."""
        for result in self.unit.results:
            if result not in memory.checked:
                place = Place(self.lease.run, self.slot.workspace.root, is_cached=True)
                dependencies = self.lease.dependencies[result]
                memory.checked[result] = self._host.tracing.recorder.holds(dependencies, memory.facts, place)
            on_host = hashes_of(self.unit.on_host.get(result, []))
            if memory.checked[result] and self._host.services.cache.has_kept(on_host):
                return result
        return None

    def _record(self, memory: LeaseMemory) -> list[str]:
        """Tell what it ran, unless the unit before it ran the same. Gives warnings for its result."""
        memory.checked.clear()  # time has passed
        if not self._trace:
            return []
        recording = self._trace.finish()
        self._blank_trace()
        if recording is not memory.told:
            memory.told = recording
            described = recording.described(self.lease.id, memory.facts, is_cached=self.lease.cached)
            self._spool.add(masked_description(described, self.secrets))
        return recording.cache_warnings() if self.lease.cached else []

    def _blank_trace(self) -> None:
        if self._trace and self.secrets:
            self._trace.blank(self.secrets)

    def _hand_over(self, job: Job) -> KeeperLink:
        job.secrets = self.secrets.spellings
        keeper = self.slot.link or self.slot.keeper()
        with self._lock:
            if self._interrupt.is_set():
                raise Interrupted
            if job.token == unit_token(self.lease, self.unit.index):
                self._note_launch()
            keeper.send(job)
            self._busy_keeper = keeper
            self._job_token = job.token
            self.slot.last_token = job.token
        return keeper

    def _note_launch(self) -> None:
        now = time.time()
        self._reports.started_at = now
        note = LaunchNote(index=self.unit.index, slot=self.slot.name, at=now, after=self.slot.last_token)
        if self._trace:
            note = note._replace(trace_offset=self._trace.offset)
        self._spool.note(self.lease.id, note._asdict())
        self.launched = True

    def _follow(self, program: str, memory: LeaseMemory) -> None:
        try:
            result = self._wait_for_result()
        except KeeperGone:
            self._lose()
        else:
            self._busy_keeper = None
            self._reports.ended(result, program, self._record(memory))

    def _wait_for_result(self) -> Result:
        keeper = self.slot.link
        assert keeper
        tick_at = time.monotonic() + TICK_SECONDS
        news = keeper.receive(ANNOUNCE_SECONDS)
        while not isinstance(news.state, Result):
            self._reports.started()
            if news.log_grew:
                self._reports.log_grew()
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + TICK_SECONDS
                self._reports.still_running()
                if self._trace:
                    self._trace.still_running(self.slot.control)
            news = keeper.receive(max(tick_at - time.monotonic(), 0))
        return news.state

    # Endings that no keeper tells of

    def _lose(self) -> None:
        self._busy_keeper = None
        self.slot.dismiss_keeper()
        self.slot.kill_orphans()
        if error := last_error(self.slot.control):
            # A lost unit is queued again, and this fault would meet it every time.
            log.error("The keeper of slot %s failed:\n%s", self.slot.name, traceback_of(self.slot.control))
            self._end(Ending("failed", f"The process that watched over it on the host failed: {error}."))
        else:
            self._end(Ending("lost", "The process that watched over it on the host was killed."))

    def _discard(self, state: KeeperState | None, ending: Ending) -> None:
        """Without its secrets, an adopted unit's files can't be checked for them, so none is kept."""
        if self.slot.link and isinstance(state, Busy):
            self.slot.link.send(StopJob(token=state.running, stop="cancelled", grace=0))
            with suppress(KeeperGone):
                self.slot.link.wait_for_result()
        self.slot.dismiss_keeper()
        self.slot.kill_orphans()
        self._host.scratch.discard(self.slot.workspace)
        self._host.tracing.empty_trace(self.slot.name)
        self._end(ending)

    def _fail_to_prepare(self, error: Exception) -> bool:
        """A host with a full disk gives its work back. Any other fault would recur, so the unit fails."""
        host = self._host
        self.slot.dismiss_keeper()
        with suppress(OSError):
            host.scratch.discard(self.slot.workspace)
        cause = str(error) or last_error(self.slot.control) or "its keeper died"
        message = f"The host could not prepare it: {cause}."
        if _is_lack_of_space(error):
            # A disk that only this unit's files have filled would be filled by them again and again.
            host.services.cache.unpin_all_but(self.lease.id, self._spool.unsent(self.lease.id))
            host.make_room()
            message = (
                f"{message} Its files don't fit on the disk, which needs room for them twice over. "
                "State its `scratch`, so that it goes where there is room, or give large files as `data`."
            )
        if host.scratch.shortage():
            self._give_back()
            return False
        log.warning("Unit %s of run %s could not be prepared: %r", self.unit.index, self.lease.run, error)
        self._end(Ending("failed", message))
        return True

    def _give_back(self) -> None:
        """For a unit that was never launched. One that the server has seen start can't be released."""
        self._busy_keeper = None
        if self._reports.announced:
            self._end(Ending(self._stop_outcome))
        else:
            self._reports.released()

    def _end(self, ending: Ending) -> None:
        self._busy_keeper = None
        self._blank_trace()
        self._reports.ended_without_result(ending)


def _is_lack_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
