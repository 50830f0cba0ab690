"""Runs Django on threads that never wait for a client.

A request gets a thread once its body has come, and gives it back when its view returns. Bodies go to and
from the disk a piece at a time, on other threads, and the waiting between pieces is the event loop's.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from a2wsgi.wsgi import build_environ
from django.conf import settings
from django.db import connection

from runs.store.arrivals import ARRIVAL, Arrival, BodyWanted, Sink

T = TypeVar("T")
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# A body up to this size is taken in before anyone has checked who sends it.
SMALL_BODY = 256 * 1024
PIECE = 512 * 1024
# An upload that sends nothing for so long is taken to be broken.
STALLED_SECONDS = 600
# Anyone can post the sign-in form, so large forms stay off the disk, and only a few are in memory at once.
LARGE_FORMS = 8


def _refuse_query(*_: object) -> NoReturn:
    raise RuntimeError("A streamed reply may read only files. Pass its content through `Spooled` first.")


def _forbid_queries() -> None:
    # A stream moves from thread to thread, and its open cursor would hold their connections in the past.
    connection.execute_wrappers.append(_refuse_query)


_movers = ThreadPoolExecutor(8, "moving", _forbid_queries)


def _move(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    return asyncio.get_running_loop().run_in_executor(_movers, function, *arguments)


class _Gone(Exception):
    """The client has left."""


class _Body:
    """A request's body, as it comes."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self.held = bytearray()
        self.is_whole = False

    async def gather(self, size: int) -> None:
        """Until more than `size` bytes are held, or all."""
        while not self.is_whole and len(self.held) <= size:
            try:
                async with asyncio.timeout(STALLED_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise _Gone from None
            if message["type"] == "http.disconnect":
                raise _Gone
            self.held += message.get("body", b"")
            self.is_whole = not message.get("more_body", False)

    async def pour(self, sink: Sink) -> None:
        while not self.is_whole:
            await self.gather(PIECE)
            piece = self.held
            self.held = bytearray()
            await _move(sink.write, piece)
        await _move(sink.finish)


@dataclass
class _Reply:
    start: Message
    content: bytes = b""
    stream: Any = None  # Django's response, if its content is yet to be read


class Gateway:
    def __init__(self, django: Any) -> None:
        self._django = django
        self._large_forms = asyncio.Semaphore(LARGE_FORMS)

    async def serve(self, scope: Message, receive: Receive, send: Send, threads: Executor) -> None:
        try:
            reply = await self._answer(scope, _Body(receive), threads)
        except _Gone:
            await send({"type": "http.response.start", "status": 408, "headers": [(b"connection", b"close")]})
            await send({"type": "http.response.body"})
            return
        if reply.stream is None:
            await send(reply.start)
            await send({"type": "http.response.body", "body": reply.content})
        else:
            await _stream(reply, receive, send)

    async def _answer(self, scope: Message, body: _Body, threads: Executor) -> _Reply:
        def handle(content: Arrival | io.BytesIO) -> "asyncio.Future[_Reply]":
            return asyncio.get_running_loop().run_in_executor(threads, self._handle, scope, content)

        if stated_length(scope) <= SMALL_BODY:
            await body.gather(SMALL_BODY)
        if body.is_whole:
            return await handle(io.BytesIO(body.held))
        arrival = Arrival()
        try:
            return await handle(arrival)
        except BodyWanted as wanted:
            arrival.sink = wanted.sink
        if arrival.sink is None:
            async with self._large_forms:
                await body.gather(settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
                return await handle(io.BytesIO(body.held))
        try:
            try:
                await body.pour(arrival.sink)
            except _Gone:
                raise
            except Exception as error:
                arrival.error = error  # for the view to word
            return await handle(arrival)
        finally:
            await _move(arrival.sink.close)

    def _handle(self, scope: Any, content: Any) -> _Reply:
        environ: Any = build_environ(scope, content)
        if isinstance(content, Arrival):
            environ[ARRIVAL] = content
        start: Message = {"type": "http.response.start"}

        def start_response(status: str, headers: list[tuple[str, str]]) -> None:
            start["status"] = int(status.partition(" ")[0])
            start["headers"] = [
                (name.lower().encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers
            ]

        response = self._django(environ, start_response)
        if response.streaming and scope["method"] != "HEAD":
            return _Reply(start, stream=response)
        try:
            return _Reply(start, b"" if response.streaming else response.content)
        finally:
            response.close()


def stated_length(scope: Message) -> int:
    for name, value in scope["headers"]:
        if name == b"content-length" and value.isdigit():
            return int(value)
    return 0


async def _stream(reply: _Reply, receive: Receive, send: Send) -> None:
    chunks = iter(reply.stream)
    leaving = asyncio.ensure_future(_departure(receive))
    try:
        await send(reply.start)
        is_last = False
        while not is_last and not leaving.done():
            piece, is_last = await _move(_next_piece, chunks)
            # This waits while the client is behind.
            await send({"type": "http.response.body", "body": piece, "more_body": not is_last})
    finally:
        leaving.cancel()
        _movers.submit(reply.stream.close)


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _next_piece(chunks: Iterator[bytes]) -> tuple[bytes, bool]:
    """And whether it is the last. An empty chunk ends a piece: its stream is busy, and lets others go on."""
    gathered = []
    size = 0
    for chunk in chunks:
        gathered.append(chunk)
        size += len(chunk)
        if not chunk or size >= PIECE // 2:
            return b"".join(gathered), False
    return b"".join(gathered), True
