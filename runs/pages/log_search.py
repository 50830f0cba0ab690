"""Finding text and line numbers in a log of any size, in bounded time and memory."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from runs.store.logs import Log

BLOCK = 4 << 20
SCANNED_A_REQUEST = 256 << 20
MATCHES_A_REQUEST = 100
CONTEXT = 120  # bytes shown on either side of a match

_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f]")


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
    """The lines from `start` on that hold `text`, whatever the case of its ASCII letters.

    `next` is where to go on from, or None at the log's end.
    """
    needle, size = text.encode().lower(), log.size
    end = min(size, start + SCANNED_A_REQUEST)
    matches: list[dict[str, Any]] = []
    position = start
    while needle and position < end and len(matches) < MATCHES_A_REQUEST:
        position += _search_block(log, needle, position, matches)
    return {"matches": matches, "next": position if needle and position < size else None, "size": size}


def _search_block(log: Log, needle: bytes, start: int, matches: list[dict[str, Any]]) -> int:
    """Adds to `matches`, and gives how many bytes it has dealt with."""
    data = log.read(start, BLOCK + len(needle) - 1).lower()
    done = line = counted = 0
    while len(matches) < MATCHES_A_REQUEST:
        if (found := data.find(needle, done)) < 0:
            return max(done, BLOCK)
        line = (line or line_at(log, start)) + data.count(b"\n", counted, found)
        counted = found
        matches.append(
            {"offset": start + found, "line": line, "parts": _excerpt(log, start + found, len(needle))}
        )
        done = data.find(b"\n", found) + 1 or _next_line(log, start + len(data)) - start
    return done


def _next_line(log: Log, offset: int) -> int:
    for chunk in log.chunks(offset, offset + SCANNED_A_REQUEST):
        if b"\n" in chunk:
            return offset + chunk.index(b"\n") + 1
        offset += len(chunk)
    return offset


def _excerpt(log: Log, offset: int, length: int) -> list[str]:
    """What stands before the match, the match, and what follows it."""
    before = re.split(rb"[\r\n]", log.read(max(0, offset - CONTEXT), min(offset, CONTEXT)))[-1]
    after = re.split(rb"[\r\n]", log.read(offset + length, CONTEXT))[0]
    return [
        _ESCAPES.sub(b"", part).decode(errors="replace") for part in (before, log.read(offset, length), after)
    ]
