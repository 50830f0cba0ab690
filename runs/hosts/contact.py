"""A host that waits for the answer to a long report can send no other, so its waiting counts as contact."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from runs.hosts import lifecycle
from runs.models import Host, prepared
from runs.transitions import changing

T = TypeVar("T")

PAUSE_SECONDS = 1.0


def kept_up(host: Host, steps: Iterable[T]) -> Iterator[T]:
    """The steps of storing a report. Between them, now and then, the host is marked as heard."""
    due = time.monotonic() + PAUSE_SECONDS
    for step in steps:
        if time.monotonic() >= due:
            _mark_heard(host)
            due = time.monotonic() + PAUSE_SECONDS
        yield step


def _mark_heard(before: Host) -> None:
    with changing() as change:
        host = prepared.get(Host, before.id)
        if host and not host.removed and host.instance == before.instance:
            lifecycle.mark_heard(change, change.track(host))
