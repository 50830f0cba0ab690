"""The web application: WebSockets through Channels, and HTTP through Django on a pool of threads.

Django's own ASGI handler gives each request a new thread, and so a new database connection, which
halves the rate. It would also copy each upload to a temporary file before anyone checks its token.
"""

import asyncio
import gc
import os
import re
from typing import Any
from urllib.parse import unquote_to_bytes

from a2wsgi import WSGIMiddleware
from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver
from django.utils.encoding import repercent_broken_unicode

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
_django: Any = get_wsgi_application()

from runs.core import aliases  # noqa: E402
from runs.live import long_poll  # noqa: E402
from runs.live.sockets import websocket_urlpatterns  # noqa: E402
from runs.scheduling import loop  # noqa: E402

_WAIT = re.compile(rf"/api/v1/runs/([0-9]{{1,18}}|{aliases.REFERENCE})/wait/")
_for_people: Any = WSGIMiddleware(_django, workers=settings.WEB_THREADS)
# Workers have threads of their own, so that slow downloads can't make a host look silent.
_for_hosts: Any = WSGIMiddleware(_django, workers=4)


async def _http(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if "\ufffd" in scope["path"]:  # an output's name need not be UTF-8; its odd bytes stay percent-encoded
        scope["path"] = repercent_broken_unicode(unquote_to_bytes(scope["raw_path"])).decode()
    if scope["method"] == "GET" and (match := _WAIT.fullmatch(scope["path"])):
        await long_poll.hold(scope, match[1])
    await (_for_hosts if scope["path"] == "/api/v1/host/report/" else _for_people)(scope, receive, send)


async def _pulse() -> None:
    while True:
        await asyncio.to_thread(loop.pulse)
        await asyncio.sleep(loop.WEB_PULSE_SECONDS)


async def _lifespan(scope: dict[str, Any], receive: Any, send: Any) -> None:
    await receive()
    get_resolver().check()  # imports the views now, and not during the first request
    # A large reply makes many objects and no cycles, so the default pace of collection is wasted on it.
    gc.freeze()
    gc.set_threshold(20_000)
    pulse = asyncio.create_task(_pulse())
    await send({"type": "lifespan.startup.complete"})
    await receive()
    pulse.cancel()
    await send({"type": "lifespan.shutdown.complete"})


application = ProtocolTypeRouter(
    {"http": _http, "websocket": URLRouter(websocket_urlpatterns), "lifespan": _lifespan}
)
