"""Applies what a host's report says of one lease: here a finished unit becomes a result."""

import hashlib
import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cached_property

from runs import result_cache, working_trees
from runs.core import taken_results
from runs.core.states import CANCELLED, FAILED, SUCCEEDED
from runs.messaging import notices
from runs.models import Lease, Platform, prepared
from runs.results import live_values, readings
from runs.transitions import leases
from runs.transitions.attempt_records import AttemptResult, OpenAttempt
from runs.transitions.attempts import Attempts
from runs.transitions.change import Change
from workers.protocol import reports as protocol
from workers.protocol.files import Entry, tree_problems
from workers.protocol.results import failure

# Below this, a difference between clocks can't be told from the report's time in transit.
SKEW_SECONDS = 2.0

Summaries = dict[tuple[str, int], readings.WrittenSummary]  # by lease and unit

_stored_platform = prepared.Prepared(lambda key: Platform.objects.filter(id=key).values_list("id"), str)


def read_summaries(events: Iterable[protocol.Event]) -> Summaries:
    """Before the write lock is taken, or a host that reports large ones back to back would never free it."""
    summaries: Summaries = {}
    for event in events:
        # Of two ends of one attempt, the first counts.
        if isinstance(event, protocol.Finished) and (event.lease, event.index) not in summaries:
            summaries[event.lease, event.index] = readings.written_summary(event.outputs)
    return summaries


class LeaseEvents:
    """A report may be a repeat, so an event about an attempt that has ended already is passed over."""

    def __init__(self, change: Change, lease: Lease, report: protocol.Report, summaries: Summaries) -> None:
        self.change = change
        self.lease = lease
        self.report = report
        self.summaries = summaries
        self.attempts = Attempts(change, lease)
        self.now = change.now.timestamp()
        self.skew = self.now - report.sent_at  # how far the host's clock is behind the server's
        if abs(self.skew) <= SKEW_SECONDS:
            self.skew = 0.0

    def apply(self, events: list[protocol.Event]) -> None:
        if not self.lease.confirmed_at:
            self.lease.confirmed_at = self.report.sent_at
        if self.lease.state == Lease.LOST:
            leases.revive(self.attempts, self._running_or_succeeded(events))
        unended = self._load_named(events)
        # A unit that also finishes in this report needs no write for its start: `Finished` has the time.
        finishing = {event.index for event in events if isinstance(event, protocol.Finished)}
        for event in events:
            match event:
                case protocol.Started(index=index) if index in unended and index not in finishing:
                    self.attempts.start(unended[index], self._moment(event.at))
                case protocol.Checkpointed(index=index) if index in unended:
                    self._checkpoint(unended[index], event.files)
                case protocol.Plotted(index=index) if index in unended and index not in finishing:
                    readings.keep(self.lease.id, index, event.results, event.curves)
                    self.change.groups.add(notices.progress_group(self.lease.run_id))
                case protocol.Finished(index=index) if index in unended:
                    self._finish(unended.pop(index), event)
                case protocol.Reused(index=index) if index in unended:
                    result_cache.reuse(self.attempts, unended.pop(index), event)
                case protocol.Released():
                    self._release(unended, event.indexes)
                case protocol.Described():
                    self._describe(event)
                case protocol.Job():
                    self.lease.job = {"id": event.id, "state": event.state, "reason": event.reason}
                    self.change.groups |= {notices.run_group(self.lease.run_id), notices.HOSTS}
                case protocol.Closed():
                    leases.close(self.attempts)
                    break
        if self.lease.drop:
            self._forget_obeyed_drops(events)
        self.attempts.write()

    def _load_named(self, events: list[protocol.Event]) -> dict[int, OpenAttempt]:
        """The open attempts that the events name, and any between them."""
        indexes = {index for event in events for index in _indexes(event)}
        if not indexes:
            return {}
        return self.attempts.load_open(min(indexes), max(indexes))

    def _running_or_succeeded(self, events: list[protocol.Event]) -> Callable[[OpenAttempt], bool]:
        """A test of whether, by this report, an attempt of a lost lease is worth keeping."""
        outcomes = {event.index: event.outcome for event in events if isinstance(event, protocol.Finished)}
        started = {event.index for event in events if isinstance(event, protocol.Started)}
        closes = any(isinstance(event, protocol.Closed) for event in events)
        goes_on = self.lease.id in self.report.held and not closes

        def test(attempt: OpenAttempt) -> bool:
            if attempt.index in outcomes:
                return outcomes[attempt.index] == SUCCEEDED
            return goes_on and (bool(attempt.started_at) or attempt.index in started)

        return test

    def _moment(self, at: float) -> datetime:
        """By the server's clock, and within the lease's life whatever the host's clock has done."""
        seconds = max(at + self.skew, self.lease.leased_at.timestamp())
        return datetime.fromtimestamp(min(seconds, self.now), UTC)

    def _checkpoint(self, attempt: OpenAttempt, files: list[Entry]) -> None:
        if not any(tree_problems(files)):
            self.attempts.checkpoint(attempt, files)

    def _release(self, unended: dict[int, OpenAttempt], indexes: list[int]) -> None:
        """The host gives back units that it has not started, which settles any recall."""
        unstarted = []
        for index in indexes:
            if index in unended and not unended[index].started_at:
                unstarted.append(unended.pop(index))
        self.attempts.release(unstarted)
        self.lease.keep = None
        self.change.wake = True

    def _describe(self, event: protocol.Described) -> None:
        dependencies = event.dependencies.model_dump() if event.dependencies else None
        key = hashlib.sha256(json.dumps([event.facts, dependencies], sort_keys=True).encode()).hexdigest()
        if key not in self.change.platforms and not _stored_platform(key):
            prepared.create(Platform(key, event.facts, dependencies))
        self.change.platforms.add(key)
        self.lease.platform_id = key
        self.lease.fingerprint = event.fingerprint

    def _finish(self, attempt: OpenAttempt, event: protocol.Finished) -> None:
        if event.outcome == CANCELLED and not attempt.unit_stop:  # with its whole run, so they would mislead
            event = event.model_copy(update={"results": {}})
        result = self._result(event)
        if event.outcome == CANCELLED and attempt.unit_stop == SUCCEEDED:
            self._check_is_whole(event, result)
        elif event.outcome == SUCCEEDED and self.attempts.task.spec.stop_when:
            self._warn_if_unwatched(attempt, result)
        if self._old_worker_warning:
            result.warnings = [*(result.warnings or ()), self._old_worker_warning]
        if result.outcome == SUCCEEDED:
            # Its checkpoint is of no more use. A first attempt that saved none is spared the write.
            if self.lease.checkpointed_at or attempt.number > 0:
                self.attempts.checkpoint(attempt, [])
        elif event.checkpoint is not None:
            self._checkpoint(attempt, event.checkpoint)
        # Values are in the summary. They are kept apart too only for the cache's sake.
        if event.curves or (event.results and attempt.cache_key):
            readings.keep(self.lease.id, attempt.index, event.results, event.curves)
        self.attempts.end(attempt, result)

    def _check_is_whole(self, event: protocol.Finished, result: AttemptResult) -> None:
        """Under `on_stop: succeed`, it is held to all that a unit which succeeds is held to."""
        result.message = result.message or failure(self.attempts.task.spec.work.results, event.results)
        has_exited = event.exit_code is not None
        result.is_whole = has_exited and not event.lacks_outputs and not result.message

    def _warn_if_unwatched(self, attempt: OpenAttempt, result: AttemptResult) -> None:
        run = self.change.run(self.lease.run_id)
        if warning := live_values.why_unwatched(run, self.attempts.task, self.lease.id, attempt.index):
            result.warnings = [*(result.warnings or ()), warning]

    @cached_property
    def _old_worker_warning(self) -> str:
        if self.lease.host.capabilities.restores_working_trees:
            return ""
        return working_trees.old_worker_warning(self.change.run(self.lease.run_id), self.attempts.task)

    def _result(self, event: protocol.Finished) -> AttemptResult:
        result = AttemptResult(
            outcome=event.outcome,
            message=event.message,
            exit_code=event.exit_code,
            started_at=self._moment(event.started_at),
            ended_at=self._moment(max(event.started_at, event.ended_at)),
            peak_memory=event.peak_memory,
            cpu_seconds=event.cpu_seconds,
            log_size=event.log_size,
            folder=event.folder,
            outputs=event.outputs,
            warnings=event.warnings,
            platform=self.lease.platform_id,
        )
        if problem := next(tree_problems(event.outputs), None):
            result.outcome = FAILED
            result.message = f"its outputs were refused: {problem}"
            result.outputs = None
        elif event.outputs:
            result.summary, warnings = self.summaries[event.lease, event.index]
            result.warnings = [*event.warnings, *warnings]
        rules = self.attempts.task.spec.work.results
        if rules and (event.results or result.outcome == SUCCEEDED):
            result.summary, warnings = taken_results.join(result.summary, rules, event.results)
            result.warnings = [*(result.warnings or []), *warnings]
        return result

    def _forget_obeyed_drops(self, events: list[protocol.Event]) -> None:
        """The order to drop a unit is repeated until a report shows that the host is done with that unit."""
        done = set()
        for event in events:
            if isinstance(event, protocol.Finished | protocol.Released | protocol.Reused):
                done.update(_indexes(event))
        self.lease.drop = [index for index in self.lease.drop if index not in done]


def _indexes(event: protocol.Event) -> list[int]:
    if isinstance(event, protocol.Released):
        return event.indexes
    if isinstance(
        event,
        protocol.Started | protocol.Checkpointed | protocol.Plotted | protocol.Finished | protocol.Reused,
    ):
        return [event.index]
    return []
