"""The child processes that read users' files for the server.

Starting one costs far more than reading a small file, so each serves many calls, and ends once it is idle.
"""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from simweb_formats.child import Child, Limits

LIMITS = Limits(seconds=30, memory=4 * 1024**3)
MOST_AT_ONCE = 3
IDLE_SECONDS = 3

_places = threading.Semaphore(MOST_AT_ONCE)
_lock = threading.Lock()
_idle: dict[Child, float] = {}  # since when


@contextmanager
def borrowed() -> Iterator[tuple[Child, str]]:
    """A reader, and an empty folder for what it unpacks."""
    with _places, tempfile.TemporaryDirectory(prefix="simweb-reader-") as scratch:
        with _lock:
            reader = _idle.popitem()[0] if _idle else Child(LIMITS)
        try:
            yield reader, scratch
        finally:
            with _lock:
                _idle[reader] = time.monotonic()
                _watch()


_watcher: threading.Thread | None = None


def _watch() -> None:
    global _watcher
    if not _watcher:
        _watcher = threading.Thread(target=_end_idle_readers, name="readers", daemon=True)
        _watcher.start()


def _end_idle_readers() -> None:
    global _watcher
    while True:
        time.sleep(IDLE_SECONDS / 3)
        with _lock:
            for reader, since in list(_idle.items()):
                if time.monotonic() - since > IDLE_SECONDS:
                    del _idle[reader]
                    reader.close()
            if not _idle:
                _watcher = None
                return
