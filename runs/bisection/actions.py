"""What people do with a bisection: ask for it, cancel it, and use its answer."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

from runs import actions as run_actions
from runs import submit
from runs.bisection import planning
from runs.bisection.case import Case
from runs.bisection.planning import Question
from runs.bodies import Rerun
from runs.core.bisection import answers
from runs.core.states import ACTIVE, CANCELLED
from runs.errors import Conflict, Forbidden, NotFound
from runs.messaging import notices
from runs.models import Bisection, Identity, Run
from runs.models.fields import storable
from runs.scheduling import run_priority
from runs.transitions import changing


def get(bisection_id: int) -> Bisection:
    found = Bisection.objects.select_related("owner", "agent").filter(id=min(bisection_id, 2**62)).first()
    if not found:
        raise NotFound(f"There is no bisection {bisection_id}.")
    return found


def dry_run(question: Question, by: Identity) -> Bisection:
    """As `start` would make it, but not saved."""
    run_priority.check_request(question.priority, run_priority.standing(by))
    a, b, plan, changes = planning.plan(question, by.responsible)
    return Bisection(
        owner=by.responsible,
        agent=by if by.is_agent else None,
        baseline=a.id,
        other=b.id,
        plan=plan.model_dump(),
        changes=[asdict(change) for change in changes],
        suspects=list(range(len(changes))),
        message=storable(plan.chance),
    )


def start(question: Question, by: Identity, *, key: str = "") -> Bisection:
    """With a `key`, a repeat of the same question gives the same bisection."""
    bisection = dry_run(question, by)
    if key:
        identity = json.dumps([by.id, key, question.model_dump()])
        bisection.idempotency_key = hashlib.sha256(identity.encode()).hexdigest()
    with changing(by) as change:
        if key and (earlier := Bisection.objects.filter(idempotency_key=bisection.idempotency_key).first()):
            return earlier
        for run in (bisection.baseline, bisection.other):
            change.run(run)  # which raises if it was deleted meanwhile
        bisection.save()
        message = f"{by} asked what made run {bisection.other} differ from run {bisection.baseline}"
        change.note("bisection.started", f"{message} ({bisection})", run=bisection.other)
        change.groups.add(notices.RUNS)
        if evidence := bisection.plan["chance"]:
            report = answers.by_chance(evidence, "More replicates would show a smaller shift.")
            end(
                bisection.id,
                report.state,
                report.message,
                causes=list(map(asdict, report.causes)),
                suspects=[],
            )
    return get(bisection.id)


def cancel(bisection_id: int, by: Identity) -> Bisection:
    """Cancelling one that has ended changes nothing."""
    bisection = get(bisection_id)
    if not bisection.can_be_changed_by(by):
        raise Forbidden(
            f"Bisection {bisection.id} belongs to {bisection.owner}. "
            "Only its submitter, their person or an admin may."
        )
    end(bisection.id, CANCELLED, f"Cancelled by {by}. {bisection.message}".strip(), by=by)
    return get(bisection_id)


def end(bisection_id: int, state: str, message: str, by: Identity | None = None, **found: Any) -> None:
    """Stops its trials too. `found` are fields of the bisection."""
    message = storable(message)
    with changing(by) as change:
        active = Bisection.objects.filter(id=bisection_id, state__in=ACTIVE)
        if not active.update(state=state, message=message, ended_at=change.now, **found):
            return
        bisection = Bisection.objects.defer("changes").get(id=bisection_id)
        for run in Run.objects.filter(bisection=bisection_id, state__in=ACTIVE).values_list("id", flat=True):
            run_actions.cancel(run, by or bisection.submitter)
        change.note(f"bisection.{state}", f"Bisection {bisection_id}: {message}", run=bisection.other)
        change.groups.add(notices.RUNS)


def patch(bisection: Bisection) -> bytes:
    """Of all its causes. `git apply -R` takes them out of the second run's tree."""
    if not any(cause["patch"] for cause in bisection.causes):
        raise Conflict(f"Bisection {bisection.id} has blamed no change to a file, so it has no patch.")
    names = [(cause["kind"], cause["name"]) for cause in bisection.causes if cause["patch"]]
    in_workflow = [name for name in names if name[0] != "code"]
    if len(set(names)) == len(names) and len(in_workflow) < 2:
        text = "".join(cause["patch"] for cause in bisection.causes)
    else:  # several lie in one file, and each one's patch has the others among its context
        text = Case(bisection).mixer.patch(_blamed(bisection))
    return text.encode(errors="surrogateescape")


def run_without_cause(bisection_id: int, by: Identity, *, key: str = "") -> Run:
    """The whole of the second run, with the causes taken out, as an ordinary run of the caller's."""
    bisection = get(bisection_id)
    if not (blamed := _blamed(bisection)):
        raise Conflict(f"Bisection {bisection.id} has blamed no change, so there is none to leave out.")
    case = Case(bisection)
    if any(case.changes[position].what == "task" for position in blamed):
        raise Conflict("The cause lies in a task's outputs, which a new run would compute again.")
    kept = bisection.cure
    if kept is None:
        kept = [position for position in range(len(case.changes)) if position not in blamed]
    submission = case.submission(kept, by)
    submission.group = submit.resubmission(case.b.id, Rerun(), by).group
    if not any(change.what == "seed" for change in case.changes):
        submission.seed = case.b.seed_override
    return submit.submit(submission, by, key=key, rerun_of=case.b.id)


def _blamed(bisection: Bisection) -> set[int]:
    return {position for cause in bisection.causes for position in cause["changes"]}
