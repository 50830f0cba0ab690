"""Backups, cleanup and the sockets' guards, on the real server."""

import json
import os
import stat
import tarfile

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from runs.live.sockets import NoSuchSocket, websocket_urlpatterns
from tests.postgres import Postgres
from tests.stack import Stack, until

STUDY = r"""
tasks:
  - id: part
    sweep: {grid: {n: [1, 2, 3]}}
    shell: |
      printf 'caf\303\251 \377\n'
      echo "{\"n\": $SIMWEB_PARAM_n, \"far\": Infinity, \"odd\": NaN}" > "$SIMWEB_OUT/summary.json"
  - id: merge
    inputs: {parts: part}
    shell: |
      echo begun
      until [ -e GATE ]; do sleep 0.05; done
      cat code "$SIMWEB_INPUT_parts/units.csv" > "$SIMWEB_OUT/all"
"""
QUICK = "tasks: [{id: a, shell: 'echo said; echo made > $SIMWEB_OUT/made'}]"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """A server with a backup that was taken while its first run was under way."""
    folder = tmp_path_factory.mktemp("backup")
    with Stack(env={"SIMWEB_HOST_TIMEOUT": "600"}) as stack:
        stack.study = stack.submit(STUDY.replace("GATE", str(folder / "gate")), {"code": "the code\n"})
        stack.deleted = stack.wait(stack.submit(QUICK))["id"]
        stack.cli("delete", stack.deleted, check=True)
        until(lambda: stack.unit_log(stack.study, "merge"))
        stack.backup = folder / "backup.tar"
        stack.admin("backup", stack.backup)
        (folder / "gate").touch()
        assert stack.wait(stack.study)["state"] == "succeeded"
        yield stack


def restore(stack, backup, data, env=None):
    plain = {"SIMWEB_DATABASE_URL": ""} | (env or {})
    return stack.cli("admin", "--data", data, "restore", backup, env=plain)


@pytest.mark.slow
def test_a_backup_taken_mid_run_moves_to_postgresql_and_back_and_the_run_finishes(live, tmp_path):
    assert stat.S_IMODE(live.backup.stat().st_mode) == 0o600
    with Postgres() as postgres:
        there = {"SIMWEB_DATABASE_URL": postgres.url}
        done = restore(live, live.backup, tmp_path / "there", there)
        assert "No faults found" in done.stdout, done.stderr
        live.cli("admin", "--data", tmp_path / "there", "backup", tmp_path / "b.tgz", env=there, check=True)
    assert tables(tmp_path / "b.tgz") == tables(live.backup)

    restored = Stack(env={"SIMWEB_DATABASE_URL": "", "SIMWEB_HOST_TIMEOUT": "15"})
    assert "Restored 1 run into" in restore(live, tmp_path / "b.tgz", restored.data).stdout
    with restored:
        assert restored.http_as(live.token).get("me/").json()["name"] == "admin"
        assert restored.units(live.study, "part") == live.units(live.study, "part")
        assert restored.unit_log(live.study, "part", 2) == b"caf\xc3\xa9 \xff\n"
        assert restored.wait(live.study)["state"] == "succeeded"
        merged = f"runs/{live.study['id']}/tasks/merge/units/0/outputs/all"
        assert restored.http.get(merged).text == live.http.get(merged).text
        assert restored.submit(QUICK)["id"] > live.deleted


def tables(backup):
    with tarfile.open(backup) as archive:
        members = [member for member in archive if member.name.startswith("tables/")]
        return {member.name: sorted(archive.extractfile(member)) for member in members}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda data: data[: len(data) // 2], "not a whole simweb backup"),
        (lambda data: data.replace(b"begun\n", b"Begun\n"), "has changed since it was written"),
        (lambda data: data.replace(b'"format": 1', b'"format": 9'), "Upgrade first"),
    ],
    ids=["cut", "altered", "newer"],
)
def test_a_bad_backup_is_refused_and_leaves_nothing(live, tmp_path, change, said):
    (tmp_path / "bad").write_bytes(change(live.backup.read_bytes()))
    done = restore(live, tmp_path / "bad", tmp_path / "data")
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert {path.name for path in (tmp_path / "data").iterdir()} <= {"secret_key", "simweb.sqlite3"}


def test_a_restore_never_overwrites_a_server(live):
    done = live.admin("restore", live.backup, check=False)
    assert (done.returncode, "holds a server's data already" in done.stderr) == (2, True)
    assert live.run(live.study)["state"] == "succeeded"


def test_cleanup_frees_what_usage_showed_and_the_rest_still_verifies(live):
    run = live.wait(live.submit(QUICK, group="scratch"))["id"]
    [shown] = json.loads(live.cli("usage", "--group", "scratch", "--json").stdout)["runs"]
    assert (shown["id"], shown["outputs"], shown["logs"]) == (run, 5, 5)
    assert "scratch" in live.cli("usage", check=True).stdout
    assert live.cli("cleanup", "--older-than", "30").returncode == 2
    for path in (live.data / "blobs").glob("*/*"):
        os.utime(path, (0, 0))
    said = live.cli("cleanup", "--group", "scratch", check=True).stdout
    assert said == f"Deleted run {run}.\nFreed 10 B.\n"
    assert live.admin("verify").stdout == "No faults found.\n"


def test_each_socket_lets_in_only_those_that_it_should(live):
    sockets = {
        "ws/runs/<int:run>/tasks/<str:task>/units/<int:index>/log/": "ws/runs/1/tasks/part/units/0/log/",
        "ws/live/": "ws/live/?topics=runs",
    }
    served = [p for p in websocket_urlpatterns if p.callback.consumer_class is not NoSuchSocket]
    assert {str(pattern.pattern) for pattern in served} == set(sockets)
    made = live.admin("shell", "-v0", "-c", CALLERS).stdout
    callers = {name: {"Authorization": f"Bearer {token}"} for name, token in json.loads(made).items()}
    link = callers.pop("link")["Authorization"].split()[1]
    with httpx.Client(base_url=live.url, trust_env=False) as browser:
        browser.get(link)
        browser.post(link, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        callers["browser"] = {"Cookie": "; ".join(f"{k}={v}" for k, v in browser.cookies.items())}
    callers |= {"nobody": {}, "owner and admin": {"Authorization": f"Bearer {live.token}"}}

    def opens(path, headers):
        address = f"ws://127.0.0.1:{live.port}/{path}"
        try:
            with connect(address, additional_headers=headers, proxy=None):
                return True
        except InvalidStatus:
            return False

    for path in sockets.values():
        let_in = {name for name, headers in callers.items() if opens(path, headers)}
        assert let_in == {"owner and admin", "other", "agent", "read-only", "browser"}
    assert not opens("ws/unknown/", callers["owner and admin"])


CALLERS = """
import json
from runs.accounts import *
ada = ensure_identity("ada")
tokens = {
    "other": create_token(ada),
    "read-only": create_token(ada, read_only=True),
    "agent": create_token(ensure_identity("bot", agent_of="ada")),
    "host": create_token(ensure_host("spare")),
    "revoked": create_token(ada),
}
revoke_token(tokens["revoked"][0])
print(json.dumps({"link": make_sign_in_link(ada), **dict(zip(tokens, [t[1] for t in tokens.values()]))}))
"""
