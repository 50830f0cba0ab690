"""A bisection's conclusion, as its causes and in sentences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runs.core.bisection import types
from runs.core.bisection.changes import Change
from runs.core.bisection.course import Conclusion, Tried, confirmations_needed, positions_of
from runs.core.bisection.plan import Plan
from runs.core.bisection.types import Ending, Likeness, Rest
from runs.core.comparison import display, environments
from runs.core.comparison.verdict.phrases import is_or_are, was_or_were
from runs.core.states import FAILED, SUCCEEDED
from runs.core.wording import counted, listed

NAMED = 4
# A share below this is rounding.
_NEGLIGIBLE = 1e-6
# Shares that come this near to the whole are taken to add up.
_ADDS_UP = 0.02


@dataclass
class Cause:
    """As the API gives it. A cause whose changes lie in several files has one for each, in one `group`."""

    kind: str
    name: str
    patch: str = ""
    share: float | None = None  # of its whole group
    group: int = 0
    changes: list[int] = field(default_factory=list)  # positions in the bisection's changes


@dataclass
class Report:
    state: str
    message: str
    causes: list[Cause] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    cure: list[int] | None = None  # the changes to keep, for the second run without the causes


class Shift(NamedTuple):
    """Why a run's own ingredients gave another result."""

    kind: str
    names: list[str]
    reason: str


@dataclass
class Reporter:
    plan: Plan
    changes: Sequence[Change]
    a: int
    b: int
    patch: Callable[[list[int]], str]
    environment_changes: Callable[[int, int], list[environments.Change]]  # between two runs, by their ids
    # Whether the second of two trials with new seeds moved from the first as run B did from A.
    moved_again: Callable[[Tried, Tried], bool | None]
    dated: bool = True  # whether any of the tasks shows signs of reading file times or the version
    hosts: dict[str, list[str]] = field(default_factory=dict)  # where the mixes ran, by followed task

    def report(self, conclusion: Conclusion, trials: Sequence[Tried]) -> Report:
        ending = conclusion.answer.ending
        if ending is Ending.CHANCE:
            return self._chance(f"{self._subject} differs from one run to the next of the very same inputs")
        if ending is Ending.ENDS_UNDECIDED:
            return self._no_ends(conclusion.level, trials)
        if ending is Ending.LIMIT:
            return self._at_limit(conclusion)
        if ending is Ending.ENVIRONMENT:
            return self._environment(conclusion)
        confirmed = [self._is_confirmed(*pair) for pair in conclusion.confirmations]
        if False in confirmed:
            return self._chance(f"with new seeds, the suspected changes no longer move {self._subject}")
        report = self._found(conclusion)
        if True not in confirmed:
            report.caveats.append(
                "No trial was left, or none succeeded, to repeat the answer and rule out chance."
            )
        return report

    def _is_confirmed(self, without: Tried, with_causes: Tried) -> bool | None:
        for trial in (without, with_causes):
            if not trial.sighting or trial.sighting.likeness is Likeness.UNDECIDED:
                return None
        return self.moved_again(without, with_causes) if self.plan.noise else True

    @property
    def _subject(self) -> str:
        probe = self.plan.probes[0]
        if probe.kind == "failure":
            return f"the outcome of {probe.task or 'the run'}"
        return listed(self.plan.keys, "or", NAMED)

    @property
    def _movement(self) -> str:
        return listed((probe.movement for probe in self.plan.probes), most=NAMED)

    def _chance(self, evidence: str) -> Report:
        advice = "Seed the program from {{ unit_seed }}, or give it replicates and use --noise."
        if self.plan.noise:
            advice = "More replicates would show a smaller shift."
        return by_chance(evidence, advice)

    def _no_ends(self, level: int, trials: Sequence[Tried]) -> Report:
        for trial in trials:
            is_end = len(trial.order.changes) in (0, len(self.changes)) and trial.order.level == level
            if is_end and trial.sighting and trial.sighting.likeness is Likeness.UNDECIDED:
                original = self.b if trial.order.changes else self.a
                message = (
                    f"Run {original}'s own inputs no longer give a result to go by: {trial.sighting.text}"
                )
                if trial.run:
                    message += f" (run {trial.run})"
                    if names := _software(self.environment_changes(original, trial.run)):
                        message += f". Its environment differs in {listed(names, most=NAMED)}"
                return Report(FAILED, f"{message}.")
        return Report(FAILED, "One of the two runs' own inputs no longer give a result to go by.")

    def _at_limit(self, conclusion: Conclusion) -> Report:
        suspects = positions_of(conclusion.answer.suspects)
        message = f"The limit of {counted(self.plan.max_trials, 'trial')} was reached"
        if len(suspects) == len(self.changes):
            message += " before any change was cleared."
        else:
            message += f". The cause is among {len(suspects):,} of the {len(self.changes):,} changes:"
            message += f" {self._labels(suspects)}."
        return Report(FAILED, f"{message} Ask again with a higher --max-trials.")

    def _environment(self, conclusion: Conclusion) -> Report:
        shifts = list(self._shifts(conclusion))
        if any(shift.kind == "chance" for shift in shifts):
            return self._chance(next(shift.reason for shift in shifts if shift.kind == "chance"))
        message = f"{self._movement} because of the environment: {'; '.join(one.reason for one in shifts)}."
        if self.changes:
            message += f" In one environment, the {counted(len(self.changes), 'change')} made no difference."
        causes = [Cause(shift.kind, ", ".join(shift.names), share=1.0) for shift in shifts[:1]]
        return Report(SUCCEEDED, message, causes, list(self._caveats(conclusion)))

    def _shifts(self, conclusion: Conclusion) -> Iterator[Shift]:
        for side, (mixed, repeated) in conclusion.shifted.items():
            original = self.a if side == "a" else self.b
            expected = Likeness.AS_A if side == "a" else Likeness.AS_B
            assert mixed.run
            likeness = _likeness(repeated)
            if repeated and repeated.run and likeness not in (expected, Likeness.UNDECIDED):
                yield self._lost_result(original, repeated.run)
            else:
                yield self._other_setting(original, mixed.run, is_repeated=likeness is expected)

    def _lost_result(self, original: int, repeat: int) -> Shift:
        """The run was repeated just as it was, and gave something else."""
        found = self.environment_changes(original, repeat)
        lead = f"run {original} no longer gives its own result"
        if not (names := _software(found) or _hardware(found)):
            return Shift("chance", [], f"{lead}, though nothing that was recorded has changed")
        reason = (
            f"{lead}, and {listed(names, most=NAMED)} {'has' if len(names) == 1 else 'have'} changed since"
        )
        return Shift(_kind(found), names, reason)

    def _other_setting(self, original: int, mixed: int, is_repeated: bool) -> Shift:
        """The run still gives its result, but not where and how the trials are run."""
        found = self.environment_changes(original, mixed)
        host = next((change.other for change in found if change.key == "host"), None)
        lead = f"run {original}'s inputs give another result"
        if host:
            lead += f" on {host}"
        # On one host, a compiler that only one of the two used is the sign of a build, and no difference.
        is_only_use = not host and self.dated and all(change.is_use for change in found)
        if not is_only_use and (names := _software(found)):
            verb = "differs" if len(names) == 1 else "differ"
            return Shift(_kind(found), names, f"{lead}, where {listed(names, most=NAMED)} {verb}")
        if names := _hardware(found):
            return Shift(
                "environment", names, f"{lead}, though the recorded programs and libraries are the same"
            )
        if not is_repeated:
            return Shift("environment", ["unknown"], f"{lead}, and no trial could show why")
        if not self.dated:
            return Shift("chance", [], f"{lead} at one time and not at another")
        reason = f"{lead} with other file times and version, so it may have kept a build that was out of date"
        return Shift("environment", ["file times"], reason)

    def _found(self, conclusion: Conclusion) -> Report:
        answer = conclusion.answer
        shifts = list(self._shifts(conclusion))
        if any(shift.kind == "chance" for shift in shifts):
            return self._chance(next(shift.reason for shift in shifts if shift.kind == "chance"))
        main = [cause for cause in answer.causes if not cause.spare]
        with_shares = len(main) > 1 or bool(shifts)
        named = [self._described(cause, with_shares) for cause in main]
        sentences = [f"{self._movement} because of {listed(named, most=NAMED)}."]
        if not _adds_up([answer.environment_share, *(cause.share for cause in main)]):
            sentences.append("Each share is what that cause does alone. They interact, so they don't add up.")
        if spares := [self._described(cause, False) for cause in answer.causes if cause.spare]:
            sentences.append(f"So would {listed(spares, 'or', NAMED)} by itself.")
        causes = [part for group, cause in enumerate(answer.causes) for part in self._parts(cause, group)]
        if shifts:
            share = _share_text(answer.environment_share)
            sentences.append(
                f"The rest{share} is the environment: {'; '.join(one.reason for one in shifts)}."
            )
            names = ", ".join(name for shift in shifts for name in shift.names)
            causes.append(Cause(shifts[0].kind, names, "", answer.environment_share, len(answer.causes)))
        if answer.others:
            sentences.append(self._rest(answer))
        cure = positions_of(answer.cure.changes) if answer.cure else None
        return Report(SUCCEEDED, " ".join(sentences), causes, list(self._caveats(conclusion)), cure)

    def _rest(self, answer: types.Answer) -> str:
        is_one = answer.others == 1
        others = "The other change" if is_one else f"The other {answer.others:,} changes"
        if answer.rest is Rest.HARMLESS:
            verb = "change that" if self.plan.probes[0].kind == "failure" else "move it"
            measure = " by more than chance" if self.plan.noise else ""
            cleared = f"{others} {'doesn' if is_one else 'don'}'t {verb}{measure}"
            blamed = [self.changes[int(change)] for cause in answer.causes for change in cause.changes]
            if any(change.what == "task" for change in blamed):  # which was never run with any of them
                return f"{cleared} directly, but may be why those outputs differ."
            return f"{cleared}."
        if answer.rest is Rest.CANCEL:
            return f"{others} cancel out: some move it, but together they don't."
        if answer.rest is Rest.MASKED:
            return f"{others} would move it too, but {'adds' if is_one else 'add'} nothing to this."
        return f"{others} {is_or_are(answer.others)}n't needed for that, and couldn't be tried without it."

    def _described(self, cause: types.Cause, with_share: bool) -> str:
        props = positions_of(cause.needed_to_run)
        movers = [position for position in positions_of(cause.changes) if position not in props]
        if not movers:
            movers = props
            props = []
        text = self._labels(movers)
        if len(movers) > 1:
            text += " together"
        else:
            text = self._introduced(self.changes[movers[0]])
        if props:
            text += f", which runs only with {self._labels(props)}"
        return text + _share_text(cause.share) if with_share else text

    def _introduced(self, change: Change) -> str:
        if change.what == "param":
            return f"the parameter {change.label}"
        if change.what == "seed":
            return f"the {change.label}"
        if change.what in ("lines", "text") and max(len(change.removed), len(change.added)) == 1:
            return f"one line, {change.label}"
        return change.label

    def _labels(self, positions: Sequence[int]) -> str:
        return listed((self.changes[position].label for position in positions), most=NAMED)

    def _parts(self, cause: types.Cause, group: int) -> Iterator[Cause]:
        by_name: dict[tuple[str, str], list[int]] = {}
        for position in positions_of(cause.changes):
            change = self.changes[position]
            by_name.setdefault((change.kind, change.name), []).append(position)
        for (kind, name), positions in by_name.items():
            yield Cause(kind, name, self.patch(positions), cause.share, group, positions)

    def _caveats(self, conclusion: Conclusion) -> Iterator[str]:
        for probe in self.plan.probes:
            if len(probe.points) < probe.of_points:
                yield (
                    f"{probe.key} was followed at {display.point_text(probe.points[0])}, the cheapest point "
                    f"that shows the difference. No other of the {probe.of_points:,} points was tried."
                )
        if held := self.plan.levels[conclusion.level]:
            yield (
                f"{listed(held, most=NAMED)} {was_or_were(len(held))} taken from run {self.a}, and not run "
                "again. Trials that did so gave both runs' results."
            )
        if unbound := [probe.task for probe in self.plan.probes if probe.task not in {"", *self.plan.hosts}]:
            yield f"Neither run's host was there for {unbound[0]}, so its trials ran wherever they fitted."
        for task, hosts in self.hosts.items():
            if len(hosts) > 1:
                yield (
                    f"The trials of {task} ran on {listed(hosts, most=NAMED)}, so a difference between "
                    "those hosts could pass for a change's doing."
                )
        for side, (_, repeated) in conclusion.shifted.items():
            original, expected = (self.a, Likeness.AS_A) if side == "a" else (self.b, Likeness.AS_B)
            if _likeness(repeated) is not expected:
                yield (
                    f"No trial gave run {original}'s result again, so it may have been a rare chance, "
                    "and not the environment."
                )
        if self.plan.inputs:
            yield (
                f"{listed(self.plan.inputs, most=NAMED)} could not be run again, so the search could not "
                "look into what changed there."
            )
        causes = conclusion.answer.causes
        is_coarse = any(probe.is_coarse for probe in self.plan.probes) and not self.plan.noise
        if causes and is_coarse and confirmations_needed(self.plan, len(self.changes)) == 1:
            yield (
                "The answer was repeated only once, and this result may come out alike by chance. "
                "It holds if the program gives the same result each time."
            )
        if any(self.changes[int(change)].what == "seed" for cause in causes for change in cause.changes):
            yield "What a seed changes is chance. With replicates, --noise looks past it."
        if any(cause.share is not None and abs(cause.share) < _NEGLIGIBLE for cause in causes):
            yield "A cause with so small a share may be rounding, which --rtol would leave out."


def by_chance(evidence: str, advice: str) -> Report:
    message = f"The difference may be chance, and no change is blamed: {evidence}. {advice}"
    return Report(SUCCEEDED, message, [Cause("chance", "chance")])


def _likeness(trial: Tried | None) -> Likeness:
    return trial.sighting.likeness if trial and trial.sighting else Likeness.UNDECIDED


def _adds_up(shares: list[float | None]) -> bool:
    numbers = [share for share in shares if share is not None]
    return len(numbers) < len(shares) or abs(sum(numbers) - 1) <= _ADDS_UP


def _share_text(share: float | None) -> str:
    if share is None:
        return ""
    return f" ({display.rounded(100 * share).replace('-', '−')}% of the difference)"


def _software(found: list[environments.Change]) -> list[str]:
    """What only one side used counts only if nothing else differs, since other code can bring that about."""
    software = [change for change in found if not change.is_hardware]
    differing = [change for change in software if not change.is_use] or software
    return list(dict.fromkeys(change.name for change in differing))


def _hardware(found: list[environments.Change]) -> list[str]:
    return list(dict.fromkeys(f"the {change.key}" for change in found if change.is_hardware))


def _kind(found: list[environments.Change]) -> str:
    names = _software(found)
    return "input" if names and all(name.startswith("data.") for name in names) else "environment"
