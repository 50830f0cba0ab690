"""A unit's summary, from its `summary.json` and what its host read for `results`; and the curves of those."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings

from runs.core import summaries
from runs.models import Attempt, Readings
from runs.store import blobs
from workers.protocol.files import Entry
from workers.protocol.message import Message
from workers.protocol.quantities import format_size
from workers.protocol.results import Curve, Taken

WrittenSummary = tuple[summaries.Summary | None, list[str]]  # with warnings about it


def written_summary(outputs: list[Entry]) -> WrittenSummary:
    """What `summary.json` holds, and warnings about it."""
    sha256 = next((entry.get("sha256") for entry in outputs if entry["path"] == "summary.json"), None)
    if not sha256:
        return None, []
    data = blobs.read(sha256, settings.MAX_SUMMARY + 1)
    if len(data) > settings.MAX_SUMMARY:
        limit = format_size(settings.MAX_SUMMARY)
        return None, [f"summary.json is over {limit} (SIMWEB_MAX_SUMMARY), so it is kept only as a file"]
    return summaries.parse(data)


def keep(
    lease: str, index: int, taken: Mapping[str, Taken], curves: Mapping[str, Curve], log_is_whole: bool = True
) -> None:
    """It replaces what was kept of that attempt."""
    row = Readings(
        lease_id=lease, index=index, taken=_dumped(taken), curves=_dumped(curves), log_is_whole=log_is_whole
    )
    Readings.objects.bulk_create(
        [row], update_conflicts=True, unique_fields=["lease", "index"], update_fields=["taken", "curves"]
    )


def _dumped(messages: Mapping[str, Message]) -> dict[str, Any] | None:
    return {name: message.model_dump() for name, message in messages.items()} or None


def curves_of(attempt: Attempt | None) -> list[dict[str, Any]]:
    if not attempt:
        return []
    rows = Readings.objects.filter(lease=attempt.lease_id, index=attempt.index)
    curves = rows.values_list("curves", flat=True).first() or {}
    return [{"name": name, **curve} for name, curve in curves.items()]
