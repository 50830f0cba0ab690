"""Live logs and notices, over real WebSockets and Redis."""

import json
import socket
import subprocess
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import redis
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.stack import until
from workers.protocol import QUEUE, VERSION


def open_socket(stack, path, token=None, **options):
    headers = options.pop("headers", None) or {"Authorization": f"Bearer {token or stack.token}"}
    return connect(
        f"ws://127.0.0.1:{stack.port}/ws/{path}", additional_headers=headers, proxy=None, **options
    )


def log_path(run, query=""):
    return f"runs/{run['id']}/tasks/a/units/0/log/{query}"


def gated(stack, tmp_path, before, after):
    """A run that does `after` only once the returned file exists."""
    gate = tmp_path / "gate"
    script = f"{before}\nuntil [ -e {gate} ]; do sleep 0.05; done\n{after}"
    return stack.submit({"tasks": [{"id": "a", "shell": script}]}), gate


def test_one_curl_submits_a_run_and_without_a_token_gets_401(stack):
    curl = ["curl", "-s", "--noproxy", "*", "-w", "\n%{http_code}", f"{stack.url}/api/v1/runs/"]
    curl += ["-d", '{"workflow": "tasks: [{id: a, run: echo hello}]"}']
    body, status = subprocess.check_output([*curl, "-H", f"Authorization: Bearer {stack.token}"]).split(b"\n")
    assert (status, stack.wait(json.loads(body))["state"]) == (b"201", "succeeded")
    assert subprocess.check_output(curl).endswith(b"\n401")


def test_a_log_arrives_while_its_unit_runs_and_the_socket_closes_at_its_end(stack, tmp_path):
    run, gate = gated(stack, tmp_path, r"printf 'caf\303'", r"printf '\251 \377'")
    with open_socket(stack, log_path(run)) as viewer:
        assert viewer.recv(60) == b"caf\xc3"
        gate.touch()
        assert b"".join(viewer) == b"\xa9 \xff"
        assert viewer.close_code == 1000
        assert "Sec-WebSocket-Extensions" not in viewer.response.headers


def test_after_a_burst_slow_and_reconnecting_viewers_have_no_gap_or_repeat(stack, tmp_path):
    run, gate = gated(stack, tmp_path, "echo 0", "seq 100000")
    expected = "".join(f"{n}\n" for n in range(100_001)).encode()
    with open_socket(stack, log_path(run), max_queue=1) as slow:
        gate.touch()
        seen = b""
        while seen != expected:
            with open_socket(stack, log_path(run, f"?offset={len(seen)}")) as restless:
                seen += restless.recv(60)
            assert expected.startswith(seen)
        assert b"".join(slow) == expected


def test_a_stalled_viewer_holds_none_of_the_log_in_the_servers_memory(stack, tmp_path):
    size, web = 200 * 10**6, psutil.Process(stack.pid("web"))
    run, gate = gated(stack, tmp_path, "echo", f"head -c {size} /dev/zero")
    with open_socket(stack, log_path(run), max_queue=1) as stalled:
        before = web.memory_info().rss
        gate.touch()
        assert stack.wait(run)["state"] == "succeeded"
        assert web.memory_info().rss - before < size / 2
        assert sum(map(len, stalled)) == size + 1


def test_an_idle_socket_outlasts_redis_pys_read_timeout(stack):
    with open_socket(stack, "live/?topics=run.999999") as idle:
        with pytest.raises(TimeoutError):
            idle.recv(6)
        assert idle.ping().wait(30)


def test_a_change_is_announced_to_those_who_watch_it(stack):
    with open_socket(stack, "live/?topics=runs") as viewer:
        stack.submit("tasks: [{id: a, run: 'true'}]")
        assert json.loads(viewer.recv(30)) == {"changed": ["runs"]}


def test_revoking_a_token_closes_its_sockets(stack):
    token = stack.token_for("watcher")
    with open_socket(stack, "live/", token) as viewer:
        stack.admin("token", "revoke", token[:15])
        with pytest.raises(ConnectionClosed):
            viewer.recv(30)
        assert viewer.close_code == 4401


def test_a_socket_needs_a_sign_in_and_a_session_counts_only_from_this_site(stack):
    with httpx.Client(base_url=stack.url, trust_env=False) as browser:
        link = stack.admin("token", "link", "visitor").stdout.strip()
        browser.get(link)
        browser.post(link, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in browser.cookies.items())}
    with open_socket(stack, "live/", headers=cookie, origin=stack.url) as own:
        assert own.ping().wait(30)
    host = {"Authorization": f"Bearer {stack.token_for('unused-host', host=True)}"}
    for headers, origin in [
        (cookie, "http://127.0.0.1:1"),
        (cookie, "null"),
        ({"X": "y"}, stack.url),
        (host, None),
    ]:
        with (
            pytest.raises(InvalidStatus, match="403"),
            open_socket(stack, "live/", headers=headers, origin=origin),
        ):
            pass


def test_a_socket_for_an_unknown_unit_says_so(stack):
    with open_socket(stack, log_path({"id": 999999})) as viewer, pytest.raises(ConnectionClosed):
        viewer.recv(30)
    assert viewer.close_code == 4404


def test_a_request_for_another_host_name_is_refused(stack):
    assert stack.http.get("me/", headers={"Host": f"{socket.gethostname()}.invalid"}).status_code == 400


def test_a_hosts_redis_user_reaches_only_its_own_queue_and_ends_with_its_token(new_stack):
    stack = new_stack("--no-worker")

    def register(token):
        hello = {"version": VERSION, "instance": "x", "capabilities": {}}
        return stack.http_as(token).post("host/register/", json=hello).json()

    token = stack.token_for("mine", host=True)
    mine, other = register(token), register(stack.token_for("other", host=True))
    url = urlsplit(mine["redis_url"])
    client = redis.Redis("127.0.0.1", url.port, username=url.username, password=url.password, retry=None)
    assert client.lpush(mine["key_prefix"] + QUEUE, "x") == 1
    for command in [
        ("LLEN", other["key_prefix"] + QUEUE),
        ("KEYS", "*"),
        ("PUBLISH", "x", ""),
        ("FLUSHALL",),
    ]:
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.execute_command(*command)
    stack.admin("token", "revoke", token[:15])

    def shut_out():
        try:
            client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    until(shut_out)
