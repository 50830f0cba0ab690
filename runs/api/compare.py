"""`compare/`, `compare/units/` and `diff/`."""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import BYTES, View, route, user_content
from runs.comparison import options, shapes, units
from runs.comparison.code import CodeDiff
from runs.comparison.overview import Study
from runs.core.comparison import display, environments
from runs.core.comparison.run_table import Options
from runs.core.comparison.values import MISSING
from runs.core.problems import Invalid
from runs.core.wording import quoted, suggestion
from runs.pages.responses import csv_download

FORMATS = ("json", "csv", "markdown")
_SHARED: dict[str, type] = {"runs": str, "differences": bool, "rtol": str, "atol": float, "ignore": str}


class Compare(View):
    @route(
        "compare_runs",
        "Runs side by side, with a verdict",
        {200: shapes.Comparison, (200, "text/csv"): BYTES, (200, "text/markdown"): BYTES},
        query=_SHARED
        | {"group": str, "baseline": int, "search": str, "sort": str, "check": bool, "format": str},
    )
    def get(self, request: Request) -> HttpResponseBase:
        asked = request.query_params
        if (form := asked.get("format") or "json") not in FORMATS:
            raise Invalid(f"{quoted(form)} is not a format{suggestion(form, FORMATS)}")
        study = Study(
            options.chosen_runs(asked), options.options(asked), thorough=options.flag(asked, "check")
        )
        if form == "csv":
            rows = (study.table.row(record).values() for record in study.table.records)
            cells = ([None if value is MISSING else value for value in row] for row in rows)
            return csv_download("comparison.csv", [study.table.columns, *cells])
        if form == "markdown":
            text = display.markdown(study.document()).encode()
            return user_content(iter([text]), "text/markdown; charset=utf-8", size=len(text))
        return Response(study.document())


class CompareUnits(View):
    @route(
        "compare_units",
        "Two runs' units, paired by point, with each summary value and output",
        {200: shapes.UnitComparison},
        query=_SHARED | {"task": str, "unit": int, "outputs": bool, "patches": str},
    )
    def get(self, request: Request) -> HttpResponseBase:
        asked = request.query_params
        runs = options.two_runs(asked)
        study = Study(runs, options.options(asked))
        other = runs[1] if study.baseline.id == runs[0].id else runs[0]
        comparison = units.UnitComparison(
            study,
            other,
            task=asked.get("task", ""),
            unit=self.number("unit"),
            with_outputs=options.flag(asked, "outputs", True),
            patches=options.choices(asked, "patches", units.PATCHES),
        )
        return Response(comparison.document())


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
        before, after = Study(runs, Options()).table.records
        facts = [
            {"key": change.key, "values": [change.baseline, change.other], "tasks": change.tasks}
            for change in environments.changes(before.facts, after.facts)
        ]
        return Response(code | {"environment": facts})
