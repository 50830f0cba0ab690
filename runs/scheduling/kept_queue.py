"""The queue, kept from pass to pass, so that a pass reads only the tasks that have changed."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

from runs.core.placement import estimates, lines, sharing
from runs.core.placement.lines import Line, Member
from runs.core.placement.types import Demand
from runs.core.spec import TaskSpec
from runs.core.states import QUEUED, RUNNING, SUCCEEDED
from runs.models.task import read_spec
from runs.scheduling import situation
from runs.scheduling.journal import Journal
from runs.scheduling.situation import ActiveTask, OpenLease, Situation

# A person's short tasks say something of their next ones only for so long.
STREAK_SECONDS = 10.0


class _Learned(NamedTuple):
    """From the history of one kind of task."""

    memory: int | None
    seconds: float | None


class _Use(NamedTuple):
    """Which of its kind's figures a task in a line goes by. It may have its own."""

    line: Line
    memory: bool
    seconds: bool


class _Streak(NamedTuple):
    length: int
    at: float


@dataclass(slots=True)
class _Entry:
    task: ActiveTask
    narrowed: situation.NextUnits | None = None  # if it is uneven
    line_key: Hashable = None  # while it stands in a line


class KeptQueue:
    """After `refresh`, each task with queued units is among `demands`, or stands in one of `lines`."""

    now: Situation  # with only the tasks that hold leases

    def __init__(self) -> None:
        self.served_at: dict[int, float] = {}  # by person
        self._streaks: dict[int, _Streak] = {}  # by person: how many of their latest tasks were short
        self._journal = Journal()
        self._specs: dict[str, TaskSpec] = {}
        self._clear()

    def _clear(self) -> None:
        self._entries: dict[int, _Entry] = {}
        self._lines: dict[Hashable, Line] = {}
        self._apart: set[int] = set()  # tasks that stand in no line
        self._mixed: defaultdict[int, set[int]] = defaultdict(set)  # by run: those in lines with other runs'
        self._learned: dict[str, _Learned] = {}  # by kind
        self._kinds: Counter[str] = Counter()
        self._uses: defaultdict[str, Counter[_Use]] = defaultdict(Counter)  # by kind
        self._licensed: set[int] = set()
        self.uneven: set[int] = set()  # with queued units

    def refresh(self) -> None:
        """Catch up with the database. Then narrow the uneven tasks, and call `arrange`."""
        # Leases come first, so that the task of each is known.
        leases = situation.open_leases()
        news = self._journal.read()
        if news.is_everything:
            self._clear()
        for task in news.tasks:
            self._take_in(task)
        self.now = self._situation(leases)
        self._specs = self.now.specs

    def forget(self) -> None:
        """Read everything at the next pass."""
        self._journal.forget()

    def unnarrowed(self) -> list[int]:
        """The uneven tasks whose next units have yet to be read."""
        return sorted(task for task in self._apart & self.uneven if not self._entries[task].narrowed)

    def narrow(self, task_id: int) -> Demand:
        """May raise Invalid."""
        entry = self._entries[task_id]
        entry.narrowed = situation.next_units(self.demand_of(task_id))
        return self.demand_of(task_id)

    def look_again(self, task_id: int) -> None:
        """Have an uneven task narrowed anew."""
        entry = self._entries[task_id]
        self._step_out(entry)
        entry.narrowed = None

    def arrange(self, left_out: Collection[int]) -> tuple[list[Demand], list[Line]]:
        """The queue as placement takes it, without the tasks that are `left_out` of this pass."""
        leased = {lease.task for lease in self.now.leases}
        leased_runs = {self._entries[task].task.run for task in leased if task in self._entries}
        moving = leased.union(left_out, *(self._mixed.get(run, ()) for run in leased_runs))
        for task_id in moving:
            if entry := self._entries.get(task_id):
                self._step_out(entry)
        demands = []
        for task_id in sorted(self._apart.difference(left_out)):
            demand = self.demand_of(task_id)
            if task_id in leased or demand.reserve is not None:
                demands.append(demand)
            elif demand.queued:
                self._step_in(demand, run_has_leases=demand.claimant.run in leased_runs)
            else:
                self._apart.remove(task_id)  # it asks for nothing until its row changes
        return demands, list(self._lines.values())

    def demand_of(self, task_id: int) -> Demand:
        entry = self._entries[task_id]
        memory, seconds = self._figures(entry)
        demand = self.now.demand_of(entry.task, memory, seconds)
        if entry.narrowed:
            return replace(demand, resources=entry.narrowed.resources, queued=entry.narrowed.count)
        return demand

    def note_served(self, task_id: int, moment: float) -> None:
        person = self._entries[task_id].task.run__owner
        self.served_at[person] = max(moment, self.served_at.get(person, moment))

    def _situation(self, leases: list[OpenLease]) -> Situation:
        holders = {lease.task for lease in leases if lease.task in self._entries}
        recent = time.monotonic() - STREAK_SECONDS
        return Situation(
            served=self.served_at,
            specs=self._specs,
            kept=situation.Kept(
                leases=leases,
                tasks=[self._entries[task].task for task in holders],
                learned=self._learned,
                is_empty=not self._entries,
                names_licences=bool(self._licensed),
                streaks={who: streak.length for who, streak in self._streaks.items() if streak.at > recent},
            ),
        )

    # Following the rows

    def _take_in(self, task: ActiveTask) -> None:
        if task.id in self._entries:
            self._forget(self._entries[task.id])
            if task.state == SUCCEEDED:
                self._extend_streak(task)
        is_active = task.state in (QUEUED, RUNNING)
        if is_active or task.history in self._learned:
            self._learn(task)
        if not is_active:
            return
        self._entries[task.id] = _Entry(task)
        self._apart.add(task.id)
        self._kinds[task.history] += 1
        if task.served_at:
            self.note_served(task.id, task.served_at.timestamp())
        if task.uneven and task.unleased:
            self.uneven.add(task.id)
        if read_spec(task.spec_json).names_licences:
            self._licensed.add(task.id)

    def _forget(self, entry: _Entry) -> None:
        task = entry.task
        self._step_out(entry)
        del self._entries[task.id]
        for tasks in (self._apart, self._licensed, self.uneven):
            tasks.discard(task.id)
        lines.tally(self._kinds, task.history, -1)
        if task.history not in self._kinds:
            del self._learned[task.history]
            self._uses.pop(task.history, None)

    def _learn(self, task: ActiveTask) -> None:
        """A kind's history changes only together with one of its tasks, whose row then brings it."""
        new = _Learned(
            estimates.learned_memory(task.history__peaks), estimates.typical_seconds(task.history__seconds)
        )
        old = self._learned.get(task.history, new)
        self._learned[task.history] = new
        if new == old:
            return
        for use, count in self._uses[task.history].items():
            if use.memory:
                lines.tally(use.line.memories, old.memory, -count)
                lines.tally(use.line.memories, new.memory, count)
            if use.seconds:
                lines.tally(use.line.durations, old.seconds, -count)
                lines.tally(use.line.durations, new.seconds, count)

    def _extend_streak(self, task: ActiveTask) -> None:
        now = time.monotonic()
        before = self._streaks.pop(task.run__owner, None)
        if task.measured != 1 or task.measured_seconds > sharing.SHORT_SECONDS:
            return
        length = 1
        if before and now - before.at < STREAK_SECONDS:
            length += before.length
        self._streaks[task.run__owner] = _Streak(length, now)

    # Standing in line

    def _figures(self, entry: _Entry) -> _Learned:
        task = entry.task
        memory, seconds = self._learned[task.history]
        if entry.narrowed and entry.narrowed.raised_memory:
            memory = entry.narrowed.raised_memory
        if task.measured:
            seconds = task.measured_seconds / task.measured
        return _Learned(memory, seconds)

    def _step_in(self, demand: Demand, *, run_has_leases: bool) -> None:
        entry = self._entries[demand.task]
        task = entry.task
        submitter = (task.run__priority, task.run__owner, task.run__agent)
        entry.line_key = (submitter, task.run if run_has_leases else None, lines.likeness(demand))
        if entry.line_key not in self._lines:
            self._lines[entry.line_key] = Line(self.demand_of)
        line = self._lines[entry.line_key]
        line.add(_member(task), *self._figures(entry))
        self._uses[task.history][_use(entry, line)] += 1
        self._apart.remove(task.id)
        if not run_has_leases:
            self._mixed[task.run].add(task.id)

    def _step_out(self, entry: _Entry) -> None:
        task = entry.task
        self._apart.add(task.id)
        if entry.line_key is None:
            return
        line = self._lines[entry.line_key]
        line.remove(_member(task), *self._figures(entry))
        lines.tally(self._uses[task.history], _use(entry, line), -1)
        if not line.members:
            del self._lines[entry.line_key]
        entry.line_key = None
        self._mixed[task.run].discard(task.id)
        if not self._mixed[task.run]:
            del self._mixed[task.run]


def _member(task: ActiveTask) -> Member:
    since = max(task.ready_at, task.served_at or task.ready_at)
    return Member(since.timestamp(), task.id)


def _use(entry: _Entry, line: Line) -> _Use:
    has_own_memory = bool(entry.narrowed and entry.narrowed.raised_memory)
    return _Use(line, memory=not has_own_memory, seconds=not entry.task.measured)
