"""What may be seen of a running unit's files, on any kind of host."""

from collections.abc import Iterable
from typing import NamedTuple

from workers.protocol.files import is_inside
from workers.protocol.orders import Peek
from workers.protocol.reports import Peeked

FOLDERS = ("out", "work")
MAX_FILES = 2000
MAX_BYTES = 1024**2


class LiveFile(NamedTuple):
    modified_at: float
    path: str
    size: int


def refusal(order: Peek) -> Peeked | None:
    """The answer to an order for a path that isn't shown. An empty path asks for the listing."""
    shown = tuple(f"{folder}/" for folder in FOLDERS)
    if not order.path or (is_inside(order.path) and order.path.startswith(shown)):
        return None
    return Peeked(id=order.id, error=f"{order.path!r} is not a path under out/ or work/.")


def unreadable(order: Peek, why: object) -> Peeked:
    what = repr(order.path) if order.path else "Its folder"
    return Peeked(id=order.id, error=f"{what} can't be read: {why}.")


def listing(order: Peek, files: Iterable[LiveFile]) -> Peeked:
    """Where there are too many, the newest: those that the unit wrote, not the snapshot's."""
    newest = sorted(files, reverse=True)[:MAX_FILES]
    by_path = sorted(newest, key=lambda file: file.path)
    return Peeked(id=order.id, files=[{"path": file.path, "size": file.size} for file in by_path])
