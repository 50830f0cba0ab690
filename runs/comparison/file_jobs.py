"""Gets two stored files compared: from what was kept, by a reader now, or in the background.

Redis lists the jobs that the background should do, and how far each has come. Whoever waits for a job
lists it again at each look, so nothing is lost with Redis. With no scheduler, the waiter does the job.
"""

import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

import redis

from runs.comparison import readers
from runs.errors import Refusal
from runs.messaging import notices
from runs.store import blobs
from runs.store import findings as kept
from simweb_formats import findings
from simweb_formats.errors import OutOfTime, Unreadable
from simweb_formats.findings import DIFFERENT, PENDING, UNREADABLE, Finding
from simweb_formats.tolerances import FieldTolerances
from workers.protocol import RELEASE

logger = logging.getLogger(__name__)

QUICK_BYTES = 4 * 1024**2  # of both files together
QUICK_SECONDS = 10
LONGEST_SECONDS = 3600
LOOK_SECONDS = 0.1
_ASKED, _PROGRESS, _SERVED = "comparisons", "comparisons:progress", "comparisons:served"


@dataclass(frozen=True)
class Job:
    old: str  # the hashes
    new: str
    file_name: str
    size: int
    tolerances: FieldTolerances

    @classmethod
    def of(cls, old: str, new: str, path: str, size: int, tolerances: FieldTolerances) -> Self:
        """Only the path's suffixes can matter, so files of other names share the finding."""
        return cls(old, new, "file" + "".join(PurePosixPath(path).suffixes[-2:]), size, tolerances)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        data = json.loads(text)
        return cls(**data | {"tolerances": FieldTolerances.from_json(data["tolerances"])})

    @cached_property
    def name(self) -> str:
        """A new release may compare better, so it makes its own findings."""
        settings = json.dumps([RELEASE, self.file_name, asdict(self.tolerances)])
        return kept.name_of(self.old, self.new, hashlib.sha256(settings.encode()).hexdigest()[:32])


def obtain(jobs: Iterable[Job], seconds: float | None = None) -> dict[Job, Finding]:
    """Those that aren't done after `seconds` go on in the background, and their findings are PENDING."""
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    found: dict[Job, Finding] = {}
    waiting = []
    for job in dict.fromkeys(jobs):
        finding = kept.read(job.name)
        if not finding and job.size <= QUICK_BYTES and time.monotonic() < deadline:
            finding = _try_quickly(job)
        if finding:
            found[job] = finding
        else:
            waiting.append(job)
    while waiting:
        progress = _ask_background(waiting)
        if progress is None:
            return found | {job: carry_out(job) for job in waiting}
        if time.monotonic() >= deadline:
            return found | {job: _pending(progress.get(job.name, 0)) for job in waiting}
        time.sleep(LOOK_SECONDS + min(len(waiting) / 1000, 1))
        for job in waiting:
            if finding := kept.read(job.name):
                found[job] = finding
        waiting = [job for job in waiting if job not in found]
    return found


def carry_out(job: Job, on_progress: Callable[[float], object] | None = None) -> Finding:
    if finding := kept.read(job.name):
        return finding
    try:
        return _keep(job, _compare(job, LONGEST_SECONDS, on_progress))
    except OutOfTime as error:
        return _keep(job, findings.by_hash(str(error), UNREADABLE))


def _try_quickly(job: Job) -> Finding | None:
    try:
        return _keep(job, _compare(job, QUICK_SECONDS))
    except OutOfTime:
        return None


def _compare(job: Job, seconds: float, on_progress: Callable[[float], object] | None = None) -> Finding:
    """Raises OutOfTime."""
    try:
        paths = [blobs.verified_path(job.old), blobs.verified_path(job.new)]
        with readers.borrowed() as (reader, scratch):
            arguments = [*paths, job.file_name, scratch, asdict(job.tolerances)]
            function = "simweb_formats.compare:compare_as_json"
            return Finding.from_json(
                reader.call(function, *arguments, seconds=seconds, on_progress=on_progress)
            )
    except OutOfTime:
        raise
    except (Unreadable, Refusal, OSError) as error:
        return findings.by_hash(str(error), UNREADABLE)


def _keep(job: Job, finding: Finding) -> Finding:
    try:
        kept.keep(job.name, finding)
    except OSError as error:
        logger.warning("A comparison's finding can't be kept: %s", error)
        # It would be made over and over, and never reach those who wait. So for a while they do the jobs.
        with suppress(redis.RedisError):
            notices.client().set(notices.key(_SERVED), "no", ex=60)
    return finding


def _pending(fraction: float) -> Finding:
    return Finding(
        DIFFERENT, f"its bytes differ, and its values are being compared ({fraction:.0%})", PENDING
    )


def _ask_background(jobs: list[Job]) -> dict[str, float] | None:
    """How far the jobs that have begun have come. None if nothing serves the background."""
    try:
        client = notices.client()
        if client.get(notices.key(_SERVED)) != b"yes":
            return None
        pipeline = client.pipeline(transaction=False)
        pipeline.hset(notices.key(_ASKED), mapping={job.name: json.dumps(asdict(job)) for job in jobs})
        pipeline.hgetall(notices.key(_PROGRESS))
        return {name.decode(): float(fraction) for name, fraction in pipeline.execute()[1].items()}
    except redis.RedisError:
        return None


# For the background. These raise RedisError.


def offer_service() -> int:
    """Says for the next few seconds that the background is served. Returns how many jobs are listed."""
    pipeline = notices.client().pipeline(transaction=False)
    pipeline.get(notices.key(_SERVED))
    pipeline.hlen(notices.key(_ASKED))
    served, count = pipeline.execute()
    if served != b"no":
        notices.client().set(notices.key(_SERVED), "yes", ex=15)
    return count


def listed() -> Iterator[Job]:
    for _, text in notices.client().hscan_iter(notices.key(_ASKED)):
        yield Job.from_json(text)


def note_progress(job: Job, fraction: float) -> None:
    notices.client().hset(notices.key(_PROGRESS), job.name, str(fraction))


def strike_off(job: Job) -> None:
    for key in (_ASKED, _PROGRESS):
        notices.client().hdel(notices.key(key), job.name)
