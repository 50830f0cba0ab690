"""Ending one unit early, for its task's `stop_when` or because a person asks."""

from django.db.models import Q

from runs.core.decisions import Stop
from runs.core.states import STOPPED
from runs.messaging import notices
from runs.models import Task, Unit
from runs.models.fields import storable
from runs.transitions import leases
from runs.transitions.change import Change


def stop_unit(change: Change, task: Task, unit: Unit, stop: Stop) -> None:
    """A unit that a host holds ends when that host reports. If it has finished by then, its result counts."""
    if not unit.is_active or unit.stop:
        return
    Unit.objects.filter(id=unit.id).update(stop=stop.outcome, stop_reason=storable(stop.reason))
    if unit.lease_id:
        leases.drop(unit.lease_id, unit.index)
    else:
        change.move_units(task, unit.state, STOPPED, Q(id=unit.id))
        change.unit_ended(task, unit.index, STOPPED)
        change.review.add(task.run_id)
    change.groups.add(notices.run_group(task.run_id))
    change.wake = True
