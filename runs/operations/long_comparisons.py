"""The Celery task that compares large files, or very many, while their page shows the progress."""

import threading
from contextlib import suppress
from functools import partial

import redis

from runs.comparison import file_jobs
from runs.comparison.file_jobs import Job
from runs.operations import background

TASK = "simweb.compare_files"
AT_ONCE = 2

_lock = threading.Lock()
_running: set[Job] = set()


def queue_asked() -> None:
    """A task that is lost is simply sent again, and one that is spare finds nothing to do."""
    with suppress(redis.RedisError):
        if len(_running) < min(file_jobs.offer_service(), AT_ONCE):
            background.send(TASK)


def compare_listed() -> None:
    with suppress(redis.RedisError):
        for job in file_jobs.listed():
            with _lock:
                if len(_running) >= AT_ONCE:
                    return
                if job in _running:
                    continue
                _running.add(job)
            try:
                file_jobs.carry_out(job, partial(_report, job))
                file_jobs.strike_off(job)
            finally:
                _running.discard(job)


def _report(job: Job, fraction: float) -> None:
    if not threading.main_thread().is_alive():
        raise SystemExit  # the scheduler is stopping, and would otherwise wait for this thread
    with suppress(redis.RedisError):
        file_jobs.note_progress(job, fraction)


background.TASKS[TASK] = compare_listed
