"""The web application: WebSockets through Channels, and HTTP through Django on a pool of threads.

Django's own ASGI handler gives each request a new thread, and so a new database connection, which
halves the rate. It would also copy each upload to a temporary file before anyone checks its token.
"""

import asyncio
import gc
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote_to_bytes

from channels.routing import ProtocolTypeRouter, URLRouter
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import DatabaseError, InterfaceError, connection
from django.urls import get_resolver
from django.utils.encoding import repercent_broken_unicode

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
_django: Any = get_wsgi_application()

from runs import token_use  # noqa: E402
from runs.core import aliases  # noqa: E402
from runs.hosts import heartbeats, pulse  # noqa: E402
from runs.live import long_poll, subscriptions  # noqa: E402
from runs.live.gateway import Gateway, stated_length  # noqa: E402
from runs.live.report_threads import ReportThreads  # noqa: E402
from runs.live.sockets import websocket_urlpatterns  # noqa: E402

_WAIT = re.compile(rf"/api/v1/runs/([0-9]{{1,18}}|{aliases.REFERENCE})/wait/")
NOTED_SECONDS = 1  # between the commits of what requests have only noted
# A report that is larger carries files or much log, and takes the disk's time.
LIGHT_REPORT = 32 * 1024

_gateway = Gateway(_django)
# Each kind of request has threads of its own. So readers don't queue behind writers that wait for the
# database's lock, and no heartbeat queues behind files.
_WRITERS = max(settings.WEB_THREADS // 3, 1)
_for_reading = ThreadPoolExecutor(max(settings.WEB_THREADS - _WRITERS, 1), "reading")
_for_writing = ThreadPoolExecutor(_WRITERS, "writing")
_for_light_reports = ReportThreads(4, "light-reports")
_for_heavy_reports = ReportThreads(4, "heavy-reports")


def _threads_for(scope: dict[str, Any]) -> Executor:
    if scope["path"] == "/api/v1/host/report/":
        return _for_light_reports if stated_length(scope) <= LIGHT_REPORT else _for_heavy_reports
    if scope["method"] in ("GET", "HEAD") or "/blobs/" in scope["path"]:  # storing files takes no lock
        return _for_reading
    return _for_writing


async def _http(scope: dict[str, Any], receive: Any, send: Any) -> None:
    if "\ufffd" in scope["path"]:  # an output's name need not be UTF-8; its odd bytes stay percent-encoded
        scope["path"] = repercent_broken_unicode(unquote_to_bytes(scope["raw_path"])).decode()
    if scope["method"] == "GET" and (match := _WAIT.fullmatch(scope["path"])):
        await long_poll.hold(scope, match[1])
    await _gateway.serve(scope, receive, send, _threads_for(scope))


async def _pulse() -> None:
    while True:
        unanswered = max(_for_light_reports.longest_wait(), _for_heavy_reports.longest_wait())
        await asyncio.to_thread(pulse.beat, unanswered + heartbeats.longest_wait())
        await asyncio.sleep(pulse.SECONDS)


def _try_to(record: Callable[[], None]) -> None:
    try:
        record()
    except (DatabaseError, InterfaceError):  # it stays noted, for the next time
        connection.close()


async def _keep_recording(is_due: Callable[[], bool], record: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(NOTED_SECONDS)
        if is_due():
            await asyncio.get_running_loop().run_in_executor(_for_writing, _try_to, record)


async def _lifespan(scope: dict[str, Any], receive: Any, send: Any) -> None:
    await receive()
    get_resolver().check()  # imports the views now, and not during the first request
    # A large reply makes many objects and no cycles, so the default pace of collection is wasted on it.
    gc.freeze()
    gc.set_threshold(20_000)
    # After each statement a thread waits this long for one that computes. A request has dozens of them.
    sys.setswitchinterval(0.0005)
    chores = [
        asyncio.create_task(_pulse()),
        asyncio.create_task(subscriptions.stay_subscribed()),
        asyncio.create_task(_keep_recording(token_use.is_due, token_use.record)),
        asyncio.create_task(_keep_recording(heartbeats.is_due, heartbeats.record)),
    ]
    await send({"type": "lifespan.startup.complete"})
    await receive()
    for chore in chores:
        chore.cancel()
    await send({"type": "lifespan.shutdown.complete"})


application = ProtocolTypeRouter(
    {"http": _http, "websocket": URLRouter(websocket_urlpatterns), "lifespan": _lifespan}
)
