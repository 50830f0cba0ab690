"""`/healthz`: whether the parts that runs depend on answer. It needs no sign-in, and tells nothing else."""

import logging
from contextlib import suppress

import redis
from django.contrib.auth.decorators import login_not_required
from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.utils import timezone

from runs.errors import DiskFull
from runs.messaging import notices
from runs.models import Fleet
from runs.scheduling.loop import TERM
from runs.store import blobs

logger = logging.getLogger(__name__)


def parts() -> dict[str, bool]:
    well = dict.fromkeys(("database", "scheduler", "redis", "disk"), False)
    try:
        seen = Fleet.objects.exclude(scheduler="").values_list("scheduler_seen_at", flat=True).first()
        well |= {"database": True, "scheduler": bool(seen and timezone.now() - seen < TERM)}
    except Error as error:
        logger.error("The database failed the health check: %s", error)
    with suppress(redis.RedisError):
        well["redis"] = bool(notices.client().ping())
    with suppress(DiskFull):
        blobs.require_room()
        well["disk"] = True
    return well


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    well = parts()
    # Only the database decides the status: without the others, this process still serves what is stored.
    return JsonResponse({"ok": all(well.values()), **well}, status=200 if well["database"] else 503)
