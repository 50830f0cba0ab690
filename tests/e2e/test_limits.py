"""Each limit of docs/settings.md, on a real server whose memory and CPU time the kernel caps.

All but the log's and the upload's are at their defaults.
"""

import gzip
import http.client
import io
import re
import tarfile
import zipfile
from contextlib import closing

import psutil
import pytest

from tests.stack import ROOT, Stack, until

MORE_MEMORY, MORE_CPU_SECONDS = 512 * 1024**2, 20
ONE = "tasks: [{id: a, run: 'true', %s}]"
VALUES = str(list(range(1000)))


@pytest.fixture(scope="module")
def server():
    with Stack(env={"SIMWEB_MAX_LOG": "1MB", "SIMWEB_MAX_UPLOAD": "20MB"}) as stack:
        yield stack


def cap(stack, cpu_seconds):
    parts = [psutil.Process(stack.pid(name)) for name in ("web", "scheduler", "worker")]
    for part in parts:
        part.rlimit(psutil.RLIMIT_DATA, (part.memory_info().data + MORE_MEMORY, psutil.RLIM_INFINITY))
        part.rlimit(psutil.RLIMIT_CPU, (int(sum(part.cpu_times()[:2])) + cpu_seconds, psutil.RLIM_INFINITY))
    return parts


@pytest.fixture
def capped(server):
    parts = cap(server, MORE_CPU_SECONDS)
    yield server
    assert all(part.is_running() for part in parts) and "MemoryError" not in server.log()


def aliases(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(levels))


WORKFLOWS = {
    "MAX_WORKFLOW": ("#" * 30_000_000, "1,000,000 bytes"),
    "MAX_WORKFLOW_DEPTH": ("[" * 400_000 + "]" * 400_000, "nested deeper than the limit"),
    "MAX_WORKFLOW_NODES": (aliases(15), "500,000 values"),
    "MAX_TASKS": ("tasks:\n" + "".join(f"- {{id: t{n}, run: x}}\n" for n in range(1001)), "1,000"),
    "MAX_UNITS": (ONE % f"sweep: {{grid: {{a: {VALUES}, b: {VALUES}, c: {VALUES}}}}}", "10,000,000"),
}


def test_every_documented_limit_is_tried_here():
    limits = (ROOT / "docs" / "settings.md").read_text().partition("## Limits")[2]
    here = (ROOT / "tests" / "e2e" / "test_limits.py").read_text()
    assert [name for name in re.findall(r"^\| `SIMWEB_(\w+)`", limits, re.M) if name not in here] == []


@pytest.mark.parametrize("limit", WORKFLOWS)
def test_a_workflow_past_a_limit_is_refused_and_told_the_limit(capped, limit):
    workflow, said = WORKFLOWS[limit]
    reply = capped.http.post("runs/", json={"workflow": workflow})
    assert reply.status_code == 400 and said in reply.json()["detail"], reply.text[:500]


@pytest.mark.parametrize("depth", [300, 100_000])
def test_deep_json_is_refused(capped, depth):
    body = '{"workflow": {"tasks": ' + "[" * depth + "]" * depth + "}}"
    assert capped.http.post("runs/", content=body).status_code == 400


def assert_too_large(reply, setting):
    assert reply.status_code == 413 and f"({setting})" in reply.json()["detail"], reply.text[:500]


def tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("big")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.USTAR_FORMAT)


def test_a_snapshot_that_is_too_large_is_refused_before_it_is_unpacked(capped):
    archive = gzip.compress(tar_header(3 * 10**9) + bytes(10**6))
    assert_too_large(capped.http.post("snapshots/", content=archive), "SIMWEB_MAX_SNAPSHOT")
    files = [{"path": str(n), "link": "x"} for n in range(200_001)]
    assert_too_large(capped.http.post("snapshots/", json={"files": files}), "SIMWEB_MAX_SNAPSHOT_FILES")


def test_an_archive_cannot_unpack_into_memory(capped):
    gigabyte = gzip.compress(bytes(10**7)) * 100
    long_header = gzip.compress(tar_header(10**9, tarfile.XHDTYPE)) + gigabyte
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("zeros", bytes(1000))
    for route, body in [
        ("snapshots/", long_header),
        ("blobs/", long_header),
        ("snapshots/", packed.getvalue()),
    ]:
        assert capped.http.post(route, content=body).status_code == 400


@pytest.mark.parametrize(
    ("method", "route", "setting"),
    [("PUT", f"blobs/{'0' * 64}/", "SIMWEB_MAX_UPLOAD"), ("POST", "runs/", "SIMWEB_MAX_REQUEST")],
)
def test_a_body_that_is_too_large_is_refused_whether_or_not_it_says_so(capped, method, route, setting):
    assert_too_large(capped.http.request(method, route, content=iter([bytes(10**6)] * 70)), setting)
    with closing(http.client.HTTPConnection("127.0.0.1", capped.port, timeout=60)) as connection:
        headers = {"Authorization": f"Bearer {capped.token}", "Content-Length": str(10**12)}
        connection.request(method, f"/api/v1/{route}", headers=headers)
        assert connection.getresponse().status == 413


def test_a_log_past_its_limit_keeps_its_head_and_tail_and_a_huge_summary_stays_a_file(capped):
    script = """
        echo first; head -c 700M /dev/zero; echo last
        (printf '{"a": "'; head -c 17M /dev/zero | tr '\\0' x; printf '"}') > $SIMWEB_OUT/summary.json
    """
    run = capped.wait(capped.submit({"tasks": [{"id": "a", "shell": script}]}))
    log, [unit] = capped.unit_log(run, "a"), capped.units(run, "a")
    assert (run["state"], unit["summary"]) == ("succeeded", None)
    assert len(log) <= 10**6 and log.startswith(b"first\n") and log.endswith(b"last\n")
    assert b"bytes of the log were left out" in log
    assert "SIMWEB_MAX_SUMMARY" in str(unit["attempts"][0]["warnings"])


@pytest.mark.slow
def test_a_flood_of_requests_and_a_full_disk_are_refused_and_the_server_goes_on(new_stack):
    stack = new_stack("--no-worker", env={"SIMWEB_MAX_REQUEST_RATE": "1", "SIMWEB_MIN_FREE_DISK": "900PB"})
    full = stack.http.put(f"blobs/{'0' * 64}/", content=b"x")
    assert full.status_code == 507 and "simweb cleanup" in full.json()["detail"]
    refused = next(reply for _ in range(500) if (reply := stack.http.get("me/")).status_code != 200)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    until(lambda: stack.http.get("me/").status_code == 200)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_sweep_of_a_million_units_is_taken_run_listed_cancelled_and_deleted(new_stack):
    stack = new_stack()
    parts = cap(stack, 300)
    run = stack.submit(ONE % f"sweep: {{grid: {{a: {VALUES}, b: {VALUES}}}}}")["id"]
    until(lambda: stack.http.get(f"runs/{run}/tasks/a/units/999999/").is_success, 600)
    assert stack.get(f"runs/{run}/tasks/a/units/999999/")["point"] == {"a": "999", "b": "999"}
    until(lambda: stack.run(run)["tasks"][0]["counts"].get("succeeded"))
    stack.cli("cancel", run, check=True)
    assert sum(stack.wait(run)["tasks"][0]["counts"].values()) == 10**6
    stack.cli("delete", run, check=True)
    assert all(part.is_running() for part in parts) and "MemoryError" not in stack.log()
