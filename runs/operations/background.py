"""The server's own Celery tasks, and their consumer, which lives in the scheduler's process.

The consumer starts with the first task, so a server that has none pays nothing for it.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import redis
from django.conf import settings
from django.db import connection

from runs.messaging import notices
from workers.protocol import celery_settings

logger = logging.getLogger(__name__)

QUEUE = "notifications"
# Four for notifications, so that one slow receiver doesn't hold up the others, two for comparisons,
# and one for bisections.
THREADS = 7
# By their names in Celery. A module adds its own when it is imported.
TASKS: dict[str, Callable[..., object]] = {}


def send(name: str, arguments: Sequence[Any] = ()) -> bool:
    """False if Redis can't be reached."""
    from kombu.exceptions import KombuError

    try:
        _running_app().send_task(name, arguments, queue=QUEUE, retry=False, ignore_result=True)
    except (KombuError, redis.RedisError, OSError) as error:
        logger.info("The task %s waits for Redis: %s", name, error)
        return False
    return True


@cache
def _running_app() -> Any:
    from celery import Celery

    # Celery prefers these to its own settings, and they may be meant for another program.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("simweb-background", fixups=[], set_as_current=False)
    app.conf.update(celery_settings(settings.REDIS_URL, notices.key("courier:")), task_default_queue=QUEUE)
    app.conf.broker_transport_options |= {"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 2}
    app.conf.worker_cancel_long_running_tasks_on_connection_loss = False
    app.set_default()  # the pool's threads find their task there
    for name, function in TASKS.items():
        _register(app, name, function)
    threading.Thread(target=_consume, args=[app], name="courier", daemon=True).start()
    return app


def _register(app: Any, name: str, function: Callable[..., object]) -> None:
    @app.task(name=name, shared=False)
    def task(*arguments: Any) -> None:
        try:
            function(*arguments)
        finally:
            connection.close()


def _consume(app: Any) -> None:
    quiet = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
    while True:
        try:
            app.WorkController(pool_cls="threads", concurrency=THREADS, **quiet).start()
        except Exception:
            logger.exception("The consumer of the server's own tasks failed")
        time.sleep(1)
