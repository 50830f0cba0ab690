"""Placement and the retry rule, driven by any order of events."""

import itertools
from collections import Counter
from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from runs.core import states
from runs.core.placement import explain
from runs.core.placement.decide import place
from runs.core.placement.types import Held
from tests.core.fleets import GB, NOW, demand, gpu, host

SIZES = [{}, {}, {"cpus": 2}, {"cpus": 4}, {"memory": 5 * GB}, {"gpus": 1}, {"gpus": 1, "vram": 10 * GB}]
anything = st.integers(0, 50)
leased = precondition(lambda fleet: fleet.leases)


class Fleet(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.ids = NOW, itertools.count(1)
        self.hosts = {
            1: host(1, cpus=4, memory=8 * GB),
            2: host(2, cpus=4, memory=16 * GB, gpus=[gpu("0", 24)], max_units=3),
        }
        self.tasks, self.units, self.leases, self.results = {}, {}, {}, Counter()

    @rule(
        size=st.sampled_from(SIZES),
        count=st.sampled_from([1, 1, 3, 8]),
        priority=st.sampled_from([200, 500, 500, 1000]),
        person=st.sampled_from("abc"),
        seconds=st.sampled_from([None, 1, 100]),
        policy=st.sampled_from([{}, {}, {"preemptible": True}, {"restartable": False}, {"reserve": 2}]),
    )
    def submit(self, size, count, priority, person, seconds, policy):
        task = next(self.ids)
        options = {"priority": priority, "person": person, "unit_seconds": seconds, "ready_at": self.now}
        self.tasks[task] = demand(task, **options, **size, **policy)
        self.units |= {(task, index): states.QUEUED for index in range(count)}
        self.schedule(1)

    @leased
    @rule(which=anything)
    def finish(self, which):
        self.end(list(self.leases)[which % len(self.leases)], states.SUCCEEDED)
        self.schedule(1)

    @leased
    @rule(which=anything)
    def cancel(self, which):
        task = list(self.leases.values())[which % len(self.leases)][1].task
        for name in [name for name, (_, held, _) in self.leases.items() if held.task == task]:
            self.end(name, states.CANCELLED)
        for unit in self.waiting(task):
            self.move(unit, states.CANCELLED)

    @rule(number=st.sampled_from([1, 2]), online=st.booleans())
    def lose_or_regain_host(self, number, online):
        self.hosts[number] = replace(self.hosts[number], online=online)
        for name in [name for name, (at, _, _) in self.leases.items() if at == number and not online]:
            self.end(name, states.LOST)

    @rule(seconds=st.sampled_from([0.1, 5, 700]))
    def schedule(self, seconds):
        self.now += seconds
        for number, view in self.hosts.items():
            if not any(
                state in states.ACTIVE for (task, _), state in self.units.items() if task == view.reserved_by
            ):
                self.hosts[number] = replace(view, reserved_by=None)
        queue = [replace(task, queued=len(self.waiting(task.task))) for task in self.tasks.values()]
        decided = place(queue, self.views(), self.now)
        for each in decided.reserve:
            assert self.hosts[each.host].reserved_by is None
            self.hosts[each.host] = replace(self.hosts[each.host], reserved_by=each.run)
        for each in decided.place:
            self.start(each)
        for each in decided.take_back:
            number, held, units = self.leases[each.lease]
            self.leases[each.lease] = number, replace(held, unstarted=each.keep), units[: each.keep + 1]
        for each in decided.preempt:
            number, held, units = self.leases[each.lease]
            assert held.spec.restartable and not held.stopping
            assert held.claimant.priority - 100 < self.tasks[each.for_run].claimant.priority
            self.leases[each.lease] = number, replace(held, stopping=True), units

    def start(self, order):
        task, views = self.tasks[order.task], self.views()
        view = views[order.host - 1]
        assert explain.reasons(task, view, views) == []
        for other in self.tasks.values():
            rival = other.resources == task.resources and other.reserve == task.reserve is None
            if (
                rival
                and self.waiting(other.task)
                and not any(held.stopping for v in views for held in v.leases)
            ):
                passed_over = other.claimant.priority - 100 > task.claimant.priority
                assert not passed_over or other.unit_seconds != task.unit_seconds or task.spec.preemptible
        units = self.waiting(task.task)[: order.count]
        assert len(units) == order.count
        held = Held(
            f"l{next(self.ids)}", task.task, task.claimant, task.spec, order.grant, self.now, self.now
        )
        held = replace(held, unstarted=order.count - 1, unit_seconds=task.unit_seconds)
        self.leases[held.id] = order.host, held, units
        self.tasks[task.task] = replace(task, served_at=self.now)
        self.move(units[0], states.RUNNING)

    def end(self, name, outcome):
        number, held, (unit, *rest) = self.leases.pop(name)
        outcome = states.PREEMPTED if held.stopping and outcome == states.SUCCEEDED else outcome
        self.move(unit, states.after_attempt(held.spec, outcome, states.Setbacks())[0])
        if rest and outcome == states.SUCCEEDED:
            self.leases[name] = number, replace(held, started_at=self.now, unstarted=len(rest) - 1), rest
            self.move(rest[0], states.RUNNING)

    def move(self, unit, state):
        states.check_move("unit", self.units[unit], state)
        self.units[unit] = state
        self.results[unit] += state in states.FINAL

    def waiting(self, task):
        taken = {unit for _, _, units in self.leases.values() for unit in units}
        return [
            u for u, state in self.units.items() if u[0] == task and state == states.QUEUED and u not in taken
        ]

    def views(self):
        return [
            replace(view, leases=tuple(held for at, held, _ in self.leases.values() if at == number))
            for number, view in self.hosts.items()
        ]

    @invariant()
    def no_host_is_overcommitted(self):
        for view in self.views():
            grants, has = [held.grant for held in view.leases], view.capabilities
            assert sum(grant.cpus for grant in grants) <= has.cpus
            assert sum(grant.memory for grant in grants) <= has.memory
            assert sum(grant.vram or 24 * GB for grant in grants if grant.gpus) <= 24 * GB * len(has.gpus)
            assert len(grants) <= (has.max_units or 99)

    def teardown(self):
        """Under a stream of newcomers at each task's level, every unit still ends, exactly once."""
        self.lose_or_regain_host(1, True)
        self.lose_or_regain_host(2, True)
        units = list(self.units)
        for _ in range(20 + 12 * len(units)):
            if not (left := [unit for unit in units if self.units[unit] in states.ACTIVE]):
                break
            level = min(self.tasks[task].claimant.priority for task, _ in left)
            self.submit({}, 1, level, "stream", None, {})
            for name in list(self.leases)[:2]:
                self.end(name, states.SUCCEEDED)
            self.tasks = {task: self.tasks[task] for (task, _), s in self.units.items() if s in states.ACTIVE}
            self.no_host_is_overcommitted()
        assert [self.results[unit] for unit in units] == [1] * len(units)


TestFleet = Fleet.TestCase
TestFleet.settings = settings(
    max_examples=60,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
