"""Answers to "does it fit", "could it ever" and "why is it waiting"."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from runs.core.placement import explain_seats
from runs.core.placement.decide import PlacementPass, in_order
from runs.core.placement.fair_share import latest_moment
from runs.core.placement.fit import Matcher, is_named
from runs.core.placement.lines import likeness
from runs.core.placement.seats import Seats
from runs.core.placement.types import Demand, HostView, Reason
from runs.core.placement.usage import Usage
from runs.core.wording import counted, listed, nearest, suggestion

_MOST_SENTENCES = 8


class HostReasons(NamedTuple):
    name: str
    reasons: list[Reason]  # none if the unit fits there now


@dataclass(frozen=True)
class Explanation:
    hosts: list[HostReasons]
    sentences: list[str]

    @cached_property
    def has_room(self) -> bool:
        return any(not host.reasons for host in self.hosts)


class _Distance(NamedTuple):
    """How far a host is from suiting a task. The nearest is named in a refusal."""

    not_the_named_host: bool
    not_the_chosen_host: bool
    obstacles: int
    shortfall: float


def reasons(demand: Demand, host: HostView, hosts: Sequence[HostView] = ()) -> list[Reason]:
    """No reasons means that it fits now. Pass the fleet: it decides whether a tag asks for a cluster."""
    return Matcher(hosts or [host]).reasons(demand, host)


def impossible(demand: Demand, hosts: Sequence[HostView]) -> str | None:
    """The refusal, if there are hosts and none of them could ever take the unit."""
    if not hosts:
        return None
    matcher = Matcher(hosts)
    obstacles: dict[int, list[Reason]] = {}
    for host in hosts:
        obstacles[host.id] = [reason for reason in matcher.reasons(demand, host) if reason.lasting]
        if not obstacles[host.id]:
            return None

    opening = f'no host can run the task "{demand.spec.id}"'
    wanted = demand.spec.requires.host
    if wanted and not any(is_named(host, wanted) for host in hosts):
        names = [name for host in hosts for name in (host.name, *host.capabilities.aliases)]
        return f'{opening}: there is no host "{wanted}"{suggestion(wanted, names)}'
    best = min(hosts, key=lambda host: _distance(demand, host, obstacles[host.id]))
    hint = _mistyped_tag_hint(demand, hosts)
    return f"{opening}; the nearest is {best.name}, which {_joined(obstacles[best.id])}{hint}"


def explain(
    demand: Demand, hosts: Sequence[HostView], queue: Sequence[Demand] = (), now: float | None = None
) -> Explanation:
    """Why the demand's next unit waits. With the `queue`, also tells of the work ahead of it."""
    return Explainer(hosts, queue, now).explain(demand)


class Explainer:
    """For many tasks at one moment. Those that ask for the same are held against each host only once."""

    def __init__(
        self, hosts: Sequence[HostView], queue: Sequence[Demand] = (), now: float | None = None
    ) -> None:
        self._hosts = hosts
        self._queue = {demand.task: demand for demand in queue}
        self._now = latest_moment(queue, hosts) if now is None else now
        self._matcher = Matcher(hosts)
        self._obstacles: dict[Hashable, list[HostReasons]] = {}
        self._without_rivals: dict[Hashable, Explanation] = {}

    def explain(self, demand: Demand) -> Explanation:
        if not self._hosts:
            return Explanation([], ['No host has joined yet. Start one with "simweb worker".'])
        kind = (demand.claimant, likeness(demand), demand.learned_memory)
        if kind not in self._obstacles:
            self._obstacles[kind] = [
                HostReasons(host.name, self._matcher.reasons(demand, host)) for host in self._hosts
            ]
        by_host = self._obstacles[kind]
        if for_seats := self._for_seats(demand):
            return Explanation(by_host, for_seats)
        if kind not in self._without_rivals:
            self._without_rivals[kind] = self._worded(demand, by_host)
        explanation = self._without_rivals[kind]

        ahead = self._ahead_of(demand)
        if not ahead:
            return explanation
        if explanation.has_room:
            rehearsal = PlacementPass([*ahead, demand], self._hosts, self._now)
            explanation = self._worded(demand, _with_claims_of_others(by_host, demand, rehearsal))
        rivals = _rivals_sentence(demand, ahead, self._matcher)
        return Explanation(explanation.hosts, explanation.sentences + rivals)

    def _worded(self, demand: Demand, by_host: list[HostReasons]) -> Explanation:
        sentences = list(_over_quota(demand, self._hosts))
        free = [host.name for host in by_host if not host.reasons]
        if not free:
            sentences += _host_sentences(by_host)
        elif not sentences:
            sentences.append(f"There is room on {listed(free, most=3)}.")
        return Explanation(by_host, sentences)

    def _ahead_of(self, demand: Demand) -> list[Demand]:
        if not self._queue:
            return []
        if self._contenders.get(demand.task) is demand:
            ordered = self._in_order
        else:  # it isn't in the queue, or has been narrowed to its next units
            ordered = self._order(self._contenders | {demand.task: demand})
        for position, other in enumerate(ordered):
            if other is demand:
                return ordered[:position]
        return []

    @cached_property
    def _seats(self) -> Seats:
        return Seats(self._hosts)

    @cached_property
    def _contenders(self) -> dict[int, Demand]:
        return {task: each for task, each in self._queue.items() if not self._seats.is_at_max_parallel(each)}

    @cached_property
    def _in_order(self) -> list[Demand]:
        return self._order(self._contenders)

    def _order(self, queue: dict[int, Demand]) -> list[Demand]:
        return in_order(list(queue.values()), self._hosts, self._now)

    def _for_seats(self, demand: Demand) -> list[str]:
        if not (demand.spec.max_parallel or demand.resources.licences):
            return []
        sentences = list(explain_seats.waiting(demand, self._seats, self._now))
        if sentences or not demand.resources.licences:
            return sentences
        rehearsal = PlacementPass(self._ahead_of(demand), self._hosts, self._now)
        rehearsal.decide()
        return list(explain_seats.kept_for_others(demand, rehearsal.seats))


def _mistyped_tag_hint(demand: Demand, hosts: Sequence[HostView]) -> str:
    known = {tag for host in hosts for tag in host.capabilities.tags}
    for tag in demand.spec.requires.tags:
        if tag not in known and (close := nearest(tag, known)):
            return f'; did you mean "{close}"?'
    return ""


def _with_claims_of_others(
    by_host: list[HostReasons], demand: Demand, rehearsal: PlacementPass
) -> list[HostReasons]:
    """A host can look free, yet be kept for a request ahead. Only a pass of placement shows that."""
    if any(place.task == demand.task for place in rehearsal.decide().place):
        return by_host
    length_unknown = demand.unit_seconds is None and not demand.resources.time
    amended = []
    for host, state in zip(by_host, rehearsal.hosts.values(), strict=True):
        run = state.window.run if state.window else state.claimed_by_run
        if run is None or host.reasons:
            amended.append(host)
            continue
        text = f"is holding its free room for a larger request of run {run}"
        if state.window and length_unknown:
            text += ' (a task with a short "time" limit could use it meanwhile)'
        amended.append(HostReasons(host.name, [Reason(text)]))
    return amended


def _over_quota(demand: Demand, hosts: Sequence[HostView]) -> Iterator[str]:
    if not demand.claimant.quotas:
        return
    for check in Usage(hosts).quota_checks(demand):
        opening = f"{check.identity} may use {counted(check.cap, check.noun)} at once"
        if check.can_never_fit:
            yield f"{opening}, and a unit needs {check.asked:g}. An admin can raise that cap."
        elif not check.fits_now:
            yield f"{opening}, is using {check.used:g}, and a unit needs {check.asked:g}."


def _rivals_sentence(demand: Demand, ahead: list[Demand], matcher: Matcher) -> list[str]:
    """Of the tasks ahead that compete for the same hosts."""
    usable = list(islice((host for host in matcher.hosts if matcher.usable(demand, host)), _MOST_SENTENCES))
    rivals = [other for other in ahead if any(matcher.usable(other, host) for host in usable)]
    if not rivals:
        return []
    first = rivals[0].claimant
    owner = f"to run {first.run}, of priority {first.priority}"
    if len(rivals) == 1:
        return [f"1 task is ahead in the queue; it belongs {owner}."]
    return [f"{counted(len(rivals), 'task')} are ahead in the queue; the first belongs {owner}."]


def _host_sentences(by_host: list[HostReasons]) -> list[str]:
    """Hosts with the same reasons share a sentence, and those worth waiting for come first."""
    worth_waiting_first = sorted(by_host, key=lambda host: any(reason.lasting for reason in host.reasons))
    names_by_text: dict[str, list[str]] = {}
    for host in worth_waiting_first:
        names_by_text.setdefault(_joined(host.reasons), []).append(host.name)

    sentences: list[str] = []
    untold = 0
    for text, names in names_by_text.items():
        if len(sentences) == _MOST_SENTENCES:
            untold += len(names)
        elif len(names) == 1:
            sentences.append(f"{names[0]} {text}.")
        else:
            sentences.append(f"Each of {listed(names, most=3)} {text}.")
    if untold:
        sentences.append(f"{counted(untold, 'other host')} can't take it either.")
    return sentences


def _joined(obstacles: list[Reason]) -> str:
    return ", and ".join(reason.text for reason in obstacles)


def _distance(demand: Demand, host: HostView, lasting: list[Reason]) -> _Distance:
    asked = demand.resources
    has = host.capabilities
    wanted_and_total = [
        (asked.cpus, has.cpus),
        (asked.memory, has.memory or asked.memory),
        (asked.scratch, has.scratch or asked.scratch),
        (asked.gpus, len(has.gpus)),
        (asked.vram, max((gpu.vram for gpu in has.gpus), default=0)),
    ]
    shortfall = 0.0
    for wanted, total in wanted_and_total:
        if wanted:
            shortfall += max(0, 1 - (total or 0) / wanted)
    named = demand.spec.requires.host
    chosen = demand.bound_host or demand.reserve
    return _Distance(
        not_the_named_host=bool(named) and not is_named(host, named),
        not_the_chosen_host=chosen not in (None, host.id),
        obstacles=len(lasting),
        shortfall=shortfall,
    )
