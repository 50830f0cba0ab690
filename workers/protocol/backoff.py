"""How long to pause before trying again. The client, the workers and the server all take it from here.

Each caller keeps its own loop and its own way to wait: on an event, on a queue, or for a supervisor's next
tick. A retry library would own the loop, and would add to the command line's start-up time.
"""

import time


class Backoff:
    """Pauses that start at `first` seconds and grow by `factor` with each try, up to `longest`."""

    def __init__(self, first: float, longest: float, factor: float = 2) -> None:
        self._first = first
        self._longest = longest
        self._factor = factor
        self._pause = first

    def next_pause(self) -> float:
        pause = min(self._pause, self._longest)
        self._pause = pause * self._factor
        return pause

    def reset(self) -> None:
        """After a success, or news: the next pause is the shortest again."""
        self._pause = self._first


class OutageBackoff:
    """Pauses of half the time that something has been failing, up to `longest` seconds.

    For tries that may be slow or irregular, so that their count says little about the outage.
    Its times are by `time.monotonic`.
    """

    def __init__(self, longest: float) -> None:
        self._longest = longest
        self.retry_at = 0.0
        self.failing_since: float | None = None

    def failed(self, shortest: float) -> None:
        now = time.monotonic()
        if self.failing_since is None:
            self.failing_since = now
        pause = max((now - self.failing_since) / 2, shortest)
        self.retry_at = now + min(pause, self._longest)

    def reset(self) -> None:
        self.retry_at = 0.0
        self.failing_since = None
