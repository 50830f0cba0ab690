"""A look at a running unit's files, asked of its host."""

import json
import secrets
from contextlib import suppress

import redis

from runs.errors import Conflict, NotFound, Unavailable
from runs.messaging import broker, notices
from runs.models import Host, Unit
from workers.protocol.orders import Peek
from workers.protocol.reports import Peeked

PATIENCE_SECONDS = 8


def _key(host_id: int, peek_id: str) -> str:
    return notices.key(f"peek:{host_id}:{peek_id}")


def peek(unit: Unit, path: str = "") -> Peeked:
    """The unit's files, or with `path` the start of one."""
    if unit.state != "running" or not unit.lease:
        raise Conflict("This unit isn't running, so it has no files on a host to look at.")
    host = unit.lease.host
    order = Peek(id=secrets.token_hex(8), lease=unit.lease.id, index=unit.index, path=path)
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
    return peeked


def answer(host: Host, peeked: Peeked) -> None:
    key = _key(host.id, peeked.id)
    with suppress(redis.RedisError):
        notices.client().lpush(key, json.dumps(peeked.model_dump()))
        notices.client().expire(key, 30)
