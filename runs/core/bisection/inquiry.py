"""The search as one slot would run it, a trial after another.

It is replayed from the start over the outcomes so far, and stops at the first mix that has none.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from runs.core.bisection.reduction import LIKELY, Place, Reduction
from runs.core.bisection.trials import Trials, decided, distance, same
from runs.core.bisection.types import Answer, Cause, Ending, Likeness, Mix, Node, Outcome, Rest

NO_CHANGE = Mix(frozenset())


def places_in(tree: Sequence[Node]) -> dict[str, Place]:
    """The changes that can't be split, in order."""
    places: dict[str, Place] = {}

    def visit(nodes: Sequence[Node], level: int, opening_depth: int) -> None:
        depth = opening_depth
        for node in nodes:
            if node.children:
                visit(node.children, level + 1, depth)
            else:
                places[node.id] = Place(len(places), depth)
            depth = level

    visit(tree, 0, 0)
    return places


class Inquiry:
    def __init__(self, places: dict[str, Place], trials: Trials) -> None:
        self.places = places
        self.trials = trials
        self.every_change = Mix(frozenset(places))
        # What A's and B's inputs give in a trial. All other trials are held against these.
        self.start = Outcome(Likeness.AS_A)
        self.end = Outcome(Likeness.AS_B)
        self._reduction: Reduction | None = None
        self._found: Answer | None = None

    def answer(self) -> Answer:
        """Raises Untried until the trials suffice."""
        if stop := self._check_ends():
            return stop
        self._reduction = self._reduce(list(self.places), self._as_end)
        guilty = self._reduction.minimal()
        # The answer is kept true at every stage, since the trials can run out at any.
        self._found = Answer(
            Ending.FOUND,
            causes=self._causes_in(guilty),
            others=len(self.places) - len(guilty),
            environment_share=self._environment_share(),
            proof=(NO_CHANGE, self.every_change, Mix(frozenset(guilty))),
        )
        self._check_rest(self._found)
        return self._found

    def so_far(self) -> Answer:
        """What can be vouched for after `answer` has stopped for want of a trial."""
        if self._found:
            return self._found
        if not self._reduction:
            return Answer(Ending.LIMIT, suspects=tuple(self.places))
        suspects = self._reduction.sufficient
        return Answer(
            Ending.LIMIT,
            suspects=tuple(suspects),
            others=len(self.places) - len(suspects),
            environment_share=self._environment_share(),
            proof=(NO_CHANGE, self.every_change, Mix(frozenset(suspects))),
        )

    def suspects(self) -> tuple[str, ...]:
        if self._found:
            return tuple(change for cause in self._found.causes for change in cause.changes)
        if self._reduction:
            return tuple(self._reduction.suspects)
        return tuple(self.places)

    def _check_ends(self) -> Answer | None:
        self.start = self.trials.of(NO_CHANGE.changes, odds_of_b=0)
        if stop := self._check_end(NO_CHANGE, self.start, Likeness.AS_A):
            return stop
        self.end = self.trials.of(self.every_change.changes, odds_of_b=1)
        if stop := self._check_end(self.every_change, self.end, Likeness.AS_B):
            return stop
        if same(self.start, self.end):
            return self._blameless(Ending.ENVIRONMENT)
        return None

    def _check_end(self, mix: Mix, outcome: Outcome, expected: Likeness) -> Answer | None:
        """An end that has shifted will still do, if it gives the same result twice."""
        if outcome.likeness is expected:
            return None
        if not decided(outcome):
            return self._blameless(Ending.ENDS_UNDECIDED)
        (again,) = self.trials.of_each([replace(mix, repeat=1)])
        if not decided(again):
            return self._blameless(Ending.ENDS_UNDECIDED)
        if not same(outcome, again):
            return self._blameless(Ending.CHANCE)
        return None

    def _blameless(self, ending: Ending) -> Answer:
        return Answer(
            ending,
            others=len(self.places),
            environment_share=float(ending is Ending.ENVIRONMENT),
            proof=tuple(self.trials.consulted),
        )

    def _environment_share(self) -> float | None:
        explained = distance(self.start, self.end)
        if explained is None:
            return None
        return 1 - explained

    def _causes_in(self, guilty: list[str]) -> tuple[Cause, ...]:
        """Split the guilty changes into the smallest groups that move the result alone."""
        alone = self.trials.of_each([Mix(frozenset([change])) for change in guilty], 1 - LIKELY)
        groups = []
        left = []
        for change, outcome in zip(guilty, alone, strict=True):
            if self._moved(outcome):
                groups.append([change])
            else:
                left.append(change)
        while self._moved(self.trials.of(left)):
            group = self._reduce(left, self._moved).minimal()
            groups.append(group)
            left = [change for change in left if change not in group]
        if left:
            groups = self._joined(groups, left)
        causes = [self._cause(group) for group in groups]
        return tuple(sorted(causes, key=lambda cause: -abs(cause.share or 0)))

    def _joined(self, groups: list[list[str]], left: list[str]) -> list[list[str]]:
        """Add changes that do nothing by themselves to the groups that they act with."""
        apart = []
        joined = list(left)
        for group in groups:
            together = self.trials.of(group + left)
            if decided(together) and not same(together, self.trials.of(group)):
                joined += group
            else:
                apart.append(group)
        if joined != left and self._moved(self.trials.of(joined)):
            return [*apart, joined]
        return [left + [change for group in groups for change in group]]

    def _cause(self, group: list[str], spare: bool = False) -> Cause:
        changes = sorted(group, key=lambda change: self.places[change].index)
        without = self.trials.of_each([Mix(frozenset(group) - {change}) for change in changes])
        pairs = zip(changes, without, strict=True)
        return Cause(
            changes=tuple(changes),
            share=distance(self.start, self.trials.of(group)),
            needed_to_run=tuple(change for change, outcome in pairs if not decided(outcome)),
            spare=spare,
        )

    def _check_rest(self, found: Answer) -> None:
        """Try B without the causes. If that still gives B's result, it holds another."""
        self._found = found
        rest = self.every_change.changes.difference(*(cause.changes for cause in found.causes))
        outcome = self.trials.of(rest, 1 - LIKELY)
        if self._as_end(outcome):
            # If the trials run out from here on, the rest is known not to be harmless.
            self._found = replace(found, rest=Rest.MASKED)
            in_order = [change for change in self.places if change in rest]
            spare = self._cause(self._reduce(in_order, self._as_end).minimal(), spare=True)
            others = found.others - len(spare.changes)
            self._check_rest(replace(found, causes=(*found.causes, spare), others=others))
            return

        guilty = self.every_change.changes - rest
        props = {change for cause in found.causes for change in cause.needed_to_run}
        if not decided(outcome) and props != guilty:
            # Harmless changes may need the same declaration as the cause does.
            rest |= props
            outcome = self.trials.of(rest, 1 - LIKELY)
        proof = (*found.proof, Mix(rest))
        if same(outcome, self.start):
            verdict = Rest.CANCEL if self._others_moved(guilty) else Rest.HARMLESS
            self._found = replace(found, rest=verdict, cure=Mix(rest), proof=proof)
        elif decided(outcome):
            self._found = replace(found, rest=Rest.MASKED, proof=proof)

    def _others_moved(self, guilty: frozenset[str]) -> bool:
        """Whether two trials with the same guilty changes gave different results."""
        first_with: dict[frozenset[str], Outcome] = {}
        for mix, outcome in self.trials.consulted.items():
            if not decided(outcome):
                continue
            if not same(outcome, first_with.setdefault(mix.changes & guilty, outcome)):
                return True
        return False

    def _reduce(self, changes: list[str], has_effect: Callable[[Outcome], bool]) -> Reduction:
        return Reduction(self.trials, self.places, changes, has_effect)

    def _as_end(self, outcome: Outcome) -> bool:
        return same(outcome, self.end)

    def _moved(self, outcome: Outcome) -> bool:
        return decided(outcome) and not same(outcome, self.start)
