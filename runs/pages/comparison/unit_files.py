"""One point's files in two runs, for the page: images, tables, texts, logs and progress."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

from django.urls import reverse

from runs.comparison import arrays, outputs
from runs.comparison.logs import LogDiff
from runs.comparison.outputs import Output
from runs.core import summaries
from runs.core.comparison.patch import raw
from runs.core.comparison.points import Pair, Result
from runs.core.problems import Invalid
from runs.errors import Refusal
from runs.models import Attempt, Run
from runs.pages import previews
from runs.pages.comparison import diffs
from runs.pages.comparison.diffs import Listing
from runs.results import readings
from runs.store import blobs
from runs.store.logs import Log
from simweb_formats import kinds
from simweb_formats.findings import DIFFERENT, IDENTICAL, PENDING

SHOWN_LINES, SHOWN_TABLE_LINES = 400, 12
PLOTTED_COLUMNS = 6
SHOWN_FIELDS = 100


class UnitFiles:
    def __init__(self, runs: Sequence[Run], pair: Pair) -> None:
        self.runs, self.pair = runs, pair
        self.attempts = [self._attempt(run, side) for run, side in zip(runs, pair.sides, strict=True)]
        self.addresses = [
            side and reverse("unit", args=[run.id, pair.task, side.index])
            for run, side in zip(runs, pair.sides, strict=True)
        ]

    def _attempt(self, run: Run, result: Result | None) -> Attempt | None:
        attempts = Attempt.objects.counting().filter(unit__task__run=run.id, unit__task__name=self.pair.task)
        return attempts.filter(unit__index=result.index).first() if result else None

    def _streams(self, name: str) -> list[Log | None]:
        return [
            Log.of(a, run.id, name) if a else None for run, a in zip(self.runs, self.attempts, strict=True)
        ]

    def outputs(self, first: str) -> list[Output]:
        """The one asked for, then those that differ, pictures first."""

        def order(file: Output) -> tuple[bool, ...]:
            asked = previews.spelled(file.path) == first
            return not asked, file.same_bytes, not previews.is_image(file.path)

        before, after = (attempt.outputs if attempt else None for attempt in self.attempts)
        return sorted(outputs.of_pair(self.pair, before, after), key=order)

    def view(self, file: Output) -> dict[str, Any]:
        entries = file.baseline, file.other
        sides = [
            {
                "run": run.id,
                "source": entry and "sha256" in entry and f"/api/v1{address}outputs/{quote(raw(file.path))}",
            }
            for run, address, entry in zip(self.runs, self.addresses, entries, strict=True)
        ]
        view: dict[str, Any] = {"file": file, "sides": sides}
        if not file.on_server:
            files = [entry for entry in entries if entry and "sha256" in entry]
            stored = [entry for entry in files if blobs.is_stored(entry["sha256"])]
            return view | {"absent": True, "fault": next(blobs.faults(stored), None)}
        view["image"] = previews.is_image(file.path)
        if file.same_bytes:
            return view
        finding = file.finding
        # A table's steady columns are worth seeing, but not the hundreds of a file's steady attributes.
        view["fields"] = [one for one in file.fields if one.status != IDENTICAL or ":" not in one.name][
            :SHOWN_FIELDS
        ]
        view["more_fields"] = finding.field_count - len(view["fields"])
        has_arrays = finding.format in kinds.OF_ARRAYS
        if has_arrays or file.is_table:
            view |= self._arrays(file)
        if file.is_table:
            view |= self._curves(file)
        if not (has_arrays or view["image"] or finding.basis == PENDING):
            most = SHOWN_TABLE_LINES if file.is_table else SHOWN_LINES
            view["listing"] = diffs.of_change(file.change, file.is_readable, most)
        view["unfolded"] = file.status == DIFFERENT or finding.format != "image"
        if view.get("curves"):
            view["unfolded"] = False
        return view

    def _arrays(self, file: Output) -> dict[str, Any]:
        baseline, other = (run.id for run in self.runs)
        source = (
            f"/api/v1{self.addresses[1]}arrays/?baseline={baseline}&path={quote(previews.spelled(file.path))}"
        )
        return {
            "arrays": source,
            "runs": f"{baseline},{other}",
            "places": [[one.name, ",".join(map(str, one.index))] for one in file.fields if one.place],
            "identity": hashlib.sha256(source.encode()).hexdigest()[:16],
        }

    def _curves(self, file: Output) -> dict[str, Any]:
        """Over every row, with the columns that moved most ahead of the others."""
        if file.change.size > previews.LARGEST_PLOTTED:
            return {}
        moved = [one.name for one in file.fields if one.status != IDENTICAL]
        try:
            drawn = arrays.table_curves(
                list(filter(None, (file.baseline, file.other))), moved, PLOTTED_COLUMNS
            )
        except (Invalid, Refusal):
            return {}
        if not all(drawn["curves"]):
            return {}
        return {
            "curves": summaries.strict(drawn["curves"]),
            "rows": drawn["rows"],
            "plot_note": previews.plot_note(drawn),
        }

    @cached_property
    def log(self) -> Listing:
        diff = LogDiff(self._streams("log"))
        listing = diffs.of_hunks("Log", diff.hunks, SHOWN_LINES)
        if not diff.complete:
            listing.notes.append("1 MB from where they part")
        if diff.same:
            listing.notes.append("identical" if any(diff.sizes) else "empty")
        return listing

    @cached_property
    def progress(self) -> list[str | None]:
        """Where each run's curves are served."""
        found = [
            f"{address}progress/curves/" if stream and stream.size else None
            for address, stream in zip(self.addresses, self._streams("progress"), strict=True)
        ]
        return found if any(found) else []

    @cached_property
    def curves(self) -> list[str | None]:
        """Where the values behind each run's `results` are served."""
        found: list[str | None] = []
        for run, attempt in zip(self.runs, self.attempts, strict=True):
            source = None
            if attempt and readings.curves_of(attempt):
                source = reverse("api-curves", args=[run.id, self.pair.task, attempt.index])
            found.append(source)
        return found if any(found) else []
