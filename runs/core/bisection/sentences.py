"""A bisection's answer in words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from runs.core.bisection.types import Answer, Cause, Ending, Likeness, Mix, Outcome, Rest
from runs.core.wording import counted, listed

NAMED = 4
# Shares that come this near to the whole are said to add up.
ADDS_UP = 0.02


@dataclass(frozen=True)
class Label:
    """How one change is named."""

    kind: str  # param, code, workflow or input.
    name: str  # The parameter, or the file's path.
    line: int | None = None  # For a hunk: its first changed line in B.
    lines: int = 0  # For a hunk: the lines that it removes or adds, whichever are more.


def movement(key: str, a: object, b: object) -> str:
    """What happened to a result: "drag fell by 12%"."""
    if not (isinstance(a, int | float) and isinstance(b, int | float)):
        return f"{key} changed"
    if isinstance(a, bool) or isinstance(b, bool) or a == b or not math.isfinite(b - a):
        return f"{key} changed"
    verb = "rose" if b > a else "fell"
    if a > 0 and 1 / 3 < b / a < 3:
        return f"{key} {verb} by {percent(abs(b - a) / a)}"
    digits = next(count for count in range(3, 18) if f"{a:.{count}g}" != f"{b:.{count}g}")
    return f"{key} {verb} from {a:.{digits}g} to {b:.{digits}g}"


def percent(share: float) -> str:
    if abs(share) >= 0.1:
        return f"{share:.0%}"
    return f"{100 * share:.2g}%"


def message(
    answer: Answer,
    effect: str,
    labels: Mapping[str, Label],
    outcomes: Mapping[Mix, Outcome],
    environment: Sequence[str] = (),
) -> str:
    """The whole answer.

    `effect` is a clause such as "drag fell by 12%" or "solve failed", `labels` has every change
    by its id, and `environment` names the programs, libraries or hosts that differ.
    """
    ends = [outcomes[mix] for mix in answer.proof if mix in outcomes]
    if answer.ending is Ending.CHANCE:
        side = "B" if answer.proof[-1].changes else "A"
        return (
            f"{effect}, but that may be chance: {side} gives another result each time that it "
            "runs, so no change is blamed. Seed the simulation from simweb's seed, or give it "
            "replicates and follow their mean with --noise."
        )
    if answer.ending is Ending.ENDS_UNDECIDED:
        side = "B" if answer.proof[-1].changes else "A"
        return (
            f"{effect}, but the cause couldn't be sought: a trial of {side}'s own inputs gave "
            "no result. Its log says why."
        )
    if answer.ending is Ending.ENVIRONMENT:
        return _environment(effect, ends[0], environment)
    if answer.ending is Ending.LIMIT:
        return _narrowed(answer, effect, labels)
    parts = [
        *_causes(answer, effect, labels),
        _outside_the_changes(answer, environment),
        _rest(answer),
    ]
    return " ".join(part for part in parts if part)


def named(changes: Iterable[str], labels: Mapping[str, Label]) -> str:
    """Changes by their places: "the parameter n and fvSchemes:23"."""
    return listed(dict.fromkeys(_place(labels[change]) for change in changes), most=NAMED)


def _place(label: Label) -> str:
    if label.kind == "param":
        return "the seed" if label.name == "seed" else f"the parameter {label.name}"
    if label.kind == "input":
        return f"the input {label.name}"
    if label.line is None:
        return label.name
    if label.lines > 1:
        return f"{label.name}:{label.line}-{label.line + label.lines - 1}"
    return f"{label.name}:{label.line}"


def _environment(effect: str, a_again: Outcome, environment: Sequence[str]) -> str:
    seen = {
        Likeness.AS_A: "B's inputs give A's result where A ran",
        Likeness.AS_B: "A's inputs now give B's result",
    }.get(a_again.likeness, "A's and B's inputs now both give a third result")
    if environment:
        return (
            f"{effect} because of the environment, not of an edit: {seen}. "
            f"What differs: {listed(environment)}."
        )
    return (
        f"{effect}, but not because of an edit: {seen}. No recorded program or library differs, "
        "so it is chance or something that wasn't recorded, such as a file outside the sources."
    )


def _narrowed(answer: Answer, effect: str, labels: Mapping[str, Label]) -> str:
    if not answer.others:
        return (
            f"{effect}, but the trials ran out before any of the "
            f"{counted(len(answer.suspects), 'change')} was ruled out. Allow more with --max-trials."
        )
    total = len(answer.suspects) + answer.others
    return (
        f"{effect}, and the trials ran out with {len(answer.suspects):,} of the {total:,} changes "
        f"left, which are enough to cause it: {named(answer.suspects, labels)}. "
        "Allow more with --max-trials."
    )


def _causes(answer: Answer, effect: str, labels: Mapping[str, Label]) -> Iterable[str]:
    causes = [cause for cause in answer.causes if not cause.spare]
    if len(causes) == 1:
        yield f"{effect} because of {_only_cause(causes[0], labels)}."
    else:
        shares = "; ".join(_with_share(cause, labels) for cause in causes[:NAMED])
        more = f"; and {len(causes) - NAMED:,} more" if len(causes) > NAMED else ""
        yield f"{effect} for {len(causes):,} reasons: {shares}{more}."
        if not _adds_up(causes, answer.environment_share):
            yield "The shares are what each does alone. They interact, so they don't add up."
    for cause in answer.causes:
        if cause.spare:
            yield f"It is also enough to change {_together(cause, labels)}."


def _only_cause(cause: Cause, labels: Mapping[str, Label]) -> str:
    places = named(cause.changes, labels)
    count = len(cause.changes)
    if count > 1 and len(cause.needed_to_run) == count:
        return f"{count:,} changes that run only together, {places}"
    if count > 1:
        return f"{count:,} changes that matter only together, {places}"
    label = labels[cause.changes[0]]
    if label.kind in ("param", "input"):
        return places
    if label.line is None:
        return f"one file, {places}"
    if label.lines > 1:
        return f"one edit, {places}"
    return f"one line, {places}"


def _together(cause: Cause, labels: Mapping[str, Label]) -> str:
    places = named(cause.changes, labels)
    return f"{places} together" if len(cause.changes) > 1 else places


def _with_share(cause: Cause, labels: Mapping[str, Label]) -> str:
    text = _together(cause, labels)
    if cause.share is None:
        return text
    if cause.share < 0:
        return f"{text} ({percent(-cause.share)} of the difference, the other way)"
    return f"{text} ({percent(cause.share)} of the difference)"


def _adds_up(causes: list[Cause], environment_share: float | None) -> bool:
    shares = [environment_share, *(cause.share for cause in causes)]
    numbers = [share for share in shares if share is not None]
    return len(numbers) < len(shares) or abs(sum(numbers) - 1) <= ADDS_UP


def _outside_the_changes(answer: Answer, environment: Sequence[str]) -> str:
    share = answer.environment_share
    if share == 0:
        return ""
    part = "Part" if share is None else percent(share)
    differing = f" ({listed(environment, most=NAMED)})" if environment else ""
    return f"{part} of the difference comes from no change, but from the environment{differing}."


def _rest(answer: Answer) -> str:
    if not answer.others:
        return ""
    one = answer.others == 1
    others = "The other change" if one else f"The other {answer.others:,} changes"
    if answer.rest is Rest.HARMLESS:
        verb = "doesn't" if one else "don't"
        return f"{others} {verb} move it."
    if answer.rest is Rest.CANCEL:
        return f"{others}, taken together, left it as it was, but some moved it in other mixes."
    if answer.rest is Rest.MASKED:
        return f"{others} can move it too: undoing only this doesn't bring A's result back."
    return f"{others} added nothing to that, but no trial shows what B gives without it."
