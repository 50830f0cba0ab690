"""Leaves the database to other writers now and then, during a long series of changes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

# SQLite keeps no queue of writers. One that waits looks again at least this often, so it can't miss a rest.
REST_SECONDS = 0.11
BUSY_SECONDS = 0.1  # between rests


class Pace:
    def __init__(self, rest_seconds: float = REST_SECONDS) -> None:
        self._rest_seconds = rest_seconds if connection.vendor == "sqlite" else 0
        self._busy_seconds = 0.0
        self._rests_until = 0.0

    @property
    def rest_left(self) -> float:
        return max(self._rests_until - time.monotonic(), 0)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Waits out any rest first."""
        time.sleep(self.rest_left)
        began = time.monotonic()
        yield
        self._busy_seconds += time.monotonic() - began
        if self._busy_seconds > BUSY_SECONDS:
            self._busy_seconds = 0
            self._rests_until = time.monotonic() + self._rest_seconds
