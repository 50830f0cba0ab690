"""A request that waits outlives whatever the channel layer raises."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
from channels.layers import InMemoryChannelLayer

from runs.live import subscriptions

RECONNECTED_TWICE = RuntimeError("readuntil() called while another coroutine is already waiting")


@pytest.mark.parametrize("step", ["new_channel", "group_add", "group_discard"])
@pytest.mark.parametrize("error", [redis.ConnectionError("refused"), RECONNECTED_TWICE])
def test_a_failing_layer_only_silences_notices(monkeypatch, step, error):
    layer, failed = InMemoryChannelLayer(), []

    async def fail(*_):
        failed.append(step)
        raise error

    async def listen():
        async with subscriptions.listening(["runs"]) as heard:
            return await heard.take(0)

    monkeypatch.setattr(layer, step, fail)
    monkeypatch.setattr(subscriptions, "get_channel_layer", lambda: layer)
    with ThreadPoolExecutor(1) as thread:  # Playwright may hold this thread's event loop
        assert thread.submit(asyncio.run, listen()).result() == set()
    assert failed == [step]


def test_a_cancellation_that_the_layer_drops_still_ends_the_listener(monkeypatch):
    layer, listened = InMemoryChannelLayer(), []

    async def subscribe_and_drop_a_cancellation(*_):
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    async def listen():
        async with subscriptions.listening(["runs"]):
            listened.append(True)

    monkeypatch.setattr(layer, "group_add", subscribe_and_drop_a_cancellation)
    monkeypatch.setattr(subscriptions, "get_channel_layer", lambda: layer)
    with ThreadPoolExecutor(1) as thread:
        ending = thread.submit(asyncio.run, listen()).exception()
    assert isinstance(ending, asyncio.CancelledError)
    assert not listened
