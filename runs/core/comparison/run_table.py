"""Runs side by side: which keys there are, which of them differ, and in what order the runs stand."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runs.core.comparison import values
from runs.core.comparison.noise.findings import DEFAULT_ALPHA
from runs.core.comparison.tolerances import Rule, Tolerances
from runs.core.comparison.values import CLOSE, EXACT, IDENTICAL, MISSING, Tolerance
from runs.core.problems import Invalid
from runs.core.summaries import is_number
from runs.core.sweeps.points import as_number
from runs.core.wording import quoted, suggestion

SECTIONS = ("provenance", "parameters", "environment", "cost", "summaries")
PACKAGES = tuple(
    f"environment:{kind}."
    for kind in ("python.packages", "python.contents", "conda", "programs", "libraries")
)
# No two runs cost exactly the same, so cost differs only beyond this.
COST_NOISE = Tolerance(rtol=0.2, atol=0.5)


@dataclass(frozen=True)
class Options:
    baseline: int | None = None
    tolerances: Tolerances = field(default_factory=Tolerances)  # as asked; each run adds its own rules
    differences: bool = False
    search: str = ""
    sort: str = ""
    noise: bool = False  # a check allows for chance
    alpha: float = DEFAULT_ALPHA


@dataclass
class Record:
    """One run."""

    id: int
    state: str
    sections: dict[str, dict[str, Any]]
    code: tuple[str, ...] = ()  # its snapshots
    # By task, what it can tell of the working tree beside content. Only where a run has the same snapshots.
    beside_code: dict[str, dict[str, object]] = field(default_factory=dict)
    workflow: tuple[str, ...] = ()  # its text, and where units start
    facts: dict[str, dict[str, str]] = field(default_factory=dict)  # what each task ran on
    reused: dict[int, int] = field(default_factory=dict)  # how many units have each earlier run's results
    # By task: earlier runs that computed its units from other code or parameters than this run's.
    other_makers: dict[str, list[int]] = field(default_factory=dict)
    stands_for: dict[str, str] = field(default_factory=dict)  # by task with `from_run`: "equil of run 3"
    previous_round: int | None = None  # the run from which it has inputs `previous.TASK`
    swept: frozenset[str] = frozenset()
    rules: tuple[Rule, ...] = ()  # its workflow's tolerances
    alias: str = ""
    seed: str = "0"
    commit: str = ""  # of its first source that has one
    edited: tuple[str, ...] = ()  # the files that differ from their commits

    def value(self, section: str, key: str) -> Any:
        return self.sections[section].get(key, MISSING)


def check_baseline(baseline: int | None, runs: Sequence[int]) -> None:
    if baseline is not None and baseline not in runs:
        raise Invalid(f"The baseline, run {baseline}, is not among the runs compared.")


def sections_by_key(records: Sequence[Record]) -> dict[str, str]:
    found: dict[str, str] = {}
    for section in SECTIONS:
        for key in dict.fromkeys(key for record in records for key in record.sections[section]):
            found.setdefault(key, section)
    return found


class UnknownSortKey(Invalid):
    """A page goes on without the order."""


class Table:
    """`varying_files` are those that differ among the runs' code, where that is known."""

    def __init__(
        self, records: Sequence[Record], options: Options, varying_files: Sequence[str] = ()
    ) -> None:
        check_baseline(options.baseline, [record.id for record in records])
        self.options = options
        self.varying_files = varying_files
        self.baseline = next((record for record in records if record.id == options.baseline), records[0])
        self.section_of = sections_by_key(records)  # ignored keys too, as runs may be sorted by one
        self.records = self._sorted(records)
        self.others = [record for record in self.records if record is not self.baseline]
        # Runs with the same rules share their tolerances, which remember each key's.
        by_rules = {record.rules: options.tolerances.with_rules(record.rules) for record in records}
        self.tolerances = {record.id: by_rules[record.rules] for record in records}

    def _sorted(self, records: Sequence[Record]) -> list[Record]:
        key = self.options.sort.removeprefix("-")
        if not key:
            return list(records)
        if key not in self.section_of:
            hint = suggestion(key, self.section_of)
            raise UnknownSortKey(f"There is no key {quoted(key)} to sort by{hint}")
        ranks = {record.id: _rank(self.number(record, key)) for record in records}
        ranked = [record for record in records if ranks[record.id]]
        ranked.sort(key=lambda record: ranks[record.id], reverse=self.options.sort.startswith("-"))
        unranked = [record for record in records if not ranks[record.id]]
        return ranked + unranked

    @cached_property
    def _kept(self) -> list[str]:
        """A result is left out if each run that is held against the baseline ignores it."""
        judges = {self.tolerances[record.id] for record in self.others or [self.baseline]}
        kept = []
        for key, section in self.section_of.items():
            if section == "summaries":
                is_ignored = all(tolerances.ignores(key) for tolerances in judges)
            else:
                is_ignored = key != "run" and self.options.tolerances.ignores(key)
            if not is_ignored:
                kept.append(key)
        return kept

    def keys(self, section: str) -> list[str]:
        return [key for key in self._kept if self.section_of[key] == section]

    def value(self, record: Record, key: str) -> Any:
        return record.value(self.section_of[key], key)

    def number(self, record: Record, key: str) -> Any:
        """The value, or the number that a parameter spells."""
        value = self.value(record, key)
        if self.section_of[key] != "parameters" or value is MISSING:
            return value
        spelled = as_number(value)
        return value if spelled is None else spelled

    def status(self, record: Record, key: str) -> str:
        return self._unequal[record.id].get(key, IDENTICAL)

    @cached_property
    def _unequal(self) -> dict[int, dict[str, str]]:
        """For each run, the status of each key that isn't identical to the baseline's."""
        found: dict[int, dict[str, str]] = {record.id: {} for record in self.records}
        for section in SECTIONS:
            before = {key: self.baseline.value(section, key) for key in self.keys(section) if key != "run"}
            for record in self.others:
                found[record.id].update(self._unequal_in(section, before, record))
        return found

    def _unequal_in(self, section: str, before: dict[str, Any], record: Record) -> Iterator[tuple[str, str]]:
        after = record.sections[section]
        tolerance: Tolerance | None = COST_NOISE if section == "cost" else EXACT
        for key, value in before.items():
            if section == "summaries":
                tolerance = self.tolerances[record.id].of_key(key)
            status = values.status(value, after.get(key, MISSING), tolerance or EXACT)
            if status == IDENTICAL:
                continue
            if tolerance is None:  # this run ignores it, though another doesn't
                status = CLOSE
            yield key, status

    @cached_property
    def differing(self) -> set[str]:
        return {key for own in self._unequal.values() for key, status in own.items() if status != CLOSE}

    def changed_keys(self, section: str, record: Record) -> list[str]:
        """Those of the section in which the run disagrees with the baseline."""
        unequal = self._unequal[record.id]
        return [key for key, status in unequal.items() if status != CLOSE and self.section_of[key] == section]

    @cached_property
    def columns(self) -> list[str]:
        words = self.options.search.casefold().split()

        def wanted(key: str) -> bool:
            if not all(word in key.casefold() for word in words):
                return False
            # Hundreds of equal packages and libraries show only to one who searches for them.
            only_if_different = self.options.differences or (key.startswith(PACKAGES) and not words)
            return key in self.differing or not only_if_different

        return [key for key in self._kept if key == "run" or wanted(key)]

    def row(self, record: Record) -> dict[str, Any]:
        return {key: record.sections[self.section_of[key]].get(key, MISSING) for key in self.columns}

    def _deltas(self, record: Record, keys: Sequence[str]) -> dict[str, Any]:
        found = {}
        for key in keys:
            if self.section_of[key] in ("provenance", "environment"):
                continue
            if delta := values.delta(self.number(self.baseline, key), self.number(record, key)):
                found[key] = delta
        return found

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = {
            "columns": self.columns,
            "rows": [],
            "kinds": [],
            "statuses": [],
            "deltas": [],
        }
        for record in self.records:
            row = self.row(record)
            statuses = {key: status for key, status in self._unequal[record.id].items() if key in row}
            document["rows"].append({key: None if value is MISSING else value for key, value in row.items()})
            document["kinds"].append({key: values.kind(value) for key, value in row.items()})
            document["statuses"].append(statuses)
            document["deltas"].append(self._deltas(record, list(statuses)))
        sections: dict[str, list[str]] = {section: [] for section in SECTIONS}
        for key in self.columns:
            sections[self.section_of[key]].append(key)
        return document | {"baseline": self.baseline.id, "sections": sections}


def _rank(value: Any) -> tuple[Any, ...]:
    """Numbers come before text. Empty for what has no place in an order, which goes last either way."""
    if value is MISSING or value is None or value != value:
        return ()
    if is_number(value):
        return 0, value
    if isinstance(value, str):
        return 1, value
    return 1, json.dumps(value)
