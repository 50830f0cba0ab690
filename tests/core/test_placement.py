import pytest

from runs.core.placement import estimates, explain
from runs.core.placement.decide import in_order, place
from runs.core.placement.types import Preempt, Quota, Reserve, TakeBack
from tests.core.fleets import GB, NOW, demand, gpu, host, lease
from workers.protocol.capabilities import Cluster


def placed(queue, *hosts):
    return [(each.task, each.host) for each in place(queue, hosts, NOW).place]


def cluster(number, overflow=False, **options):
    return host(number, cpus=64, cluster=Cluster(scheduler="slurm", overflow=overflow), **options)


@pytest.mark.parametrize(
    ("asks", "has", "text", "lasting"),
    [
        ({"cpus": 16}, {"cpus": 8}, "has 8 CPUs, not 16", True),
        ({"memory": 9 * GB}, {"memory": 8 * GB}, "has 8 GB of memory, not 9 GB", True),
        ({"gpus": 1, "vram": 9 * GB}, {"gpus": [gpu("0", 8)]}, "has 8 GB of VRAM, not 9 GB", True),
        ({"gpus": 1, "vram": 4 * GB}, {"gpus": [gpu("0", 8, 3)]}, "has 3 GB of VRAM free, not 4 GB", False),
        ({"requires": {"tags": ["R"]}}, {}, 'lacks the tag "R"', True),
        (
            {"data": {"d": "/data2"}},
            {"mounts": ["/data"]},
            "offers data only under /data, so not /data2",
            True,
        ),
        ({"data": {"d": "/d"}}, {"paths": {"/d": False}}, "lacks /d", False),
        ({"type": "ising"}, {}, 'lacks the task type "ising"', True),
        (
            {"results": {"e": {"column": "e"}}},
            {},
            "has a worker that is too old to take `results`; upgrade it",
            True,
        ),
        ({}, {"online": False}, "is offline", False),
        ({}, {"draining": True}, "is draining", False),
        ({}, {"reserved_by": 9}, "is reserved for run 9", False),
    ],
)
def test_a_unit_is_not_placed_where_a_reason_stands(asks, has, text, lasting):
    task, machine = demand(**asks), host(**has)
    assert [(r.text, r.lasting) for r in explain.reasons(task, machine)] == [(text, lasting)]
    assert placed([task], machine) == []
    assert bool(explain.impossible(task, [machine])) == lasting


def test_an_impossible_request_names_the_nearest_miss():
    assert "h2, which has 12 CPUs" in explain.impossible(demand(cpus=16), [host(1), host(2, cpus=12)])
    assert explain.impossible(demand(cpus=16), []) is None


def test_gpus_go_by_id_whole_or_shared_and_never_to_cpu_work():
    queue = [demand(1, gpus=1), demand(2, 3, gpus=1, vram=10 * GB), demand(3)]
    decided = place(queue, [host(cpus=8, gpus=[gpu("2", 24), gpu("3", 24)])], NOW)
    assert [(p.task, p.grant.gpus) for p in decided.place] == [(1, ["2"]), (2, ["3"]), (3, []), (2, ["3"])]


def test_a_cluster_is_used_only_when_asked_for():
    hosts = host(1, tags=["R"]), cluster(2, tags=["R", "ib"], max_units=2)
    assert placed([demand(1, 9, requires={"tags": ["R"]})], *hosts) == [(1, 1)]
    assert placed([demand(1, 9, unit_seconds=0.1, requires={"tags": ["ib"]})], *hosts) == [(1, 2)] * 2
    assert placed([demand(1, 2)], host(1), cluster(2, overflow=True)) == [(1, 1), (1, 2)]


def test_learned_memory_prefers_a_host_with_room_but_never_blocks():
    task, small = demand(learned_memory=20 * GB), host(1, memory=8 * GB)
    assert placed([task], small, host(2, memory=32 * GB)) == [(1, 2)]
    grant = place([task], [small], NOW).place[0].grant
    assert (grant.memory, grant.enforce_memory) == (8 * GB, False)


def test_a_hundred_agents_count_as_their_one_person():
    queue = [demand(i, person="a", agent=f"bot{i}") for i in range(100)]
    queue += [demand(i, person="b") for i in range(100, 110)]
    assert sum(task >= 100 for task, _ in placed(queue, host(cpus=8))) == 4


def test_the_queue_goes_by_priority_then_by_who_was_served_longest_ago():
    queue = [demand(1, person_served=NOW - 1), demand(2, person_served=NOW - 9), demand(3, priority=900)]
    assert [each.task for each in in_order(queue, [host()])] == [3, 2, 1]


def test_a_quota_covers_a_persons_agents_and_is_explained():
    task = demand(1, 9, person="a", agent="bot", quotas=(Quota("a", cpus=2),))
    assert len(placed([task], host(cpus=8))) == 2
    full = [host(1, lease(task), lease(task), cpus=8)]
    assert "a may use 2 CPUs at once" in explain.explain(task, full).sentences[0]


def test_a_sweep_spreads_unless_it_is_for_a_single_host():
    hosts = host(1, cpus=2), host(2, cpus=3)
    assert sorted(placed([demand(1, 2)], *hosts)) == [(1, 1), (1, 2)]
    assert placed([demand(1, 9, bind=True)], *hosts) == [(1, 2)] * 3


def test_a_newcomer_stops_the_youngest_extra_unit_and_only_once():
    sweep = demand(1, 50)
    older = lease(sweep, 90), lease(sweep, 60)
    decided = place([sweep, demand(2)], [host(1, *older, lease(sweep, 5, "young"), cpus=3)], NOW)
    assert decided.preempt == [Preempt("young", 2)]
    assert not place([sweep, demand(2)], [host(1, *older, lease(sweep, stopping=True), cpus=3)], NOW).preempt


@pytest.mark.parametrize(
    ("spec", "state", "stopped"),
    [
        ({}, {"age": 700}, False),
        ({}, {"age": 700, "checkpointed_at": NOW - 50}, True),
        ({"preemptible": True}, {"age": 700}, True),
        ({"preemptible": False}, {}, False),
        ({"restartable": False}, {}, False),
        ({}, {"age": 30, "unit_seconds": 31}, False),
    ],
)
def test_long_protected_or_nearly_finished_work_is_not_stopped(spec, state, stopped):
    sweep = demand(1, 5, **spec)
    machine = host(1, lease(sweep, 900), lease(sweep, **state), cpus=2)
    assert bool(place([sweep, demand(2, priority=1000)], [machine], NOW).preempt) == stopped


def test_a_large_request_holds_its_place_while_short_work_fills_the_gap():
    machine = host(1, lease(demand(9, unit_seconds=130)), cpus=4)
    queue = [demand(1, cpus=4, ready_at=NOW - 9), demand(2, time=50), demand(3, time=500), demand(4)]
    assert placed(queue, machine) == [(2, 1)]
    assert "larger request of run 1" in explain.explain(queue[3], [machine], queue, NOW).sentences[0]


@pytest.mark.parametrize("owner", ["stream", "other", "busy"])
def test_a_whole_host_task_starts_under_an_endless_stream_of_small_ones(owner):
    big = demand(0, cpus=4, person=owner, ready_at=NOW)
    elsewhere = host(2, lease(demand(-1, person="busy")))
    running = [lease(demand(-2 - i, person="stream"), age=i) for i in range(4)]
    small = []
    for tick in range(1, 400):
        now = NOW + tick
        running = [each for each in running if now - each.leased_at < 4]
        small = [*small[-5:], demand(tick, person="stream", ready_at=now)]
        for each in place([big, *small], [host(1, *running, cpus=4), elsewhere], now).place:
            if each.task == 0:
                assert tick < (310 if owner == "busy" else 6)
                return
            task = next(task for task in small if task.task == each.task)
            small.remove(task)
            running.append(lease(task, age=-tick))
    pytest.fail("it starved")


def test_a_reservation_waits_for_the_host_to_empty_and_keeps_others_off():
    ours, theirs = demand(1, reserve=1, ready_at=NOW - 9), demand(2)
    decided = place([ours, theirs], [host(1, lease(demand(3)), cpus=4)], NOW)
    assert (decided.reserve, decided.place) == ([Reserve(1, 1)], [])
    assert placed([ours, theirs], host(1, cpus=4, reserved_by=1), host(2)) == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("queued", "seconds", "counts"),
    [(99, None, [1, 1]), (999, 0.5, [10, 10]), (9, 0.01, [5, 4]), (10**6, 1e-4, [1000, 1000])],
)
def test_batches_follow_the_duration_and_what_is_left(queued, seconds, counts):
    decided = place([demand(1, queued, unit_seconds=seconds)], [host(cpus=2)], NOW)
    assert [each.count for each in decided.place] == counts


@pytest.mark.parametrize(("age", "unstarted", "keep"), [(0.01, 20, [10]), (1, 20, [0]), (0.01, 1, [])])
def test_an_idle_slot_takes_units_back_unless_that_costs_more_than_it_saves(age, unstarted, keep):
    task = demand(1, 0, unit_seconds=0.02)
    decided = place([task], [host(1, lease(task, age, unstarted=unstarted), cpus=2)], NOW)
    assert [each.keep for each in decided.take_back] == keep


def test_a_newcomer_gets_a_batchs_slot_without_anything_being_stopped():
    sweep = demand(1, 500, unit_seconds=0.1)
    decided = place([sweep, demand(2)], [host(1, lease(sweep, 0.05, "batch", unstarted=49))], NOW)
    assert (decided.take_back, decided.preempt) == ([TakeBack("batch", 0)], [])


def test_an_explanation_stays_short_for_a_large_fleet():
    explained = explain.explain(demand(cpus=999), [host(i, cpus=i) for i in range(1, 201)])
    assert (len(explained.hosts), len(explained.sentences)) == (200, 9)


def test_memory_and_time_are_learned_from_earlier_units():
    assert estimates.learned_memory([99 * GB] + [GB] * 20) == 1_100_000_000
    assert estimates.learned_memory([None]) is None
    assert estimates.eta(3, [2, 8], 10) == 22
    assert estimates.estimate_seconds(demand(unit_seconds=10), 9, [host(1, cpus=2), host(2, cpus=2)]) == 30


def test_max_parallel_counts_over_all_hosts_and_lets_other_work_pass():
    limited = demand(1, 10, max_parallel=3, priority=900)
    tasks = [
        task for task, _ in placed([limited, demand(2, 10)], host(1, lease(limited), cpus=4), host(2, cpus=4))
    ]
    assert (tasks.count(1), tasks.count(2)) == (2, 5)


def test_a_unit_that_is_stopping_or_on_a_silent_host_counts_towards_max_parallel():
    limited = demand(1, 10, max_parallel=2)
    hosts = [host(1, lease(limited, stopping=True), cpus=8), host(2, lease(limited), cpus=8, online=False)]
    assert placed([limited], *hosts) == []
    assert explain.explain(limited, hosts).sentences == [
        'Its "max_parallel" allows 2 units at once, so the next waits for one to end.'
    ]


@pytest.mark.parametrize(("most", "preempted"), [(1, 0), (2, 1), (None, 3)])
def test_a_task_preempts_only_for_units_that_max_parallel_allows(most, preempted):
    limited = demand(1, 10, max_parallel=most, priority=900)
    low = demand(2, 0, priority=100, preemptible=True)
    full = host(1, lease(limited), lease(low), lease(low), lease(low), cpus=4)
    assert len(place([limited, low], [full], NOW).preempt) == preempted


def test_batches_and_estimates_allow_for_max_parallel():
    limited = demand(1, 40, max_parallel=2, unit_seconds=0.1, measured=10)
    assert [each.count for each in place([limited], [host(cpus=8)], NOW).place] == [20, 20]
    assert estimates.estimate_seconds(limited, 40, [host(cpus=8)]) == pytest.approx(2)
