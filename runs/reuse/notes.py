"""What a submitter should know of the units that their run will take: what changed since those were made."""

from collections.abc import Iterator, Mapping, Sequence

from runs.core.notes import Note, first_few
from runs.core.spec import TaskSpec
from runs.models import Run
from runs.reuse.forecast import Forecast
from runs.reuse.objections import changed_parameters
from runs.store import trees


def reuse_notes(
    run: Run, specs: Sequence[TaskSpec], earlier: Run, forecasts: Mapping[str, Forecast]
) -> Iterator[Note]:
    taking = [spec for spec in specs if not spec.from_run and _may_take(forecasts[spec.id])]
    if not taking:
        yield Note(
            "nothing_reused", f"No unit is expected to be taken from run {earlier.id}{_why(forecasts)}"
        )
        return
    subject = f"Units of {first_few([spec.id for spec in taking])} are taken from run {earlier.id}"
    advice = "If that matters to one of these tasks, name it with --from"
    if files := _changed_files(run, earlier):
        yield Note("reused_other_code", f"{subject}, though {first_few(files)} changed since. {advice}")
    if names := sorted(changed_parameters(run, earlier)):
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


def _may_take(forecast: Forecast) -> bool:
    return bool(
        forecast.taken or (forecast.earlier and forecast.earlier.succeeded and forecast.places is None)
    )


def _why(forecasts: Mapping[str, Forecast]) -> str:
    for name, forecast in forecasts.items():
        for reason in forecast.not_taken:
            return f" ({name}: {reason})"
    return ""


def _changed_files(run: Run, earlier: Run) -> list[str]:
    """But for the workflow's own file, whose changes are told task by task."""
    if run.code == earlier.code:
        return []
    now = _files(run)
    before = _files(earlier)
    changed = {path for path in now | before if now.get(path) != before.get(path)}
    return sorted(changed - {run.workflow_path, earlier.workflow_path})


def _files(run: Run) -> dict[str, str | None]:
    files = {}
    for source in run.sources:
        prefix = "" if source is run.sources[0] else f"{source['name']}/"
        for entry in trees.entries(source["snapshot"]):
            files[prefix + entry["path"]] = entry.get("sha256") or entry.get("link")
    return files
