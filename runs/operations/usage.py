"""What takes up the server's disk, by group and by run."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import connection
from django.db.models import Sum

from runs.errors import NotFound
from runs.models import Attempt, Run, Snapshot
from runs.operations import references
from runs.store import blobs, logs, trees
from workers.protocol.files import Entry


@dataclass
class _Tally:
    """Content counts once, however often it occurs."""

    runs: int = 0
    code: int = 0
    outputs: int = 0
    logs: int = 0
    cpu_seconds: float = 0
    seen: set[str] = field(default_factory=set)

    def new_bytes(self, entries: Iterable[Entry]) -> int:
        sizes = {e["sha256"]: e["size"] for e in entries if "sha256" in e and e["sha256"] not in self.seen}
        self.seen.update(sizes)
        return sum(sizes.values())

    def add_snapshot(self, snapshot: str) -> None:
        if snapshot not in self.seen:
            self.seen.add(snapshot)
            with suppress(NotFound):
                self.code += self.new_bytes(trees.entries(snapshot))

    def figures(self) -> dict[str, Any]:
        sizes = {"code": self.code, "outputs": self.outputs, "logs": self.logs}
        return {"size": sum(sizes.values()), **sizes, "cpu_seconds": self.cpu_seconds}


def report(group: str | None, limit: int) -> dict[str, Any]:
    """The largest `limit` of the groups and of the runs."""
    chosen = Run.objects.all() if group is None else Run.objects.filter(group=group)
    runs = {run["id"]: run for run in chosen.values("id", "name", "group", "state", "starred", "sources")}
    log_sizes = {run: logs.folder_size(run) for run in logs.folders()}
    by_run, by_group = _tallies(runs, log_sizes)
    disk = shutil.disk_usage(settings.DATA)
    return {
        "files": sum(status.st_size for _, status in blobs.storage().files()),
        "logs": sum(log_sizes.values()),
        "database": database_size(),
        "free": disk.free,
        "groups": _largest(
            ({"group": name or None, "runs": t.runs} | t.figures() for name, t in by_group.items()), limit
        ),
        "runs": _largest((_described(runs[run]) | t.figures() for run, t in by_run.items()), limit),
    }


def _tallies(runs: dict[int, Any], log_sizes: dict[int, int]) -> tuple[dict[int, _Tally], dict[str, _Tally]]:
    by_run, by_group = defaultdict[int, _Tally](_Tally), defaultdict[str, _Tally](_Tally)
    snapshots = dict(Snapshot.objects.values_list("id", "size"))
    cpu = dict(Attempt.objects.order_by().values_list("lease__run").annotate(Sum("cpu_seconds")))
    for key, run in runs.items():
        for tally in (by_run[key], by_group[run["group"]]):
            tally.runs += 1
            tally.logs += log_sizes.get(key, 0)
            tally.cpu_seconds += cpu.get(key) or 0
        for source in run["sources"]:
            by_run[key].code += snapshots.get(source["snapshot"], 0)
            by_group[run["group"]].add_snapshot(source["snapshot"])
    for key, entries, kept in references.outputs():
        if key in runs and not kept:
            for tally in (by_run[key], by_group[runs[key]["group"]]):
                tally.outputs += tally.new_bytes(entries)
    return by_run, by_group


def _described(run: Any) -> dict[str, Any]:
    return {name: run[name] for name in ("id", "name", "state", "starred")} | {"group": run["group"] or None}


def _largest(items: Iterable[dict[str, Any]], limit: int) -> list[dict[str, Any]]:
    return sorted(items, key=lambda item: -item["size"])[:limit]


def database_size() -> int:
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT pg_database_size(current_database())")
        else:
            cursor.execute("SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()")
        return cursor.fetchone()[0]
