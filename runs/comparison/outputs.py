"""Two runs' output files: the same by hash, or else held against each other by their contents."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from runs.comparison import file_jobs, pairing, results
from runs.comparison.file_jobs import Job
from runs.core import summaries
from runs.core.comparison import values
from runs.core.comparison.patch import FileChange
from runs.core.comparison.points import Pair, Result
from runs.core.comparison.tolerances import FileTolerances
from runs.core.comparison.values import ADDED, AGREEING, CLOSE, DIFFERENT, IDENTICAL, REMOVED, Tolerance
from runs.core.wording import listed
from runs.errors import Damaged, NotFound
from runs.models import Run
from runs.store import blobs
from simweb_formats.findings import BY_HASH, UNREADABLE, Field, Finding, by_hash
from simweb_formats.tolerances import Allowance, FieldTolerances
from workers.protocol.files import Entry
from workers.protocol.quantities import format_size

PAGE_SECONDS = 2  # that a page waits for comparisons, before it shows their progress instead
LARGEST_SUMMARY = 16 * 1024**2
LARGEST_TEXTS = 2 * 1024**2  # both together, for a diff


@dataclass
class Output:
    pair: Pair
    path: str
    baseline: Entry | None
    other: Entry | None
    tolerances: FileTolerances
    _finding: Finding | None = field(default=None, init=False, repr=False)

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
    def finding(self) -> Finding:
        if not self._finding:
            settle([self])
        assert self._finding
        return self._finding

    @property
    def status(self) -> str:
        return self.finding.status

    @property
    def detail(self) -> str:
        if self.basis == BY_HASH and self.baseline and self.other:
            sizes = [format_size(entry.get("size", 0)) for entry in (self.baseline, self.other)]
            return f"{' → '.join(dict.fromkeys(sizes))}; {self.finding.detail}"
        return self.finding.detail

    @property
    def basis(self) -> str:
        """What the status rests on: COMPARED, BY_HASH, UNREADABLE or PENDING."""
        return self.finding.basis

    @property
    def fields(self) -> list[Field]:
        """Each array or column, the worst first."""
        return self.finding.fields

    @property
    def is_table(self) -> bool:
        return self.finding.format == "table"

    def _finding_or_job(self) -> Finding | Job:
        """A job, where it takes a reader to tell."""
        old, new = self.baseline, self.other
        if not (old and new):
            return Finding(REMOVED if old else ADDED)
        if self.same_bytes:
            return Finding(IDENTICAL)
        if "link" in old or "link" in new:
            sides = [f"a link to {entry['link']}" if "link" in entry else "a file" for entry in (old, new)]
            return Finding(DIFFERENT, " → ".join(sides))
        if not all(blobs.is_stored(entry["sha256"]) for entry in (old, new)):
            return by_hash("it stayed on its host")
        if self.path == "summary.json" and max(old["size"], new["size"]) <= LARGEST_SUMMARY:
            with suppress(NotFound, Damaged):
                return self._as_summaries(old, new)
        rules = tuple((rule.pattern, _allowance(rule.tolerance)) for rule in self.tolerances.fields)
        tolerances = FieldTolerances(_allowance(self.tolerances.default), rules)
        return Job.of(old["sha256"], new["sha256"], self.path, old["size"] + new["size"], tolerances)

    def _as_summaries(self, *entries: Entry) -> Finding:
        """Its values are results, and go by the tolerances of their keys."""
        documents = [summaries.parse(blobs.read(entry["sha256"]))[0] for entry in entries]
        if None in documents:
            return by_hash("it is not valid JSON", UNREADABLE)
        old, new = (Result(0, 0, {}, "succeeded", document) for document in documents)
        found = replace(self.pair, baseline=old, other=new).values
        if moved := [value.key.partition(".")[2] for value in found if value.status not in AGREEING]:
            return Finding(DIFFERENT, f"{listed(moved, most=4)} moved")
        close = values.worst({value.status for value in found}) == CLOSE
        return Finding(CLOSE, "its values moved slightly" if close else "the values compared are the same")


def _allowance(tolerance: Tolerance | None) -> Allowance | None:
    return None if tolerance is None else Allowance(float(tolerance.rtol), float(tolerance.atol))


def settle(files: Iterable[Output], seconds: float | None = None) -> None:
    """Compare many files at once. Those not done after `seconds` go on in the background, and are PENDING.

    Without this, asking for a file's status waits until that one is compared.
    """
    needs = [(file, file._finding_or_job()) for file in files if not file._finding]
    found = file_jobs.obtain((need for _, need in needs if isinstance(need, Job)), seconds)
    for file, need in needs:
        file._finding = found[need] if isinstance(need, Job) else need


def of_runs(baseline: Run, other: Run, pairs: Iterable[Pair]) -> Iterator[Output]:
    for batch in pairing.batched(pairs):
        before = _listings(baseline, [(pair.task, pair.baseline.index) for pair in batch if pair.baseline])
        after = _listings(other, [(pair.task, pair.other.index) for pair in batch if pair.other])
        for pair in batch:
            old = before.get((pair.task, pair.baseline.index)) if pair.baseline else None
            new = after.get((pair.task, pair.other.index)) if pair.other else None
            yield from of_pair(pair, old, new)


def of_pair(pair: Pair, before: list[Entry] | None, after: list[Entry] | None) -> Iterator[Output]:
    old, new = ({entry["path"]: entry for entry in entries or ()} for entries in (before, after))
    for path in sorted(old | new):
        if not pair.tolerances.of_file(pair.task, path).ignored:
            yield Output(pair, path, old.get(path), new.get(path), pair.tolerances.of_file(pair.task, path))


def _listings(run: Run, units: list[tuple[str, int]]) -> dict[tuple[str, int], list[Entry]]:
    attempts = results.attempts_of(run, units)
    rows = attempts.exclude(outputs=None).values_list("unit__task__name", "index", "outputs")
    return {(task, index): entries or [] for task, index, entries in rows}
