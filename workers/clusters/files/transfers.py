"""Runs uploads and downloads beside the polls, each on a thread and a login of its own."""

import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from workers.clusters.login_node import Channel
from workers.clusters.reachability import MAX_PAUSE, shortest_pause
from workers.protocol.backoff import OutageBackoff

IDLE_SECONDS = 60
RETRY_SECONDS = 2


class Transfer(NamedTuple):
    work: Callable[[], Any]
    done: Callable[[Any], object]  # is given what `work` returns
    failed: Callable[[Exception], object]


class Transfers:
    """Callbacks go through `deliver` to the thread that owns the board."""

    def __init__(self, channel: Channel, deliver: Callable[[Callable[[], None]], None]) -> None:
        self.channel = channel
        self._deliver = deliver
        self.pending = 0
        # New logins can be refused, as when a ticket expires, while the one for polls stays open.
        self.backoff = OutageBackoff(MAX_PAUSE)
        self._work: queue.SimpleQueue[Transfer | None] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="cluster transfers", daemon=True).start()

    @property
    def is_ready(self) -> bool:
        return not self.pending and time.monotonic() >= self.backoff.retry_at

    def start(
        self, work: Callable[[], Any], done: Callable[[Any], object], failed: Callable[[Exception], object]
    ) -> None:
        self.pending += 1
        self._work.put(Transfer(work, done, failed))

    def close(self) -> None:
        self._work.put(None)

    def _run(self) -> None:
        while True:
            try:
                transfer = self._work.get(timeout=IDLE_SECONDS)
            except queue.Empty:
                self.channel.session.close()
                continue
            if not transfer:
                self.channel.session.close()
                return
            work, done, failed = transfer
            try:
                self._deliver(partial(self._done, done, work()))
            except Exception as error:
                self.channel.session.close()
                self._deliver(partial(self._failed, failed, error))

    def _done(self, callback: Callable[[Any], object], value: object) -> None:
        self.pending -= 1
        self.backoff.reset()
        callback(value)

    def _failed(self, callback: Callable[[Exception], object], error: Exception) -> None:
        self.pending -= 1
        self.backoff.failed(shortest_pause(str(error), usual=RETRY_SECONDS))
        callback(error)
