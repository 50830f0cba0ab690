"""The numbers in a unit's `$SIMWEB_PROGRESS`, thinned without losing a spike or a NaN."""

import hashlib
import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from django.core.cache.backends.locmem import LocMemCache

from runs.core import summaries
from runs.core.wording import counted
from runs.store.logs import Log

MOST_CURVES = 24
WHOLE_LINES = 10_000
STRETCHES = 1000
BLOCK = 1 << 20  # also the longest line
READ_A_REQUEST = 16 << 20

Record = dict[str, float]

# The file only grows, so a page that follows it has only the new lines read.
_readings = LocMemCache("progress", {"TIMEOUT": 3600, "OPTIONS": {"MAX_ENTRIES": 32}})


@dataclass
class _Reading:
    offset: int = 0
    lines: int = 0
    unreadable: int = 0
    names: list[str] = field(default_factory=list)
    has_more_names: bool = False
    records: dict[int, Record] = field(default_factory=dict)  # by the line's number

    def add(self, line: bytes) -> None:
        self.lines += 1
        numbers = _numbers_in(line)
        if not numbers:
            self.unreadable += bool(line.strip())
            return
        for name in [name for name in numbers if name not in self.names]:
            if len(self.names) < MOST_CURVES:
                self.names.append(name)
            else:
                self.has_more_names = True
                del numbers[name]
        self.records[self.lines] = numbers

    def thin(self) -> None:
        if self.lines <= WHOLE_LINES or not self.records:
            return
        # A power of two, so that a later, wider stretch is made of whole earlier ones.
        width = 2 ** math.ceil(math.log2(self.lines / STRETCHES))
        kept = {min(self.records), max(self.records)}
        for _, lines in groupby(self.records, lambda line: line // width):
            stretch = list(lines)
            for name in self.names:
                kept.update(self._telling_lines(stretch, name))
        self.records = {line: self.records[line] for line in sorted(kept)}

    def _telling_lines(self, stretch: list[int], name: str) -> list[int]:
        """Those of the least and greatest values, and of the first that isn't finite."""
        values = {line: self.records[line][name] for line in stretch if name in self.records[line]}
        finite = [line for line, value in values.items() if math.isfinite(value)]
        telling = [line for line, value in values.items() if not math.isfinite(value)][:1]
        if finite:
            telling += [min(finite, key=values.__getitem__), max(finite, key=values.__getitem__)]
        return telling


def _numbers_in(line: bytes) -> Record:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict):
            leaves = summaries.leaves(record)
            return {key: summaries.as_float(value) for key, value in leaves if summaries.is_number(value)}
    return {}


def _read_on(reading: _Reading, stream: Log) -> bytes:
    """Takes in whole lines, and gives what follows the last one."""
    end = reading.offset + READ_A_REQUEST
    while reading.offset < end:
        block = stream.read(reading.offset, BLOCK)
        whole, line_end, rest = block.rpartition(b"\n")
        if line_end:
            for line in whole.split(b"\n"):
                reading.add(line)
            reading.offset += len(whole) + 1
            reading.thin()
        elif len(block) == BLOCK:
            reading.offset += BLOCK
        if len(block) < BLOCK:
            return rest
    return b""


def of(stream: Log) -> dict[str, Any]:
    """`partial` says that the file is too long for one request, and another will get further."""
    key = hashlib.sha256(bytes(stream.path)).hexdigest()
    size = stream.size
    reading = _readings.get(key)
    if not reading or reading.offset > size:
        reading = _Reading()
    rest = _read_on(reading, stream)
    _readings.set(key, reading)
    if _numbers_in(rest):  # a last line may lack its end
        reading.add(rest)
    is_partial = reading.offset + len(rest) < size
    records = reading.records.values()
    return {
        "curves": [[name, summaries.strict([r.get(name) for r in records])] for name in reading.names],
        "lines": list(reading.records),
        "sampled": reading.lines > WHOLE_LINES,
        "partial": is_partial,
        "notes": _notes(reading, is_partial),
    }


def _notes(reading: _Reading, is_partial: bool) -> list[str]:
    notes = []
    if is_partial:
        notes.append("The rest of the file is still being read.")
    if reading.lines > WHOLE_LINES:
        notes.append(f"{reading.lines:,} lines are thinned to the extremes of each stretch.")
    if reading.unreadable:
        notes.append(f"Left out: {counted(reading.unreadable, 'line')} with no JSON object of numbers.")
    if reading.has_more_names:
        notes.append(f"Only the first {MOST_CURVES} names are plotted.")
    return notes
