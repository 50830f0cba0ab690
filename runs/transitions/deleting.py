"""A run's deletion. A large run is hidden at once, and its rows go a part at a time."""

import shutil

from django.db.models import QuerySet

from runs.models import Attempt, Basis, Delivery, Lease, Readings, Run, RunValue, Unit, prepared
from runs.store import logs
from runs.transitions import errands
from runs.transitions.change import Change

UNITS_AT_ONCE = 4000
LEASES_AT_ONCE = 500


def delete(change: Change, run: Run) -> None:
    tasks = list(run.tasks.all())
    if sum(sum(task.counts.values()) for task in tasks) > UNITS_AT_ONCE:
        _hide(run)
        errands.ask(change, change.task(tasks[0].id), errands.DELETION)
        return
    _remove(Attempt.objects.filter(lease__in=Lease.objects.filter(run=run)))
    _remove(Readings.objects.filter(lease__in=Lease.objects.filter(run=run)))
    _remove(Unit.objects.filter(task__in=run.tasks.all()))
    _remove(Lease.objects.filter(run=run))
    remove_run(run.id)
    change.afterwards.append(lambda: remove_logs(run.id))


def _hide(run: Run) -> None:
    """From now on `Run.objects` lacks it, it holds no name or key, and no host can bring its work back."""
    Run.objects.filter(id=run.id).update(state=Run.DELETED, alias="", idempotency_key="", loop=None)
    for model in (RunValue, Basis, Delivery):
        _remove(model._default_manager.filter(run=run.id))
    lost = Lease.objects.filter(state__in=(Lease.OPEN, Lease.LOST)).values_list("id", "run")
    own = [lease_id for lease_id, run_id in lost if run_id == run.id]  # SQL might go through all its leases
    Lease.objects.filter(id__in=own).update(state=Lease.CLOSED, order="")


def remove_some(run_id: int) -> bool:
    """Call this in a change, for a hidden run. False once only its tasks are left."""
    units = Unit.objects.filter(task__run=run_id).order_by().values_list("id", flat=True)
    if unit_ids := list(units[:UNITS_AT_ONCE]):
        prepared.delete(Attempt, "unit", unit_ids)
        prepared.delete(Unit, "id", unit_ids)
        return True
    lease_ids = list(Lease.objects.filter(run=run_id).values_list("id", flat=True)[:LEASES_AT_ONCE])
    readings = Readings.objects.filter(lease__in=lease_ids).values_list("id", flat=True)
    if reading_ids := list(readings[:UNITS_AT_ONCE]):
        prepared.delete(Readings, "id", reading_ids)
    else:
        _remove(Lease.objects.filter(id__in=lease_ids))
    return bool(lease_ids)


def remove_run(run_id: int) -> None:
    Run.with_deleted.filter(id=run_id).delete()


def remove_logs(run_id: int) -> None:
    shutil.rmtree(logs.run_folder(run_id), ignore_errors=True)


def _remove(rows: QuerySet) -> None:
    """In SQL, as the ORM would load every row to look for cascades."""
    rows._raw_delete(rows.db)
