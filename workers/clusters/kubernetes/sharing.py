"""How many pods a task's units need, and how many units to hand a pod at once. Both follow their pace."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median

# Units start with this many pods, which show how long they take.
FIRST_PODS = 4
# A unit that takes this long is worth a pod of its own.
LONG_SECONDS = 10
# For shorter ones, a pod is added for each minute of work.
WORK_A_POD = 60
# A pod is handed short units for this long ahead, so that it never waits for the worker.
AHEAD_SECONDS = 2
MOST_AHEAD = 50
# Copying a unit's files in and out takes about this long, however short it is.
LEAST_SECONDS = 0.01
REMEMBERED = 20


class Pace:
    """How long a task's units take."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=REMEMBERED)

    def add(self, seconds: float) -> None:
        self._latest.append(max(seconds, LEAST_SECONDS))

    @property
    def expected(self) -> float:
        """Until one has ended, a unit is given a pod's whole attention."""
        if not self._latest:
            return math.inf
        return median(self._latest)

    def pods_for(self, units: int, running_for: Sequence[float]) -> int:
        """`units` counts those that run, and `running_for` says how long each of those has."""
        seconds = self.expected if self._latest else 0
        if seconds >= LONG_SECONDS or (running_for and median(running_for) >= LONG_SECONDS):
            return units
        return min(units, max(FIRST_PODS, math.ceil(units * seconds / WORK_A_POD)))


def has_room(handed: int, handed_seconds: float, expected: float) -> bool:
    """Whether a pod that has so many units, which should take so long, is given one more."""
    if not handed:
        return True
    return handed < MOST_AHEAD and handed_seconds + expected <= AHEAD_SECONDS
