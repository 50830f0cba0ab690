"""`cache: true`: a unit's result is reused when all that determines it is identical.

The server knows the code, command, parameters and inputs, and hashes them into a key. Only a host
knows its programs, libraries, packages, image and data. So the lease offers what each result with that
key depended on, and the host answers `Reused` if all of that still holds for one of them.
"""

import hashlib
import json
import posixpath
import re
from collections.abc import Container
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from django.db.models import BigIntegerField, QuerySet
from django.db.models.functions import Coalesce
from pathspec import GitIgnoreSpec

from runs import working_trees
from runs.core import decisions, taken_results
from runs.core.spec import TaskSpec
from runs.core.states import FAILED, SUCCEEDED
from runs.core.summary_warnings import MISSING_RESULT
from runs.errors import Damaged
from runs.models import Attempt, Platform, Readings, Run, Task
from runs.models.task import read_spec
from runs.results import readings, retaking
from runs.secrets import giving
from runs.store import blobs, trees
from runs.store.logs import Log
from runs.transitions import changing
from runs.transitions.attempt_records import AttemptResult, OpenAttempt
from runs.transitions.attempts import Attempts
from workers.protocol import placeholders
from workers.protocol.dependencies import Dependencies
from workers.protocol.files import Entry, tree_id
from workers.protocol.orders import Grant, UnitOrder, Work
from workers.protocol.reports import Reused
from workers.protocol.results import Kept, Rule, Taken, failure

# How much source is searched for a use of the unit's index. With more, the index is taken to count.
SEARCHED_FILES = 5000
SEARCHED_BYTES = 64 * 1024**2
# A unit is offered its results from this many of the latest environments, as a host has to check each.
OFFERED_RESULTS = 8
UNCOUNTED_KEYS = {"grace", "cluster_options", "results", "watched"}  # of a task's work


class Code(NamedTuple):
    tree: str  # the hash of those files of the first source that count
    uses_index: bool  # whether a unit's result may depend on its index
    paths: frozenset[str]  # of those files


def keys(run: Run, task: Task, grant: Grant, units: list[UnitOrder]) -> list[str]:
    """Keys are stored, so a change to what is hashed, or to its order, makes every cached result a miss."""
    sources = {source["name"]: source["snapshot"] for source in run.sources}
    code = _code(task.spec_json, tuple(sources.values()), run.directory, run.file)
    further_sources = list(sources.items())[1:]  # these count whole
    shared = [
        task.spec.work.model_dump(exclude=UNCOUNTED_KEYS, exclude_defaults=True),
        [code.tree, run.directory, *further_sources],
        task.input_trees,
        [grant.cpus, len(grant.gpus), grant.nodes],  # thread counts change the order of sums
        *({kind: value} for kind, value in beside_content(run, task).items()),
    ]
    if names := task.spec.work.secrets:  # another account or licence may give another result
        shared.append({"secrets": giving.versions(run.owner_id, names)})
    if task.spec.on_stop == "succeed":  # a unit that ran to its end may stop short under another rule
        shared.append({"stop": decisions.stopping_rule(task.spec, run.params)})
    prefix = _digest(shared)
    params = task.params_in(run)

    def key(unit: UnitOrder) -> str:
        index = unit.index if code.uses_index else None
        own = [params | unit.point, unit.replicate, unit.seed, index]
        inputs = {name: tree_id(entries) for name, entries in unit.inputs.items()}
        return _digest([prefix, own, inputs])

    return [key(unit) for unit in units]


def beside_content(run: Run, task: Task) -> dict[str, object]:
    """What counts for a task of its sources, other than their files' content."""
    snapshots = tuple(source["snapshot"] for source in run.sources)
    code = _code(task.spec_json, snapshots, run.directory, run.file)
    return working_trees.what_counts(run, task, code.paths)


def uses_index(run: Run, spec_json: str) -> bool:
    """Whether a unit's result may depend on its place in its sweep."""
    return code_of(run, spec_json).uses_index


def code_of(run: Run, spec_json: str) -> Code:
    return _code(spec_json, run.code, run.directory, run.file)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@lru_cache(maxsize=64)
def _code(spec_json: str, snapshots: tuple[str, ...], directory: str, workflow_file: str) -> Code:
    spec = read_spec(spec_json)
    first = list(trees.entries(snapshots[0])) if snapshots else []
    entries = _Sources(spec, first, directory).counting(workflow_file)
    others = (entry for snapshot in snapshots[1:] for entry in trees.entries(snapshot))
    uses_index = spec.sweep is not None and _uses_index(spec.work, [*entries, *others], directory)
    return Code(tree_id(entries), uses_index, frozenset(entry["path"] for entry in entries))


def _command(work: Work) -> str:
    """All the text in which a task can name a file."""
    setup = [work.environment.setup, work.environment.python, work.environment.conda, work.environment.build]
    return "\n".join(
        map(str, [*(work.run or ()), work.shell, work.call, *work.env.values(), work.settings, *setup])
    )


def _rooted(directory: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(directory, path))


@dataclass
class _Sources:
    """Which files of the first source determine a task's results. In doubt, a file does."""

    spec: TaskSpec
    entries: list[Entry]
    directory: str

    def counting(self, workflow_file: str) -> list[Entry]:
        paths = self._chosen()
        if paths is None:
            # The workflow's file and the sweep's table are left out. What they say of a unit is in its key
            # already, and adding a point to either must not make the other points run again.
            table = self.spec.sweep and self.spec.sweep.table
            described = {_rooted(self.directory, posixpath.basename(workflow_file)), table and table.path}
            paths = {entry["path"] for entry in self.entries} - described
        paths = self._through_links(paths | self._named())
        return [entry for entry in self.entries if entry["path"] in paths]

    def _chosen(self) -> set[str] | None:
        """The files that the task's globs choose, or None for all."""
        globs = self.spec.cache_files
        if globs is None:
            return None
        paths = [entry["path"] for entry in self.entries]
        chosen = set()
        if globs and globs[0].startswith("!"):  # a list that begins by excluding starts from everything
            chosen = set(paths)
        for glob in globs:
            pattern = _rooted(self.directory, glob.removeprefix("!"))
            found = set(map(str, GitIgnoreSpec.from_lines([f"/{pattern}"]).match_files(paths)))
            if glob.startswith("!"):
                chosen -= found
            elif found:
                chosen |= found
            else:  # it may be misspelt, and must not hide an edit
                return None
        return chosen

    def _named(self) -> set[str]:
        """The files that the task itself names. They count whatever the globs say."""
        work = self.spec.work
        start = f"/{self.directory}"
        command = _command(work)
        templates = {_rooted(self.directory, path) for path in work.templates}
        module = (work.call or "").partition(":")[0].replace(".", "/")

        def is_named(path: str) -> bool:
            called = module and f"/{path}".endswith((f"/{module}.py", f"/{module}/__init__.py"))
            return bool(called) or path in templates or posixpath.relpath(f"/{path}", start) in command

        return {entry["path"] for entry in self.entries if is_named(entry["path"])}

    def _through_links(self, paths: set[str]) -> set[str]:
        """With all that the links among them lead to."""
        links = {entry["path"]: entry["link"] for entry in self.entries if "link" in entry}
        while len(paths) < len(self.entries) and (reached := paths & links.keys()):
            targets = tuple(
                _rooted(f"/{posixpath.dirname(path)}", links.pop(path)).rstrip("/") + "/" for path in reached
            )
            for path in (entry["path"] for entry in self.entries):
                # What lies under a target, or is a link on the way to one.
                if f"/{path}/".startswith(targets) or any(t.startswith(f"/{path}/") for t in targets):
                    paths.add(path)
        return paths


def _uses_index(work: Work, entries: list[Entry], directory: str) -> bool:
    """Extending a sweep renumbers its points, so the index counts only for work that shows it reads it."""
    templates = {_rooted(directory, path) for path in work.templates}
    files = [entry for entry in entries if "sha256" in entry]
    if work.type or len(files) > SEARCHED_FILES or sum(entry["size"] for entry in files) > SEARCHED_BYTES:
        return True
    function = (work.call or "").rpartition(":")[2]
    signature = re.compile(rf"def {re.escape(function)}\((.*?)\)\s*(?:->.*?)?:", re.S)
    signatures = []
    for entry in files:
        text = blobs.read(entry["sha256"]).replace(b"\0", b"").decode("latin-1")  # a deck may be UTF-16
        if "SIMWEB_INDEX" in text:
            return True
        if entry["path"] in templates and "index" in placeholders.names(text):
            return True
        if work.call and entry["path"].endswith(".py"):
            signatures += signature.findall(text)
    # A called function gets the index by naming it as an argument. One that wasn't found may do so.
    if work.call and (not signatures or re.search(r"\bindex\b", " ".join(signatures))):
        return True
    command = _command(work)
    return "SIMWEB_INDEX" in command or "index" in placeholders.names(command)


class Offers(NamedTuple):
    results: dict[str, list[str]]  # for each key, the platforms that have a result, newest first
    dependencies: dict[str, Dependencies]  # of each of those platforms
    kept: dict[str, dict[str, Kept]]  # by key and platform, where `results` must be taken anew
    on_host: dict[str, dict[str, list[Entry]]]  # by key and platform, the outputs under `keep: host`


def _results(task: Task, host_id: int) -> QuerySet[Attempt]:
    """The latest to be computed comes first, so that `--no-cache` replaces a result that had gone stale."""
    results = Attempt.objects.filter(
        outcome=SUCCEEDED, cache_key__gt="", platform__dependencies__isnull=False
    ).exclude(lease__run__state=Run.DELETED)
    if task.spec.work.keep == "host":  # its outputs are on no other
        results = results.filter(lease__host=host_id)
    computed_by = Coalesce("cached_from", "lease__run", output_field=BigIntegerField())
    return results.order_by(computed_by.desc(), "id")


def offers(run: Run, task: Task, host_id: int, wanted: list[str]) -> Offers:
    found = _results(task, host_id).filter(cache_key__in=wanted)
    results: dict[str, list[str]] = {}
    for key, platform in found.values_list("cache_key", "platform"):
        platforms = results.setdefault(key, [])
        if platform not in platforms and len(platforms) < OFFERED_RESULTS:
            platforms.append(platform)
    kept: dict[str, dict[str, Kept]] = {}
    if task.spec.work.results:
        for (key, platform), plan in _plans(run, task, found, results).items():
            if not plan:
                results[key].remove(platform)
            elif plan.kept:
                kept.setdefault(key, {})[platform] = plan.kept
    offered = Platform.objects.filter(id__in=set().union(*results.values())).defer("facts")
    dependencies = {row.id: Dependencies.model_validate(row.dependencies) for row in offered}
    on_host = _on_host(found, results) if task.spec.work.keep == "host" else {}
    return Offers(results, dependencies, kept, on_host)


def _on_host(found: QuerySet[Attempt], offered: dict[str, list[str]]) -> dict[str, dict[str, list[Entry]]]:
    """Of the attempt that `reuse` would take. Only its host can tell whether it still has them."""
    files: dict[str, dict[str, list[Entry]]] = {}
    for key, platform, outputs in found.values_list("cache_key", "platform", "outputs"):
        if platform in offered[key]:
            kept = [entry for entry in outputs or () if "sha256" in entry and entry["path"] != "summary.json"]
            files.setdefault(key, {}).setdefault(platform, kept)
    return files


def _plans(
    run: Run, task: Task, found: QuerySet[Attempt], offered: dict[str, list[str]]
) -> dict[tuple[str, str], retaking.Plan | None]:
    """By key and platform, for the attempt that `reuse` would take."""
    first: dict[tuple[str, str], int] = {}
    for key, platform, attempt in found.values_list("cache_key", "platform", "id"):
        if platform in offered[key]:
            first.setdefault((key, platform), attempt)
    originals = (
        Attempt.objects.select_related("unit__task", "lease").defer("lease__order").in_bulk(first.values())
    )
    rows = Readings.objects.filter(
        lease__in={original.lease_id for original in originals.values()},
        index__in={original.index for original in originals.values()},
    )
    before = {(row.lease_id, row.index): row for row in rows}
    plans: dict[tuple[str, str], retaking.Plan | None] = {}
    for place, attempt in first.items():
        plans[place] = None
        if original := originals.get(attempt):
            plans[place] = retaking.plan(
                original, before.get((original.lease_id, original.index)), task.spec.work, run
            )
    return plans


def fault_of(result: Attempt, task: Task) -> Damaged | None:
    """What is wrong with the server's files of a result."""
    outputs = result.outputs or []
    if task.spec.work.keep == "host":
        outputs = [entry for entry in outputs if entry["path"] == "summary.json"]
    try:
        blobs.require_sound(outputs)
        for stream in ("log", "progress"):
            Log.of(result, result.lease.run_id, stream).checked()
    except Damaged as error:
        return error
    return None


def reuse(attempts: Attempts, attempt: OpenAttempt, event: Reused) -> None:
    """End the attempt with the cached result whose dependencies its host has checked."""
    lease = attempts.lease
    platform = event.result
    results = _results(attempts.task, lease.host_id).filter(cache_key=attempt.cache_key, platform=platform)
    original = results.select_related("unit__task", "lease").first()
    if not original:  # its run was deleted meanwhile, or a worker of 0.1.0 checked too little
        attempts.release([attempt])
        return
    if fault := fault_of(original, attempts.task):
        # It is never offered again. The unit runs instead, and any output that comes out the same is mended.
        Attempt.objects.filter(id=original.id).update(cache_key="")
        message = f"Unit {attempt.index} can't reuse its result of run {original.lease.run_id}. {fault}"
        attempts.change.note("cache.damaged", message, run=lease.run_id, task=attempts.task.name)
        attempts.release([attempt])
        attempts.change.wake = True
        return
    plan = _plan_for(attempts, original)
    if not plan or plan.taken_from != event.taken_from:  # a newer result has come meanwhile
        attempts.release([attempt])
        return
    for stream in ("log", "progress"):
        copy = Log(lease.run_id, lease.id, attempt.index, stream)
        copy.copy_from(Log.of(original, original.lease.run_id, stream))
    result = AttemptResult(
        outcome=SUCCEEDED,
        exit_code=original.exit_code,
        started_at=attempts.change.now,
        ended_at=attempts.change.now,
        log_size=original.log_size,
        outputs=original.outputs,
        warnings=original.warnings,
        summary=original.unit.summary,
        platform=platform,
        cached_from=original.cached_from or original.lease.run_id,
    )
    rules = attempts.task.spec.work.results
    taken = plan.taken | event.results
    if rules or original.unit.task.spec.work.results:
        _replace_results(result, rules, taken)
    if rules or not plan.log_is_whole:
        readings.keep(lease.id, attempt.index, taken, plan.curves | event.curves, plan.log_is_whole)
    attempts.end(attempt, result)


def _plan_for(attempts: Attempts, original: Attempt) -> retaking.Plan | None:
    before = Readings.objects.filter(lease=original.lease_id, index=original.index).first()
    run = attempts.change.run(attempts.lease.run_id)
    return retaking.plan(original, before, attempts.task.spec.work, run)


def _replace_results(result: AttemptResult, rules: dict[str, Rule], taken: dict[str, Taken]) -> None:
    written, _ = readings.written_summary(result.outputs or [])
    result.summary, warnings = taken_results.join(written, rules, taken)
    others = [warning for warning in result.warnings or [] if not warning.startswith(MISSING_RESULT)]
    result.warnings = others + warnings
    if message := failure(rules, taken):
        result.outcome = FAILED
        result.message = message


def withdraw(host_id: int, lost: Container[str]) -> None:
    """Offer no result that has one of these files. An older worker finds that out only when it reads one."""
    results = Attempt.objects.filter(lease__host=host_id, cache_key__gt="", outputs__isnull=False).order_by()
    results = results.filter(lease__task__spec_json__contains='"host"')  # `reuse` checks the others itself
    spoilt = [
        attempt
        for attempt, outputs in results.values_list("id", "outputs").iterator(200)
        if any(entry.get("sha256") in lost for entry in outputs or ())
    ]
    with changing():
        for start in range(0, len(spoilt), 500):
            Attempt.objects.filter(id__in=spoilt[start : start + 500]).update(cache_key="")
