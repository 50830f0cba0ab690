"""Why units failed, in words, with alike failures grouped."""

import re
import signal
from dataclasses import dataclass
from typing import NamedTuple

from runs.core import terminal
from runs.core.states import CANCELLED, FAILED, LOST, OUT_OF_MEMORY, PREEMPTED, STOPPED, TIMED_OUT
from runs.models import Attempt, Run, Task
from runs.store.logs import Log

EXAMINED = 1000  # failed units of a run whose logs are read; groups count only these
TAIL_BYTES = 4000
COMPARED_LINES = 3

_PLAIN = {
    TIMED_OUT: "it reached its time limit",
    OUT_OF_MEMORY: "it ran out of memory",
    PREEMPTED: "it was stopped to make room for other work",
    LOST: "its host was lost",
    CANCELLED: "it was cancelled",
    STOPPED: "it was stopped",
}
# What differs between units that fail for one reason: their folders, addresses and figures.
_FIGURE = re.compile(r"(?<!\w)/\S*/|\b(?:0x)?[0-9a-f]{8,}\b|[-+]?\d[\d.e+-]*(?: [kMGT]B)?")
_COMPLAINT = re.compile(r"error|fatal|fail|exception|abort|panic|fault\b|cannot|can't|no such", re.IGNORECASE)
_SIGNALS = {128 + number.value: number.name for number in signal.Signals}


def cause(outcome: str, exit_code: int | None, message: str) -> str:
    if message:
        return message
    if outcome in _PLAIN:
        return _PLAIN[outcome]
    if exit_code is None:
        return outcome
    if exit_code in _SIGNALS:
        return f"exit code {exit_code} ({_SIGNALS[exit_code]})"
    return f"exit code {exit_code}"


class FailedUnit(NamedTuple):
    index: int  # type: ignore[assignment]
    cause: str


def first_failure(task: Task) -> FailedUnit:
    unit = task.units.filter(state=FAILED, lease=None)[0]
    attempt = unit.attempts.counting().first()
    if not attempt:
        return FailedUnit(unit.index, "it could not start")
    return FailedUnit(unit.index, cause(attempt.outcome, attempt.exit_code, attempt.message))


@dataclass
class Failure:
    """The first of `count` units of a task that failed alike."""

    task: Task
    attempt: Attempt
    params: dict[str, str]
    cause: str
    log_tail: str
    count: int = 1


def _last_words(tail: str) -> frozenset[str]:
    """A last line is often only a farewell, so those before it count too, and any that tell of an error."""
    lines = (_FIGURE.sub("#", terminal.shown(line)) for line in reversed(tail.split("\n")))
    distinct = list(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))
    return frozenset([*distinct[:COMPARED_LINES], *filter(_COMPLAINT.search, distinct)])


def grouped(run: Run, tasks: list[Task]) -> list[Failure]:
    """Alike is the same cause and the same last words in the log, but for figures. Largest group first."""
    failed = {task.id: task for task in tasks if task.failed}
    if not failed:
        return []
    attempts = Attempt.objects.counting().filter(unit__task__in=failed, unit__state=FAILED)
    groups: dict[tuple[int, int | None, str, frozenset[str]], Failure] = {}
    for attempt in attempts.select_related("unit", "lease__host").order_by("index", "id")[:EXAMINED]:
        tail = Log.of(attempt, run.id).tail(TAIL_BYTES)
        why = cause(attempt.outcome, attempt.exit_code, attempt.message)
        unit = attempt.unit
        key = (unit.task_id, attempt.exit_code, _FIGURE.sub("#", why), _last_words(tail))
        if key in groups:
            groups[key].count += 1
        else:
            task = failed[unit.task_id]
            groups[key] = Failure(
                task, attempt, task.params_in(run) | task.spec.varying(unit.point), why, tail
            )
    return sorted(groups.values(), key=lambda failure: (failure.task.id, -failure.count))
