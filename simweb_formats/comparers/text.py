"""Any text: line by line, the words must match and the numbers agree. Spacing makes no difference.

A number belongs to the field named by the last word before it on its line, so `energy = 1.5` is `energy`.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from simweb_formats import child
from simweb_formats.comparers import cells
from simweb_formats.comparers.meter import Meter
from simweb_formats.comparers.source import Source
from simweb_formats.findings import MOST_FIELDS, Tally
from simweb_formats.tolerances import FieldTolerances

_UNNAMED = "numbers"
_WORDS = "words"
_BATCH = 100_000
_NAME = re.compile(r"[^\W\d]\w*")
# What PostScript, SVG and office documents say about when they were written.
_STAMP = re.compile(r"^%%CreationDate:.*|<(dc:date|dcterms:created|dcterms:modified)\b[^>]*>[^<]*")
# Matplotlib makes these up anew for each SVG file.
_RANDOM_ID = re.compile(r'(?<=["#])(?:[mph]|image|C[0-9a-f]+_[0-9a-f]+_)[0-9a-f]{10}(?=[")])')

Line = tuple[int, str]


def compare(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    with old.open_text() as before, new.open_text() as after:
        comparer = LineComparer(tolerances)
        for number in comparer.add_all(_lines(before, old.name), _lines(after, new.name)):
            if number % 1000 == 0:
                child.report_progress(old.fraction_read(before))
    return comparer.tally()


def _lines(file: Iterable[str], name: str) -> Iterator[Line]:
    is_document = name.lower().endswith((".svg", ".ps", ".eps", "docprops/core.xml"))
    ids: dict[str, str] = {}
    for number, line in enumerate(file, 1):
        if is_document:
            line = _STAMP.sub("", line)
            line = _RANDOM_ID.sub(lambda found: ids.setdefault(found[0], f"id{len(ids)}"), line)
        if line.strip():
            yield number, unicodedata.normalize("NFC", line)


@dataclass
class _Batch:
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def locate(self, position: int) -> str:
        return f"line {self.lines[position]:,}"


class LineComparer:
    def __init__(self, tolerances: FieldTolerances) -> None:
        self.tolerances = tolerances
        self._meters: dict[str, Meter | None] = {}  # None for a field that is ignored
        self._batches: dict[str, _Batch] = {}
        self._waiting = 0
        self._line_counts = [0, 0]
        self._reworded = 0
        self._first_reworded = ""

    def add_all(self, old: Iterable[Line], new: Iterable[Line]) -> Iterator[int]:
        """Yields how many lines are done."""
        for done, (before, after) in enumerate(zip_longest(old, new), 1):
            self._line_counts[0] += before is not None
            self._line_counts[1] += after is not None
            if before and after:
                self._add(before[0], before[1], after[1])
            yield done

    def tally(self) -> Tally:
        self._flush()
        tally = Tally()
        for name, meter in self._meters.items():
            if meter:
                tally.fields.append(meter.field())
            else:
                tally.ignored.append(name)
        before, after = self._line_counts
        if before != after:
            tally.differences.append(f"{after:,} line{'s' * (after != 1)}, not {before:,}")
        if self._reworded and self.tolerances.of(_WORDS) is None:
            tally.ignored.append(_WORDS)
        elif self._reworded:
            more = f" and {self._reworded - 1:,} more" if self._reworded > 1 else ""
            tally.differences.append(f"the words differ on {self._first_reworded}{more}")
        return tally

    def _add(self, line: int, old: str, new: str) -> None:
        old_words, old_numbers = cells.split(old)
        new_words, new_numbers = (old_words, old_numbers) if old == new else cells.split(new)
        if old_words != new_words:
            self._reworded += 1
            self._first_reworded = self._first_reworded or f"line {line:,}"
            return
        name = _UNNAMED
        for words, before, after in zip(old_words, old_numbers, new_numbers, strict=False):
            if words and (names := _NAME.findall(" ".join(words[-3:]))):
                name = names[-1]
            batch = self._batches.get(name) or self._batch(name)
            batch.old.append(before)
            batch.new.append(after)
            batch.lines.append(line)
        self._waiting += len(old_numbers)
        if self._waiting > _BATCH:
            self._flush()

    def _batch(self, name: str) -> _Batch:
        if name not in self._meters:
            allowance = self.tolerances.of(name)
            if len(self._meters) >= MOST_FIELDS and allowance == self.tolerances.of(_UNNAMED):
                name = _UNNAMED
            if name not in self._meters:
                self._meters[name] = None if allowance is None else Meter(name, allowance)
        return self._batches.setdefault(name, _Batch())

    def _flush(self) -> None:
        for name, batch in self._batches.items():
            if meter := self._meters[name]:
                cells.add(meter, batch.old, batch.new, batch.locate)
            batch.old = []  # the meter may keep the batch, for its line numbers
            batch.new = []
        self._batches = {}
        self._waiting = 0
