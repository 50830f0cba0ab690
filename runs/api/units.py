import mimetypes
from collections.abc import Iterator
from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs import actions
from runs.api import resuming
from runs.api.base import BYTES, PAGING, View, route, user_content
from runs.api.files import ANNOTATED, is_annotated
from runs.core.problems import Invalid
from runs.core.states import STATES
from runs.core.wording import suggestion
from runs.errors import NotFound
from runs.models import Attempt, Run, Task, Unit
from runs.queries import by_point, lookup, objects, output_lists, replay, shapes
from runs.results import inputs, readings
from runs.store import archives, blobs
from runs.store.logs import Log
from runs.store.spooling import Spooled
from workers.protocol.files import Entry, manifest_lines, read_manifest

_LOG_QUERY: dict[str, Any] = {"attempt": int, "offset": int, "limit": int, "download": bool}
_ANY_FILE = {"description": "The file as it was written, with the media type that its name suggests."}


class UnitView(View):
    run: Run
    task: Task

    def find_task(self, run: int, task: str) -> Task:
        self.run = lookup.run(run)
        self.task = lookup.task(self.run, task)
        return self.task

    def find(self, run: int, task: str, index: int) -> tuple[Unit, Attempt | None]:
        unit = lookup.unit(self.find_task(run, task), index)
        return unit, lookup.attempt(unit, self.number("attempt"))

    @property
    def wants_download(self) -> bool:
        return self.request.query_params.get("download", "").lower() in ("1", "true")

    def on_server(self, entry: Entry) -> bool:
        return self.task.spec.work.keep != "host" or "link" in entry or blobs.is_stored(entry["sha256"])


class Units(UnitView):
    @route(
        "list_units",
        "A task's units, in index order",
        {200: shapes.page_of(shapes.Unit)},
        query={"state": str} | PAGING,
    )
    def get(self, request: Request, run: int, task: str) -> HttpResponseBase:
        units = self.find_task(run, task).units.defer("checkpoint")
        if state := request.query_params.get("state"):
            if unknown := set(state.split(",")) - set(STATES):
                raise Invalid(f'"{min(unknown)}" is not a state{suggestion(min(unknown), STATES)}')
            units = units.filter(state__in=state.split(","))
        return self.page(units, "index", lambda listed: objects.units(self.run, self.task, listed))


class Points(UnitView):
    @route("list_points", "Each point's results, over its replicates", {200: shapes.Points})
    def get(self, request: Request, run: int, task: str) -> HttpResponseBase:
        points = by_point.points_of(self.find_task(run, task))
        return Response({"results": [by_point.document(point) for point in points], "next": None})


class OneUnit(UnitView):
    @route("get_unit", "A unit, with each attempt's provenance", {200: shapes.Unit})
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        unit = lookup.unit(self.find_task(run, task), index)
        return Response(objects.units(self.run, self.task, [unit], detailed=True)[0])


class CancelUnit(UnitView):
    @route("cancel_unit", "Stop one unit, and let the others go on", {200: shapes.Unit})
    def post(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        unit = lookup.unit(self.find_task(run, task), index)
        actions.cancel_unit(self.run.id, self.task.id, unit.index, self.caller)
        return Response(objects.units(self.run, self.task, [lookup.unit(self.task, index)])[0])


class UnitLog(UnitView):
    @route("get_log", "An attempt's log, from an offset", {(200, "text/plain"): BYTES}, query=_LOG_QUERY)
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        return self.serve("log", *self.find(run, task, index))

    def serve(self, stream: str, unit: Unit, attempt: Attempt | None) -> HttpResponseBase:
        # The attempt was read first: if it had ended by then, the size that follows is final.
        log = Log.of(attempt, self.run.id, stream).checked() if attempt else None
        size, offset, limit = (
            log.size if log else 0,
            self.number("offset", low=-(2**62)) or 0,
            self.number("limit"),
        )
        start = max(0, size + offset) if offset < 0 else min(offset, size)
        end = size if limit is None else min(size, start + limit)
        name = f"run-{self.run.id}-{self.task.name}-{unit.index}.{'log' if stream == 'log' else 'jsonl'}"
        chunks = log.chunks(start, end) if log else iter(())
        response = user_content(
            chunks, "text/plain; charset=utf-8", name, size=end - start, download=self.wants_download
        )
        response["X-Log-Offset"], response["X-Log-Size"] = start, size
        response["X-Log-Attempt"] = attempt.number if attempt else self.number("attempt") or 0
        response["X-Log-Complete"] = (
            "true" if (attempt.outcome if attempt else not unit.is_active) else "false"
        )
        response["Cache-Control"] = "no-store"
        return response


class UnitProgress(UnitLog):
    @route(
        "get_progress", "An attempt's progress, as JSON lines", {(200, "text/plain"): BYTES}, query=_LOG_QUERY
    )
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        return self.serve("progress", *self.find(run, task, index))


class UnitCurves(UnitView):
    @route(
        "get_curves", "The values behind an attempt's results", {200: shapes.Curves}, query={"attempt": int}
    )
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        _, attempt = self.find(run, task, index)
        return Response({"curves": readings.curves_of(attempt)})


class Replay(UnitView):
    @route("get_replay", "What it takes to run a unit elsewhere", {200: shapes.Replay})
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        unit = lookup.unit(self.find_task(run, task), index)
        return Response(replay.document(self.run, self.task, unit, lookup.attempt(unit)))


class Outputs(UnitView):
    @route(
        "list_outputs",
        "An attempt's outputs",
        {200: shapes.page_of(shapes.File)},
        query={"attempt": int} | PAGING,
    )
    def get(self, request: Request, run: int, task: str, index: int) -> HttpResponseBase:
        _, attempt = self.find(run, task, index)
        if not attempt:
            return self.slice(())
        return self.slice(
            output_lists.of_attempt(attempt).entries,
            lambda listed: [
                e if self.on_server(e) else e | {"kept_on": attempt.lease.host.name} for e in listed
            ],
        )


class Output(UnitView):
    @route(
        "get_output", "One output file", {(200, "*/*"): _ANY_FILE}, query={"attempt": int, "download": bool}
    )
    def get(self, request: Request, run: int, task: str, index: int, path: str) -> HttpResponseBase:
        _, attempt = self.find(run, task, index)
        entries = output_lists.of_attempt(attempt).by_address
        if not attempt or not (entry := entries.get(path)):
            raise NotFound(f'Unit {index} of {task} has no output "{path}"{suggestion(path, entries)}')
        if "link" in entry:
            raise NotFound(f'"{path}" is a link to "{entry["link"]}", not a file.')
        if not self.on_server(entry):
            raise NotFound(f'"{path}" was kept on {attempt.lease.host}, as the task has `keep: host`.')
        kind, encoding = mimetypes.guess_type(path)
        kind = "application/octet-stream" if encoding or not kind or "script" in kind else kind
        kind += "; charset=utf-8" if kind.startswith("text/") else ""
        blobs.require_sound([entry])
        name = path.rpartition("/")[2]
        return resuming.stored_file(request, entry["sha256"], kind, name, download=self.wants_download)


class OutputArchive(UnitView):
    @route(
        "download_outputs",
        "A tar of a task's outputs, or one unit's",
        {(200, "application/x-tar"): BYTES},
        query={"unit": int, "attempt": int} | ANNOTATED,
    )
    def get(self, request: Request, run: int, task: str) -> HttpResponseBase:
        index = self.number("unit") if self.find_task(run, task).swept else self.number("unit") or 0
        annotated = is_annotated(request)
        listing = Spooled(manifest_lines(self._entries(index)))
        if not annotated:  # a plain tar can't say that a file is lost, so that is found out first
            blobs.require_sound(read_manifest(listing.lines()))
        name = f"run-{run}-{task}{'' if index is None else f'-{index}'}.tar"
        return resuming.archive(
            request, lambda: archives.stream_tar(read_manifest(listing.lines()), annotated=annotated), name
        )

    def _entries(self, index: int | None) -> Iterator[Entry]:
        if index is None:
            return filter(self.on_server, inputs.outputs_of(self.run, self.task))
        _, attempt = self.find(self.run.id, self.task.name, index)
        return filter(self.on_server, (attempt and attempt.outputs) or ())
