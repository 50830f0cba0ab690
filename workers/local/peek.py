"""Shows the files of a unit that is running."""

import os
import stat
from collections.abc import Iterator
from itertools import islice

from workers.local.secrets.spellings import Secrets
from workers.protocol.orders import Peek
from workers.protocol.reports import Peeked
from workers.units import live_files
from workers.units.folders import open_inside, walk
from workers.units.live_files import LiveFile

MAX_LOOKED_AT = 100_000


def peek(order: Peek, home: str, secrets: Secrets) -> Peeked:
    """`home` holds the unit's `out` and `work` folders."""
    if refusal := live_files.refusal(order):
        return refusal
    if not order.path:
        return live_files.listing(order, (file for file in _files(home) if not secrets.name_in(file.path)))
    try:
        with open_inside(home, order.path) as file:
            content = secrets.read_blanked(file.fileno(), order.offset, live_files.MAX_BYTES, growing=True)
            size = os.fstat(file.fileno()).st_size
            return Peeked(id=order.id, content=content, offset=order.offset, size=size)
    except OSError as error:
        return live_files.unreadable(order, error.strerror)


def _files(home: str) -> Iterator[LiveFile]:
    for folder in live_files.FOLDERS:
        if os.path.islink(f"{home}/{folder}"):
            continue
        for path, info in islice(walk(home, folder), MAX_LOOKED_AT):
            if stat.S_ISREG(info.st_mode):
                yield LiveFile(info.st_mtime, path, info.st_size)
