"""A unit: its log, outputs, progress and provenance, attempt by attempt."""

import mimetypes
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.urls import reverse
from django.utils.http import content_disposition_header

from runs.core import summaries
from runs.core.query_numbers import whole
from runs.core.states import FAILED, RUNNING, SUCCEEDED
from runs.errors import Conflict, Damaged, NotFound, Refusal
from runs.hosts import live_files
from runs.middleware import USER_CONTENT_POLICY
from runs.models import Attempt
from runs.pages import environment, log_search, previews, progress_curves, unit_command
from runs.pages.place import Place, find_unit
from runs.pages.responses import page, paged, viewer
from runs.queries import output_lists
from runs.results import failures
from runs.reuse import lineage
from runs.store.logs import Log

SHOWN_RESULTS = 100
END_BYTES = 20_000


def _render(request: HttpRequest, place: Place, tab: str, **extra: Any) -> HttpResponse:
    attempt, unit = place.attempt, place.unit
    counts = attempt is not None and attempt.number == unit.attempt
    results = list(islice(summaries.leaves(unit.summary if counts else None), SHOWN_RESULTS + 1))
    context = vars(place) | {
        "path": place.path,
        "tab": tab,
        "may_cancel": unit.is_active and place.run.can_be_changed_by(viewer(request)),
        "attempts": Attempt.objects.filter(unit=unit).begun().defer("outputs").order_by("-number")[:50],
        "chosen": f"?attempt={attempt.number}" if attempt and "attempt" in request.GET else "",
        "params": unit.point | _params(place),
        "results": results[:SHOWN_RESULTS],
        "more_results": len(results) > SHOWN_RESULTS,
    }
    if attempt and attempt.outcome not in ("", SUCCEEDED):
        context["cause"] = failures.cause(attempt.outcome, attempt.exit_code, attempt.message)
    if unit.state == FAILED:
        context["replay"] = f"simweb replay {place.run.id} {place.task.name} ../debug --unit {unit.index}"
    return page(request, f"unit/{tab}.html", context | extra)


def _params(place: Place) -> dict[str, str]:
    """Those with which it was computed, which for a reused unit may not be its run's."""
    maker = lineage.making_task(place.task, place.attempt)
    if maker and maker is not place.task:
        return maker.params_in(maker.run) | maker.spec.varying(place.unit.point)
    return place.task.params_in(place.run) | place.task.spec.varying(place.unit.point)


def log(request: HttpRequest, **address: Any) -> HttpResponse:
    place = find_unit(request, **address)
    fault = place.attempt and Log.of(place.attempt, place.run.id).fault()
    return _render(request, place, "log", fault=fault and Damaged("this log", fault))


def _stream(request: HttpRequest, address: dict[str, Any], stream: str = "log") -> Log:
    place = find_unit(request, **address)
    if not place.attempt:
        raise NotFound("This unit hasn't started.")
    return Log.of(place.attempt, place.run.id, stream).checked()


def search_log(request: HttpRequest, **address: Any) -> HttpResponse:
    text, start = request.GET.get("text", "")[:500], whole(request.GET.get("offset")) or 0
    return JsonResponse(log_search.search(_stream(request, address), text, start))


def log_line(request: HttpRequest, **address: Any) -> HttpResponse:
    offset = whole(request.GET.get("offset")) or 0
    return JsonResponse({"line": log_search.line_at(_stream(request, address), offset)})


def progress(request: HttpRequest, **address: Any) -> HttpResponse:
    place = find_unit(request, **address)
    sources = []
    if place.attempt and place.task.spec.work.results:
        source = reverse("api-curves", args=[place.run.id, place.task.name, place.unit.index])
        sources = [f"{source}?attempt={place.attempt.number}"]
    return _render(request, place, "progress", curve_sources=sources)


def curves(request: HttpRequest, **address: Any) -> HttpResponse:
    return JsonResponse(progress_curves.of(_stream(request, address, "progress")))


def outputs(request: HttpRequest, **address: Any) -> HttpResponse:
    place, path = find_unit(request, **address), request.GET.get("path", "")
    entries = output_lists.of_attempt(place.attempt).entries
    if not path:
        path = _worth_showing(entries)
    shown = _browse(request, entries, path)
    if (entry := shown["entry"]) and "link" not in entry and place.attempt:
        shown |= _stored_preview(place, place.attempt.number, entry)
    return _render(request, place, "outputs", **shown)


def _worth_showing(entries: list[Any]) -> str:
    top = [previews.spelled(entry["path"]) for entry in entries if "/" not in entry["path"]]
    return min(top, key=lambda path: (not previews.is_image(path), path == "summary.json"), default="")


def _browse(request: HttpRequest, entries: list[Any], path: str) -> dict[str, Any]:
    entry = next((entry for entry in entries if previews.spelled(entry["path"]) == path), None)
    folder = path.rpartition("/")[0] if entry else path
    items = previews.listing(entries, folder.strip("/"))
    missing = path if not items and folder.strip("/") else ""
    if missing:
        folder = ""
        items = previews.listing(entries, "")
    return {
        "missing": missing,
        "entry": entry,
        "file": path if entry else "",
        "folder": folder,
        "parent": folder.rpartition("/")[0] or "/",
        "page": paged(request, items, 100),
        "count": len(entries),
    }


def _stored_preview(place: Place, number: int, entry: Any) -> dict[str, Any]:
    path = entry["path"]
    source = f"/api/v1{place.path}outputs/{quote(path, errors='surrogateescape')}?attempt={number}"
    try:
        shown = previews.of_stored(entry)
    except Damaged as error:
        return {"fault": Damaged(repr(path), error.fault)}
    except NotFound:
        if place.task.spec.work.keep == "host":
            return {"absent": True}
        return {"fault": Damaged(repr(path), "missing")}
    name = previews.spelled(path)
    arrays = f"/api/v1{place.path}arrays/?attempt={number}&path={quote(name)}"
    # JSON is shown with other line breaks than it has.
    is_as_written = shown.kind in ("text", "table") and not name.lower().endswith(".json")
    return {
        "source": source,
        "arrays": arrays,
        "preview": shown,
        "name": name.rpartition("/")[2],
        "gives_results": is_as_written and not shown.has_arrays,
    }


def files(request: HttpRequest, **address: Any) -> HttpResponse:
    """A running unit's files, as its host has them now."""
    place, path = find_unit(request, **address), request.GET.get("path", "")
    shown: dict[str, Any] = {}
    if place.unit.state == RUNNING:
        try:
            shown = _browse(request, live_files.peek(place.unit).files, path)
            if shown["entry"]:
                shown |= _live_preview(place, shown["entry"])
        except Refusal as refusal:
            shown["problem"] = str(refusal)
    return _render(request, place, "files", **shown)


def _live_preview(place: Place, entry: Any) -> dict[str, Any]:
    path = entry["path"]
    name = previews.spelled(path)
    shown: dict[str, Any] = {"name": name.rpartition("/")[2]}
    if entry["size"] <= live_files.LARGEST_WHOLE:
        shown["source"] = f"{place.path}files/content/?path={quote(name)}"
        if previews.is_image(path):
            return shown | {"preview": previews.Preview("image")}
    start = live_files.peek(place.unit, path)
    preview = previews.preview(name, start.content, start.size)
    shown["preview"] = preview
    if preview.cut and preview.kind in ("text", "table"):
        with suppress(Conflict):  # an old worker sends only the start
            end = live_files.peek(place.unit, path, max(0, start.size - END_BYTES))
            shown["end"] = end.content.partition(b"\n")[2].decode(errors="replace")
    return shown


def file_content(request: HttpRequest, **address: Any) -> HttpResponse:
    place = find_unit(request, **address)
    unit = place.unit
    if unit.state != RUNNING:
        return HttpResponseRedirect(f"{place.path}files/")  # which says so, and leads to its outputs
    name = request.GET.get("path", "")
    paths = {previews.spelled(entry["path"]): entry["path"] for entry in live_files.peek(unit).files}
    if name not in paths:
        raise NotFound(f'This unit has no file "{name}".')
    kind = mimetypes.guess_type(name)[0] if previews.is_image(name) else None
    headers = {
        "Content-Disposition": content_disposition_header(True, name.rpartition("/")[2]) or "attachment",
        "Content-Security-Policy": USER_CONTENT_POLICY,
        "Cache-Control": "no-store",
    }
    return HttpResponse(
        live_files.whole(unit, paths[name]), kind or "application/octet-stream", headers=headers
    )


def provenance(request: HttpRequest, **address: Any) -> HttpResponse:
    place = find_unit(request, **address)
    attempt = place.attempt
    facts = attempt.facts if attempt else {}
    maker = lineage.making_task(place.task, attempt)
    return _render(
        request,
        place,
        "provenance",
        work=unit_command.of(place.unit, maker, _params(place)) if maker else None,
        maker=maker and maker.run_id,
        facts=environment.overview(facts),
        listings=environment.listings(facts),
        unseen=environment.unseen(facts) if attempt and attempt.outcome else [],
        inputs=((maker and maker.input_trees) or {}) | ((attempt and attempt.inputs) or {}),
    )
