"""Watches one job's time, silence and memory, inside its keeper."""

from __future__ import annotations

import os
import time

from workers.local.keeper import processes
from workers.local.keeper.messages import Job

TYPE_CHECKING = False
if TYPE_CHECKING:
    from workers.local.keeper.messages import StopCause

# The pause between samples is a tenth of the job's age, within these bounds.
SHORTEST_PAUSE = 0.02
LONGEST_PAUSE = 1.0
LONGEST_PAUSE_WITH_A_LIMIT = 0.2


class Meter:
    """Memory is sampled often at first, when a program grows fastest and a short one would be missed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._started = self.active_at = time.monotonic()
        self._sample_at = self._started + SHORTEST_PAUSE
        self._progress_size = 0
        self._kills = self._kernel_kills() if job.cgroup else None
        self.held = 0  # the most that the whole tree was seen to hold
        self.resident = 0  # the most that any one process was seen to have

    def next_check(self) -> float:
        job = self._job
        moment = self._sample_at
        if job.time:
            moment = min(moment, self._started + job.time)
        if job.idle_time:
            moment = min(moment, self.active_at + job.idle_time)
        return moment

    def check(self, now: float) -> StopCause:
        """The limit that the job has passed, if any."""
        job = self._job
        if job.time and now >= self._started + job.time:
            return "time"
        if job.idle_time and now >= self.active_at + job.idle_time and not self._progressed(now):
            return "idle"
        if now >= self._sample_at:
            self._sample(now)
            if job.memory and not job.cgroup and self.held > job.memory:
                return "memory"
        return ""

    def killed_by_kernel(self) -> bool:
        """Whether the kernel has just killed for memory: in the job's cgroup, or else on this machine."""
        return self._kills is not None and self._kernel_kills() > self._kills

    def _sample(self, now: float) -> None:
        held, resident = processes.memory(processes.descendants(os.getpid()), exact_above=self.held)
        self.held = max(self.held, held)
        self.resident = max(self.resident, resident)
        self._progressed(now)
        if not self._job.cgroup:
            # This counts the whole machine's kills, so only one since the last sample may be the job's.
            self._kills = self._kernel_kills()
        longest = LONGEST_PAUSE_WITH_A_LIMIT if self._job.memory else LONGEST_PAUSE
        age = now - self._started
        pause = min(max(age / 10, SHORTEST_PAUSE), longest)
        # Measuring a huge tree must not cost more than a fiftieth of a CPU.
        cost = time.monotonic() - now
        self._sample_at = now + max(pause, min(cost * 50, 5 * pause))

    def _progressed(self, now: float) -> bool:
        if not self._job.idle_time:
            return False
        try:
            size = os.stat(self._job.progress).st_size
        except OSError:
            return False
        grew = size != self._progress_size
        self._progress_size = size
        if grew:
            self.active_at = now
        return grew

    def _kernel_kills(self) -> int:
        path = self._job.cgroup + "/memory.events" if self._job.cgroup else "/proc/vmstat"
        return processes.number_after(b"oom_kill ", processes.read(path))
