"""`runs/ID/wait/`: holds the request, without a thread, until the run ends. The API's view then answers."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from django.db import InterfaceError, OperationalError

from runs.core.states import ACTIVE
from runs.errors import NotFound
from runs.live.subscriptions import identify, in_thread, listening
from runs.messaging import notices
from runs.models import Run, prepared
from runs.queries import lookup

DEFAULT_SECONDS, MAX_SECONDS = 30.0, 300.0
LOOK_SECONDS = 2.0

_state = prepared.Prepared(lambda run: Run.objects.filter(id=run).order_by().values_list("state"), int)


def _is_active(run_id: int) -> bool:
    return any(state in ACTIVE for (state,) in _state(run_id))


def _timeout(scope: Mapping[str, Any]) -> float:
    try:
        seconds = float(
            parse_qs(scope["query_string"].decode("latin-1")).get("timeout", [DEFAULT_SECONDS])[-1]
        )
    except ValueError:
        return 0  # the view says what is wrong with it
    return min(seconds, MAX_SECONDS) if math.isfinite(seconds) else 0


async def hold(scope: Mapping[str, Any], run: str) -> None:
    """`run` is a number, or @NAME."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + _timeout(scope)
    with suppress(OperationalError, InterfaceError, NotFound):
        run_id = int(run) if run.isdecimal() else await in_thread(lookup.run_number, run)
        if not await in_thread(lambda: _is_active(run_id) and identify(scope)):
            return
        async with listening([notices.ended_group(run_id)]) as heard:
            while (left := deadline - loop.time()) > 0 and await in_thread(_is_active, run_id):
                if await heard.take(min(left, LOOK_SECONDS)):
                    return
