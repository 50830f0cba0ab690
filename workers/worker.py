"""A worker's life: take up the last one's work, pass orders to the launcher, keep the server informed."""

import ctypes
import dataclasses
import json
import logging
import os
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from workers.data_folder import DataFolder
from workers.launcher import Launcher, Services, Status
from workers.link.blob_cache import BlobCache
from workers.link.http import Refused, ServerApi
from workers.link.orders import OrderConsumer, broker_url
from workers.link.reporter import Reporter
from workers.link.spool import Spool
from workers.protocol import HEARTBEAT_SECONDS, RELEASE
from workers.protocol.orders import Order, Orders
from workers.protocol.reports import Peeked, Released, Reply, Welcome
from workers.settings import Settings
from workers.units.variables import without_secrets

log = logging.getLogger(__name__)

FLUSH_SECONDS = 3.0
# Enough when units are left running, since the next worker sends what this one couldn't.
QUICK_FLUSH_SECONDS = 0.5

# glibc keeps what Python has freed unless it is asked; other C libraries have no such call.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@dataclasses.dataclass(frozen=True)
class Shutdown:
    """Why the worker stops."""

    end_units: bool  # or leave them running, for the next worker
    exit_code: int = 0
    message: str = ""


class Worker:
    def __init__(self, settings: Settings, make_launcher: Callable[[Services], Launcher]) -> None:
        self._settings = settings
        self._folder = DataFolder(settings.data)
        server = ServerApi(settings.url, settings.token)
        self._spool = Spool(settings.data / "spool")
        self._cache = BlobCache(settings.data, server, settings.server_files)
        environ = without_secrets(os.environ) | {"SIMWEB_URL": settings.url}
        self._launcher = make_launcher(
            Services(
                settings,
                self._spool,
                self._cache,
                environ,
                self._folder.rebooted,
                self._folder.instance,
                server=server,
            )
        )
        self.instance = self._folder.instance
        self.name = settings.name or self._launcher.name
        self._consumer = OrderConsumer(self._take_orders, self._hearing_changed)
        self._reporter = Reporter(server, self._spool, self._cache, self)
        self._shutdowns: queue.SimpleQueue[Shutdown] = queue.SimpleQueue()
        self._orders_lock = threading.Lock()
        self._stopping = False
        self._announced = False
        self._check_paths: list[str] = []
        self._refresh = threading.Event()

    def run(self) -> Shutdown:
        """Work until a signal or a refusal. Its threads live on, so the process should then exit."""
        self._catch_signals()
        self._recover()
        self._status = self._launcher.status([])
        for job in (self._reporter.run, self._reporter.uploader.run, self._keep_house):
            threading.Thread(target=self._guard, args=(job,), name=job.__qualname__, daemon=True).start()
        shutdown = self._wait_for_shutdown()
        with self._orders_lock:
            self._stopping = True
        self._spool.hurry()
        self._launcher.shut_down(shutdown.end_units)
        if not shutdown.exit_code:
            self._send_last_reports(shutdown.end_units)
        return shutdown

    def status(self) -> Status:
        if self._stopping:
            return dataclasses.replace(self._status, trouble="its worker is stopping")
        if trouble := self._consumer.trouble:
            return dataclasses.replace(self._status, trouble=trouble)
        return self._status

    def welcomed(self, welcome: Welcome) -> None:
        self._consumer.connect(broker_url(welcome, self._settings.url), welcome.key_prefix)
        if not self._announced:
            self._announced = True
            log.info("Working for %s as the host %s.", self._settings.url, welcome.name)
            if welcome.release != RELEASE:
                log.warning("The server runs simweb %s, and this worker %s.", welcome.release, RELEASE)

    def answered(self, reply: Reply) -> None:
        for lease in reply.unknown:
            self._spool.forget(lease)
            self._launcher.forget(lease)
        if reply.check_paths != self._check_paths:
            self._check_paths = reply.check_paths
            self._refresh.set()

    def _catch_signals(self) -> None:
        def stop(number: int, frame: object) -> None:
            self._shutdowns.put(Shutdown(end_units=number == signal.SIGINT))

        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGTERM, stop)
        is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(signal.SIGHUP, stop)

    def _send_last_reports(self, end_units: bool) -> None:
        if end_units:
            self._reporter.flush(FLUSH_SECONDS, leases_end=True)
            return
        self._reporter.flush(QUICK_FLUSH_SECONDS, leases_end=False)
        if self._spool.held():
            log.info("Leaving units running; start the worker again to take them up.")

    def _wait_for_shutdown(self) -> Shutdown:
        while True:
            # A signal may be delivered to another thread, which doesn't interrupt this one's wait.
            try:
                return self._shutdowns.get(timeout=0.5)
            except queue.Empty:
                continue

    def _recover(self) -> None:
        leases = self._spool.recover()
        needed: set[str] = set()
        for lease, outbox in self._spool.outboxes.items():
            for pending in outbox.pending:
                self._cache.pin(lease, pending.files)
                needed.update(pending.files)
        if leases:
            log.info("Taking up %d lease(s) from the last worker.", len(leases))
        if self._folder.rebooted:
            self._folder.drop_cache(needed)
        self._launcher.recover(leases)
        self._folder.mark_boot()

    def _guard(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Refused as error:
            url = self._settings.url
            if error.status == 401:
                hint = "make one on the server with `simweb admin token create NAME --host`"
                message = f"{url} doesn't accept this host token ({error}); {hint}"
                self._shutdowns.put(Shutdown(end_units=True, exit_code=2, message=message))
            else:
                message = f"{url} refuses this worker: {error}"
                self._shutdowns.put(Shutdown(end_units=False, exit_code=2, message=message))
        except Exception:
            log.exception("The worker failed")
            message = "stopping after a fault; a restart takes its units up again"
            self._shutdowns.put(Shutdown(end_units=False, exit_code=1, message=message))

    def _keep_house(self) -> None:
        """Probing has its own thread, since a hung mount must not stop the heartbeat."""
        while True:
            self._refresh.wait(HEARTBEAT_SECONDS)
            self._refresh.clear()
            self._free_space()
            self._refresh_status()

    def _free_space(self) -> None:
        with self._spool.lock:
            self._cache.release_all_but(self._spool.held())
        with suppress(OSError):
            self._cache.trim(self._settings.cache_size)
            if self._settings.keep_time:
                self._cache.expire_kept(self._settings.keep_time)
        if _malloc_trim and not self._spool.held():
            _malloc_trim(0)

    def _refresh_status(self) -> None:
        before = self._status
        status = self._launcher.status(self._check_paths)
        self._status = status
        if status.trouble != before.trouble:
            if status.trouble:
                log.warning("This host takes no work: %s.", status.trouble)
            else:
                log.warning("This host takes work again.")
            self._spool.hurry()
        elif status.capabilities.paths != before.capabilities.paths:
            self._spool.hurry()

    def _hearing_changed(self, deaf: bool) -> None:
        if deaf:
            self._reporter.register_again()
        self._spool.hurry()

    def _take_orders(self, document: str) -> None:
        try:
            orders = Orders.model_validate(json.loads(document)).orders
        except (ValueError, TypeError) as error:
            log.error("Ignoring orders that this worker can't read: %s", error)
            return
        with self._orders_lock:
            if self._stopping:
                return
            for order in orders:
                try:
                    self._obey(order)
                except Exception:
                    log.exception("A %s order failed", order.kind)

    def _obey(self, order: Order) -> None:
        spool = self._spool
        launcher = self._launcher
        if order.kind == "lease":
            if spool.take(order):
                launcher.start(order)
        elif order.kind == "stop":
            if not spool.turn_away(order.lease):
                launcher.stop(order)
        elif order.kind == "recall":
            if order.lease in spool.outboxes:
                launcher.recall(order)
            else:
                spool.add(Released(lease=order.lease, indexes=[]))
        elif order.lease in spool.outboxes:
            launcher.peek(order)
        else:
            spool.add(Peeked(id=order.id, error="The unit is no longer running."))
