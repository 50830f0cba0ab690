"""The web process's gateway, with the test as the network. One thread serves every request."""

import asyncio
import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connections

from runs.live.gateway import Gateway
from runs.store import blobs

MIB = 2**20
CONTENT = random.Random(0).randbytes(3 * MIB)
HASH = hashlib.sha256(CONTENT).hexdigest()
BLOB = f"/api/v1/blobs/{HASH}/"


class Exchange:
    """One request. Its client sends only what it is given, and reads only while `reading` is set."""

    def __init__(self, web, method, path, length=0, token=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"host": "testserver", "authorization": f"Bearer {token or web.token}"}
        if length is not None:
            headers["content-length"] = length
        scope = {"method": method, "path": path, "query_string": b"", "http_version": "1.1"}
        scope["headers"] = [(name.encode(), str(value).encode()) for name, value in headers.items()]
        self.outgoing = asyncio.Queue()
        self.reading = asyncio.Event()
        self.waited_for = asyncio.Event()  # the server waits for this client
        self.content = b""
        self.done = asyncio.create_task(web.gateway.serve(scope, self._receive, self._send, web.thread))
        if length == 0:
            self.write(b"", more=False)

    def write(self, data, more=True):
        self.outgoing.put_nowait({"type": "http.request", "body": data, "more_body": more})
        return self

    def hang_up(self):
        self.outgoing.put_nowait({"type": "http.disconnect"})
        return self

    async def status(self):
        self.reading.set()
        await self.done
        return self._status

    async def _receive(self):
        if self.outgoing.empty():
            self.waited_for.set()
        return await self.outgoing.get()

    async def _send(self, message):
        if "status" in message:
            self._status = message["status"]
        else:
            await self.reading.wait()
            self.content += message.get("body", b"")


class Web:
    def __init__(self, token, thread):
        self.gateway = Gateway(get_wsgi_application())
        self.token = token
        self.thread = thread

    def ask(self, *args, **options):
        return Exchange(self, *args, **options)


@pytest.fixture
def web(admin):
    """Its thread shares the test's transaction."""
    shared = connections["default"]
    shared.inc_thread_sharing()
    signals.request_started.disconnect(close_old_connections)
    signals.request_finished.disconnect(close_old_connections)
    with ThreadPoolExecutor(1, initializer=connections.__setitem__, initargs=("default", shared)) as thread:
        yield Web(admin.secret, thread)
    signals.request_started.connect(close_old_connections)
    signals.request_finished.connect(close_old_connections)
    shared.dec_thread_sharing()


def play(story):
    asyncio.run(asyncio.wait_for(story(), 60))


def test_stalled_downloads_and_uploads_hold_no_thread(web):
    blobs.put([CONTENT])

    async def story():
        downloads = [web.ask("GET", BLOB) for _ in range(10)]
        uploads = [web.ask("PUT", BLOB, len(CONTENT)).write(CONTENT[:MIB]) for _ in range(10)]
        others = [
            web.ask("POST", path, length, content_type=kind).write(b"{")
            for path, kind in [
                ("/api/v1/runs/", "application/json"),
                ("/api/v1/blobs/", "application/x-tar"),
                ("/api/v1/snapshots/", "application/zip"),
            ]
            for length in (100, MIB)
        ]
        for exchange in downloads + uploads + others:
            await exchange.waited_for.wait()
        assert await web.ask("GET", "/api/v1/me/").status() == 200
        assert await uploads[0].write(CONTENT[MIB:], more=False).status() == 201
        assert await downloads[0].status() == 200
        assert downloads[0].content == CONTENT
        for exchange in downloads[1:] + uploads[1:] + others:
            await exchange.hang_up().status()
            assert len(exchange.content) < MIB  # a file is not read on for a client that has left

    play(story)


@pytest.mark.parametrize("is_break_noticed", [True, False])
def test_an_upload_goes_on_from_where_it_broke_off(web, tmp_path, is_break_noticed):
    async def story():
        first = web.ask("PUT", BLOB, len(CONTENT)).write(CONTENT[: 2 * MIB])
        await first.waited_for.wait()
        if is_break_noticed:
            await first.hang_up().status()
        body = json.dumps({"sha256": [HASH]}).encode()
        ask = web.ask("POST", "/api/v1/blobs/missing/", len(body), content_type="application/json")
        assert await ask.write(body, more=False).status() == 200
        assert json.loads(ask.content) == {"missing": [HASH], "partial": {HASH: 2 * MIB}}
        rest = web.ask("PUT", BLOB, MIB, upload_offset=2 * MIB).write(CONTENT[2 * MIB :], more=False)
        assert await rest.status() == 201
        if not is_break_noticed:  # what the first still sends can't reach the stored file
            assert await first.write(bytes(MIB), more=False).status() == 400

    play(story)
    assert blobs.read(HASH) == CONTENT
    assert not list((tmp_path / "blobs/arriving").iterdir())


def test_a_wrong_or_absent_start_is_refused_and_forgotten(web, tmp_path):
    async def story():
        await web.ask("PUT", BLOB, len(CONTENT)).write(bytes(2 * MIB)).hang_up().status()
        for _ in ("wrong", "absent"):
            rest = web.ask("PUT", BLOB, MIB, upload_offset=2 * MIB).write(CONTENT[2 * MIB :], more=False)
            assert await rest.status() == 409

    play(story)
    assert blobs.missing([HASH]) and not list((tmp_path / "blobs/arriving").iterdir())


def test_a_large_body_is_refused_before_it_is_read(web, settings):
    settings.MAX_UPLOAD = 2 * MIB

    async def story():
        assert await web.ask("PUT", BLOB, MIB, token="sw_wrong").status() == 401
        assert await web.ask("PUT", BLOB, 3 * MIB).status() == 413
        unstated = web.ask("PUT", BLOB, None, transfer_encoding="chunked").write(CONTENT)
        assert await unstated.status() == 413

    play(story)


def test_a_large_document_and_a_large_form_arrive_whole(web):
    document = b'{"sha256": ["%s"]%s}' % (HASH.encode(), b" " * 5 * MIB)
    form = b"note=%s&csrfmiddlewaretoken=%s" % (b"x" * MIB, b"a" * 32)

    async def story():
        asked = web.ask("POST", "/api/v1/blobs/missing/", len(document))
        assert await asked.write(document[:MIB]).write(document[MIB:], more=False).status() == 200
        assert HASH.encode() in asked.content
        kind = "application/x-www-form-urlencoded"
        posted = web.ask("POST", "/sign-in/", len(form), content_type=kind, cookie="csrftoken=" + "a" * 32)
        assert await posted.write(form, more=False).status() == 200

    play(story)
