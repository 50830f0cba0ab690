"""A unit's summary: read exactly, split into keys, and written as strict JSON."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from runs.core.loose_json import LooseReader
from runs.core.notes import assumed_encoding, first_few
from runs.core.summary_warnings import PARTLY_UNREADABLE
from simweb_formats.decoding import Decoded, decode_text

Summary = dict[str, Any]

MAX_DEPTH = 64
MOST_WARNINGS = 5
_NONZERO = re.compile(r"[-+]?[0.]*[1-9](?!\.#)")  # Microsoft's 1.#INF is no finite number


def parse(data: bytes, decode: Callable[[bytes], Decoded] = decode_text) -> tuple[Summary | None, list[str]]:
    """The summary, and warnings. Nothing in the file can make this raise."""
    reading = _Reading(decode)
    try:
        value = reading.read(data)
        too_deep = _is_deeper(value, MAX_DEPTH)
    except RecursionError:
        too_deep = True
    except ValueError as error:
        return None, [f"summary.json is not valid JSON ({error}); the file itself is kept"]
    if too_deep:
        return None, [f"summary.json is nested more than {MAX_DEPTH} deep; the file itself is kept"]
    if not isinstance(value, dict):
        value = {"result": value}
    return value, list(reading.warnings)[:MOST_WARNINGS]


class _Reading:
    def __init__(self, decode: Callable[[bytes], Decoded]) -> None:
        self._decode = decode
        self.warnings: dict[str, None] = {}

    def read(self, data: bytes) -> Any:
        """Raises ValueError if nothing can be read."""
        try:
            return json.loads(data, parse_float=self._json_float, object_pairs_hook=self._mapping)
        except ValueError as error:
            self.warnings.clear()
            return self._read_loosely(data, error)

    def _read_loosely(self, data: bytes, complaint: ValueError) -> Any:
        decoded = self._decode(data)
        reader = LooseReader(decoded.text, self._float, self._mapping)
        value = reader.read()
        if value is None or (value == {} and reader.left_out):
            raise ValueError(first_few(reader.left_out) or complaint)
        if decoded.assumed:
            self.warnings[f"summary.json {assumed_encoding(decoded)}; write it as UTF-8"] = None
        if reader.left_out:
            left_out = first_few(list(dict.fromkeys(reader.left_out)))
            self.warnings = {f"{PARTLY_UNREADABLE}: {left_out}; the rest is kept": None} | self.warnings
        return value

    def _json_float(self, text: str) -> float | str:
        return self._float(text, float(text))

    def _float(self, text: str, value: float) -> float | str:
        is_lost = math.isinf(value) or value == 0
        if is_lost and _NONZERO.match(text):
            self.warnings[
                f"summary.json: {text[:40]} is beyond the range of a double, so it is kept as text"
            ] = None
            return text
        return value

    def _mapping(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            self.warnings["summary.json repeats a key; the last value counts"] = None
        return mapping


def _is_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return depth == 0 or any(
        _is_deeper(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)
    )


def leaves(summary: Mapping[str, Any] | None, prefix: str = "") -> Iterator[tuple[str, Any]]:
    r"""Each leaf under a key of its own: nested keys joined by `.`, a dot within a key written `\.`.

    An array, or an empty object, is one value. An array of one number is that number, since R writes
    every number so. A backslash is doubled only where it could be taken for an escape.
    """
    for name, value in (summary or {}).items():
        if "\\" in name:
            name = re.sub(r"\\(?=[\\.]|\Z)", r"\\\\", name)
        key = prefix + name.replace(".", r"\.")
        if isinstance(value, dict) and value:
            yield from leaves(value, key + ".")
        elif isinstance(value, list) and len(value) == 1 and is_number(value[0]):
            yield key, value[0]
        else:
            yield key, value


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def as_float(value: float) -> float:
    """An integer too large for a double becomes an infinity."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def strict(value: Any) -> Any:
    """The value with its non-finite numbers as the strings "NaN", "Infinity" and "-Infinity"."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return value


class Statistics:
    """The count, mean, min and max of each numeric key. One NaN makes all but the count NaN.

    The sum is exact, so the mean doesn't depend on the order of the units.
    """

    def __init__(self, summaries: Iterable[Mapping[str, Any] | None] = ()) -> None:
        self.values = 0  # that have been read, with one more for each summary
        self._tallies: dict[str, _Tally] = {}
        for summary in summaries:
            self.add(summary)

    def add(self, summary: Mapping[str, Any] | None) -> None:
        self.values += 1
        for key, value in leaves(summary):
            self.values += 1
            if is_number(value):
                if key not in self._tallies:
                    self._tallies[key] = _Tally(value)
                self._tallies[key].add(value)

    def result(self) -> dict[str, dict[str, Any]]:
        return {key: tally.result() for key, tally in self._tallies.items()}


class _Tally:
    _SCALE = 1074  # every double is a whole multiple of 2**-1074

    def __init__(self, first: float) -> None:
        self.count = self.total = 0
        self.low = self.high = first
        self.non_finite = 0.0
        self.has_nan = False

    def add(self, value: float) -> None:
        self.count += 1
        self.low, self.high = min(self.low, value), max(self.high, value)
        if isinstance(value, int) or math.isfinite(value):
            numerator, denominator = value.as_integer_ratio()
            self.total += numerator << (self._SCALE + 1 - denominator.bit_length())
        else:
            self.non_finite += value
            self.has_nan |= math.isnan(value)

    def result(self) -> dict[str, Any]:
        if self.has_nan:
            return {"count": self.count, "mean": math.nan, "min": math.nan, "max": math.nan}
        try:
            mean = self.non_finite or self.total / (self.count << self._SCALE)
        except OverflowError:
            mean = as_float(self.total)
        return {"count": self.count, "mean": mean, "min": self.low, "max": self.high}
