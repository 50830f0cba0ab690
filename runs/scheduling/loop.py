"""The scheduler's loop. Any number may run; one is active, and a standby takes over when it stops."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

import psutil
import redis
from django.db import close_old_connections, connection
from django.utils import timezone

from runs.hosts import liveness, pulse
from runs.messaging import broker, notices
from runs.models import Fleet
from runs.scheduling.backlog import Backlog
from runs.scheduling.dispatch import Deposed, Dispatcher
from runs.scheduling.errand_processes import ErrandProcesses
from runs.scheduling.watching import Watcher
from runs.transitions import changing

logger = logging.getLogger(__name__)

SWEEP_SECONDS = 1.0  # behind the wake-ups, which can be lost
TERM = timedelta(seconds=10)  # of an active scheduler that has stopped renewing
RENEW_SECONDS = 2.0

Chore = Callable[[], object]


class Scheduler:
    def __init__(self, chores: Sequence[Chore] = (), before_pass: Sequence[Chore] = ()) -> None:
        """While this scheduler is the active one, each of `chores` is called about once a second."""
        self.machine = f"{socket.gethostname()[:40]}:{_pid_namespace()}"
        self.name = f"{self.machine}:{os.getpid()}:{secrets.token_hex(4)}"
        self.errands = ErrandProcesses()
        self.dispatcher = Dispatcher(self.name, Backlog(self.errands.start))
        self.before_pass = before_pass
        self.chores: list[Callable[[], object]] = [Watcher(), self.errands.reap, *chores]
        self.wakes: redis.client.PubSub | None = None
        self.listening_since = timezone.now()
        self.renewed = float("-inf")
        self.swept = float("-inf")

    def run(self) -> None:
        broker.warm_up()
        try:
            while True:
                self._sleep(self._turn())
        finally:
            self.errands.stop()
            with suppress(Exception):
                Fleet.objects.filter(scheduler=self.name).update(scheduler="")

    def _turn(self) -> float:
        """Returns how long to wait for a wake-up."""
        try:
            if time.monotonic() - self.renewed > RENEW_SECONDS and not self._lead():
                self.listening_since = timezone.now()
                time.sleep(SWEEP_SECONDS)
                return 0
            for chore in self.before_pass:
                chore()
            again_in = self.dispatcher.run_pass()
            if time.monotonic() - self.swept >= SWEEP_SECONDS * 0.9:
                self._sweep()
        except Deposed:
            self.renewed = float("-inf")
            return 0
        except Exception:
            logger.exception("The scheduler's pass failed, and will be tried again")
            close_old_connections()
            connection.close()
            self.listening_since = timezone.now()
            time.sleep(SWEEP_SECONDS)
            return 0
        if again_in is None:
            return SWEEP_SECONDS
        return min(again_in, SWEEP_SECONDS)

    def _lead(self) -> bool:
        """Become the active scheduler, or renew the term. False if another one is active."""
        with changing() as change:
            fleet = Fleet.get()
            expired = not fleet.scheduler_seen_at or change.now - fleet.scheduler_seen_at > TERM
            if fleet.scheduler not in ("", self.name) and not expired and not self._has_died(fleet.scheduler):
                return False
            Fleet.objects.update(scheduler=self.name, scheduler_seen_at=change.now)
        self.renewed = time.monotonic()
        return True

    def _has_died(self, other: str) -> bool:
        """A scheduler on this machine needn't be waited for once its process is gone."""
        machine, pid, _ = other.rsplit(":", 2)
        return machine == self.machine and not psutil.pid_exists(int(pid))

    def _sweep(self) -> None:
        """What is done by the clock: noticing silent hosts, and the chores."""
        behind = pulse.seconds_behind()
        # A long gap means that this machine was suspended, or that the database was stuck.
        if behind is None or time.monotonic() - self.swept > TERM.total_seconds():
            self.listening_since = timezone.now()
        self.swept = time.monotonic()
        liveness.check_hosts(self.listening_since, behind or 0)
        self.dispatcher.outbox.reports_behind = behind or 0
        for chore in self.chores:
            try:
                chore()
            except Exception:
                logger.exception("A chore of the scheduler failed")

    def _sleep(self, seconds: float) -> None:
        """Until a wake-up. All that have piled up count as one."""
        try:
            if not self.wakes:
                self.wakes = notices.client().pubsub()
                self.wakes.subscribe(notices.key("wake"))
            if self.wakes.get_message(timeout=seconds):
                while self.wakes.get_message(timeout=0):
                    pass
        except redis.RedisError:
            if self.wakes:
                self.wakes.close()
            self.wakes = None
            time.sleep(min(seconds, SWEEP_SECONDS / 4))


def _pid_namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0
