"""What the search for a cause is told, and what it answers."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Node:
    """A change that can't be split (a parameter, a hunk), or a group of them (a file).

    Only the ids of those without children count, and they must be unique.
    """

    id: str
    children: tuple["Node", ...] = ()


@dataclass(frozen=True)
class Mix:
    """What one trial runs: A, with these changes taken from B."""

    changes: frozenset[str]
    # Above 0, the same mix once more, to see whether its result is chance. It must be
    # computed anew, not taken from the first.
    repeat: int = 0


class Likeness(StrEnum):
    AS_A = "as_a"
    AS_B = "as_b"
    BETWEEN = "between"  # Like neither, which includes beyond either.
    UNDECIDED = "undecided"  # It didn't build, crashed, or gave no value.


@dataclass(frozen=True)
class Outcome:
    """What a trial gave."""

    likeness: Likeness
    # 0 is A's value and 1 is B's. None where the values aren't numbers.
    position: float | None = None
    # Two outcomes BETWEEN are the same if their positions are within the larger margin
    # (the tolerance or the noise, on the scale of positions) and their fingerprints are
    # equal. The fingerprint stands for whatever the position doesn't, such as text.
    margin: float = 0.0
    fingerprint: str = ""


class Ending(StrEnum):
    FOUND = "found"
    CHANCE = "chance"  # The same inputs gave two results.
    ENVIRONMENT = "environment"  # A's and B's inputs now give the same result, repeatably.
    ENDS_UNDECIDED = "ends_undecided"  # A's or B's own inputs gave no result.
    LIMIT = "limit"  # Out of trials. Only `suspects` is known.


class Rest(StrEnum):
    """What the changes outside the causes do when the causes are left out."""

    HARMLESS = "harmless"
    CANCEL = "cancel"  # Together they give A's result, but some of them moved it.
    MASKED = "masked"  # They move it, though not once the causes are in.
    UNCHECKED = "unchecked"  # They don't run without the causes, or the trials ran out.


@dataclass(frozen=True)
class Cause:
    """Changes that matter only together."""

    changes: tuple[str, ...]
    # The part of the difference from A to B that they make alone. None if not a number.
    share: float | None
    # Those of `changes` without which the others gave no result, as when they don't build.
    needed_to_run: tuple[str, ...] = ()
    # True if it gives the whole difference too, with none of the other causes.
    spare: bool = False

    @property
    def mix(self) -> Mix:
        """The trial that shows its share."""
        return Mix(frozenset(self.changes))


@dataclass(frozen=True)
class Answer:
    """The causes that aren't spare give B's result, and none of their changes can be dropped."""

    ending: Ending
    causes: tuple[Cause, ...] = ()
    suspects: tuple[str, ...] = ()  # At the limit: the fewest changes seen to give B's result.
    others: int = 0  # How many changes are in no cause, and not suspects.
    rest: Rest = Rest.UNCHECKED
    cure: Mix | None = None  # B without the causes, if a trial of it gave A's result.
    environment_share: float | None = 0.0  # What no change explains. None if not a number.
    proof: tuple[Mix, ...] = ()  # The trials that show all this.


@dataclass(frozen=True)
class Step:
    """Either the mixes that should be running now, the most useful first, or the answer."""

    mixes: tuple[Mix, ...]
    answer: Answer | None
    suspects: tuple[str, ...]  # The changes found so far, and those being searched now.
