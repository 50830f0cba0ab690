"""The keeper: a small process that stands between a worker and a slot's units, and outlives the worker.

It runs one job at a time, copies its output to the log, enforces its limits, and kills whatever it leaves
behind. The worker sends it `Job` and `StopJob` over a socket, and gets `LOG_GREW` and each job's `Result`.

When the worker goes away, the keeper listens on `socket` in its folder for the next one. If none has come
by the end of the job, it saves the result there as `exit`, and ends.

A child's peak memory starts at its parent's, so this process imports next to nothing.
"""

from __future__ import annotations

import _signal as signal
import _socket as socket
import os
import time

from workers.local.keeper import messages, processes
from workers.local.keeper.children import READ_BYTES, Children
from workers.local.keeper.events import Events
from workers.local.keeper.messages import Busy, Job, Result, StopJob, Unused
from workers.local.keeper.running import RunningJob

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workers.local.keeper.messages import StopCause

# The worker is told that the log grew at most this often.
NOTICE_SECONDS = 0.02
# How often it looks whether a stopped job's processes have all ended.
STOPPING_SECONDS = 0.05
# How often it tries again to save its result on a full disk.
SAVE_AGAIN_SECONDS = 1
# A new child can be this much larger than the keeper before it has become the job's program.
SPAWN_BYTES = 512 * 1024
# SIGKILL, as a shell reports it and as the kernel does.
KILLED = (128 + signal.SIGKILL, -signal.SIGKILL)


class Keeper:
    def __init__(self, folder: str, peer: int) -> None:
        self._folder = folder
        self._events = Events()
        self._children = Children(self._events)
        self._last_result: Result | Unused = Unused()
        self._next_notice_at = 0.0
        self._own_memory = 0

        os.chdir(folder)  # a socket's path may be only 107 bytes long
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("socket")
        self._listener.listen()
        self._worker: socket.socket | None = None
        self._inbox = bytearray()
        self._attach_worker(peer)

        # The handlers do nothing: Python writes each signal's number to this pipe, for the loop to read.
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self._events.watch(self._signals, self._on_signal)

    def run(self) -> None:
        while True:
            is_needed = self._worker or self._children.running
            if not is_needed and self._save_result():
                break
            self._events.handle_one(self._seconds_to_wait())
            if running := self._children.running:
                self._supervise(running)
        self._children.kill_all()

    def _seconds_to_wait(self) -> float | None:
        running = self._children.running
        if not running:
            return None if self._worker else SAVE_AGAIN_SECONDS
        now = time.monotonic()
        wake_at = running.meter.next_check()
        if running.stopped:
            wake_at = min(running.kill_at, now + STOPPING_SECONDS)
        if running.log_grew:
            wake_at = min(wake_at, self._next_notice_at)
        return max(wake_at - now, 0)

    # A job, from start to result

    def _start(self, job: Job) -> None:
        if job.version <= messages.VERSION:
            self._children.start(job)
            return
        running = self._children.running = RunningJob(job)
        running.exit_code = 126
        running.error = "simweb on this host's disk is older than its running worker, which needs a restart"

    def _supervise(self, running: RunningJob) -> None:
        now = time.monotonic()
        if self._is_over(running, now):
            self._finish(running)
            return
        if not running.stopped:
            passed_limit = running.meter.check(now)
            if passed_limit == "memory":
                self._stop(running, passed_limit, grace=0)
            elif passed_limit:
                self._stop(running, passed_limit, running.job.grace)
        if running.log_grew and now >= self._next_notice_at:
            running.log_grew = False
            self._next_notice_at = now + NOTICE_SECONDS
            self._send(messages.LOG_GREW, socket.MSG_DONTWAIT)

    def _is_over(self, running: RunningJob, now: float) -> bool:
        has_exited = running.exit_code is not None
        if not running.stopped:
            return has_exited
        # The grace is for all of its processes: a wrapper script dies at once, while its solver saves.
        return now >= running.kill_at or (has_exited and not self._children.strays())

    def _stop(self, running: RunningJob, cause: StopCause, grace: float) -> None:
        kill_at = time.monotonic() + grace
        if running.stopped:
            running.kill_at = min(running.kill_at, kill_at)  # a second stop can only hurry the first
        elif running.exit_code is None:
            running.stopped = cause
            running.kill_at = kill_at
            if grace:
                self._children.terminate_all()

    def _finish(self, running: RunningJob) -> None:
        if not running.stopped and _was_killed_for_memory(running):
            running.stopped = "kernel"
        if running.stopped:
            self._children.kill_all()
            if running.job.cleanup:
                self._children.clean_up(running.job, running.job.cleanup)
        else:
            self._end_leftovers(running)
        self._children.running = None
        if running.max_rss > self._own_memory:
            self._own_memory = processes.own_peak_memory() + SPAWN_BYTES
        self._last_result = running.finish(self._own_memory)
        self._send(messages.encode(self._last_result))

    def _end_leftovers(self, running: RunningJob) -> None:
        """After a job that ended by itself. Only a harness that can take more jobs is spared."""
        children = self._children
        has_strays = bool(children.strays())
        if has_strays:
            children.let_strays_settle()
        if not (children.main and running.harness_stays):
            children.kill_all()
            return
        if has_strays:
            children.kill_strays()
        children.drain_output()

    def _on_signal(self) -> None:
        numbers = os.read(self._signals, 4096)
        running = self._children.running
        if running and signal.SIGTERM in numbers:
            # The machine or the worker's service is going down, and units get the same signal.
            self._stop(running, "preempted", running.job.grace)
        any_left = self._children.reap()
        if not any_left and not running:
            self._children.kill_all()  # a harness died between jobs, and its pipes are still open

    # The line to the worker

    def _attach_worker(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._worker = socket.socket(fileno=fd)
        self._events.watch(fd, self._on_worker)

    def _on_worker(self) -> None:
        assert self._worker
        try:
            data = self._worker.recv(READ_BYTES)
        except OSError:
            data = b""
        if not data:
            self._events.unwatch(self._worker.fileno())
            self._worker.close()
            self._worker = None
            self._inbox.clear()
            self._events.watch(self._listener.fileno(), self._on_new_worker)
            return
        self._inbox += data
        while message := messages.take_message(self._inbox):
            running = self._children.running
            if isinstance(message, Job):
                self._start(message)
            elif isinstance(message, StopJob) and running and message.token in ("", running.job.token):
                self._stop(running, message.stop, message.grace)

    def _on_new_worker(self) -> None:
        self._events.unwatch(self._listener.fileno())
        fd, _ = self._listener._accept()  # type: ignore[attr-defined]
        self._attach_worker(fd)
        if running := self._children.running:
            self._send(messages.encode(Busy(running=running.job.token)))
        else:
            self._send(messages.encode(self._last_result))

    def _send(self, data: bytes, flags: int = 0) -> None:
        if not self._worker:
            return
        try:
            self._worker.sendall(data, flags)
        except OSError:
            return  # a worker that is gone shows when the socket is next read

    def _save_result(self) -> bool:
        """Whether the keeper may end now."""
        try:
            with open(f"{self._folder}/exit.new", "wb") as file:
                file.write(messages.encode(self._last_result))
            os.rename(f"{self._folder}/exit.new", f"{self._folder}/exit")
        except FileNotFoundError:
            return True  # the worker has removed the slot, and wants nothing of it
        except OSError:
            # On a full disk, a keeper with a result stays to tell the next worker in person.
            return isinstance(self._last_result, Unused)
        return True


def _was_killed_for_memory(running: RunningJob) -> bool:
    # A cgroup counts only this job's kills, so there it may have been any of its processes that was hit.
    failed_in_cgroup = bool(running.job.cgroup) and running.exit_code != 0
    return (running.exit_code in KILLED or failed_in_cgroup) and running.meter.killed_by_kernel()
