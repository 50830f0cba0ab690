"""The smallest edits that lead from one text to another, any of which can be made without the others."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from runs.core.comparison import line_diff

# Of 100. Neighbouring lines that were each only retouched are edits of their own; a rewritten passage is one.
_RETOUCHED = 50


class Edit(NamedTuple):
    """The old lines from `old_start` up to `old_end` give way to those new ones. They count from 0."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def lines_of(text: bytes) -> list[bytes]:
    return io.BytesIO(text).readlines()


def between(before: bytes, after: bytes) -> list[Edit]:
    found: list[Edit] = []
    for hunk in line_diff.hunks(before, after):
        for is_context, lines in groupby(hunk.lines, lambda line: line.mark == " "):
            if not is_context:
                found += _split(list(lines))
    return found


def _split(block: list[line_diff.Line]) -> Iterator[Edit]:
    from rapidfuzz import fuzz  # not before it is needed, for an idle server's memory

    removed = [line.text for line in block if line.mark == "-"]
    added = [line.text for line in block if line.mark == "+"]
    old = block[0].old
    new = block[0].new
    is_line_by_line = len(removed) == len(added) and all(
        fuzz.ratio(before[:1000], after[:1000]) >= _RETOUCHED
        for before, after in zip(removed, added, strict=True)
    )
    if not is_line_by_line:
        yield Edit(old, old + len(removed), new, new + len(added))
        return
    for step in range(len(removed)):
        yield Edit(old + step, old + step + 1, new + step, new + step + 1)


def applied(before: bytes, after: bytes, edits: Iterable[Edit]) -> bytes:
    old = lines_of(before)
    new = lines_of(after)
    lines = []
    done = 0
    for edit in sorted(set(edits)):
        lines += old[done : edit.old_start]
        lines += new[edit.new_start : edit.new_end]
        done = edit.old_end
    return b"".join(lines + old[done:])
