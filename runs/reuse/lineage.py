"""Which runs stand on which. A run that another stands on can't be deleted."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q, QuerySet

from runs.core.states import ACTIVE
from runs.errors import NotFound
from runs.models import Attempt, Basis, Bisection, Run, Task, prepared
from runs.results import inputs


def record(run: Run, kinds: Mapping[str, Collection[int]]) -> None:
    """`kinds` has the earlier runs that it names. Call this in the change that creates the run."""
    for kind, earlier_runs in kinds.items():
        for earlier in sorted(earlier_runs):
            if not Run.objects.filter(id=earlier).exists():
                raise NotFound(f"There is no run {earlier}.")
            lasting = kind in (Basis.FROM_RUN, Basis.ROUND)
            Basis.objects.create(run=run, earlier=earlier, kind=kind, lasting=lasting)


def note_makers(run_id: int, makers: Collection[int]) -> None:
    """These runs computed units that the run has taken. If a person chose that, their code must stay."""
    if not makers or not Basis.objects.filter(run=run_id, kind=Basis.REUSE).exists():
        return
    for maker in makers:
        if not Basis.objects.filter(run=run_id, earlier=maker, lasting=True).exists():
            Basis.objects.update_or_create(
                run_id=run_id, earlier=maker, kind=Basis.REUSE, defaults={"lasting": True}
            )


def standing_on(run_id: int) -> list[int]:
    bases = Basis.objects.filter(Q(lasting=True) | Q(run__state__in=ACTIVE), earlier=run_id)
    return sorted(set(bases.values_list("run", flat=True)))


def in_a_search() -> Q:
    """The runs that a bisection under way holds its trials against, and those trials."""
    active = Bisection.objects.filter(state__in=ACTIVE).order_by()
    ends = Q(id__in=active.values("baseline")) | Q(id__in=active.values("other"))
    return ends | Q(bisection__isnull=False, bisection__in=active.values("id"))


@dataclass
class Lineage:
    """Each is a run's id, with `Basis.kind`."""

    built_on: list[dict[str, Any]] = field(default_factory=list)
    used_by: list[dict[str, Any]] = field(default_factory=list)


def _bases(related: Q) -> QuerySet:
    bases = Basis.objects.filter(related).exclude(kind=Basis.PART)
    return bases.order_by("run", "earlier", "kind").values_list("run", "earlier", "kind")


_bases_of_one = prepared.Prepared(lambda run: _bases(Q(run=run) | Q(earlier=run)), int)


def of(run_ids: Collection[int]) -> dict[int, Lineage]:
    """What people chose to build on. A bisection's trials are no part of it."""
    found: dict[int, Lineage] = defaultdict(Lineage)
    if len(run_ids) == 1:  # as in the answer to every submission and wait
        bases = _bases_of_one(*run_ids)
    else:
        bases = list(_bases(Q(run__in=run_ids) | Q(earlier__in=run_ids)))
    for run, earlier, kind in bases:
        found[run].built_on.append({"run": earlier, "kind": kind})
        found[earlier].used_by.append({"run": run, "kind": kind})
    return found


def making_task(task: Task, attempt: Attempt | None) -> Task | None:
    """The task that computed the attempt's result. None if that one's run has been deleted."""
    if not attempt or not attempt.cached_from or attempt.cache_key:  # the cache has proved the two alike
        return task
    holder: Task | None = task
    while holder and (stood_for := holder.spec.from_run):
        holder = inputs.task_named(stood_for.run, stood_for.task)
    return holder and inputs.task_named(attempt.cached_from, holder.name)


def other_makers(runs: Sequence[Run], tasks: Mapping[int, Sequence[Task]]) -> dict[int, dict[str, list[int]]]:
    """By run and task: the earlier runs that computed its units from other code or parameters."""
    taking = [task for run in runs for task in tasks[run.id] if task.plan_json and not task.spec.from_run]
    wanted = {reuse["run"] for task in taking for reuse in task.reused_from}
    found: dict[int, dict[str, list[int]]] = {run.id: {} for run in runs}
    if not wanted:
        return found
    candidates = Task.objects.filter(run__in=wanted, name__in={task.name for task in taking})
    makers = {(task.run_id, task.name): task for task in candidates.select_related("run")}
    by_id = {run.id: run for run in runs}
    for task in taking:
        run = by_id[task.run_id]
        for reuse in task.reused_from:
            maker = makers.get((reuse["run"], task.name))
            if not maker or _recipe(maker.run, maker) != _recipe(run, task):
                found[run.id].setdefault(task.name, []).append(reuse["run"])
    return found


def _recipe(run: Run, task: Task) -> tuple[object, ...]:
    return run.code, run.directory, task.params_in(run), task.spec.derivation, task.spec.work
