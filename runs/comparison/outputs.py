"""Two runs' output files: the same by hash, or else held against each other by their numbers."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from runs.core import summaries
from runs.core.comparison import table_files, values
from runs.core.comparison.patch import FileChange
from runs.core.comparison.points import Pair, Result
from runs.core.comparison.tolerances import FileTolerances, Tolerances
from runs.core.comparison.values import ADDED, AGREEING, CLOSE, DIFFERENT, IDENTICAL, REMOVED, Tolerance
from runs.core.wording import listed
from runs.errors import NotFound
from runs.models import Attempt, Run
from runs.store import blobs
from simweb_formats.findings import BY_HASH, COMPARED, Field
from workers.protocol.files import Entry
from workers.protocol.quantities import format_size

# Larger files are compared by hash alone.
LARGEST_TABLE = 64 * 1024**2
LARGEST_JSON = 16 * 1024**2
LARGEST_TEXTS = 2 * 1024**2  # both together, for a diff


@dataclass
class Output:
    pair: Pair
    path: str
    baseline: Entry | None
    other: Entry | None
    tolerances: FileTolerances

    @property
    def same_bytes(self) -> bool:
        old, new = self.baseline, self.other
        return bool(
            old and new and (old.get("sha256"), old.get("link")) == (new.get("sha256"), new.get("link"))
        )

    @cached_property
    def on_server(self) -> bool:
        """Not so with `keep: host`."""
        hashes = [entry["sha256"] for entry in (self.baseline, self.other) if entry and "sha256" in entry]
        return not blobs.missing(hashes)

    @property
    def change(self) -> FileChange:
        return FileChange(self.baseline, self.other, blobs.read)

    @property
    def is_readable(self) -> bool:
        return self.change.size <= LARGEST_TEXTS and self.on_server

    @property
    def status(self) -> str:
        return self._finding[0]

    @property
    def detail(self) -> str:
        return self._finding[1]

    @property
    def basis(self) -> str:
        """What the status rests on: COMPARED, BY_HASH, UNREADABLE or PENDING."""
        if self.status == DIFFERENT and not (self.table or self.path.endswith(".json")):
            return BY_HASH
        return COMPARED

    @property
    def fields(self) -> list[Field]:
        """Each array or column, the worst first."""
        return [Field(**vars(column)) for column in self.table.columns] if self.table else []

    def _hashes(self, suffixes: tuple[str, ...], largest: int) -> list[str]:
        """Of both files, if they are of that kind and small enough to open."""
        files = [e for e in (self.baseline, self.other) if e and "sha256" in e and e["size"] <= largest]
        return (
            [e["sha256"] for e in files] if len(files) == 2 and self.path.lower().endswith(suffixes) else []
        )

    @cached_property
    def table(self) -> table_files.Columns | None:
        if hashes := self._hashes(table_files.SUFFIXES, LARGEST_TABLE):
            with suppress(NotFound, UnicodeError, csv.Error):
                return _columns(
                    *hashes, self.pair.tolerances.of_file(self.pair.task, self.path).default or Tolerance()
                )
        return None

    @cached_property
    def _finding(self) -> tuple[str, str]:
        if not (self.baseline and self.other):
            return REMOVED if self.baseline else ADDED, ""
        if self.same_bytes:
            return IDENTICAL, ""
        if self.table:
            return self.table.status, self.table.detail
        if hashes := self._hashes((".json",), LARGEST_JSON):
            with suppress(NotFound):
                if found := self._as_json(hashes):
                    return found
        sizes = [format_size(entry.get("size", 0)) for entry in (self.baseline, self.other)]
        unread = "" if self.on_server else "; it stayed on its host, so only its hash is compared"
        return DIFFERENT, " → ".join(dict.fromkeys(sizes)) + unread

    def _as_json(self, hashes: list[str]) -> tuple[str, str] | None:
        documents = [summaries.parse(blobs.read(sha256))[0] for sha256 in hashes]
        if None in documents:
            return None
        # Ignored keys are those of summaries.
        options = (
            self.pair.tolerances
            if self.path == "summary.json"
            else Tolerances(override=self.pair.tolerances.of_file(self.pair.task, self.path).default)
        )
        old, new = (Result(0, 0, {}, "succeeded", document) for document in documents)
        found = replace(self.pair, baseline=old, other=new, tolerances=options).values
        if moved := [value.key.partition(".")[2] for value in found if value.status not in AGREEING]:
            return DIFFERENT, f"{listed(moved, most=4)} moved"
        close = values.worst({value.status for value in found}) == CLOSE
        return CLOSE, "its values moved slightly" if close else "the values compared are the same"


@lru_cache(maxsize=512)
def _columns(before: str, after: str, tolerance: Tolerance) -> table_files.Columns:
    with (
        io.TextIOWrapper(blobs.open_blob(before), "utf-8-sig", newline="") as old,
        io.TextIOWrapper(blobs.open_blob(after), "utf-8-sig", newline="") as new,
    ):
        return table_files.compare(old, new, tolerance)


def settle(files: Iterable[Output], seconds: float | None = None) -> None:
    """Compare many files at once. Those not done after `seconds` go on in the background, and are PENDING.

    Without this, asking for a file's status waits until that one is compared.
    """
    for file in files:
        file.status  # noqa: B018


def of_runs(baseline: Run, other: Run, names: Sequence[str], pairs: Iterable[Pair]) -> Iterator[Output]:
    before, after = _listings(baseline, names), _listings(other, names)
    for pair in pairs:
        old = before.get((pair.task, pair.baseline.index)) if pair.baseline else None
        new = after.get((pair.task, pair.other.index)) if pair.other else None
        yield from of_pair(pair, old, new)


def of_pair(pair: Pair, before: list[Entry] | None, after: list[Entry] | None) -> Iterator[Output]:
    old, new = ({entry["path"]: entry for entry in entries or ()} for entries in (before, after))
    for path in sorted(old | new):
        if not pair.tolerances.of_file(pair.task, path).ignored:
            yield Output(pair, path, old.get(path), new.get(path), pair.tolerances.of_file(pair.task, path))


def _listings(run: Run, names: Sequence[str]) -> dict[tuple[str, int], list[Entry]]:
    attempts = Attempt.objects.counting().filter(unit__task__run=run.id, unit__task__name__in=names)
    rows = attempts.exclude(outputs=None).order_by().values_list("unit__task__name", "index", "outputs")
    return {(task, index): entries or [] for task, index, entries in rows}
