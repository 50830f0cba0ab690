"""Downloads that resume, reads that write nothing, and hosts that stay heard while their files are stored."""

import errno
import hashlib
import io
import os
import random
import stat
import tarfile
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs import token_use
from runs.core.problems import Invalid
from runs.errors import Damaged
from runs.hosts import contact, liveness, reports
from runs.models import Event, Host, Token
from runs.store import blobs

CONTENT = random.Random(0).randbytes(2**20 + 1000)
HASH = hashlib.sha256(CONTENT).hexdigest()
ONE = "tasks: [{id: a, run: 'true'}]"


@pytest.fixture
def task(admin, fleet):
    host = fleet.add()
    run = admin.submit(ONE)
    blobs.put([CONTENT])
    lease = host.lease()
    event = host.finished(lease, lease.units[0], "succeeded", {}, [])
    event["outputs"] = [{"path": "big", "sha256": HASH, "size": len(CONTENT)}]
    host.report(event, {"kind": "closed", "lease": lease.id})
    return f"runs/{run}/tasks/a/"


def test_the_rest_of_a_file_can_be_asked_for(admin, task):
    def ask(expect, **headers):
        return admin.call("GET", f"{task}units/0/outputs/big", expect=expect, headers=headers)

    rest = ask(206, range="bytes=300000-", if_range=f'"{HASH}"')
    assert rest.getvalue() == CONTENT[300_000:]
    assert rest["Content-Range"] == f"bytes 300000-{len(CONTENT) - 1}/{len(CONTENT)}"
    assert ask(200, range="bytes=300000-", if_range='"another"').getvalue() == CONTENT
    assert ask(200, range="bytes=5-9").getvalue() == CONTENT
    ask(416, range=f"bytes={len(CONTENT)}-")


def test_the_rest_of_a_file_whose_start_has_decayed_never_arrives_whole(admin, task):
    path = blobs.verified_path(HASH)
    with open(path, "r+b") as file:
        file.write(b"decay")
    blobs.storage().verifier.vouch(os.fspath(path), HASH)  # as if its times had not changed
    reply = admin.call("GET", f"blobs/{HASH}/", headers={"range": "bytes=300000-"})
    with pytest.raises(Damaged):
        reply.getvalue()


def test_an_archive_goes_on_only_after_the_very_bytes_that_the_client_has(admin, task):
    whole = admin.call("GET", f"{task}outputs/").getvalue()
    start = whole[:400_000]
    for held, expected in ((start, whole[400_000:]), (bytes(400_000), whole), (whole + b"x", whole)):
        claim = f"{len(held)} {hashlib.sha256(held).hexdigest()}"
        reply = admin.call("GET", f"{task}outputs/", headers={"resume-after": claim})
        assert reply.getvalue() == expected
        assert reply.has_header("Resumed-After") == (held == start)


def test_a_host_can_ask_for_the_rest_of_its_first_file(admin, fleet):
    host = fleet.add()
    admin.submit(ONE, {"big": CONTENT, "small": "s"})
    wanted = {"sha256": [HASH, hashlib.sha256(b"s").hexdigest()]}
    reply = host.api.call("POST", f"host/leases/{host.lease().id}/blobs/?start=300000", wanted)
    with tarfile.open(fileobj=io.BytesIO(reply.getvalue())) as archive:
        found = [(member.pax_headers, archive.extractfile(member).read()) for member in archive]
    assert found == [({"comment": "from 300000"}, CONTENT[300_000:]), ({}, b"s")]


@pytest.mark.parametrize("path", ["outputs/", "units/0/log/", "units/0/outputs/big"])
def test_a_stream_reads_nothing_from_the_database(admin, task, path, django_assert_num_queries):
    reply = admin.call("GET", task + path)
    with django_assert_num_queries(0):
        reply.getvalue()


def test_reading_writes_nothing_and_a_tokens_use_is_recorded_later(admin):
    with CaptureQueriesContext(connection) as queries:
        admin.read("runs/")
    assert all(query["sql"].startswith("SELECT") for query in queries)
    token_use.record()
    assert Token.objects.get(id=admin.token.id).last_used_at
    assert not token_use.is_due()


def test_a_host_is_not_silent_while_its_files_are_stored(admin, fleet, monkeypatch):
    host = fleet.add()
    admin.submit(ONE)
    lease = host.lease()
    long_ago = timezone.now() - timedelta(hours=1)
    put = blobs.put_small

    def put_slowly(*arguments):
        liveness.check_hosts(long_ago)
        Host.objects.update(last_contact=long_ago)
        return put(*arguments)

    monkeypatch.setattr(contact, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(reports, "FILES_AT_ONCE", 1)
    monkeypatch.setattr(blobs, "put_small", put_slowly)
    host.finish(lease, outputs={f"{number}.txt": str(number) for number in range(3)})
    assert not Event.objects.filter(kind="host.offline").exists()


def test_a_reports_files_are_on_the_disk_before_they_have_names(server, monkeypatch):
    contents = {hashlib.sha256(content).hexdigest(): content for content in (b"a", b"b", b"")}
    folder = Path(blobs.storage().location)
    steps = []
    fsync, replace = os.fsync, os.replace

    def note_fsync(descriptor):
        steps.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    def note_replace(draft, path):
        assert draft in steps
        steps.append(path)
        replace(draft, path)

    monkeypatch.setattr(os, "fsync", note_fsync)
    monkeypatch.setattr(os, "replace", note_replace)
    blobs.put_small(contents)
    for sha256, content in contents.items():
        path = folder / blobs.name_of(sha256)
        assert blobs.read(sha256) == content
        assert str(path.parent) in steps[steps.index(str(path)) :]


def test_small_files_that_fail_leave_nothing_behind(server, monkeypatch):
    good = {hashlib.sha256(b"a").hexdigest(): b"a"}
    with pytest.raises(Invalid, match="nothing was stored"):
        blobs.put_small(good | {"0" * 64: b"b"})

    def fail(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(errno.EIO, "the disk failed")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="the disk failed"):
        blobs.put_small(good)
    assert list(blobs.storage().files()) == []
