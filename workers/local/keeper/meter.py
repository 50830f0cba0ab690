"""Watches one job's time, silence and memory, inside its keeper."""

from __future__ import annotations

import os
import time

from workers.local.keeper import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Meter:
    """Memory is sampled often at first, when a program grows fastest and a short one would be missed."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self._started = self.active_at = time.monotonic()
        self._sample_at = self._started + 0.02
        self._progress_size = 0
        self._kills = self._kernel_kills() if job["cgroup"] else None
        self.held = 0  # the most that the whole tree was seen to hold
        self.resident = 0  # the most that any one process was seen to have

    def next_check(self) -> float:
        job, moment = self._job, self._sample_at
        if job["time"]:
            moment = min(moment, self._started + job["time"])
        if job["idle_time"]:
            moment = min(moment, self.active_at + job["idle_time"])
        return moment

    def check(self, now: float) -> str:
        """The limit that the job has passed, if any."""
        job = self._job
        if job["time"] and now >= self._started + job["time"]:
            return "time"
        if job["idle_time"] and now >= self.active_at + job["idle_time"] and not self._progressed(now):
            return "idle"
        if now >= self._sample_at:
            self._sample(now)
            if job["memory"] and not job["cgroup"] and self.held > job["memory"]:
                return "memory"
        return ""

    def killed_by_kernel(self) -> bool:
        """Whether the kernel has just killed for memory: in the job's cgroup, or else on this machine."""
        return self._kills is not None and self._kernel_kills() > self._kills

    def _sample(self, now: float) -> None:
        held, resident = processes.memory(processes.descendants(os.getpid()), exact_above=self.held)
        self.held, self.resident = max(self.held, held), max(self.resident, resident)
        self._progressed(now)
        if not self._job["cgroup"]:
            self._kills = self._kernel_kills()
        pause = min(max((now - self._started) / 10, 0.02), 0.2 if self._job["memory"] else 1)
        # Measuring a huge tree must not cost more than a fiftieth of a CPU.
        self._sample_at = now + max(pause, min((time.monotonic() - now) * 50, 5 * pause))

    def _progressed(self, now: float) -> bool:
        try:
            size = os.stat(self._job["progress"]).st_size if self._job["idle_time"] else 0
        except OSError:
            return False
        grew, self._progress_size = size != self._progress_size, size
        if grew:
            self.active_at = now
        return grew

    def _kernel_kills(self) -> int:
        path = self._job["cgroup"] + "/memory.events" if self._job["cgroup"] else "/proc/vmstat"
        return processes.number_after(b"oom_kill ", processes.read(path))
