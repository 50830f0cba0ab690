"""The Code tab of a run, and what pages ask about its files."""

import mimetypes
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse, StreamingHttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import content_disposition_header

from runs.comparison.code import PAGE_BUDGET
from runs.core import source_edits
from runs.core.comparison import patch
from runs.core.problems import Invalid
from runs.core.states import SUCCEEDED
from runs.errors import Damaged, NotFound, Refusal
from runs.middleware import USER_CONTENT_POLICY
from runs.models import Run
from runs.pages import previews
from runs.pages.code import edits, files
from runs.pages.code.lines import Lines
from runs.pages.comparison import diffs
from runs.pages.place import find_unit
from runs.pages.responses import paged
from runs.pages.run import render_tab
from runs.queries import lookup
from runs.reuse import lineage
from runs.store import blobs
from simweb_formats import decoding
from workers.protocol.files import Entry

LARGEST_SHOWN = 8 * 10**6
LISTED_FILES = 200
SHOWN_EDITED_LINES = 60
NAMES_A_REQUEST = 100


def browse(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    entries = files.of_sources(found.sources)
    path = request.GET.get("path", "").strip("/")
    entry = entries.get(path)
    folder = path.rpartition("/")[0] if entry else path
    named: list[dict[str, Any]] = [
        {"path": name, "size": own.get("size", 0)} for name, own in entries.items()
    ]
    items = previews.listing(named, folder)
    shown: dict[str, Any] = {}
    if folder and not items:
        shown |= {"missing": path, "left_out": _why_left_out(found, path)}
        folder = ""
        items = previews.listing(named, "")
    if search := request.GET.get("search", "").strip().lower():
        items = [own | {"name": own["path"]} for own in named if search in own["path"].lower()]
    changed = _changed(found)
    listed = paged(request, items, LISTED_FILES)
    for item in listed:
        item["changed"] = item["path"] in changed
    if entry:
        shown |= _file(request, found, path, entry)
    else:
        shown["edited"] = _edited(found)
    crumbs = [(name, "/".join(folder.split("/")[:depth])) for depth, name in enumerate(folder.split("/"), 1)]
    return render_tab(
        request,
        found,
        "code",
        page=listed,
        count=len(entries),
        crumbs=crumbs if folder else [],
        is_changed=path in changed,
        mend=_mending_address(found),
        **shown,
    )


def _changed(run: Run) -> set[str]:
    return {
        files.prefix_of(run.sources, source["name"]) + path
        for source in run.sources
        for path in source.get("changed_files") or ()
    }


def _why_left_out(run: Run, path: str) -> str:
    for source in run.sources:
        for item in source.get("left_out") or ():
            absent = files.prefix_of(run.sources, source["name"]) + item["path"].rstrip("/")
            if f"{path}/".startswith(f"{absent}/"):
                return item["reason"]
    return ""


def _mending_address(run: Run) -> str:
    """What a failed run has finished is kept, so that only the rest runs again."""
    query = {"from": run.id}
    has_failures = run.state != SUCCEEDED or run.tasks.filter(failed__gt=0).exists()
    if has_failures and not run.is_active:
        query["reuse"] = run.id
    return f"{reverse('new-run')}?{urlencode(query)}"


def _edited(run: Run) -> list[diffs.Listing]:
    listings = []
    budget = PAGE_BUDGET
    for change in edits.changes(run):
        budget -= change.size
        listing = diffs.of_change(change, budget >= 0, SHOWN_EDITED_LINES)
        if change.path == files.workflow_file(run):
            listing.new_address = files.workflow_address(run.id)
        elif change.new:
            listing.new_address = files.address(run.id, change.path)
        listings.append(listing)
    return listings


def _file(request: HttpRequest, run: Run, path: str, entry: Entry) -> dict[str, Any]:
    shown: dict[str, Any] = {"path": path, "entry": entry}
    if "link" in entry:
        return shown
    try:
        content = blobs.read(entry["sha256"], LARGEST_SHOWN)
    except (Damaged, NotFound) as error:
        return shown | {"fault": Damaged(repr(path), getattr(error, "fault", "missing"))}
    if previews.is_image(path):
        return shown | {"is_image": True}
    if entry["size"] > LARGEST_SHOWN:
        return shown | {"is_too_large": True}
    with suppress(UnicodeError):
        text = decoding.decode_text(content).text
        if "\0" not in text:
            shown["lines"] = Lines(request, path, text)
            shown["is_workflow"] = path == files.workflow_file(run)
            shown["differs"] = shown["is_workflow"] and text.splitlines() != run.text.splitlines()
            shown["is_editable"] = entry["size"] <= source_edits.LARGEST_EDITED
    return shown


def _entry(run: Run, path: str) -> Entry:
    entry = files.of_sources(run.sources).get(path)
    if not entry or "link" in entry:
        raise NotFound(f'Run {run.id} has no file "{path}".')
    return entry


def content(request: HttpRequest, run: int) -> HttpResponseBase:
    path = request.GET.get("path", "")
    entry = _entry(lookup.run(run), path)
    kind = mimetypes.guess_type(path)[0] if previews.is_image(path) else None
    headers = _download_headers(path.rpartition("/")[2]) | {"Content-Length": str(entry["size"])}
    return StreamingHttpResponse(
        blobs.stream(entry["sha256"]), content_type=kind or "application/octet-stream", headers=headers
    )


def edits_as_patch(request: HttpRequest, run: int) -> HttpResponse:
    found = lookup.run(run)
    if not (changes := edits.changes(found)):
        messages.error(request, f"Run {found.id} has no patch, as none of its files was edited here.")
        return redirect("run-code", found.id)
    text = b"".join(map(patch.as_patch, changes))
    return HttpResponse(text, "text/x-diff", headers=_download_headers(f"run-{found.id}.patch"))


def _download_headers(name: str) -> dict[str, str]:
    return {
        "Content-Disposition": content_disposition_header(True, name) or "attachment",
        "Content-Security-Policy": USER_CONTENT_POLICY,
    }


def for_editing(request: HttpRequest, run: int) -> HttpResponse:
    """With `path`, that file's text. Without, the paths that hold `search`."""
    try:
        found = lookup.run(run)
        if "path" not in request.GET:
            search = request.GET.get("search", "").lower()
            paths = [path for path in files.of_sources(found.sources) if search in path.lower()]
            paths = [path for path in paths if path != files.workflow_file(found)]
            return JsonResponse({"paths": paths[:LISTED_FILES]})
        return JsonResponse(_editable(found, request.GET["path"]))
    except (Invalid, Refusal) as error:
        return JsonResponse({"problem": str(error)})


def _editable(run: Run, path: str) -> dict[str, Any]:
    if path == files.workflow_file(run):
        raise Invalid(f"{path} is the workflow, so edit it under Workflow")
    entry = files.of_sources(run.sources).get(path)
    if not entry:
        return {"base": "", "text": None}
    if "link" in entry:
        raise Invalid(f"{path} is a link to {entry['link']}; edit that file")
    if entry["path"] != previews.spelled(entry["path"]):
        raise Invalid(f"{path} can't be edited here, as its name isn't Unicode")
    source_edits.check_size(path, entry["size"])
    text, _ = source_edits.editable(path, blobs.read(entry["sha256"]))
    return {"base": entry["sha256"], "text": text}


def named_in_the_log(request: HttpRequest, **address: Any) -> HttpResponse:
    """Each name's address, in the code that wrote the log: for a reused unit, an earlier run's."""
    place = find_unit(request, **address)
    maker = lineage.making_task(place.task, place.attempt)
    if not maker:
        return JsonResponse({})
    found = files.named_in_a_log(maker.run, request.GET.getlist("name")[:NAMES_A_REQUEST])
    return JsonResponse({name: files.address(maker.run_id, path) for name, path in found.items()})
