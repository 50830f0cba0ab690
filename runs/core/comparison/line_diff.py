"""The lines that differ between two texts, in hunks."""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

CONTEXT = 3
# The shortest diff takes a bit of memory for each pair of lines.
_MOST_PAIRS = 200_000_000
_MOST_STEPS = 10_000_000_000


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
    """The lines kept."""
    codes = {line: code for code, line in enumerate({*old, *new})}
    for block in _common_blocks([codes[line] for line in old], [codes[line] for line in new]):
        for step in range(block.size):
            yield block.a + step, block.b + step


def _common_blocks(old: list[int], new: list[int]) -> list[Any]:
    from rapidfuzz.distance import Indel, Levenshtein  # not before it is needed, for an idle server's memory

    # Levenshtein's edits keep a changed line beside the one that it replaces, and take little memory.
    most_edits = _MOST_STEPS // max(len(old), len(new), 1)
    edits = Levenshtein.distance(old, new, score_cutoff=most_edits, score_hint=64)
    if edits > most_edits:
        return []
    blocks = Levenshtein.editops(old, new, score_hint=edits).as_matching_blocks()
    if len(old) * len(new) > _MOST_PAIRS:
        return blocks
    longest = Indel.editops(old, new).as_matching_blocks()
    return max(blocks, longest, key=lambda found: sum(block.size for block in found))
