"""What a submitter says of earlier runs: `--reuse`, `--from` and `from_run`."""

from collections.abc import Mapping, Sequence

from runs import run_names
from runs.core.problems import Invalid
from runs.core.reuse import plans
from runs.core.reuse.plans import Part
from runs.core.spec import FromRun, TaskSpec
from runs.core.states import ACTIVE, SUCCEEDED
from runs.core.sweeps.stages import Place
from runs.core.wording import listed, quoted, suggestion
from runs.core.workflow.context import EarlierTask
from runs.errors import NotFound
from runs.models import Run, Unit, prepared
from runs.results import inputs

EXAMPLES = 500


def earlier_run(named: int | str, setting: str) -> Run:
    number = run_names.run_number(str(named), setting)
    if not (run := prepared.get(Run, number)):
        raise NotFound(f"There is no run {number}.")
    return run


def part_for(specs: Sequence[TaskSpec], earlier: Run, from_tasks: Sequence[str]) -> Part:
    """Every task is taken from the earlier run, but for `from_tasks` and those that follow them."""
    by_id = {spec.id: spec for spec in specs}
    for name in from_tasks:
        if name not in by_id:
            raise Invalid(f"--from: the workflow has no task {quoted(name)}{suggestion(name, by_id)}")
    names = list(earlier.tasks.values_list("name", flat=True))
    if not by_id.keys() & set(names):
        raise Invalid(
            f"--reuse: run {earlier.id} has none of this workflow's tasks, but {listed(names)}; "
            'to start from one of those, use "from_run"'
        )
    # A parallel task type is three tasks, of which its user knows only the last.
    phases = [spec.id for spec in specs if spec.work.phase and spec.id.rpartition("-")[0] in from_tasks]
    anew = plans.with_followers(specs, [*from_tasks, *phases])
    return Part(take={name: [earlier.id] for name in by_id if name not in anew}, anew=anew)


def earlier_task(named: str, name: str, aliases: Mapping[str, int]) -> EarlierTask:
    """For `from_run`. Raises ValueError, as the readers of a workflow's values do."""
    try:
        run = earlier_run(aliases.get(named, named), "the run")
    except (Invalid, NotFound) as error:
        raise ValueError(str(error).removeprefix("the run: ")) from None
    if not (task := name.isprintable() and inputs.task_named(run.id, name)):
        hint = suggestion(name, list(run.tasks.values_list("name", flat=True)))
        raise ValueError(
            f"run {run.id} has no task {quoted(name)}{hint} (write {{run: {run.id}, task: NAME}})"
        )
    if task.state in ACTIVE:
        raise ValueError(f"{name} of run {run.id} is still {task.state}; first: simweb wait {run.id}")
    if task.passed_over or (task.stopped and not task.succeeded):
        raise ValueError(f"{name} of run {run.id} has no results: {task.message}")
    if task.state != SUCCEEDED:
        raise ValueError(f"{name} of run {run.id} did not succeed; first: simweb retry {run.id}")
    place = FromRun(run=run.id, task=name, named=named, params=task.params_in(run), units=task.total or 0)
    return EarlierTask(
        place,
        is_swept=task.swept,
        keep=task.spec.work.keep,
        examples=examples(place),
        derivation=task.spec.derivation,
        without_result=(task.total or 0) - task.succeeded,
    )


def places(spec: TaskSpec) -> list[Place]:
    """Of all the units of a task with `from_run`."""
    assert spec.from_run
    units = Unit.objects.filter(task__run=spec.from_run.run, task__name=spec.from_run.task)
    return list(units.values_list("point", "replicate"))


def examples(place: FromRun) -> list[dict[str, str]]:
    """The task's first points."""
    units = Unit.objects.filter(task__run=place.run, task__name=place.task)
    return list(units.values_list("point", flat=True)[:EXAMPLES])
