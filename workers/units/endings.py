"""How a unit ended, and the `Finished` event that tells it, in the same words on any kind of host."""

import signal
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from workers.protocol.files import Entry
from workers.protocol.orders import Grant, Work
from workers.protocol.quantities import format_size, format_time
from workers.protocol.reports import Finished, Outcome
from workers.protocol.results import Rule, failure
from workers.units.log_limits import MAX_PROGRESS_BYTES
from workers.units.results.taking import Results

# After these, the unit's folder stays on the host for its owner to look into.
FOLDER_STAYS_AFTER: tuple[Outcome, ...] = ("failed", "timed_out", "out_of_memory")

PROGRESS_WAS_CUT = f"Only the first {format_size(MAX_PROGRESS_BYTES)} of its progress were kept."


class Ending(NamedTuple):
    """With no outcome, the unit never started, and goes back to the server's queue."""

    outcome: Outcome | None
    message: str = ""  # the cause, where the exit code doesn't tell it


def wants_results(work: Work, ending: Ending) -> bool:
    """Others wait for a stopped unit's share of the host, so as a rule its results are not read."""
    if ending.outcome == "cancelled":
        return work.watched
    return bool(work.results) and ending.outcome != "preempted"


def passed_time_limit(grant: Grant) -> Ending:
    return Ending("timed_out", f"It passed its time limit of {format_time(grant.time or 0)}.")


def passed_idle_time(grant: Grant) -> Ending:
    silence = format_time(grant.idle_time or 0)
    return Ending("timed_out", f"It wrote no log or progress for {silence} (idle_time).")


def killed_by_signal(number: int) -> Ending:
    return Ending("failed", f"It was killed by signal {number} ({signal.strsignal(number)}).")


def as_sentence(error: Exception) -> str:
    text = str(error).rstrip(".")
    return f"{text[:1].upper()}{text[1:]}."


class GatheredFiles(Protocol):
    """A unit's outputs or its checkpoint, as a launcher has gathered them."""

    warnings: list[str]
    failure: str  # set if a file could not be kept

    @property
    def entries(self) -> list[Entry]: ...


@dataclass
class FinalReport:
    """Gathers all that is to be told of a unit that has ended."""

    ending: Ending
    started_at: float
    ended_at: float
    exit_code: int | None = None
    peak_memory: int | None = None
    cpu_seconds: float | None = None
    warnings: list[str] = field(default_factory=list)
    outputs: list[Entry] = field(default_factory=list)
    lacks_outputs: bool = False
    checkpoint: list[Entry] | None = None  # None leaves the server's last one in place
    folder: str = ""  # where a failed unit's folder stays
    results: Results = field(default_factory=Results)

    def add_results(self, rules: dict[str, Rule], results: Results) -> None:
        """Values from a program that didn't finish would mislead, but its curves may show why it didn't."""
        if self.ending.outcome == "cancelled":  # only the server knows whether `stop_when` did that
            self.results = results
            return
        if self.ending.outcome != "succeeded":
            self.results = Results(curves=results.curves)
            return
        self.results = results
        if message := failure(rules, results.taken):
            self.ending = Ending("failed", message)

    def add_outputs(self, outputs: GatheredFiles) -> None:
        """A unit hasn't succeeded if one of its outputs could not be kept."""
        self.outputs = outputs.entries
        self.warnings += outputs.warnings
        if not outputs.failure:
            return
        if self.ending.outcome == "succeeded":
            self.ending = Ending("failed", outputs.failure)
        else:
            self.warnings.append(outputs.failure)
            self.lacks_outputs = True

    def add_checkpoint(self, checkpoint: GatheredFiles, saved: list[Entry] | None) -> None:
        """`saved` is what the server has, or None if that isn't known."""
        if checkpoint.failure:
            self.warnings.append(f"The checkpoint was not saved. {checkpoint.failure}")
        elif checkpoint.entries != (saved or []):
            self.checkpoint = checkpoint.entries

    def event(self, lease: str, index: int, log_size: int) -> Finished:
        assert self.ending.outcome, "a unit that never started is released instead"
        return Finished(
            lease=lease,
            index=index,
            outcome=self.ending.outcome,
            exit_code=self.exit_code,
            message=_printable(self.ending.message),
            started_at=self.started_at,
            ended_at=self.ended_at,
            peak_memory=self.peak_memory,
            cpu_seconds=self.cpu_seconds,
            log_size=log_size,
            outputs=self.outputs,
            lacks_outputs=self.lacks_outputs,
            checkpoint=self.checkpoint,
            warnings=self.warnings,
            folder=_printable(self.folder),
            results=self.results.taken,
            curves=self.results.curves,
        )


def _printable(text: str) -> str:
    """A file name that isn't UTF-8 leaves surrogates in text."""
    return text.encode(errors="replace").decode()
