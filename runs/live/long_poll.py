"""`runs/ID/wait/`: holds the request, without a thread, until the run or its loop ends. The view answers."""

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
from runs.reuse import rounds

DEFAULT_SECONDS, MAX_SECONDS = 30.0, 300.0
LOOK_SECONDS = 2.0

_state = prepared.Prepared(
    lambda run: Run.objects.filter(id=run).order_by().values_list("state", "round_state"), int
)


def _is_active(run_id: int) -> bool:
    return any(state in ACTIVE for state, _ in _state(run_id))


def _awaited(run_id: int) -> int | None:
    """The run if it is active, or else the round of its loop that is."""
    for state, round_state in _state(run_id):
        if state in ACTIVE:
            return run_id
        if round_state == Run.FOLLOWED:
            latest = rounds.latest(lookup.run(run_id))
            return latest.id if latest.is_active else None
    return None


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
        awaited = await in_thread(_awaited, run_id)
        if awaited is None:
            return
        while awaited and loop.time() < deadline:
            if not (identity := await in_thread(identify, scope)):
                return
            await _end_of(awaited, identity.id, deadline)
            awaited = await in_thread(_awaited, awaited)


async def _end_of(run_id: int, identity_id: int, deadline: float) -> None:
    """Or news of whoever waits, such as a revocation."""
    loop = asyncio.get_running_loop()
    async with listening([notices.ended_group(run_id), notices.identity_group(identity_id)]) as heard:
        while (left := deadline - loop.time()) > 0 and await in_thread(_is_active, run_id):
            if await heard.take(min(left, LOOK_SECONDS)):
                return
