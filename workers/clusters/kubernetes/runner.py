"""Runs units in one pod, by treating it as a cluster of one machine with an allocation of one lane.

All that is copied, polled and recorded is the cluster launcher's doing. This adds what differs in a pod:
Kubernetes knows why a unit was cut short, and a unit that never started can go to another pod.
"""

import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from workers.clusters import recovery
from workers.clusters.files.download import Download
from workers.clusters.kubernetes.pod_node import NEED, RELEASE, PodNode
from workers.clusters.kubernetes.sharing import AHEAD_SECONDS
from workers.clusters.kubernetes.standing import OUT_OF_MEMORY, VANISHED, Stage, Standing
from workers.clusters.launcher import ClusterLauncher
from workers.clusters.phases import Phase
from workers.clusters.reachability import Reachability
from workers.clusters.state import Job, Unit
from workers.clusters.transports.session import OutOfReach, ScriptFailed
from workers.clusters.unit_lifecycle import UnitLifecycle
from workers.launcher import Services
from workers.link.spool import Recovered
from workers.protocol.orders import Lease
from workers.units.endings import Ending

POOL = "pod"
# How long a unit that was cut short waits for Kubernetes to say why.
FATE_SECONDS = 30
# How often the pod is told that its worker is there.
NEEDED_SECONDS = 60
LONGEST_PAUSE = 10
STEP_SECONDS = 1

_SIGNALLED = Ending("preempted", "Its pod was told to end, and Kubernetes doesn't say why.")
_KILLED = Ending("lost", "Its pod's processes ended without leaving a result.")
# The kernel counts the processes that it kills for memory, under cgroups v2 and v1.
_OOM_KILLS = (
    "grep -hs '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control || true"
)


class Departure(NamedTuple):
    """A lease has left a pod."""

    lease: str
    is_returned: bool  # it never started, and is still open
    seconds: float | None = None  # how long it ran, if it succeeded


class CutShort(NamedTuple):
    """A unit whose files have been fetched, and whose outcome is not known yet."""

    unit: Unit
    ending: Ending  # failing a better one
    files: Download
    at: float


class PodLifecycle(UnitLifecycle):
    def __init__(
        self,
        pod: PodNode,
        services: Services,
        deliver: Callable[[Callable[[], None]], None],
        departed: Callable[[Departure], None],
    ) -> None:
        super().__init__(pod, services, deliver)
        self._departed = departed
        self._prune_at = math.inf  # a pod doesn't live long enough to need it
        self.cut_short: list[CutShort] = []
        self.out_of_memory: set[str] = set()  # leases

    def end(self, unit: Unit, ending: Ending, files: Download | None = None) -> None:
        if ending.outcome is None and not unit.stop:
            self._return(unit)
        elif files and ending in (_SIGNALLED, _KILLED):
            self.cut_short.append(CutShort(unit, ending, files, time.monotonic()))
        else:
            super().end(unit, ending, files)

    def settle(self, fate: Ending | None, now: float) -> None:
        """Give the units that were cut short their outcome, once it is known or can't be."""
        for each in list(self.cut_short):
            if not fate and now - each.at < FATE_SECONDS:
                continue
            self.cut_short.remove(each)
            if each.unit.phase is not Phase.CLOSED:
                super().end(each.unit, _stopped(each.unit) or fate or each.ending, each.files)

    def abandon(self, fate: Ending) -> None:
        """The pod is over, and nothing more can be fetched from it."""
        for unit in list(self.board.units.values()):
            if unit.phase in (Phase.UPLOADING, Phase.COLLECTING):
                continue  # its transfer is about to fail
            if not unit.may_be_there or unit.phase is Phase.WITHDRAWN:
                self.end(unit, Ending(None))
            elif unit.claim or fate.outcome in ("preempted", "lost"):
                self.end(unit, _stopped(unit) or _with_files_gone(unit, fate))
            else:
                # It may have started since the last poll, but nothing shows that it was the cause.
                self.end(unit, _stopped(unit) or fate._replace(outcome="lost"))

    def _pool_of(self, lease: Lease) -> str:
        return POOL

    def _report_job(self, unit: Unit, pack: Job | None, now: float) -> None:
        """The job that people know of is Kubernetes', and the launcher tells of that."""

    def _ending_of(self, unit: Unit, now: float) -> Ending | None:
        if unit.exit and not unit.stop:
            if unit.lease.id in self.out_of_memory:
                return OUT_OF_MEMORY
            if unit.exit.cause == "signal":
                return _SIGNALLED
        ending = super()._ending_of(unit, now)
        if ending and ending.outcome == "lost" and unit.missing_at is None:
            return _KILLED
        return ending

    def _return(self, unit: Unit) -> None:
        del self.board.units[unit.lease.id]
        self.leftovers.add(unit.lease.id)
        unit.move_to(Phase.CLOSED)
        self._departed(Departure(unit.lease.id, is_returned=True))

    def _close_lease(self, unit: Unit) -> None:
        super()._close_lease(unit)
        seconds = None
        if unit.exit and unit.started and not unit.stop:
            seconds = unit.exit.ended - unit.started
        self._departed(Departure(unit.lease.id, is_returned=False, seconds=seconds))


class PodRunner(ClusterLauncher):
    """As there, the public methods may be called from any thread."""

    _lifecycle: PodLifecycle

    def __init__(self, pod: PodNode, services: Services, departed: Callable[[Departure], None]) -> None:
        self._pod = pod
        self._departed = departed
        super().__init__(pod, services)
        self._reachability = Reachability(LONGEST_PAUSE)
        self._standing = Standing(Stage.READY)
        self._needed_at = -math.inf
        self._oom_kills = 0
        self._killed: set[str] = set()  # leases for which the kernel's count has been looked at
        self._is_released = False

        # For the launcher, which only reads them.
        self.running_since: float | None = None
        self.is_spent = False  # it must be given no more units

    @property
    def trouble(self) -> str:
        return self._reachability.trouble or self._lifecycle.trouble

    def is_held_up(self, now: float) -> bool:
        """Whether a further unit would have to wait here for long."""
        return bool(self.trouble) or now - (self.running_since or now) > AHEAD_SECONDS

    def recover(self, leases: Sequence[Recovered]) -> None:
        for recovered in leases:
            recovery.readmit(self._lifecycle, replace(recovered, lease=self._pod.adapted(recovered.lease)))
        threading.Thread(target=self._run_until_closed, name=self._pod.name, daemon=True).start()

    def open_log(self, lease: str, text: str) -> None:
        self._pod.build_logs[lease] = text

    def start(self, lease: Lease) -> None:
        super().start(self._pod.adapted(lease))

    def follow(self, standing: Standing) -> None:
        if standing.stage is Stage.OVER:
            self._pod.cut_off()
        self._inbox.put(partial(self._take_standing, standing))

    def close(self) -> None:
        """Once it has no units."""
        self._inbox.put(partial(self.shut_down, False))

    def _new_lifecycle(self) -> UnitLifecycle:
        return PodLifecycle(self._pod, self._services, self._inbox.put, self._departed)

    def _take_standing(self, standing: Standing) -> None:
        self._standing = standing
        self._lifecycle.wants_poll = True

    def _run_until_closed(self) -> None:
        self._run()
        with suppress(OutOfReach, ScriptFailed):
            self._release()
        self._channel.session.close()
        self._lifecycle.end_transfers()

    def _step(self, now: float) -> float:
        self._lifecycle.settle(self._standing.fate, now)
        if self._standing.stage is Stage.OVER:
            self._lifecycle.abandon(self._standing.fate or VANISHED)
            return now + STEP_SECONDS
        if self._is_closing or self._is_released:
            return now + STEP_SECONDS
        self._return_what_would_wait(now)
        next_step_at = super()._step(now)
        if self._is_connected:
            self._tell_pod(now)
        return min(next_step_at, now + STEP_SECONDS)

    def _return_what_would_wait(self, now: float) -> None:
        units = list(self._board.units.values())
        running = [unit.claimed_at for unit in units if unit.phase is Phase.RUNNING]
        self.running_since = min(running, default=None)
        was_signalled = any(unit.exit and unit.exit.cause == "signal" for unit in units)
        if self._standing.stage is Stage.ENDING or was_signalled or self._lifecycle.cut_short:
            self.is_spent = True
        if not self.is_spent and now - (self.running_since or now) <= AHEAD_SECONDS:
            return
        for unit in units:
            if unit.phase is Phase.NEW and not unit.may_be_there:
                self._lifecycle.end(unit, Ending(None))
            elif unit.is_waiting:
                unit.giving_back = True
                self._lifecycle.wants_poll = True

    def _tell_pod(self, now: float) -> None:
        cut_short = self._lifecycle.cut_short
        if cut_short and len(cut_short) == len(self._board.units) and cut_short[0].ending is _SIGNALLED:
            # A kubelet says why it ended a pod only when that has ended.
            self._release()
        elif now - self._needed_at > NEEDED_SECONDS:
            self._channel.ask(NEED)
            self._needed_at = now

    def _release(self) -> None:
        if self._pod.found and not self._is_released:
            self._channel.ask(RELEASE)
            self._is_released = True

    def _arrange_jobs(self, now: float) -> None:
        super()._arrange_jobs(now)
        self._look_for_oom_kills()

    def _look_for_oom_kills(self) -> None:
        """Some nodes kill one process rather than the container, and Kubernetes never knows."""
        for unit in self._board.units_in(Phase.EXITED):
            was_killed = unit.exit and unit.exit.code == 128 + signal.SIGKILL and not unit.exit.cause
            if not was_killed or unit.lease.id in self._killed:
                continue
            kills = max((int(count) for _, count in self._channel.ask(_OOM_KILLS)), default=0)
            self._killed.add(unit.lease.id)
            if kills > self._oom_kills:
                self._oom_kills = kills
                self._lifecycle.out_of_memory.add(unit.lease.id)


def _stopped(unit: Unit) -> Ending | None:
    return Ending(unit.stop) if unit.stop else None


def _with_files_gone(unit: Unit, fate: Ending) -> Ending:
    """A unit that had ended was not cut short, but without its files it has no result."""
    if unit.exit and not unit.exit.cause and fate.outcome != "preempted":
        return Ending("lost", f"{fate.message} The unit had ended, but its files had yet to be fetched.")
    return fate
