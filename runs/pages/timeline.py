"""A run's attempts on a time axis, host by host."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.core.cache import cache
from django.db.models import Count, Max, Min, Q
from django.utils import timezone

from runs.core.states import CANCELLED, FAILED, RUNNING, STOPPED, SUCCEEDED
from runs.core.wording import counted
from runs.models import Attempt, Lease, Run
from workers.protocol.quantities import format_time

MOST_BARS = 400
_TICK_SECONDS = [
    0.01,
    0.05,
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    20,
    30,
    60,
    120,
    300,
    600,
    1800,
    3600,
    7200,
    21600,
    43200,
]


@dataclass
class Bar:
    host: str
    label: str
    link: str
    state: str
    start: datetime
    end: datetime
    left: float = 0  # percent
    width: float = 0
    lane: int = 0

    @property
    def seconds(self) -> float:
        return max(0, (self.end - self.start).total_seconds())


def of_run(run: Run) -> dict[str, Any] | None:
    now = timezone.now()
    bars = _attempts(run, now)
    if batched := len(bars) > MOST_BARS:
        bars = _batches(run, now)
    if not bars:
        return None
    origin = min(bar.start for bar in bars)
    span = max((max(bar.end for bar in bars) - origin).total_seconds(), 0.001)
    hosts = defaultdict(list)
    for bar in sorted(bars, key=lambda bar: bar.start):
        bar.left, bar.width = 100 * (bar.start - origin).total_seconds() / span, 100 * bar.seconds / span
        hosts[bar.host].append(bar)
    step = next((step for step in _TICK_SECONDS if span / step <= 6), 86400 * math.ceil(span / 86400 / 6))
    marks = [n * step for n in range(math.ceil(0.93 * span / step))]
    return {
        "hosts": [(name, own, _assign_lanes(own)) for name, own in sorted(hosts.items())],
        "ticks": [(100 * mark / span, format_time(mark) if mark else "0") for mark in marks],
        "batched": batched,
        "cut": batched and len(bars) == MOST_BARS,
    }


def _attempts(run: Run, now: datetime) -> list[Bar]:
    fields = (
        "lease__host__name",
        "lease__task__name",
        "index",
        "number",
        "outcome",
        "started_at",
        "ended_at",
    )
    begun = Attempt.objects.filter(lease__run=run, started_at__isnull=False).order_by()
    return [
        Bar(
            host,
            f"{task} {index}",
            f"{task}/units/{index}/?attempt={number}",
            outcome or RUNNING,
            start,
            end or now,
        )
        for host, task, index, number, outcome, start, end in begun.values_list(*fields)[: MOST_BARS + 1]
    ]


def _batches(run: Run, now: datetime) -> list[Bar]:
    """A bar for each of the latest leases: the units that ran one after another in one slot.

    A closed lease never changes, so its bar is kept. Otherwise each live refresh of a large sweep's
    page would read all of its attempts again, and slow the sweep itself.
    """
    latest = dict(run.leases.order_by("-leased_at").values_list("id", "state")[:MOST_BARS])
    bars: dict[str, Bar] = cache.get_many(latest)
    fresh = _bars_of(list(latest.keys() - bars.keys()), now)
    cache.set_many({lease: bar for lease, bar in fresh.items() if latest[lease] == Lease.CLOSED}, 3600)
    return [*bars.values(), *fresh.values()]


def _bars_of(leases: list[str], now: datetime) -> dict[str, Bar]:
    states = {
        RUNNING: Q(outcome=""),
        FAILED: ~Q(outcome__in=(SUCCEEDED, CANCELLED, STOPPED)),
        STOPPED: Q(outcome=STOPPED),
        CANCELLED: Q(outcome=CANCELLED),
    }
    batches: Iterable[Mapping[str, Any]] = (
        Attempt.objects.filter(lease__in=leases, started_at__isnull=False)
        .values("lease", "lease__host__name", "lease__task__name")
        .annotate(units=Count("id"), start=Min("started_at"), end=Max("ended_at"))
        .annotate(**{state: Count("id", filter=condition) for state, condition in states.items()})
        .order_by()
    )
    return {
        batch["lease"]: Bar(
            batch["lease__host__name"],
            f"{batch['lease__task__name']}, {counted(batch['units'], 'unit')}",
            f"{batch['lease__task__name']}/",
            next((state for state in states if batch[state]), SUCCEEDED),
            batch["start"],
            now if batch[RUNNING] else batch["end"] or now,
        )
        for batch in batches
    }


def _assign_lanes(bars: list[Bar]) -> int:
    ends: list[datetime] = []
    for bar in bars:
        bar.lane = next((lane for lane, end in enumerate(ends) if end <= bar.start), len(ends))
        ends[bar.lane : bar.lane + 1] = [bar.end]
    return len(ends)
