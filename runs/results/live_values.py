"""What a running unit has reported, for `stop_when`: its progress, and its `results` as they stand."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from runs.core import decisions, expressions
from runs.core.expressions.operations import CONSTANTS
from runs.core.wording import listed, nearest
from runs.models import Lease, Readings, Run, Task
from runs.store.logs import Log

# Of one unit's progress in one look. A longer line is passed over.
MOST_BYTES = 1 << 20


class Progress:
    """Reads each line once."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.offset = 0

    def new_values(self, names: Collection[str]) -> Iterator[dict[str, Any]]:
        """Those of `names` that each new line holds. The caller may leave off after any."""
        data = self._log.read(self.offset, MOST_BYTES)
        *lines, unfinished = data.split(b"\n")
        if len(unfinished) == MOST_BYTES:
            self.offset += MOST_BYTES
        for line in lines:
            self.offset += len(line) + 1
            values = decisions.progress_values(line)
            yield {name: values[name] for name in names if name in values}


def results_so_far(tasks: Collection[int]) -> dict[tuple[str, int], dict[str, Any]]:
    """By lease and index."""
    leases = Lease.objects.filter(state=Lease.OPEN, task__in=tasks)
    rows = Readings.objects.filter(lease__in=leases, taken__isnull=False).values_list(
        "lease", "index", "taken"
    )
    return {
        (lease, index): {
            name: json.loads(found["value"]) for name, found in (taken or {}).items() if found["value"]
        }
        for lease, index, taken in rows
    }


def why_unwatched(run: Run, task: Task, lease: str, index: int) -> str:
    """For a unit that has finished: a warning, if `stop_when` reads a value that it never reported.

    A result that is missing has a warning of its own.
    """
    stop_when = expressions.parse(task.spec.stop_when)
    rules = task.spec.work.results
    names = [name for name in stop_when.names if name not in rules and name not in CONSTANTS]
    if not names:
        return ""
    point = task.units.values_list("point", flat=True).get(index=index)
    params = decisions.stopping_params(task.spec, run.params, point)
    wanted = [name for name in names if name not in params]
    reads_only_params = not wanted and rules.keys().isdisjoint(stop_when.names)
    reported = _reported(Log(run.id, lease, index, "progress"))
    if reads_only_params and reported.isdisjoint(names):
        return f"`stop_when: {stop_when.text}` was never checked, as it reads no live value."
    missing = [name for name in wanted if name not in reported]
    if not missing:
        return ""
    close = nearest(missing[0], reported)
    hint = f'; did you mean "{close}"?' if close else "."
    return (
        f"`stop_when: {stop_when.text}` could not be checked: {listed(missing)} is no parameter or result, "
        f"and was not found in $SIMWEB_PROGRESS{hint}"
    )


def _reported(log: Log, most_lines: int = 200) -> set[str]:
    """The names in its first and last lines. The write lock is held, so those between are not read."""
    first = log.read(0, MOST_BYTES // 16).splitlines()[:most_lines]
    last = log.read(max(log.size - MOST_BYTES // 16, 0), MOST_BYTES // 16).splitlines()[-most_lines:]
    return {name for line in {*first, *last} for name in decisions.progress_values(line)}
