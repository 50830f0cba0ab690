"""The Celery task that sends notifications, and its consumer, which lives in the scheduler's process.

The consumer starts with the first delivery, so a server that notifies nobody pays nothing for it.
"""

import logging
import os
import threading
import time
from functools import cache
from typing import Any

import redis
from django.conf import settings
from django.db import connection

from runs.messaging import notices
from runs.operations.notifications import deliveries
from workers.protocol import celery_settings

logger = logging.getLogger(__name__)

TASK, QUEUE = "simweb.notify", "notifications"
SENDERS = 4  # so that one slow receiver doesn't hold up the others


def queue_due() -> None:
    for delivery in deliveries.take_due():
        from kombu.exceptions import KombuError

        try:
            _running_app().send_task(TASK, delivery, queue=QUEUE, retry=False, ignore_result=True)
        except (KombuError, redis.RedisError, OSError) as error:
            logger.info("Notifications wait for Redis: %s", error)
            return


@cache
def _running_app() -> Any:
    from celery import Celery

    # Celery prefers these to its own settings, and they may be meant for another program.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("simweb-notifications", fixups=[], set_as_current=False)
    app.conf.update(celery_settings(settings.REDIS_URL, notices.key("courier:")), task_default_queue=QUEUE)
    app.conf.broker_transport_options |= {"max_retries": 0, "socket_timeout": 5, "socket_connect_timeout": 2}
    app.conf.worker_cancel_long_running_tasks_on_connection_loss = False
    app.set_default()  # the pool's threads find their task there

    @app.task(name=TASK, shared=False)
    def notify(delivery_id: int, tries: int) -> None:
        try:
            deliveries.attempt(delivery_id, tries)
        finally:
            connection.close()

    threading.Thread(target=_consume, args=[app], name="courier", daemon=True).start()
    return app


def _consume(app: Any) -> None:
    quiet = dict.fromkeys(("without_gossip", "without_mingle", "without_heartbeat"), True)
    while True:
        try:
            app.WorkController(pool_cls="threads", concurrency=SENDERS, **quiet).start()
        except Exception:
            logger.exception("The consumer of notifications failed")
        time.sleep(1)
