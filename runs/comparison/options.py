"""What a comparison's address asks for. The page and the API read it alike."""

from collections.abc import Collection

from django.http import QueryDict

from runs.core.comparison.noise.findings import DEFAULT_ALPHA
from runs.core.comparison.run_table import Options
from runs.core.comparison.tolerances import Tolerances, read_number
from runs.core.comparison.values import Tolerance
from runs.core.problems import Invalid
from runs.core.sweeps.points import as_number
from runs.core.wording import listed, quoted, suggestion
from runs.errors import NotFound
from runs.models import Run
from runs.queries import lookup

MOST_RUNS = 1000
MOST_IGNORED = 200
SMALLEST_ALPHA = 1e-9


def chosen_runs(query: QueryDict) -> list[Run]:
    """Those named, in that order, and then the group's, oldest first."""
    named = items(query, "runs")
    group = query.get("group", "")
    if not (named or group):
        raise Invalid("Say which runs to compare: runs=1,2 or group=NAME.")
    ids = list(dict.fromkeys(lookup.run_number(text, "runs") for text in dict.fromkeys(named)))
    _check_count(len(ids))
    found = Run.objects.select_related("owner", "agent").in_bulk(ids)
    if absent := [str(run) for run in ids if run not in found]:
        raise NotFound(f"There is no run {listed(absent, 'or')}.")
    runs = [found[run] for run in ids]
    if group:
        runs += [run for run in _members(group) if run.id not in found]
    _check_count(len(runs))
    return runs


def _members(group: str) -> list[Run]:
    members = []
    if "\0" not in group:  # which no group has, and PostgreSQL refuses to look for
        runs = Run.objects.select_related("owner", "agent").filter(group=group)
        members = list(runs.order_by("id")[: MOST_RUNS + 1])
    if not members:
        raise NotFound(f"No run has the group {quoted(group)}.")
    return members


def _check_count(count: int) -> None:
    if count > MOST_RUNS:
        raise Invalid(f"At most {MOST_RUNS:,} runs can be compared at once; name the ones that matter.")


def compared_runs(query: QueryDict) -> list[Run]:
    """One that is named twice, and alone, is given twice: a run may be held against itself."""
    runs = chosen_runs(query)
    if len(runs) == 1 and len(items(query, "runs")) == 2:
        return runs * 2
    return runs


def two_runs(query: QueryDict) -> tuple[Run, Run]:
    runs = compared_runs(query)
    if len(runs) != 2:
        raise Invalid(f"This takes two runs, as in runs=1,2, and was given {len(runs)}.")
    return runs[0], runs[1]


def options(query: QueryDict) -> Options:
    return Options(
        baseline=run_number(query, "baseline"),
        tolerances=Tolerances(override=_override(query), ignore=_ignored(query)),
        differences=flag(query, "differences"),
        search=query.get("search", ""),
        sort=query.get("sort", ""),
        noise=flag(query, "noise"),
        alpha=_alpha(query),
    )


def _alpha(query: QueryDict) -> float:
    text = query.get("alpha", "").strip()
    if not text:
        return DEFAULT_ALPHA
    alpha = as_number(text)
    if alpha is None or not SMALLEST_ALPHA <= alpha <= 0.5:
        raise Invalid(
            f"alpha is the chance of a false alarm, from 1e-9 to 0.5, such as 0.05; not {quoted(text)}"
        )
    return float(alpha)


def flag(query: QueryDict, name: str, default: bool = False) -> bool:
    text = query.get(name, "").lower()
    if not text:
        return default
    if text not in ("true", "1", "on", "false", "0"):
        raise Invalid(f"{name} must be true or false, not {quoted(text)}")
    return text in ("true", "1", "on")


def choices(query: QueryDict, name: str, valid: Collection[str]) -> list[str]:
    chosen = items(query, name)
    for item in chosen:
        if item not in valid:
            raise Invalid(f"{name} has no {quoted(item)}{suggestion(item, valid)}")
    return chosen


def run_number(query: QueryDict, name: str) -> int | None:
    if text := query.get(name):
        return lookup.run_number(text, name)
    return None


def items(query: QueryDict, name: str) -> list[str]:
    """A setting may be repeated, and each may hold several with commas."""
    return [item.strip() for text in query.getlist(name) for item in text.split(",") if item.strip()]


def _ignored(query: QueryDict) -> tuple[str, ...]:
    patterns = items(query, "ignore")
    if len(patterns) > MOST_IGNORED:
        raise Invalid(f"ignore takes at most {MOST_IGNORED} patterns; one with a * covers many keys")
    return tuple(patterns)


def _override(query: QueryDict) -> Tolerance | None:
    """None unless one is given, since even rtol=0 overrides a workflow's tolerances."""
    numbers = {}
    for name in ("rtol", "atol"):
        if text := query.get(name, "").strip():
            try:
                numbers[name] = read_number(name, text)
            except ValueError as error:
                raise Invalid(f"{name} {error}") from None
    return Tolerance(**numbers) if numbers else None
