"""Orders to hosts, through Celery: one queue and one Redis user for each host."""

import json
import logging
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import redis
from django.conf import settings
from django.utils.crypto import salted_hmac

from runs.errors import Unavailable
from runs.messaging import notices
from workers.protocol import ORDERS_TASK, QUEUE, celery_settings
from workers.protocol.message import Message

logger = logging.getLogger(__name__)

# All that a Celery worker needs with the protocol's settings.
COMMANDS = (
    "ping",
    "hello",
    "select",
    "brpop",
    "lpush",
    "llen",
    "exists",
    "sadd",
    "smembers",
    "multi",
    "exec",
)

_lock = threading.Lock()
_producers: dict[str, Any] = {}  # by Redis's URL


def key_prefix(host_id: int) -> str:
    return notices.key(f"h:{host_id}:")


def _user(host_id: int) -> str:
    return f"simweb-{settings.INSTALLATION}-{host_id}"


def admit(host_id: int, token_digest: str) -> str:
    """Make the host's Redis user, and return its URL. The password follows from the host's token."""
    password = salted_hmac("redis user", token_digest, algorithm="sha256").hexdigest()
    rules = ["reset", "resetchannels", "on", f">{password}", f"~{key_prefix(host_id)}*"]
    try:
        notices.client().execute_command(
            "ACL", "SETUSER", _user(host_id), *rules, *(f"+{c}" for c in COMMANDS)
        )
    except redis.RedisError as error:
        raise Unavailable(f"The server can't make this host's Redis user: {error}") from None
    url = urlsplit(settings.WORKER_REDIS_URL or settings.REDIS_URL)
    address = url.netloc.rpartition("@")[2]
    here = url.hostname in ("127.0.0.1", "localhost", "0.0.0.0", "::1", "::")
    if here and url.scheme == "redis" and not settings.WORKER_REDIS_URL:  # with TLS, the name is checked
        address = f":{url.port or 6379}"
    return url._replace(netloc=f"{_user(host_id)}:{password}@{address}").geturl()


def expel(host_id: int) -> None:
    """Delete the host's Redis user, which also cuts its connections, and the orders that wait for it."""
    try:
        notices.client().execute_command("ACL", "DELUSER", _user(host_id))
        notices.client().delete(key_prefix(host_id) + QUEUE)
    except redis.RedisError as error:
        logger.warning("The Redis user of host %s was not deleted: %s", host_id, error)


def encode(order: Message) -> str:
    return json.dumps(order.model_dump(exclude_defaults=True) | {"kind": order.kind}, separators=(",", ":"))  # type: ignore[attr-defined]


@cache
def _app(url: str) -> Any:
    from celery import Celery  # only the scheduler always needs it, and it is slow to import

    app = Celery("simweb", fixups=[], set_as_current=False)
    app.conf.update(celery_settings(url, ""))
    return app


def warm_up() -> None:
    """Pay for Celery's imports now, and not on the first lease."""
    _app(settings.REDIS_URL).amqp.router.route({"queue": QUEUE}, ORDERS_TASK)


def _producer(url: str) -> Any:
    """All hosts share it. One for each would take three open files a host."""
    if url not in _producers:
        app = _app(url)
        options = app.conf.broker_transport_options
        options = options | {"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 2}
        connection = app.connection_for_write(transport_options=options)
        _producers[url] = app.amqp.Producer(connection, auto_declare=False)
    return _producers[url]


def send(host_id: int, orders: Sequence[str]) -> bool:
    """Send encoded orders, at most once. False if Redis is out of reach."""
    from kombu import Queue
    from kombu.exceptions import KombuError

    url = settings.REDIS_URL
    document = '{"orders":[' + ",".join(orders) + "]}"
    with _lock:
        try:
            _app(url).send_task(
                ORDERS_TASK,
                [document],
                # The host's consumer adds its prefix by itself. So an order that it puts back is lost,
                # and is repeated as any lost one is.
                queue=Queue(key_prefix(host_id) + QUEUE),
                declare=[],
                producer=_producer(url),
                ignore_result=True,
                retry=False,
                argsrepr="",
            )
        except (KombuError, redis.RedisError, OSError) as error:
            logger.info("Orders for host %s were not sent: %s", host_id, error)
            if producer := _producers.pop(url, None):
                producer.connection.collect()
            return False
    return True
