"""One round trip: submit, stop and cancel what is due, ask the scheduler, and read every unit's files.

What is due follows from the board alone, so a poll whose reply was lost is simply made again.
The functions that a poll calls, and the lines that they answer with, are in `scripts/login.sh`.
"""

import base64
import math
import re
import shlex
import time
from collections.abc import Collection, Sequence

from workers.clusters.files.logs import Streams, ranges
from workers.clusters.jobs.submitting import Submitter
from workers.clusters.login_node import Channel, call, decoded
from workers.clusters.schedulers.adapter import NoAnswer, Reply, Seen, is_queue_full, is_refusal
from workers.clusters.state import Exit, Job, Unit
from workers.clusters.transports.session import last_words
from workers.protocol.backoff import Backoff

STREAM_BYTES = 8 * 1024**2
CANCEL_AGAIN_SECONDS = 30
# How long a new job may be absent from listings, at the most, and still turn up.
LISTING_LAG = 60
# A submit command is given up on after 120 s.
SUBMIT_SECONDS = 150
# A smaller difference between the cluster's clock and the worker's may be only the round trip.
SKEW_SECONDS = 5
SHORTEST_LISTING_PAUSE = 0.05


class Poller:
    def __init__(self, channel: Channel, submitter: Submitter, streams: Streams | None = None) -> None:
        self._channel = channel
        self._submitter = submitter
        self._streams = streams
        self._board = submitter.board
        self._cluster = submitter.cluster
        self._scheduler = submitter.scheduler

        self.paths: dict[str, bool] = {}  # whether each path that was asked about exists
        self.silence = ""  # why the scheduler doesn't answer
        self.silences = 0  # how many times in a row

        self._listed_at = -math.inf
        self._listing_pause = 0.0
        self._listing_backoff = Backoff(SHORTEST_LISTING_PAUSE, self._cluster.poll, factor=1.5)

        # Of the poll that is under way.
        self._now = 0.0
        self._skew = 0.0
        self._asked: list[Job] = []

    def poll(self, paths: Sequence[str] = (), spent_units: Collection[str] = ()) -> bool:
        """Whether anything has changed. Also looks for `paths`, and removes the folders of `spent_units`."""
        self._now = time.monotonic()
        units = self._board.polled_units()
        stopping = [unit for unit in units if unit.stop and not unit.stop_sent]
        cancelling = [job for job in self._board.live() if self._is_cancel_due(job)]
        spent_plans = self._spent_plans()
        script = [
            *self._submissions(),
            *(call("withdraw", unit.lease.id) for unit in units if unit.is_leaving and not unit.claim),
            *(call("stop", unit.lease.id) for unit in stopping),
            *self._cancellations(cancelling),
            # The scheduler is asked before the files are read, so the files are never the older news.
            *self._listing(),
            *self._job_looks(units),
            *(call("look", unit.lease.id, *ranges(unit)) for unit in units),
            *(f"[[ ! -e {shlex.quote(path)} ]] || echo path {number}" for number, path in enumerate(paths)),
            f"read_streams {STREAM_BYTES}",
            *_discards(spent_units, spent_plans),
            "printf 'clock - %(%s)T\\n' -1",
        ]
        before = self._fingerprint(units)
        self._read(self._channel.ask("\n".join(script)), units, paths)

        # Only now is it certain that the script has run.
        self._submitter.unwritten_plans.clear()
        for unit in stopping:
            unit.stop_sent = True
        for job in cancelling:
            job.cancelled = True
            job.cancel_at = self._now + CANCEL_AGAIN_SECONDS
            self._expect_news()
        has_changed = self._fingerprint(units) != before
        for name in spent_plans:
            del self._board.jobs[name]
        return has_changed

    def _expect_news(self) -> None:
        """The scheduler has news, or soon will. It is asked more often for a while."""
        first_pause = max(self._cluster.poll / 5, 1)
        if self._cluster.scheduler == "none":
            first_pause = SHORTEST_LISTING_PAUSE
        self._listing_backoff = Backoff(first_pause, self._cluster.poll, factor=1.5)
        self._listing_pause = self._listing_backoff.next_pause()

    def _fingerprint(self, units: list[Unit]) -> object:
        """Differs from before whenever a job or a unit has got further."""
        jobs = [(job.id, job.over_at, job.began) for job in self._board.all_jobs()]
        return jobs, [(unit.claim, unit.exit, *unit.copied.values()) for unit in units]

    # Writing the script

    def _is_cancel_due(self, job: Job) -> bool:
        return bool(job.id) and job.cancel_at is not None and job.cancel_at <= self._now

    def _spent_plans(self) -> list[str]:
        """The names of the plans whose jobs are all over, and explain nothing any more."""
        needed = {unit.job.plan.name for unit in self._board.units.values() if unit.job}
        return [name for name, jobs in self._board.jobs.items() if name not in needed and _are_spent(jobs)]

    def _submissions(self) -> list[str]:
        unanswered = [name for name, jobs in self._board.jobs.items() if not jobs[0].answered]
        return [*self._submitter.unwritten_plans.values(), *(call("submit", name) for name in unanswered)]

    def _cancellations(self, jobs: list[Job]) -> list[str]:
        if not jobs:
            return []
        return [call("cancel", self._scheduler.cancel([job.id for job in jobs]))]

    def _listing(self) -> list[str]:
        # A job that has merely vanished is still asked about, since it may turn up again.
        jobs = [job for job in self._board.all_jobs() if not job.refused and (job.is_gone or not job.is_over)]
        self._asked = [job for job in jobs if job.plan.name not in self._submitter.unwritten_plans]
        if not self._asked or self._now < self._listed_at + self._listing_pause:
            return []
        ids = [job.id for job in self._asked if job.id]
        missing = [job.id for job in self._asked if job.id and job.misses]
        names = sorted({job.plan.name for job in self._asked if not job.id})
        return [call("ask_scheduler", self._scheduler.query(ids, missing, names))]

    def _job_looks(self, units: list[Unit]) -> list[str]:
        shared = [job for job in self._board.all_jobs() if job.is_shared and not job.end_handled]
        lines = [call("retire", job.plan.name) for job in shared if job.retiring and job.cancel_at is None]
        lines += [call("look_at_job", job.plan.name) for job in shared]
        # If a job ends before it has run anything, only its own output can say why.
        unused = {unit.job for unit in units if unit.job and not unit.may_have_started}
        unused |= {job for job in shared if not job.began}
        for job in unused:
            if job.is_over:
                lines.append(call("job_log", job.plan.name, job.element, len(job.plan.leases)))
        return lines

    # Reading the answer

    def _read(self, answer: list[list[str]], units: list[Unit], paths: Sequence[str]) -> None:
        _, _, cluster_time = answer.pop()
        self._skew = time.time() - int(cluster_time)
        if abs(self._skew) <= SKEW_SECONDS:
            self._skew = 0
        found_paths = set()
        missing_units = set()
        for kind, key, *values in answer:
            if kind == "path":
                found_paths.add(int(key))
            elif kind == "missing":
                missing_units.add(key)
            elif kind == "status":
                self._read_listing(read_reply(values))
            elif key in self._board.jobs:
                self._read_job(kind, self._board.jobs[key], values)
            elif key in self._board.units:
                self._read_unit(kind, self._board.units[key], values)
        self.paths = {path: number in found_paths for number, path in enumerate(paths)}
        for unit in units:
            if unit.lease.id not in missing_units:
                unit.missing_at = None
            elif unit.missing_at is None:
                unit.missing_at = self._now

    def _read_job(self, kind: str, jobs: list[Job], values: list[str]) -> None:
        if kind == "receipt":
            self._read_receipt(jobs, read_reply(values))
        elif kind == "began":
            jobs[0].began = int(values[0]) + self._skew
            jobs[0].cores = int(values[1] or 0)
        elif kind == "retired" and not jobs[0].retired:
            jobs[0].retired = True
            self._expect_news()
        elif kind == "said":
            job = jobs[int(values[0])]
            job.said = decoded(values[1]) if job.is_over else None

    def _read_receipt(self, jobs: list[Job], reply: Reply) -> None:
        """A receipt is what the submit command said."""
        ids = self._scheduler.accepted(reply, len(jobs))
        said = "\n".join(line for line in reply.out.splitlines() if not line.startswith("OAR_JOB_ID="))
        for job in jobs:
            job.answered = True
            job.created_at = time.monotonic()
            if ids:
                job.id = ids[job.element]
            elif not job.id:
                job.complaint = last_words(f"{said}\n{reply.err}") or f"exit code {reply.code}"
                job.refused = is_refusal(reply)
                # Short of a refusal, the scheduler may have taken the job. Listings will tell.
                job.over_at = self._now if job.refused else None
        if ids:
            self._submitter.array_accepted(len(ids))
        elif is_queue_full(reply):
            self._submitter.array_did_not_fit(len(jobs))
        self._expect_news()

    def _read_unit(self, kind: str, unit: Unit, values: list[str]) -> None:
        if kind == "started":
            self._read_started(unit, values)
        elif kind == "exit":
            self._read_exit(unit, values)
        elif kind == "stream" and self._streams:
            name, size, data = values
            self._streams.take(unit, name, int(size), base64.b64decode(data))

    def _read_started(self, unit: Unit, values: list[str]) -> None:
        claim, *details = values
        if not unit.record_claim(claim, self._now):
            return
        if details:
            started, *cpu_model = details
            unit.started = float(started) + self._skew
            unit.cpu_model = " ".join(cpu_model)
        for job in self._board.jobs.get(claim, []):
            if job.is_shared or job.plan.leases[job.element] == unit.lease.id:
                unit.job = job
        if unit.job and not unit.job.ran:
            self._expect_news()

    def _read_exit(self, unit: Unit, values: list[str]) -> None:
        is_whole = values[-1] == "end"
        if not is_whole:
            return
        code, cause, ended, log_size, listed, kibibytes, *times, _ = values
        exit = Exit(
            code=int(code),
            cause=cause.strip("-"),
            ended=float(ended) + self._skew,
            cpu_seconds=_cpu_seconds(times),
            log_size=int(log_size),
            listed=listed == "1",
            read_at=self._now,
            peak_memory=int(kibibytes) * 1024 or None,
        )
        if unit.record_exit(exit) and (exit.code or exit.cause or unit.own_job):
            self._expect_news()

    def _read_listing(self, reply: Reply) -> None:
        self._listed_at = time.monotonic()
        self._listing_pause = self._listing_backoff.next_pause()
        try:
            listed = self._scheduler.parse(reply)
        except NoAnswer as error:
            self.silence = last_words(str(error), 2) or f"exit code {reply.code}"
            self.silences += 1
            return
        self.silence = ""
        self.silences = 0
        by_id = {seen.id: seen for seen in listed}
        by_name = {(seen.name, seen.element): seen for seen in listed}
        for job in self._asked:
            if job.refused:
                continue
            if seen := by_id.get(job.id) or by_name.get((job.plan.name, job.element)):
                self._job_is_listed(job, seen)
            else:
                self._job_is_absent(job)

    def _job_is_listed(self, job: Job, seen: Seen) -> None:
        job.id = job.id or seen.id
        job.seen = seen
        job.seen_at = self._now
        job.misses = 0
        if seen.phase == "active":
            job.ran = True
        if seen.phase == "over":
            job.over_at = job.over_at or self._now
        else:
            job.over_at = None

    def _job_is_absent(self, job: Job) -> None:
        """One absence proves nothing. A job that was never listed also gets time to turn up."""
        job.misses += 1
        if job.misses == 1:
            self._expect_news()
            return
        lag: float = SUBMIT_SECONDS
        if job.answered:
            lag = min(self._cluster.file_delay, LISTING_LAG)
        if job.seen or self._now - job.created_at > lag:
            job.over_at = job.over_at or self._now


def _are_spent(jobs: list[Job]) -> bool:
    return all(job.is_over and (job.end_handled or not job.is_shared) for job in jobs)


def _discards(leases: Collection[str], plans: Sequence[str]) -> list[str]:
    lines = []
    if leases:
        lines.append(call("discard_units", *leases))
    if plans:
        lines.append(call("discard_jobs", *plans))
    return lines


def _cpu_seconds(times: list[str]) -> float | None:
    """From bash's user and system times, such as 1m2.5s, before the unit and after it."""
    found = re.findall(r"(\d+)m([\d.]+)s", " ".join(times).replace(",", "."))
    if len(found) != 4:
        return None
    seconds = [int(minutes) * 60 + float(rest) for minutes, rest in found]
    return max(sum(seconds[2:]) - sum(seconds[:2]), 0)


def read_reply(values: list[str]) -> Reply:
    return Reply(code=int(values[0]), out=decoded(values[1]), err=decoded(values[2]))
