"""A bisection's next trials, or its conclusion, as a function of those so far.

Around the search itself, this gives up shortcuts that the two ends don't bear out, runs an end just as it
was where its mix gave something else, and puts the answer to the test of chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from runs.core.bisection import search
from runs.core.bisection.changes import Change
from runs.core.bisection.plan import Order, Plan, Sighting
from runs.core.bisection.trials import decided, same
from runs.core.bisection.types import Answer, Ending, Likeness, Mix, Node, Outcome

# Where a result has few values, the answer is repeated as often as brings the search to this many trials.
_CONFIRMED_WITHIN = 12
_MOST_CONFIRMATIONS = 3


class Tried(NamedTuple):
    order: Order
    sighting: Sighting | None  # None while it runs
    run: int | None = None


@dataclass
class Conclusion:
    answer: Answer
    level: int
    # For a run whose mix gave another result than it did, by "a" and "b": that mix, and the run repeated.
    shifted: dict[str, tuple[Tried, Tried | None]] = field(default_factory=dict)
    # In pairs: with no change, and with the causes. Empty if the trials ran out first.
    confirmations: list[tuple[Tried, Tried]] = field(default_factory=list)


@dataclass
class Turn:
    orders: list[Order]  # that should be running now, the most useful first
    suspects: list[int]
    conclusion: Conclusion | None = None
    is_certain: bool = False  # none of the orders is a guess


def tree_of(changes: Sequence[Change]) -> list[Node]:
    """The edits of one file are a group, and so are the parameters."""

    def group_of(position: int) -> tuple[str, str]:
        change = changes[position]
        return change.kind, "" if change.kind == "param" else change.name

    nodes = []
    for _, positions in groupby(range(len(changes)), group_of):
        nodes.append(Node("", tuple(Node(str(position)) for position in positions)))
    return nodes


def positions_of(ids: Sequence[str] | frozenset[str]) -> list[int]:
    return sorted(map(int, ids))


def confirmations_needed(plan: Plan, changes: int) -> int:
    if plan.noise or not any(probe.is_coarse for probe in plan.probes):
        return 1
    if plan.probes[0].kind == "failure":  # which has two values, and is often a matter of chance
        return _MOST_CONFIRMATIONS
    searched = 4 + (changes - 1).bit_length()
    return min(max((_CONFIRMED_WITHIN - searched) // 2, 1), _MOST_CONFIRMATIONS)


class Course:
    def __init__(self, plan: Plan, changes: Sequence[Change], trials: Sequence[Tried]) -> None:
        self.plan = plan
        self.changes = changes
        self.trials = trials
        self.every = list(range(len(changes)))
        self.level = 0
        while self.level + 1 < len(plan.levels) and self._ends_refute_level():
            self.level += 1

    def find(self, order: Order) -> Tried | None:
        return next((trial for trial in self.trials if trial.order == order), None)

    def _outcome(self, changes: list[int], repeat: int = 0) -> Outcome | None:
        trial = self.find(Order(level=self.level, changes=changes, repeat=repeat))
        return trial.sighting.outcome if trial and trial.sighting else None

    def _ends_refute_level(self) -> bool:
        """Not so where the first run's mix gives a new result each time: that is chance at any level."""
        start = self._outcome([])
        if not start:
            return False
        if start.likeness is Likeness.AS_A:
            end = self._outcome(self.every)
            return end is not None and end.likeness is not Likeness.AS_B
        if not decided(start):
            return True
        again = self._outcome([], repeat=1)
        return again is not None and (same(start, again) or not decided(again))

    def turn(self, slots: int) -> Turn:
        if self.level in self.plan.serial_levels:
            slots = 1
        own = [one for one in self.trials if (one.order.purpose, one.order.level) == ("search", self.level)]
        step = search.next_step(
            tree_of(self.changes),
            {_mix(trial.order): trial.sighting.outcome for trial in own if trial.sighting},
            slots,
            running=[_mix(trial.order) for trial in own if not trial.sighting],
            max_trials=self.plan.max_trials - (len(self.trials) - len(own)),
        )
        suspects = positions_of(step.suspects)
        if not step.answer:
            orders = [
                Order(level=self.level, changes=positions_of(mix.changes), repeat=mix.repeat)
                for mix in step.mixes
            ]
            return Turn([*orders, *self._likely_confirmations(suspects)][:slots], suspects)
        conclusion = Conclusion(step.answer, self.level)
        wanted = [*self._repeat_shifted_ends(conclusion), *self._confirm(conclusion)]
        if waiting := [order for order in wanted if not self._has_ended(order)]:
            return Turn(waiting[:slots], suspects, is_certain=True)
        return Turn([], suspects, self._unless_chance(conclusion))

    def _likely_confirmations(self, suspects: list[int]) -> list[Order]:
        """For slots that the search's last steps leave idle, and only while the limit is far off."""
        is_narrowed = len(suspects) <= min(2, len(self.changes) - 1)
        if not is_narrowed or 2 * len(self.trials) > self.plan.max_trials - _CONFIRMED_WITHIN:
            return []
        mixes = [[], *([suspect] for suspect in suspects)]
        orders = [Order(purpose="confirm", level=self.level, changes=mix, repeat=1) for mix in mixes]
        return [order for order in orders if not self._has_ended(order)]

    def _has_ended(self, order: Order) -> bool:
        trial = self.find(order)
        return bool(trial and trial.sighting)

    def _affords(self, orders: list[Order]) -> bool:
        new = [order for order in orders if not self.find(order)]
        return len(self.trials) + len(new) <= self.plan.max_trials

    def _repeat_shifted_ends(self, conclusion: Conclusion) -> list[Order]:
        if conclusion.answer.ending not in (Ending.FOUND, Ending.ENVIRONMENT):
            return []
        ends = [
            (Order(purpose="a", level=self.level), [], Likeness.AS_A),
            (Order(purpose="b", level=self.level, changes=self.every), self.every, Likeness.AS_B),
        ]
        wanted: list[Order] = []
        for order, changes, expected in ends:
            mixed = self.find(Order(level=self.level, changes=changes))
            if mixed and mixed.sighting and mixed.sighting.likeness is not expected:
                conclusion.shifted[order.purpose] = mixed, self.find(order)
                if self._affords([*wanted, order]):
                    wanted.append(order)
        return wanted

    def _confirm(self, conclusion: Conclusion) -> list[Order]:
        guilty = guilty_of(conclusion.answer)
        if not guilty:
            return []
        pairs = [
            [Order(purpose="confirm", level=self.level, changes=one, repeat=repeat) for one in ([], guilty)]
            for repeat in range(1, 1 + confirmations_needed(self.plan, len(self.changes)))
        ]
        wanted: list[Order] = []
        for pair in pairs:
            if not self._affords(wanted + pair):
                break
            wanted += pair
            without, with_causes = map(self.find, pair)
            if without and with_causes:
                conclusion.confirmations.append((without, with_causes))
        return wanted

    def _unless_chance(self, conclusion: Conclusion) -> Conclusion:
        """Under noise the confirming pair has new seeds, and is held against itself: see `answers`."""
        if self.plan.noise:
            return conclusion
        ends = [self._outcome([]), self._outcome(self.every)]
        for pair in conclusion.confirmations:
            for trial, expected in zip(pair, ends, strict=True):
                assert trial.sighting and expected
                outcome = trial.sighting.outcome
                if decided(outcome) and not same(outcome, expected):
                    return replace(conclusion, answer=Answer(Ending.CHANCE, others=len(self.changes)))
        return conclusion


def guilty_of(answer: Answer) -> list[int]:
    """The changes that together give the second run's result."""
    return positions_of([change for cause in answer.causes if not cause.spare for change in cause.changes])


def _mix(order: Order) -> Mix:
    return Mix(frozenset(map(str, order.changes)), order.repeat)
