"""Sweeps that start from another task's units: `each`, gathered with `by`, and multiplied by further axes.

A *stem* is what such a sweep starts from: one unit of the other task, or with `by` one group of them.
Each stem has the same number of units, its *fan*, so the unit N belongs to the stem N // fan.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from runs.core.problems import Invalid
from runs.core.spec import Sweep, Table, TaskSpec
from runs.core.sweeps.points import Point, Points, check_size, point_key, points_of
from runs.core.wording import listed, quoted, suggestion

Place = tuple[Point, int]  # a unit's point and its replicate
MOST_FORESEEN = 200_000  # units that are gathered into groups while the submitter waits


class Group(NamedTuple):
    point: Point  # spelled as its first member has it
    members: list[int]  # indexes, in order


def groups(points: Iterable[Point], sweep: Sweep) -> list[Group]:
    """In the order of their first members. Values count as they do across runs, so 1 and 1.0 are one."""
    assert sweep.by is not None
    found: dict[str, Group] = {}
    for index, point in enumerate(points):
        if index == 0:
            check_by(sweep, point)
        shared = {name: point[name] for name in sweep.by}
        found.setdefault(point_key(shared), Group(shared, [])).members.append(index)
    return list(found.values())


def check_by(sweep: Sweep, swept: Collection[str]) -> None:
    """`swept` names the parameters that differ between the other task's units."""
    for name in sweep.by or ():
        if name not in swept:
            hint = suggestion(name, swept) or f"; it sweeps {listed(swept, most=8) or 'no parameter'}"
            raise Invalid(f"by: {sweep.each} does not sweep {quoted(name)}{hint}")


def check_axes(sweep: Sweep, inherited: Collection[str], own: Collection[str]) -> None:
    if twice := [quoted(name) for name in own if name in inherited]:
        raise Invalid(f"{listed(twice)} comes from {sweep.each} already; give this axis another name")


def branch(stem: Place, axes: Points, position: int) -> Place:
    """One of a stem's units. Where the axes have no replicates, it keeps the stem's replicate number."""
    stem_point, stem_replicate = stem
    point, replicate = axes[position]
    return stem_point | point, stem_replicate * axes.replicates_at(position) + replicate


def branches(stems: Iterable[Place], axes: Points) -> list[Place]:
    return [branch(stem, axes, position) for stem in stems for position in range(len(axes))]


def stems_of(sweep: Sweep, source: TaskSpec, places: Sequence[Place]) -> Sequence[Place]:
    """From the places of all the units of `source`."""
    if sweep.by is None:
        return places
    return [(group.point, 0) for group in groups((source.known_at(point) for point, _ in places), sweep)]


def examples(sweep: Sweep, inherited: Sequence[Point], own: Sequence[Point]) -> list[Point]:
    """Some points that hold every example of both sides. None if one side has none."""
    if not (inherited and own):
        return []
    if sweep.by is not None:
        inherited = [{name: point[name] for name in sweep.by if name in point} for point in inherited]
    steps = range(max(len(inherited), len(own)))
    return [inherited[step % len(inherited)] | own[step % len(own)] for step in steps]


class Outline:
    """A workflow's units, as far as they are known before anything runs. None stands for "not yet"."""

    def __init__(
        self,
        specs: Sequence[TaskSpec],
        read: Callable[[Table], bytes],
        max_units: int,
        earlier_places: Callable[[TaskSpec], Sequence[Place]] | None = None,  # of a task with `from_run`
    ) -> None:
        self._specs = {spec.id: spec for spec in specs}
        self._read = read
        self._max_units = max_units
        self._earlier_places = earlier_places
        self._stems: dict[str, Sequence[Place] | None] = {}
        self.axes: dict[str, Points | None] = {}
        self.sizes: dict[str, int | None] = {}
        for spec in specs:
            self.axes[spec.id] = self._axes(spec)
            self.sizes[spec.id] = self._size(spec)

    def _axes(self, spec: TaskSpec) -> Points | None:
        sweep = spec.sweep
        if spec.from_run or (sweep and sweep.from_task):
            return None
        return points_of(sweep and sweep.axes, self._read, max_units=self._max_units)

    def _size(self, spec: TaskSpec) -> int | None:
        if spec.from_run:
            return spec.from_run.units if self._earlier_places else None
        axes = self.axes[spec.id]
        if axes is None:
            return None
        if not (spec.sweep and spec.sweep.each):
            return len(axes)
        stems = self.sizes[spec.sweep.each]
        if spec.sweep.by is not None:
            found = self._stems_of(spec)
            stems = None if found is None else len(found)
        if stems is None:
            return None
        check_size(stems * len(axes), self._max_units, f"the sweep of {spec.id}")
        return stems * len(axes)

    def _stems_of(self, spec: TaskSpec) -> Sequence[Place] | None:
        assert spec.sweep
        if spec.id not in self._stems:
            source = self._specs[spec.sweep.each]
            places = self._places(source)
            self._stems[spec.id] = None if places is None else stems_of(spec.sweep, source, places)
        return self._stems[spec.id]

    def _places(self, spec: TaskSpec) -> Sequence[Place] | None:
        size = self.sizes[spec.id]
        if size is None or size > MOST_FORESEEN:
            return None
        if spec.from_run and self._earlier_places:
            return self._earlier_places(spec)
        axes = self.axes[spec.id]
        if axes is None or not (spec.sweep and spec.sweep.each):
            return axes
        stems = self._stems_of(spec)
        return None if stems is None else branches(stems, axes)
