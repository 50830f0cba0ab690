"""What a comparison's address asks for. The page and the API read it alike."""

import math
from collections.abc import Collection

from django.http import QueryDict

from runs.core.comparison.run_table import Options
from runs.core.comparison.values import Tolerance
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.core.wording import listed, quoted, suggestion
from runs.errors import NotFound
from runs.models import Run

MOST_RUNS = 1000
MOST_IGNORED = 200


def chosen_runs(query: QueryDict) -> list[Run]:
    """Those named, in that order, and then the group's, oldest first."""
    ids = list(dict.fromkeys(_run_number("runs", text) for text in _items(query, "runs")))
    group = query.get("group", "")
    if not (ids or group):
        raise Invalid("Say which runs to compare: runs=1,2 or group=NAME.")
    runs = Run.objects.select_related("owner", "agent")
    found = runs.in_bulk(ids[: MOST_RUNS + 1])
    if absent := [str(run) for run in ids[:MOST_RUNS] if run not in found]:
        raise NotFound(f"There is no run {listed(absent, 'or')}.")
    members = (
        list(runs.filter(group=group).order_by("id")[: MOST_RUNS + 1]) if group and "\0" not in group else []
    )
    if group and not members:
        raise NotFound(f"No run has the group {quoted(group)}.")
    members = [run for run in members if run.id not in found]
    if len(ids) + len(members) > MOST_RUNS:
        raise Invalid(f"At most {MOST_RUNS:,} runs can be compared at once; name the ones that matter.")
    return [found[run] for run in ids] + members


def two_runs(query: QueryDict) -> tuple[Run, Run]:
    """A run may be held against itself."""
    runs = chosen_runs(query)
    if len(runs) != 2 and not (len(runs) == 1 and len(_items(query, "runs")) == 2):
        raise Invalid(f"This takes two runs, as in runs=1,2, and was given {len(runs)}.")
    return runs[0], runs[-1]


def options(query: QueryDict) -> Options:
    if len(ignore := _items(query, "ignore")) > MOST_IGNORED:
        raise Invalid(f"ignore takes at most {MOST_IGNORED} patterns; one with a * covers many keys")
    return Options(
        baseline=run_number(query, "baseline"),
        tolerance=Tolerance(_tolerance(query, "rtol"), _tolerance(query, "atol")),
        differences=flag(query, "differences"),
        search=query.get("search", ""),
        ignore=tuple(ignore),
        sort=query.get("sort", ""),
    )


def flag(query: QueryDict, name: str, default: bool = False) -> bool:
    text = query.get(name, "").lower()
    if text not in ("", "true", "1", "on", "false", "0"):
        raise Invalid(f"{name} must be true or false, not {quoted(text)}")
    return text in ("true", "1", "on") if text else default


def choices(query: QueryDict, name: str, valid: Collection[str]) -> list[str]:
    for item in (items := _items(query, name)):
        if item not in valid:
            raise Invalid(f"{name} has no {quoted(item)}{suggestion(item, valid)}")
    return items


def run_number(query: QueryDict, name: str) -> int | None:
    return _run_number(name, text) if (text := query.get(name)) else None


def _run_number(name: str, text: str) -> int:
    if (number := whole(text)) is None:
        raise Invalid(f"{name}: {quoted(text)} is not a run's number")
    return number


def _items(query: QueryDict, name: str) -> list[str]:
    return [item.strip() for text in query.getlist(name) for item in text.split(",") if item.strip()]


def _tolerance(query: QueryDict, name: str) -> float:
    text = query.get(name, "").strip() or "0"
    try:
        number = float(text[:-1]) / 100 if name == "rtol" and text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        example = "1e-6 or 0.1%" if name == "rtol" else "1e-9"
        raise Invalid(f"{name} must be a number of at least 0, such as {example}, not {quoted(text)}")
    return number
