"""What a submitter should know of the units that their run will take: what changed since those were made."""

from collections.abc import Iterator, Mapping, Sequence

from runs.core.decisions import stopping_rule
from runs.core.notes import Note, first_few
from runs.core.spec import TaskSpec
from runs.models import Run
from runs.reuse.forecast import Forecast
from runs.reuse.objections import TaskInRun, changed_files, changed_parameters, files_reading_all, read_by


def reuse_notes(
    run: Run, specs: Sequence[TaskSpec], earlier: Run, forecasts: Mapping[str, Forecast]
) -> Iterator[Note]:
    yield from _why_all_parameters_count(run, specs, earlier, forecasts)
    taking = [spec for spec in specs if not spec.from_run and _may_take(forecasts[spec.id])]
    if not taking:
        yield Note(
            "nothing_reused", f"No unit is expected to be taken from run {earlier.id}{_why(forecasts)}"
        )
        return
    subject = f"Units of {first_few([spec.id for spec in taking])} are taken from run {earlier.id}"
    advice = "If that matters to one of these tasks, name it with --from"
    if files := changed_files(run, earlier):
        yield Note("reused_other_code", f"{subject}, though {first_few(files)} changed since. {advice}")
    if names := sorted(changed_parameters(run.params, earlier.params)):
        message = f"{subject}, as they show no sign of reading {first_few(names)}, which changed. {advice}"
        yield Note("reused_other_params", message)
    for spec in taking:
        before = forecasts[spec.id].earlier
        assert before
        if keys := [f"`{key}`" for key, value in spec.work if value != getattr(before.spec.work, key)]:
            message = (
                f"Units of {spec.id} are taken from run {earlier.id}, where it had another "
                f"{first_few(keys)}. If that matters, give --from {spec.id}"
            )
            yield Note("reused_other_command", message, run.file, spec.line)
        if spec.stop_when and stopping_rule(spec, run.params) != stopping_rule(before.spec, earlier.params):
            message = (
                f"Units of {spec.id} that finished in run {earlier.id} are taken, though its `stop_when` "
                "or a parameter in that has changed, and might now stop them. "
                f"If that matters, give --from {spec.id}"
            )
            yield Note("reused_other_stop", message, run.file, spec.line)


def _why_all_parameters_count(
    run: Run, specs: Sequence[TaskSpec], earlier: Run, forecasts: Mapping[str, Forecast]
) -> Iterator[Note]:
    """Or nobody could tell why a task runs anew for a parameter that it has nothing to do with."""
    if not changed_parameters(run.params, earlier.params):
        return
    for spec in specs:
        own = forecasts[spec.id]
        if spec.from_run or spec.cache_params is not None or not (own.earlier and own.not_taken):
            continue
        if files := files_reading_all(TaskInRun(run, spec, specs)):
            message = (
                f"Every parameter counts for {spec.id}, as {first_few(files)} may read any. "
                "List those that it reads under cache.params, or send fewer files with --source"
            )
            yield Note("reads_every_param", message, run.file, spec.line)
            return


def _may_take(forecast: Forecast) -> bool:
    return bool(
        forecast.taken or (forecast.earlier and forecast.earlier.succeeded and forecast.places is None)
    )


def _why(forecasts: Mapping[str, Forecast]) -> str:
    for name, forecast in forecasts.items():
        for reason in forecast.not_taken:
            return f" ({name}: {reason})"
    return ""


def withheld_notes(run: Run, specs: Sequence[TaskSpec]) -> Iterator[Note]:
    """A program that finds no variable may go on with a default of its own, and nobody would know."""
    for spec in specs:
        if spec.cache_params is None or spec.work.type:
            continue
        withheld = frozenset(run.params) - set(spec.cache_params)
        if spec.derivation:
            withheld |= spec.derivation.formulas.keys() - set(spec.derivation.given or ())
        if withheld and (names := read_by(TaskInRun(run, spec, specs), withheld)):
            message = (
                f"{spec.id} is not given {first_few(sorted(names))}, which its code may read. "
                "If it does, add that to cache.params"
            )
            yield Note("withheld_params", message, run.file, spec.line)
