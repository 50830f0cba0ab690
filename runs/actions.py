"""What people do to a run once it is submitted."""

from runs.bodies import Changes
from runs.core.decisions import Stop
from runs.core.states import ACTIVE, CANCELLED
from runs.core.wording import listed
from runs.errors import Conflict, Forbidden
from runs.messaging import notices
from runs.models import Identity, Run
from runs.reuse import lineage, rounds
from runs.scheduling import run_priority
from runs.secrets import giving
from runs.transitions import changing, consequences, deleting, reopening, stopping
from runs.transitions.change import Change


def _own(change: Change, run_id: int, by: Identity) -> Run:
    run = change.run(run_id)
    if not run.can_be_changed_by(by):
        raise Forbidden(
            f"Run {run.id} belongs to {run.owner}. Only its submitter, their person or an admin may."
        )
    return run


def _own_latest(change: Change, run_id: int, by: Identity) -> Run:
    """Any round stands for its loop, since whoever submitted that knows only the first."""
    named = _own(change, run_id, by)
    return change.run(rounds.latest(named).id)


def _refuse_during_search(run: Run) -> None:
    if Run.objects.filter(lineage.in_a_search(), id=run.id).exists():
        raise Conflict(f"A bisection is going by run {run.id} as it is. Wait for that, or cancel it.")


def cancel(run_id: int, by: Identity) -> Run:
    """Cancelling a run that has ended, or twice, changes nothing."""
    with changing(by) as change:
        run = _own_latest(change, run_id, by)
        if run.is_active and not run.cancel_requested:
            run.cancel_requested = True
            run.message = f"Cancelled by {by}"
            change.note("run.cancel_requested", f"{by} cancelled run {run.id}", run=run.id)
            for task in change.tasks_of(run):
                if task.state in ACTIVE:
                    consequences.halt(change, task, f"cancelled by {by}")
            change.review.add(run.id)
    return run


def cancel_unit(run_id: int, task_id: int, index: int, by: Identity) -> None:
    """The others go on, and the task doesn't fail. Cancelling a unit that has ended changes nothing."""
    with changing(by) as change:
        run = _own(change, run_id, by)
        task = change.task(task_id)
        unit = task.units.get(index=index)
        if not unit.is_active or unit.stop:
            return
        if task.spec.work.phase:
            raise Conflict(
                f"{task.name} is part of a task that needs all of its units. Cancel the run instead."
            )
        message = f"{by} cancelled unit {index} of {task.name}"
        change.note("unit.cancel_requested", message, run=run.id, task=task.name)
        stopping.stop_unit(change, task, unit, Stop(CANCELLED, f"cancelled by {by}"))


def retry(run_id: int, by: Identity) -> Run:
    with changing(by) as change:
        run = _own_latest(change, run_id, by)
        _refuse_during_search(run)
        reopened = reopening.retry(change, run)
        if run.loop:  # its later rounds will run every task
            reopened = change.tasks_of(run)
        giving.require_for_retry(run, (task.spec for task in reopened), by)  # a refusal undoes it
        run.priority = run_priority.priority_of(run)
    return run


def edit(run_id: int, changes: Changes, by: Identity) -> Run:
    """All of the changes are made, or none."""
    fields = changes.model_dump(exclude_unset=True, exclude={"priority"})
    if "group" in fields:
        fields["group"] = changes.group or ""
    if "alias" in fields:
        fields["alias"] = changes.alias or ""
    if "tags" in fields:
        stripped = (tag.strip() for tag in changes.tags)
        fields["tags"] = list(dict.fromkeys(tag for tag in stripped if tag))
    with changing(by) as change:
        # This nests a change of its own, so it comes before the run is loaded here.
        if "priority" in changes.model_fields_set:
            run_priority.set_priority(run_id, changes.priority, by)
        run = _own(change, run_id, by)
        changed = [name for name, value in fields.items() if getattr(run, name) != value]
        if "alias" in changed and changes.alias:
            _release_alias(change, changes.alias, run, by)
        for name in changed:
            setattr(run, name, fields[name])
        if changed:
            change.note("run.annotated", f"{by} changed run {run.id}: {', '.join(changed)}", run=run.id)
    return run


def _release_alias(change: Change, alias: str, taker: Run, by: Identity) -> None:
    """A name moves from one run to another, if whoever moves it may change both."""
    holder = Run.objects.filter(alias__gt="", alias=alias).first()
    if not holder:
        return
    if not holder.can_be_changed_by(by):
        raise Forbidden(
            f"@{alias} names run {holder.id}, which belongs to {holder.owner}. "
            "Choose another name, or ask them or an admin to move it."
        )
    # At once, and not with the change's other writes, since no two runs may share a name even for a moment.
    Run.objects.filter(id=holder.id).update(alias="")
    change.note("run.annotated", f"{by} moved @{alias} from run {holder.id} to run {taker.id}", run=holder.id)
    change.groups.add(notices.run_group(holder.id))


def delete(run_id: int, by: Identity) -> None:
    """Its snapshot and outputs stay on the disk until a cleanup finds that nothing else refers to them."""
    with changing(by) as change:
        run = _own(change, run_id, by)
        if run.is_active:
            raise Conflict(f"Run {run.id} is still {run.state}. Cancel it first.")
        _refuse_during_search(run)
        if later := lineage.standing_on(run.id):
            which = f"run{'s' if len(later) > 1 else ''} {listed(map(str, later))}"
            raise Conflict(f"Run {run.id} can't be deleted while its units are in use by {which}.")
        deleting.delete(change, run)
        change.note("run.deleted", f"{by} deleted run {run.id} ({run.name})", run=run.id)
        change.groups |= {notices.RUNS, notices.run_group(run.id)}
