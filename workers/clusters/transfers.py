"""Runs uploads and downloads beside the polls, each on a thread and a login of its own."""

import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from workers.clusters.site import Channel

IDLE_SECONDS = 60


class Transfers:
    """Callbacks go through `deliver` to the thread that owns the board."""

    def __init__(self, channel: Channel, deliver: Callable[[Callable[[], None]], None]) -> None:
        self.channel, self._deliver = channel, deliver
        self.pending = 0
        self._work: queue.SimpleQueue[tuple[Callable[..., Any], ...]] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="cluster transfers", daemon=True).start()

    def start(
        self, work: Callable[[], Any], done: Callable[[Any], object], failed: Callable[[Exception], object]
    ) -> None:
        self.pending += 1
        self._work.put((work, done, failed))

    def _run(self) -> None:
        while True:
            try:
                work, done, failed = self._work.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                self.channel.session.close()
                continue
            try:
                self._deliver(partial(self._finish, done, work()))
            except Exception as error:
                self.channel.session.close()
                self._deliver(partial(self._finish, failed, error))

    def _finish(self, callback: Callable[[Any], object], value: object) -> None:
        self.pending -= 1
        callback(value)
