"""What ends a link or a session, and what keeps two people apart."""

import html
import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from runs import accounts
from runs.models import Fleet, Identity, Project, SignInLink

PASSWORD = {"action": "password", "new_password1": "first of many", "new_password2": "first of many"}


@pytest.fixture
def ada(api_for):
    return api_for("ada").identity


def works(link):
    return Client().get(link).status_code == 200


def opened(web, path):
    """Where the admin form at `path` posts to."""
    return path + html.unescape(re.search(r'<form [^>]*action="(\?[^"]*)"', web.get(path).text)[1])


def set_active(web, person, active):
    form = {"name": person.name, **({"is_active": "on"} if active else {})}
    return web.post(opened(web, f"/admin/runs/identity/{person.id}/change/"), form, follow=True)


def token_command(*arguments):
    out, err = StringIO(), StringIO()
    call_command("token", *arguments, stdout=out, stderr=err)
    return out.getvalue(), err.getvalue()


def test_a_link_dies_with_a_newer_one_of_the_same_person(ada, admin):
    others = accounts.make_sign_in_link(admin.identity)
    first, second = accounts.make_sign_in_link(ada), accounts.make_sign_in_link(ada)
    assert [works(link) for link in (first, second, others)] == [False, True, True]


def test_a_link_dies_with_a_new_password(client, ada):
    client.force_login(ada)
    link = accounts.make_sign_in_link(ada)
    assert client.post("/account/", PASSWORD).status_code == 302
    assert not works(link)


def test_disabling_ends_sessions_and_links_for_good(web, ada):
    browser = Client()
    browser.force_login(ada)
    link = accounts.make_sign_in_link(ada)
    set_active(web, ada, False)
    assert "is disabled" in web.post("/account/", {"action": "reset", "person": ada.id}).text
    page = set_active(web, ada, True)
    assert Identity.objects.get(name="ada").is_active
    assert (browser.get("/account/").status_code, works(link)) == (302, False)
    assert f"work again, unless you revoke them: {ada.tokens.get().prefix}" in page.text


def test_admins_see_and_revoke_links_on_their_page_in_the_panel_and_by_command(web, ada):
    link = accounts.make_sign_in_link(ada)
    assert "Unused link of" in web.get("/account/").text
    web.post("/account/", {"action": "revoke_link", "person": ada.id})
    assert not works(link)

    link = accounts.make_sign_in_link(ada)
    assert ">ada<" in web.get("/admin/runs/signinlink/").text
    web.post("/admin/runs/signinlink/", {"action": "revoke", "_selected_action": SignInLink.objects.get().id})
    assert not works(link)

    link = accounts.make_sign_in_link(ada)
    assert token_command("links")[0].startswith("ada ")
    token_command("unlink", "ada")
    assert not works(link)


@pytest.mark.parametrize("action", ["reset", "revoke_link"])
def test_only_admins_make_and_revoke_links(client, ada, admin, action):
    link = accounts.make_sign_in_link(admin.identity)
    client.force_login(ada)
    assert client.post("/account/", {"action": action, "person": admin.identity.id}).status_code == 403
    assert works(link)
    assert "Unused link" not in client.get("/account/").text


def test_a_stale_form_does_not_enable_a_person_again(web, ada):
    stale = opened(web, f"/admin/runs/identity/{ada.id}/change/")
    set_active(web, ada, False)
    page = web.post(stale, {"name": "ada", "is_active": "on", "max_cpus": 4}, follow=True)
    assert "Nothing was saved" in page.text
    assert list(Identity.objects.filter(name="ada").values_list("is_active", "max_cpus")) == [(False, None)]


def test_a_form_is_stale_only_when_something_that_it_shows_has_changed(web, admin):
    address = opened(web, "/admin/runs/fleet/1/change/")
    form = {"owner": admin.identity.id, "owner_priority": 900, "person_priority": 700, "agent_priority": 200}
    Fleet.objects.update(scheduler="another")
    web.post(address, form)
    web.post(address, form | {"person_priority": 600})
    assert Fleet.get().person_priority == 700


def test_a_stale_list_of_projects_saves_only_what_was_edited(web):
    projects = [Project.objects.create(name=name, priority=1) for name in ("first", "second")]
    assert 'name="initial-form-0-priority"' in web.get("/admin/runs/project/").text
    Project.objects.filter(name="first").update(priority=2)
    form = {"form-TOTAL_FORMS": 2, "form-INITIAL_FORMS": 2, "_save": "Save"}
    for row, typed in enumerate([1, 3]):
        form[f"form-{row}-id"] = projects[row].id
        form[f"form-{row}-priority"] = typed
        form[f"initial-form-{row}-priority"] = 1
    web.post("/admin/runs/project/", form)
    assert dict(Project.objects.values_list("name", "priority")) == {"first": 2, "second": 3}


@pytest.mark.parametrize("name", ["ada", "Ada"])
def test_inviting_a_known_name_gives_no_link_and_no_second_person(web, ada, name):
    page = web.post("/account/", {"action": "invite", "name": name})
    assert page.status_code == 400 and "exists already" in page.text
    assert (Identity.objects.count(), SignInLink.objects.count()) == (2, 0)


def test_no_other_way_makes_a_name_that_differs_only_in_case(web, ada):
    assert "more than case" in web.post("/admin/runs/identity/add/", {"name": "ADA"}).text
    assert "more than case" in web.post("/account/", {"action": "token", "agent": "Ada"}).text
    with pytest.raises(CommandError, match="more than case"):
        token_command("link", "Ada")
    assert Identity.objects.count() == 2


def test_twins_from_an_earlier_release_can_still_be_disabled(web, ada):
    set_active(web, Identity.objects.create(name="Ada"), False)
    assert not Identity.objects.get(name="Ada").is_active


def test_a_reset_is_its_own_action_and_says_what_it_gives(web, ada):
    page = web.post("/account/", {"action": "reset", "person": ada.id})
    assert "gets the existing account of ada" in page.text
    assert works(re.search(r"/sign-in/[\w-]+/", page.text)[0])
    assert "exists already" in token_command("link", "ada")[1]
