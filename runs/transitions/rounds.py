"""A round of a loop doesn't end with its tasks, but in the change that judges it and makes the next.

So a loop that isn't over always has an active run, which can be waited for or cancelled, and a crash
can neither lose the next round nor make it twice.
"""

from runs.core.states import FAILED, SUCCEEDED
from runs.models import Run
from runs.transitions.change import Change


def state_once_tasks_succeeded(change: Change, run: Run) -> str:
    if run.round_state in (Run.FOLLOWED, Run.LAST):
        return SUCCEEDED
    if run.round_state == Run.STUCK:
        return FAILED
    run.round_state = Run.DUE
    change.wake = True
    return run.state


def conclude(change: Change, run: Run, round_state: str, message: str) -> None:
    run.round_state = round_state
    run.message = message
    change.review.add(run.id)
