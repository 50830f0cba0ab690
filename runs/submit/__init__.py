"""`check` reads a submission, `refuse_impossible` tries it on the hosts, `create` saves its run."""

import hashlib
import json

from runs.bodies import Rerun, Source, Submission
from runs.core.reuse.plans import Part
from runs.errors import Conflict, NotFound
from runs.models import Identity, Run, prepared
from runs.reuse import rounds
from runs.submit.checking import CheckedSubmission, check, is_member
from runs.submit.creation import create
from runs.submit.feasibility import note_whose_secrets, refuse_impossible
from runs.transitions import changing

__all__ = ["CheckedSubmission", "check", "create", "refuse_impossible", "rerun", "resubmission", "submit"]

_by_key = prepared.Fetch(
    Run, lambda runs, key: runs.filter(idempotency_key=key, idempotency_key__gt="").order_by(), str
)


def submit(
    submission: Submission,
    by: Identity,
    *,
    key: str = "",
    rerun_of: int | None = None,
    part: Part | None = None,
) -> Run:
    """With a `key`, a repeat of the same submission gives the same run.

    With a `part`, the run takes units from earlier runs, or runs only some tasks or points.
    """
    digest = ""
    if key:
        key = _digest([by.id, key])  # so that two submitters may choose the same key
        digest = _digest([submission.model_dump(), rerun_of])
        if earlier := _repeated(key, digest):
            return earlier
    checked = check(submission, by, part)
    run = checked.run
    run.rerun_of = rerun_of
    refuse_impossible(checked)
    note_whose_secrets(checked)
    run.idempotency_key = key
    run.request_digest = digest
    with changing(by) as change:
        # Again under the lock, as a repeat may have overtaken this request while it was being checked.
        if key and (earlier := _repeated(key, digest)):
            return earlier
        create(change, checked)
    return run


def rerun(run_id: int, changes: Rerun, by: Identity, *, key: str = "") -> Run:
    return submit(resubmission(run_id, changes, by), by, key=key, rerun_of=run_id)


def resubmission(run_id: int, changes: Rerun, by: Identity) -> Submission:
    """The run's own submission, with changes. Anyone may rerun a run, as a run of their own."""
    if not (run := Run.objects.filter(id=run_id).first()):
        raise NotFound(f"There is no run {run_id}.")
    project = changes.project
    if project is None and run.project and is_member(by, run.project):
        project = run.project.name
    reserve = None
    if run.reserve and not run.reserve.removed and not changes.workflow:  # a new workflow names its own
        reserve = run.reserve.name
    reuse = changes.reuse
    if reuse is None and changes.from_task:
        reuse = run.id
    group = changes.group
    if group is None and not (run.loop and run.group == rounds.own_group(run)):
        group = run.group
    return Submission(
        workflow=changes.workflow or run.text,
        file=run.file,
        params=run.overrides | (changes.params or {}),
        sources=[Source.model_validate(source) for source in run.sources],
        directory=run.directory,
        group=group,
        project=project,
        priority=changes.priority,
        reserve=reserve,
        cache=changes.cache,
        seed=run.seed_override if changes.seed is None else changes.seed,
        reuse=reuse,
        from_task=changes.from_task,
        once=changes.once,
        previous_round=run.previous_round,
        aliases=_aliases_as_they_were(run, changes),
    )


def _aliases_as_they_were(run: Run, changes: Rerun) -> dict[str, int]:
    """A rerun stands on the same runs, though their names have moved, unless it is given a name anew."""
    if changes.workflow:
        return {}
    stood_for = filter(None, (task.spec.from_run for task in run.tasks.all()))
    given = set((changes.params or {}).values())
    return {place.named: place.run for place in stood_for if place.named not in given}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _repeated(key: str, digest: str) -> Run | None:
    earlier: Run | None = next(iter(_by_key(key)), None)
    if earlier and earlier.request_digest != digest:
        raise Conflict(f"This Idempotency-Key made run {earlier.id}, from a different request.")
    return earlier
