"""`compare/`, `compare/units/` and `diff/`."""

from collections.abc import Iterator
from itertools import chain

from django.http import HttpResponse, HttpResponseBase, QueryDict
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import BYTES, View, route, user_content
from runs.comparison import options, shapes, units
from runs.comparison.code import CodeDiff
from runs.comparison.overview import Study
from runs.core.comparison import display, environments, unit_lines
from runs.core.comparison.run_table import Options
from runs.core.comparison.values import MISSING
from runs.core.problems import Invalid
from runs.core.strict_json import strict_json
from runs.core.wording import quoted, suggestion
from runs.pages.responses import csv_download
from runs.store import blobs
from runs.store.spooling import Spooled, SpooledRecords

FORMATS = ("json", "csv", "markdown")
MARKDOWN = "text/markdown; charset=utf-8"
_SHARED: dict[str, type] = {
    "runs": str,
    "differences": bool,
    "rtol": str,
    "atol": float,
    "ignore": str,
    "search": str,
    "outputs": bool,
    "format": str,
}
_EXPORTS: dict[object, object] = {(200, "text/csv"): BYTES, (200, "text/markdown"): BYTES}


def _format(query: QueryDict) -> str:
    form = query.get("format") or "json"
    if form not in FORMATS:
        raise Invalid(f"{quoted(form)} is not a format{suggestion(form, FORMATS)}")
    return form


def _markdown(text: str) -> HttpResponseBase:
    body = text.encode()
    return user_content(iter([body]), MARKDOWN, size=len(body))


class Compare(View):
    @route(
        "compare_runs",
        "Runs side by side, with a verdict",
        {200: shapes.Comparison} | _EXPORTS,
        query=_SHARED
        | {"group": str, "baseline": str, "sort": str, "check": bool, "noise": bool, "alpha": float},
    )
    def get(self, request: Request) -> HttpResponseBase:
        asked = request.query_params
        form = _format(asked)
        checked = options.flag(asked, "check")
        study = Study(
            options.compared_runs(asked),
            options.options(asked),
            thorough=checked,
            with_outputs=options.flag(asked, "outputs"),
        )
        if form == "csv":
            rows = (study.table.row(record).values() for record in study.table.records)
            cells = ([None if value is MISSING else value for value in row] for row in rows)
            return csv_download("comparison.csv", [study.table.columns, *cells])
        document = study.document(checked=checked)
        if form == "markdown":
            return _markdown(display.markdown(document))
        return Response(document)


class CompareUnits(View):
    @route(
        "compare_units",
        "Two runs' units, paired by point, with each summary value and output",
        {200: shapes.UnitComparison} | _EXPORTS,
        query=_SHARED | {"task": str, "unit": int, "values": bool, "patches": str, "limit": int},
    )
    def get(self, request: Request) -> HttpResponseBase:
        asked = request.query_params
        form = _format(asked)
        if form != "json" and asked.get("limit"):
            raise Invalid("limit goes only with JSON, as a table can't say that it was cut short")
        runs = options.two_runs(asked)
        study = Study(runs, options.options(asked))
        comparison = units.UnitComparison(
            study,
            study.runs[study.others[0].id],
            task=asked.get("task", ""),
            unit=self.number("unit"),
            with_outputs=options.flag(asked, "outputs", True),
            with_values=options.flag(asked, "values", True),
            patches=options.choices(asked, "patches", units.PATCHES),
            limit=self.number("limit"),
        )
        if form == "json":
            return _units_as_json(comparison)
        document = {"units": SpooledRecords(comparison.units())} | comparison.totals()
        if form == "csv":
            return csv_download("comparison-by-point.csv", unit_lines.records(document))
        table = Spooled(line.encode() for line in unit_lines.markdown(document))
        return user_content(table.chunks(), MARKDOWN, size=table.size)


def _units_as_json(comparison: units.UnitComparison) -> HttpResponseBase:
    def listed() -> Iterator[bytes]:
        separator = b""
        for unit in comparison.units():
            yield separator + strict_json(unit)
            separator = b","

    # All is worked out before anything is sent, so that an error is a refusal and never half a list.
    spooled = Spooled(listed())
    head = strict_json(comparison.totals()).removesuffix(b"}") + b',"units":['
    tail = b"]}"
    chunks = chain([head], spooled.chunks(), [tail])
    if spooled.size < blobs.CHUNK:
        return HttpResponse(b"".join(chunks), content_type="application/json")
    return user_content(chunks, "application/json", size=len(head) + spooled.size + len(tail))


class Diff(View):
    @route(
        "diff_runs",
        "How the code, workflow and environment changed from one run to another",
        {200: shapes.Diff},
        query={"runs": str, "source": str, "binary": bool},
    )
    def get(self, request: Request) -> HttpResponseBase:
        asked = request.query_params
        runs = options.two_runs(asked)
        code = CodeDiff(*runs, asked.get("source", "")).document(options.flag(asked, "binary", True))
        study = Study(runs, Options())
        before = study.table.baseline
        after = study.others[0]
        facts = [
            {"key": change.key, "values": [change.baseline, change.other], "tasks": change.tasks}
            for change in environments.changes(before.facts, after.facts)
        ]
        unchecked = environments.unchecked(before.facts, [after.facts])
        return Response(code | {"environment": facts, "environment_unchecked": unchecked})
