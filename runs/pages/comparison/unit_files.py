"""One point's files in two runs, for the page: images, tables, texts, logs and progress."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from django.urls import reverse

from runs.comparison import outputs
from runs.comparison.logs import LogDiff
from runs.comparison.outputs import Output
from runs.core.comparison.patch import raw
from runs.core.comparison.points import Pair, Result
from runs.errors import NotFound
from runs.models import Attempt, Run
from runs.pages import previews
from runs.pages.comparison import diffs
from runs.pages.comparison.diffs import Listing
from runs.results import readings
from runs.store import blobs
from runs.store.logs import Log

SHOWN_LINES, SHOWN_TABLE_LINES = 400, 12
PLOTTED_COLUMNS = 7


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
            return view | {"absent": True}
        if previews.is_image(file.path):
            return view | {"image": True}
        if not file.same_bytes:
            most = SHOWN_TABLE_LINES if file.table else SHOWN_LINES
            view["listing"] = diffs.of_change(file.change, file.is_readable, most)
            view["curves"] = self._curves(file) if file.table else None
        return view

    def _curves(self, file: Output) -> list[list[Any]] | None:
        found = []
        for entry in filter(None, (file.baseline, file.other)):
            with suppress(NotFound):
                start = blobs.read(entry["sha256"], previews.READ_BYTES)
                found.append(previews.preview(file.path, start, entry["size"]).curves[:PLOTTED_COLUMNS])
        return found if len(found) == 2 and all(found) else None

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
