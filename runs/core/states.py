"""The states of runs, tasks and units, the legal moves between them, and the rules that choose one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from runs.core.spec import TaskSpec

WAITING, QUEUED, RUNNING = "waiting", "queued", "running"
SUCCEEDED, FAILED, CANCELLED, SKIPPED = "succeeded", "failed", "cancelled", "skipped"
STOPPED = "stopped"  # of a unit alone: by `stop_when`, or by a person
TIMED_OUT, OUT_OF_MEMORY, PREEMPTED, LOST = "timed_out", "out_of_memory", "preempted", "lost"

ACTIVE = (WAITING, QUEUED, RUNNING)
_TASK_ENDS = (SUCCEEDED, FAILED, CANCELLED, SKIPPED)
FINAL = (*_TASK_ENDS, STOPPED)
STATES = ACTIVE + FINAL
RUN_STATES = (QUEUED, RUNNING, SUCCEEDED, FAILED, CANCELLED)
OUTCOMES = (SUCCEEDED, FAILED, TIMED_OUT, OUT_OF_MEMORY, PREEMPTED, LOST, CANCELLED, STOPPED)

MEMORY_RETRY_FACTOR = 1.5
# A unit that its host reports lost so often may be the cause of that itself. A silent host doesn't count.
MOST_LOSSES = 10

# Moves out of a final state are retries. A unit that succeeded never moves again.
# A short unit's start and end arrive together, so it can end straight from `queued`.
MOVES: Mapping[str, Mapping[str, Collection[str]]] = {
    "unit": {
        WAITING: {QUEUED, CANCELLED, SKIPPED, STOPPED},
        QUEUED: {RUNNING, SUCCEEDED, FAILED, CANCELLED, STOPPED},
        RUNNING: {QUEUED, SUCCEEDED, FAILED, CANCELLED, STOPPED},
        SUCCEEDED: set(),
        FAILED: {WAITING, QUEUED},
        CANCELLED: {WAITING},
        SKIPPED: {WAITING},
        STOPPED: {WAITING},
    },
    "task": {
        WAITING: {QUEUED, RUNNING, *_TASK_ENDS},
        QUEUED: {WAITING, RUNNING, *_TASK_ENDS},
        RUNNING: set(_TASK_ENDS),
        **{state: {WAITING, RUNNING} for state in _TASK_ENDS},
    },
    "run": {
        QUEUED: {RUNNING, SUCCEEDED, FAILED, CANCELLED},
        RUNNING: {SUCCEEDED, FAILED, CANCELLED},
        **{state: {QUEUED, RUNNING} for state in (SUCCEEDED, FAILED, CANCELLED)},
    },
}


class IllegalMove(Exception):
    """A bug: the transaction that tried it is rolled back."""


def check_move(kind: str, old: str, new: str) -> None:
    if old != new and new not in MOVES[kind][old]:
        raise IllegalMove(f"a {kind} can't go from {old} to {new}")


@dataclass(frozen=True)
class Setbacks:
    """What a unit has used up of its allowances."""

    failures: int = 0
    timeouts: int = 0
    memory_kills: int = 0


def after_attempt(spec: TaskSpec, outcome: str, used: Setbacks) -> tuple[str, Setbacks]:
    """The unit's next state, once an attempt has ended with `outcome`."""
    if outcome in (SUCCEEDED, CANCELLED, STOPPED):
        return outcome, used
    if outcome == FAILED:
        again, used = used.failures < spec.retries, replace(used, failures=used.failures + 1)
    elif outcome == TIMED_OUT:
        again, used = used.timeouts < spec.resume_on_timeout, replace(used, timeouts=used.timeouts + 1)
    elif outcome == OUT_OF_MEMORY:
        again = spec.restartable and not used.memory_kills
        used = replace(used, memory_kills=used.memory_kills + 1)
    else:
        again = spec.restartable
    return QUEUED if again else FAILED, used


def tolerated(spec: TaskSpec, total: int) -> int:
    """How many units may fail without failing the task."""
    return max(spec.tolerate, int(total * spec.tolerate_percent / 100 + 1e-9))


def task_state(spec: TaskSpec, counts: Mapping[str, int], *, started: bool, followed: str = SUCCEEDED) -> str:
    """The state of a task whose inputs are there. `followed` is the state of the task named by `each`."""
    if counts[WAITING] or counts[QUEUED] or counts[RUNNING] or followed in ACTIVE:
        return RUNNING if started else QUEUED if counts[QUEUED] else WAITING
    if counts[FAILED] > tolerated(spec, sum(counts.values())):
        return FAILED
    if counts[CANCELLED]:
        return CANCELLED
    return SUCCEEDED if followed == SUCCEEDED else SKIPPED


def run_state(tasks: Collection[str], *, started: bool, cancelled: bool) -> str:
    if any(state in ACTIVE for state in tasks):
        return RUNNING if started else QUEUED
    if cancelled:
        return CANCELLED
    return next((state for state in (FAILED, CANCELLED) if state in tasks), SUCCEEDED)
