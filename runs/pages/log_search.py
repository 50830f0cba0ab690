"""Finding text and line numbers in a log of any size, in bounded time and memory."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from runs.core import terminal
from runs.store.logs import Log

BLOCK = 4 << 20
SCANNED_A_REQUEST = 256 << 20
MATCHES_A_REQUEST = 100
CONTEXT = 120  # characters shown on either side of a match
# A longer line is searched in pieces, which overlap by more than the longest text that can be sought.
LONGEST_LINE = 1 << 20
OVERLAP = 8192


@lru_cache(maxsize=16384)
def _line_ends(path: Path, block: int) -> int:
    """Logs only grow, so a whole block's count never changes."""
    with path.open("rb") as file:
        file.seek(block * BLOCK)
        return file.read(BLOCK).count(b"\n")


def line_at(log: Log, offset: int) -> int:
    """The number, from 1, of the line that holds this byte."""
    blocks, rest = divmod(min(offset, log.size), BLOCK)
    before = sum(_line_ends(log.path, block) for block in range(blocks))
    return 1 + before + log.read(blocks * BLOCK, rest).count(b"\n")


def search(log: Log, text: str, start: int) -> dict[str, Any]:
    """The lines from `start` on that show `text`, in any case and whatever its colours.

    `next` is where to go on from, or None at the log's end.
    """
    needle = text.lower()
    size = log.size
    end = min(size, start + SCANNED_A_REQUEST)
    matches: list[dict[str, Any]] = []
    position = start
    while needle and position < end and len(matches) < MATCHES_A_REQUEST:
        position += _search_block(log, needle, position, matches)
    return {"matches": matches, "next": position if needle and position < size else None, "size": size}


def _search_block(log: Log, needle: str, start: int, matches: list[dict[str, Any]]) -> int:
    """Adds to `matches`, and gives how many bytes it has dealt with."""
    data = log.read(start, BLOCK + LONGEST_LINE)
    is_cut = len(data) == BLOCK + LONGEST_LINE
    if (line_end := data.find(b"\n", BLOCK)) >= 0:
        data = data[: line_end + 1]
        is_cut = False
    # Most blocks hold no match, and this tells so at a fraction of the cost of going line by line.
    plain = terminal.ESCAPES.sub("", data.decode(errors="replace")).lower()
    if needle in plain:
        offset = start
        lines = zip(data.split(b"\n"), plain.split("\n"), strict=True)
        for number, (raw, lowered) in enumerate(lines, line_at(log, start)):
            match = _match(raw, needle) if needle in lowered else None
            if match:
                matches.append({"offset": offset + match.offset, "line": number, "parts": match.parts})
            offset += len(raw) + 1
            if match and offset > start + len(data):
                return _next_line(log, start + len(data)) - start
            if len(matches) == MATCHES_A_REQUEST:
                return offset - start
    return len(data) - OVERLAP if is_cut else len(data) or BLOCK


class _Match(NamedTuple):
    offset: int  # within its line
    parts: list[str]  # what stands before the match, the match, and what follows it


def _match(raw: bytes, needle: str) -> _Match | None:
    """None if the text was overwritten, as a progress bar's is."""
    shown = terminal.shown(raw.decode(errors="replace"))
    if not (found := re.search(re.escape(needle), shown, re.IGNORECASE)):
        return None
    before = shown[: found.start()]
    parts = [before[-CONTEXT:], found[0], shown[found.end() : found.end() + CONTEXT]]
    # Near enough to pick a row of a very long line. Without escapes it is exact.
    return _Match(min(len(before.encode()), len(raw) - 1), parts)


def _next_line(log: Log, offset: int) -> int:
    for chunk in log.chunks(offset, offset + SCANNED_A_REQUEST):
        if b"\n" in chunk:
            return offset + chunk.index(b"\n") + 1
        offset += len(chunk)
    return offset
