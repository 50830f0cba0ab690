"""docs/deployment.md, as written but for its ports, paths and host name, with the real nginx and Redis."""

import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest
import redis
from websockets.sync.client import connect

from tests.ports import free_port
from tests.stack import ROOT, Stack, until

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")


def from_page(title, changes):
    page = (ROOT / "docs" / "deployment.md").read_text()
    text = re.search(rf'title="{re.escape(title)}"\n(.*?)```', page, re.DOTALL)[1]
    return re.sub("|".join(map(re.escape, changes)), lambda match: str(changes[match[0]]), text)


@contextmanager
def running(*argv):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


def start_nginx(folder, changes):
    temporary = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log {folder}/access.log; {temporary}\n{from_page('simweb.conf', changes)}}}"
    )
    return running(NGINX, "-c", folder / "nginx.conf", "-e", "stderr")


def answers(url):
    with suppress(redis.ConnectionError):
        return redis.Redis.from_url(url).ping()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem"
    request += " -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    https, stack = free_port(), Stack("--no-worker")
    url = f"https://localhost:{https}"
    changes = {
        "https://simweb.example.org": url,
        "simweb.example.org": "localhost",
        "/etc/simweb": folder,
        "/var/lib/simweb": stack.data,
        "0.0.0.0": "127.0.0.1",
        "listen 443": f"listen 127.0.0.1:{https}",
        "listen 80": f"listen 127.0.0.1:{free_port()}",
        "8000": stack.port,
        "6379": free_port(),
        "6380": free_port(),
    }
    stack.server_env |= dict(line.split("=", 1) for line in from_page("server.env", changes).splitlines())
    (folder / "redis.conf").write_text(from_page("redis.conf", changes))
    with ExitStack() as parts:
        parts.enter_context(running("redis-server", folder / "redis.conf", "--dir", folder))
        parts.enter_context(start_nginx(folder, changes))
        until(lambda: answers(stack.server_env["SIMWEB_REDIS_URL"]))
        parts.enter_context(stack)
        # From here on, everything goes through nginx.
        stack.url, stack.tls = url, ssl.create_default_context(cafile=folder / "certificate.pem")
        stack.plain_env |= {"SSL_CERT_FILE": str(folder / "certificate.pem"), "no_proxy": "localhost"}
        headers = {"Authorization": f"Bearer {stack.token}"}
        options = {"verify": stack.tls, "timeout": 120, "trust_env": False}
        stack.http = parts.enter_context(httpx.Client(base_url=f"{url}/api/v1/", headers=headers, **options))
        stack.browser = parts.enter_context(httpx.Client(base_url=url, **options))
        stack.access_log = folder / "access.log"
        yield stack


@pytest.mark.slow
def test_a_browser_signs_in_and_sees_a_remote_workers_log_while_it_is_written(site, tmp_path):
    site.add_worker("remote", "--cpus", "1")
    link = site.admin("token", "link", "admin").stdout.strip()
    assert "max-age" in site.browser.get(link).headers["Strict-Transport-Security"]
    form = {"csrfmiddlewaretoken": site.browser.cookies["csrftoken"]}
    assert site.browser.post(link, data=form, headers={"Origin": site.url}).status_code == 302
    assert all(cookie.secure for cookie in site.browser.cookies.jar)
    cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in site.browser.cookies.items())}

    script = f"echo before; until [ -e {tmp_path}/gate ]; do sleep 0.05; done; echo after"
    run = site.submit({"tasks": [{"id": "a", "shell": script}]})
    address = f"{site.url.replace('https', 'wss')}/ws/runs/{run['id']}/tasks/a/units/0/log/"
    with connect(address, ssl=site.tls, origin=site.url, additional_headers=cookie, proxy=None) as viewer:
        assert viewer.recv(90) == b"before\n"
        (tmp_path / "gate").touch()
        assert b"".join(viewer) == b"after\n"
    assert site.cli("logs", run["id"], "-f", check=True).stdout == "before\nafter\n"
    assert site.browser.get(run["url"]).status_code == 200
    assert "/api/v1/host/report/" in site.access_log.read_text()
    assert link.split("/")[-2] not in site.access_log.read_text()


@pytest.mark.slow
def test_a_large_file_goes_up_and_comes_back_without_being_held_in_memory(site):
    blocks, digest = [bytes(range(250)) * 4000] * 300, hashlib.sha256()
    for block in blocks:
        digest.update(block)
    web = psutil.Process(site.pid("web"))
    before = peak_memory(web)
    assert site.http.put(f"blobs/{digest.hexdigest()}/", content=iter(blocks)).status_code == 201
    back = hashlib.sha256()
    with site.http.stream("GET", f"blobs/{digest.hexdigest()}/") as reply:
        for block in reply.iter_bytes():
            back.update(block)
    assert back.digest() == digest.digest()
    assert peak_memory(web) - before < 100e6


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024


def test_djangos_deployment_checks_find_nothing(site):
    done = site.admin("check", "--deploy", "--fail-level", "WARNING")
    assert "no issues (0 silenced)" in done.stdout


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")
@pytest.mark.parametrize("name", ["simweb.service", "simweb-worker.service"])
def test_systemd_accepts_the_service(name, tmp_path):
    service = from_page(name, {"/opt/simweb": sys.prefix})
    if name == "simweb-worker.service":
        more = from_page("delegate.conf", {"/opt/simweb": sys.prefix})
        service = service.replace("[Service]\n", f"[Service]\n{more}\n")
    (tmp_path / name).write_text(service)
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / name], capture_output=True, text=True)
    assert done.returncode == 0 and name not in done.stderr, done.stderr
