"""Answers to "does it fit", "could it ever" and "why is it waiting"."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runs.core.placement.decide import Pass, in_order
from runs.core.placement.fair_share import Usage, exceeds, latest_moment
from runs.core.placement.fit import Matcher, is_named
from runs.core.placement.types import Demand, HostView, Reason
from runs.core.wording import counted, listed, nearest, suggestion

_MOST_SENTENCES = 8


@dataclass(frozen=True)
class Explanation:
    hosts: list[tuple[str, list[Reason]]]
    sentences: list[str]


def reasons(demand: Demand, host: HostView, hosts: Sequence[HostView] = ()) -> list[Reason]:
    """No reasons means that it fits now. Pass the fleet: it decides whether a tag asks for a cluster."""
    return Matcher(hosts or [host]).reasons(demand, host)


def impossible(demand: Demand, hosts: Sequence[HostView]) -> str | None:
    """The refusal, if there are hosts and none of them could ever take the unit."""
    matcher = Matcher(hosts)
    misses = []
    for host in hosts:
        if not (lasting := [reason for reason in matcher.reasons(demand, host) if reason.lasting]):
            return None
        misses.append((host, lasting))
    if not misses:
        return None
    opening, pin = f'no host can run the task "{demand.spec.id}"', demand.spec.requires.host
    if pin and not any(is_named(host, pin) for host in hosts):
        names = [name for host in hosts for name in (host.name, *host.capabilities.aliases)]
        return f'{opening}: there is no host "{pin}"{suggestion(pin, names)}'
    tags = {tag for host in hosts for tag in host.capabilities.tags}
    close = next(
        filter(None, (nearest(tag, tags) for tag in demand.spec.requires.tags if tag not in tags)), ""
    )
    host, lasting = min(misses, key=lambda miss: _distance(demand, *miss))
    hint = f'; did you mean "{close}"?' if close else ""
    return f"{opening}; the nearest is {host.name}, which {_joined(lasting)}{hint}"


def explain(
    demand: Demand, hosts: Sequence[HostView], queue: Sequence[Demand] = (), now: float | None = None
) -> Explanation:
    if not hosts:
        return Explanation([], ['No host has joined yet. Start one with "simweb worker".'])
    matcher = Matcher(hosts)
    found = {host.id: matcher.reasons(demand, host) for host in hosts}
    ahead = _ahead(demand, hosts, queue, now)
    if ahead and not all(found.values()):
        _add_holds(
            found, demand, Pass([*ahead, demand], hosts, latest_moment(queue, hosts) if now is None else now)
        )
    by_name = [(host.name, found[host.id]) for host in hosts]
    sentences = list(_over_quota(demand, hosts))
    if free := [name for name, obstacles in by_name if not obstacles]:
        sentences = sentences or [f"There is room on {listed(free, most=3)}."]
    else:
        sentences += _host_sentences(by_name)
    usable = [host for host in hosts if matcher.usable(demand, host)][:_MOST_SENTENCES]
    if rivals := [other for other in ahead if any(matcher.usable(other, host) for host in usable)]:
        first = rivals[0].claimant
        verb, which = ("is", "it belongs") if len(rivals) == 1 else ("are", "the first belongs")
        sentences.append(
            f"{counted(len(rivals), 'task')} {verb} ahead in the queue; "
            f"{which} to run {first.run}, of priority {first.priority}."
        )
    return Explanation(by_name, sentences)


def _ahead(
    demand: Demand, hosts: Sequence[HostView], queue: Sequence[Demand], now: float | None
) -> list[Demand]:
    if not (others := [other for other in queue if other.task != demand.task]):
        return []
    ordered = in_order([*others, demand], hosts, now)
    return ordered[: next((i for i, other in enumerate(ordered) if other is demand), 0)]


def _add_holds(found: dict[int, list[Reason]], demand: Demand, trial: Pass) -> None:
    if any(place.task == demand.task for place in trial.decide().place):
        return
    for number, room in trial.rooms.items():
        run = room.hold.run if room.hold else room.claimed_for
        if run is not None and not found[number]:
            text = f"is holding its free room for a larger request of run {run}"
            if room.hold and demand.unit_seconds is None and not demand.resources.time:
                text += ' (a task with a short "time" limit could use it meanwhile)'
            found[number].append(Reason(text))


def _over_quota(demand: Demand, hosts: Sequence[HostView]) -> Iterator[str]:
    for quota, noun, cap, used, asked in Usage(hosts).caps(demand) if demand.claimant.quotas else ():
        opening = f"{quota.identity} may use {counted(cap, noun)} at once"
        if exceeds(asked, cap):
            yield f"{opening}, and a unit needs {asked:g}. An admin can raise that cap."
        elif exceeds(used + asked, cap):
            yield f"{opening}, is using {used:g}, and a unit needs {asked:g}."


def _host_sentences(by_name: list[tuple[str, list[Reason]]]) -> list[str]:
    """Hosts with the same reasons share a sentence, and those worth waiting for come first."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for name, obstacles in by_name:
        groups.setdefault((any(reason.lasting for reason in obstacles), _joined(obstacles)), []).append(name)
    ordered = sorted(groups.items(), key=lambda group: group[0][0])
    sentences = [
        f"{names[0]} {text}." if len(names) == 1 else f"Each of {listed(names, most=3)} {text}."
        for (_, text), names in ordered[:_MOST_SENTENCES]
    ]
    if rest := sum(len(names) for _, names in ordered[_MOST_SENTENCES:]):
        sentences.append(f"{counted(rest, 'other host')} can't take it either.")
    return sentences


def _joined(obstacles: list[Reason]) -> str:
    return ", and ".join(reason.text for reason in obstacles)


def _distance(demand: Demand, host: HostView, lasting: list[Reason]) -> tuple[bool, bool, int, float]:
    asked, has, pin = demand.resources, host.capabilities, demand.spec.requires.host
    pairs = [
        (asked.cpus, has.cpus),
        (asked.memory, has.memory or asked.memory),
        (asked.scratch, has.scratch or asked.scratch),
        (asked.gpus, len(has.gpus)),
        (asked.vram, max((gpu.vram for gpu in has.gpus), default=0)),
    ]
    short = sum(max(0, 1 - (total or 0) / wanted) for wanted, total in pairs if wanted)
    chosen = demand.bound_host or demand.reserve
    return bool(pin) and not is_named(host, pin), chosen not in (None, host.id), len(lasting), short
