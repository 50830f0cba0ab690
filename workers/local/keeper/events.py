"""The keeper's event loop: a handler for each file descriptor."""

from __future__ import annotations

import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CLOSED = -1


class Events:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}

    def handle_one(self, seconds: float | None) -> None:
        """Only one, since a handler may close or reopen the other descriptors that were ready."""
        milliseconds = None if seconds is None else seconds * 1000
        ready = self._poll.poll(milliseconds)
        if ready:
            fd, _ = ready[0]
            self._handlers[fd]()

    def watch(self, fd: int, handler: Callable[[], object]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def watch_for_room(self, fd: int, wanted: bool) -> None:
        """Whether its handler is also called when it can be written to."""
        events = select.POLLIN
        if wanted:
            events |= select.POLLOUT
        self._poll.register(fd, events)

    def move_to_back(self, fd: int) -> None:
        """So that a descriptor which is always ready can't keep the others waiting."""
        self._poll.unregister(fd)
        self._poll.register(fd, select.POLLIN)

    def unwatch(self, fd: int) -> None:
        del self._handlers[fd]
        self._poll.unregister(fd)

    def close(self, fd: int) -> None:
        if fd != CLOSED:
            self.unwatch(fd)
            os.close(fd)
