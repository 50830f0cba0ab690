"""A keeper's child processes: starting the job's, reading its output, and reaping or killing them all.

The *main* child is the job's command, or a harness that stays between jobs. Any other child is a *stray*:
an orphan that the keeper, as a subreaper, has inherited, whatever session it has started.
"""

from __future__ import annotations

import _signal as signal
import _socket as socket
import os
import time

from workers.local.keeper import processes
from workers.local.keeper.events import CLOSED, Events
from workers.local.keeper.messages import Job
from workers.local.keeper.running import RunningJob
from workers.local.keeper.spawning import spawn

PR_SET_CHILD_SUBREAPER = 36
READ_BYTES = 64 * 1024
# A process that the kernel can't kill, as on a hung mount, must not hold the slot for ever.
KILL_SECONDS = 10
# How long what a command leaves behind may stay busy. A shell doesn't wait for `> >(gzip > FILE)`.
SETTLE_SECONDS = 1
# A single look could fall just as one process of a pipeline hands over to the next.
QUIET_LOOKS = 3
CLEANUP_SECONDS = 30
# A thread of a harness may write without end, so draining its output has to stop somewhere.
MOST_READS_TO_DRAIN = 64


class Children:
    def __init__(self, events: Events) -> None:
        _become_subreaper()
        self._events = events
        self.running: RunningJob | None = None  # whose output and usage theirs count as
        self.main = 0  # its pid, or 0 once it has been reaped
        self._output = CLOSED

        # When the main child is a harness, it takes a line for each job and answers with a line.
        self._warm_key = ""
        self._channel = CLOSED
        self._unsent = bytearray()
        self._answer = b""
        self._answered_seconds = 0.0  # the CPU time that its answers have reported

    def start(self, job: Job) -> RunningJob:
        if self.main and job.warm != self._warm_key:
            self.kill_all()
        running = self.running = RunningJob(job)
        try:
            if not self.main:
                self._spawn(job)
        except (OSError, ValueError) as error:
            running.error = getattr(error, "strerror", None) or str(error)
            running.exit_code = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell has it
            return running
        if job.warm:
            self._unsent.extend(job.request)
            self._send_request()
        return running

    def reap(self) -> bool:
        """Collect the children that have ended, and tell whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            running = self.running
            if pid != self.main:
                if running:
                    running.add_usage(usage, counted_seconds=0)
                continue
            self.main = 0
            if running and self._channel != CLOSED:
                self._on_channel()  # a harness may have answered just before it ended
            if running and not running.answered:
                running.exit_code = os.waitstatus_to_exitcode(status)
                running.add_usage(usage, self._answered_seconds)

    def strays(self) -> list[int]:
        if not self.main and not self.reap():
            return []
        return [pid for pid in processes.own_children() if pid != self.main]

    def let_strays_settle(self) -> None:
        """Wait for them to end or fall asleep."""
        deadline = time.monotonic() + SETTLE_SECONDS
        quiet_looks = 0
        while quiet_looks < QUIET_LOOKS and time.monotonic() < deadline:
            pids = processes.with_descendants(self.strays())
            if not pids:
                return
            if any(map(processes.is_busy, pids)):
                quiet_looks = 0
            else:
                quiet_looks += 1
            self.drain_output()
            time.sleep(0.002)
            self.reap()

    def terminate_all(self) -> None:
        pids = [pid for pid in processes.descendants(os.getpid()) if not processes.serves_an_image(pid)]
        processes.send(pids, signal.SIGTERM)
        processes.send(pids, signal.SIGCONT)  # a suspended process can't act on SIGTERM

    def kill_strays(self) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        while (strays := self.strays()) and time.monotonic() < deadline:
            processes.send(processes.with_descendants(strays), signal.SIGKILL)
            time.sleep(0.001)
            self.reap()

    def kill_all(self) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        while self.reap() and time.monotonic() < deadline:
            processes.send(processes.descendants(os.getpid()), signal.SIGKILL)
            time.sleep(0.001)
        self.main = 0
        self.drain_output()
        self._close_output()
        self._close_channel()

    def clean_up(self, job: Job, command: list[str]) -> None:
        """A container's processes are a daemon's children, and only its runtime can end them."""
        nowhere = os.open(os.devnull, os.O_WRONLY)
        try:
            spawn(job, command, nowhere, cgroup="")
            deadline = time.monotonic() + CLEANUP_SECONDS
            while self.reap() and time.monotonic() < deadline:
                time.sleep(0.01)
        except OSError:
            pass
        os.close(nowhere)
        self.kill_all()

    def drain_output(self) -> None:
        for _ in range(MOST_READS_TO_DRAIN):
            if self._output == CLOSED or not self._on_output():
                return

    def _spawn(self, job: Job) -> None:
        self._output, childs_output = os.pipe()
        os.set_blocking(self._output, False)
        self._events.watch(self._output, self._on_output)
        self._answered_seconds = 0.0
        childs_channel = self._open_channel() if job.warm else None
        try:
            self.main = spawn(job, job.argv, childs_output, job.cgroup, childs_channel)
            self._warm_key = job.warm
        finally:
            os.close(childs_output)
            if childs_channel is not None:
                os.close(childs_channel)

    def _on_output(self) -> bool:
        """Whether there was any."""
        try:
            data = os.read(self._output, READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close_output()
            return False
        if running := self.running:
            running.add_output(data)
            running.meter.active_at = time.monotonic()
            self._events.move_to_back(self._output)
        return True

    def _close_output(self) -> None:
        self._events.close(self._output)
        self._output = CLOSED

    def _open_channel(self) -> int:
        """Gives the harness's end."""
        ours, theirs = socket.socketpair()
        self._channel = ours.detach()
        os.set_blocking(self._channel, False)
        self._answer = b""
        self._unsent.clear()
        self._events.watch(self._channel, self._on_channel)
        return theirs.detach()

    def _close_channel(self) -> None:
        self._events.close(self._channel)
        self._channel = CLOSED

    def _send_request(self) -> None:
        try:
            written = os.write(self._channel, self._unsent)
            del self._unsent[:written]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # the harness is gone, and its exit will end the job
        if self._channel != CLOSED:
            self._events.watch_for_room(self._channel, wanted=bool(self._unsent))

    def _on_channel(self) -> None:
        if self._unsent:
            self._send_request()
        try:
            data = os.read(self._channel, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._close_channel()
            return
        self._answer += data
        if self._answer.endswith(b"\n") and self.running:
            self._take_answer(self.running)

    def _take_answer(self, running: RunningJob) -> None:
        line = self._answer.decode(errors="replace")
        self._answer = b""
        exit_code, cpu_seconds, max_rss_kib, stays, message = line.split(" ", 4)
        running.answered = True
        running.exit_code = int(exit_code)
        running.harness_stays = stays == "1"
        running.message = message.strip()
        running.max_rss = max(running.max_rss, int(max_rss_kib) * 1024)
        running.cpu_seconds += float(cpu_seconds)
        self._answered_seconds += float(cpu_seconds)


def _become_subreaper() -> None:
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
