"""Shows the files of a unit that is running."""

import os
import stat
from itertools import islice

from workers.protocol.files import is_inside
from workers.protocol.orders import Peek
from workers.protocol.reports import Peeked
from workers.units.folders import open_inside, walk

MAX_FILES = 2000
MAX_BYTES = 1024**2
MAX_LOOKED_AT = 100_000


def peek(order: Peek, home: str) -> Peeked:
    """`home` holds the unit's `out` and `work` folders."""
    if not order.path:
        return Peeked(id=order.id, files=_listing(home))
    if not is_inside(order.path) or not order.path.startswith(("out/", "work/")):
        return Peeked(id=order.id, error=f"{order.path!r} is not a path under out/ or work/.")
    try:
        with open_inside(home, order.path) as file:
            return Peeked(id=order.id, content=file.read(MAX_BYTES), size=os.fstat(file.fileno()).st_size)
    except OSError as error:
        return Peeked(id=order.id, error=f"{order.path!r} can't be read: {error.strerror}.")


def _listing(home: str) -> list[dict[str, object]]:
    """Where there are too many, the newest: those that the unit wrote, not the snapshot's."""
    files = [
        (info.st_mtime, path, info.st_size)
        for folder in ("out", "work")
        if not os.path.islink(f"{home}/{folder}")
        for path, info in islice(walk(home, folder), MAX_LOOKED_AT)
        if stat.S_ISREG(info.st_mode)
    ]
    newest = sorted(files, reverse=True)[:MAX_FILES]
    return [{"path": path, "size": size} for _, path, size in sorted(newest, key=lambda file: file[1])]
