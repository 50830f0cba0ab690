"""Word that something changed, over Redis. A notice carries no data, and losing one only costs time:
whoever waits for it also looks again by itself.
"""

import logging
from collections.abc import Iterable
from functools import cache

import redis
from channels.layers import get_channel_layer
from django.conf import settings
from redis.backoff import NoBackoff
from redis.retry import Retry

logger = logging.getLogger(__name__)

RUNS = "runs"  # any run
HOSTS = "hosts"


def run_group(run_id: int) -> str:
    return f"run.{run_id}"


def ended_group(run_id: int) -> str:
    return f"ended.{run_id}"


def log_group(task_id: int, index: int) -> str:
    return f"log.{task_id}.{index}"


def progress_group(run_id: int) -> str:
    return f"progress.{run_id}"


def identity_group(identity_id: int) -> str:
    """Its sockets check their sign-in again."""
    return f"identity.{identity_id}"


def key(name: str) -> str:
    return f"simweb:{settings.INSTALLATION}:{name}"


@cache
def _client(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_connect_timeout=2, socket_timeout=10, retry=Retry(NoBackoff(), 1))


def client() -> redis.Redis:
    if not settings.REDIS_URL:
        raise redis.ConnectionError("Redis is not running; start `simweb up`, or set SIMWEB_REDIS_URL")
    return _client(settings.REDIS_URL)


def publish(groups: Iterable[str] = (), *, wake: bool = False) -> None:
    """Tell the channel layer's groups and, with `wake`, the scheduler, in one round trip.

    The layer's own `group_send` would start an event loop and a connection for each call.
    """
    if not settings.REDIS_URL:
        return
    layer = get_channel_layer()
    pipeline = client().pipeline(transaction=False)
    if wake:
        pipeline.publish(key("wake"), "")
    for group in groups:
        pipeline.publish(key(f"__group__{group}"), layer.serialize({"type": "notice", "group": group}))
    try:
        pipeline.execute()
    except redis.RedisError as error:
        logger.info("A notice was not sent: %s", error)
