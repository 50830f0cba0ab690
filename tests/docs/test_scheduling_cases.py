"""The worked cases of docs/scheduling.md and docs/priorities.md. If one fails, mend that page too."""

import pytest

from runs.core.placement.decide import place
from runs.core.placement.estimates import learned_memory
from runs.core.placement.priorities import Standing, effective
from tests.core.fleets import GB, NOW, demand, host, lease

ADA, BEN, CY = 1, 2, 3
MINUTE = 60


def started(decisions):
    return [each.task for each in decisions.place]


def stopped(decisions):
    return sorted(each.lease for each in decisions.preempt)


def units(of, count):
    """The first is the oldest."""
    return [lease(of, age=MINUTE - number, name=f"{of.task}.{number}") for number in range(count)]


def test_a_sweep_fills_an_idle_host():
    assert started(place([demand(ADA, 100)], [host(cpus=8)], NOW)) == [ADA] * 8


@pytest.mark.parametrize(
    ("queued", "priority", "preempted"), [(1, 500, 1), (100, 500, 1), (100, 1000, 7), (1, 200, 0)]
)
def test_a_newcomer_preempts_as_many_of_a_sweeps_units_as_it_outranks(queued, priority, preempted):
    sweep = demand(ADA, 92)
    newcomer = demand(BEN, queued, priority=priority)
    victims = stopped(place([sweep, newcomer], [host(1, *units(sweep, 8), cpus=8)], NOW))
    assert len(victims) == preempted
    assert f"{ADA}.0" not in victims


def test_a_free_slot_goes_to_a_persons_sweep_before_an_agent():
    sweep = demand(ADA, 1)
    agent = demand(BEN, priority=200)
    assert started(place([sweep, agent], [host(1, *units(sweep, 7), cpus=8)], NOW)) == [ADA]


@pytest.mark.parametrize(("adas", "bens", "winner"), [(6, 1, BEN), (4, 3, BEN), (3, 4, ADA)])
def test_a_free_slot_goes_to_whoever_holds_less(adas, bens, winner):
    ada = demand(ADA, 50)
    ben = demand(BEN, 50)
    full = host(1, *units(ada, adas), *units(ben, bens), cpus=8)
    assert started(place([ada, ben], [full], NOW)) == [winner]


@pytest.mark.parametrize(("cpus", "victims"), [(1, ["C"]), (2, ["C", "D"]), (3, [])])
def test_the_units_that_lose_least_are_stopped_if_that_makes_enough_room(cpus, victims):
    sweep = demand(ADA, 50)
    running = [
        lease(sweep, 30 * MINUTE, "A"),
        lease(sweep, 20 * MINUTE, "B"),
        lease(sweep, 15 * MINUTE, "C", checkpointed_at=NOW - MINUTE),
        lease(sweep, 4 * MINUTE, "D"),
    ]
    assert stopped(place([sweep, demand(BEN, cpus=cpus)], [host(1, *running, cpus=4)], NOW)) == victims


@pytest.mark.parametrize(
    ("task", "starts"),
    [
        ({"time": 10 * MINUTE}, True),
        ({"unit_seconds": 10 * MINUTE}, True),
        ({"time": 30 * MINUTE}, False),
        ({}, False),
        ({"preemptible": True, "priority": 400}, True),
    ],
)
def test_held_room_is_lent_only_to_work_that_wont_delay_the_holder(task, starts):
    running = lease(demand(ADA, cpus=6, time=60 * MINUTE), 40 * MINUTE)
    queue = [demand(BEN, cpus=8, ready_at=NOW - 10), demand(CY, cpus=2, **task)]
    assert (CY in started(place(queue, [host(1, running, cpus=8)], NOW))) == starts


@pytest.mark.parametrize(("queued", "batch"), [(10_000, 50), (80, 10)])
def test_short_units_go_out_in_batches(queued, batch):
    decisions = place([demand(ADA, queued, unit_seconds=0.1)], [host(cpus=8)], NOW)
    assert [each.count for each in decisions.place] == [batch] * 8


def test_learned_memory_bounds_how_many_units_share_a_host():
    learned = learned_memory([2 * GB] * 20)
    assert learned == 2_200_000_000
    sweep = demand(ADA, 100, learned_memory=learned)
    assert started(place([sweep], [host(cpus=64, memory=8 * GB)], NOW)) == [ADA] * 3


@pytest.mark.parametrize(
    ("standing", "run", "priority"),
    [
        (Standing(role=500), {}, 500),
        (Standing(role=500, project=800), {}, 800),
        (Standing(role=200, project=800), {}, 800),
        (Standing(role=500, project=800), {"requested": 100}, 100),
        (Standing(role=500, identity=300, project=800), {}, 300),
        (Standing(role=200, person=300, project=800), {}, 300),
        (Standing(role=200, person=300), {}, 200),
        (Standing(role=500, identity=300), {"requested": 100, "moved": 2000}, 2000),
    ],
)
def test_the_first_priority_that_applies_decides(standing, run, priority):
    assert effective(standing, **run) == priority
