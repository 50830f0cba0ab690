"""A `concurrent.futures.Executor` whose calls are the runs of one group."""

import concurrent.futures
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from simweb.client.calls.runs import Caller
from simweb.client.errors import Invalid, SimwebError, Unreachable
from simweb.client.interface import RunClient
from simweb.client.records import FINAL, Run
from simweb.client.transport import read_json
from workers.protocol.backoff import Backoff

P = ParamSpec("P")
T = TypeVar("T")

SHORTEST_PAUSE = 0.05
LONGEST_PAUSE = 1.0
# So many calls have a long poll each, which tells of their end at once. The others are polled together.
MOST_AWAITED = 8
AWAIT_SECONDS = 30
THREAD_NAME = "simweb-executor"


class Future(concurrent.futures.Future[T]):
    """It stays pending until its run has ended, so `cancel` stops a call that has started, too."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


class Executor(concurrent.futures.Executor):
    def __init__(self, client: RunClient, *, group: str | None = None, **options: Any) -> None:
        if options.get("max_parallel") is not None:
            raise Invalid("An executor's calls are a run each, so max_parallel can't limit them. Use map.")
        self.group = group or f"executor-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        self._client = client
        self._caller = Caller(client, group=self.group, **options)
        self._lock = threading.Lock()
        self._submitting = threading.Lock()
        self._pending: dict[int, Future[Any]] = {}
        self._awaited: dict[threading.Thread, Future[Any]] = {}
        self._watcher: threading.Thread | None = None
        self._news = threading.Event()
        self._closed = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        with self._submitting:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            future: Future[T] = Future(self._caller.call(fn, (args, kwargs)))
            future.add_done_callback(self._cancel_run)
            with self._lock:
                self._follow(future)
        return future

    def _follow(self, future: Future[Any]) -> None:
        if len(self._awaited) < MOST_AWAITED:
            thread = threading.Thread(target=self._await, args=(future,), name=THREAD_NAME, daemon=True)
            self._awaited[thread] = future
            thread.start()
            return
        self._pending[future.run["id"]] = future
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name=THREAD_NAME, daemon=True)
            self._watcher.start()
        self._news.set()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._submitting, self._lock:
            self._closed = True
            futures = [*self._pending.values(), *self._awaited.values()]
            threads = list(self._awaited)
            if self._watcher:
                threads.append(self._watcher)
        if cancel_futures:
            for future in futures:
                future.cancel()
        # A future's callback runs on one of those threads, and two that waited for each other would hang.
        if wait and threading.current_thread() not in threads:
            for thread in threads:
                thread.join()

    def _cancel_run(self, future: Any) -> None:
        if future.cancelled():
            with suppress(SimwebError):  # it has just ended
                self._client.cancel(future.run)
            self._news.set()

    def _await(self, future: Future[Any]) -> None:
        backoff = Backoff(SHORTEST_PAUSE, LONGEST_PAUSE)
        try:
            while not self._settle(future, self._after_waiting):
                time.sleep(backoff.next_pause())
        finally:
            with self._lock:
                del self._awaited[threading.current_thread()]

    def _after_waiting(self, run: Run) -> Run:
        path = f"runs/{run['id']}/wait/?timeout={AWAIT_SECONDS}"
        return self._client.transport.request("GET", path, read_json, reply_seconds=2 * AWAIT_SECONDS)

    def _watch(self) -> None:
        """One request a round, however many calls are in flight."""
        backoff = Backoff(SHORTEST_PAUSE, LONGEST_PAUSE, factor=1.3)
        while True:
            with self._lock:
                futures = list(self._pending.values())
                if not futures:
                    self._watcher = None
                    return
            ended = self._probably_ended(futures)
            settled = [future for future in ended if self._settle(future, self._client.status)]
            with self._lock:
                for future in settled:
                    del self._pending[future.run["id"]]
            pause = backoff.next_pause()
            news = self._news.wait(pause if len(settled) < len(futures) else 0)
            self._news.clear()
            if news or settled:
                backoff.reset()

    def _probably_ended(self, futures: list[Future[Any]]) -> list[Future[Any]]:
        try:
            going = self._client.runs(group=self.group, state="queued,running", limit=None)
        except Unreachable:
            return []
        except SimwebError:
            return futures  # each then meets the same error, and passes it on
        ids = {run["id"] for run in going}
        return [future for future in futures if future.run["id"] not in ids]

    def _settle(self, future: Future[Any], look_up: Callable[[Run], Run]) -> bool:
        result = None
        error = None
        try:
            future.run = look_up(future.run)
            if future.run["state"] not in FINAL:
                return False
            if future.run["state"] == "cancelled":
                future.cancel()
            else:
                result = self._caller.results(future.run)[0]
        except Exception as raised:
            if isinstance(raised, Unreachable) and not raised.__cause__ and not raised.status:
                return False
            error = raised
        if future.set_running_or_notify_cancel():
            if error:
                future.set_exception(error)
            else:
                future.set_result(result)
        return True
