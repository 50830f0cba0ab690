"""A large fleet's heartbeats share commits. With one each, they would never let go of the write lock."""

import threading
import time
from typing import NamedTuple

from runs.hosts import lifecycle
from runs.messaging import notices
from runs.models import Host, prepared
from runs.transitions import changing
from workers.protocol.reports import Report

HOSTS_AT_ONCE = 20  # in each second, so many hosts' heartbeats are written as they come


class _Heartbeat(NamedTuple):
    report: Report
    waits_since: float


_lock = threading.Lock()
_second = 0
_written_this_second: set[int] = set()  # hosts
_unrecorded: dict[int, _Heartbeat] = {}  # by host


def put_off(host: Host, report: Report) -> bool:
    """Takes a report that says only that its host is alive. False if the caller must write it now."""
    global _second
    now = time.monotonic()
    with _lock:
        if int(now) != _second:
            _second = int(now)
            _written_this_second.clear()
        if len(_written_this_second) < HOSTS_AT_ONCE:
            _written_this_second.add(host.id)
            return False
        earlier = _unrecorded.get(host.id)
        _unrecorded[host.id] = _Heartbeat(report, earlier.waits_since if earlier else now)
    return True


def longest_wait() -> float:
    """The seconds for which a heartbeat has gone unrecorded."""
    now = time.monotonic()
    with _lock:
        return max((now - heartbeat.waits_since for heartbeat in _unrecorded.values()), default=0)


def is_due() -> bool:
    return bool(_unrecorded)


def record() -> None:
    with _lock:
        noted = _unrecorded.copy()
    with changing() as change:
        for host in prepared.get_each(Host, list(noted)):
            report = noted[host.id].report
            if not host.removed and host.instance == report.instance:
                lifecycle.mark_heard(change, change.track(host))
                lifecycle.note_load(host, report)
        change.groups.add(notices.HOSTS)
    with _lock:
        for host_id in noted:
            del _unrecorded[host_id]
