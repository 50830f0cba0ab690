"""Which stored files the database refers to. Cleanup, backups and `verify` all go by this one list."""

import fcntl
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.conf import settings
from django.db import connection, transaction

from runs.errors import Conflict, Damaged
from runs.models import Attempt, Lease, Run, Snapshot, Task, Unit
from runs.models.task import read_spec
from runs.store import trees
from workers.protocol.files import Entry


class Reference(NamedTuple):
    sha256: str
    run: int | None  # one of those that refer to it
    what: str
    required: bool = True  # not so for an output that was kept on its host
    unreadable: bool = False  # a list of files, so there may be references that can't be known


@contextmanager
def one_moment() -> Iterator[None]:
    """All reads within see the database as it was at the first of them, and hold up no writer."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield
    else:
        with connection.cursor() as cursor:
            cursor.execute("BEGIN DEFERRED")  # `atomic` would take the write lock
            try:
                yield
            finally:
                cursor.execute("ROLLBACK")


@contextmanager
def holding_files(*, to_remove: bool = False) -> Iterator[None]:
    """While files are held, no cleanup runs."""
    with (settings.DATA / "cleanup.lock").open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB if to_remove else fcntl.LOCK_SH)
        except BlockingIOError:
            raise Conflict("A backup, a check or another cleanup is running. Try again later.") from None
        yield


def snapshots_in_use(without_runs: Collection[int] = ()) -> dict[str, int]:
    """Each, with one of its runs. A run's patch needs the snapshot from before its edits."""
    return {
        record["snapshot"]: run
        for run, sources in Run.objects.values_list("id", "sources").iterator()
        if run not in without_runs
        for source in sources
        for record in (source, source.get("edited_from") or source)
    }


def outputs() -> Iterator[tuple[int, list[Entry], bool]]:
    """For each attempt with outputs: its run, its entries, and whether they were kept on its host."""
    on_hosts = Task.objects.filter(spec_json__contains='"host"').values_list("id", "spec_json")
    kept = {task for task, spec in on_hosts.iterator() if read_spec(spec).work.keep == "host"}
    attempts = Attempt.objects.filter(outputs__isnull=False).order_by()
    for run, task, entries in attempts.values_list("lease__run", "lease__task", "outputs").iterator(200):
        yield run, entries or [], task in kept


def all_references(
    without_runs: Collection[int] = (), without_snapshots: Collection[str] = ()
) -> Iterator[Reference]:
    """With repeats. Call it within `one_moment`, as a reference can move from one row to another."""
    uploaded = set(Snapshot.objects.values_list("id", flat=True)).difference(without_snapshots)
    snapshots: dict[str, int | None] = {**dict.fromkeys(uploaded), **snapshots_in_use(without_runs)}
    for snapshot, run in snapshots.items():
        yield from _tree(snapshot, run, "snapshot", required=True)
    gone = {*without_runs, *Run.with_deleted.filter(state=Run.DELETED).values_list("id", flat=True)}
    yield from (found for found in _of_work() if found.run not in gone)


def _of_work() -> Iterator[Reference]:
    for run, sources in Run.objects.values_list("id", "sources").iterator():
        for source in sources:
            if source.get("times"):
                yield Reference(source["times"], run, "the snapshot's file times")
    for run, entries, kept in outputs():
        yield from _files(entries, run, "output", required=not kept)
    saved = Unit.objects.filter(checkpoint__isnull=False).order_by()
    for run, checkpoint in saved.values_list("task__run", "checkpoint").iterator(200):
        yield from _files(checkpoint or (), run, "checkpoint", required=True)
    # The files of inputs are outputs too, so whether they must be here is settled above.
    fed = Task.objects.filter(input_trees__isnull=False).order_by()
    for run, inputs in fed.values_list("run", "input_trees").iterator():
        for tree in (inputs or {}).values():
            yield from _tree(tree, run, "input", required=False)
    for run, text in Lease.objects.exclude(state=Lease.CLOSED).values_list("run", "order").iterator(200):
        yield from _of_order(json.loads(text or "{}"), run)


def _of_order(order: dict, run: int) -> Iterator[Reference]:
    """A host may still fetch what its lease named, even if the task and the unit have moved on."""
    for tree in order.get("inputs", {}).values():
        yield from _tree(tree, run, "input", required=False)
    for unit in order.get("units", ()):
        for entries in (unit.get("checkpoint", ()), *unit.get("inputs", {}).values()):
            yield from _files(entries, run, "input", required=False)


def _tree(tree: str, run: int | None, kind: str, *, required: bool) -> Iterator[Reference]:
    unreadable = False
    try:
        yield from _files(trees.entries(tree), run, f"{kind} file", required=required)
    except Damaged:
        unreadable = True
    yield Reference(tree, run, f"the {kind}'s list of files", unreadable=unreadable)


def _files(entries: Iterable[Entry], run: int | None, kind: str, *, required: bool) -> Iterator[Reference]:
    for entry in entries:
        if "sha256" in entry:
            yield Reference(entry["sha256"], run, f"the {kind} {entry['path']!a}", required)
