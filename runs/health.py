"""`/healthz`: whether the parts that runs depend on answer. It needs no sign-in, and tells nothing else."""

from contextlib import suppress

import redis
from django.contrib.auth.decorators import login_not_required
from django.db import Error
from django.http import HttpRequest, JsonResponse
from django.utils import timezone

from runs import notices
from runs.errors import DiskFull
from runs.models import Fleet
from runs.scheduler import TERM
from runs.store import blobs


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    parts = dict.fromkeys(("database", "scheduler", "redis", "disk"), False)
    with suppress(Error):
        seen = Fleet.objects.exclude(scheduler="").values_list("scheduler_seen_at", flat=True).first()
        parts |= {"database": True, "scheduler": bool(seen and timezone.now() - seen < TERM)}
    with suppress(redis.RedisError):
        parts["redis"] = bool(notices.client().ping())
    with suppress(DiskFull):
        blobs.require_room()
        parts["disk"] = True
    # Only the database decides the status: without the others, this process still serves what is stored.
    return JsonResponse({"ok": all(parts.values()), **parts}, status=200 if parts["database"] else 503)
