import hashlib
import hmac
import json

import pytest
from django.utils import timezone

from runs.core.problems import Invalid
from runs.models import Delivery, Identity, WebhookAddress
from runs.operations.notifications import deliveries, webhooks
from tests.operations.receivers import mail_server, webhook_receiver

ONE = "{name: study, tasks: [{id: a, run: 'true'}]}"


@pytest.fixture
def hook(admin, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with webhook_receiver() as receiver:
        WebhookAddress.objects.create(prefix=f"{receiver.url}/hooks/")
        Identity.objects.update(webhook_url=f"{receiver.url}/hooks/lab")
        yield receiver


def send_all():
    """As if every pause had passed."""
    Delivery.objects.update(due_at=timezone.now())
    for delivery in deliveries.take_due():
        deliveries.attempt(*delivery)
    return Delivery.objects.first()


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://chat.example.org/hooks", True),
        ("https://CHAT.example.org:443/hooks/lab?key=1", True),
        ("http://chat.example.org/hooks/lab", False),
        ("https://chat.example.org:8443/hooks/lab", False),
        ("https://chat.example.org.example.com/hooks/lab", False),
        ("https://chat.example.org@example.com/hooks/lab", False),
        ("https://chat.example.org/hooksmith", False),
        ("https://chat.example.org/hooks/../admin", False),
        ("https://chat.example.org/hooks/%2e%2e%2fadmin", False),
        ("https://chat.example.org/hooks/a\r\nb", False),
        ("https://chat.example.org:99999/hooks/", False),
        ("chat.example.org/hooks", False),
    ],
)
def test_an_address_must_lie_under_an_allowed_one(db, url, allowed):
    WebhookAddress.objects.create(prefix="https://chat.example.org/hooks/")
    if allowed:
        assert webhooks.check_address(url) is None
    else:
        with pytest.raises(Invalid):
            webhooks.check_address(url)


def test_a_webhook_carries_the_run_and_a_signature_that_its_owner_can_check(admin, api_for, fleet, hook):
    run = api_for("bot", agent_of="admin").submit(ONE)
    fleet.add().work(summary={"error": float("nan")})
    assert send_all().state == "sent"
    [call] = hook.got
    body = json.loads(call.body)
    assert (body["run"]["id"], body["run"]["tasks"][0]["summary"]) == (run, {"error": "NaN"})
    signed = call.headers["X-Simweb-Timestamp"].encode() + b"." + call.body
    expected = hmac.new(webhooks.secret_of(admin.identity).encode(), signed, hashlib.sha256).hexdigest()
    assert call.headers["X-Simweb-Signature"] == f"sha256={expected}"
    assert webhooks.secret_of(admin.identity) != webhooks.secret_of(api_for("ada").identity)


def test_a_failure_or_a_redirect_is_tried_again_later_and_never_followed(admin, fleet, hook):
    hook.replies += [500, 307]
    admin.submit(ONE)
    fleet.add().work()
    assert send_all().error == "it answered 500"
    assert deliveries.take_due() == []
    assert [send_all().state, send_all().state, send_all().tries] == ["pending", "sent", 3]
    assert [call.path for call in hook.got] == ["/hooks/lab"] * 3


def test_a_message_that_is_lost_or_repeated_sends_once(admin, fleet, hook):
    admin.submit(ONE)
    fleet.add().work()
    [late] = deliveries.take_due()
    hook.replies.append(500)
    send_all()
    deliveries.attempt(*late)
    assert len(hook.got) == 1


def test_a_receiver_that_never_takes_it_is_given_up_in_the_runs_events(admin, fleet, hook):
    hook.replies += [503] * 99
    run = admin.submit(ONE)
    fleet.add().work()
    while send_all().state == "pending":
        pass
    assert len(hook.got) == len(deliveries.PAUSES) + 1
    assert "given up: it answered 503" in admin.read(f"events/?run={run}")["results"][0]["message"]


def test_a_run_that_was_retried_while_its_receiver_was_down_is_told_once(admin, fleet, hook):
    run, host = admin.submit(ONE), fleet.add()
    host.work("failed")
    admin.call("POST", f"runs/{run}/retry/")
    host.work()
    send_all()
    assert [json.loads(call.body)["run"]["state"] for call in hook.got] == ["succeeded"]


def test_an_address_that_is_no_longer_allowed_is_not_called(admin, fleet, hook):
    admin.submit(ONE)
    fleet.add().work()
    WebhookAddress.objects.all().delete()
    assert (send_all().state, hook.got) == ("abandoned", [])


def test_an_email_says_what_failed_and_outlasts_a_busy_mail_server(admin, fleet, settings):
    Identity.objects.update(email="admin@example.org", notify_by_email=True)
    run = admin.submit(ONE)
    fleet.add().work("failed")
    with mail_server() as mail:
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", mail.port
        mail.replies.append(451)
        assert [send_all().state, send_all().state] == ["pending", "sent"]
    letter = mail.got[-1]
    assert (letter["To"], letter["Subject"]) == ("admin@example.org", f"[simweb] Run {run} (study) failed")
    assert "a: 1 failed" in letter.get_content() and f"/runs/{run}/" in letter.get_content()
