"""Two runs unit by unit, as the API gives them: each summary value, output and log, with its status."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from runs.comparison import logs, outputs, pairing
from runs.comparison.logs import LogDiff
from runs.comparison.outputs import Output
from runs.comparison.overview import Study
from runs.core.comparison import patch, points, values
from runs.core.comparison.points import Pair, Value
from runs.core.comparison.values import AGREEING, DIFFERENT, IDENTICAL, MISSING, UNCHECKED, UNREADABLE
from runs.errors import NotFound
from runs.models import Run

PATCHES = ("outputs", "logs")
# The bytes of text that are compared line by line for one reply.
PATCH_BUDGET = 32 * 1024**2
MOST_COLUMNS = 100


@dataclass
class UnitComparison:
    study: Study
    other: Run
    task: str = ""
    unit: int | None = None  # its index in the baseline
    with_outputs: bool = True
    with_values: bool = True
    patches: Collection[str] = ()
    limit: int | None = None  # of the units that are listed; all are counted
    _spent: int = 0
    _wanted: int = 0  # the units that would be listed without a limit
    _counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def runs(self) -> list[Run]:
        return [self.study.baseline, self.other]

    def units(self) -> Iterator[dict[str, Any]]:
        """A batch of them is in memory at a time."""
        for pairs in pairing.batched(self._pairs()):
            for unit in self._batch(pairs):
                if self.study.options.differences and not _differs(unit):
                    continue
                self._wanted += 1
                if self.limit is None or self._wanted <= self.limit:
                    yield unit

    def totals(self) -> dict[str, Any]:
        """The rest of the reply, once all of `units` has been read."""
        totals = {
            "runs": [run.id for run in self.runs],
            "agree": all(status in AGREEING for status in self._counts["units"]),
            "counts": {name: points.count(self._counts[name]) for name in ("units", "values", "outputs")},
        }
        if self.limit is not None:
            totals["unlisted"] = max(self._wanted - self.limit, 0)
        return totals

    def _pairs(self) -> Iterable[Pair]:
        study = self.study
        names = study.task_names(self.other, self.task)
        if self.unit is None:
            return study.pairs(self.other, names)
        tasks = (study.pairing(self.other.id, name) for name in names)
        if chosen := [pair for task in tasks if (pair := task.pair_of(min(self.unit, 2**31 - 1)))]:
            return chosen
        raise NotFound(f"Run {study.baseline.id} has no unit {self.unit} in {self.task or 'any task'}.")

    def _batch(self, pairs: list[Pair]) -> list[dict[str, Any]]:
        files = list(outputs.of_runs(self.study.baseline, self.other, pairs)) if self.with_outputs else []
        outputs.settle(files)
        by_pair = defaultdict(list)
        for file in files:
            by_pair[id(file.pair)].append(file)
        units = [self._unit(pair, by_pair[id(pair)]) for pair in pairs]
        if "logs" in self.patches:
            for unit, log in zip(units, logs.of_pairs(self.runs, pairs), strict=True):
                unit["log"] = self._log(log)
        self._counts["units"].update(unit["status"] for unit in units)
        self._counts["values"].update(value.status for pair in pairs for value in pair.values)
        self._counts["outputs"].update(map(_counted_status, files))
        return units

    def _unit(self, pair: Pair, files: list[Output]) -> dict[str, Any]:
        listed_values = [
            value for value in pair.values if self.with_values and self._shows(value.key, value.status)
        ]
        listed_files = [file for file in files if self._shows(f"{pair.task}/{file.path}", file.status)]
        return {
            "task": pair.task,
            "point": pair.either.point,
            "replicate": pair.either.replicate,
            "indexes": [side and side.index for side in pair.sides],
            "states": pair.states,
            "troubles": [trouble or None for trouble in pair.troubles],
            "status": _whole_status(pair, files),
            "values": [_value(value) for value in listed_values],
            "outputs": [self._output(file) for file in listed_files],
        }

    def _shows(self, name: str, status: str) -> bool:
        options = self.study.options
        if options.differences and status in AGREEING:
            return False
        return options.search.casefold() in name.casefold()

    def _output(self, file: Output) -> dict[str, Any]:
        hashes = [entry and entry.get("sha256") for entry in (file.baseline, file.other)]
        found: dict[str, Any] = {
            "path": file.path,
            "status": file.status,
            "detail": file.detail,
            "basis": file.basis,
            "sha256": hashes,
        }
        if file.same_bytes:
            return found
        moved = [column for column in file.fields if column.status != IDENTICAL]
        if moved or file.is_table:
            found["columns"] = [asdict(column) for column in moved[:MOST_COLUMNS]]
        if "outputs" in self.patches:
            change = file.change
            is_text = file.is_readable and self._affords(change.size) and not change.is_binary
            found["patch"] = patch.as_text(change.hunks) if is_text else None
        return found

    def _log(self, log: LogDiff) -> dict[str, Any]:
        text = patch.as_text(log.hunks) if self._affords(log.size) else None
        status = IDENTICAL if log.same else DIFFERENT
        return {"status": status, "patch": text, "complete": log.complete and text is not None}

    def _affords(self, size: int) -> bool:
        if self._spent + size > PATCH_BUDGET:
            return False
        self._spent += size
        return True


def _counted_status(file: Output) -> str:
    """What a point left behind when it didn't succeed is counted as that, not as identical or different."""
    return file.pair.unchecked_status or file.status


def _whole_status(pair: Pair, files: list[Output]) -> str:
    if not pair.is_comparable:
        return pair.status
    # The summary counts by its values, each under its own tolerance.
    of_files = values.worst({file.status for file in files if file.path != "summary.json"})
    if pair.status == UNREADABLE and of_files in AGREEING:
        return UNREADABLE
    return values.worst({pair.status, of_files})


def _differs(unit: dict[str, Any]) -> bool:
    return unit["status"] not in AGREEING or ("log" in unit and unit["log"]["status"] != IDENTICAL)


def _value(value: Value) -> dict[str, Any]:
    both = value.baseline, value.other
    return {
        "key": value.key,
        "status": value.status,
        "values": [None if one is MISSING else one for one in both],
        "kinds": [values.kind(one) for one in both],
        "delta": None if value.status in UNCHECKED else values.delta(*both),
    }
