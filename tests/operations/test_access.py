"""Every route against every kind of caller. A route that isn't in the table fails the first test."""

import hashlib
import json
import re
from types import SimpleNamespace

import pytest
from django.conf import settings
from django.contrib.admin import site
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import get_resolver

from runs import accounts
from runs.messaging import notices
from runs.models import Bisection, Delivery, Identity, LicencePool, Profile, Project, WebhookAddress
from tests.redis_server import redis_client
from workers.protocol import VERSION

__all__ = ["redis_client"]

# The run is the owner's; the agent and the read-only token are the owner's too. A name alone is a
# token, and "in a browser" is a session. "other" is another person.
ADMIN_BROWSER = {"admin in a browser"}
OWN_BROWSERS = ADMIN_BROWSER | {"owner in a browser"}
BROWSERS = OWN_BROWSERS | {"other in a browser"}
ADMINS = ADMIN_BROWSER | {"admin"}
OWNERS = ADMINS | OWN_BROWSERS | {"owner"}
WRITERS = OWNERS | BROWSERS | {"other", "agent"}
PEOPLE = WRITERS - {"agent"}
READERS = WRITERS | {"read-only"}
HOSTS = {"host", "other host"}
ANYONE = READERS | HOSTS | {"nobody", "revoked", "revoked host", "disabled", "disabled in a browser"}

ONE = "tasks: [{id: a, run: 'true', sweep: {count: 1}}]"
LOOP = ONE + "\nrepeat: {max: 1}"
HASH = hashlib.sha256(b"code").hexdigest()
API, RUN = "api/v1/", "runs/<int:run>/"
BISECTION = "bisections/<int:bisection>/"
TASK = RUN + "tasks/<str:task>/"
UNIT = TASK + "units/<int:index>/"


def get(who, query=""):
    return {"GET": (who, query)}


def post(who, body=None):
    return {"POST": (who, body or {})}


def each(prefix, routes, rule):
    return {prefix + route: rule for route in routes}


# For each route and method: who is let in, and a query or body (or a function of the lab) that works.
TABLE = {
    API + "host/register/": post(
        HOSTS, lambda lab: {"version": VERSION, "instance": "1", "capabilities": {}}
    ),
    API + "host/report/": post(HOSTS, {"instance": "1", "sent_at": 0}),
    API + "host/leases/<slug:lease>/blobs/": post({"host"}, {"sha256": [HASH]}),
    API + "host/leases/<slug:lease>/secrets/": post({"host"}),
    API + "host/blobs/missing/": post(HOSTS, {"sha256": [HASH]}),
    API + "host/blobs/<str:sha256>/": {"PUT": (HOSTS, b"code")},
    API + "runs/": get(READERS) | post(WRITERS, {"workflow": ONE}),
    API + RUN: get(READERS) | {"PATCH": (OWNERS, {"note": "n"}), "DELETE": (OWNERS, {})},
    **each(API + RUN, ["wait/", "why/", "workflow/", "rounds/"], get(READERS)),
    **each(API + RUN, ["cancel/", "retry/"], post(OWNERS)),
    API + RUN + "rerun/": post(WRITERS),
    **each(API + TASK, ["units/", "points/", "outputs/"], get(READERS)),
    **each(API + UNIT, ["arrays/"], get(READERS, "path=out")),
    **each(API + UNIT, ["replay/"], get(READERS)),
    API + UNIT + "cancel/": post(OWNERS),
    **each(API + UNIT, ["", "log/", "progress/", "curves/", "outputs/", "outputs/<file:path>"], get(READERS)),
    **each(API, ["validate/", "estimate/"], post(READERS, {"workflow": ONE})),
    API + "blobs/": post(WRITERS, bytes(1024)),
    **each(API, ["blobs/missing/", "blobs/archive/"], post(READERS, {"sha256": [HASH]})),
    API + "blobs/<str:sha256>/": get(READERS) | {"PUT": (WRITERS, b"code")},
    API + "snapshots/": post(WRITERS, {"files": []}),
    **each(API + "snapshots/<str:snapshot>/", ["", "files/"], get(READERS)),
    **each(API, ["me/", "hosts/", "licences/", "queue/", "events/", "usage/"], get(READERS)),
    **each(API + "hosts/<str:name>/", ["drain/", "resume/"], post(ADMINS)),
    **each(API, ["compare/", "compare/units/", "diff/"], get(READERS, "runs={run},{twin}")),
    API + "bisections/": get(READERS) | post(WRITERS, lambda lab: {"runs": lab.differing}),
    **each(API + BISECTION, ["", "patch/"], get(READERS)),
    API + BISECTION + "cancel/": post(OWNERS),
    API + BISECTION + "rerun/": post(WRITERS),
    API + "cleanup/": post(WRITERS),  # of their own runs: see test_cleanup.py
    API + "secrets/": get(READERS),  # each their own: see tests/server/test_secrets.py
    API + "secrets/<str:name>/": {"PUT": (WRITERS, {"value": "a new value"}), "DELETE": (WRITERS, {})},
    API + "open-files/<str:name>/": {
        "PUT": (PEOPLE, {"holder": "h"}),
        "DELETE": (PEOPLE, {}),
    },  # each their own
    API + "schema/": get(READERS),
    API + "docs/": get(BROWSERS),
    API: get(set()),  # what is left over
    "healthz": get(ANYONE),
    "metrics": get(READERS),
    **each("", ["", "runs/export/", "groups/", "groups/<path:name>/", "hosts/", "queue/"], get(BROWSERS)),
    **each("", ["events/", "hosts/<int:host>/arrival/"], get(BROWSERS)),
    "runs/act/": post(BROWSERS, lambda lab: {"action": "compare", "run": lab.run}),
    **each(RUN, ["", "provenance/", "workflow/", "events/", "rounds/"], get(BROWSERS)),
    **each(RUN, ["code/", "code/content/", "code/editable/"], get(BROWSERS, "path=code")),
    RUN + "code/patch/": get(BROWSERS),
    **each(UNIT, ["log/files/", "result-entry/"], get(BROWSERS)),
    RUN + "annotate/": post(OWN_BROWSERS, {"note": "n"}),
    RUN + "rerun/": post(BROWSERS),
    **each(TASK, ["", "points/", "export/"], get(BROWSERS, "x=index&y=e")),
    **each(
        UNIT,
        ["", "log/search/", "log/line/", "outputs/", "files/", "files/content/"],
        get(BROWSERS, "q=a&text=a"),
    ),
    **each(UNIT, ["progress/", "progress/curves/", "provenance/"], get(BROWSERS)),
    **each(
        "compare/",
        ["", "code/", "sweeps/", "outputs/", "unit/"],
        get(BROWSERS, "runs={run},{twin}&task=a&unit=0&index=0"),
    ),
    "bisections/estimate/": get(BROWSERS, "baseline={differing[0]}&other={differing[1]}"),
    "bisections/start/": post(
        BROWSERS, lambda lab: {"baseline": lab.differing[0], "other": lab.differing[1]}
    ),
    BISECTION: get(BROWSERS),
    BISECTION + "cancel/": post(OWN_BROWSERS),
    UNIT + "cancel/": post(OWN_BROWSERS),
    BISECTION + "run-without/": post(BROWSERS),
    "hosts/add/": get(ADMIN_BROWSER) | post(ADMIN_BROWSER, {"name": "new"}),
    "hosts/<int:host>/drain/": post(ADMIN_BROWSER, {"draining": "true"}),
    "hosts/<int:host>/remove/": post(ADMIN_BROWSER, {}),
    "new/": get(BROWSERS) | post(BROWSERS, {"workflow": ONE}),
    "new/upload/<str:snapshot>/": get(BROWSERS),
    "new/edit/": post(BROWSERS, {"workflow": ONE, "edit": '{"do": "add", "command": "run"}'}),
    "new/check/": post(BROWSERS, {"workflow": ONE}),
    # The owner has the file open. Not even an admin may use it.
    **each("open/<str:name>/", ["", "state/"], get({"owner in a browser"})),
    "open/<str:name>/orders/": post({"owner in a browser"}, {"do": "save"}),
    "open/<str:name>/difference/": post({"owner in a browser"}),
    "account/": get(BROWSERS) | post(BROWSERS, {"action": "token"}),
    **each("sign-in/", ["", "<str:secret>/"], get(ANYONE) | post(ANYONE)),
    "sign-out/": post(BROWSERS),
}


def routes(patterns=None, prefix=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns, route)
        else:
            yield route, pattern.callback


def browser_of(identity, **options):
    client = Client(**options)
    client.force_login(identity)
    return client


@pytest.fixture
def lab(admin, api_for, fleet, settings, tmp_path):
    settings.DATA = tmp_path
    callers = {"nobody": Client(), "admin": admin} | {n: api_for(n) for n in ("owner", "other", "disabled")}
    callers |= {f"{name} in a browser": browser_of(callers[name].identity) for name in list(callers)[1:]}
    callers |= {"agent": api_for("bot", agent_of="owner"), "read-only": api_for("owner", read_only=True)}
    callers["revoked"] = api_for("admin")
    for name in ("admin", "agent", "other"):
        callers[name].call("PUT", "secrets/g/", {"value": "a value"})
    host = fleet.add("g")
    run, twin = (callers["owner"].submit(LOOP, {"code": "code"}, group="g") for _ in range(2))
    host.work("failed", summary={"e": 1}, outputs={"out": "1 2\n"}, log=b"a log\n")
    differing = []
    for value in (1, 2):
        differing.append(callers["owner"].submit(ONE, {"code": f"{value}\n"}))
        host.work(summary={"e": value})
    bisection = callers["owner"].call("POST", "bisections/", {"runs": differing}).json()["id"]
    cause = {"kind": "code", "name": "code", "patch": "a patch", "share": 1.0, "group": 0, "changes": [0]}
    Bisection.objects.update(causes=[cause])
    snapshot = admin.run(admin.submit(ONE, {"code": "code"}))["sources"][0]["snapshot"]
    lease, other, revoked = host.lease(), fleet.add("other"), fleet.add("revoked")
    type(host.row).objects.update(instance="1")
    callers |= {"host": host.api, "other host": other.api, "revoked host": revoked.api}
    for token in (callers["revoked"].token, revoked.token):
        accounts.revoke_token(token)
    Identity.objects.filter(name="disabled").update(is_active=False, is_admin=True)
    assert callers.keys() == ANYONE
    secret = accounts.make_sign_in_link(callers["other"].identity).split("/")[2]
    names = {"task": "a", "index": 0, "path": "out", "sha256": HASH, "name": "g", "host": host.row.id}
    names |= {"differing": differing, "bisection": bisection}
    return SimpleNamespace(
        callers=callers, run=run, twin=twin, lease=lease.id, snapshot=snapshot, secret=secret, **names
    )


def ask(client, method, path, body):
    """The reply, and whether it wrote to the database. Nothing that it did is kept."""
    cookies = client.cookies.__class__(client.cookies.output(header="", attrs=[]))
    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        if method == "GET" or path.startswith("/api/"):
            data = body if isinstance(body, bytes) else "" if method == "GET" else json.dumps(body)
            reply = client.generic(method, path, data, "application/json")
        else:
            reply = client.post(path, body)
        reply.body = reply.getvalue()
        transaction.set_rollback(True)
    client.cookies = cookies
    writes = [q["sql"] for q in queries if re.match(r"(\d+ times: )?(INSERT|UPDATE|DELETE)", q["sql"])]
    return reply, writes


def verdict(client, method, path, body=None):
    reply, writes = ask(client, method, path, body or {})
    sent_to_sign_in = re.match(r"/(sign-in|admin/login)/\?next=", reply.get("Location", ""))
    if reply.status_code in (401, 403, 404) or sent_to_sign_in:
        return f"refused, but wrote {writes}" if writes else "refused"
    return "let in" if reply.status_code < 400 else f"{reply.status_code} {reply.body[:200]}"


def address(lab, route, method, given):
    path = "/" + re.sub(r"<\w+:(\w+)>", lambda match: str(getattr(lab, match[1])), route)
    if method == "GET":
        return f"{path}?{given.format(**vars(lab))}", {}
    return path, given(lab) if callable(given) else given


def test_every_route_and_every_method_of_the_api_is_in_the_table():
    found = {route: view for route, view in routes() if not route.startswith("admin/")}
    assert sorted(found.keys() ^ TABLE.keys()) == []
    for route, view in found.items():
        if hasattr(view, "cls"):
            assert set(view.cls().allowed_methods) - {"HEAD", "OPTIONS"} == set(TABLE[route]), route


@pytest.mark.parametrize("api", [True, False], ids=["api", "pages"])
def test_each_route_lets_in_only_those_that_it_should(lab, api, monkeypatch, redis_client):
    monkeypatch.setattr(notices, "client", lambda: redis_client)
    lab.callers["owner"].call("PUT", "open-files/g/", {"holder": "h", "state": {"path": "/w.yaml"}})
    monkeypatch.setattr("drf_spectacular.generators.SchemaGenerator.get_schema", lambda *_, **__: {})  # slow
    wrong = []
    for route in (route for route in TABLE if route.startswith(API) == api):
        for method, (allowed, given) in TABLE[route].items():
            path, body = address(lab, route, method, given)
            for name, client in lab.callers.items():
                got = verdict(client, method, path, body)
                if got != ("let in" if name in allowed else "refused"):
                    wrong.append(f"{method} {path} by {name}: {got}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("action", ["cancel", "retry", "delete"])
def test_acting_on_a_selection_changes_only_ones_own_runs(lab, action):
    run = lab.callers["owner"].submit(ONE) if action == "cancel" else lab.run
    form = {"action": action, "run": run}
    assert {name for name, c in lab.callers.items() if ask(c, "POST", "/runs/act/", form)[1]} == OWN_BROWSERS


def test_each_admin_page_is_for_an_admins_browser_alone(lab):
    for model in (Project, Profile):
        model.objects.create(name="p")
    LicencePool.objects.create(name="p", seats=1)
    WebhookAddress.objects.create(prefix="https://chat.example.org/")
    Delivery.objects.create(run_id=lab.run, identity=lab.callers["owner"].identity, channel="email")
    rows = {model._meta.model_name: model.objects.first().pk for model in site._registry}
    for route in (route for route, _ in routes() if route.startswith("admin/")):
        key = next((str(key) for name, key in rows.items() if f"/runs/{name}/" in route), "1")
        path = "/" + re.sub(r"<path:\w+>", key, re.sub(r"\^?\(\?P<\w+>.*", "runs/", route))
        for name in ANYONE - ADMIN_BROWSER:
            for method in ("GET", "POST"):
                reply, writes = ask(lab.callers[name], method, path, {"post": "yes"})
                onwards = reply.get("Location", "")
                assert not writes and not (reply.status_code == 302 and reply.body), (method, path, name)
                assert reply.status_code == 403 or re.match(r"/sign-in/|/admin/(login/|$)", onwards), path
        if re.fullmatch(r"/admin/(runs/(\w+/(\d+/change/)?)?)?", path):
            assert verdict(lab.callers["admin in a browser"], "GET", path) == "let in", path


def test_a_browser_changes_nothing_without_the_csrf_token_or_from_another_site(
    lab, monkeypatch, redis_client
):
    monkeypatch.setattr(notices, "client", lambda: redis_client)
    browser = browser_of(lab.callers["admin"].identity, enforce_csrf_checks=True)
    browser.get("/account/")
    token = {"HTTP_X_CSRFTOKEN": browser.cookies[settings.CSRF_COOKIE_NAME].value}
    changes = [(r, m, given) for r in TABLE for m, (who, given) in TABLE[r].items() if who >= ADMIN_BROWSER]
    for route, method, given in (change for change in changes if change[1] != "GET"):
        path, body = address(lab, route, method, given)
        for headers, expected in [
            ({}, "refused"),
            (token | {"HTTP_ORIGIN": "https://example.invalid"}, "refused"),
            (token, "let in"),
        ]:
            browser.defaults = headers
            assert verdict(browser, method, path, body) == expected, (method, path, headers)


def test_no_get_request_does_what_a_post_does(lab):
    for route, rules in TABLE.items():
        if "POST" in rules:
            path, body = address(lab, route, "POST", rules["POST"][1])
            query = "&".join(f"{k}={v}" for k, v in body.items()) if isinstance(body, dict) else ""
            assert ask(lab.callers["admin in a browser"], "GET", f"{path}?{query}", {})[1] == [], path


def test_guessing_many_names_shuts_out_that_address_alone(api_for, client):
    ada = api_for("ada").identity
    ada.set_password("correct horse")
    ada.save()
    for number in range(accounts.FAILURES_AN_ADDRESS):
        assert client.post("/sign-in/", {"name": f"guess{number}", "password": "x"}).status_code == 200
    right = {"name": "ada", "password": "correct horse"}
    assert client.post("/sign-in/", right, HTTP_X_FORWARDED_FOR="192.0.2.1").status_code == 429
    assert client.post("/sign-in/", right, REMOTE_ADDR="192.0.2.1").status_code == 302
