"""What all of a comparison's pages share: its settings, its study, and the run that is shown in detail."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.urls import reverse

from runs.comparison import options
from runs.comparison.code import PAGE_BUDGET, CodeDiff
from runs.comparison.overview import Study
from runs.core.comparison import display, environments
from runs.core.comparison.patch import FileChange
from runs.core.comparison.points import Pair
from runs.core.comparison.run_table import UnknownSortKey, check_baseline
from runs.core.comparison.values import AGREEING, UNFINISHED
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.errors import NotFound
from runs.models import Run
from runs.pages.code.files import address_from_diff, workflow_address
from runs.pages.comparison import diffs
from runs.pages.responses import page

_FALLIBLE = ("baseline", "against", "rtol", "atol", "ignore", "differences", "noise", "alpha")
# These go with the viewer from tab to tab.
SETTINGS = ("runs", "group", *_FALLIBLE, "sort")
MOST_WATCHED_RUNS = 20


class Scene:
    """A setting may be half typed, or name what is gone. It is then set aside, and the others still apply."""

    def __init__(self, request: HttpRequest) -> None:
        self.request = request
        self.query = request.GET.copy()  # the settings that apply
        self.problems: list[str] = []
        self._drop_deleted_runs()
        runs = options.chosen_runs(self.query)
        for name in _FALLIBLE:
            self._try_setting(name, runs)
        asked = options.options(self.query)
        try:
            self.study = Study(runs, asked)
        except UnknownSortKey as problem:
            self._set_aside("sort", problem)
            self.study = Study(runs, replace(asked, sort=""))
        self.table = self.study.table
        against = options.run_number(self.query, "against")
        newest = max(self.table.others, key=lambda record: record.id, default=self.table.baseline)
        self.record = next((record for record in self.table.others if record.id == against), newest)
        self.other = self.study.runs[self.record.id]

    def _drop_deleted_runs(self) -> None:
        """While enough are left to compare."""
        named = options.items(self.query, "runs")
        numbers = [number for number in map(whole, named[: options.MOST_RUNS]) if number is not None]
        gone = set(numbers).difference(Run.objects.filter(id__in=numbers).values_list("id", flat=True))
        left = [text for text in named if whole(text) not in gone]
        if gone and (len(left) > 1 or self.query.get("group")):
            self.query["runs"] = ",".join(left)
            self.problems += [f"There is no run {number}, so it is left out." for number in sorted(gone)]

    def _try_setting(self, name: str, runs: list[Run]) -> None:
        alone = QueryDict(mutable=True)
        alone.setlist(name, self.query.getlist(name))
        try:
            options.run_number(alone, "against")
            check_baseline(options.options(alone).baseline, [run.id for run in runs])
        except (Invalid, NotFound) as problem:
            self._set_aside(name, problem)

    def _set_aside(self, name: str, problem: Exception) -> None:
        del self.query[name]
        text = str(problem)
        if not text.endswith((".", "?")):
            text += "."
        self.problems.append(f"{text} The page is shown without that setting.")

    def _encoded(self, names: Iterable[str], **more: object) -> str:
        kept = QueryDict(mutable=True)
        for name in names:
            kept.setlist(name, self.query.getlist(name))
        for name, value in more.items():
            kept[name] = str(value)
        return kept.urlencode(safe=",@")

    @cached_property
    def settings(self) -> str:
        return self._encoded(SETTINGS)

    def table_export(self, *, searched: bool = False) -> str:
        """The API's address for the overview's table."""
        names = [*SETTINGS, "search"] if searched else SETTINGS
        return f"{reverse('api-compare')}?{self._encoded(names)}"

    def units_export(self, **more: object) -> str:
        """The API's address for the points or outputs of the two runs that are shown."""
        runs = f"{self.study.baseline.id},{self.other.id}"
        query = self._encoded(("rtol", "atol", "ignore", "differences", "search"), runs=runs, **more)
        return f"{reverse('api-compare-units')}?{query}"

    def named(self, pair: Pair) -> dict[str, Any]:
        """A point's page is addressed by a run's unit, so it stays the same when the baseline changes."""
        run = self.other if pair.other else self.study.baseline
        return {
            "pair": pair,
            "point": display.point_text(pair.either.point, pair.either.replicate),
            "address": f"task={pair.task}&unit={pair.either.index}&of={run.id}",
            "standing": self.standing(pair),
        }

    def standing(self, pair: Pair) -> dict[str, str]:
        """For `standing.html`. A point's trouble says more than its status, so it sets the colour."""
        if pair.status in AGREEING and not pair.values:
            return {"text": "without results", "tone": UNFINISHED}
        text = display.status_text(pair.status, (self.study.baseline.id, self.other.id), pair.troubles)
        return {"text": text, "tone": next(filter(None, pair.troubles), pair.status)}

    def render(self, tab: str, **context: Any) -> HttpResponse:
        study = self.study
        heads = [
            {"run": study.runs[record.id], "label": study.labels[record.id]} for record in self.table.records
        ]
        active = [f"run.{run.id}" for run in study.runs.values() if run.is_active]
        shared = {
            "scene": self,
            "tab": tab,
            "heads": heads,
            "baseline": study.baseline,
            "other": self.other,
            "topics": ",".join(active[:MOST_WATCHED_RUNS]),
            "export": self.table_export(searched=tab == "overview"),
        }
        return page(self.request, f"comparison/{tab}.html", shared | context)

    @cached_property
    def diff(self) -> CodeDiff:
        return self.study.code(self.other)

    def changes(self, files: Iterable[FileChange], most_lines: int) -> dict[str, Any]:
        diff = self.diff
        shown = []
        for change, readable in diff.within(PAGE_BUDGET, list(files)):
            listing = diffs.of_change(change, readable, most_lines)
            is_prefixed = max(len(diff.baseline.sources), len(diff.other.sources)) > 1
            if change.old:
                listing.old_address = address_from_diff(diff.baseline, change.old["path"], is_prefixed)
            if change.new:
                listing.new_address = address_from_diff(diff.other, change.new["path"], is_prefixed)
            shown.append(listing)
        if diff.workflow:
            shown.insert(0, diffs.of_hunks(self.other.file, diff.workflow, most_lines))
            shown[0].notes.append("the workflow as submitted")
            shown[0].old_address = workflow_address(diff.baseline.id)
            shown[0].new_address = workflow_address(diff.other.id)
        facts = environments.changes(self.table.baseline.facts, self.record.facts)
        unchecked = environments.unchecked(self.table.baseline.facts, [self.record.facts])
        return {"listings": shown, "file_count": len(diff.files), "facts": facts, "unchecked": unchecked}
