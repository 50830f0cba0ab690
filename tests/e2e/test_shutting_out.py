"""What a revocation ends: an open wait, and the worker of `simweb up`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stack import Stack, until

pytestmark = pytest.mark.slow
PREFIX_LENGTH = 15


def test_a_revoked_host_stays_out_and_a_revoked_wait_ends():
    with Stack() as stack:
        token_file = stack.data / "run" / "host.token"
        secret = stack.token_for("ada")
        run = stack.submit("tasks: [{id: a, run: sleep 600}]")["id"]
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(stack.http_as(secret).get, f"runs/{run}/wait/?timeout=300")
            until(lambda: stack.run(run)["state"] == "running")
            stack.admin("token", "revoke", secret[:PREFIX_LENGTH])
            assert waiting.result().status_code == 401

        stack.admin("token", "revoke", token_file.read_text()[:PREFIX_LENGTH])
        until(lambda: "no worker runs here" in stack.log())
        stack.stop()
        stack.start()
        assert stack.log().count("no worker runs here") == 2
        assert "starting it again" not in stack.log()

        stack.stop()
        token_file.unlink()
        stack.start()
        assert stack.pid("worker")
