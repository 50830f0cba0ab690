"""HTTP to the server, with patience for its restarts.

This is `http.client` because importing httpx alone takes longer than all the rest of `simweb status`.
"""

import http.client
import json
import os
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from simweb.client.errors import Damaged, Invalid, NotFound, Refused, SimwebError, Unreachable
from workers.protocol import RELEASE
from workers.protocol.backoff import Backoff

T = TypeVar("T")
Response = http.client.HTTPResponse
# A body that streams is a function, so that each try can read it afresh.
Body = bytes | Callable[[], Iterable[bytes]] | None

CONNECT_SECONDS = 10
# Long enough for the server to expand a sweep of a million units, or to hash a large upload.
REPLY_SECONDS = 300
BLOCK = 1024**2
_RESTARTING = (502, 503, 504)
_NETWORK_ERRORS = (OSError, http.client.HTTPException)


class _Interrupted(Exception):
    """A try that failed. If the request was `sent`, the server may have acted on it."""

    def __init__(self, cause: object, *, sent: bool, pause: float = 0, status: int = 0) -> None:
        super().__init__(getattr(cause, "strerror", None) or str(cause) or type(cause).__name__)
        self.sent = sent
        self.pause = pause
        self.status = status


class Transport:
    """Safe to share among threads. A failed request is tried again for `patience` seconds."""

    def __init__(self, url: str, token: str, patience: float = 0) -> None:
        self.url = url.rstrip("/").removesuffix("/api/v1")
        self._address = urlsplit(self.url)
        try:
            valid = self._address.scheme in ("http", "https") and self._address.port != 0
        except ValueError:
            valid = False
        if not valid or not self._address.hostname:
            raise Invalid(f'"{url}" is not the address of a server; write it as in http://lab:8000')
        if not (token.isascii() and token.isprintable()):
            raise Invalid("That is not a token: it holds characters that no token has.")
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": f"simweb/{RELEASE}"}
        self._idle: list[http.client.HTTPConnection] = []
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self.patience = patience
        # A server that has never answered is more likely mistyped than restarting.
        self.first_patience = patience
        self.has_answered = False

    def get(self, path: str, /, **query: object) -> Any:
        return self.request("GET", path, read_json, query=query)

    def send(self, method: str, path: str, document: object = None, **options: Any) -> Any:
        body = json.dumps({} if document is None else document).encode()
        headers = {"Content-Type": "application/json", **options.pop("headers", {})}
        return self.request(method, path, read_json, body=body, headers=headers, **options)

    def pages(self, path: str, limit: int | None = None, **query: object) -> Iterator[Any]:
        """The items of a list, fetched a page at a time."""
        page = self.get(path, limit=min(limit or 1000, 1000), **query)
        while True:
            yield from page["results"][:limit]
            if limit is not None:
                limit -= len(page["results"])
            if not page.get("next") or (limit is not None and limit <= 0):
                return
            # Only the query is taken: behind a proxy, the server may not know its own address.
            page = self.get(f"{path}?{urlsplit(page['next']).query}")

    def request(
        self,
        method: str,
        path: str,
        read: Callable[[Response], T],
        *,
        query: Mapping[str, object] | None = None,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
        patience: float | None = None,
        reply_seconds: float = REPLY_SECONDS,
        resume: Callable[[], bool] | None = None,
    ) -> T:
        """`path` is under /api/v1/ unless it starts with a slash. `read` may be called once a try.

        `resume` is called after a try that failed, and may change `headers` for the next. If it says that
        the transfer got further, patience starts anew.
        """
        if not path.startswith("/"):
            path = f"/api/v1/{path}"
        target = self._address.path + path + _query(query)
        failing_since = None
        backoff = Backoff(first=0.05, longest=1)
        while True:
            try:
                with self._exchange(method, target, body, headers or {}, reply_seconds) as response:
                    return read(response)
            except _Interrupted as trouble:
                if trouble.sent and resume and resume():
                    failing_since = None
                    backoff.reset()
                    continue
                failing_since = failing_since or time.monotonic()
                unsafe = trouble.sent and not repeatable
                if unsafe or time.monotonic() - failing_since >= self._seconds_to_try(patience):
                    raise self._given_up(trouble, unsafe) from None
                time.sleep(max(backoff.next_pause(), trouble.pause))

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def __del__(self) -> None:
        for connection in getattr(self, "_idle", ()):
            connection.close()

    def _seconds_to_try(self, patience: float | None) -> float:
        if patience is None:
            patience = self.patience
        if not self.has_answered:
            return min(patience, self.first_patience)
        return patience

    @contextmanager
    def _exchange(
        self, method: str, target: str, body: Body, headers: Mapping[str, str], reply_seconds: float
    ) -> Iterator[Response]:
        connection = self._connection()
        connection.sock.settimeout(reply_seconds)
        try:
            try:
                response = _ask(connection, method, target, body, {**self._headers, **headers})
            except _NETWORK_ERRORS as error:
                raise _Interrupted(error, sent=True) from None
            self._check(response)
            yield response
            whole(response)
        except BaseException:
            connection.close()
            raise
        with self._lock:
            self._idle.append(connection)

    def _connection(self) -> http.client.HTTPConnection:
        with self._lock:
            if self._pid != os.getpid():  # a fork must not talk over its parent's sockets
                self._pid = os.getpid()
                self._idle = []
            while self._idle:
                connection = self._idle.pop()
                if _is_open(connection):
                    return connection
                connection.close()
        secure = self._address.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        port = self._address.port or kind.default_port
        connection = kind(self._address.hostname or "", port, timeout=CONNECT_SECONDS)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            if hasattr(error, "verify_message"):
                raise Unreachable(
                    f"The certificate of {self.url} is not trusted: {error.verify_message.rstrip('.')}. "
                    "If your lab signs its own, set SSL_CERT_FILE to its authority's certificate."
                ) from None
            raise _Interrupted(error, sent=False) from None
        return connection

    def _check(self, response: Response) -> None:
        status = response.status
        if status in _RESTARTING:
            raise _Interrupted(f"{status} {response.reason}", sent=True)
        self.has_answered = True
        if status == 429:
            pause = response.getheader("Retry-After", "")
            seconds = min(int(pause), 60) if pause.isdecimal() else 1
            raise _Interrupted("too many requests", sent=False, pause=seconds, status=status)
        if 300 <= status < 400:
            raise Refused(f"{self.url} redirects to {response.getheader('Location')}; use that address.")
        if status >= 400:
            raise self._refusal(status, response.reason, whole(response))

    def _refusal(self, status: int, reason: str, content: bytes) -> SimwebError:
        try:
            document = json.loads(content)
            detail = str(document["detail"])
            errors = document.get("errors") or []
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {status} {reason}. {_advice_on_foreign_error(status)}"
            errors = []
        if status == 401:
            detail += f" Set SIMWEB_TOKEN, or run: simweb login {self.url}"
        kind = {400: Invalid, 404: NotFound, 410: Damaged, 500: Unreachable}.get(status, Refused)
        return kind(detail, errors, status)

    def _given_up(self, trouble: _Interrupted, unsafe: bool) -> SimwebError:
        if trouble.status:
            return Refused(f"{self.url} still answers: {trouble}. Try again later.", status=trouble.status)
        advice = "It may or may not have acted; check before trying again." if unsafe else "Is it running?"
        return Unreachable(f"Can't reach the server at {self.url}: {trouble}. {advice}")


def _advice_on_foreign_error(status: int) -> str:
    """For an answer that is not one of simweb's own error documents."""
    if status == 413:
        return "A proxy in front of it limits uploads; its admin can raise the limit."
    if status >= 500:
        return "Its log will say why."
    return "Is that a simweb server's address?"


def blocks(response: Response) -> Iterator[bytes]:
    """The body. Being cut short makes the request fail, and so be tried again."""
    try:
        while block := response.read1(BLOCK):  # `read` would drop what came just before a break
            yield block
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
        response.read()  # which frees the connection for the next request
    except _NETWORK_ERRORS as error:
        raise _Interrupted(error, sent=True) from None


def whole(response: Response) -> bytes:
    return b"".join(blocks(response))


def read_json(response: Response) -> Any:
    content = whole(response)
    try:
        return json.loads(content) if content else None
    except ValueError:
        raise Unreachable("The answer is not JSON. Is that a simweb server's address?") from None


def _ask(
    connection: http.client.HTTPConnection, method: str, target: str, body: Body, headers: dict[str, str]
) -> Response:
    try:
        connection.request(method, target, body() if callable(body) else body, headers)
    except (BrokenPipeError, ConnectionResetError):
        # A server that refuses an upload may answer and hang up before it has all been sent.
        if connection.sock is None:
            raise
    return connection.getresponse()


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """An idle socket that has something to read was closed by the server."""
    if connection.sock is None:
        return False
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return not poll.poll(0)


def _query(query: Mapping[str, object] | None) -> str:
    given = {name: _query_value(value) for name, value in (query or {}).items() if value is not None}
    if not given:
        return ""
    return "?" + urlencode(given, errors="replace")


def _query_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
