"""One execution of a unit in a slot, from laying out its folder to its result in the spool."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workers.launcher import Services
from workers.link.blob_cache import Interrupted, Unavailable
from workers.local.checkpoints import Checkpoints
from workers.local.endings import Ending, ending_of
from workers.local.environments.commands import Commands, Plan
from workers.local.facts import Describer
from workers.local.keeper.link import KeeperGone, KeeperLink
from workers.local.machine.cgroups import Delegated
from workers.local.machine.run_as import Account
from workers.local.slots import Slot
from workers.local.workspace.scratch import Scratch
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.quantities import format_size
from workers.protocol.reports import Described, Finished, Outcome, Released, Reused, Started
from workers.units.folders import open_inside
from workers.units.outputs import Collection
from workers.units.variables import CannotRun, UnitView

log = logging.getLogger(__name__)

# A unit that ends sooner than this needs no `Started`.
ANNOUNCE_SECONDS = 0.005
TICK_SECONDS = 0.25
MAX_PROGRESS_BYTES = 64 * 1024**2


@dataclass(frozen=True)
class Machine:
    """What all the attempts on this host share."""

    services: Services
    scratch: Scratch
    commands: Commands
    describer: Describer
    account: Account | None
    cgroup: Delegated | None
    make_room: Callable[[], None]  # removes all that is only kept in case it is wanted


@dataclass
class LeaseMemory:
    """What a lease's units hand on to each other."""

    program: str | None = None
    fingerprint: str = ""
    plan: Plan | None = None


class Attempt:
    def __init__(self, machine: Machine, lease: Lease, unit: UnitOrder) -> None:
        self._machine, self._spool, self.lease, self.unit = machine, machine.services.spool, lease, unit
        self.token = f"{lease.id}.{unit.index}"
        self.slot: Slot
        self.launched = False
        self._lock = threading.Lock()
        self._interrupt = threading.Event()
        self._stopped: Outcome = "preempted"
        self._job: tuple[KeeperLink, str] | None = None
        self._started_at = time.time()
        self._announced = False
        self._checkpoints: Checkpoints | None = None
        self._progress_size = 0
        self._disk_is_full = False

    def stop(self, outcome: Outcome, grace: float) -> None:
        with self._lock:
            self._stopped = outcome
            self._interrupt.set()
            if self._job:
                link, token = self._job
                link.send({"token": token, "stop": outcome, "grace": grace if self.launched else 0})

    def run(self, memory: LeaseMemory) -> bool:
        """Whether the lease can go on."""
        lease, unit, workspace = self.lease, self.unit, self.slot.workspace
        try:
            view = UnitView(lease, unit, workspace.layout(lease, unit))
            self._lay_out(view)
            plan = memory.plan = self._machine.commands.plan(view, workspace, self, memory.plan)
            if plan.program != memory.program:
                self._describe(view, plan, memory)
            if memory.fingerprint in unit.reusable:
                self._spool.add(Reused(lease=lease.id, index=unit.index))
                return True
            self._launch(plan)
        except Interrupted:
            self._give_up(None)
        except (CannotRun, Unavailable) as error:
            self._give_up(Ending("failed", None, f"{str(error)[:1].upper()}{str(error)[1:].rstrip('.')}."))
        except (OSError, KeeperGone) as error:
            return self._fail_to_prepare(error)
        else:
            self._follow(plan.argv[0])
        return not self._disk_is_full

    def adopt(self, started_at: float, news: dict[str, Any] | None) -> None:
        """Take over a unit that an earlier worker launched. `news` is what its keeper said or left."""
        self.launched, self._started_at = True, started_at
        self._progress_size = self._spool.stream_size(self.lease.id, self.unit.index, "progress")
        self._checkpoints = self._new_checkpoints(adopted=True)
        program = (self.lease.work.run or ["bash"])[0]
        if not news or "running" not in news:
            self._finish(news, program)
            return
        with self._lock:
            assert self.slot.link
            self._job = (self.slot.link, self.token)
        if self._interrupt.is_set():
            self.stop(self._stopped, self.lease.work.grace)
        self._follow(program)

    def step(self, argv: list[str], env: Mapping[str, str], seconds: float | None = None) -> tuple[int, str]:
        """Run a command that prepares for the unit, as the unit would run. Gives its exit code and output."""
        path = self.slot.control / "step.log"
        job = self._describe_job(argv, env) | {"token": f"{self.token}.step", "log": str(path)}
        job |= {"time": seconds, "grace": 0, "log_limit": 8 * 1024**2}
        self.slot.keeper()
        path.write_bytes(b"")
        link = self._hand_over(job)
        while not isinstance(result := link.receive(60), dict):
            pass
        self._job = None
        if self._interrupt.is_set() or result["stopped"] == "preempted":
            raise Interrupted
        output = path.read_text(errors="replace") or result["error"]
        return 1 if result["stopped"] else result["exit_code"], output

    def say(self, text: str) -> None:
        """Add simweb's own words to the unit's log."""
        self._announce()
        self._spool.append(self.lease.id, self.unit.index, "log", text.encode(errors="replace"))

    def wait_for(self, lock: threading.Lock) -> None:
        """Acquire a lock, unless the unit is stopped first."""
        while not lock.acquire(timeout=0.1):
            if self._interrupt.is_set():
                raise Interrupted

    def read_source(self, path: str) -> bytes:
        def fetch(hashes: list[str]) -> None:
            self._machine.services.cache.fetch(self.lease.id, hashes, self._interrupt)

        return self.slot.workspace.read_source(self.lease, path, fetch)[0]

    def _lay_out(self, view: UnitView) -> None:
        try:
            self.slot.keeper()  # a new one starts up while the folder is laid out
            self.slot.workspace.prepare(view, self._interrupt)
        except OSError as error:
            # It may only be that the last unit's leavings, or the host's caches, are in the way.
            self._machine.scratch.discard(self.slot.workspace)
            if _is_lack_of_space(error):
                self._machine.make_room()
            self.slot.keeper()
            self.slot.workspace.prepare(view, self._interrupt)

    def _describe(self, view: UnitView, plan: Plan, memory: LeaseMemory) -> None:
        facts, fingerprint = self._machine.describer.describe(view, plan, self.slot.workspace, self)
        self._spool.add(Described(lease=self.lease.id, facts=facts, fingerprint=fingerprint))
        memory.program, memory.fingerprint = plan.program, fingerprint
        if self.slot.last_token == f"{self.token}.step":
            self._lay_out(view)

    def _describe_job(self, argv: list[str], env: Mapping[str, str]) -> dict[str, Any]:
        account, workspace = self._machine.account, self.slot.workspace
        return {
            "token": self.token,
            "argv": argv,
            "env": env,
            "cwd": workspace.start_folder(self.lease),
            "user": (account.uid, account.gid, account.groups) if account else None,
            "log": self._spool.stream_path(self.lease.id, self.unit.index),
            "log_limit": self.lease.limits.log,
            "progress": f"{workspace.root}/progress.jsonl",
            "grace": self.lease.work.grace,
            "time": None,
            "idle_time": None,
            "memory": 0,
            "cgroup": "",
            "warm": "",
            "cleanup": None,
        }

    def _launch(self, plan: Plan) -> None:
        grant, cgroup = self.lease.grant, self._machine.cgroup
        job = self._describe_job(plan.argv, plan.env)
        job.update(time=grant.time, idle_time=grant.idle_time, cleanup=plan.cleanup)
        if grant.enforce_memory and grant.memory:
            job.update(
                memory=grant.memory, cgroup=cgroup.limit(self.slot.name, grant.memory) if cgroup else ""
            )
        if plan.warm:
            job.update(warm=f"{plan.warm} {job['cgroup']}", request=plan.request)
        self.slot.warm = bool(plan.warm)
        self._hand_over(job)

    def _hand_over(self, job: dict[str, Any]) -> KeeperLink:
        slot = self.slot
        link = slot.link or slot.keeper()
        with self._lock:
            if self._interrupt.is_set():
                raise Interrupted
            if job["token"] == self.token:
                # Written first, so that no unit ever starts twice. `after` tells one that never did.
                self._started_at = time.time()
                note = {
                    "index": self.unit.index,
                    "slot": slot.name,
                    "at": self._started_at,
                    "after": slot.last_token,
                }
                self._spool.note(self.lease.id, note)
                self.launched = True
            link.send(job)
            self._job, slot.last_token = (link, job["token"]), job["token"]
        return link

    def _follow(self, program: str) -> None:
        link = self.slot.link
        assert link
        wait, tick_at = ANNOUNCE_SECONDS, time.monotonic() + TICK_SECONDS
        try:
            while not isinstance(news := link.receive(wait), dict):
                self._announce()
                if news:
                    self._spool.grew(self.lease.id, self.unit.index)
                if time.monotonic() >= tick_at:
                    tick_at = time.monotonic() + TICK_SECONDS
                    self._tick()
                wait = max(tick_at - time.monotonic(), 0)
        except KeeperGone:
            self._finish(None, program)
        else:
            self._finish(news, program)

    def _tick(self) -> None:
        self._copy_progress()
        self._checkpoints = self._checkpoints or self._new_checkpoints(adopted=False)
        self._checkpoints.save_if_due()

    def _new_checkpoints(self, adopted: bool) -> Checkpoints:
        return Checkpoints(self._machine.services, self.lease, self.unit, self.slot.workspace.root, adopted)

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._spool.add(Started(lease=self.lease.id, index=self.unit.index, at=self._started_at))

    def _copy_progress(self) -> None:
        if not self.slot.workspace.wrote("progress.jsonl"):
            return
        with suppress(OSError), open_inside(self.slot.workspace.root, "progress.jsonl") as file:
            wanted = min(os.fstat(file.fileno()).st_size, MAX_PROGRESS_BYTES)
            while data := os.pread(
                file.fileno(), max(min(wanted - self._progress_size, 1 << 20), 0), self._progress_size
            ):
                try:
                    self._spool.append(self.lease.id, self.unit.index, "progress", data)
                finally:
                    self._progress_size = self._spool.stream_size(self.lease.id, self.unit.index, "progress")
                if self.lease.id not in self._spool.outboxes:
                    return

    def _finish(self, result: dict[str, Any] | None, program: str) -> None:
        self._job = None
        if result is None:
            self.slot.dismiss_keeper()
            self.slot.kill_orphans()
            self._report(Ending("lost", None, "The process that watched over it on the host was killed."))
            return
        ending = ending_of(result, self.lease, program)
        self._copy_progress()
        fields = {key: result[key] for key in ("started_at", "ended_at", "peak_memory", "cpu_seconds")}
        warnings = [result["warning"]] if result["warning"] else []
        if self._progress_size >= MAX_PROGRESS_BYTES:
            warnings.append(f"Only the first {format_size(MAX_PROGRESS_BYTES)} of its progress were kept.")
        inline: dict[str, bytes] = {}
        if outputs := self._collect_outputs(ending.outcome):
            fields["outputs"], inline = outputs.entries, outputs.inline
            warnings += outputs.warnings
            if outputs.failure and ending.outcome == "succeeded":
                ending = Ending("failed", ending.exit_code, outputs.failure)
            elif outputs.failure:
                warnings.append(outputs.failure)
        if ending.outcome != "succeeded":
            ending = self._wind_up(ending, fields, warnings, inline)
        self._report(ending, inline, warnings=warnings, **fields)

    def _collect_outputs(self, outcome: Outcome) -> Collection | None:
        work, workspace = self.lease.work, self.slot.workspace
        if not work.outputs and not workspace.wrote("out"):
            return None
        # A failed unit's folder stays, and a shared process may hold a file open.
        final = outcome == "succeeded" and not work.reuse_process
        outputs = Collection(
            self._machine.services.cache,
            self.lease,
            keep=work.keep == "host",
            final=final,
            home=workspace.root,
        )
        outputs.add_folder(f"{workspace.root}/out")
        outputs.add_globs(workspace.start_folder(self.lease), work.outputs)
        return outputs

    def _wind_up(
        self, ending: Ending, fields: dict[str, Any], warnings: list[str], inline: dict[str, bytes]
    ) -> Ending:
        """Save what the next attempt needs, and keep what would explain a failure."""
        if checkpoint := (self._checkpoints or self._new_checkpoints(adopted=False)).last():
            if checkpoint.failure:
                warnings.append(f"The checkpoint was not saved. {checkpoint.failure}")
            else:
                fields["checkpoint"] = checkpoint.entries
                inline |= checkpoint.inline
        if ending.outcome not in ("failed", "timed_out", "out_of_memory"):
            return ending
        if shortage := self._machine.scratch.shortage():
            self._disk_is_full = True
            return ending._replace(message=f"{ending.message} The host is in trouble: {shortage}.".strip())
        fields["folder"] = _printable(
            self._machine.scratch.keep_failed(self.slot.workspace, self.lease, self.unit)
        )
        return ending

    def _fail_to_prepare(self, error: Exception) -> bool:
        """A host with a full disk gives its work back. Any other fault would recur, so the unit fails."""
        self.slot.dismiss_keeper()
        machine, message = self._machine, f"The host could not prepare it: {str(error) or 'its keeper died'}."
        with suppress(OSError):
            machine.scratch.discard(self.slot.workspace)
        if _is_lack_of_space(error):
            # A disk that only this unit's files have filled would be filled by them again and again.
            machine.services.cache.unpin_all_but(self.lease.id, self._spool.unsent(self.lease.id))
            machine.make_room()
            message = (
                f"{message} Its files don't fit on the disk, which needs room for them twice over. "
                "State its `scratch`, so that it goes where there is room, or give large files as `data`."
            )
        if machine.scratch.shortage():
            self._give_up(None)
            return False
        log.warning("Unit %s of run %s could not be prepared: %r", self.unit.index, self.lease.run, error)
        self._give_up(Ending("failed", None, message))
        return True

    def _give_up(self, ending: Ending | None) -> None:
        self._job = None
        if ending or self._announced:
            self._report(ending or Ending(self._stopped))
        else:
            self._spool.add(Released(lease=self.lease.id, indexes=[self.unit.index]))

    def _report(self, ending: Ending, inline: dict[str, bytes] | None = None, **fields: Any) -> None:
        lease, index = self.lease.id, self.unit.index
        if log_size := self._spool.stream_size(lease, index):
            self._spool.grew(lease, index)
        fields = {"started_at": self._started_at, "ended_at": time.time(), **fields}
        event = Finished(
            lease=lease,
            index=index,
            outcome=ending.outcome,
            exit_code=ending.exit_code,
            message=_printable(ending.message),
            log_size=log_size,
            **fields,
        )
        self._spool.add(event, inline)

    def abort(self, error: Exception) -> None:
        """End the unit after a fault in the worker itself."""
        self.stop("cancelled", 0)
        self.slot.dismiss_keeper()
        self.slot.workspace.forget()
        self._report(Ending("failed", None, f"The worker failed while running it: {error!r}."))


def _is_lack_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
