"""Web processes tell the scheduler that hosts could have been heard, and how far behind their reports are."""

from contextlib import suppress

import redis

from runs.messaging import notices

SECONDS = 1.0  # between beats
_LASTS_MS = int(2500 * SECONDS)
# A wait is rounded up to one of these. Each has a key that expires, so any number of processes can set
# them, and no clocks are compared.
_WAITS = (0, *(2**power for power in range(12)))


def _key(wait: int) -> str:
    return notices.key(f"web:{wait}")


def beat(behind: float) -> None:
    """`behind` is the longest that a report has now waited in this process."""
    wait = next((wait for wait in _WAITS if wait >= int(behind)), _WAITS[-1])
    with suppress(redis.RedisError):
        notices.client().set(_key(wait), 1, px=_LASTS_MS)


def seconds_behind() -> int | None:
    """Of the process that is furthest behind. None if no host could have been heard."""
    try:
        beats = notices.client().mget([_key(wait) for wait in _WAITS])
    except redis.RedisError:
        return None
    return max((wait for wait, beaten in zip(_WAITS, beats, strict=True) if beaten), default=None)
