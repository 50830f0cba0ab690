"""The server's parts die and come back, and running units notice nothing. tests/chaos does it all at once."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import redis

from tests.ports import free_port
from tests.stack import Stack, until

QUICK = "tasks: [{id: a, run: 'true'}]"


@pytest.fixture(scope="module")
def server():
    with Stack(env={"SIMWEB_HOST_TIMEOUT": "8"}) as stack:
        yield stack


def counter(stack, gate):
    script = f"seq 1 15; until [ -e {gate} ]; do sleep 0.05; done; seq 16 30"
    run = stack.submit({"tasks": [{"id": "a", "shell": script}]})
    until(lambda: stack.unit_log(run, "a").endswith(b"15\n"))
    return run


def assert_whole(stack, run):
    assert stack.wait(run)["state"] == "succeeded"
    assert stack.unit_log(run, "a").split() == [b"%d" % n for n in range(1, 31)]
    assert len(stack.units(run, "a")[0]["attempts"]) == 1


@pytest.mark.parametrize("part", ["web", "scheduler", "redis", "worker"])
def test_killing_a_part_disturbs_no_running_unit_and_new_work_still_starts(server, tmp_path, part):
    run, pid = counter(server, tmp_path / "gate"), server.pid(part)
    os.kill(pid, signal.SIGKILL)
    (tmp_path / "gate").touch()
    until(lambda: server.pid(part) != pid)
    assert_whole(server, run)
    assert server.wait(server.submit(QUICK))["state"] == "succeeded"


def test_flushing_redis_loses_no_order(server):
    client = redis.Redis.from_url((server.data / "run/redis.url").read_text().strip())
    os.kill(server.pid("worker"), signal.SIGSTOP)
    try:
        runs = [server.submit(QUICK) for _ in range(2)]
        until(lambda: len(server.get("hosts/")["results"][0]["leases"]) == 2)
        client.flushall()
    finally:
        os.kill(server.pid("worker"), signal.SIGCONT)
    assert [server.wait(run)["state"] for run in runs] == ["succeeded"] * 2


def test_a_silent_hosts_unit_is_lost_and_counts_again_when_the_host_returns(server, tmp_path):
    run = counter(server, tmp_path / "gate")
    os.kill(server.pid("worker"), signal.SIGSTOP)
    try:
        until(lambda: server.units(run, "a")[0]["attempts"][0]["outcome"] == "lost")
        assert server.get("hosts/")["results"][0]["state"] == "offline"
    finally:
        os.kill(server.pid("worker"), signal.SIGCONT)
    (tmp_path / "gate").touch()
    assert_whole(server, run)


@pytest.mark.slow
def test_a_standby_scheduler_takes_over_from_one_that_hangs(server):
    env = server.server_env | {"SIMWEB_DATA": str(server.data)}
    with subprocess.Popen([sys.executable, "-P", "-m", "simweb.scheduler"], env=env) as standby:
        os.kill(server.pid("scheduler"), signal.SIGSTOP)
        try:
            assert server.wait(server.submit(QUICK))["state"] == "succeeded"
        finally:
            os.kill(server.pid("scheduler"), signal.SIGCONT)
            standby.terminate()
    assert server.wait(server.submit(QUICK))["state"] == "succeeded"


@pytest.mark.slow
def test_several_web_processes_and_an_outside_redis_with_tls(new_stack, tmp_path):
    port, key, certificate = free_port(), tmp_path / "key", tmp_path / "certificate"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    request = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run([*request, *subject], check=True, capture_output=True)
    options = f"--port 0 --bind 127.0.0.1 --tls-port {port} --tls-auth-clients no --requirepass secret"
    argv = ["redis-server", *options.split(), "--tls-cert-file", certificate, "--tls-key-file", key]
    url = f"rediss://:secret@localhost:{port}/2?ssl_cert_reqs=required&ssl_ca_certs={certificate}"

    def answers():
        with suppress(redis.ConnectionError):
            return redis.Redis.from_url(url).ping()

    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.DEVNULL) as outside:
        try:
            until(answers)
            stack = new_stack(env={"SIMWEB_REDIS_URL": url, "SIMWEB_WEB_PROCESSES": "2"})
            run = counter(stack, tmp_path / "gate")
            (tmp_path / "gate").touch()
            assert_whole(stack, run)
            assert stack.cli("logs", run["id"], "-f", check=True).stdout.endswith("30\n")
        finally:
            outside.kill()
