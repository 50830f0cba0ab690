"""Checks that the database and the files agree. It changes nothing, and the server may be running."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from django.db import connection
from django.db.models import Count

from runs.core.states import STATES
from runs.models import Attempt, Run, Task, Unit
from runs.operations import references
from runs.store import blobs, logs
from runs.store.logs import Log


def problems(*, quick: bool = False) -> Iterator[str]:
    """`quick` checks that each file is there, without reading it."""
    needed: dict[str, references.Reference] = {}
    with references.holding_files():
        with references.one_moment():
            yield from _database()
            yield from _counts()
            faulty_logs = list(_faulty_logs(quick))
            for found in references.all_references():
                if found.sha256 not in needed or found.required > needed[found.sha256].required:
                    needed[found.sha256] = found
        # A run that was deleted meanwhile took its logs along.
        yield from (problem for run, problem in faulty_logs if Run.objects.filter(id=run).exists())
        for found in needed.values():
            if fault := _fault(found, quick):
                whose = f"run {found.run}" if found.run else "an upload"
                yield f"blobs/{blobs.name_of(found.sha256)} is {fault}: {found.what} of {whose}"


def _fault(found: references.Reference, quick: bool) -> str:
    if not blobs.is_stored(found.sha256):
        return "missing" if found.required else ""
    return "" if quick else blobs.fault(found.sha256, afresh=True)


def _database() -> Iterator[str]:
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA integrity_check")
            yield from (f"the database is damaged: {said}" for (said,) in cursor.fetchall() if said != "ok")
            cursor.execute("PRAGMA foreign_key_check")
            yield from (f"row {row[1]} of {row[0]} names no row of {row[2]}" for row in cursor.fetchall())


def _counts() -> Iterator[str]:
    units: dict[int, Counter[str]] = defaultdict(Counter)
    for task, state, count in Unit.objects.order_by().values_list("task", "state").annotate(Count("id")):
        units[task][state] = count
    tasks = Task.objects.exclude(run__state=Run.DELETED)
    for task, run, name, *counts in tasks.values_list("id", "run", "name", *STATES).iterator():
        if counts != [units[task][state] for state in STATES]:
            yield f"task {name} of run {run} has other units than it counts"


def _faulty_logs(quick: bool) -> Iterator[tuple[int, str]]:
    told = set()
    attempts = Attempt.objects.filter(log_size__gt=0).order_by()
    for run, task, lease, index, size in attempts.values_list(
        "lease__run", "lease__task__name", "lease", "index", "log_size"
    ).iterator():
        log = Log(run, lease, index)
        if log.size < size:
            told.add(log.name)
            whose = f"unit {index} of task {task} of run {run}"
            yield run, f"a log of {whose} has {log.size:,} of its {size:,} bytes"
    if quick:
        return
    for run in logs.folders():
        for log in logs.sealed(run):
            if log.name not in told and (fault := log.fault()):
                yield run, f"{log.name} is {fault}: the {log.stream} of a unit {log.index} of run {run}"
