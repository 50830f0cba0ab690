"""What a bisection's page shows: the suspects, the trials, the guilty lines and their proof."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from django.utils.safestring import SafeString

from runs.core.bisection.answers import Cause
from runs.core.bisection.changes import Change
from runs.core.bisection.plan import Order, Plan, Sighting
from runs.core.bisection.types import Likeness
from runs.core.comparison import display
from runs.core.comparison.line_diff import Hunk, Line
from runs.core.wording import listed
from runs.models import Bisection, Run, Trial
from runs.pages.bisection.strip import strip
from runs.pages.code import files
from runs.pages.comparison import diffs
from runs.pages.comparison.diffs import Listing

SHOWN_CHANGES = 200
SHOWN_LINES = 80
_HUNK_HEADER = re.compile(r"@@ -(\d+)(,\d+)? \+(\d+)(,\d+)? @@")


@dataclass
class Step:
    """One trial."""

    number: int
    run: int | None
    state: str | None  # of its run, unless that is gone
    order: Order
    sighting: Sighting | None
    suspects: int
    strip: SafeString
    verdict: str
    purpose: str


class Culprit(NamedTuple):
    """Changes that matter only together, or something outside the changes."""

    share: str
    listings: list[Listing]
    others: list[str]  # what has no lines to show


class Proof(NamedTuple):
    text: str
    step: Step


class Story:
    def __init__(self, bisection: Bisection) -> None:
        self.bisection = bisection
        self.plan = Plan.model_validate(bisection.plan)
        self.changes = [Change.from_json(change) for change in bisection.changes]
        causes = [Cause(**cause) for cause in bisection.causes]
        self.groups = [list(group) for _, group in groupby(causes, lambda cause: cause.group)]
        self.blamed = {position for cause in causes for position in cause.changes}
        self.has_patch = any(cause.patch for cause in causes)

    @cached_property
    def _trials(self) -> list[Trial]:
        return list(self.bisection.trials.all())

    @cached_property
    def _states(self) -> dict[int, str]:
        runs = [self.bisection.baseline, self.bisection.other, *(trial.run or 0 for trial in self._trials)]
        return dict(Run.objects.filter(id__in=runs).values_list("id", "state"))

    @property
    def has_both_runs(self) -> bool:
        return {self.bisection.baseline, self.bisection.other} <= self._states.keys()

    @property
    def suspects(self) -> list[Change]:
        return [self.changes[position] for position in self.bisection.suspects[:SHOWN_CHANGES]]

    @property
    def suspects_strip(self) -> SafeString:
        return strip(len(self.changes), self.bisection.suspects, self.bisection.suspects)

    @cached_property
    def others(self) -> list[Change]:
        suspects = set(self.bisection.suspects)
        return [change for position, change in enumerate(self.changes) if position not in suspects]

    @property
    def followed(self) -> str:
        names = []
        for probe in self.plan.probes:
            point = display.point_text(probe.points[0]) if len(probe.points) == 1 else ""
            names.append(f"{probe.key} at {point}" if point else probe.key)
        return "; ".join(names)

    @property
    def ends(self) -> list[str]:
        """The two runs' own values."""
        return ["; ".join(side) for side in zip(*(probe.values for probe in self.plan.probes), strict=True)]

    @cached_property
    def steps(self) -> list[Step]:
        return [self._step(trial) for trial in self._trials]

    def _step(self, trial: Trial) -> Step:
        order = Order.model_validate(trial.order)
        sighting = Sighting.model_validate(trial.sighting) if trial.sighting else None
        return Step(
            number=trial.number,
            run=trial.run,
            state=self._states.get(trial.run or 0),
            order=order,
            sighting=sighting,
            suspects=trial.suspects,
            strip=strip(len(self.changes), order.changes, self.bisection.suspects),
            verdict=self._verdict(sighting),
            purpose=self._purpose(order),
        )

    def _verdict(self, sighting: Sighting | None) -> str:
        if not sighting:
            return ""
        return {
            Likeness.AS_A: f"as run {self.bisection.baseline}",
            Likeness.AS_B: f"as run {self.bisection.other}",
            Likeness.BETWEEN: "like neither",
            Likeness.UNDECIDED: "decides nothing",
        }[sighting.likeness]

    def _purpose(self, order: Order) -> str:
        if order.purpose == "a":
            return f"run {self.bisection.baseline}, just as it was"
        if order.purpose == "b":
            return f"run {self.bisection.other}, just as it was"
        if not order.changes:
            text = "none"
        elif len(order.changes) == len(self.changes):
            text = "all"
        else:
            text = f"{len(order.changes):,} of {len(self.changes):,}"
        return f"{text}, again" if order.repeat else text

    @property
    def culprits(self) -> list[Culprit]:
        return [self._culprit(group) for group in self.groups]

    def _culprit(self, group: list[Cause]) -> Culprit:
        share = group[0].share
        culprit = Culprit("" if share is None else f"{display.rounded(100 * share)}%", [], [])
        for cause in group:
            changes = [self.changes[position] for position in cause.changes]
            hunks = list(_hunks(cause.patch))
            if hunks and cause.kind != "param" and changes[0].what != "source":
                listing = diffs.of_hunks(cause.name, hunks, SHOWN_LINES)
                listing.new_address = self._address_of(cause)
                culprit.listings.append(listing)
            if cause.kind == "chance":
                culprit.others.append("Chance")
            elif not changes:
                culprit.others.append(f"The {cause.kind}: {cause.name}")
            culprit.others.extend(change.label for change in changes if change.what not in ("lines", "text"))
        return culprit

    def _address_of(self, cause: Cause) -> str:
        """Only a patch's new side is a run's. Its old side is that run without the cause."""
        run = Run.objects.filter(id=self.bisection.other).first()
        if not run:
            return ""
        if cause.kind == "workflow":
            return files.workflow_address(run.id)
        if cause.name in files.of_sources(run.sources):
            return files.address(run.id, cause.name)
        return ""

    @property
    def proofs(self) -> Iterator[Proof]:
        """The trials that an answer rests on, from no change to all of them."""
        a = f"Run {self.bisection.baseline}"
        b = f"Run {self.bisection.other}"
        every = set(range(len(self.changes)))
        noun = "causes" if len(self.groups) > 1 else "cause"
        mixes = [(f"{a}'s inputs", set[int]())]
        if self.blamed:
            cure = self.bisection.cure
            if len(self.groups) > 1:
                mixes += [self._alone(group) for group in self.groups if group[0].changes]
            mixes.append((f"{a} with only the {noun}", self.blamed))
            mixes.append((f"{b} without the {noun}", every - self.blamed if cure is None else set(cure)))
        mixes.append((f"{b}'s inputs", every))

        ended = [step for step in self.steps if step.sighting]
        # Trials of an earlier level took a shortcut that was then given up.
        level = max((step.order.level for step in ended), default=0)
        unlisted = [step for step in ended if step.order.level == level]
        for text, changes in mixes:
            for step in [step for step in unlisted if set(step.order.changes) == changes]:
                unlisted.remove(step)
                if step.order.purpose in ("a", "b"):
                    yield Proof(step.purpose.capitalize(), step)
                elif step.order.repeat:
                    yield Proof(f"{text}, {'with new seeds' if self.plan.noise else 'again'}", step)
                else:
                    yield Proof(text, step)

    def _alone(self, group: list[Cause]) -> tuple[str, set[int]]:
        positions = [position for cause in group for position in cause.changes]
        labels = listed((self.changes[position].label for position in positions), most=3)
        return f"Run {self.bisection.baseline} with only {labels}", set(positions)


def _hunks(patch: str) -> Iterator[Hunk]:
    """Of the first file in a patch that simweb wrote."""
    first_file = patch.partition("\ndiff --git ")[0]
    for text in re.split(r"\n(?=@@ )", first_file)[1:]:
        header, *rows = text.split("\n")
        found = _HUNK_HEADER.match(header)
        assert found
        # A span of no lines is numbered by the line before it.
        old = int(found[1]) - (found[2] != ",0")
        new = int(found[3]) - (found[4] != ",0")
        lines: list[Line] = []
        for row in filter(None, rows):
            mark = row[0]
            if mark == "\\":
                lines[-1] = lines[-1]._replace(text=lines[-1].text.removesuffix(b"\n"))
                continue
            lines.append(Line(mark, old, new, f"{row[1:]}\n".encode(errors="replace")))
            old += mark != "+"
            new += mark != "-"
        yield Hunk(lines)
