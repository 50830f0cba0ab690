"""Reads a submission, and works out its run without saving anything."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from runs.bodies import Submission, require_storable
from runs.core import notes, workflow
from runs.core.placement import priorities
from runs.core.placement.types import Claimant, Demand, HostView
from runs.core.problems import Invalid
from runs.core.reuse import plans
from runs.core.reuse.plans import Part, TaskPlan
from runs.core.spec import Resources, Table, TaskSpec, Workflow
from runs.core.sweeps import stages
from runs.core.sweeps.points import Point
from runs.core.wording import suggestion
from runs.errors import Forbidden
from runs.models import Identity, Project, Run
from runs.reuse import requests, rounds
from runs.reuse.forecast import Forecast, forecast
from runs.reuse.notes import reuse_notes, withheld_notes
from runs.scheduling import licences, run_priority, situation
from runs.submit.sources import notes_on_sources, recorded_source, workflow_context

LONGEST_NAME = 200  # of a run or a task


class TaskSize(NamedTuple):
    units: int | None  # None where they can't be counted until an earlier task has run
    requests: list[Resources]  # what its units ask for, the largest first


@dataclass
class CheckedSubmission:
    """Nothing is saved yet. The dictionaries are by task id."""

    run: Run
    workflow: Workflow
    hosts: list[HostView]
    sizes: dict[str, TaskSize]
    demands: dict[str, Demand]  # of each task's largest unit
    read_table: Callable[[Table], bytes]
    plans: dict[str, TaskPlan] = field(default_factory=dict)  # of tasks that don't simply compute every unit
    is_part: bool = False  # simweb itself chose the plans
    reused: int | None = None  # the run that `--reuse` names
    forecasts: dict[str, Forecast] = field(default_factory=dict)  # of what `plans` will take
    starts_loop: bool = False
    hostless: set[str] = field(default_factory=set)  # tasks that no host suits, but that may need none


def check(submission: Submission, by: Identity, part: Part | None = None) -> CheckedSubmission:
    """Check everything but whether a host could run it."""
    project = _project(submission.project, by)
    basis = run_priority.standing(by, project)
    run_priority.check_request(submission.priority, basis)
    hosts = situation.host_views()
    text = submission.workflow
    if not isinstance(text, str):
        text = workflow.dump(text)
    before = rounds.round_before(submission.previous_round, submission.reuse)
    context = replace(workflow_context(submission, project, hosts), round=rounds.number_after(before))
    parsed = workflow.parse(text, file=submission.file, overrides=submission.params or {}, context=context)
    _check_names(parsed)
    run = Run(
        name=parsed.name[:LONGEST_NAME],
        owner=by.responsible,
        agent=by if by.is_agent else None,
        group=submission.group or "",
        project=project,
        priority=priorities.effective(basis, requested=submission.priority),
        requested_priority=submission.priority,
        reserve_id=_host_to_reserve(submission.reserve or parsed.reserve, hosts),
        file=submission.file,
        text=text,
        overrides=submission.params or {},
        params=parsed.params,
        tolerances=[rule.model_dump() for rule in parsed.tolerances],
        seed=parsed.seed if submission.seed is None else submission.seed,
        seed_override=submission.seed,
        sources=[recorded_source(source) for source in submission.sources or ()],
        directory=context.directory,
        use_cache=submission.cache,
    )
    rounds.place(run, parsed, before)
    sizes = _sizes(parsed, context)
    checked = CheckedSubmission(
        run, parsed, hosts, sizes, _demands(run, parsed, sizes, by), partial(_read_table, context)
    )
    found = [*notes_on_sources(submission.sources or []), *parsed.notes, *withheld_notes(run, parsed.tasks)]
    found += rounds.gap_notes(run, parsed)
    checked.starts_loop = bool(parsed.repeat) and not submission.once
    if checked.starts_loop:
        found += rounds.late_start_notes(run)
    if part:
        checked.plans = plans.plan(parsed.tasks, part)
        checked.is_part = True
    else:
        found += _plan_reuse(checked, submission)
    run.submission_notes = notes.as_documents(found)
    return checked


def _plan_reuse(checked: CheckedSubmission, submission: Submission) -> list[notes.Note]:
    specs = checked.workflow.tasks
    earlier = None
    part = Part()
    if submission.reuse is not None:
        earlier = requests.earlier_run(submission.reuse, "--reuse")
        part = requests.part_for(specs, earlier, submission.from_task or ())
    elif submission.from_task:
        raise Invalid("--from needs --reuse, to say which run the tasks before it come from")
    checked.plans = plans.plan(specs, part)
    checked.forecasts = forecast(checked.run, specs, checked.plans, checked.read_table)
    if not earlier:
        return []
    checked.reused = earlier.id
    return list(reuse_notes(checked.run, specs, earlier, checked.forecasts))


def _read_table(context: workflow.Context, table: Table) -> bytes:
    assert context.read
    return context.read(table.path)


def _demands(run: Run, parsed: Workflow, sizes: dict[str, TaskSize], by: Identity) -> dict[str, Demand]:
    """Each task as placement would see it in the queue. Neither it nor its run has an id yet."""
    limits = [(who.name, who.max_cpus, who.max_gpus) for who in (by, by.responsible)]
    claimant = Claimant(
        run=0,
        priority=run.priority,
        identity=by.name,
        person=by.responsible.name,
        quotas=situation.quotas_of(*limits),
    )
    pools = licences.pools() if any(spec.names_licences for spec in parsed.tasks) else {}
    return {
        spec.id: Demand(
            task=0,
            claimant=claimant,
            spec=spec,
            resources=sizes[spec.id].requests[0],
            queued=sizes[spec.id].units or 1,
            ready_at=0,
            reserve=run.reserve_id,
            pools=pools,
        )
        for spec in parsed.tasks
    }


def is_member(identity: Identity, project: Project) -> bool:
    """A project that lists no members is open to all."""
    members = set(project.members.values_list("id", flat=True))
    return identity.is_admin or not members or bool(members & {identity.id, identity.person_id})


def _project(name: str | None, by: Identity) -> Project | None:
    if not name:
        return None
    if not (project := Project.objects.filter(name=name).first()):
        hint = suggestion(name, list(Project.objects.values_list("name", flat=True)))
        raise Invalid(
            f'there is no project "{name}"{hint or "; an admin makes projects, but any group will do"}'
        )
    if not is_member(by, project):
        raise Forbidden(f"{by} is not a member of the project {project}.")
    return project


def _host_to_reserve(name: str, hosts: list[HostView]) -> int | None:
    if not name:
        return None
    named = [host for host in hosts if host.name == name]
    if not named:
        named = [host for host in hosts if name in host.capabilities.aliases]
    if not named:
        raise Invalid(
            f'there is no host "{name}" to reserve{suggestion(name, [host.name for host in hosts])}'
        )
    return named[0].id


def _check_names(parsed: Workflow) -> None:
    try:
        require_storable(parsed.name + parsed.seed)
    except ValueError as error:
        raise Invalid(f"the workflow's name and seed {error}") from None
    for spec in parsed.tasks:
        if len(spec.id) > LONGEST_NAME:
            raise Invalid(f"the task id {spec.id[:40]}… is longer than {LONGEST_NAME} characters")


def _sizes(parsed: Workflow, context: workflow.Context) -> dict[str, TaskSize]:
    outline = stages.Outline(parsed.tasks, partial(_read_table, context), context.max_units, requests.places)
    uneven = any(spec.unit_resources for spec in parsed.tasks)
    by_id = {spec.id: spec for spec in parsed.tasks}
    sizes: dict[str, TaskSize] = {}
    examples: dict[str, list[Point]] = {}  # points of each sweep, to find what its units ask for
    for spec in parsed.tasks:
        points = []
        if uneven and spec.from_run:
            points = requests.examples(spec.from_run)
        elif uneven and (axes := outline.axes[spec.id]):
            points = axes.examples()
        if spec.sweep and spec.sweep.each:
            inherited = examples[spec.sweep.each]
            if spec.gathers:
                inherited = list(map(by_id[spec.sweep.each].known_at, inherited))
            points = stages.examples(spec.sweep, inherited, points)
        examples[spec.id] = points
        sizes[spec.id] = TaskSize(outline.sizes[spec.id], _requests(spec, parsed.params, points))
    return sizes


def _requests(spec: TaskSpec, params: dict[str, str], points: list[Point]) -> list[Resources]:
    if not (spec.unit_resources and points):
        return [spec.resources]
    asked = (workflow.unit_resources(spec, params | spec.known_at(point)) for point in points)
    distinct = {resources.model_dump_json(): resources for resources in asked}
    return sorted(distinct.values(), key=lambda r: (r.nodes, r.gpus, r.cpus, r.memory or 0), reverse=True)
