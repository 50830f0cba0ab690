"""What to try next, or the answer, as a function of the trials so far.

The answer comes from the search as one slot would run it (see `inquiry`). Further slots only try
ahead the mixes that it is likeliest to ask for. So neither the number of slots, nor the order in
which trials end, nor a restart changes the answer, unless the trials run out.
"""

import heapq
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from runs.core.bisection.inquiry import Inquiry, places_in
from runs.core.bisection.reduction import Place
from runs.core.bisection.trials import Trials, Untried
from runs.core.bisection.types import Likeness, Mix, Node, Outcome, Step

# A mix is tried ahead only if it is at least this likely to be needed.
WORTH_TRYING = 0.15


@dataclass(frozen=True)
class Estimate:
    trials: int
    rounds: int  # How many trials' time it takes, with those side by side counted once.


def next_step(
    tree: Sequence[Node],
    outcomes: Mapping[Mix, Outcome],
    slots: int = 1,
    *,
    running: Collection[Mix] = (),
    max_trials: int | None = None,
) -> Step:
    """At most `slots` mixes should be running. Those of them that aren't yet are to be started.

    A running trial that is no longer listed may be left to end or be cancelled. `running` only
    serves to count the trials against `max_trials`.
    """
    places = places_in(tree)
    inquiry = Inquiry(places, Trials(outcomes))
    try:
        answer = inquiry.answer()
    except Untried as untried:
        needed = untried.mixes
    else:
        blamed = tuple(change for cause in answer.causes for change in cause.changes)
        return Step((), answer, blamed)

    trials_left = math.inf
    if max_trials is not None:
        trials_left = max_trials - len({*outcomes, *running})
    # Guesses must not use up the trials that the search itself may need.
    reserve = _trials_for_one_culprit(len(inquiry.suspects()))
    mixes = []
    for mix in itertools.islice(_likeliest_mixes(places, outcomes), max(slots, 1)):
        if mix in running:
            mixes.append(mix)
        elif trials_left > (0 if mix in needed else reserve):
            mixes.append(mix)
            trials_left -= 1
    if not any(mix in mixes or mix in running for mix in needed):
        return Step((), inquiry.so_far(), inquiry.suspects())
    return Step(tuple(mixes), None, inquiry.suspects())


def estimate(tree: Sequence[Node], slots: int = 1, max_trials: int | None = None) -> Estimate:
    """What the search costs if the last change alone is the cause, and every mix runs."""
    culprits = list(places_in(tree))[-1:]
    outcomes: dict[Mix, Outcome] = {}
    rounds = 0
    while mixes := next_step(tree, outcomes, slots, max_trials=max_trials).mixes:
        rounds += 1
        for mix in mixes:
            innocent = mix.changes.isdisjoint(culprits)
            outcomes[mix] = Outcome(Likeness.AS_A if innocent else Likeness.AS_B)
    return Estimate(len(outcomes), rounds)


def _trials_for_one_culprit(suspects: int) -> int:
    return suspects.bit_length() + 3


def _likeliest_mixes(places: dict[str, Place], outcomes: Mapping[Mix, Outcome]) -> Iterator[Mix]:
    """Replay the search under guesses at the missing outcomes, the likeliest guesses first."""
    order = itertools.count()
    futures: list[tuple[float, int, dict[Mix, Outcome]]] = [(-1.0, next(order), {})]
    listed: set[Mix] = set()
    while futures:
        negative_odds, _, guesses = heapq.heappop(futures)
        inquiry = Inquiry(places, Trials({**outcomes, **guesses}))
        try:
            inquiry.answer()
        except Untried as untried:
            yield from (mix for mix in untried.mixes if mix not in listed)
            listed.update(untried.mixes)
            branches = {Likeness.AS_B: untried.odds_of_b, Likeness.AS_A: 1 - untried.odds_of_b}
            for likeness, branch_odds in branches.items():
                odds = -negative_odds * branch_odds
                if odds >= WORTH_TRYING:
                    guessed = guesses | dict.fromkeys(untried.mixes, Outcome(likeness))
                    heapq.heappush(futures, (-odds, next(order), guessed))
