"""An admin's work, in a browser."""

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.browser.checks import assert_accessible

ONE = "tasks: [{id: a, run: 'true'}]"


@pytest.mark.slow
def test_an_admin_makes_an_agents_token_reorders_the_queue_and_revokes_the_token(new_stack, signed_in_page):
    stack = new_stack("--no-worker")
    earlier = stack.submit("name: earlier\n" + ONE, token=stack.token_for("ada"))
    page = signed_in_page(stack)

    page.goto("/admin/runs/identity/add/")
    page.get_by_label("Name:").fill("tuner")
    page.get_by_label("Agent of:").select_option(label="ada")
    page.get_by_role("button", name="Save", exact=True).click()
    page.goto("/admin/runs/token/add/")
    page.get_by_label("Identity:").select_option(label="tuner")
    page.get_by_role("button", name="Save", exact=True).click()
    token = page.get_by_label("tuner").input_value()
    assert_accessible(page)
    later = stack.submit("name: later\n" + ONE, token=token)
    assert (later["owner"], later["agent"], later["priority"], earlier["priority"]) == (
        "ada",
        "tuner",
        200,
        500,
    )

    queue = signed_in_page(stack)
    queue.goto("/queue/")
    expect(queue.locator("tbody tr")).to_contain_text(["earlier", "later"])
    page.goto("/admin/runs/fleet/")
    page.get_by_label("Agent priority:").fill("600")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(queue.locator("tbody tr")).to_contain_text(["later", "earlier"])

    headers = {"Authorization": f"Bearer {token}"}
    with connect(f"ws://127.0.0.1:{stack.port}/ws/live/", additional_headers=headers, proxy=None) as socket:
        page.goto("/admin/runs/token/")
        row = page.get_by_role("row").filter(has_text=token[:15])
        expect(row.locator(".field-last_used_at")).not_to_have_text("-")
        row.get_by_role("checkbox").check()
        page.get_by_label("Action:").select_option(label="Revoke")
        page.get_by_role("button", name="Go").click()
        with pytest.raises(ConnectionClosed):
            socket.recv(30)
        assert socket.close_code == 4401
    expect(row).to_contain_text("revoked")
    assert stack.http_as(token).get("me/").status_code == 401
