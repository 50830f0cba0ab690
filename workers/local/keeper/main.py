"""The small process that stands between a worker and a slot's units, and outlives the worker.

It starts one job at a time, copies its output to the log, enforces its limits, and kills whatever it
leaves behind: as a subreaper, it inherits every orphan, whatever session that has started.

The worker sends it jobs and stops over a socket. It sends back `LOG_GREW`, and a result for each job.
When the worker goes away, the keeper finishes its job, saves the result as `exit`, and ends.

A child's peak memory starts at its parent's, so this process imports next to nothing.
"""

from __future__ import annotations

import _signal as signal
import _socket as socket
import marshal
import os
import select
import time

from workers.local.keeper import processes
from workers.local.keeper.log_writer import LogWriter
from workers.local.keeper.meter import Meter
from workers.local.keeper.spawning import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG_GREW, MESSAGE = b"L", b"M"
NOTICE_SECONDS = 0.02
PR_SET_CHILD_SUBREAPER = 36
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# A process that the kernel can't kill, as on a hung mount, must not hold the slot for ever.
KILL_SECONDS = 10
# How long what a command leaves behind may stay busy. A shell doesn't wait for `> >(gzip > FILE)`.
SETTLE_SECONDS = 1


def frame(message: dict[str, Any]) -> bytes:
    data = marshal.dumps(message, 4)
    return MESSAGE + len(data).to_bytes(4, "big") + data


def unframe(buffer: bytearray) -> Any:
    """Take the first message off the buffer, if it is all there."""
    end = 5 + int.from_bytes(buffer[1:5], "big")
    if len(buffer) < end:
        return None
    message = marshal.loads(buffer[5:end])
    del buffer[:end]
    return message


class Running:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.meter = Meter(job)
        self.log = LogWriter(job["log"], job["log_limit"])
        self.started_at = time.time()
        self.exit_code: int | None = None
        self.error = ""  # why it couldn't start
        self.stopped = ""  # why the keeper ended it
        self.kill_at = 0.0
        self.cpu_seconds = 0.0
        self.max_rss = self.faults = 0
        self.reply: dict[str, Any] = {}


class Keeper:
    """A job with a `warm` key goes to a harness that stays between jobs, and answers with a line each."""

    def __init__(self, folder: str, peer: int) -> None:
        self._folder = folder
        self._poll = select.poll()
        self._handlers: dict[int, Any] = {}
        self._peer: Any = None
        self._inbox = bytearray()
        self._running: Running | None = None
        self._result: dict[str, Any] = {}
        self._child = 0
        self._output = self._channel = -1
        self._warm, self._warm_seconds = "", 0.0  # the CPU time that a harness has answered for
        self._answer, self._requests = b"", bytearray()
        self._notice_at, self._unnoticed = 0.0, False
        self._floor = 0
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("socket")
        self._listener.listen()
        self._attach(peer)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        self._watch(self._signals, self._on_signal)

    def run(self) -> None:
        while self._peer or self._running or not self._save_result():
            for fd, _ in self._poll.poll(self._timeout()):
                if handler := self._handlers.get(fd):
                    handler()
                    break  # it may have closed or reopened the others
            if self._running:
                self._supervise(self._running)
        self._kill_all()

    def _timeout(self) -> float | None:
        if not (running := self._running):
            return None if self._peer else 1000
        moment = (
            min(running.kill_at, time.monotonic() + 0.05) if running.stopped else running.meter.next_check()
        )
        if self._unnoticed:
            moment = min(moment, self._notice_at)
        return max(moment - time.monotonic(), 0) * 1000

    def _supervise(self, running: Running) -> None:
        now = time.monotonic()
        if running.stopped:
            # The grace is for all of its processes: a wrapper script dies first, and its solver saves.
            if now >= running.kill_at or (running.exit_code is not None and not self._strays()):
                self._finish(running)
                return
        elif running.exit_code is not None:
            self._finish(running)
            return
        elif limit := running.meter.check(now):
            self._stop(limit, 0 if limit == "memory" else running.job["grace"])
        if self._unnoticed and now >= self._notice_at:
            self._notice_at, self._unnoticed = now + NOTICE_SECONDS, False
            self._send(LOG_GREW, socket.MSG_DONTWAIT)

    def _start(self, job: dict[str, Any]) -> None:
        if self._child and job["warm"] != self._warm:
            self._kill_all()
        self._running = running = Running(job)
        try:
            if not self._child:
                self._spawn(job)
        except (OSError, ValueError) as error:
            running.error = getattr(error, "strerror", None) or str(error)
            running.exit_code = 127 if isinstance(error, FileNotFoundError) else 126
            return
        if job["warm"]:
            self._requests.extend(job["request"])
            self._send_request()

    def _spawn(self, job: dict[str, Any]) -> None:
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        self._watch(self._output, self._on_output)
        channel, self._warm_seconds = None, 0.0
        if job["warm"]:
            self._channel, channel = (end.detach() for end in socket.socketpair())
            os.set_blocking(self._channel, False)
            self._answer, self._requests = b"", bytearray()
            self._watch(self._channel, self._on_channel)
        try:
            self._child, self._warm = spawn(job, job["argv"], output, channel), job["warm"]
        finally:
            os.close(output)
            if channel is not None:
                os.close(channel)

    def _stop(self, cause: str, grace: float) -> None:
        running = self._running
        if not running or (running.exit_code is not None and not running.stopped):
            return
        if running.stopped:
            running.kill_at = min(running.kill_at, time.monotonic() + grace)
            return
        running.stopped, running.kill_at = cause, time.monotonic() + grace
        if grace:
            pids = processes.descendants(os.getpid())
            processes.send(pids, signal.SIGTERM)
            processes.send(pids, signal.SIGCONT)

    def _strays(self) -> list[int]:
        """The keeper's children, but for a harness that is between jobs."""
        if not self._child and not self._reap():
            return []
        return [pid for pid in processes.own_children() if pid != self._child]

    def _finish(self, running: Running) -> None:
        job = running.job
        killed = running.exit_code in (137, -9) or (job["cgroup"] and running.exit_code != 0)
        if killed and not running.stopped and running.meter.killed_by_kernel():
            running.stopped = "kernel"
        if strays := not running.stopped and self._strays():
            self._settle()
        if self._child and not running.stopped and running.reply.get("stays"):
            if strays:
                self._kill_strays()
            self._drain()
        else:
            self._kill_all()
        if job["cleanup"] and running.stopped:
            self._clean_up(job)
        self._running, self._unnoticed = None, False
        self._result = {
            "token": job["token"],
            "exit_code": running.exit_code,
            "error": running.error,
            "stopped": running.stopped,
            "started_at": running.started_at,
            "ended_at": time.time(),
            "peak_memory": self._peak(running),
            "cpu_seconds": running.cpu_seconds,
            "message": running.reply.get("message", ""),
            "warning": running.log.close(),
        }
        self._send(frame(self._result))

    def _peak(self, running: Running) -> int:
        if running.max_rss > self._floor:
            self._floor = (
                processes.number_after(b"VmHWM:", processes.read("/proc/self/status")) * 1024 + 2**19
            )
        seen = max(running.meter.held, running.meter.resident)
        if running.max_rss > self._floor:
            return max(running.max_rss, seen)
        # The kernel's figure is only a bound for a process that stayed smaller than this one. If it was
        # too brief to be seen, the pages that it touched are the nearest measure.
        return seen or min(running.faults * PAGE_BYTES or running.max_rss, running.max_rss)

    def _settle(self) -> None:
        """Wait for the strays to end or fall asleep. One look could miss a pipeline's hand-over."""
        deadline, quiet = time.monotonic() + SETTLE_SECONDS, 0
        while quiet < 3 and time.monotonic() < deadline and (pids := _with_descendants(self._strays())):
            quiet = 0 if any(map(processes.is_busy, pids)) else quiet + 1
            self._drain()
            time.sleep(0.002)
            self._reap()

    def _kill_strays(self) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        while (strays := self._strays()) and time.monotonic() < deadline:
            processes.send(_with_descendants(strays), signal.SIGKILL)
            time.sleep(0.001)
            self._reap()

    def _kill_all(self) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        while self._reap() and time.monotonic() < deadline:
            processes.send(processes.descendants(os.getpid()), signal.SIGKILL)
            time.sleep(0.001)
        self._child = 0
        self._drain()
        self._output, self._channel = self._close(self._output), self._close(self._channel)

    def _clean_up(self, job: dict[str, Any]) -> None:
        """A container's processes are a daemon's children, and only its runtime can end them."""
        nowhere = os.open(os.devnull, os.O_WRONLY)
        try:
            spawn(job | {"cgroup": ""}, job["cleanup"], nowhere)
            deadline = time.monotonic() + 30
            while self._reap() and time.monotonic() < deadline:
                time.sleep(0.01)
        except OSError:
            pass
        os.close(nowhere)
        self._kill_all()

    def _reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            running, main = self._running, pid == self._child
            if main:
                self._child = 0
            if main and self._warm and running and self._channel >= 0:
                self._on_channel()
            if not running or (main and running.reply):
                continue
            if main:
                running.exit_code = os.waitstatus_to_exitcode(status)
            running.cpu_seconds += max(usage.ru_utime + usage.ru_stime - main * self._warm_seconds, 0)
            running.faults += usage.ru_minflt + usage.ru_majflt
            running.max_rss = max(running.max_rss, usage.ru_maxrss * 1024)

    def _on_signal(self) -> None:
        if signal.SIGTERM in os.read(self._signals, 4096):
            # The machine or the worker's service is going down, and units get the same signal.
            self._stop("preempted", self._running.job["grace"] if self._running else 0)
        if not self._reap() and not self._running:
            self._kill_all()

    def _on_output(self) -> bool:
        try:
            data = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            self._output = self._close(self._output)
        elif running := self._running:
            running.log.write(data)
            running.meter.active_at, self._unnoticed = time.monotonic(), True
            # Go round, so that a flood of output can't keep the other descriptors waiting.
            self._unwatch(self._output)
            self._watch(self._output, self._on_output)
        return bool(data)

    def _drain(self) -> None:
        # Bounded, since a thread of a warm process may write without end.
        for _ in range(64):
            if self._output < 0 or not self._on_output():
                return

    def _send_request(self) -> None:
        try:
            del self._requests[: os.write(self._channel, self._requests)]
        except BlockingIOError:
            pass
        except OSError:
            self._requests.clear()
        if self._channel >= 0:
            self._poll.register(self._channel, select.POLLIN | (select.POLLOUT if self._requests else 0))

    def _on_channel(self) -> None:
        if self._requests:
            self._send_request()
        try:
            data = os.read(self._channel, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._answer += data
        if not data:
            self._channel = self._close(self._channel)
        elif self._answer.endswith(b"\n") and (running := self._running):
            code, cpu, max_rss, stays, message = self._answer.decode(errors="replace").split(" ", 4)
            self._answer = b""
            running.exit_code, running.reply = int(code), {"stays": stays == "1", "message": message.strip()}
            running.cpu_seconds += float(cpu)
            self._warm_seconds += float(cpu)
            running.max_rss = max(running.max_rss, int(max_rss) * 1024)

    def _on_peer(self) -> None:
        try:
            data = self._peer.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            self._unwatch(self._peer.fileno())
            self._peer.close()
            self._peer, self._inbox = None, bytearray()
            self._watch(self._listener.fileno(), self._on_caller)
        self._inbox += data
        while message := unframe(self._inbox):
            if "argv" in message:
                self._start(message)
            elif self._running and message["token"] in ("", self._running.job["token"]):
                self._stop(message["stop"], message["grace"])

    def _on_caller(self) -> None:
        self._unwatch(self._listener.fileno())
        self._attach(self._listener._accept()[0])  # type: ignore[attr-defined]
        self._send(
            frame({"running": self._running.job["token"]} if self._running else self._result or {"token": ""})
        )

    def _attach(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._peer = socket.socket(fileno=fd)
        self._watch(fd, self._on_peer)

    def _send(self, data: bytes, flags: int = 0) -> None:
        try:
            if self._peer:
                self._peer.sendall(data, flags)
        except OSError:
            return

    def _save_result(self) -> bool:
        try:
            with open(f"{self._folder}/exit.new", "wb") as file:
                file.write(frame(self._result or {"token": ""}))
            os.rename(f"{self._folder}/exit.new", f"{self._folder}/exit")
        except FileNotFoundError:
            pass
        except OSError:
            return not self._result  # on a full disk, stay to tell the next worker in person
        return True

    def _watch(self, fd: int, handler: Any) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _unwatch(self, fd: int) -> None:
        del self._handlers[fd]
        self._poll.unregister(fd)

    def _close(self, fd: int) -> int:
        if fd >= 0:
            self._unwatch(fd)
            os.close(fd)
        return -1


def _with_descendants(pids: list[int]) -> list[int]:
    return pids + [one for pid in pids for one in processes.descendants(pid)]


def main(folder: str, peer: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    os.chdir(folder)
    Keeper(folder, peer).run()
