import time

from workers.protocol.backoff import Backoff, OutageBackoff


def test_pauses_grow_to_their_limit_and_start_again_after_a_reset():
    backoff = Backoff(first=1, longest=5)
    assert [backoff.next_pause() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_pause() == 1


def test_a_very_long_outage_never_overflows_the_pause():
    backoff = Backoff(first=1, longest=5)
    assert max(backoff.next_pause() for _ in range(5000)) == 5


def test_an_outages_pause_is_half_its_length_within_limits(monkeypatch):
    backoff = OutageBackoff(longest=300)
    for now, pause in [(1000, 2), (1100, 50), (9000, 300)]:
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        backoff.failed(shortest=2)
        assert backoff.retry_at == now + pause
    backoff.reset()
    backoff.failed(shortest=2)
    assert backoff.retry_at == 9002
