"""A pass that reads only the front of each line decides as one that reads every task."""

import random
from dataclasses import replace

import pytest

from runs.core.placement import decide, lines, sharing
from runs.core.placement.lines import Line, Member
from runs.core.placement.types import Holder, Pool, Quota
from tests.core.fleets import GB, NOW, demand, host, lease


class Lined:
    """The queue as the scheduler keeps it."""

    def __init__(self, queue, hosts):
        held = [lease for view in hosts for lease in view.leases]
        self.by_task = {each.task: each for each in queue}
        self.read = set()
        self.apart = []
        self.lines = {}
        for each in queue:
            if each.reserve is not None or any(lease.task == each.task for lease in held):
                self.apart.append(each)
                continue
            who = each.claimant
            run = who.run if any(lease.claimant.run == who.run for lease in held) else None
            key = (who.priority, who.identity, who.person, run, lines.likeness(each))
            line = self.lines.setdefault(key, Line(self.demand_of))
            line.add(Member(each.ready_at, each.task), each.learned_memory, each.unit_seconds)
        self.hosts = hosts

    def demand_of(self, task):
        self.read.add(task)
        return self.by_task[task]

    def place(self):
        return decide.place(self.apart, self.hosts, NOW, list(self.lines.values()))


def random_situation(dice):
    quotas = {name: (Quota(name, dice.choice([2, 5])),) if dice.random() < 0.25 else () for name in "abc"}
    shapes = []
    for _ in range(dice.randint(1, 7)):
        person = dice.choice("abc")
        shape = {"person": person, "quotas": quotas[person], "priority": dice.choice([400, 500, 500, 600])}
        if dice.random() < 0.2:
            shape |= {"agent": f"{person}-bot", "quotas": (Quota(f"{person}-bot", 2), *quotas[person])}
        shape["cpus"] = dice.choice([1, 1, 1, 2, 4])
        shape["licences"] = dice.choice([{}, {}, {}, {"x": 1}, {"x": 2}, {"x": 1, "y": 1}])
        shape["max_parallel"] = dice.choice([None, None, 1, 2])
        shape["preemptible"] = dice.choice([None, None, True])
        shape["time"] = dice.choice([None, None, 20])
        memories = dice.choice([[None], [None], [GB, 5 * GB], [n * GB // 4 for n in range(1, 40)]])
        shapes.append((shape, memories, dice.choice([[None], [1], [None, 1, 500]])))
    queue = []
    for task in range(1, dice.randint(2, 70)):
        number = dice.randrange(len(shapes))
        shape, memories, durations = shapes[number]
        own = {"learned_memory": dice.choice(memories), "unit_seconds": dice.choice(durations)}
        own |= {"ready_at": NOW - dice.randint(1, 500), "run": 100 * (number + 1) + dice.randrange(6)}
        own["reserve"] = 1 if own["run"] == 205 and len(shapes) == 2 else None
        queue.append(demand(task, dice.choice([1, 1, 1, 4]), **shape, **own))
    hosts = []
    for number in range(1, dice.randint(2, 4)):
        free = cpus = dice.choice([2, 4, 6])
        held = []
        for each in dice.choices(queue, k=dice.randint(0, 6)):
            if each.resources.cpus <= free:
                free -= each.resources.cpus
                held.append(lease(each, dice.choice([0, 30, 900]), unstarted=dice.choice([0, 0, 3])))
        hosts.append(host(number, *held, cpus=cpus, memory=dice.choice([4, 16]) * GB))
    pools = {}
    for name in "xy":
        seats = [lease.grant.licences.get(name, 0) for view in hosts for lease in view.leases]
        pools[name] = Pool(name, dice.randint(1, 5), (Holder("l", 1, "t", "h", 1, sum(seats)),))
    return [replace(each, pools=pools) for each in queue], hosts


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_decisions_equal_those_of_a_full_pass(batch):
    unread = 0
    for seed in range(300 * batch, 300 * (batch + 1)):
        queue, hosts = random_situation(random.Random(seed))
        lined = Lined(queue, hosts)
        assert lined.place() == decide.place(queue, hosts, NOW), seed
        unread += len(queue) - len(lined.apart) - len(lined.read)
    assert unread > 1000


@pytest.mark.parametrize(
    "keys",
    [
        lambda task: {},
        lambda task: {"learned_memory": task * 1000, "unit_seconds": task},
        lambda task: {"quotas": (Quota("ada", 1),)},
        lambda task: {"licences": {"x": 1}, "pools": {"x": Pool("x", 1)}},
        lambda task: {"requires": {"tags": ["nowhere"]}},
    ],
    ids=["alike", "each with a history", "over a quota", "out of seats", "with no host"],
)
def test_a_pass_reads_no_more_of_a_longer_queue(keys):
    def tasks_read(length):
        queue = [demand(task, person="ada", **keys(task)) for task in range(1, length)]
        lined = Lined(queue, [host(1, lease(demand(9999)), cpus=3, memory=GB)])
        lined.place()
        return len(lined.read)

    assert tasks_read(400) == tasks_read(40) < 25


def short_tasks(count, first=1, streak=100, person="ada", **keys):
    tasks = [demand(task, person=person, **keys) for task in range(first, first + count)]
    return [replace(each, claimant=replace(each.claimant, short_streak=streak)) for each in tasks]


def followers(queue, cpus=2, shares_slots=True):
    fleet = [host(1, cpus=cpus, memory=8 * GB, shares_slots=shares_slots)]
    return {place.task: place.followers for place in Lined(queue, fleet).place().place}


def test_short_tasks_are_dealt_out_to_the_slots_in_order():
    assert followers(short_tasks(7)) == {1: (3, 5, 7), 2: (4, 6)}
    assert followers(short_tasks(7, streak=1)) == {1: (3,), 2: (4,)}
    assert len(followers(short_tasks(400, streak=400))[1]) == sharing.MOST_FOLLOWERS


@pytest.mark.parametrize(
    "keys",
    [
        {"streak": 0},
        {"unit_seconds": 5},
        {"restartable": False},
        {"bind": True},
        {"licences": {"x": 1}, "pools": {"x": Pool("x", 9)}},
    ],
)
def test_some_tasks_never_share_a_slot(keys):
    assert followers(short_tasks(7, **keys)) == {1: (), 2: ()}


def test_an_old_worker_is_given_one_lease_a_slot():
    assert followers(short_tasks(7), shares_slots=False) == {1: (), 2: ()}


def test_only_tasks_known_to_be_short_share_a_slot_that_another_person_waits_for():
    rival = short_tasks(3, first=11, streak=0, person="bob")
    assert followers(short_tasks(3) + rival) == {1: (), 11: ()}
    assert followers(short_tasks(3, unit_seconds=0.01) + rival) == {1: (2,), 11: ()}


def test_a_shared_slot_books_the_most_memory_that_its_tasks_have_needed():
    queue = [
        replace(each, learned_memory=gb * GB) for each, gb in zip(short_tasks(4), [1, 3, 9, 1], strict=True)
    ]
    [place] = Lined(queue, [host(1, cpus=1, memory=8 * GB, shares_slots=True)]).place().place
    assert (place.followers, place.grant.memory) == ((2,), 3 * GB)
