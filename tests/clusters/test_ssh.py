"""Over real OpenSSH, with the worker and the cluster unable to see each other's folders."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.clusters.test_units import AWKWARD
from tests.stack import until

pytestmark = pytest.mark.clusters


def test_the_sides_are_apart_and_neither_banners_nor_odd_values_matter(server, new_cluster):
    noise = "echo 'Welcome! 12345'; echo 'sbatch: notice: maintenance at 12' >&2"
    cluster = new_cluster("slurm", ssh=True)
    cluster.wrap("sbatch", f'{noise}; "$real" "$@" && {noise}')
    cluster.wrap("squeue", f'{noise}; "$real" "$@"')
    profile = Path(cluster.settings["ssh"]["config"]).with_name("home") / ".profile"
    profile.write_text(noise)
    try:
        cluster.start()
        words = [f"{{{{ p{n} }}}}" for n in range(len(AWKWARD))]
        task = {"id": "t", "requires": {"host": cluster.name}, "run": ["printf", "%s\\0", *words]}
        run = server.submit({"params": {f"p{n}": value for n, value in enumerate(AWKWARD)}, "tasks": [task]})
        assert cluster.finish(run)["job"]["id"] != "12345"
    finally:
        profile.unlink()
    assert cluster.log(run).split("\0")[:-1] == AWKWARD
    assert os.listdir(cluster.remote) and not os.listdir(f"/proc/{cluster.worker.pid}/root{cluster.remote}")
    assert not os.listdir(server.folder / cluster.name)


@pytest.mark.slow
def test_a_killed_worker_and_a_stopped_ssh_server_lose_no_unit_and_repeat_none(server, beds, new_cluster):
    """Each outage lasts longer than SIMWEB_HOST_TIMEOUT, and units end and start during both."""
    cluster = new_cluster("slurm", ssh=True, limits={"jobs": 6}).start()
    gates = f'if [ "$SIMWEB_INDEX" -lt 2 ]; then {cluster.gate("a")}; else {cluster.gate("b")}; fi'
    script = f"{cluster.count_start()}; echo before; {gates}; echo after"
    run = cluster.submit(shell=script, sweep={"count": 10}, resources={"cpus": 2})
    until(lambda: len(cluster.starts()) == 4)

    def outlast_the_timeout():
        began = time.monotonic()
        until(lambda: time.monotonic() - began > int(server.server_env["SIMWEB_HOST_TIMEOUT"]) + 3)

    cluster.kill()
    cluster.open_gate("a")
    outlast_the_timeout()
    assert server.host(cluster.name)["state"] == "offline"
    cluster.start()
    until(lambda: server.run(run)["tasks"][0]["counts"].get("succeeded") == 2)
    try:
        beds.verb("sshd", "pause")
        cluster.open_gate("b")
        outlast_the_timeout()
        trouble = server.host(cluster.name)["trouble"]
        assert "unreachable (last contact 2" in trouble and "Connection refused" in trouble
    finally:
        beds.verb("sshd", "resume")
    assert server.wait(run)["state"] == "succeeded"
    assert cluster.starts() == list(range(10))
    assert [len(unit["attempts"]) for unit in server.units(run, "t")] == [1] * 10
    assert {cluster.log(run, index) for index in range(10)} == {"before\nafter\n"}


def own_config(cluster, **options):
    """The test bed's ssh config, with some options put first."""
    config = cluster.folder / "ssh_config"
    usual = Path(cluster.beds.env["SIMWEB_TEST_SSH_CONFIG"]).read_text()
    config.write_text("".join(f"{name} {value}\n" for name, value in options.items()) + usual)
    cluster.file.write_text(
        json.dumps(cluster.settings | {"ssh": {"host": "testbed", "config": str(config)}})
    )
    return config


def test_an_unknown_host_key_is_refused_whatever_the_config_says(server, new_cluster):
    cluster = new_cluster("none", ssh=True)
    own_config(cluster, UserKnownHostsFile=cluster.folder / "none", StrictHostKeyChecking="no")
    done = server.cli("worker", "--cluster", cluster.file, "--check")
    assert done.returncode == 1 and "Host key verification failed" in done.stdout and "accept" in done.stdout


def test_a_login_that_needs_a_second_factor_works_through_the_users_control_master(server, new_cluster):
    cluster = new_cluster("none", ssh=True)
    socket = cluster.folder / "master"
    ssh = ["ssh", "-F", own_config(cluster, ControlPath=socket), "testbed"]
    master = subprocess.Popen([*ssh[:3], "-M", "-N", "testbed"], stdin=subprocess.DEVNULL)
    try:
        until(socket.exists)
        # From here on no new login can succeed, as where each needs a person.
        own_config(cluster, ControlPath=socket, PubkeyAuthentication="no")
        server.cli("worker", "--cluster", cluster.file, "--check", check=True)
    finally:
        master.terminate()
        master.wait()
    assert "control master" in server.cli("worker", "--cluster", cluster.file, "--check").stdout
