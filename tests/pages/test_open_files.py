"""The link to `simweb open`. The test plays the command, through a real Redis."""

import pytest

from runs.messaging import notices
from tests.redis_server import redis_client

__all__ = ["redis_client"]

STATE = {"path": "/study/w.yaml", "text": "name: a\n", "version": "1"}


@pytest.fixture
def report(admin, redis_client, monkeypatch):
    monkeypatch.setattr(notices, "client", lambda: redis_client)
    return lambda expect=200, **fields: admin.call(
        "PUT", "open-files/f/", {"holder": "h"} | fields, expect=expect
    )


def test_an_order_is_repeated_until_it_is_answered(web, report):
    report(state=STATE)
    order = web.post("/open/f/orders/", {"do": "save", "text": "name: b\r\n", "version": "1"}).json()["order"]
    wanted = [{"id": order, "do": "save", "text": "name: b\n", "version": "1"}]
    assert report().json()["orders"] == report().json()["orders"] == wanted
    assert web.get("/open/f/state/", {"order": order}).json()["answer"] is None
    assert report(answers=[{"order": order, "version": "2"}]).json()["orders"] == []
    assert web.get("/open/f/state/", {"order": order}).json()["answer"]["version"] == "2"


def test_after_redis_is_wiped_the_state_is_asked_for_and_no_page_waits_for_ever(web, report, redis_client):
    report(state=STATE)
    order = web.post("/open/f/orders/", {"do": "snapshot"}).json()["order"]
    redis_client.flushall()
    assert report().json()["lacks_state"]
    assert not report(state=STATE).json()["lacks_state"]
    assert "did not answer" in web.get("/open/f/state/", {"order": order}).json()["answer"]["problem"]


def test_a_second_command_is_refused_until_the_first_has_stopped(web, admin, report):
    report(state=STATE)
    assert "Another" in report(409, holder="other").json()["detail"]
    admin.call("DELETE", "open-files/f/")
    assert "has stopped" in web.post("/open/f/orders/", {"do": "save"}).json()["refusal"]
    assert report(holder="other").status_code == 200
