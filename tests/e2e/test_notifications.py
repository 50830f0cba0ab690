import json

import pytest
import redis

from tests.operations.receivers import mail_server, webhook_receiver
from tests.stack import until

ONE = "{name: study, tasks: [{id: a, run: 'true'}]}"


@pytest.mark.slow
def test_celery_sends_a_webhook_and_an_email_through_a_failure_and_a_restart_of_redis(new_stack):
    with webhook_receiver() as hook, mail_server() as mail:
        settings = {"SIMWEB_EMAIL_HOST": "127.0.0.1", "SIMWEB_EMAIL_PORT": str(mail.port)}
        stack = new_stack(env=settings | {"no_proxy": "127.0.0.1"})
        stack.admin(
            "shell",
            "-c",
            f"WebhookAddress.objects.create(prefix='{hook.url}');"
            f"Identity.objects.update(webhook_url='{hook.url}', email='a@example.org', notify_by_email=True)",
        )
        hook.replies.append(500)
        run, scheduler = stack.submit(ONE), stack.pid("scheduler")
        until(lambda: hook.got and mail.got)
        redis.Redis.from_url((stack.data / "run" / "redis.url").read_text()).shutdown(nosave=True)
        until(lambda: len(hook.got) == 2, 120)

        assert [json.loads(call.body)["run"]["url"] for call in hook.got] == [run["url"]] * 2
        assert len({call.headers["X-Simweb-Delivery"] for call in hook.got}) == 1
        assert [letter["Subject"] for letter in mail.got] == [f"[simweb] Run {run['id']} (study) succeeded"]
        assert stack.wait(stack.submit(ONE))["state"] == "succeeded"
        assert stack.pid("scheduler") == scheduler
        assert stack.stop() == 0
