"""Each run's priority, kept current as admins change what it follows from."""

from runs.core.placement import priorities
from runs.core.states import ACTIVE
from runs.errors import Conflict, Forbidden
from runs.messaging import notices
from runs.models import Fleet, Identity, Project, Run, prepared
from runs.transitions import changing


def standing(
    submitter: Identity, project: Project | None = None, fleet: Fleet | None = None
) -> priorities.Standing:
    fleet = fleet or prepared.get(Fleet, 1) or Fleet()
    if submitter.responsible.id == fleet.owner_id:
        role = fleet.owner_priority
    else:
        role = fleet.agent_priority if submitter.is_agent else fleet.person_priority
    person = submitter.person.priority if submitter.person else None
    return priorities.Standing(role, submitter.priority, person, project.priority if project else None)


def priority_of(run: Run, fleet: Fleet | None = None) -> int:
    basis = standing(run.submitter, run.project, fleet)
    moved = run.moved_priority
    if moved is not None and run.lowered_priority is not None:
        moved = min(moved, run.lowered_priority)
    return priorities.effective(basis, requested=run.requested_priority, moved=moved)


def set_by(run: Run, who: Identity) -> int | None:
    """The figure that `set_priority` would replace for them, if there is one."""
    if run.moved_priority is None:
        return None if who.is_admin else run.requested_priority
    return run.priority if who.is_admin else run.lowered_priority


def refresh() -> None:
    """Call this after any change to the fleet's figures, an identity or a project."""
    with changing() as change:
        fleet = Fleet.get()
        for run in Run.objects.filter(state__in=ACTIVE).select_related("owner", "agent__person", "project"):
            if (priority := priority_of(run, fleet)) != run.priority:
                change.track(run).priority = priority
        change.groups.add(notices.RUNS)
        change.wake = True


def set_priority(run_id: int, priority: int | None, by: Identity) -> Run:
    """An admin moves a run anywhere; its submitter can only lower it. None undoes that."""
    with changing(by) as change:
        run = change.run(run_id)
        if not run.can_be_changed_by(by):
            raise Forbidden(f"Run {run.id} belongs to {run.owner}.")
        if not run.is_active:
            raise Conflict(f"Run {run.id} has ended, so its priority no longer matters.")
        if by.is_admin:
            run.moved_priority = priority
            run.lowered_priority = None
        else:
            if run.moved_priority is None or priority is None or priority > run.moved_priority:
                check_request(priority, standing(run.submitter, run.project))
            run.requested_priority = priority
            if run.moved_priority is not None:
                run.lowered_priority = priority
        before, run.priority = run.priority, priority_of(run)
        change.note(
            "run.moved", f"The priority of run {run.id} went from {before} to {run.priority}", run=run.id
        )
        change.wake = True
        return run


def check_request(priority: int | None, basis: priorities.Standing) -> None:
    if priority is not None and priority > (highest := priorities.entitled(basis)):
        raise Forbidden(f"A submitter can lower a priority but not raise it: the highest here is {highest}.")
