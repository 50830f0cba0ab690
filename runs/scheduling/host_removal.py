"""Removing a host, and ending the work that only it could run."""

from runs.core.placement import explain
from runs.core.states import ACTIVE
from runs.core.wording import counted, listed
from runs.hosts import lifecycle
from runs.models import Host, Identity, Run
from runs.scheduling.situation import Situation
from runs.transitions import changing, consequences


def remove(host: Host, by: Identity) -> str:
    """Gives a sentence on the runs that are left without a host, if there are any."""
    lifecycle.require_admin(by)
    before = Situation()
    lifecycle.remove(host.id, by)
    after = Situation()
    if not after.hosts:
        # As at submission, work may wait for a fleet's first host.
        return _note_waiting(host, by)
    failed = set()
    for task_id, demand in after.demands.items():
        if explain.impossible(demand, before.hosts):
            continue
        if not (refusal := explain.impossible(demand, after.hosts)):
            continue
        with changing(by) as change:
            task = change.task(task_id)
            # The scheduler refuses an uneven task's units one by one.
            if task.state in ACTIVE and not task.halted and not task.uneven:
                consequences.fail_unstarted(change, task, f"{host} was removed, and {refusal}")
                failed.add(task.run_id)
    if not failed:
        return ""
    return f"No other host fits a task of {_runs(sorted(failed))}, which failed. Retry once one does."


def _note_waiting(host: Host, by: Identity) -> str:
    with changing(by) as change:
        waiting = sorted(Run.objects.filter(state__in=ACTIVE).values_list("id", flat=True))
        for run in waiting:
            change.note(
                "run.stranded", f"{host} was the last host, so run {run} waits for a new one", run=run
            )
    return f"No host is left, so {counted(len(waiting), 'run')} will wait until one joins." if waiting else ""


def _runs(ids: list[int]) -> str:
    return f"{'run' if len(ids) == 1 else 'runs'} {listed(map(str, ids))}"
