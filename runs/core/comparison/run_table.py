"""Runs side by side: which keys there are, which of them differ, and in what order the runs stand."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from runs.core.comparison import values
from runs.core.comparison.tolerances import Rule, Tolerances
from runs.core.comparison.values import CLOSE, EXACT, IDENTICAL, MISSING, Tolerance
from runs.core.problems import Invalid
from runs.core.summaries import is_number
from runs.core.sweeps.points import as_number
from runs.core.wording import quoted, suggestion

SECTIONS = ("provenance", "parameters", "environment", "cost", "summaries")
PACKAGES = "environment:python.packages."
# No two runs cost exactly the same, so cost differs only beyond this.
COST_NOISE = Tolerance(rtol=0.2, atol=0.5)
LABELLED_PARAMS = 3


@dataclass(frozen=True)
class Options:
    baseline: int | None = None
    tolerance: Tolerance = EXACT
    differences: bool = False
    search: str = ""
    ignore: tuple[str, ...] = ()
    sort: str = ""
    overridden: bool = False
    rules: tuple[Rule, ...] = ()

    @cached_property
    def tolerances(self) -> Tolerances:
        return Tolerances(
            self.rules, self.tolerance if self.tolerance or self.overridden else None, self.ignore
        )

    def ignores(self, key: str) -> bool:
        return self.tolerances.ignores(key)


@dataclass
class Record:
    """One run."""

    id: int
    state: str
    sections: dict[str, dict[str, Any]]
    code: tuple[str, ...] = ()  # its snapshots
    workflow: tuple[str, ...] = ()  # its text, and where units start
    facts: dict[str, dict[str, str]] = field(default_factory=dict)  # what each task ran on
    swept: frozenset[str] = frozenset()

    def value(self, section: str, key: str) -> Any:
        return self.sections[section].get(key, MISSING)


class Table:
    def __init__(self, records: Sequence[Record], options: Options) -> None:
        self.options = options
        by_id = {record.id: record for record in records}
        if options.baseline is not None and options.baseline not in by_id:
            raise Invalid(f"The baseline, run {options.baseline}, is not among the runs compared.")
        self.baseline = records[0] if options.baseline is None else by_id[options.baseline]
        self.section_of: dict[str, str] = {}
        for section in SECTIONS:
            for key in dict.fromkeys(key for record in records for key in record.sections[section]):
                if key == "run" or not options.ignores(key):
                    self.section_of.setdefault(key, section)
        self.records = self._sorted(records)
        self.others = [record for record in self.records if record is not self.baseline]

    def _sorted(self, records: Sequence[Record]) -> list[Record]:
        if not (key := self.options.sort.removeprefix("-")):
            return list(records)
        if key not in self.section_of:
            raise Invalid(f"there is no key {quoted(key)} to sort by{suggestion(key, self.section_of)}")
        ranks = {record.id: _rank(self.number(record, key)) for record in records}
        ranked = [record for record in records if ranks[record.id]]
        ranked.sort(key=lambda record: ranks[record.id], reverse=self.options.sort.startswith("-"))
        return ranked + [record for record in records if not ranks[record.id]]

    def value(self, record: Record, key: str) -> Any:
        return record.value(self.section_of[key], key)

    def number(self, record: Record, key: str) -> Any:
        """The value, or the number that a parameter spells."""
        value = self.value(record, key)
        spelled = as_number(value) if self.section_of[key] == "parameters" and value is not MISSING else None
        return value if spelled is None else spelled

    def status(self, record: Record, key: str) -> str:
        return self._unequal[record.id].get(key, IDENTICAL)

    @cached_property
    def _unequal(self) -> dict[int, dict[str, str]]:
        """For each run, the status of each key that isn't identical to the baseline's."""
        found: dict[int, dict[str, str]] = {record.id: {} for record in self.records}
        for section in SECTIONS:
            tolerance = {"summaries": self.options.tolerance, "cost": COST_NOISE}.get(section, EXACT)
            before = {key: self.baseline.value(section, key) for key in self.keys(section) if key != "run"}
            for record in self.others:
                own, unequal = record.sections[section], found[record.id]
                for key, value in before.items():
                    if (status := values.status(value, own.get(key, MISSING), tolerance)) != IDENTICAL:
                        unequal[key] = status
        return found

    @cached_property
    def differing(self) -> set[str]:
        return {key for own in self._unequal.values() for key, status in own.items() if status != CLOSE}

    def keys(self, section: str) -> list[str]:
        return [key for key, own in self.section_of.items() if own == section]

    def changes(self, section: str, records: Sequence[Record]) -> Iterator[tuple[Record, str, str]]:
        """Each run and key of the section that disagrees with the baseline, and its status."""
        for record in records:
            for key, status in self._unequal[record.id].items():
                if status != CLOSE and self.section_of[key] == section:
                    yield record, key, status

    @cached_property
    def columns(self) -> list[str]:
        words = self.options.search.casefold().split()

        def wanted(key: str) -> bool:
            # An environment's hundreds of equal packages show only to one who searches for them.
            only_if_different = self.options.differences or (key.startswith(PACKAGES) and not words)
            found = all(word in key.casefold() for word in words)
            return found and (key in self.differing or not only_if_different)

        return [key for key in self.section_of if key == "run" or wanted(key)]

    def label(self, record: Record) -> str:
        """What sets the run apart: the parameters that differ, or failing those its code."""
        own = record.sections["parameters"]
        if names := self._labelled:
            parts = [f"{key.removeprefix('params.')}={own[key][:24]}" for key in names if key in own]
            return ", ".join(parts if record.code == self.baseline.code else [*parts, "other code"])
        if not self._code_varies:
            return ""
        provenance = record.sections["provenance"]
        name = next((key.removesuffix(".commit") for key in provenance if key.endswith(".commit")), "")
        if not (commit := provenance.get(f"{name}.commit")):
            return f"snapshot {record.code[0][:7]}" if record.code else ""
        return commit[:7] + (f" + {count} changed" if (count := provenance[f"{name}.changed_files"]) else "")

    @cached_property
    def _code_varies(self) -> bool:
        return any(other.code != self.baseline.code for other in self.others)

    @cached_property
    def _labelled(self) -> list[str]:
        return [key for key in self._params if key in self.differing][:LABELLED_PARAMS]

    def row(self, record: Record) -> dict[str, Any]:
        return {key: record.sections[self.section_of[key]].get(key, MISSING) for key in self.columns}

    def _numbers(self, record: Record, row: dict[str, Any]) -> dict[str, Any]:
        return row | {key: self.number(record, key) for key in self._params}

    @cached_property
    def _params(self) -> list[str]:
        return self.keys("parameters")

    def document(self) -> dict[str, Any]:
        rows, kinds, statuses, deltas = [], [], [], []
        before = self._numbers(self.baseline, self.row(self.baseline))
        for key in (*self.keys("provenance"), *self.keys("environment")):
            before[key] = MISSING  # these have no deltas
        for record in self.records:
            own = self.row(record)
            rows.append({key: None if value is MISSING else value for key, value in own.items()})
            kinds.append({key: values.kind(value) for key, value in own.items()})
            statuses.append({key: status for key, status in self._unequal[record.id].items() if key in own})
            after = self._numbers(record, own)
            moved = ((key, values.delta(before[key], after[key])) for key in statuses[-1])
            deltas.append({key: delta for key, delta in moved if delta})
        return {
            "columns": self.columns,
            "rows": rows,
            "kinds": kinds,
            "statuses": statuses,
            "deltas": deltas,
            "labels": [self.label(record) for record in self.records],
            "baseline": self.baseline.id,
            "sections": {s: [key for key in self.columns if self.section_of[key] == s] for s in SECTIONS},
        }


def _rank(value: Any) -> tuple[Any, ...]:
    """Numbers come before text. Empty for what has no place in an order, which goes last either way."""
    if value is MISSING or value is None or value != value:
        return ()
    return (0, value) if is_number(value) else (1, value if isinstance(value, str) else json.dumps(value))
