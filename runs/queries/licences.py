"""The licence pools, as the API and the queue's page show them."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from runs.core.placement.types import Pool


def describe(pools: Iterable[Pool]) -> list[dict[str, Any]]:
    return [
        {"name": pool.name, "seats": pool.seats, "in_use": pool.in_use, "holders": _holders(pool)}
        for pool in pools
    ]


def _holders(pool: Pool) -> list[dict[str, Any]]:
    """A task's leases on one host are told as one."""
    seats: Counter[tuple[int, str, str, float | None]] = Counter()
    for holder in sorted(pool.holders, key=lambda holder: (holder.run, holder.task, holder.host)):
        seats[holder.run, holder.task, holder.host, holder.kept_until] += holder.seats
    return [
        {"run": run, "task": task, "host": host, "seats": count, "kept_until": _moment(until)}
        for (run, task, host, until), count in seats.items()
    ]


def _moment(epoch: float | None) -> datetime | None:
    return None if epoch is None else datetime.fromtimestamp(epoch, UTC)
