"""Deletes chosen runs, and then the files that nothing refers to.

A file is claimed before anything comes to refer to it, and a claim renews its time. So a file that is
both unreferenced and older than the grace period is one that nobody is about to use.
"""

import shutil
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from django.contrib.sessions.models import Session
from django.db.models import Q, QuerySet
from django.utils import timezone

from runs import actions
from runs.core.states import ACTIVE
from runs.errors import Conflict, Forbidden
from runs.models import Identity, Run, Snapshot
from runs.operations import references
from runs.reuse import lineage
from runs.secrets import keeping
from runs.store import blobs, findings, logs
from runs.store.storage import DRAFT
from runs.transitions import changing
from workers.protocol.files import SHA256
from workers.protocol.quantities import format_size

GRACE = timedelta(hours=1)
# A snapshot's time may lag by a minute, and a claim may wait another for its turn at the database.
LEAST_GRACE = timedelta(minutes=5)


@dataclass
class Outcome:
    dry_run: bool
    runs: list[int] = field(default_factory=list)
    starred: list[int] = field(default_factory=list)
    named: list[int] = field(default_factory=list)
    built_on: list[int] = field(default_factory=list)  # by a run that stays
    files: int = 0
    freed: int = 0
    recent: int = 0  # bytes that nothing refers to, but that are still in their grace period


def clean(
    by: Identity,
    *,
    older_than: timedelta | None = None,
    group: str | None = None,
    states: list[str] | None = None,
    trials: bool = False,
    grace: timedelta = GRACE,
    dry_run: bool = False,
) -> Outcome:
    """With no filter it deletes no run."""
    if grace < GRACE and not by.is_admin:
        raise Forbidden("Only an admin can shorten the grace period, as it protects others' uploads.")
    now = timezone.now()
    chosen = _chosen(by, None if older_than is None else now - older_than, group, states, trials)
    outcome = Outcome(dry_run, starred=list(chosen.filter(starred=True).values_list("id", flat=True)))
    outcome.named = list(chosen.exclude(alias="").values_list("id", flat=True))
    with references.holding_files(to_remove=not dry_run):
        _delete_runs(chosen.filter(starred=False, alias=""), by, outcome)
        _remove_files(now - max(grace, LEAST_GRACE), outcome)
        _remove_orphan_logs(outcome)
    if not dry_run:
        Session.objects.filter(expire_date__lt=now).delete()
        with changing(by) as change:
            keeping.drop_retired()
            done = f"{len(outcome.runs):,} runs and {outcome.files:,} files, {format_size(outcome.freed)}"
            change.note("cleanup", f"{by} cleaned up {done}")
    return outcome


def _chosen(
    by: Identity, before: datetime | None, group: str | None, states: list[str] | None, trials: bool
) -> QuerySet[Run]:
    given: dict[str, object] = {"ended_at__lt": before, "group": group, "state__in": states}
    if trials:
        given["bisection__isnull"] = False
    if not (filters := {name: value for name, value in given.items() if value is not None}):
        return Run.objects.none()
    own = Q() if by.is_admin else Q(owner=by) | Q(agent=by)
    ended = Run.objects.filter(own, **filters).exclude(state__in=ACTIVE)
    return ended.exclude(lineage.in_a_search()).order_by("id")


def _delete_runs(chosen: QuerySet[Run], by: Identity, outcome: Outcome) -> None:
    """The newest first, as a run may stand on earlier ones."""
    for run in list(chosen.reverse().values_list("id", flat=True)):
        later = lineage.standing_on(run)
        if later and set(later).difference(outcome.runs):
            outcome.built_on.append(run)
            continue
        size = logs.folder_size(run)
        if not outcome.dry_run:
            with changing(by):
                if not chosen.filter(id=run).exists():  # starred, named, retried or deleted meanwhile
                    continue
                if lineage.standing_on(run):
                    outcome.built_on.append(run)
                    continue
                actions.delete(run, by)
        outcome.runs.append(run)
        outcome.freed += size
    outcome.runs.sort()
    outcome.built_on.sort()


def _remove_files(before: datetime, outcome: Outcome) -> None:
    gone = set(outcome.runs)
    old = Snapshot.objects.filter(used_at__lt=before)
    unused = set(old.values_list("id", flat=True)).difference(references.snapshots_in_use(gone))
    if not outcome.dry_run:
        for snapshot in unused:
            old.filter(id=snapshot).delete()  # unless a submission has claimed it since
        unused.clear()
    needed = _needed(gone, unused)
    store, moment = blobs.storage(), before.timestamp()
    for entry, status in store.files():
        if entry.name in needed or not (SHA256.match(entry.name) or entry.name.startswith(DRAFT)):
            continue
        if status.st_mtime < moment and (outcome.dry_run or store.remove_if_older(entry.path, moment)):
            outcome.files += 1
            outcome.freed += status.st_size
        else:
            outcome.recent += status.st_size
    for path, size in findings.unneeded(needed, moment):
        outcome.freed += size
        if not outcome.dry_run:
            Path(path).unlink(missing_ok=True)


def _needed(gone: set[int], unused: set[str]) -> set[str]:
    needed = set()
    with references.one_moment():
        for found in references.all_references(gone, unused):
            if found.unreadable and found.run:  # its files would look unused, and be lost along with it
                raise Conflict(
                    f"No file was removed: {found.what} of run {found.run} can't be read. "
                    "Mend what `simweb admin verify` lists, or delete that run."
                )
            needed.add(found.sha256)
    return needed


def _remove_orphan_logs(outcome: Outcome) -> None:
    folders = logs.folders()  # before the runs are read, as a run's row comes before its folder
    for run in folders.keys() - set(Run.objects.values_list("id", flat=True)) - set(outcome.runs):
        outcome.freed += logs.folder_size(run)
        if not outcome.dry_run:
            shutil.rmtree(folders[run], ignore_errors=True)
