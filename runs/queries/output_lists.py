"""An attempt's outputs, for those who ask for a page or a file of them at a time.

The list is one JSON text, so the latest long ones are kept parsed. Otherwise each request would read it all.
"""

import threading
from collections import OrderedDict
from functools import cached_property

from runs.models import Attempt
from workers.protocol.files import Entry

LONG = 200
# Older lists are dropped while more entries than this are kept. The latest stays, however long.
KEPT_ENTRIES = 150_000


class OutputList:
    """Shared among requests, so no one may change it."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries

    @cached_property
    def by_address(self) -> dict[str, Entry]:
        return {_in_url(entry["path"]): entry for entry in self.entries}


_lock = threading.Lock()
_kept: OrderedDict[tuple[object, ...], OutputList] = OrderedDict()


def of_attempt(attempt: Attempt | None) -> OutputList:
    if attempt is None:
        return OutputList([])
    # Its outputs are written with its ending, which a lost attempt can get twice.
    key = attempt.id, attempt.lease_id, attempt.outcome, attempt.ended_at
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key]
    found = OutputList(attempt.outputs or [])
    if len(found.entries) > LONG:
        _keep(key, found)
    return found


def _keep(key: tuple[object, ...], found: OutputList) -> None:
    with _lock:
        _kept[key] = found
        while len(_kept) > 1 and sum(len(kept.entries) for kept in _kept.values()) > KEPT_ENTRIES:
            _kept.popitem(last=False)


def _in_url(path: str) -> str:
    """A name that isn't UTF-8 reaches Django with its odd bytes still percent-encoded."""
    if path.isascii():
        return path
    return "".join(f"%{ord(c) - 0xDC00:02X}" if "\udc80" <= c <= "\udcff" else c for c in path)
