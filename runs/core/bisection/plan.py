"""What a bisection follows, and what each of its trials is to run.

Bisections store these as JSON, so a field is never renamed or dropped, and a new one has a default.
"""

from typing import Literal

from runs.core.bisection.types import Likeness, Outcome
from workers.protocol.message import Message

DEFAULT_TRIALS = 100


class Probe(Message):
    """One thing that differs between the runs, and the units in which trials look for it."""

    kind: Literal["result", "output", "failure"]
    key: str
    task: str  # empty for the failure of a run as a whole
    path: str = ""  # of an output
    field: str = ""
    points: list[dict[str, str]] = [{}]
    replicate: int | None = 0  # None is all of them, judged under noise
    of_points: int = 1  # how many the runs share
    values: list[str] = []  # of the two runs, in words
    movement: str = ""  # such as "fell by 12%"
    is_coarse: bool = False  # it has so few values that chance could well give the same one twice


class Plan(Message):
    probes: list[Probe]
    rtol: float | None = None
    atol: float | None = None
    noise: bool = False
    max_trials: int = DEFAULT_TRIALS
    repeat_unrestartable: bool = False
    priority: int | None = None
    # For each level, the earlier tasks that trials take from the first run, and don't run. The search
    # goes on to the next level if the two runs' results don't come out at this one.
    levels: list[list[str]] = [[]]
    inputs: list[str] = []  # tasks that are never run, but taken from one run or the other
    alike: list[str] = []  # earlier tasks that gave the same in both runs, so that either run's will do
    hosts: dict[str, int] = {}  # where each task runs
    other_hosts: dict[str, int] = {}  # and where it ran in the second run
    chance: str = ""  # why no trial is needed: the runs' own replicates show no more than noise
    # The levels at which tasks may share files outside simweb, so that trials must not overlap.
    serial_levels: list[int] = []
    expected_trials: int = 0
    expected_seconds: float | None = None

    @property
    def keys(self) -> list[str]:
        return [probe.key for probe in self.probes]


class Order(Message):
    """`search` is a mix that the search asks for, `confirm` one that puts its answer to the test, and
    `a` and `b` are those runs again, just as they were."""

    purpose: Literal["search", "confirm", "a", "b"] = "search"
    level: int = 0
    changes: list[int] = []  # positions in the bisection's changes, in order
    repeat: int = 0


class Sighting(Message):
    """What a trial gave."""

    likeness: Likeness
    text: str = ""  # its values, or why it has none
    position: float | None = None  # of its first key: 0 is the first run's value, and 1 the second's
    # Trials like neither run share this with those that gave the same as they did: the first one's number.
    group: int = 0

    @property
    def outcome(self) -> Outcome:
        # Groups say which are the same, so any position is within the margin.
        return Outcome(self.likeness, self.position, margin=float("inf"), fingerprint=str(self.group))
