"""Licence pools in placement. tests/server/test_licences.py has them with leases that come and go."""

import random
from dataclasses import replace

import pytest

from runs.core import workflow
from runs.core.placement import estimates, explain
from runs.core.placement.decide import place
from runs.core.placement.types import Holder, Pool, Quota, TakeBack
from runs.core.problems import Invalid
from tests.core.fleets import NOW, demand, host, lease
from workers.protocol.capabilities import Cluster


def needing(seats, *args, **options):
    return demand(*args, licences={"cae": seats}, **options)


def with_pools(queue, hosts, **sizes):
    pools = {}
    for name, size in sizes.items():
        holders = [
            Holder(held.id, held.claimant.run, held.spec.id, view.name, view.id, held.grant.licences[name])
            for view in hosts
            for held in view.leases
            if name in held.grant.licences
        ]
        pools[name] = Pool(name, size, tuple(holders))
    return [replace(each, pools=pools) for each in queue]


def decide(queue, *hosts, **sizes):
    return place(with_pools(queue, hosts, **sizes), hosts, NOW)


def started(queue, *hosts, **sizes):
    return [each.task for each in decide(queue, *hosts, **sizes).place]


def why(queue, *hosts, **sizes):
    """Of the last in the queue."""
    queue = with_pools(queue, hosts, **sizes)
    return explain.explain(queue[-1], hosts, queue, NOW).sentences


def test_a_pool_counts_over_tasks_and_hosts_and_what_waits_for_it_holds_no_cpu():
    first = needing(2, 1, 10, priority=900)
    queue = [first, needing(2, 2, 10, priority=900), demand(3, 10)]
    tasks = started(queue, host(1, lease(first), cpus=4), host(2, cpus=4), cae=5)
    assert sorted(tasks) == [2, *[3] * 6]


def test_a_unit_takes_all_of_its_pools_or_none():
    both = demand(1, 3, licences={"cae": 1, "mesh": 1})
    assert started([both], host(cpus=8), cae=3, mesh=1) == [1]
    assert started([both, needing(1, 2, 3, priority=1)], host(cpus=8), cae=3, mesh=0) == [2, 2, 2]


def test_a_large_request_keeps_the_seats_that_come_free():
    small = needing(1, 1, 10, preemptible=False)
    large = needing(3, 2)
    assert started([large, small], host(1, lease(small), cpus=8), cae=3) == []
    assert why([small, large], host(1, lease(small), cpus=8), cae=3) == [
        'It needs 3 seats of "cae", which has 3, with 1 held by run 1.'
    ]
    assert why([large, small], host(1, lease(small), cpus=8), cae=3) == [
        'The free seats of "cae" are kept for run 2, which is ahead in the queue.'
    ]


def test_a_large_request_of_someone_who_holds_cpus_goes_first_in_the_end():
    other_work = lease(demand(9, person="ada", cpus=4))
    small = needing(1, 1, 10)
    for waited, first in [(10, 1), (400, 2)]:
        large = needing(3, 2, person="ada", ready_at=NOW - waited)
        assert started([small, large], host(1, other_work, cpus=8), cae=3)[0] == first


def test_a_request_that_holds_a_place_on_a_host_keeps_its_seats_meanwhile():
    large = needing(2, 1, cpus=8, priority=900)
    hosts = [host(1, lease(demand(9)), cpus=8), host(2, cpus=4)]
    assert started([large, needing(1, 2, 10)], *hosts, cae=3) == [2]


@pytest.mark.parametrize(
    "stuck",
    [
        needing(4, 2, priority=900),
        needing(3, 2, priority=900, requires={"tags": ["absent"]}),
        needing(3, 2, priority=900, quotas=(Quota("p2", cpus=0),)),
    ],
)
def test_a_request_that_could_not_start_anyway_holds_up_nobody(stuck):
    small = needing(1, 1, 10)
    assert started([stuck, small], host(1, lease(small), cpus=8), cae=3) == [1, 1]


def test_seats_that_a_sweep_leaves_over_go_to_others():
    sweep = needing(3, 1, 10, priority=900)
    assert started([sweep, needing(1, 2, 5)], host(1, lease(sweep), cpus=8), cae=4) == [2]


def test_a_run_reserves_no_host_while_it_waits_for_seats():
    holder = needing(1, 1, 0)
    assert not decide([needing(1, 2, reserve=2)], host(1, lease(holder)), host(2), cae=1).reserve


def test_holders_are_preempted_by_the_usual_rules_and_no_more_than_needed():
    low = needing(1, 1, 0, priority=100, preemptible=True)
    full = host(1, lease(low, 50, "old"), lease(low, 9, "new"), lease(low, 20, "middle"), cpus=3)
    assert {each.lease for each in decide([needing(2, 2)], full, cae=3).preempt} == {"new", "middle"}
    assert not decide([needing(2, 2, priority=0)], full, cae=3).preempt
    stopping = host(1, lease(low, stopping=True), lease(low), cpus=3)
    assert not decide([needing(1, 2)], stopping, cae=2).preempt


def test_nothing_is_preempted_for_seats_unless_the_unit_could_then_start():
    low = needing(1, 1, 0, priority=100, preemptible=True)
    no_room = host(1, lease(low), lease(demand(9, preemptible=False)), cpus=2)
    assert not decide([needing(1, 2, cpus=2)], no_room, cae=1).preempt
    on_cluster = host(2, lease(low), cpus=64, cluster=Cluster(scheduler="slurm"))
    decided = decide([needing(1, 2)], host(1), on_cluster, cae=1)
    assert not decided.preempt and not decided.place


def test_a_batch_holds_seats_once_and_gives_back_its_units_when_another_run_is_due():
    short = needing(2, 1, 40, unit_seconds=0.1, measured=10, preemptible=False)
    assert [each.count for each in decide([short], host(cpus=8), cae=5).place] == [20, 20]
    [pooled] = with_pools([short], [], cae=5)
    assert estimates.estimate_seconds(pooled, 40, [host(cpus=8)]) == pytest.approx(2)
    busy = host(1, lease(short, name="batch", unstarted=19), cpus=8)
    assert decide([needing(2, 2)], busy, cae=2).take_back == [TakeBack("batch", 0)]


@pytest.mark.parametrize("seed", range(20))
def test_no_pool_is_ever_overdrawn_and_all_work_gets_done(seed):
    dice = random.Random(seed)
    sizes = {"cae": 4, "mesh": 2}
    queue = {}
    for task in range(1, 7):
        asked = {name: dice.randint(1, size) for name, size in sizes.items() if dice.random() < 0.7}
        priority = dice.choice([200, 500])
        queue[task] = demand(task, 4, licences=asked, cpus=dice.randint(1, 3), priority=priority)
    running = []
    while running or any(each.queued for each in queue.values()):
        hosts = [host(n, *(held for on, held in running if on == n), cpus=3) for n in (1, 2, 3)]
        for each in decide(queue.values(), *hosts, **sizes).place:
            running.append((each.host, lease(queue[each.task])))
            queue[each.task] = replace(queue[each.task], queued=queue[each.task].queued - 1)
        for name, size in sizes.items():
            assert sum(held.grant.licences.get(name, 0) for _, held in running) <= size
        assert running
        running.pop(dice.randrange(len(running)))


def parsed(resources):
    text = f"tasks: [{{id: a, run: solve, sweep: {{grid: {{n: [0, 3]}}}}, resources: {resources}}}]"
    return workflow.parse(text).tasks[0]


def test_seats_may_depend_on_the_point_and_none_is_no_request():
    spec = parsed('{licences: {cae: "{{ n }}", mesh: 1}}')
    assert workflow.unit_resources(spec, {"n": "3"}).licences == {"cae": 3, "mesh": 1}
    assert workflow.unit_resources(spec, {"n": "0"}).licences == {"mesh": 1}


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ("{licences: {cae: 1.5}}", "licences.cae: expected a whole number"),
        ("{licences: cae}", "licences must be a mapping"),
        ("{licences: {cae:1}}", "put a space after the colon"),
        ('{licences: {"": 1}}', "name of a pool"),
        ("{licenses: {cae: 1}}", 'did you mean "licences"'),
    ],
)
def test_a_mistyped_request_is_refused(resources, message):
    with pytest.raises(Invalid, match=message):
        parsed(resources)
