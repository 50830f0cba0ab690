"""Tokens, priorities, hosts and the queue, as their pages show and change them."""

import re

import pytest

from runs import accounts
from runs.core.problems import Invalid
from runs.models import Event, Fleet, Identity, Project, Token
from runs.scheduling import run_priority
from tests.pages.test_accounts import opened, set_active

ONE = "tasks: [{id: a, run: a}]"


def hidden(web, path, name):
    return re.search(rf'name="{name}" value="([^"]*)"', web.get(path).text)[1]


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/account/", {"action": "token"}),
        ("/hosts/add/", {"name": "box"}),
        ("/admin/runs/token/add/", {}),
    ],
)
def test_a_reload_makes_no_second_token(web, admin, path, form):
    form = form | {"once": hidden(web, path, "once"), "identity": admin.identity.id}
    assert "sw_" in web.post(path, form).text
    assert "sent already" in web.post(path, form, follow=True).text
    assert Token.objects.count() == 2
    web.post(path, form | {"once": hidden(web, path, "once")})
    assert Token.objects.count() == 3


def test_saving_the_priority_untouched_pins_nothing(web, admin, api_for, browser_of):
    ada = api_for("ada")
    run = ada.submit(ONE)
    for browser in (web, browser_of(ada)):
        shown = hidden(browser, f"/runs/{run}/", "shown_priority")
        browser.post(f"/runs/{run}/annotate/", {"priority": shown, "shown_priority": shown})
    Fleet.objects.update(person_priority=700)
    run_priority.refresh()
    assert admin.run(run)["priority"] == 700


def test_lowering_a_run_that_an_admin_raised_can_be_undone(admin, api_for):
    ada = api_for("ada")
    run = ada.submit(ONE)
    steps = [
        (admin, 2000),
        (ada, 100),
        (ada, None),
        (ada, 1500),
        (admin, 2000),
        (admin, 50),
        (ada, 400),
        (ada, None),
    ]
    priorities = [api.call("PATCH", f"runs/{run}/", {"priority": to}).json()["priority"] for api, to in steps]
    assert priorities == [2000, 100, 2000, 1500, 2000, 50, 50, 50]


def test_nothing_is_made_for_the_disabled_or_shown_as_theirs_and_active(web, api_for):
    bot = api_for("bot", agent_of="ada").identity
    set_active(web, bot.person, False)
    bot = Identity.objects.get(id=bot.id)
    with pytest.raises(Invalid, match="ada is disabled"):
        accounts.create_token(bot)
    assert "ada is disabled" in web.post("/admin/runs/token/add/", {"identity": bot.id}).text
    assert "ada is disabled" in web.post("/account/", {"action": "invite", "name": "ada"}).text
    assert '"field-condition">disabled<' in web.get("/admin/runs/token/").text
    listed = web.get("/admin/runs/identity/", {"state": "disabled"})
    assert (listed.context["cl"].result_count, listed.text.count("icon-no.svg")) == (2, 2)
    assert "Active: True → False" in web.get("/events/", {"kind": "identity"}).text


def test_an_agent_cannot_be_made_an_admin(web, api_for):
    bot = api_for("bot", agent_of="ada").identity
    form = {"name": "bot", "is_active": "on", "is_admin": "on"}
    assert "be an admin" in web.post(opened(web, f"/admin/runs/identity/{bot.id}/change/"), form).text


def test_two_people_can_each_have_an_assistant(api_for, browser_of):
    ada, ben = browser_of(api_for("ada")), browser_of(api_for("ben"))
    form = {"action": "token", "agent": "assistant", "label": "laptop"}
    holders = [browser.post("/account/", form).context["holder"].name for browser in (ada, ben, ben)]
    assert holders == ["assistant", "assistant@ben", "assistant@ben"]
    refused = ben.post("/account/", form | {"agent": "ada"}).text
    assert "exists already, as a person" in refused and 'value="laptop"' in refused


def test_removing_a_host_fails_what_only_it_fits_and_says_so(web, admin, fleet):
    large, small = fleet.add("large", cpus=8), fleet.add("small")
    stranded = admin.submit("tasks: [{id: a, run: a, resources: {cpus: 4}}]")
    other = admin.submit(ONE)
    assert (
        f"a task of run {stranded}, which failed"
        in web.post(f"/hosts/{large.row.id}/remove/", follow=True).text
    )
    assert [admin.run(run)["state"] for run in (stranded, other)] == ["failed", "queued"]
    assert "large was removed, and no host can run" in admin.run(stranded)["message"]
    assert "1 run will wait" in web.post(f"/hosts/{small.row.id}/remove/", follow=True).text
    assert Event.objects.filter(run=other, kind="run.stranded").exists()


def test_the_hosts_page_says_that_a_token_was_revoked(web, fleet):
    host = fleet.add()
    assert "was revoked" not in web.get("/hosts/").text
    accounts.revoke_token(host.token)
    assert "Its token was revoked" in web.get("/hosts/").text


def test_the_queue_shows_the_priorities_that_it_is_ordered_by(web, admin, fleet):
    host = fleet.add()
    admin.submit("tasks: [{id: s, run: a, sweep: {count: 3}}]")
    host.start(host.lease())
    admin.submit(ONE, priority=950)
    shown = web.get("/queue/")
    assert [row["next_priority"] for row in shown.context["rows"]] == [950, 900]
    assert "its run has 1000" in shown.text


def test_a_project_in_use_is_kept_for_its_runs_and_not_for_permissions(web, admin):
    project = Project.objects.create(name="paper")
    admin.submit(ONE, project="paper")
    text = web.post(f"/admin/runs/project/{project.id}/delete/", {"post": "yes"}).text
    assert "1 run in it" in text and "permission" not in text
    assert Project.objects.exists()
