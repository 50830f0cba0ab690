"""What a run gave for the things that a bisection follows."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import Q

from runs.comparison import outputs
from runs.core.bisection.judging import SUCCESS, Reading
from runs.core.bisection.plan import Plan, Probe
from runs.core.comparison.points import Pair
from runs.core.comparison.tolerances import FileTolerances, Rule, Tolerances, read_rules
from runs.core.comparison.values import EXACT, IDENTICAL, MISSING, Tolerance
from runs.core.states import CANCELLED, FAILED, SUCCEEDED
from runs.core.summaries import leaves
from runs.core.sweeps.points import point_key
from runs.models import Attempt, Run, Task, Unit
from runs.results import failures
from runs.store.logs import Log
from simweb_formats.findings import PENDING, Finding

# How long one look waits for two files to be compared. The comparison then goes on in the background.
LOOK_SECONDS = 2
_ERROR_NAME = re.compile(r"[\w.]*(Error|Exception)\b")


class NoReading(Exception):
    """Says why the run tells nothing."""


class StillComparing(Exception):
    pass


def tolerances_of(other: Run, rtol: float | None, atol: float | None) -> Tolerances:
    override = None
    if rtol is not None or atol is not None:
        override = Tolerance(rtol or 0, atol or 0)
    return Tolerances(read_rules(other.tolerances), override)


def of_run(run: Run, plan: Plan) -> list[Reading]:
    return [of_probe(run, probe) for probe in plan.probes]


def of_probe(run: Run, probe: Probe) -> Reading:
    if not probe.task:
        return {("", 0): _ending_of_run(run)}
    units = units_of(run, probe)
    if probe.kind == "failure" and units and units[0].state in (SUCCEEDED, FAILED):
        return {("", 0): _ending(run, units[0])}
    succeeded = [unit for unit in units if unit.state == SUCCEEDED]
    # Under noise a replicate may fail now and then, as in any comparison. Where most do, the mix is at fault.
    if not succeeded or (run.bisection and len(succeeded) <= len(units) / 2):
        failed = run.tasks.filter(state__in=(FAILED, CANCELLED)).first()
        if failed:
            raise NoReading(f"{failed.name} {failed.state}: {failed.message}".removesuffix(": "))
        if undone := run.tasks.filter(Q(passed_over=True) | Q(stopped__gt=0), name=probe.task).first():
            raise NoReading(f"{probe.task} gave no result at that point: {undone.message}")
        raise NoReading(f"{probe.task} gave no result at that point")
    return {(point_key(unit.point), unit.replicate): _value(unit, probe) for unit in succeeded}


def units_of(run: Run, probe: Probe) -> list[Unit]:
    wanted = {point_key(point) for point in probe.points}
    units = Unit.objects.filter(task__run=run, task__name=probe.task)
    if probe.replicate is not None:
        units = units.filter(replicate=probe.replicate)
    if run.bisection:  # nearly all of its units were skipped
        units = units.filter(attempt__isnull=False)
    return [unit for unit in units.iterator() if point_key(unit.point) in wanted]


def _value(unit: Unit, probe: Probe) -> Any:
    if probe.kind == "result":
        return dict(leaves(unit.summary)).get(probe.key.removeprefix(f"{probe.task}."), MISSING)
    entries = unit.attempts.counting().values_list("outputs", flat=True).first() or ()
    return next((entry for entry in entries if entry["path"] == probe.path), MISSING)


def _ending_of_run(run: Run) -> str:
    if run.state == SUCCEEDED:
        return SUCCESS
    task: Task | None = run.tasks.filter(state=FAILED).first()
    if not task:
        raise NoReading("it was cancelled")
    unit = task.units.filter(state=FAILED).first()
    return f"{task.name} {_ending(run, unit) if unit else 'could not start'}"


def _ending(run: Run, unit: Unit) -> str:
    """Enough to tell one way of failing from another, such as a crash from a build that fails."""
    if unit.state == SUCCEEDED:
        return SUCCESS
    attempt: Attempt | None = unit.attempts.counting().first()
    if not attempt:
        return "could not start"
    how = failures.cause(attempt.outcome, attempt.exit_code, "")
    # Python exits with 1 whatever went wrong, and names the error in its last line.
    last_line = Log.of(attempt, run.id).tail(failures.TAIL_BYTES).rstrip().rpartition("\n")[2]
    if attempt.exit_code == 1 and (error := _ERROR_NAME.match(last_line)):
        how = error[0]
    return f"failed ({how})"


def compare_files(tolerances: Tolerances, probe: Probe, old: Any, new: Any, *, wait: bool = False) -> Finding:
    """Unless it is to `wait`, raises StillComparing for files that take long."""
    if old is MISSING and new is MISSING:
        return Finding(IDENTICAL)
    of_file = tolerances.of_file(probe.task, probe.path)
    if probe.field:
        of_file = FileTolerances(None, (Rule(probe.field, of_file.of_field(probe.field) or EXACT),))
    elif of_file.ignored:  # but it was asked for by name
        of_file = FileTolerances(tolerances.default)
    sides: Sequence[Any] = [None if entry is MISSING else entry for entry in (old, new)]
    output = outputs.Output(Pair(probe.task, None, None, tolerances), probe.path, sides[0], sides[1], of_file)
    outputs.settle([output], None if wait else LOOK_SECONDS)
    if output.basis == PENDING:
        raise StillComparing
    return output.finding
