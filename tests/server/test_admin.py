"""The admin panel does all of an admin's work, and leaves a trail."""

import re

import pytest
from django.contrib import admin as django_admin

from runs.models import Event, Host, Identity, Profile, Project, Run
from tests.server.fleet import Api

ONE = "tasks: [{id: a, run: a}]"


@pytest.fixture
def panel(admin, client):
    client.force_login(admin.identity)
    return client


def act(panel, model, action, *rows, **fields):
    chosen = {"action": action, "_selected_action": [row.pk for row in rows]}
    return panel.post(f"/admin/runs/{model}/", chosen | fields, follow=True)


def test_every_list_and_detail_page_opens(panel, admin, fleet):
    fleet.add()
    admin.submit(ONE)
    Project.objects.create(name="paper", default_resources={"cpus": "2"})
    Profile.objects.create(name="big", resources={"cpus": "4"})
    panel.get("/admin/")
    for model in django_admin.site._registry:
        base = f"/admin/runs/{model._meta.model_name}/"
        for path in [base, *(f"{base}{row.pk}/change/" for row in model.objects.all()[:1])]:
            assert panel.get(path, follow=True).status_code == 200, path


def test_the_panel_is_for_admins(client, api_for):
    assert client.get("/admin/", follow=True).redirect_chain[-1][0] == "/sign-in/?next=/admin/"
    client.force_login(api_for("ada").identity)
    assert client.get("/admin/runs/token/", follow=True).status_code == 403


def test_a_token_is_shown_once_and_can_be_revoked(panel, api_for):
    ada = api_for("ada").identity
    page = panel.post("/admin/runs/token/add/", {"identity": ada.id, "read_only": "on"}).content.decode()
    api = Api(re.search(r'value="(sw_[\w-]+)"', page)[1])
    assert api.read("me/")["read_only"]
    assert api.secret not in panel.get("/admin/runs/token/").content.decode()
    act(panel, "token", "revoke", ada.tokens.first())
    api.call("GET", "me/", expect=401)


def test_a_change_of_priorities_reaches_queued_runs_and_the_trail(panel, admin, api_for):
    run = api_for("ada").submit(ONE)
    figures = {
        "owner": admin.identity.id,
        "owner_priority": 1000,
        "person_priority": 700,
        "agent_priority": 200,
    }
    panel.post("/admin/runs/fleet/1/change/", figures)
    assert admin.run(run)["priority"] == 700
    assert Event.objects.filter(actor="admin", message__contains="Person priority: 500 → 700").exists()
    act(panel, "run", "move", Run.objects.get(), priority=5000, confirmed="yes")
    assert admin.run(run)["priority"] == 5000


def test_a_profiles_resources_are_checked(panel):
    assert (
        b"memory"
        in panel.post("/admin/runs/profile/add/", {"name": "big", "resources": "memroy: 2GB"}).content
    )
    assert not Profile.objects.exists()
    panel.post("/admin/runs/profile/add/", {"name": "big", "resources": "cpus: 4, time: 1:30:00"})
    assert Profile.objects.get().resources == {"cpus": "4", "time": "1:30:00"}


def test_the_last_admin_cannot_lock_everyone_out(panel, admin):
    page = panel.post(
        f"/admin/runs/identity/{admin.identity.id}/change/", {"name": "admin", "is_active": "on"}
    )
    assert b"only admin" in page.content
    assert Identity.objects.get().is_admin


def test_hosts_are_drained_and_removed_after_a_question(panel, fleet):
    host = fleet.add().row
    act(panel, "host", "drain", host)
    assert b"Remove these hosts?" in act(panel, "host", "remove", host).content
    assert (Host.objects.get().draining, Host.objects.get().removed) == (True, False)
    act(panel, "host", "remove", host, confirmed="yes")
    assert Host.objects.get().removed


def test_runs_change_only_through_actions(panel, admin):
    run = admin.submit(ONE)
    assert panel.post(f"/admin/runs/run/{run}/change/", {"state": "succeeded"}).status_code == 403
    assert b"Cancel it first" in act(panel, "run", "delete", Run.objects.get(), confirmed="yes").content
    act(panel, "run", "cancel", Run.objects.get())
    assert admin.run(run)["state"] == "cancelled"
