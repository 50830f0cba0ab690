"""For requests that stay open: who is watching, and waiting for notices on their behalf."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeVar
from urllib.parse import urlsplit

from channels.layers import get_channel_layer
from django.conf import settings
from django.contrib.auth import get_user
from django.db import InterfaceError, OperationalError, connection
from django.http import parse_cookie
from django.http.request import split_domain_port, validate_host

from runs import accounts
from runs.api.access import bearer_secret
from runs.models import Identity

logger = logging.getLogger(__name__)

T = TypeVar("T")

RESUBSCRIBE_SECONDS = 30  # in case Redis was out of reach

# Threads that last, and so keep their database connections.
_threads = ThreadPoolExecutor(4, thread_name_prefix="watching")


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    def call() -> T:
        try:
            return function(*arguments)
        except (OperationalError, InterfaceError) as error:
            logger.error("The database failed a viewer that was waiting for news: %s", error)
            connection.close()
            raise

    return await asyncio.get_running_loop().run_in_executor(_threads, call)


def identify(scope: Mapping[str, Any]) -> Identity | None:
    """By bearer token, or by the session of a page of this site. Call it again to see if that still holds."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    host = headers.get("host", "")
    if not validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS):
        return None
    if (secret := bearer_secret(headers.get("authorization", ""))) is not None:
        token = accounts.authenticate_token(secret)
        return token.identity if token else None
    # A browser sends cookies with any site's WebSocket, but it also says which site that is.
    origin = headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != host and origin not in settings.CSRF_TRUSTED_ORIGINS:
        return None
    key = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
    user = get_user(SimpleNamespace(session=import_module(settings.SESSION_ENGINE).SessionStore(key)))  # type: ignore[arg-type]
    return user if isinstance(user, Identity) else None


class Notices:
    """The groups that have had a notice since they were last taken. A slow reader piles up nothing."""

    def __init__(self) -> None:
        self._groups: set[str] = set()
        self._arrived = asyncio.Event()

    def add(self, group: str) -> None:
        self._groups.add(group)
        self._arrived.set()

    async def take(self, timeout: float) -> set[str]:
        """Empty if none came in time."""
        if timeout > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._arrived.wait()
        self._arrived.clear()
        groups, self._groups = self._groups, set()
        return groups


@contextmanager
def _despite_redis() -> Iterator[None]:
    """As Redis returns, the layer's reader and a subscription may both reconnect their one socket.
    That raises asyncio's errors, not Redis's, so no narrower class would do.
    """
    try:
        yield
    except Exception as error:
        logger.info("Notices are out of reach: %r", error)


def _stop_if_cancelled() -> None:
    """Redis's client sends under `wait_for`, which in Python 3.11 can drop a cancellation."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


@asynccontextmanager
async def listening(groups: Iterable[str]) -> AsyncIterator[Notices]:
    """While Redis is down no notice comes, and the caller's own timeouts keep it going."""
    layer, notices, groups = get_channel_layer(), Notices(), list(groups)
    channel = None

    async def relay(name: str) -> None:
        while True:
            notices.add((await layer.receive(name))["group"])

    with _despite_redis():
        channel = await layer.new_channel()
        for group in groups:
            await layer.group_add(group, channel)
    relaying = asyncio.create_task(relay(channel)) if channel else None
    try:
        _stop_if_cancelled()
        yield notices
    finally:
        if relaying:
            await asyncio.sleep(0)  # the layer forgets a channel only when a receive on it is cancelled
            relaying.cancel()
            with _despite_redis():
                for group in groups:
                    await layer.group_discard(group, channel)


async def stay_subscribed() -> None:
    """With no subscription, the layer's reader sleeps 0.1 s at a time, and a short run's end would wait."""
    while True:
        async with listening([]):
            await asyncio.sleep(RESUBSCRIBE_SECONDS)
