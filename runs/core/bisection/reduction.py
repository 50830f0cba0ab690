"""Cutting a set of changes that has an effect down to one from which nothing can be dropped.

A binary search finds the shortest run of the changes, from the first, that still has the
effect. Its last change is needed, and those after it are not. That is repeated with the needed
changes always in, until they suffice. Keeping the changes in order, and cutting between files
where that is free, keeps an edit with those that it needs to build.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from runs.core.bisection.trials import Trials, decided
from runs.core.bisection.types import Mix, Outcome

LIKELY = 0.9


@dataclass(frozen=True)
class Place:
    """Where a change stands in the tree."""

    index: int
    depth: int  # Of the largest group that starts with it: a cut before it splits no deeper one.


class Reduction:
    """`changes` must have the effect, and no change at all must not."""

    def __init__(
        self,
        trials: Trials,
        places: Mapping[str, Place],
        changes: Sequence[str],
        has_effect: Callable[[Outcome], bool],
    ) -> None:
        self.trials = trials
        self.places = places
        self.has_effect = has_effect
        self.needed: list[str] = []
        # Those of `needed` that were seen to change the result, not just to let it run.
        self.movers: list[str] = []
        # With `needed`, candidates[:high] have the effect and candidates[:low] don't.
        self.candidates = list(changes)
        self.low = 0
        self.high = len(changes)

    @property
    def suspects(self) -> list[str]:
        return self._in_order(self.needed + self.candidates[self.low : self.high])

    @property
    def sufficient(self) -> list[str]:
        """The fewest changes that a trial has so far shown to have the effect."""
        return self._in_order(self.needed + self.candidates[: self.high])

    def minimal(self) -> list[str]:
        while self.high:
            self._find_next()
        while smaller := self._smaller():
            self.needed = smaller
        return self._in_order(self.needed)

    def _find_next(self) -> None:
        # While the needed changes don't run, what lets them run is just what is sought.
        go_round = decided(self.trials.of(self.needed))
        while self.high - self.low > 1:
            if self.high - self.low == 2 and self._one_of_two_completes():
                return
            cut = self._middle()
            if go_round and not decided(self._outcome_at(cut)):
                detour = self._detour(cut)
                go_round = detour is not None
                cut = detour or cut
            if self.has_effect(self._outcome_at(cut)):
                self.high = cut
            else:
                self.low = cut

        found = self.candidates[self.low]
        if decided(self._outcome_at(self.low)):
            self.movers.append(found)
        self.needed.append(found)
        self.high = self.low
        self.low = 0
        for changes in (self.movers, self.needed):
            if self.has_effect(self.trials.of(changes, LIKELY)):
                self._settle_on(changes)
                return

    def _one_of_two_completes(self) -> bool:
        """Try the last two suspects without the rest, which spares a lone culprit one round."""
        if self.needed:
            return False
        first, second = self.candidates[self.low : self.high]
        for change, odds in ((first, 0.5), (second, LIKELY)):
            if self.has_effect(self.trials.of([change], odds)):
                self._settle_on([change])
                return True
        return False

    def _settle_on(self, changes: list[str]) -> None:
        self.needed = list(changes)
        self.low = 0
        self.high = 0

    def _outcome_at(self, cut: int) -> Outcome:
        odds = (cut - self.low) / (self.high - self.low)
        return self.trials.of(self.needed + self.candidates[:cut], odds)

    def _middle(self) -> int:
        """The best of the cuts that need no more halvings after them than the very middle."""
        longest_side = 1 << ((self.high - self.low - 1).bit_length() - 1)
        cuts = range(self.high - longest_side, self.low + longest_side + 1)
        return self._best(cuts)

    def _detour(self, failed: int) -> int | None:
        """A cut on either side of one whose mix decided nothing."""
        for cuts in (range(self.low + 1, failed), range(failed + 1, self.high)):
            if cuts and decided(self._outcome_at(self._best(cuts))):
                return self._best(cuts)
        return None

    def _best(self, cuts: range) -> int:
        """The cut that splits the fewest groups, and of those the most central."""
        middle = (cuts[0] + cuts[-1]) / 2
        return min(cuts, key=lambda cut: (self.places[self.candidates[cut]].depth, abs(cut - middle)))

    def _smaller(self) -> list[str] | None:
        for dropped in self._droppable():
            kept = [change for change in self.needed if change not in dropped]
            if self.has_effect(self.trials.of(kept, 1 - LIKELY)):
                return kept
        return None

    def _droppable(self) -> Iterator[Sequence[str]]:
        """Each change, and then those that may be here only because they need each other."""
        whole = frozenset(self.needed)
        mixes = [Mix(whole - {change}) for change in self.needed]
        outcomes = self.trials.of_each(mixes, 1 - LIKELY)
        props = []
        for change, outcome in zip(self.needed, outcomes, strict=True):
            yield [change]
            if not decided(outcome):
                props.append(change)
        yield props or self.needed
        for size in (2, 3):
            yield from combinations(props, size)

    def _in_order(self, changes: list[str]) -> list[str]:
        return sorted(changes, key=lambda change: self.places[change].index)
