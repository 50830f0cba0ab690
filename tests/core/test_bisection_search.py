"""The search for a cause, against simulated programs with hidden causes."""

import itertools
import random

import pytest

from runs.core.bisection.answers import Reporter
from runs.core.bisection.changes import Change
from runs.core.bisection.course import Conclusion
from runs.core.bisection.plan import Plan, Probe
from runs.core.bisection.search import estimate, next_step
from runs.core.bisection.types import Ending, Likeness, Mix, Node, Outcome, Rest


def files_of(*hunk_counts):
    numbers = itertools.count()
    return [
        Node(f"file {index}", tuple(Node(str(next(numbers))) for _ in range(count)))
        for index, count in enumerate(hunk_counts)
    ]


def outcome_at(position):
    if position is None:
        return Outcome(Likeness.UNDECIDED)
    likeness = {0: Likeness.AS_A, 1: Likeness.AS_B}.get(position, Likeness.BETWEEN)
    return Outcome(likeness, position)


def program(terms, needs=()):
    """Each term counts if all its changes are in. (x, y) in `needs`: x builds only with y."""

    def run(mix):
        changes = {int(change) for change in mix.changes}
        if any(user in changes and needed not in changes for user, needed in needs):
            return None
        moved = sum(weight for group, weight in terms.items() if changes.issuperset(group))
        return moved / sum(terms.values())

    return run


class Search:
    """Runs a search to its end: in rounds, or with trials that end in a shuffled order."""

    def __init__(self, tree, run, slots=1, shuffle=None, max_trials=None):
        self.outcomes = {}
        self.rounds = 0
        self.suspects = []
        running = []
        while True:
            step = next_step(tree, self.outcomes, slots, running=running, max_trials=max_trials)
            self.suspects.append(len(step.suspects))
            if step.answer:
                break
            assert len(step.mixes) <= slots
            assert self.outcomes.keys().isdisjoint(step.mixes)
            wanted = [mix for mix in step.mixes if mix not in running]
            running += wanted[: slots - len(running)]
            ended = [shuffle.choice(running)] if shuffle else list(running)
            for mix in ended:
                running.remove(mix)
                self.outcomes[mix] = outcome_at(run(mix))
            self.rounds += 1
        self.trials = len(self.outcomes) + len(running)
        self.answer = step.answer
        self.causes = {
            tuple(int(change) for change in cause.changes): cause.share for cause in step.answer.causes
        }

    def says(self):
        probe = Probe(kind="result", key="drag", task="solve", movement="drag fell by 12%")
        changes = [
            Change("code", "lines", "fvSchemes", f"fvSchemes:{number}", added=["a line"])
            for number in range(self.suspects[0])
        ]
        reporter = Reporter(Plan(probes=[probe]), changes, 1, 2, lambda _: "", None, None)
        return reporter.report(Conclusion(self.answer, level=0), []).message


@pytest.mark.parametrize("hunk_counts", [[64], [1] * 64, [3, 40, 1, 7, 13]])
def test_one_culprit_among_64_takes_ten_trials_and_half_the_time_on_four_slots(hunk_counts):
    tree = files_of(*hunk_counts)
    for culprit in range(64):
        alone = Search(tree, program({(culprit,): 1}))
        four = Search(tree, program({(culprit,): 1}), slots=4)
        assert alone.causes == {(culprit,): 1}
        assert alone.trials <= 10
        assert alone.suspects == sorted(alone.suspects, reverse=True)
        assert four.rounds * 2 <= alone.rounds
        assert four.answer == alone.answer


def test_the_estimate_is_what_a_search_for_one_culprit_costs():
    tree = files_of(64)
    for slots in (1, 4):
        search = Search(tree, program({(63,): 1}), slots)
        assert estimate(tree, slots).trials == search.trials
        assert estimate(tree, slots).rounds == search.rounds


def test_one_line_is_named_and_the_others_are_cleared():
    search = Search(files_of(42), program({(23,): 1}))
    assert search.says() == (
        "drag fell by 12% because of one line, fvSchemes:23. The other 41 changes don't move it."
    )
    assert search.outcomes[search.answer.cure].likeness is Likeness.AS_A


def test_changes_that_matter_only_together_are_one_cause_and_independent_ones_have_shares():
    search = Search(files_of(10, 10), program({(2, 15): 3, (7,): 1}))
    assert search.causes == {(2, 15): 0.75, (7,): 0.25}
    assert search.says() == (
        "drag fell by 12% because of fvSchemes:2 and fvSchemes:15 together (75% of the difference) and "
        "one line, fvSchemes:7 (25% of the difference). The other 17 changes don't move it."
    )


def test_a_change_that_acts_only_through_another_joins_that_ones_cause():
    search = Search(files_of(20), program({(2,): 1, (2, 9): 1, (15,): 2}))
    assert search.causes == {(2, 9): 0.5, (15,): 0.5}


def test_shares_that_interact_are_said_not_to_add_up():
    search = Search(files_of(8), program({(1,): 1, (5,): 1, (1, 5): 2}))
    assert search.causes == {(1,): 0.25, (5,): 0.25}
    assert "they don't add up" in search.says()


def test_a_cause_that_pulls_the_other_way_has_a_negative_share():
    search = Search(files_of(8), program({(1,): 3, (5,): -1}))
    assert search.causes == {(1,): 1.5, (5,): -0.5}
    assert "fvSchemes:5 (−50% of the difference)" in search.says()


def test_changes_that_were_seen_to_cancel_are_not_called_harmless():
    search = Search(files_of(16), program({(1,): 2, (12,): -2, (14,): 1}))
    assert search.causes == {(14,): 1}
    assert search.answer.rest is Rest.CANCEL


def test_each_of_two_changes_that_suffice_alone_is_named():
    search = Search(files_of(16), lambda mix: int(not mix.changes.isdisjoint({"3", "11"})))
    assert search.says() == (
        "drag fell by 12% because of one line, fvSchemes:3. So would one line, "
        "fvSchemes:11 by itself. The other 14 changes don't move it."
    )


def test_changes_whose_effect_the_cause_hides_are_not_called_harmless():
    search = Search(files_of(8), lambda mix: max("3" in mix.changes, 0.4 * ("6" in mix.changes)))
    assert search.causes == {(3,): 1}
    assert search.answer.rest is Rest.MASKED
    assert search.answer.cure is None


@pytest.mark.parametrize("declaration", [2, 13])
def test_an_edit_that_builds_only_with_another_is_reported_with_it(declaration):
    needs = [(8, declaration), (5, declaration)]
    search = Search(files_of(16), program({(8,): 1}, needs))
    (cause,) = search.answer.causes
    assert set(cause.changes) == {"8", str(declaration)}
    assert cause.needed_to_run == (str(declaration),)
    assert search.answer.rest is Rest.HARMLESS


@pytest.mark.parametrize("culprit", range(1, 15))
def test_a_harmless_rename_that_breaks_most_mixes_is_not_blamed(culprit):
    search = Search(files_of(16), program({(culprit,): 1}, needs=[(0, 15), (15, 0)]))
    assert search.causes == {(culprit,): 1}


def test_an_unseeded_simulation_blames_no_change():
    chance = random.Random(1)
    search = Search(files_of(16), lambda mix: chance.random())
    assert search.answer.ending is Ending.CHANCE
    assert search.trials == 2
    assert "no change is blamed" in search.says()


def test_chance_that_b_brought_in_is_told_from_the_environment():
    chance = random.Random(1)
    search = Search(files_of(16), lambda mix: chance.random() * ("4" in mix.changes))
    assert search.answer.ending is Ending.CHANCE


@pytest.mark.parametrize("position", [0, 0.5, 1])
def test_ends_that_agree_blame_the_environment(position):
    search = Search(files_of(4), lambda mix: position)
    assert search.answer.ending is Ending.ENVIRONMENT
    assert search.causes == {}


def test_the_environment_can_have_a_share_beside_a_change():
    search = Search(files_of(8), lambda mix: 0.75 * ("5" in mix.changes))
    assert search.causes == {(5,): 0.75}
    assert search.answer.environment_share == 0.25


def test_ends_that_give_no_result_stop_the_search():
    search = Search(files_of(8), lambda mix: None if mix.changes else 0)
    assert search.answer.ending is Ending.ENDS_UNDECIDED
    assert search.trials == 2


def test_at_the_limit_it_says_how_far_it_narrowed():
    search = Search(files_of(64), program({(2,): 1}), max_trials=5)
    assert search.trials == 5
    assert search.causes == {}
    assert "among 8 of the 64 changes" in search.says()


def test_trials_ahead_leave_enough_for_the_search_itself():
    for culprit in range(64):
        search = Search(files_of(64), program({(culprit,): 1}), slots=8, max_trials=12)
        assert search.causes == {(culprit,): 1}
        assert search.answer.rest is Rest.HARMLESS


def hidden_program(chance):
    hunk_counts = [chance.randint(1, 8) for _ in range(chance.randint(2, 6))]
    changes = range(sum(hunk_counts))
    terms = {}
    while not sum(terms.values()):
        for _ in range(chance.randint(1, 3)):
            group = tuple(chance.sample(changes, chance.randint(1, 2)))
            terms[group] = chance.choice([-2, -1, 1, 2, 5])
    needs = [tuple(chance.sample(changes, 2)) for _ in range(chance.randint(0, 4))]
    return files_of(*hunk_counts), program(terms, needs)


def test_the_answer_suffices_and_no_change_of_it_can_be_dropped():
    for seed in range(150):
        tree, run = hidden_program(random.Random(seed))
        search = Search(tree, run)
        answer = search.answer
        causes = [cause for cause in answer.causes if not cause.spare]
        guilty = frozenset(change for cause in causes for change in cause.changes)

        assert run(Mix(guilty)) == 1, seed
        assert all(run(Mix(guilty - {change})) != 1 for change in guilty), seed
        assert all(run(cause.mix) == cause.share != 0 for cause in answer.causes), seed
        assert answer.cure is None or run(answer.cure) == 0, seed
        assert search.outcomes.keys() >= set(answer.proof), seed


def test_neither_the_slots_nor_the_order_in_which_trials_end_change_the_answer():
    for seed in range(25):
        chance = random.Random(seed)
        tree, run = hidden_program(chance)
        shuffled = Search(tree, run, chance.randint(2, 5), shuffle=chance)
        assert shuffled.answer == Search(tree, run).answer, seed


def test_at_any_limit_it_vouches_only_for_changes_that_suffice():
    for seed in range(120):
        chance = random.Random(seed)
        tree, run = hidden_program(chance)
        limit = chance.randint(1, 20)
        search = Search(tree, run, chance.randint(1, 4), shuffle=chance, max_trials=limit)
        answer = search.answer
        blamed = [change for cause in answer.causes if not cause.spare for change in cause.changes]

        assert search.trials <= limit, seed
        assert run(Mix(frozenset(blamed or answer.suspects))) == 1, seed
        assert search.says(), seed
