"""The client against a small server that misbehaves on cue."""

import io
import json
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from simweb import Client, Invalid, Refused, Unreachable
from simweb.client import api, credentials
from simweb.client.downloads import unpack
from simweb.up.folder import DataFolder
from tests.ports import free_port


@pytest.fixture
def scripted():
    """Gives a client whose requests get these replies in turn, and the requests' headers."""
    replies, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers)
            self.wfile.write(replies.pop(0))

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda *given: (
            replies.extend(given),
            (Client(f"http://127.0.0.1:{server.server_port}", "t"), seen),
        )[1]
        server.shutdown()


def reply(status, body=b"{}", header="X: y"):
    return f"HTTP/1.0 {status} X\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def test_a_submission_is_repeated_under_one_key_until_it_is_answered(scripted):
    answer = reply(201, b'{"id": 7}')
    client, seen = scripted(b"", reply(502), answer[:-3], reply(429, header="Retry-After: 0"), answer)
    assert client.submit({"tasks": []}, sources={})["id"] == 7
    assert len(seen) == 5 and len({headers["Idempotency-Key"] for headers in seen}) == 1


def test_a_request_that_must_not_happen_twice_is_not_repeated(scripted):
    client, seen = scripted(b"", reply(200))
    with pytest.raises(Unreachable, match="may or may not have acted"):
        client.retry(1)
    assert len(seen) == 1


def test_a_refusal_carries_each_problem_with_its_place(scripted):
    body = {
        "detail": "The workflow is invalid.",
        "errors": [{"message": "unknown key", "file": "w.yaml", "line": 3}],
    }
    client, _ = scripted(reply(400, json.dumps(body).encode()))
    with pytest.raises(Invalid, match=r"w\.yaml:3: unknown key"):
        client.status(1)


def test_a_proxy_that_refuses_an_upload_is_named(scripted):
    client, _ = scripted(reply(413, b"<html>"))
    with pytest.raises(Refused, match="proxy in front of it limits uploads"):
        client.runs(group="not UTF-8: \udcff")


def test_a_redirect_is_reported_and_the_token_never_follows_it(scripted):
    client, seen = scripted(reply(301, header="Location: /elsewhere"))
    with pytest.raises(Refused, match="redirects to /elsewhere"):
        client.me()
    assert len(seen) == 1


def test_a_server_that_never_answers_is_given_up_on():
    with pytest.raises(Unreachable, match="Is it running"):
        Client(f"http://127.0.0.1:{free_port()}", "t", patience=0.1).wait(1)


def test_a_wait_with_a_timeout_gives_up_on_a_server_that_has_hung(monkeypatch):
    monkeypatch.setattr(api, "LATE_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unreachable, match="timed out"):
        Client(f"http://127.0.0.1:{silent.getsockname()[1]}", "t").wait(1, timeout=0)


@pytest.mark.parametrize("url", ["lab:8000", "ftp://lab", "http://", "http://lab:port"])
def test_a_mistyped_address_is_named(url):
    with pytest.raises(Invalid, match="not the address of a server"):
        Client(url, "t")


def test_credentials_come_from_the_environment_then_the_login_then_the_local_server(tmp_path, monkeypatch):
    for name in ("SIMWEB_URL", "SIMWEB_TOKEN", "SIMWEB_RUN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SIMWEB_DATA", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    DataFolder().client_file.write_text('{"url": "http://local", "token": "admin"}')
    assert credentials.find() == ("http://local", "admin")
    with pytest.raises(Unreachable, match="No server is known"):
        credentials.find(local_admin=False)
    with monkeypatch.context() as unit, pytest.raises(Unreachable):
        unit.setenv("SIMWEB_RUN", "1")
        credentials.find()
    assert credentials.save("http://lab", "mine").stat().st_mode & 0o777 == 0o600
    assert credentials.find() == ("http://lab", "mine")
    monkeypatch.setenv("SIMWEB_URL", "http://other")
    with pytest.raises(Refused, match="No token for http://other"):
        credentials.find()
    monkeypatch.setenv("SIMWEB_TOKEN", "set")
    assert credentials.find() == ("http://other", "set")


@pytest.mark.parametrize("name", ["../escaped", "link/escaped"])
def test_a_download_writes_nothing_outside_its_folder(tmp_path, name):
    (tmp_path / "to").mkdir()
    (tmp_path / "to/link").symlink_to(tmp_path)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    content.seek(0)
    with tarfile.open(fileobj=content) as archive, pytest.raises(Refused, match="outside"):
        unpack(archive, tmp_path / "to")
    assert not (tmp_path / "escaped").exists()
