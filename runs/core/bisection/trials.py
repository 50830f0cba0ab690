"""The trials so far, as the search reads them."""

from collections.abc import Iterable, Mapping

from runs.core.bisection.types import Likeness, Mix, Outcome

# Positions are quotients, so equal values can differ by rounding.
ROUNDING = 1e-12


class Untried(Exception):
    """The search can't go on without these mixes."""

    def __init__(self, mixes: list[Mix], odds_of_b: float) -> None:
        super().__init__()
        self.mixes = mixes
        self.odds_of_b = odds_of_b


class Trials:
    def __init__(self, outcomes: Mapping[Mix, Outcome]) -> None:
        self._outcomes = outcomes
        # Only these may shape the answer: which others exist depends on slots and timing.
        self.consulted: dict[Mix, Outcome] = {}

    def of(self, changes: Iterable[str], odds_of_b: float = 0.5) -> Outcome:
        return self.of_each([Mix(frozenset(changes))], odds_of_b)[0]

    def of_each(self, mixes: list[Mix], odds_of_b: float = 0.5) -> list[Outcome]:
        """The outcomes of mixes that can be tried side by side."""
        untried = [mix for mix in dict.fromkeys(mixes) if mix not in self._outcomes]
        if untried:
            raise Untried(untried, odds_of_b)
        for mix in mixes:
            self.consulted[mix] = self._outcomes[mix]
        return [self._outcomes[mix] for mix in mixes]


def decided(outcome: Outcome) -> bool:
    return outcome.likeness is not Likeness.UNDECIDED


def same(one: Outcome, other: Outcome) -> bool:
    """Whether two trials gave the same result."""
    if one.likeness is not other.likeness or not decided(one):
        return False
    if one.likeness is not Likeness.BETWEEN:
        return True
    if one.fingerprint != other.fingerprint:
        return False
    if one.position is None or other.position is None:
        return one.position is other.position
    return abs(one.position - other.position) <= max(one.margin, other.margin, ROUNDING)


def distance(start: Outcome, end: Outcome) -> float | None:
    """The part of the way from A to B that lies between two outcomes."""
    first = _position(start)
    last = _position(end)
    if first is None or last is None:
        return None
    return last - first


def _position(outcome: Outcome) -> float | None:
    if outcome.likeness is Likeness.AS_A:
        return 0.0
    if outcome.likeness is Likeness.AS_B:
        return 1.0
    return outcome.position
