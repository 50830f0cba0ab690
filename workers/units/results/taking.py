"""Takes a unit's results in child processes, which are kept for a while, since a sweep's units come fast."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from simweb_formats.child import Child, Limits
from simweb_formats.errors import Unreadable
from workers.protocol.results import Curve, Rule, Taken

LIMITS = Limits(seconds=120, memory=2 * 1024**3)
IDLE_SECONDS = 10


@dataclass(frozen=True)
class Copy:
    """The file that a glob matched elsewhere, or why there is none."""

    name: str = ""
    path: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Places:
    """Where a unit's files are, on this machine."""

    log: str
    home: str = ""  # no link may lead out of it
    folders: tuple[str, ...] = ()  # the first in which a glob matches counts
    started_at: float = 0  # files that were laid out before this are not the unit's
    log_lacks_start: bool = False  # the unit went on from a checkpoint
    log_lacks_end: bool = False
    was_stopped: bool = False  # so a last line with no end may be cut short
    copies: dict[str, Copy] = field(default_factory=dict)  # by glob, in place of `folders`

    def with_copies(self, copies: dict[str, Copy]) -> "Places":
        return replace(self, copies=copies)


@dataclass
class Results:
    taken: dict[str, Taken] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)


class Taker:
    """Safe to use from any thread."""

    def __init__(self, limits: Limits = LIMITS) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._idle: list[Child] = []
        self._used_at = 0.0

    def take(self, rules: dict[str, Rule], places: Places, growing: bool = False) -> Results:
        results = Results()
        with self._child() as child:
            for name, rule in rules.items():
                try:
                    found = child.call(
                        "workers.units.results.reading:read", rule.model_dump(), asdict(places), growing
                    )
                except (Unreadable, OSError) as error:
                    found = {"problem": f"in {rule.file or 'the log'}, {error}"}
                if curve := found.pop("curve", None):
                    results.curves[name] = Curve(**curve)
                if "problem" in found:  # a file's name may not be Unicode
                    found["problem"] = found["problem"].encode(errors="replace").decode()
                results.taken[name] = Taken(**found)
        return results

    def tidy(self) -> None:
        """End the children if none has been needed of late."""
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    @contextmanager
    def _child(self) -> Iterator[Child]:
        with self._lock:
            child = self._idle.pop() if self._idle else Child(self._limits)
        try:
            yield child
        finally:
            with self._lock:
                self._idle.append(child)
                self._used_at = time.monotonic()
