"""The arrays of a unit's output, drawn by themselves or against the same point's in another run."""

from collections.abc import Sequence
from typing import Any

from runs.comparison import readers
from runs.core.comparison.patch import raw
from runs.core.problems import Invalid
from runs.core.sweeps.points import point_key
from runs.core.wording import quoted
from runs.errors import NotFound
from runs.models import Attempt, Run, Unit
from runs.store import blobs
from simweb_formats.errors import Unreadable
from workers.protocol.files import Entry

MOST_POINTS = 10_000


def view(
    entries: Sequence[Entry], array: str = "", at: str = "", near: Sequence[int] = (), most: int = MOST_POINTS
) -> dict[str, Any]:
    """Of one file, or of the baseline's and another. See `simweb_formats.views.view`."""
    return _read("view", entries, array, at, near, most)


def table_curves(entries: Sequence[Entry], first: Sequence[str], most: int) -> dict[str, Any]:
    return _read("table_curves", entries, first, most)


def _read(function: str, entries: Sequence[Entry], *arguments: Any) -> dict[str, Any]:
    name = entries[0]["path"]
    paths = [blobs.verified_path(entry["sha256"]) for entry in entries]
    try:
        with readers.borrowed() as (reader, scratch):
            return reader.call(f"simweb_formats.views:{function}", paths, name, scratch, *arguments)
    except Unreadable as error:
        raise Invalid(f"{quoted(name)} can't be shown: {error}.") from None


def entry_of(attempt: Attempt | None, path: str, whose: str) -> Entry:
    """`path` may be spelled as pages spell a name that isn't Unicode."""
    for entry in (attempt and attempt.outputs) or ():
        if "sha256" in entry and raw(path) in (
            raw(entry["path"]),
            entry["path"].encode(errors="backslashreplace"),
        ):
            return entry
    raise NotFound(f"{whose} has no output {quoted(path)}.")


def counterpart(unit: Unit, baseline: Run) -> Attempt | None:
    """The baseline's attempt at the same point and replicate of the same task."""
    units = Unit.objects.filter(task__run=baseline.id, task__name=unit.task.name, replicate=unit.replicate)
    wanted = point_key(unit.point)
    for other, point in units.values_list("id", "point").iterator():
        if point_key(point) == wanted:
            return Attempt.objects.counting().filter(unit=other).first()
    return None
