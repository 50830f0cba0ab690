"""A loop as the API and the pages show it: its rounds, and the results of each."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from runs.core import expressions
from runs.core.spec import Repeat
from runs.core.states import CANCELLED
from runs.errors import NotFound
from runs.models import Run, Task
from runs.queries.shapes import Shape
from runs.results.sort_index import results_of
from runs.reuse import rounds

MOST_KEYS = 50


class Round(Shape):
    """`loop` is that of the round, and differs for one from which this loop branched."""

    round: int
    run: int
    loop: int | None
    state: str
    message: str
    results: dict[str, Any]
    started_at: datetime | None
    ended_at: datetime | None


class Loop(Shape):
    """Its `state` and `message` are those of its latest round. `keys` start with those of `until`."""

    id: int | None
    url: str
    state: str
    message: str
    until: str | None
    max: int
    keys: list[str]
    keys_left_out: int
    rounds: list[Round]


def document(run: Run, base_url: str = "") -> dict[str, Any]:
    if not run.repeat:
        raise NotFound(f'Run {run.id} is no round of a loop: its workflow has no "repeat".')
    repeat = Repeat.model_validate(run.repeat)
    history = rounds.history(run)
    latest = history[-1]
    results = _results(history)
    keys = _keys(repeat, results)
    shown = keys[:MOST_KEYS]
    state = latest.state
    message = latest.message
    if latest.round_state == Run.FOLLOWED:
        state = CANCELLED
        message = f"The rounds after round {latest.round} have been deleted"
    return {
        "id": run.loop,
        "url": f"{base_url}{run.get_absolute_url()}rounds/",
        "state": state,
        "message": message,
        "until": repeat.until or None,
        "max": repeat.max,
        "keys": shown,
        "keys_left_out": len(keys) - len(shown),
        "rounds": [_round(one, results[one.id], shown) for one in history],
    }


def _round(run: Run, results: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    return {
        "round": run.round,
        "run": run.id,
        "loop": run.loop,
        "state": run.state,
        "message": run.message,
        "results": {key: results[key] for key in keys if key in results},
        "started_at": run.started_at,
        "ended_at": run.ended_at,
    }


def _results(history: Sequence[Run]) -> dict[int, dict[str, Any]]:
    """By run. Of a sweep, only the means."""
    found: dict[int, dict[str, Any]] = defaultdict(dict)
    tasks = Task.objects.filter(run__in=[run.id for run in history])
    for task in tasks.only("run", "name", "summary", "stats").iterator():
        for key, value in results_of(task):
            is_wanted = key.endswith(":mean") or not task.stats
            if is_wanted and not isinstance(value, list | dict):
                found[task.run_id][key] = value
    return found


def _keys(repeat: Repeat, results: dict[int, dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for own in results.values() for key in own)
    judged = expressions.parse(repeat.until).names if repeat.until else ()
    return sorted(keys, key=lambda key: key not in judged)
