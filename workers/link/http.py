"""The server's routes for hosts, over kept-alive connections.

`http.client` is used because a request costs it a fraction of httpx's CPU time.
"""

import http.client
import json
import os
import ssl
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from workers.protocol import RELEASE
from workers.protocol.reports import Hello, Reply, Welcome

TIMEOUT_SECONDS = 30
# The server hashes a whole file before it answers an upload, and a file's start before it sends the rest.
TRANSFER_TIMEOUT_SECONDS = 600


class Unreachable(Exception):
    """No answer, or one that says to try again later."""


class Refused(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class FileBody(NamedTuple):
    file: IO[bytes]
    offset: int


class Download(NamedTuple):
    sha256: str
    start: int  # the place in the file of its first block
    blocks: Iterator[bytes]


class ServerApi:
    def __init__(self, url: str, token: str) -> None:
        self.url = url
        self._address = urlsplit(url)
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": f"simweb-worker/{RELEASE}"}
        self._tls = ssl.create_default_context() if self._address.scheme == "https" else None
        self._idle: list[http.client.HTTPConnection] = []

    def register(self, hello: Hello) -> Welcome:
        return Welcome.model_validate(self._post("register/", hello.model_dump_json()))

    def report(self, document: str) -> Reply:
        return Reply.model_validate(self._post("report/", document))

    def missing(self, hashes: Sequence[str]) -> dict[str, int]:
        """Those that the server lacks, each with the bytes that it has from an upload that broke off."""
        answer = self._post("blobs/missing/", json.dumps({"sha256": hashes}))
        partial = answer.get("partial", {})
        return {sha256: partial.get(sha256, 0) for sha256 in answer["missing"]}

    def secrets(self, lease: str) -> dict[str, str]:
        return self._post(f"leases/{lease}/secrets/", "{}")["secrets"]

    def upload(self, sha256: str, file: IO[bytes], offset: int = 0) -> None:
        with self._exchange(
            "PUT", f"blobs/{sha256}/", FileBody(file, offset), TRANSFER_TIMEOUT_SECONDS
        ) as response:
            response.read()

    def download(self, lease: str, hashes: Sequence[str], start: int = 0) -> Iterator[Download]:
        """Each must be read before the next one is asked for. The first is wanted from `start` on."""
        body = json.dumps({"sha256": hashes}).encode()
        route = f"leases/{lease}/blobs/"
        timeout = TIMEOUT_SECONDS
        if start:
            route += f"?start={start}"
            timeout = TRANSFER_TIMEOUT_SECONDS
        with self._exchange("POST", route, body, timeout) as response:
            with tarfile.open(fileobj=response, mode="r|", bufsize=1 << 16) as archive:
                for member in archive:
                    if content := archive.extractfile(member):
                        is_rest = member.pax_headers.get("comment") == f"from {start}"
                        yield Download(member.name, start if is_rest else 0, _blocks(content))
            response.read()

    def _post(self, route: str, document: str) -> Any:
        with self._exchange("POST", route, document.encode()) as response:
            body = response.read()
        try:
            return json.loads(body)
        except ValueError:
            raise Unreachable("its answer is not simweb's") from None

    @contextmanager
    def _exchange(
        self, method: str, route: str, body: bytes | FileBody, timeout: float = TIMEOUT_SECONDS
    ) -> Iterator[http.client.HTTPResponse]:
        with _network():
            connection, response = self._send(method, route, body, timeout)
            try:
                if response.status >= 300:
                    raise _error(response)
                yield response
            except BaseException:
                connection.close()
                raise
        self._idle.append(connection)

    def _send(
        self, method: str, route: str, body: bytes | FileBody, timeout: float
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        # The server may have closed an idle connection. Every request can be repeated.
        with suppress(IndexError, ConnectionError, ssl.SSLError, http.client.HTTPException):
            connection = self._idle.pop()
            return connection, self._request(connection, method, route, body, timeout)
        place = self._address.netloc.rpartition("@")[2]
        if self._tls:
            connection = http.client.HTTPSConnection(place, context=self._tls, blocksize=1 << 18)
        else:
            connection = http.client.HTTPConnection(place, blocksize=1 << 18)
        return connection, self._request(connection, method, route, body, timeout)

    def _request(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        route: str,
        body: bytes | FileBody,
        timeout: float,
    ) -> http.client.HTTPResponse:
        headers = {**self._headers, "Content-Type": "application/json"}
        connection.timeout = timeout
        content: bytes | IO[bytes]
        if isinstance(body, bytes):
            content = body
        else:
            content = body.file
            headers["Content-Type"] = "application/octet-stream"
            headers["Content-Length"] = str(content.seek(0, os.SEEK_END) - body.offset)
            headers["Upload-Offset"] = str(body.offset)
            content.seek(body.offset)
        try:
            if connection.sock:
                connection.sock.settimeout(connection.timeout)
            # A refusal can come before the whole body is sent, and is still there to be read.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, f"{self._address.path}/api/v1/host/{route}", content, headers)
            return connection.getresponse()
        except BaseException:
            connection.close()
            raise


@contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException, tarfile.TarError) as error:
        raise Unreachable(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _blocks(content: IO[bytes]) -> Iterator[bytes]:
    with _network():
        while block := content.read(1 << 18):
            yield block


def _error(response: http.client.HTTPResponse) -> Exception:
    try:
        detail = str(json.loads(response.read(1 << 16))["detail"])
    except (ValueError, KeyError, TypeError):
        detail = f"HTTP {response.status} {response.reason}"
    if location := response.getheader("Location"):
        detail += f", to {location}"
    if response.status >= 500 or response.status in (408, 429):
        return Unreachable(detail)
    return Refused(response.status, detail)
