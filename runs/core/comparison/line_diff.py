"""The lines that differ between two texts, in hunks."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

CONTEXT = 3
# difflib's time grows with the product of the lengths, and faster still on repetitive text.
_MOST_PAIRS = 250_000


class Line(NamedTuple):
    mark: str  # " ", "-" or "+"
    old: int  # how many lines of each text come before it
    new: int
    text: bytes


@dataclass
class Hunk:
    lines: list[Line]

    @property
    def header(self) -> str:
        old = _span(self.lines[0].old, sum(line.mark != "+" for line in self.lines))
        new = _span(self.lines[0].new, sum(line.mark != "-" for line in self.lines))
        return f"@@ -{old} +{new} @@"


def _span(before: int, count: int) -> str:
    return str(before + 1) if count == 1 else f"{before + bool(count)},{count}"


def is_binary(data: bytes) -> bool:
    return b"\0" in data


def hunks(before: bytes, after: bytes, skipped: int = 0) -> list[Hunk]:
    """Only \\n ends a line, as for git. `skipped` lines come before both texts."""
    lines = list(_edits(io.BytesIO(before).readlines(), io.BytesIO(after).readlines()))
    if skipped:
        lines = [Line(mark, old + skipped, new + skipped, text) for mark, old, new, text in lines]
    spans: list[list[int]] = []
    for at, line in enumerate(lines):
        if line.mark == " ":
            continue
        if spans and at - CONTEXT <= spans[-1][1]:
            spans[-1][1] = at + CONTEXT + 1
        else:
            spans.append([max(at - CONTEXT, 0), at + CONTEXT + 1])
    return [Hunk(lines[start:end]) for start, end in spans]


def counts(found: Sequence[Hunk]) -> tuple[int, int]:
    """Lines added and removed."""
    marks = Counter(line.mark for hunk in found for line in hunk.lines)
    return marks["+"], marks["-"]


def _edits(old: list[bytes], new: list[bytes]) -> Iterator[Line]:
    i = j = 0
    for kept_old, kept_new in [*_matches(old, new), (len(old), len(new))]:
        yield from (Line("-", at, j, old[at]) for at in range(i, kept_old))
        yield from (Line("+", kept_old, at, new[at]) for at in range(j, kept_new))
        if kept_old < len(old):
            yield Line(" ", kept_old, kept_new, old[kept_old])
        i, j = kept_old + 1, kept_new + 1


def _matches(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int, int]]:
    """The lines kept. Those that each text has once anchor the rest, as in a patience diff."""
    i = j = 0
    for anchor_old, anchor_new in [*_anchors(old, new), (len(old), len(new))]:
        if anchor_old > i and anchor_new > j:
            yield from ((i + a, j + b) for a, b in _between(old[i:anchor_old], new[j:anchor_new]))
        if anchor_old < len(old):
            yield anchor_old, anchor_new
        i, j = anchor_old + 1, anchor_new + 1


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    pairs = [(at, places[line]) for at, line in enumerate(old) if line in places]
    ends: list[int] = []  # for each length of a rising chain, the pair that ends it lowest
    previous = []
    for number, (_, place) in enumerate(pairs):
        length = bisect_left(ends, place, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [number]
    chain, number = [], ends[-1] if ends else -1
    while number >= 0:
        chain.append(pairs[number])
        number = previous[number]
    return chain[::-1]


def _between(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int, int]]:
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    yield from ((n, n) for n in range(head))
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(left) * len(right) <= _MOST_PAIRS:
        for a, b, size in SequenceMatcher(None, left, right).get_matching_blocks():
            yield from ((head + a + n, head + b + n) for n in range(size))
    elif len(left) == len(right):
        yield from ((head + n, head + n) for n, line in enumerate(left) if line == right[n])
    yield from ((len(old) - n, len(new) - n) for n in range(tail, 0, -1))
