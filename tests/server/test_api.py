"""Submitting, listing and uploading, with good input and bad."""

import hashlib
import io
import json
import math
import tarfile
import zipfile
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs import accounts
from runs.core import summaries
from runs.hosts import reports
from runs.models import Identity, Run, Token
from tests.server.fleet import Api

ONE = "tasks: [{id: a, run: a}]"


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "--check", "--dry-run")


def test_an_invalid_workflow_is_refused_whole_with_file_line_and_cause(admin):
    body = {"workflow": "tasks:\n- id: a\n  run: a\n  retrys: 1\n  after: [b]\n", "file": "study.yaml"}
    errors = admin.call("POST", "runs/", body, 400).json()["errors"]
    assert [(error["file"], error["line"]) for error in errors] == [("study.yaml", 4), ("study.yaml", 5)]
    assert 'did you mean "retries"' in errors[0]["message"]
    assert not Run.objects.exists()


def test_a_json_number_is_the_text_that_spells_it(admin):
    body = b"""{"workflow": {"params": {"a": 1e-3, "b": 0, "c": 0}, "tasks": [{"id": "a", "run": "a"}]},
               "params": {"b": 2.50, "c": true}}"""
    assert admin.call("POST", "runs/", body).json()["params"] == {"a": "1e-3", "b": "2.50", "c": "true"}


def test_a_yaml_body_is_a_workflow(admin):
    assert admin.call("POST", "runs/", ONE.encode(), 201, content_type="application/yaml").json()["id"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be a JSON object"),
        ({}, "workflow"),
        ({"workflow": ONE, "grup": "x"}, 'did you mean "group"'),
        ({"workflow": ONE, "group": "a\0"}, "NUL"),
        ({"workflow": ONE, "directory": "../up"}, "not a folder"),
        ({"workflow": ONE, "sources": [{"name": "s", "snapshot": "0" * 64}]}, "upload it first"),
        ({"workflow": ONE, "reserve": "nowhere"}, "no host"),
    ],
    ids=range(9),
)
def test_a_bad_request_is_told_its_cause(admin, body, cause):
    assert cause in admin.call("POST", "runs/", body, 400).json()["detail"]


def test_an_idempotency_key_gives_the_same_run_to_the_same_caller(admin, api_for):
    def post(api, workflow, expect=201):
        return api.call(
            "POST", "runs/", {"workflow": workflow}, expect, headers={"Idempotency-Key": "k"}
        ).json()

    assert post(admin, ONE)["id"] == post(admin, ONE)["id"] != post(api_for("ada"), ONE)["id"]
    assert "different request" in post(admin, ONE + " ", 409)["detail"]


def test_credentials_in_a_remote_are_never_stored(admin):
    source = {
        "name": "source",
        "snapshot": admin.snapshot({}),
        "remote": "https://me:hunter2@example.org/a.git?k=hunter2",
    }
    assert (
        admin.run(admin.submit(ONE, sources=[source]))["sources"][0]["remote"] == "https://example.org/a.git"
    )


def test_a_run_is_changed_only_by_its_submitter_their_person_or_an_admin(admin, api_for):
    bot, sibling = api_for("bot", agent_of="ada"), api_for("other", agent_of="ada")
    run = bot.submit(ONE)
    callers = [(bot, 200), (api_for("ada"), 200), (admin, 200), (sibling, 403), (api_for("eve"), 403)]
    for api, status in [*callers, (api_for("ada", read_only=True), 403), (Api(None), 401)]:
        api.call("PATCH", f"runs/{run}/", {"starred": True}, status)


def test_a_token_is_stored_hashed_and_stops_working_when_it_should(api_for):
    ada, bot, brief, gone = api_for("ada"), api_for("bot", agent_of="ada"), api_for("bob"), api_for("bob")
    assert ada.secret[15:] not in str(list(Token.objects.values()))
    Api(ada.secret[:-1] + "#").call("GET", "me/", expect=401)
    for api in (ada, bot, brief, gone):
        api.read("me/")
    Token.objects.filter(id=brief.token.id).update(expires_at=timezone.now() - timedelta(seconds=1))
    accounts.revoke_token(gone.token)
    Identity.objects.filter(name="ada").update(is_active=False)
    for api in (ada, bot, brief, gone):
        api.call("GET", "me/", expect=401)


def test_a_host_reaches_only_its_own_leases_and_their_files(admin, fleet):
    host, secret = fleet.add("one"), admin.snapshot({"other": "run's"})
    admin.submit(ONE, files={"mine": "x"})
    lease, other = host.lease(), fleet.add("two")
    path, tree = f"host/leases/{lease.id}/blobs/", lease.sources["source"]
    host.api.call("POST", path, {"sha256": [tree]})
    host.api.call("POST", path, {"sha256": [secret]}, 403)
    other.api.call("POST", path, {"sha256": [tree]}, 404)
    other.finish(lease)
    assert admin.run(lease.run)["state"] == "queued"
    host.api.call("GET", "runs/", expect=403)
    admin.call("POST", "host/report/", {}, 403)


def test_runs_are_filtered_and_paged(admin, api_for):
    bot = api_for("bot", agent_of="ada")
    ids = [
        api.submit("params: {dt: 1}\n" + ONE, group=g, params={"dt": dt})
        for api, g, dt in [(admin, "x", "1"), (bot, "x", "12"), (bot, "y", "2")]
    ]
    admin.call("POST", f"runs/{ids[0]}/cancel/")
    admin.call("PATCH", f"runs/{ids[1]}/", {"tags": ["päper", "v2"], "starred": True, "note": "Looks stiff"})
    for query, found in {
        "state=queued,running": [2, 1],
        "group=x&owner=ada": [1],
        "agent=bot": [2, 1],
        "tag=päper": [1],
        "tag=v": [],
        "starred=true": [1],
        "search=STIFF": [1],
        "search=dt=1": [0],
    }.items():
        assert [run["id"] for run in admin.read(f"runs/?{query}")["results"]] == [ids[i] for i in found], (
            query
        )
    first = admin.read("runs/?limit=2")
    rest = admin.get(first["next"]).json()
    assert ([run["id"] for run in first["results"] + rest["results"]], rest["next"]) == (ids[::-1], None)
    assert 'did you mean "failed"' in admin.call("GET", "runs/?state=faild", expect=400).json()["detail"]


def queries(action):
    with CaptureQueriesContext(connection) as captured:
        action()
    return len(captured)


def test_lists_take_a_fixed_number_of_queries(admin, fleet):
    host, counts = fleet.add(cpus=30), []
    for size in (2, 12):
        runs = [
            admin.submit(f"tasks: [{{id: a, run: a{size}, sweep: {{count: {size}}}}}]") for _ in range(size)
        ]
        for lease in host.leases():
            host.start(lease)
        paths = ["runs/", "hosts/", "events/", f"runs/{runs[0]}/", f"runs/{runs[0]}/tasks/a/units/"]
        counts.append([queries(lambda path=path: admin.read(path)) for path in paths])
    assert counts[0] == counts[1]


def test_a_batch_costs_the_same_statements_however_many_units_it_has(admin, fleet):
    host, counts = fleet.add(), []
    for size in (5, 500):
        admin.submit(f"tasks: [{{id: a, run: a{size}, sweep: {{count: {size}}}}}]")
        host.finish(host.lease())
        counts.append((queries(fleet.schedule), queries(lambda: host.finish(host.lease()))))
    assert counts[0] == counts[1]


@pytest.mark.parametrize(("contact_seconds", "most"), [(0, 10), (3600, 5)])
def test_a_heartbeat_takes_few_statements_and_fewer_right_after_another(
    fleet, monkeypatch, contact_seconds, most
):
    host = fleet.add()
    monkeypatch.setattr(reports, "CONTACT_SECONDS", contact_seconds)
    assert queries(host.report) <= most


def test_the_way_from_a_submission_to_its_result_takes_few_statements_and_one_message(admin, fleet):
    host = fleet.add()
    admin.submit(ONE)
    host.work()
    assert queries(lambda: admin.submit(ONE)) <= 28
    assert queries(fleet.schedule) <= 20
    assert queries(lambda: host.finish(host.lease())) <= 34
    assert host.orders() == []


def test_a_thousand_short_units_take_a_handful_of_leases(admin, fleet):
    host = fleet.add(cpus=2)
    admin.submit("tasks: [{id: a, run: a, sweep: {count: 1000}}]")
    assert len(host.work()) <= 4


@pytest.mark.parametrize(
    "work",
    [
        "run: './{{ v }}'",
        "run: solve, env: {PATH: '/opt/{{ v }}/bin'}",
        "run: solve, environment: {setup: 'module load solver/$SIMWEB_PARAM_v'}",
    ],
)
def test_units_that_choose_their_program_each_have_a_lease_to_record_it(admin, fleet, work):
    host = fleet.add()
    admin.submit(f"tasks: [{{id: a, {work}, sweep: {{grid: {{v: [x, y]}}, count: 3}}}}]")
    assert len(host.work()) == 6


def test_summaries_are_kept_exactly_and_served_as_strict_json(admin, fleet):
    host, run = fleet.add(), admin.submit(ONE)
    summary = {
        "z": math.nan,
        "inf": [-math.inf],
        "big": 2**80 + 1,
        "zero": -0.0,
        "none": None,
        "s": "\0\ud800",
    }
    host.work(summary=summary)
    served = json.loads(admin.call("GET", f"runs/{run}/").content, parse_constant=pytest.fail)["tasks"][0][
        "summary"
    ]
    assert repr(served) == repr(summary | {"z": "NaN", "inf": ["-Infinity"]})


@pytest.mark.parametrize(
    ("text", "warning"),
    [("{", "not valid JSON"), ("[" * 500 + "]" * 500, "nested"), (" " * 2000 + "{}", "SIMWEB_MAX_SUMMARY")],
    ids=range(3),
)
def test_a_broken_or_huge_summary_warns_and_fails_nothing(admin, fleet, settings, text, warning):
    settings.MAX_SUMMARY = 1500
    host, run = fleet.add(), admin.submit(ONE)
    host.work(outputs={"summary.json": text})
    [unit] = admin.units(run, "a")
    assert (unit["state"], unit["summary"]) == ("succeeded", None)
    assert warning in unit["attempts"][0]["warnings"][0]
    assert warning in admin.run(run)["tasks"][0]["warning"]


def test_a_summary_is_parsed_before_the_write_lock_is_taken(admin, fleet, monkeypatch):
    host, run = fleet.add(), admin.submit(ONE)
    parse, depths = summaries.parse, []

    def watched(data):
        depths.append(len(connection.atomic_blocks))
        return parse(data)

    monkeypatch.setattr(summaries, "parse", watched)
    host.work(summary={"energy": 1.5})
    assert depths == [len(connection.atomic_blocks)]
    assert admin.units(run, "a")[0]["summary"] == {"energy": 1.5}


def tar_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members:
            header = tarfile.TarInfo(name)
            if isinstance(content, str):
                header.type, header.linkname = tarfile.SYMTYPE, content
            else:
                header.size, header.mode = len(content), 0o755
            archive.addfile(header, io.BytesIO(content) if header.size else None)
    return buffer.getvalue()


def upload(api, body, expect=201):
    return api.call("POST", "snapshots/", body, expect, content_type="application/octet-stream").json()


def test_a_tar_and_a_zip_of_the_same_tree_are_the_same_snapshot(admin):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, mode in (
            ("a/run", "x", 0o100755),
            ("link", "a/run", 0o120777),
            (".git/config", "", 0),
        ):
            header = zipfile.ZipInfo(name)
            header.external_attr = mode << 16
            archive.writestr(header, content)
    snapshot = upload(admin, tar_of(("./a/run", b"x"), ("link", "a/run")))
    assert upload(admin, buffer.getvalue()) | {"times": snapshot["times"]} == snapshot
    files = admin.read(f"snapshots/{snapshot['id']}/files/")["results"]
    assert [(f["path"], f.get("executable"), f.get("link")) for f in files] == [
        ("a/run", True, None),
        ("link", None, "a/run"),
    ]


def test_an_archives_secrets_are_listed_and_never_stored(admin):
    secrets = {"a/.env": b"KEY=1", "deploy": b"-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn"}
    large = bytes(range(256)) * 100
    snapshot = upload(admin, tar_of(*secrets.items(), (".env.example", b"KEY="), ("deck.key", large)))
    assert snapshot["left_out"] == [{"path": path, "reason": "secret"} for path in secrets]
    files = admin.read(f"snapshots/{snapshot['id']}/files/")["results"]
    assert [file["path"] for file in files] == [".env.example", "deck.key"]
    assert files[1]["sha256"] == hashlib.sha256(large).hexdigest()
    hashes = [hashlib.sha256(content).hexdigest() for content in secrets.values()]
    assert admin.call("POST", "blobs/missing/", {"sha256": hashes}).json() == {"missing": hashes}


@pytest.mark.parametrize(
    "members", [[("../up", b"x")], [("/abs", b"x")], [("out", "/tmp"), ("out/file", b"x")]]
)
def test_no_path_in_an_archive_leads_out_of_its_folder(admin, members):
    assert members[0][0] in upload(admin, tar_of(*members), 400)["detail"]


def test_a_small_archive_cannot_unpack_to_more_than_the_limit(admin, settings):
    settings.MAX_SNAPSHOT = 100_000
    assert ".simwebignore" in upload(admin, tar_of(("zeros", bytes(200_000))), 413)["detail"]


def test_content_is_stored_only_under_its_own_hash(admin):
    assert "nothing was stored" in admin.call("PUT", f"blobs/{'a' * 64}/", b"x", 400).json()["detail"]
    assert admin.call("POST", "blobs/missing/", {"sha256": ["a" * 64]}).json() == {"missing": ["a" * 64]}
    body = {"files": [{"path": "x", "sha256": "a" * 64}]}
    assert "hasn't been uploaded" in admin.call("POST", "snapshots/", body, 400).json()["detail"]


def test_too_many_requests_are_refused_for_that_identity_alone(admin, api_for, settings):
    settings.MAX_REQUEST_RATE = 0.1
    admin.read("me/")
    assert int(admin.call("GET", "me/", expect=429)["Retry-After"]) > 0
    api_for("ada").read("me/")
