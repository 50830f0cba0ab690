"""The `results` entry for a number or a column that was selected in a unit's log or output."""

import glob
import re
from pathlib import Path
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse

from runs.comparison import arrays, readers
from runs.core import summaries, yaml_tree
from runs.core.problems import Invalid, Problem
from runs.core.query_numbers import whole
from runs.core.states import SUCCEEDED
from runs.core.workflow.context import Context
from runs.core.workflow.reader import Reader
from runs.core.workflow.results import read_results
from runs.errors import NotFound, Refusal
from runs.pages import log_search
from runs.pages.place import Place, find_unit
from runs.store import blobs
from runs.store.logs import Log
from simweb_formats.errors import Unreadable
from workers.protocol.quantities import format_size
from workers.protocol.results import lacks_end

LARGEST_CHECKED = 16 * 10**6  # it is read several times while the page waits
LONGEST_NAME = 40

_WORDING = {
    "selected": "The selected value",
    "last": "The last",
    "first": "The first",
    "min": "The least",
    "max": "The greatest",
    "mean": "The mean",
    "later mean": "The mean of the second half",
    "sum": "The sum",
    "count": "How many there are",
}


def suggest(request: HttpRequest, **address: Any) -> HttpResponse:
    place = find_unit(request, **address)
    file = request.GET.get("file", "")
    try:
        offer = _offer(request, place, file)
        choices = [
            {
                "text": _WORDING[choice["kind"]],
                "rule": _as_yaml(choice["rule"], file),
                "value": choice["value"],
            }
            for choice in offer["choices"]
        ]
    except Unreadable as error:
        return JsonResponse({"problem": f"No entry can read this: {error}."})
    except (Invalid, Refusal) as error:
        return JsonResponse({"problem": str(error)})
    taken = {*place.task.spec.work.results, *(key for key, _ in summaries.leaves(place.unit.summary))}
    return JsonResponse(
        {
            "name": _name(offer["label"], taken),
            "taken": sorted(taken)[:1000],
            "count": offer["count"],
            "choices": choices,
            "caveat": _caveat(place),
        }
    )


def _offer(request: HttpRequest, place: Place, file: str) -> dict[str, Any]:
    attempt = place.attempt
    if not attempt:
        raise NotFound("This unit hasn't started.")
    selection = [request.GET.get("before", ""), request.GET.get("after", "")]
    if not file:
        log = Log.of(attempt, place.run.id).checked()
        if lacks_end(attempt.warnings or []):
            raise Unreadable("the end of the log was lost")
        line = log_search.line_at(log, whole(request.GET.get("offset")) or 0)
        return _ask("for_selection", log.path, log.size, True, not attempt.outcome, line, *selection)
    entry = arrays.entry_of(attempt, file, "This unit")
    path = blobs.verified_path(entry["sha256"])
    if (column := whole(request.GET.get("column"))) is not None:
        return _ask("for_column", path, entry["size"], file, column)
    line = whole(request.GET.get("line")) or 0
    return _ask("for_selection", path, entry["size"], False, False, line, *selection)


def _ask(function: str, path: Path, size: int, *arguments: Any) -> dict[str, Any]:
    if not size:
        raise Unreadable("there is no text")
    if size > LARGEST_CHECKED:
        limit = format_size(LARGEST_CHECKED)
        raise Invalid(f"An entry can be checked against at most {limit} of text. Select in a shorter run's.")
    with readers.borrowed() as (reader, _):
        return reader.call(f"simweb_formats.series.suggesting:{function}", path, *arguments)


def _as_yaml(rule: dict[str, Any], file: str) -> str:
    """Raises Invalid unless a workflow that has this text gets that very rule."""
    if file:
        rule = {"file": glob.escape(file)} | rule
    text = "{" + ", ".join(f"{key}: {_scalar(value)}" for key, value in rule.items()) + "}"
    problems: list[Problem] = []
    root, _ = yaml_tree.compose(f"result: {text}")
    read = read_results(Reader("", Context(), problems), root)["result"]
    is_same = all(getattr(read, key) == rule.get(key, "") for key in ("file", "pattern", "column"))
    if problems or not is_same:
        raise Invalid("A workflow can't hold the entry that would read this.")
    return text


def _scalar(value: str | int) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w./-]*|[0-9]+%?", str(value)) and str(value).lower() != "null"
    if is_plain:
        return str(value)
    return "'" + str(value).replace("'", "''") + "'"


def _name(label: str, taken: set[str]) -> str:
    words = [word for word in re.findall(r"\w+", label.lower()) if word not in ("of", "is", "the", "was")]
    name = "_".join(words)[:LONGEST_NAME].lstrip("0123456789_") or "value"
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(candidate for candidate in (name, *numbered) if candidate not in taken)


def _caveat(place: Place) -> str:
    assert place.attempt
    if not place.attempt.outcome:
        return "The unit is still running, so this is the value so far."
    if place.attempt.outcome != SUCCEEDED:
        return "This attempt didn't succeed. Results are taken from those that do."
    return ""
