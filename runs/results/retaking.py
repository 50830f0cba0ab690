"""Whether a cached unit can serve a task whose `results` differ, and what its host must read again."""

import posixpath
from dataclasses import dataclass, field
from functools import lru_cache

from runs.models import Attempt, Readings, Run
from runs.store import trees
from runs.store.logs import Log
from workers.protocol.files import Entry
from workers.protocol.orders import Work
from workers.protocol.results import Curve, Kept, Rule, Taken, is_match, lacks_end


@dataclass
class Plan:
    """Each of a task's results is in `taken` already, or is among the names of `kept`."""

    taken: dict[str, Taken] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    kept: Kept | None = None
    log_is_whole: bool = True

    @property
    def taken_from(self) -> int | None:
        return self.kept.attempt if self.kept else None


def plan(original: Attempt, before: Readings | None, work: Work, run: Run) -> Plan | None:
    """None if the unit must run again. `original` needs its unit's task, and its lease."""
    # A later attempt may have gone on from a checkpoint, and logged only the rest.
    found = Plan(log_is_whole=original.number == 0 and (not before or before.log_is_whole))
    names = []
    files = {}
    for name, rule in work.results.items():
        file = _kept_file(rule.file, original, work, run) if rule.file else None
        is_kept = bool(file) or (not rule.file and (found.log_is_whole or rule.take == "last"))
        earlier = _earlier_name(rule, original, before)
        # A problem may have been a passing one, such as the limit of time on a busy host.
        if before and earlier and (before.taken[earlier]["value"] or not is_kept):
            found.taken[name] = Taken(**before.taken[earlier])
            if curve := (before.curves or {}).get(earlier):
                found.curves[name] = Curve(**curve)
        elif is_kept:
            names.append(name)
            if file:
                files[rule.file] = file
        else:
            return None
    if not names:
        return found
    log = None
    if original.log_size and any(not work.results[name].file for name in names):
        log = Log.of(original, original.lease.run_id).as_entry()
        if not log:
            return None
    log_lacks_end = lacks_end(original.warnings or [])
    found.kept = Kept(attempt=original.id, names=names, files=files, log=log, log_lacks_end=log_lacks_end)
    return found


def _earlier_name(rule: Rule, original: Attempt, before: Readings | None) -> str | None:
    """The name under which the same was taken before."""
    for name, earlier in original.unit.task.spec.work.results.items():
        is_same = earlier.model_copy(update={"required": rule.required}) == rule
        # A count of nothing is 0, unless it is required.
        if is_same and (rule.take != "count" or earlier == rule) and before and name in (before.taken or {}):
            return name
    return None


def _kept_file(glob: str, original: Attempt, work: Work, run: Run) -> Entry | None:
    """The output that the glob would have found, if it is certain to have found no other."""
    is_literal = not set(glob) & set("*?[")
    if not is_literal and work.outputs and not any(_covers(kept, glob) for kept in work.outputs):
        return None
    found = [entry for entry in original.outputs or [] if is_match(glob, entry["path"])]
    if len(found) != 1 or "sha256" not in found[0]:
        return None
    entry = found[0]
    if run.sources and work.outputs:
        path = posixpath.normpath(posixpath.join(run.directory, entry["path"]))
        if _hashes(run.sources[0]["snapshot"]).get(path) == entry["sha256"]:
            return None  # it may have come with the code
    return entry


def _covers(output: str, glob: str) -> bool:
    folder = posixpath.normpath(output.removesuffix("**"))
    return folder == "." or f"{glob}/".startswith(f"{folder}/")


@lru_cache(maxsize=2)
def _hashes(snapshot: str) -> dict[str, str | None]:
    return {entry["path"]: entry.get("sha256") for entry in trees.entries(snapshot)}
