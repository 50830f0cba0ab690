"""One round trip: submit, stop and cancel what is due, ask the scheduler, and read every unit's files.

What is due follows from the board alone, so a poll whose reply was lost is simply made again.
"""

import base64
import math
import re
import shlex
import time
from collections.abc import Sequence

from workers.clusters.files.logs import Streams, ranges
from workers.clusters.jobs.submitting import Submitter
from workers.clusters.login_node import Channel, call, decoded
from workers.clusters.schedulers.adapter import NoAnswer, Reply, Seen, is_queue_full, is_refusal
from workers.clusters.state import Exit, Job, Unit
from workers.clusters.transports.session import last_words

STREAM_BYTES = 8 * 1024**2
CANCEL_AGAIN_SECONDS = 30
# How long a new job may be absent from listings, at the most, and still turn up.
LISTING_LAG = 60
# A submit command is given up on after 120 s.
SUBMIT_SECONDS = 150
SKEW_SECONDS = 5


class Poller:
    def __init__(self, channel: Channel, submitter: Submitter, streams: Streams | None = None) -> None:
        self._channel, self._submitter, self._streams = channel, submitter, streams
        self._board, self._cluster, self._scheduler = submitter.board, submitter.cluster, submitter.scheduler
        self.paths: dict[str, bool] = {}
        self.silence = ""  # why the scheduler doesn't answer
        self.silences = 0
        self._listed_at = -math.inf
        self._listing_pause = 0.0
        self._now = self._skew = 0.0
        self._asked: list[Job] = []
        self._paths: Sequence[str] = ()

    def hurry(self) -> None:
        """The scheduler has news, or soon will. It is asked more often for a while."""
        poll, plain = self._cluster.poll, self._cluster.scheduler == "none"
        self._listing_pause = min(poll, 0.05 if plain else max(poll / 5, 1))

    def poll(self, paths: Sequence[str], discards: Sequence[str]) -> bool:
        """Whether anything has changed. The scheduler is asked first, so files are never the older news."""
        self._now, self._paths = time.monotonic(), paths
        units = [unit for unit in self._board.units.values() if unit.phase == "staged"]
        stopping = [unit for unit in units if unit.stop and not unit.stop_sent]
        cancelling = [
            job for job in self._board.live() if job.id and (job.unwanted_at or math.inf) <= self._now
        ]
        lines = [
            *self._submissions(),
            *self._withdrawals(units),
            *(call("stop", u.lease.id) for u in stopping),
        ]
        if cancelling:
            lines.append(call("cancel", self._scheduler.cancel([job.id for job in cancelling])))
        lines += [*self._query(), *self._job_looks(units)]
        lines += [call("look", unit.lease.id, *ranges(unit)) for unit in units]
        lines += [
            f"[[ ! -e {shlex.quote(path)} ]] || echo path {number}" for number, path in enumerate(paths)
        ]
        lines += [f"read_streams {STREAM_BYTES}", *discards, "printf 'clock - %(%s)T\\n' -1"]
        before = self._marks(units)
        self._read(self._channel.ask("\n".join(lines)), units)
        self._submitter.offers.clear()
        for unit in stopping:
            unit.stop_sent = True
        for job in cancelling:
            job.cancelled, job.unwanted_at = True, self._now + CANCEL_AGAIN_SECONDS
            self.hurry()
        return self._marks(units) != before

    def _marks(self, units: list[Unit]) -> object:
        jobs = [(job.id, job.over_at, job.began) for job in self._board.all_jobs()]
        return jobs, [(unit.claim, unit.exit, *unit.copied.values()) for unit in units]

    def _submissions(self) -> list[str]:
        unanswered = [name for name, jobs in self._board.jobs.items() if not jobs[0].answered]
        return [*self._submitter.offers.values(), *(call("submit", name) for name in unanswered)]

    def _withdrawals(self, units: list[Unit]) -> list[str]:
        return [call("withdraw", unit.lease.id) for unit in units if unit.is_leaving and not unit.claim]

    def _query(self) -> list[str]:
        jobs = [job for job in self._board.all_jobs() if not job.refused and (job.is_gone or not job.is_over)]
        self._asked = [job for job in jobs if job.plan.name not in self._submitter.offers]
        if not self._asked or self._now < self._listed_at + self._listing_pause:
            return []
        ids = [job.id for job in self._asked if job.id]
        missing = [job.id for job in self._asked if job.id and job.misses]
        names = sorted({job.plan.name for job in self._asked if not job.id})
        return [call("ask_scheduler", self._scheduler.query(ids, missing, names))]

    def _job_looks(self, units: list[Unit]) -> list[str]:
        shared = [job for job in self._board.all_jobs() if job.is_shared and not job.judged]
        lines = [call("retire", job.plan.name) for job in shared if job.retiring and job.unwanted_at is None]
        lines += [call("look_at_job", job.plan.name) for job in shared]
        idle = [unit.job for unit in units if unit.job and unit.claim in ("", "withdrawn")]
        stillborn = {job for job in [*idle, *(j for j in shared if not j.began)] if job.is_over}
        return lines + [call("job_log", j.plan.name, j.element, len(j.plan.leases)) for j in stillborn]

    def _read(self, answer: list[list[str]], units: list[Unit]) -> None:
        skew = time.time() - int(answer.pop()[2])
        self._skew = skew if abs(skew) > SKEW_SECONDS else 0
        found, missing = set(), set()
        for kind, key, *values in answer:
            if kind == "path":
                found.add(int(key))
            elif kind == "missing":
                missing.add(key)
            elif kind == "status":
                self._read_status(read_reply(values))
            elif key in self._board.jobs:
                self._read_job(kind, self._board.jobs[key], values)
            elif key in self._board.units:
                self._read_unit(kind, self._board.units[key], values)
        self.paths = {path: number in found for number, path in enumerate(self._paths)}
        for unit in units:
            unit.missing_at = (unit.missing_at or self._now) if unit.lease.id in missing else None

    def _read_job(self, kind: str, jobs: list[Job], values: list[str]) -> None:
        if kind == "receipt":
            self._read_receipt(jobs, read_reply(values))
        elif kind == "began":
            jobs[0].began, jobs[0].cores = int(values[0]) + self._skew, int(values[1] or 0)
        elif kind == "retired" and not jobs[0].retired:
            jobs[0].retired = True
            self.hurry()
        elif kind == "said":
            job = jobs[int(values[0])]
            job.said = decoded(values[1]) if job.is_over else None

    def _read_receipt(self, jobs: list[Job], reply: Reply) -> None:
        ids = self._scheduler.accepted(reply, len(jobs))
        said = "\n".join(line for line in reply.out.splitlines() if not line.startswith("OAR_JOB_ID="))
        for job in jobs:
            job.answered, job.created_at = True, time.monotonic()
            if ids:
                job.id = ids[job.element]
            elif not job.id:
                job.complaint = last_words(f"{said}\n{reply.err}") or f"exit code {reply.code}"
                job.refused = is_refusal(reply)
                job.over_at = self._now if job.refused else None
        if not ids and is_queue_full(reply):
            self._submitter.array_size = max(len(jobs) // 2, 1)
        elif len(ids) == self._submitter.array_size and self._scheduler.element:
            self._submitter.array_size = min(2 * len(ids), self._cluster.limits.array)
        self.hurry()

    def _read_unit(self, kind: str, unit: Unit, values: list[str]) -> None:
        if kind == "started" and unit.claim in ("", "unknown") and unit.claim != values[0]:
            unit.claim, unit.claimed_at = values[0], self._now
            if values[1:]:
                unit.started, unit.cpu_model = float(values[1]) + self._skew, " ".join(values[2:])
            for job in self._board.jobs.get(unit.claim, []):
                if job.is_shared or job.plan.leases[job.element] == unit.lease.id:
                    unit.job = job
            if unit.job and not unit.job.ran:
                self.hurry()
        elif kind == "exit" and not unit.exit and values[-1] == "end":
            code, cause, ended, log_size, listed, kibibytes, *times, _ = values
            ending = (float(ended) + self._skew, _cpu_seconds(times), int(log_size), listed == "1", self._now)
            unit.exit = Exit(int(code), cause.strip("-"), *ending, int(kibibytes) * 1024 or None)
            if unit.exit.code or unit.exit.cause or (unit.job and not unit.job.is_shared):
                self.hurry()
        elif kind == "stream" and self._streams:
            self._streams.take(unit, values[0], int(values[1]), base64.b64decode(values[2]))

    def _read_status(self, reply: Reply) -> None:
        self._listed_at = time.monotonic()
        self._listing_pause = min(max(self._listing_pause * 1.5, 0.05), self._cluster.poll)
        try:
            listed = self._scheduler.parse(reply)
        except NoAnswer as error:
            self.silence, self.silences = (
                last_words(str(error), 2) or f"exit code {reply.code}",
                self.silences + 1,
            )
            return
        self.silence, self.silences = "", 0
        by_id = {seen.id: seen for seen in listed}
        by_name = {(seen.name, seen.element): seen for seen in listed}
        for job in self._asked:
            if not job.refused:
                self._update(job, by_id.get(job.id) or by_name.get((job.plan.name, job.element)))

    def _update(self, job: Job, seen: Seen | None) -> None:
        if seen:
            job.id, job.seen, job.seen_at, job.misses = job.id or seen.id, seen, self._now, 0
            job.ran |= seen.phase == "active"
            job.over_at = (job.over_at or self._now) if seen.phase == "over" else None
            return
        job.misses += 1
        lag = min(self._cluster.file_delay, LISTING_LAG) if job.answered else SUBMIT_SECONDS
        if job.misses == 1:
            self.hurry()
        elif job.seen or self._now - job.created_at > lag:
            job.over_at = job.over_at or self._now


def _cpu_seconds(times: list[str]) -> float | None:
    """From bash's user and system times, before the unit and after it."""
    found = re.findall(r"(\d+)m([\d.]+)s", " ".join(times).replace(",", "."))
    seconds = [int(minutes) * 60 + float(rest) for minutes, rest in found]
    return max(sum(seconds[2:]) - sum(seconds[:2]), 0) if len(seconds) == 4 else None


def read_reply(values: list[str]) -> Reply:
    return Reply(int(values[0]), decoded(values[1]), decoded(values[2]))
