"""A run's tasks with all of their units, worked out from its workflow and not from how far it got."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runs.core.spec import Resources, Table, TaskSpec
from runs.core.sweeps import points, stages
from runs.core.workflow import unit_resources
from runs.core.yaml_tree import Node
from simweb.client.cwl import keys
from simweb.client.records import Document, Run
from workers.protocol import placeholders

# A sweep's folders go to the step that gathers them as the arguments of one command.
MOST_UNITS = 5000
MIB = 2**20


class Unit(NamedTuple):
    replicate: int
    seed: int
    point: dict[str, str]  # with the values that are derived from it
    members: list[int]  # the units that it starts from, under `each`
    resources: Resources


@dataclass(frozen=True)
class Study:
    run: Run
    specs: dict[str, TaskSpec]
    units: dict[str, list[Unit]]
    params: dict[str, str]
    fixed: set[str]  # the parameters from which something was worked out, so they can't be changed alone

    def open_params(self, spec: TaskSpec) -> list[str]:
        return [name for name in spec.given(self.params) if name not in self.fixed]


def units_of(
    specs: Sequence[TaskSpec], params: dict[str, str], seed: str, read: Callable[[Table], bytes]
) -> dict[str, list[Unit]]:
    """Raises Invalid for a task of more than `MOST_UNITS`."""
    by_id = {spec.id: spec for spec in specs}
    places: dict[str, Sequence[stages.Place]] = {}
    units = {}
    for spec in specs:
        axes = points.points_of(spec.sweep and spec.sweep.axes, read, max_units=MOST_UNITS)
        places[spec.id] = axes
        members: list[list[int]] = [[]]
        if spec.sweep and spec.sweep.each:
            source = by_id[spec.sweep.each]
            stems = stages.stems_of(spec.sweep, source, places[source.id])
            points.check_size(len(stems) * len(axes), MOST_UNITS, f"the sweep of {spec.id}")
            places[spec.id] = stages.branches(stems, axes)
            members = _members(spec, source, places[source.id])
        units[spec.id] = [
            Unit(
                replicate=replicate,
                seed=points.unit_seed(seed, spec.id, point, replicate),
                point=spec.varying(point),
                members=members[index // len(axes)],
                resources=unit_resources(spec, params | spec.known_at(point)),
            )
            for index, (point, replicate) in enumerate(places[spec.id])
        ]
    return units


def _members(spec: TaskSpec, source: TaskSpec, places: Sequence[stages.Place]) -> list[list[int]]:
    assert spec.sweep
    if not spec.gathers:
        return [[index] for index in range(len(places))]
    groups = stages.groups((source.known_at(point) for point, _ in places), spec.sweep)
    return [group.members for group in groups]


def fixed_params(workflow: Node, params: dict[str, str]) -> set[str]:
    """Those that were filled in at submission, those that others are derived from, and the derived ones."""
    top = keys.keys_of(workflow)
    derived = keys.keys_of(top.get("derive"))
    names = set(derived)
    if "seed" in top:
        names.update(placeholders.names(str(top["seed"].value)))
    for formula in derived.values():
        names.update(re.findall(r"\w+", str(formula.value)))
    for task in map(keys.keys_of, keys.tasks_of(workflow)):
        parts = [task[key] for key in ("sweep", "resources", "data", "templates") if key in task]
        names.update(name for part in parts for text in _texts(part) for name in placeholders.names(text))
    return names & params.keys()


def _texts(node: Node) -> Iterator[str]:
    if isinstance(node.value, str):
        yield node.value
        return
    children = node.value.values() if isinstance(node.value, dict) else node.value
    for child in children:
        yield from _texts(child)


def in_cwl_units(resources: Resources) -> Document:
    """Mebibytes and whole seconds, rounded up."""
    figures: Document = {"cpus": float(resources.cpus)}
    if resources.memory:
        figures["memory"] = math.ceil(resources.memory / MIB)
    if resources.scratch:
        figures["scratch"] = math.ceil(resources.scratch / MIB)
    if resources.time:
        figures["time"] = math.ceil(resources.time)
    return figures
