"""Judges each round whose tasks have succeeded, and submits the next. The scheduler calls this.

All that it goes by is in the database, so after a restart it simply goes on.
"""

import logging
from collections.abc import Mapping

from django.db import Error as DatabaseError

from runs import submit
from runs.bodies import Rerun
from runs.core import decisions, expressions
from runs.core.problems import Invalid
from runs.core.spec import Repeat
from runs.core.states import ACTIVE
from runs.core.wording import counted
from runs.errors import Forbidden, Refusal
from runs.models import Run, Task, prepared
from runs.models.fields import storable
from runs.scheduling import run_priority
from runs.transitions import changing
from runs.transitions.rounds import conclude

logger = logging.getLogger(__name__)

# The first condition is that of the partial index.
_due = prepared.Fetch(
    Run, lambda runs: runs.filter(round_state__gt="", round_state=Run.DUE, ended_at=None).order_by()
)


def advance_due() -> None:
    for run in _due():
        try:
            _advance(run)
        except DatabaseError:  # no fault of this loop's, which goes on with the next pass
            raise
        except expressions.ExpressionError as error:
            _end(run, Run.STUCK, f"`until` can't be judged after round {run.round}: {error}")
        except (Invalid, Refusal) as error:
            _end(run, Run.STUCK, f"The round after this one can't be submitted: {error}")
        except Exception:
            logger.exception("The loop of run %s failed", run.id)
            _end(run, Run.STUCK, "The loop met an error in simweb itself. The server's log has it.")


def _advance(run: Run) -> None:
    assert run.round is not None
    repeat = Repeat.model_validate(run.repeat)
    rounds = counted(run.round + 1, "round")
    is_last = run.round + 1 >= repeat.max
    if not repeat.until:
        if is_last:
            _end(run, Run.LAST, f"The loop has run its {rounds}")
        else:
            _go_on(run, "The loop goes on")
        return
    until = expressions.parse(repeat.until)
    values = _values(run, until)
    holds = until.holds(values)
    account = until.account(values)
    if holds:
        _end(run, Run.LAST, f"{until.text} holds after {rounds}: {account}")
    elif is_last:
        _end(
            run, Run.STUCK, f"{until.text} doesn't hold after {rounds}, the most that `max` allows: {account}"
        )
    else:
        _go_on(run, f"{account}, so the loop goes on")


def _values(run: Run, until: expressions.Expression) -> dict[str, object]:
    values: dict[str, object] = {}
    for task in run.tasks.filter(name__in=until.tasks):
        values |= expressions.result_values(task.summary, task.name)
    return values | until.with_parts(run.params)


def _is_due(run: Run) -> bool:
    """Asked again under the lock, as it may have been cancelled, or judged by a deposed scheduler."""
    return run.round_state == Run.DUE and run.state in ACTIVE


def _end(judged: Run, round_state: str, message: str) -> None:
    with changing() as change:
        run = change.run(judged.id)
        if _is_due(run):
            conclude(change, run, round_state, storable(message))


def _go_on(judged: Run, reason: str) -> None:
    checked = _next_round(judged)
    with changing() as change:
        run = change.run(judged.id)
        if not _is_due(run):
            return
        following = checked.run
        following.group = run.group
        following.requested_priority = run.requested_priority
        following.moved_priority = run.moved_priority
        following.priority = run_priority.priority_of(following)
        submit.create(change, checked)
        conclude(change, run, Run.FOLLOWED, storable(f"{reason} with run {following.id}"))


def _refuse_fresh_start(run: Run) -> None:
    """A program would take an empty input for round 0's, and the loop would lose all its rounds so far."""
    tasks = {task.name: task for task in run.tasks.all()}
    stopped = _stopped_short(tasks)
    for task in tasks.values():
        for given in task.spec.previous.values():
            if given.task in stopped:
                cause = stopped[given.task]
                raise Invalid(
                    f"previous.{given.task} would be empty, as {cause} was stopped before it finished"
                )


def _stopped_short(tasks: Mapping[str, Task]) -> dict[str, str]:
    """For each task that a stop has left with no result, the task that was stopped."""
    found: dict[str, str] = {}
    for name, task in tasks.items():
        if task.succeeded:
            continue
        if task.stopped:
            found[name] = name
        for needed in sorted(decisions.needs_results_of(task.spec) & found.keys()):
            found.setdefault(name, found[needed])
    return found


def _next_round(run: Run) -> submit.CheckedSubmission:
    _refuse_fresh_start(run)
    by = run.submitter
    if not (by.is_active and by.responsible.is_active):
        raise Forbidden(f"{by} may no longer submit runs.")
    project = run.project.name if run.project else None
    # `once`, as it starts no loop of its own.
    submission = submit.resubmission(run.id, Rerun(project=project, cache=run.use_cache, once=True), by)
    submission.previous_round = run.id
    checked = submit.check(submission, by)
    submit.refuse_impossible(checked)
    checked.run.loop = run.loop
    return checked
