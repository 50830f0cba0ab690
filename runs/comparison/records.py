"""Runs as the records that are compared. However many they are, it takes three or four queries."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import CharField, Count, F, Max, Q, Sum
from django.db.models.functions import Coalesce

from runs import result_cache, working_trees
from runs.core.comparison import environments
from runs.core.comparison.environments import Facts
from runs.core.comparison.run_table import Record
from runs.core.comparison.tolerances import read_rules
from runs.errors import Damaged, NotFound
from runs.models import Attempt, Platform, Run, Task
from runs.results.sort_index import results_of
from runs.reuse import lineage

# One for each task, host and platform of a run.
Usage = dict[str, Any]


def tasks_of(runs: Sequence[Run]) -> dict[int, list[Task]]:
    found: dict[int, list[Task]] = {run.id: [] for run in runs}
    for task in Task.objects.filter(run__in=list(found)):
        found[task.run_id].append(task)
    return found


def load(runs: Sequence[Run], tasks: dict[int, list[Task]]) -> list[Record]:
    usage = _usage(runs)
    ids = {part["ran_on"] for parts in usage.values() for part in parts} - {None}
    # Of release 0.1.0's cluster workers, which had another formula for data, only their leases' jobs tell.
    with_jobs = {part["ran_on"] for parts in usage.values() for part in parts if part["jobs"]}
    platforms = {
        row.id: environments.flatten(row.facts, on_cluster=row.id in with_jobs)
        for row in Platform.objects.filter(id__in=ids).defer("dependencies")
    }
    records = [_record(run, tasks[run.id], usage[run.id], platforms) for run in runs]
    other_makers = lineage.other_makers(runs, tasks)
    for record in records:
        record.other_makers = other_makers[record.id]
    if len({run.seed for run in runs}) > 1:
        for record in records:
            record.sections["provenance"]["seed"] = record.seed
    _add_beside_code(runs, tasks, records)
    return records


def _add_beside_code(runs: Sequence[Run], tasks: dict[int, list[Task]], records: list[Record]) -> None:
    """It takes a search of the sources, so only where the same files came with other times or commits."""
    trees_by_code = defaultdict(set)
    for run, record in zip(runs, records, strict=True):
        trees_by_code[record.code].add(repr(working_trees.of(run)))
    for run, record in zip(runs, records, strict=True):
        if len(trees_by_code[record.code]) > 1:
            record.beside_code.update((task.name, _beside_code(run, task)) for task in tasks[run.id])


def _beside_code(run: Run, task: Task) -> dict[str, object]:
    try:
        return result_cache.beside_content(run, task)
    except (Damaged, NotFound):
        return {"order": [source.get("times") for source in run.sources]}


def _usage(runs: Sequence[Run]) -> dict[int, list[Usage]]:
    attempts = Attempt.objects.begun().filter(lease__run__in=[run.id for run in runs]).order_by()
    parts = attempts.values(
        run=F("lease__run"),
        task=F("lease__task"),
        host=F("lease__host__name"),
        ran_on=Coalesce("platform", "lease__platform", output_field=CharField()),
    ).annotate(
        attempts=Count("id"),
        counting=Count("id", filter=Q(number=F("unit__attempt"))),
        jobs=Count("lease__job"),
        cached=Count("cached_from"),
        cpu=Sum("cpu_seconds"),
        memory=Max("peak_memory"),
    )
    found: dict[int, list[Usage]] = defaultdict(list)
    for part in parts:
        found[part["run"]].append(dict(part))
    return found


def _parameters(run: Run, tasks: list[Task]) -> dict[str, str]:
    """What is derived only for each unit has no one value, so its formula stands for it."""
    found = dict(run.params)
    for spec in (task.spec for task in tasks):
        if spec.derivation and not spec.from_run:
            for name, formula in spec.derivation.formulas.items():
                found.setdefault(name, formula)
    return found


def _record(run: Run, tasks: list[Task], usage: list[Usage], platforms: dict[str, Facts]) -> Record:
    ran_on = defaultdict(list)
    for part in usage:
        if part["counting"]:  # an attempt that was replaced gave no result
            ran_on[part["task"]].append({"host": part["host"]} | platforms.get(part["ran_on"], {}))
    facts = {task.name: environments.merge(ran_on[task.id]) for task in tasks if task.id in ran_on}
    merged = environments.merge(one for many in ran_on.values() for one in many)
    stands_for = {
        task.name: f"{place.task} of run {place.run}" for task in tasks if (place := task.spec.from_run)
    }
    sections: dict[str, dict[str, Any]] = {
        "provenance": _provenance(run) | {f"from_run:{name}": text for name, text in stands_for.items()},
        "parameters": {f"params.{name}": text for name, text in _parameters(run, tasks).items()},
        "environment": {f"environment:{key}": text for key, text in environments.shown(merged).items()},
        "cost": {f"cost:{key}": figure for key, figure in _cost(run, usage).items() if figure is not None},
        "summaries": {key: value for task in tasks for key, value in results_of(task)},
    }
    reused: Counter[int] = Counter()
    for task in tasks:
        if task.name not in stands_for:
            reused.update({reuse["run"]: reuse["units"] for reuse in task.reused_from})
    code = tuple(source["snapshot"] for source in run.sources)
    swept = frozenset(task.name for task in tasks if task.swept)
    return Record(
        run.id,
        run.state,
        sections,
        code=code,
        workflow=(run.text, run.directory),
        facts=facts,
        swept=swept,
        rules=read_rules(run.tolerances),
        reused=reused,
        stands_for=stands_for,
        previous_round=run.previous_round if any(task.spec.previous for task in tasks) else None,
        alias=run.alias,
        seed=run.seed,
        commit=next((source["commit"] for source in run.sources if source.get("commit")), ""),
        edited=tuple(path for source in run.sources for path in source.get("changed_files") or ()),
    )


def _provenance(run: Run) -> dict[str, Any]:
    found = {
        "run": run.id,
        "name": run.name,
        "group": run.group or None,
        "owner": run.owner.name,
        "agent": run.agent and run.agent.name,
        "state": run.state,
        "workflow": hashlib.sha256(run.text.encode(errors="replace")).hexdigest(),
    }
    for source in run.sources:
        own = source | {"changed_files": len(source.get("changed_files") or ())}
        for key in ("commit", "branch", "changed_files", "diff_sha256", "snapshot"):
            found[f"{source['name']}.{key}"] = own.get(key)
        for path, commit in source.get("submodules", {}).items():
            found[f"{source['name']}.submodules.{path}"] = commit
    return found


def _cost(run: Run, usage: list[Usage]) -> dict[str, float | None]:
    def known(name: str) -> list[float]:
        return [part[name] for part in usage if part[name] is not None]

    took = run.ended_at - run.started_at if run.started_at and run.ended_at else None
    return {
        "wall_seconds": None if took is None else max(took.total_seconds(), 0),
        "cpu_seconds": round(sum(known("cpu")), 6) if known("cpu") else None,
        "peak_memory": max(known("memory"), default=None),
        "attempts": sum(known("attempts")),
        "cached_units": sum(known("cached")),
    }
