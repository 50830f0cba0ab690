"""A bash in a pod, through the API server's `exec`, which is a WebSocket.

The client library's own `stream` keeps all output in memory, and blocks while it sends. Here one event loop
serves all connections, and joins each to a pair of pipes, which a `Session` uses as it would those of ssh.
"""

import asyncio
import json
import os
import subprocess
import threading
from collections.abc import Coroutine
from functools import cache
from typing import IO, Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from workers.clusters.kubernetes.api import ANSWER_SECONDS, Api, ExecAddress, message_in
from workers.clusters.transports.session import OutOfReach, Session, Shell

# Each message begins with the number of its stream. Version 5 adds only a way to close the input.
PROTOCOL = Subprotocol("v4.channel.k8s.io")
STDIN = b"\0"
STDOUT = b"\1"
STDERR = b"\2"
STATUS = b"\3"
BLOCK = 1 << 16
_BASH = ("bash", "-s")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pods' shells", daemon=True).start()
    return loop


class PodShell:
    """Why it ended, if that was not asked for, is written to `noise`."""

    def __init__(self, address: ExecAddress, noise: IO[bytes]) -> None:
        self._address = address
        self._noise = noise
        self._ended = threading.Event()
        self._killed = asyncio.Event()
        self._loop = _loop()
        self._input, self.stdin = _pipe()
        self.stdout, self._output = _pipe()
        self._relaying = asyncio.run_coroutine_threadsafe(self._run(), self._loop)

    def poll(self) -> int | None:
        return 1 if self._ended.is_set() else None

    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired("exec", timeout or 0)
        return 1

    def kill(self) -> None:
        self._loop.call_soon_threadsafe(self._killed.set)

    async def _run(self) -> None:
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        source, _ = await self._loop.connect_read_pipe(lambda: protocol, self._input)
        sink, flow = await self._loop.connect_write_pipe(asyncio.streams.FlowControlMixin, self._output)
        writer = asyncio.StreamWriter(sink, flow, None, self._loop)
        try:
            await _first_of(self._relay(reader, writer), self._killed.wait())
        finally:
            source.close()
            sink.close()  # once what it holds has been read
            self._ended.set()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = self._address
        try:
            socket = await connect(
                address.url,
                subprotocols=[PROTOCOL],
                additional_headers=address.headers,
                proxy=address.proxy,
                compression=None,
                max_size=None,
                open_timeout=ANSWER_SECONDS,
                # A pod that is slow to read is slow to answer pings too. The session notices real silence.
                ping_timeout=None,
                **address.tls,
            )
        except InvalidStatus as error:
            self._say(message_in(bytes(error.response.body)) or str(error))
            return
        except Exception as error:
            self._say(str(error) or "the API server gave no answer")
            return
        try:
            await _first_of(self._send(reader, socket), self._receive(socket, writer))
        except (OSError, WebSocketException):
            pass  # the session finds its reply cut short
        finally:
            socket.transport.abort()

    async def _send(self, reader: asyncio.StreamReader, socket: ClientConnection) -> None:
        while block := await reader.read(BLOCK):
            await socket.send(STDIN + block)

    async def _receive(self, socket: ClientConnection, writer: asyncio.StreamWriter) -> None:
        while True:
            message = await socket.recv(decode=False)
            stream = message[:1]
            data = message[1:]
            if stream == STDOUT:
                writer.write(data)
                await writer.drain()
            elif stream == STDERR:
                self._noise.write(data)
            elif stream == STATUS and data:
                self._say(json.loads(data).get("message", ""))

    def _say(self, text: str) -> None:
        self._noise.write(f"\n{text}\n".encode())


class PodSession(Session):
    def __init__(self, api: Api, pod: str, setup: str) -> None:
        super().__init__(list(_BASH), {}, setup)
        self._api = api
        self._pod = pod
        self._is_cut_off = False

    def cut_off(self) -> None:
        """From any thread, and for good. A connection to a node that has gone would hang for minutes."""
        self._is_cut_off = True
        if shell := self._process:
            shell.kill()

    def _start_shell(self, noise: IO[bytes]) -> Shell:
        if self._is_cut_off:
            raise OutOfReach("the pod has ended")
        return PodShell(self._api.exec_address(self._pod, _BASH), noise)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return open(reading, "rb", buffering=0), open(writing, "wb", buffering=0)


async def _first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Until one of them ends or fails."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
