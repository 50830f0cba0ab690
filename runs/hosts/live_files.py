"""A look at a running unit's files, asked of its host."""

import json
import secrets
from contextlib import suppress

import redis

from runs.errors import Conflict, NotFound, Unavailable
from runs.messaging import broker, notices
from runs.models import Host, Unit
from workers.protocol.orders import Peek
from workers.protocol.quantities import format_size
from workers.protocol.reports import Peeked

PATIENCE_SECONDS = 8
LARGEST_WHOLE = 32 * 10**6  # it comes a piece at a time, among the host's reports


def _key(host_id: int, peek_id: str) -> str:
    return notices.key(f"peek:{host_id}:{peek_id}")


def peek(unit: Unit, path: str = "", offset: int = 0) -> Peeked:
    """The unit's files, or with `path` a piece of one."""
    if unit.state != "running" or not unit.lease:
        raise Conflict("This unit isn't running, so it has no files on a host to look at.")
    host = unit.lease.host
    order = Peek(id=secrets.token_hex(8), lease=unit.lease.id, index=unit.index, path=path, offset=offset)
    try:
        sent = broker.send(host.id, [broker.encode(order)])
        found = sent and notices.client().blpop([_key(host.id, order.id)], PATIENCE_SECONDS)
    except redis.RedisError:
        found = None
    if not found:
        raise Unavailable(f"{host} did not answer. Try again.")
    peeked = Peeked.model_validate(json.loads(found[1]))  # type: ignore[index, unused-ignore]
    if peeked.error:
        raise NotFound(peeked.error)
    if peeked.offset != offset:
        raise Conflict(f"The worker on {host} is too old to send more than a file's start.")
    return peeked


def whole(unit: Unit, path: str) -> bytes:
    """As long as it was at the first look. The unit may go on writing meanwhile."""
    first = peek(unit, path)
    if first.size > LARGEST_WHOLE:
        raise Conflict(
            f"{path} has {format_size(first.size)}, and a running unit's file can be fetched only up to "
            f"{format_size(LARGEST_WHOLE)}. Its outputs arrive when it ends."
        )
    content = bytearray(first.content)
    while len(content) < first.size and (piece := peek(unit, path, len(content)).content):
        content += piece
    if len(first.content) < first.size:
        again = peek(unit, path)
        if again.size < first.size or not again.content.startswith(first.content):
            raise Conflict(f"{path} was rewritten while it was being read. Try again.")
    return bytes(content[: first.size])


def answer(host: Host, peeked: Peeked) -> None:
    key = _key(host.id, peeked.id)
    with suppress(redis.RedisError):
        notices.client().lpush(key, json.dumps(peeked.model_dump()))
        notices.client().expire(key, 30)
