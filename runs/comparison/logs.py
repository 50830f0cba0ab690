"""Two runs' logs of one point, as a diff that begins where they part."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from runs.comparison import results
from runs.core.comparison import line_diff
from runs.core.comparison.line_diff import Hunk
from runs.core.comparison.points import Pair
from runs.models import Run
from runs.store.logs import Log

# How much of each log is compared line by line, and the steps in which their equal start is skipped.
WINDOW = 1024**2
STEP = 64 * 1024


class LineStart(NamedTuple):
    offset: int = 0
    lines_before: int = 0


@dataclass
class LogDiff:
    logs: Sequence[Log | None]

    @cached_property
    def fault(self) -> str:
        """Why they can't be compared, if a log is damaged or missing."""
        for log in filter(None, self.logs):
            if fault := log.fault():
                return f"The server's copy of {log.name} is {fault}."
        return ""

    @cached_property
    def sizes(self) -> list[int]:
        return [log.size if log else 0 for log in self.logs]

    def _read(self, offset: int, limit: int) -> list[bytes]:
        return [log.read(offset, limit) if log else b"" for log in self.logs]

    @cached_property
    def _parting(self) -> LineStart | None:
        """A line shortly before the first difference. None if there is no difference."""
        earlier = here = LineStart()
        if self.fault:
            return here
        while True:
            old, new = self._read(here.offset, STEP)
            if old != new:
                return earlier
            if len(old) < STEP:
                return None
            earlier = here  # a step back, so that the diff has context above its first change
            whole_lines = old.rfind(b"\n") + 1
            here = LineStart(here.offset + (whole_lines or STEP), here.lines_before + old.count(b"\n"))

    @property
    def same(self) -> bool:
        return self._parting is None

    @property
    def size(self) -> int:
        """The bytes that `hunks` compares."""
        if not self._parting:
            return 0
        return sum(min(size - self._parting.offset, WINDOW) for size in self.sizes)

    @property
    def complete(self) -> bool:
        return not self._parting or max(self.sizes) - self._parting.offset <= WINDOW

    @cached_property
    def hunks(self) -> list[Hunk]:
        if self.fault:
            return line_diff.hunks(b"", f"[simweb] {self.fault}\n".encode(), 0)
        if not self._parting:
            return []
        start = self._parting
        texts = []
        for text, size in zip(self._read(start.offset, WINDOW), self.sizes, strict=True):
            is_cut = start.offset + WINDOW < size
            if is_cut and b"\n" in text:  # half a line would look like a change
                text = text[: text.rfind(b"\n") + 1]
            texts.append(text)
        return line_diff.hunks(texts[0], texts[1], start.lines_before)


def of_pairs(runs: Sequence[Run], pairs: Sequence[Pair]) -> list[LogDiff]:
    """Of a batch of pairs."""
    ids = [run.id for run in runs]
    units = [(pair.task, side.index) for pair in pairs for side in pair.sides if side]
    logs = {
        (run.id, task, index): Log(run.id, lease, index)
        for run in runs
        for task, index, lease in results.attempts_of(run, units).values_list(
            "unit__task__name", "index", "lease"
        )
    }

    def sides(pair: Pair) -> list[Log | None]:
        return [
            logs.get((run, pair.task, side.index)) if side else None
            for run, side in zip(ids, pair.sides, strict=True)
        ]

    return [LogDiff(sides(pair)) for pair in pairs]
