"""`cache: true`: a unit's result is reused when all that determines it is identical.

The server knows the code, command, parameters and inputs, and hashes them into a key. Only a host
knows its executable, packages, image and data. So the lease offers the fingerprints of those for
which a result exists, and the host answers `Reused` if its own is among them.
"""

import hashlib
import json
import posixpath
from collections.abc import Mapping
from functools import lru_cache

from django.db.models import QuerySet
from pathspec import GitIgnoreSpec

from runs.core.states import SUCCEEDED
from runs.models import Attempt, Run, Task
from runs.models.task import read_spec
from runs.store import blobs, trees
from runs.store.logs import Log
from runs.transitions.attempts import Attempts, Ending, Seat
from workers.protocol import placeholders
from workers.protocol.files import tree_id
from workers.protocol.orders import Grant, UnitOrder


def keys(run: Run, task: Task, grant: Grant, units: list[UnitOrder]) -> list[str]:
    sources = {source["name"]: source["snapshot"] for source in run.sources}
    code, indexed = _code(task.spec_json, next(iter(sources.values()), ""), run.directory, run.file)
    shared = [
        task.spec.work.model_dump(exclude={"grace", "cluster_options"}, exclude_defaults=True),
        [code, run.directory, *list(sources.items())[1:]],
        task.input_trees,
        [grant.cpus, len(grant.gpus), grant.nodes],  # thread counts change the order of sums
    ]
    prefix = _digest(shared)
    return [
        _digest(
            [
                *(
                    prefix,
                    run.params | unit.point,
                    unit.replicate,
                    unit.seed,
                    unit.index if indexed else None,
                ),
                {name: tree_id(entries) for name, entries in unit.inputs.items()},
            ]
        )
        for unit in units
    ]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@lru_cache(maxsize=64)
def _code(spec_json: str, snapshot: str, directory: str, workflow_file: str) -> tuple[str, bool]:
    """The hash of the source files that count, and whether the unit's index does."""
    spec = read_spec(spec_json)
    work = spec.work
    command = "\n".join(
        [*(work.run or ()), work.shell or "", work.call or "", *work.env.values(), str(work.settings)]
    )
    if not snapshot:
        return "", _uses_index(command)

    def rooted(path: str) -> str:
        return posixpath.normpath(posixpath.join(directory, path))

    chosen = GitIgnoreSpec.from_lines(f"/{rooted(glob)}" for glob in spec.cache_files or ())
    templates = {rooted(path) for path in work.templates}
    # What these two say is in the key already, and a sweep is extended by editing them.
    described = {rooted(posixpath.basename(workflow_file))}
    if spec.sweep and spec.sweep.table:
        described.add(spec.sweep.table.path)

    def counts(path: str) -> bool:
        module = path.removesuffix(".py").rpartition("/")[2]
        called = path.endswith(".py") and f"{module}:" in (work.call or "")
        if path in templates or called or posixpath.relpath(path, directory or ".") in command:
            return True
        return chosen.match_file(path) if spec.cache_files is not None else path not in described

    entries = [entry for entry in trees.entries(snapshot) if counts(entry["path"])]
    decks = (
        blobs.read(e["sha256"]).decode("latin-1") for e in entries if e["path"] in templates and "sha256" in e
    )
    return tree_id(entries), any(map(_uses_index, (command, *decks)))


def _uses_index(text: str) -> bool:
    return "SIMWEB_INDEX" in text or "index" in placeholders.names(text)


def _results(task: Task, host_id: int) -> QuerySet[Attempt]:
    results = Attempt.objects.filter(outcome=SUCCEEDED, cache_key__gt="", lease__fingerprint__gt="")
    return results.filter(lease__host=host_id) if task.spec.work.keep == "host" else results


def offers(task: Task, host_id: int, wanted: list[str]) -> Mapping[str, list[str]]:
    """For each key, the fingerprints that have a result."""
    found: dict[str, list[str]] = {}
    results = _results(task, host_id).filter(cache_key__in=wanted).order_by()
    for key, fingerprint in results.values_list("cache_key", "lease__fingerprint").distinct():
        found.setdefault(key, []).append(fingerprint)
    return found


def reuse(attempts: Attempts, seat: Seat) -> None:
    lease, now = attempts.lease, attempts.change.now
    results = _results(attempts.task, lease.host_id).select_related("unit", "lease").order_by("id")
    original = results.filter(cache_key=seat.cache_key, lease__fingerprint=lease.fingerprint).first()
    if not original:  # its run was deleted meanwhile
        attempts.release([seat])
        return
    for stream in ("log", "progress"):
        Log(lease.run_id, lease.id, seat.index, stream).copy_from(
            Log.of(original, original.lease.run_id, stream)
        )
    ending = Ending(SUCCEEDED, exit_code=original.exit_code, started_at=now, ended_at=now)
    ending.log_size, ending.outputs, ending.warnings = original.log_size, original.outputs, original.warnings
    ending.summary, ending.cached_from = original.unit.summary, original.cached_from or original.lease.run_id
    attempts.end(seat, ending)
