import re

import pytest

from runs import accounts
from runs.models import Identity, Token, WebhookAddress
from runs.operations.notifications import webhooks


def signed_in_as(client):
    response = client.get("/account/")
    return response.context["user"].name if response.status_code == 200 else None


@pytest.fixture
def ada(api_for):
    return api_for("ada")


def test_a_link_survives_a_preview_and_signs_in_once(client, ada):
    link = accounts.make_sign_in_link(ada.identity)
    assert "data-submit-at-once" in client.get(link).text
    assert signed_in_as(client) is None
    assert client.post(link + "?next=/hosts/").url == "/hosts/"
    assert signed_in_as(client) == "ada"
    client.post("/sign-out/")
    assert client.post(link).status_code == 410
    assert signed_in_as(client) is None


def test_someone_elses_link_is_not_used_without_a_click(web, ada):
    text = web.get(accounts.make_sign_in_link(ada.identity)).text
    assert "You are signed in as admin" in text
    assert "data-submit-at-once" not in text


@pytest.mark.parametrize("target", ["https://example.invalid/", "//example.invalid/", "javascript:1"])
def test_signing_in_never_leads_off_the_site(client, ada, target):
    assert client.post(accounts.make_sign_in_link(ada.identity), query_params={"next": target}).url == "/"


def test_wrong_passwords_lock_a_name_out_for_a_while(client, ada):
    ada.identity.set_password("right")
    ada.identity.save()
    for _ in range(accounts.FAILURES_A_NAME):
        assert "don&#x27;t match" in client.post("/sign-in/", {"name": "ada", "password": "wrong"}).text
    assert client.post("/sign-in/", {"name": "ada", "password": "right"}).status_code == 429
    assert signed_in_as(client) is None


def test_changing_a_password_needs_the_old_one_and_signs_other_browsers_out(browser_of, ada):
    here, elsewhere = browser_of(ada), browser_of(ada)
    form = {"action": "password", "new_password1": "first of many", "new_password2": "first of many"}
    assert here.post("/account/", form).status_code == 302
    assert (signed_in_as(here), signed_in_as(elsewhere)) == ("ada", None)

    form |= dict.fromkeys(("new_password1", "new_password2"), "second of many")
    assert "errorlist" in here.post("/account/", form | {"old_password": "a guess"}).text
    assert here.post("/account/", form | {"old_password": "first of many"}).status_code == 302
    assert Identity.objects.get(name="ada").check_password("second of many")


def test_a_token_for_an_agent_is_shown_once_and_can_be_revoked(browser_of, ada):
    web = browser_of(ada)
    secret = web.post("/account/", {"action": "token", "agent": "bot", "days": 7, "read_only": "on"}).context[
        "secret"
    ]
    token = accounts.authenticate_token(secret)
    assert (token.identity.person.name, token.read_only, bool(token.expires_at)) == ("ada", True, True)
    listed = web.get("/account/").text
    assert token.prefix in listed and secret not in listed
    web.post("/account/", {"action": "revoke", "token": token.id})
    assert accounts.authenticate_token(secret) is None


def test_a_person_cannot_act_for_others(browser_of, ada, admin, api_for):
    api_for("theirs", agent_of="admin")
    web, before = browser_of(ada), Token.objects.count()
    for name in ("admin", "ada"):
        assert "exists already" in web.post("/account/", {"action": "token", "agent": name}).text
    assert web.post("/account/", {"action": "revoke", "token": admin.token.id}).status_code == 403
    assert web.post("/account/", {"action": "invite", "name": "admin"}).status_code == 403
    assert web.post("/hosts/add/", {"name": "mine"}).status_code == 403
    assert Token.objects.filter(revoked_at=None).count() == before
    namesake = web.post("/account/", {"action": "token", "agent": "theirs"}).context["holder"]
    assert (namesake.name, namesake.person) == ("theirs@ada", ada.identity)


def test_an_invited_person_arrives_at_their_account(web, client):
    link = re.search(
        r"/sign-in/[\w-]+/[^<]*", web.post("/account/", {"action": "invite", "name": "grace"}).text
    )[0]
    assert client.post(link).url == "/account/"
    assert signed_in_as(client) == "grace"
    assert not Identity.objects.get(name="grace").is_admin


def test_notifications_are_saved_only_when_they_can_work(web):
    form = {"action": "notifications", "notify_by_email": "on"}
    assert "Give an e-mail address" in web.post("/account/", form).text
    form["email"] = "admin@lab.test"
    assert "errorlist" in web.post("/account/", form | {"webhook_url": "not an address"}).text
    assert not Identity.objects.get(name="admin").notify_by_email
    WebhookAddress.objects.create(prefix="https://chat.lab.test/")
    shown = web.post("/account/", form | {"webhook_url": "https://chat.lab.test/hook"}, follow=True).text
    saved = Identity.objects.get(email="admin@lab.test", notify_by_email=True, webhook_url__endswith="/hook")
    assert webhooks.secret_of(saved) in shown


def test_a_forgotten_password_is_replaced_after_signing_in_by_link(client, ada):
    ada.identity.set_password("forgotten")
    ada.identity.save()
    client.post(accounts.make_sign_in_link(ada.identity))
    form = {"action": "password", "new_password1": "first of many", "new_password2": "first of many"}
    assert client.post("/account/", form).status_code == 302
    assert Identity.objects.get(name="ada").check_password("first of many")
    assert "old_password" in client.get("/account/").text


def test_a_button_pressed_while_signed_out_ends_in_a_page_that_says_so(client, ada):
    query = client.post("/runs/act/", {"action": "cancel", "run": 1}).url.partition("?")[2]
    landed = client.post(f"{accounts.make_sign_in_link(ada.identity)}?{query}", follow=True)
    assert "Nothing was done" in landed.text
