"""The embedded Celery worker that receives a host's orders, and the pings that prove that it can hear."""

import logging
import os
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from celery import Celery
from celery.worker.consumer import Consumer

from workers.protocol import ORDERS_TASK, QUEUE, celery_settings
from workers.protocol.backoff import Backoff
from workers.protocol.reports import Welcome

log = logging.getLogger(__name__)

PING_TASK = "simweb.ping"
PING_SECONDS = 3.0
PONG_SECONDS = 3.0
RETRY_SECONDS = 0.25
DEAF = "its Celery consumer can't hear Redis"


class Broker(NamedTuple):
    url: str
    key_prefix: str


def broker_url(welcome: Welcome, server_url: str) -> str:
    """Redis's address, where an empty host name stands for the server's."""
    parts = urlsplit(welcome.redis_url)
    if parts.hostname or parts.scheme not in ("redis", "rediss"):
        return welcome.redis_url
    host = urlsplit(server_url).hostname or ""
    if ":" in host:
        host = f"[{host}]"  # IPv6
    user, at, port = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{user}{at}{host}{port}").geturl()


class OrderConsumer:
    """`trouble` says when it is deaf, and `on_change(deaf)` follows each ping until it hears again."""

    def __init__(self, on_orders: Callable[[str], None], on_change: Callable[[bool], None]) -> None:
        self.trouble = ""
        self._on_change = on_change
        self._broker: Broker | None = None
        self._pong = threading.Event()
        self._check_now = threading.Event()
        self._connection: Any = None
        self._hub: Any = None
        self._connected_at = 0.0
        # Celery prefers these to its own settings, and they may be meant for another program.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self._app = Celery("simweb-worker", fixups=[])
        self._app.set_default()  # the pool's thread finds its tasks there

        @self._app.task(name=ORDERS_TASK, shared=False)
        def orders(document: str) -> None:
            on_orders(document)

        @self._app.task(name=PING_TASK, shared=False)
        def ping() -> None:
            self._pong.set()

    def connect(self, url: str, prefix: str) -> None:
        """Start consuming, or move to another broker."""
        previous = self._broker
        self._broker = Broker(url, prefix)
        if self._broker == previous:
            return
        self._app.conf.update(_settings(url, prefix))
        if previous:
            self._reconnect()
        else:
            threading.Thread(target=self._consume, name="celery", daemon=True).start()
            threading.Thread(target=self._watch, name="ping", daemon=True).start()

    def _consume(self) -> None:
        owner = self

        class PromptConsumer(Consumer):
            def ensure_connected(self, conn: Any) -> Any:
                # Celery's own loop waits up to 30 s between tries, and never rereads the address.
                while True:
                    try:
                        conn.ensure_connection(max_retries=0)
                        return conn
                    except Exception as error:
                        log.debug("Redis refuses the consumer: %s", error)
                        owner._check_now.set()
                        conn.release()
                        time.sleep(RETRY_SECONDS)
                        conn = self.app.connection_for_read()

            def register_with_event_loop(self, hub: Any) -> None:
                super().register_with_event_loop(hub)
                owner._hub = hub
                owner._connected_at = time.monotonic()

        while True:
            try:
                self._app.WorkController(
                    pool_cls="threads",
                    concurrency=1,
                    consumer_cls=PromptConsumer,
                    without_gossip=True,
                    without_mingle=True,
                    without_heartbeat=True,
                ).start()
            except Exception:
                log.exception("The Celery consumer failed")
            time.sleep(1)

    def _watch(self) -> None:
        backoff = Backoff(first=RETRY_SECONDS, longest=2, factor=1.5)
        while True:
            self._check_now.clear()
            if cause := self._ping():
                trouble = f"{DEAF} ({cause})"
                if trouble != self.trouble:
                    log.warning("%s.", trouble)
                self.trouble = trouble
                self._on_change(True)
                time.sleep(backoff.next_pause())
                continue
            if self.trouble:
                log.info("Hearing orders again.")
                self.trouble = ""
                self._on_change(False)
            backoff.reset()
            self._check_now.wait(PING_SECONDS)

    def _ping(self) -> str:
        """Why a task sent to the host's own queue didn't come back, if it didn't."""
        self._pong.clear()
        sent_at = time.monotonic()
        try:
            if self._connection is None:
                self._connection = self._app.connection_for_write()
                self._connection.ensure_connection(max_retries=0)
            producer = self._app.amqp.Producer(self._connection, auto_declare=False)
            self._app.send_task(PING_TASK, queue=QUEUE, producer=producer, retry=False, ignore_result=True)
        except Exception as error:
            connection = self._connection
            self._connection = None
            with suppress(Exception):
                connection.collect()
            return str(error).rstrip(".") or repr(error)
        if self._pong.wait(PONG_SECONDS):
            return ""
        # A connection can die without a word. One slow answer may only mean a busy machine.
        if self.trouble and self._connected_at < sent_at:
            self._reconnect()
        return "a ping to its own queue didn't come back"

    def _reconnect(self) -> None:
        def hang_up() -> None:
            raise ConnectionResetError("reconnecting")

        self._connection = None
        if self._hub:
            self._hub.call_soon(hang_up)


def _settings(url: str, prefix: str) -> dict[str, Any]:
    settings: dict[str, Any] = celery_settings(url, prefix)
    settings["broker_transport_options"] |= {
        "socket_connect_timeout": 5,
        "socket_timeout": 10,
        "max_retries": 0,
    }
    # A user that lacks its rights for a moment after Redis restarts must not end the consumer.
    settings["broker_channel_error_retry"] = True
    settings["worker_cancel_long_running_tasks_on_connection_loss"] = True
    # Celery's default for rediss:// is to trust any certificate.
    if url.startswith("rediss:") and "ssl_cert_reqs" not in url:
        settings["broker_url"] += ("&" if "?" in url else "?") + f"ssl_cert_reqs={ssl.CERT_REQUIRED.name}"
    return settings
