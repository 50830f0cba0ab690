"""WebSockets. Notices only say that there is more; each socket reads on at its own viewer's pace."""

import asyncio
import logging
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.db import InterfaceError, OperationalError
from django.urls import path

from runs.errors import Damaged, NotFound
from runs.live.subscriptions import Notices, identify, in_thread, listening
from runs.messaging import notices
from runs.models import Task
from runs.queries import lookup
from runs.store.logs import Log

logger = logging.getLogger(__name__)

COMPLETE, TRY_AGAIN, BAD_REQUEST, SIGNED_OUT, UNKNOWN = 1000, 1013, 4400, 4401, 4404
RECHECK_SECONDS = 5.0  # a token can expire, and a notice can be lost


class Closing(Exception):
    def __init__(self, code: int) -> None:
        self.code = code


class Watcher(AsyncJsonWebsocketConsumer):
    """Accepts only a signed-in viewer, and closes as soon as the sign-in ends."""

    channel_layer_alias = "none"  # `listening` joins the groups, so that a socket outlives Redis
    serving: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        try:
            identity = await in_thread(identify, self.scope)
        except (OperationalError, InterfaceError):
            await self.accept()
            await self.close(TRY_AGAIN)
            return
        if not identity:
            await self.close()
            return
        self.identity_group = notices.identity_group(identity.id)
        self.checked = asyncio.get_running_loop().time()
        self.serving = asyncio.create_task(self._serve())

    async def disconnect(self, code: int) -> None:
        if self.serving:
            self.serving.cancel()
            await asyncio.wait([self.serving])

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None, **_: Any) -> None:
        """Viewers have nothing to say."""

    async def _serve(self) -> None:
        accepted = False
        try:
            # Accepted only once it listens, so that whatever happens after the handshake is heard.
            async with listening([self.identity_group, *await self.prepare()]) as self.heard:
                await self.accept()
                accepted = True
                await self.stream()
            code = COMPLETE
        except Closing as closing:
            code = closing.code
        except (NotFound, Damaged):
            code = UNKNOWN
        except (OperationalError, InterfaceError, OSError):
            code = TRY_AGAIN
        with suppress(OSError, RuntimeError):  # the viewer has gone
            if not accepted:
                await self.accept()
            await self.close(code)

    heard: Notices

    async def prepare(self) -> list[str]:
        """The groups to listen to."""
        raise NotImplementedError

    async def stream(self) -> None:
        raise NotImplementedError

    async def pause(self, seconds: float) -> set[str]:
        """Wait for notices, and give their groups."""
        groups = await self.heard.take(seconds)
        now = asyncio.get_running_loop().time()
        if self.identity_group in groups or now - self.checked > RECHECK_SECONDS:
            self.checked = now
            if not await in_thread(identify, self.scope):
                raise Closing(SIGNED_OUT)
        return groups - {self.identity_group}

    def query(self, name: str) -> str:
        return parse_qs(self.scope["query_string"].decode("latin-1")).get(name, [""])[-1]


class LogConsumer(Watcher):
    FRAME_BYTES = 128 * 1024
    LOOK_SECONDS = 0.5

    async def prepare(self) -> list[str]:
        if not re.fullmatch(r"\d{0,18},\d{0,9}", f"{self.query('offset')},{self.query('attempt')}", re.ASCII):
            raise Closing(BAD_REQUEST)
        self.offset = int(self.query("offset") or 0)
        self.number = int(self.query("attempt")) if self.query("attempt") else None
        place = self.scope["url_route"]["kwargs"]
        self.index = place["index"]
        self.task: Task = await in_thread(lambda: lookup.task(lookup.run(place["run"]), place["task"]))
        return [notices.log_group(self.task.id, self.index)]

    def _look(self) -> tuple[Log | None, bool]:
        """The attempt's log, if it has begun, and whether it is complete."""
        try:
            unit = lookup.unit(self.task, self.index)
        except NotFound:
            self.task = lookup.task(lookup.run(self.task.run_id), self.task.name)
            if self.task.ended_at or (self.task.total is not None and self.index >= self.task.total):
                raise
            return None, False  # its sweep isn't known yet
        if not (attempt := lookup.attempt(unit, self.number)):
            return None, not unit.is_active
        self.number = attempt.number
        return Log.of(attempt, self.task.run_id).checked(), bool(attempt.outcome)

    async def stream(self) -> None:
        loop = asyncio.get_running_loop()
        log, looked, complete = None, 0.0, False
        while True:
            sent = bool(log) and await self._send_new(log)
            if complete:
                return
            # New bytes go out without a query. A notice with none behind it may mean the end.
            if not sent or loop.time() - looked > self.LOOK_SECONDS:
                had = log
                (log, complete), looked = await in_thread(self._look), loop.time()
                if complete or (log and not had):
                    continue
            await self.pause(self.LOOK_SECONDS / 10 if sent else self.LOOK_SECONDS)

    async def _send_new(self, log: Log | None) -> bool:
        start = self.offset
        while log and (data := log.read(self.offset, self.FRAME_BYTES)):
            await self.send(bytes_data=data)  # waits while the viewer's connection is full
            self.offset += len(data)
            if len(data) == self.FRAME_BYTES:
                await asyncio.sleep(0)
                await self.pause(0)
        return self.offset > start


class LiveConsumer(Watcher):
    """`?topics=runs,hosts,run.ID,progress.ID` gets `{"changed": [topics]}`."""

    PACE_SECONDS = 0.25

    async def prepare(self) -> list[str]:
        topics = list(filter(None, self.query("topics").split(",")))
        if len(topics) > 250 or not all(
            re.fullmatch(r"runs|hosts|(run|progress)\.[0-9]{1,18}", t) for t in topics
        ):
            raise Closing(BAD_REQUEST)
        return topics

    async def stream(self) -> None:
        while True:
            if changed := await self.pause(RECHECK_SECONDS):
                await self.send_json({"changed": sorted(changed)})
                await asyncio.sleep(self.PACE_SECONDS)


class NoSuchSocket(AsyncJsonWebsocketConsumer):
    channel_layer_alias = "none"

    async def connect(self) -> None:
        await self.close()


websocket_urlpatterns: list[Any] = [
    path("ws/runs/<int:run>/tasks/<str:task>/units/<int:index>/log/", LogConsumer.as_asgi()),
    path("ws/live/", LiveConsumer.as_asgi()),
    path("<path:unknown>", NoSuchSocket.as_asgi()),
    path("", NoSuchSocket.as_asgi()),
]
