"""What a keeper knows of the job that it is running."""

from __future__ import annotations

import os
import time

from workers.local.keeper.log_writer import LogWriter
from workers.local.keeper.masking import Masker, masked
from workers.local.keeper.messages import Job, Result
from workers.local.keeper.meter import Meter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from resource import struct_rusage

    from workers.local.keeper.messages import StopCause

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class RunningJob:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.meter = Meter(job)
        self.log = LogWriter(job.log, job.log_limit)
        self._masker = Masker(job.secrets) if job.secrets else None
        self.log_grew = False  # since the worker was last told
        self.started_at = time.time()
        self.exit_code: int | None = None
        self.error = ""  # why it couldn't start
        self.stopped: StopCause = ""
        self.kill_at = 0.0  # once it is stopped, when its grace ends

        # Of a job that went to a harness.
        self.answered = False
        self.harness_stays = False
        self.message = ""

        # The kernel's figures for the processes that have ended.
        self.cpu_seconds = 0.0
        self.max_rss = 0
        self.page_faults = 0

    def add_output(self, data: bytes) -> None:
        """Secrets are masked here, before a byte of them reaches the disk."""
        if self._masker:
            data = self._masker.feed(data)
        self.log.write(data)
        self.log_grew = True

    def add_usage(self, usage: struct_rusage, counted_seconds: float) -> None:
        """`counted_seconds` of the process's CPU time were charged to earlier jobs."""
        self.cpu_seconds += max(usage.ru_utime + usage.ru_stime - counted_seconds, 0)
        self.page_faults += usage.ru_minflt + usage.ru_majflt
        self.max_rss = max(self.max_rss, usage.ru_maxrss * 1024)

    def finish(self, keeper_memory: int) -> Result:
        if self._masker:
            self.log.write(self._masker.finish(cut_short=self.exit_code != 0))
        if self.job.secrets:  # a harness shortens a long message
            self.message = masked(self.message.encode(), self.job.secrets, cut_short=True).decode()
        return Result(
            token=self.job.token,
            exit_code=self.exit_code,
            error=self.error,
            stopped=self.stopped,
            started_at=self.started_at,
            ended_at=time.time(),
            peak_memory=self._peak_memory(keeper_memory),
            cpu_seconds=self.cpu_seconds,
            message=self.message,
            warning=self.log.close(),
        )

    def _peak_memory(self, keeper_memory: int) -> int:
        sampled = max(self.meter.held, self.meter.resident)
        if self.max_rss > keeper_memory:
            return max(self.max_rss, sampled)
        # A child's `max_rss` starts at its parent's, so for a process smaller than the keeper it is
        # only an upper bound.
        if sampled:
            return sampled
        # It was too brief to be sampled, and the pages that it touched are the nearest measure.
        if self.page_faults:
            return min(self.page_faults * PAGE_BYTES, self.max_rss)
        return self.max_rss
