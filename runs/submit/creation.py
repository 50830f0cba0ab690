"""Saves a checked submission's run and tasks."""

from runs.core.placement import estimates
from runs.core.reuse import plans
from runs.core.spec import TaskSpec
from runs.messaging import notices
from runs.models import Basis, History, Task, prepared
from runs.results import sort_index
from runs.reuse import lineage, rounds
from runs.submit.checking import CheckedSubmission
from runs.transitions.change import Change


def create(change: Change, checked: CheckedSubmission) -> None:
    """Call `refuse_impossible` first."""
    run = change.track(prepared.create(checked.run))
    if checked.starts_loop:
        rounds.start_loop(run)
    specs = checked.workflow.tasks
    followed = {plans.followed(spec) for spec in specs}
    read_by_others = {given.task for spec in specs for given in spec.inputs.values()}
    kinds = [estimates.task_kind(checked.workflow.name, spec) for spec in specs]
    known = {history.kind for history in prepared.get_each(History, kinds)}
    prepared.insert(History, ("kind",), [(kind,) for kind in set(kinds) - known])
    for spec, kind in zip(specs, kinds, strict=True):
        # Outputs that stay on their host must all be on one, for a later task to read them there.
        read_on_host = spec.work.keep == "host" and spec.id in read_by_others
        plan = checked.plans.get(spec.id)
        task = Task(
            run_id=run.id,
            name=spec.id,
            spec_json=spec.model_dump_json(exclude_defaults=True),
            history_id=kind,
            depends_on=spec.depends_on,
            has_when=bool(spec.when),
            each=plans.followed(spec),
            followed=spec.id in followed,
            # The scheduler fails an uneven task's unit that no host suits. Another would wait for ever.
            uneven=bool(spec.unit_resources) or spec.id in checked.hostless,
            bind=spec.split == "single-host" or read_on_host,
            bound_host_id=checked.demands[spec.id].bound_host,
            paths=_paths(spec) or None,
            plan_json=plan.model_dump_json(exclude_defaults=True) if plan else "",
        )
        change.track(prepared.create(task))
        change.totals[task.id] = checked.sizes[spec.id].units
    lineage.record(run, _bases(checked))
    sort_index.index_params(run)
    change.note("run.submitted", f"{run.submitter} submitted run {run.id} ({run.name})", run=run.id)
    change.review.add(run.id)
    change.groups.add(notices.RUNS)


def _bases(checked: CheckedSubmission) -> dict[str, set[int]]:
    """The earlier runs that it names, by `Basis.kind`."""
    stood_for = {spec.from_run.run for spec in checked.workflow.tasks if spec.from_run}
    before = {checked.run.previous_round} if checked.run.previous_round else set()
    if checked.reused:
        return {Basis.FROM_RUN: stood_for, Basis.ROUND: before, Basis.REUSE: {checked.reused}}
    taken = {earlier for plan in checked.plans.values() for earlier in plan.runs}
    if checked.is_part:
        return {Basis.PART: taken | before}
    return {Basis.FROM_RUN: stood_for, Basis.ROUND: before}


def _paths(spec: TaskSpec) -> list[str]:
    return sorted({*spec.requires.paths, *spec.work.data.values()})
