"""Threads for hosts' reports, which know how far behind they are."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class ReportThreads(ThreadPoolExecutor):
    def __init__(self, count: int, name: str) -> None:
        super().__init__(count, name)
        self._waits_since: dict[Future[Any], float] = {}

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        answer = super().submit(function, *arguments, **options)
        self._waits_since[answer] = time.monotonic()
        answer.add_done_callback(self._waits_since.pop)
        return answer

    def longest_wait(self) -> float:
        """The seconds for which a report has gone unanswered."""
        waits_since = self._waits_since.copy()  # the threads change it meanwhile
        now = time.monotonic()
        return now - min(waits_since.values(), default=now)
