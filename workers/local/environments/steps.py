"""What the code that prepares a unit's environment may ask of its attempt."""

import threading
from collections.abc import Mapping
from typing import Protocol


class Steps(Protocol):
    """Each of these raises `Interrupted` if the unit is stopped meanwhile."""

    @property
    def interrupt(self) -> threading.Event:
        """Set once the unit is stopped."""

    def step(self, argv: list[str], env: Mapping[str, str], seconds: float | None = None) -> tuple[int, str]:
        """Run a command in the unit's folder, as its user. Gives the exit code and the output."""

    def say(self, text: str) -> None:
        """Add to the unit's log."""

    def wait_for(self, lock: threading.Lock) -> None: ...

    def read_source(self, path: str) -> bytes:
        """A file of the snapshot, by its path from the starting folder."""
