"""From a submission to a run."""

import hashlib
import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from django.conf import settings
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from runs.core import workflow
from runs.core.placement import estimates, explain, priorities, same_host
from runs.core.placement.types import Claimant, Demand, HostView
from runs.core.problems import Invalid, Problem
from runs.core.spec import Resources, Table, TaskSpec, Workflow
from runs.core.sweeps.points import Point, points_of
from runs.core.wording import listed, suggestion
from runs.errors import Conflict, Forbidden, NotFound
from runs.messaging import notices
from runs.models import History, Identity, Profile, Project, Run, Task, prepared
from runs.results import sort_index
from runs.scheduling import run_priority, situation
from runs.store import blobs, trees
from runs.transitions import changing
from runs.transitions.change import Change
from workers.protocol.files import is_inside


def _storable(text: str) -> str:
    if "\0" in text or not (text.isascii() or text == text.encode(errors="replace").decode()):
        raise ValueError("must be valid Unicode, with no NUL character")
    return text


def _as_written(value: Any) -> Any:
    return (
        getattr(value, "text", None) or json.dumps(value) if isinstance(value, bool | int | float) else value
    )


def _without_credentials(remote: str | None) -> str | None:
    try:
        url = urlsplit(remote or "")
    except ValueError:
        return None
    if not url.netloc:
        return remote
    keep_user = url.scheme == "ssh" and url.password is None
    return url._replace(netloc=url.netloc if keep_user else url.netloc.rpartition("@")[2], query="").geturl()


Text = Annotated[str, AfterValidator(_storable)]
Label = Annotated[str, Field(max_length=200), AfterValidator(_storable)]
Params = dict[Text, Annotated[Text, BeforeValidator(_as_written)]]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class LeftOut(Body):
    path: Any
    reason: Literal["ignored", "simwebignore", "secret", "special"]


class Source(Body):
    model_config = ConfigDict(extra="ignore")

    name: str = Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$", max_length=100)
    snapshot: str = Field(pattern=r"^[0-9a-f]{64}$")
    commit: Label | None = None
    branch: Text | None = None
    remote: Annotated[Text | None, AfterValidator(_without_credentials)] = None
    changed_files: list[Any] | None = None
    diff_sha256: Label | None = None
    left_out: list[LeftOut] = []


class Rerun(Body):
    workflow: Text | dict[str, Any] | None = None
    params: Params | None = None
    group: Label | None = None
    project: Label | None = None
    priority: Priority | None = None
    cache: bool = True


class Submission(Rerun):
    workflow: Text | dict[str, Any]
    file: Label = "workflow.yaml"
    sources: list[Source] | None = Field(None, max_length=50)
    directory: Text | None = None
    reserve: Label | None = None
    dry_run: bool = False


@dataclass
class Plan:
    """A submission that has been checked. Nothing is saved yet."""

    run: Run
    workflow: Workflow
    hosts: list[HostView]
    totals: dict[str, int | None]  # each task's units, where they can be counted yet
    sizes: dict[str, list[Resources]]  # what its units ask for, the largest first
    demands: dict[str, Demand] = field(default_factory=dict)  # of each task's largest unit


_profiles = prepared.Prepared(lambda: Profile.objects.values_list("name", "resources"))
_by_key = prepared.Fetch(
    Run, lambda runs, key: runs.filter(idempotency_key=key, idempotency_key__gt="").order_by(), str
)


def submit(submission: Submission, by: Identity, *, key: str = "", rerun_of: int | None = None) -> Run:
    """With a `key`, a repeat of the same submission gives the same run."""
    key = key and _digest([by.id, key])
    digest = key and _digest([submission.model_dump(), rerun_of])
    if key and (earlier := _repeated(key, digest)):
        return earlier
    planned = plan(submission, by)
    refuse_impossible(planned)
    run = planned.run
    run.idempotency_key, run.request_digest, run.rerun_of = key, digest, rerun_of
    with changing(by) as change:
        if key and (earlier := _repeated(key, digest)):
            return earlier
        _create(change, planned)
    return run


def rerun(run_id: int, changes: Rerun, by: Identity, *, key: str = "") -> Run:
    return submit(resubmission(run_id, changes, by), by, key=key, rerun_of=run_id)


def resubmission(run_id: int, changes: Rerun, by: Identity) -> Submission:
    """The run's own submission, with changes. Anyone may rerun a run, as a run of their own."""
    if not (run := prepared.get(Run, run_id)):
        raise NotFound(f"There is no run {run_id}.")
    project = run.project.name if run.project and _is_member(by, run.project) else None
    return Submission(
        workflow=changes.workflow or run.text,
        file=run.file,
        params=run.overrides | (changes.params or {}),
        sources=[Source.model_validate(source) for source in run.sources],
        directory=run.directory,
        group=run.group if changes.group is None else changes.group,
        project=project if changes.project is None else changes.project,
        priority=changes.priority,
        reserve=run.reserve.name
        if run.reserve and not run.reserve.removed and not changes.workflow
        else None,
        cache=changes.cache,
    )


def plan(submission: Submission, by: Identity) -> Plan:
    """Check everything but whether a host could run it."""
    project = _project(submission.project, by)
    basis = run_priority.standing(by, project)
    run_priority.check_request(submission.priority, basis)
    hosts = situation.host_views()
    text = submission.workflow if isinstance(submission.workflow, str) else workflow.dump(submission.workflow)
    context = _context(submission, project, hosts)
    parsed = workflow.parse(text, file=submission.file, overrides=submission.params or {}, context=context)
    _check_names(parsed)
    run = Run(
        name=parsed.name[:200],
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
        seed=parsed.seed,
        sources=[_recorded(source) for source in submission.sources or ()],
        directory=context.directory,
        use_cache=submission.cache,
    )
    planned = Plan(run, parsed, hosts, *_survey(parsed, context))
    quotas = situation.quotas_of(*((i.name, i.max_cpus, i.max_gpus) for i in (by, by.responsible)))
    claimant = Claimant(0, run.priority, by.name, by.responsible.name, quotas)
    for spec in parsed.tasks:
        units, largest = planned.totals[spec.id] or 1, planned.sizes[spec.id][0]
        planned.demands[spec.id] = Demand(0, claimant, spec, largest, units, 0, reserve=run.reserve_id)
    return planned


def refuse_impossible(planned: Plan) -> None:
    problems = [
        Problem(refusal, planned.run.file, demand.spec.line)
        for demand in planned.demands.values()
        if (refusal := _refusal(demand, planned))
    ]
    if problems:
        raise Invalid(problems)
    for group in same_host.groups(planned.workflow.tasks) if planned.hosts else ():
        _choose_host(planned, [demand for name, demand in planned.demands.items() if name in group])


def _refusal(demand: Demand, planned: Plan) -> str | None:
    demands = (replace(demand, resources=size) for size in planned.sizes[demand.spec.id])
    return next(filter(None, (explain.impossible(each, planned.hosts) for each in demands)), None)


def _choose_host(planned: Plan, group: list[Demand]) -> None:
    """Where a later task rules out some hosts, the first can't be left to take whichever is free."""
    if not (common := same_host.hosts_for(group, planned.hosts)):
        names = listed(demand.spec.id for demand in group)
        message = f"{names} must share a host, because of `keep: host`, and no one host suits them all"
        raise Invalid([Problem(message, planned.run.file, group[0].spec.line)])
    if any(len(same_host.hosts_for([demand], planned.hosts)) > len(common) for demand in group):
        best = max(common, key=lambda h: (h.online and not h.draining and not h.trouble, h.capabilities.cpus))
        for demand in group:
            planned.demands[demand.spec.id] = replace(demand, bound_host=best.id)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _repeated(key: str, digest: str) -> Run | None:
    earlier: Run | None = next(iter(_by_key(key)), None)
    if earlier and earlier.request_digest != digest:
        raise Conflict(f"This Idempotency-Key made run {earlier.id}, from a different request.")
    return earlier


def _is_member(identity: Identity, project: Project) -> bool:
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
    if not _is_member(by, project):
        raise Forbidden(f"{by} is not a member of the project {project}.")
    return project


def _host_to_reserve(name: str, hosts: list[HostView]) -> int | None:
    if not name:
        return None
    named = [h for h in hosts if h.name == name] or [h for h in hosts if name in h.capabilities.aliases]
    if not named:
        raise Invalid(
            f'there is no host "{name}" to reserve{suggestion(name, [host.name for host in hosts])}'
        )
    return named[0].id


@lru_cache(maxsize=4)
def _listing(snapshot: str) -> Mapping[str, str]:
    """Each path's hash; a link has none."""
    return {entry["path"]: entry.get("sha256", "") for entry in trees.entries(snapshot)}


def _context(submission: Submission, project: Project | None, hosts: list[HostView]) -> workflow.Context:
    sources = submission.sources or []
    names = [source.name for source in sources]
    if len(set(names)) < len(names):
        raise Invalid("two sources have the same name")
    for source in sources:
        if not trees.claim_snapshot(source.snapshot):
            raise Invalid(
                f'the source "{source.name}" names a snapshot that the server lacks; upload it first'
            )
    files = _listing(sources[0].snapshot) if sources else {}
    directory = posixpath.normpath(submission.directory or ".")
    if directory == ".":
        directory = ""
    elif not is_inside(directory) or not any(path.startswith(f"{directory}/") for path in files):
        raise Invalid(f'the directory "{directory}" is not a folder of the first source')

    def read(path: str) -> bytes:
        if not files.get(path):
            raise Invalid(f"{path} is a link, or is missing; name the file itself")
        return blobs.read(files[path])

    return workflow.Context(
        sources=tuple(names),
        directory=directory,
        files=files,
        read=read,
        left_out={str(item.path): item.reason for item in sources[0].left_out} if sources else {},
        profiles=dict(_profiles()),  # type: ignore[arg-type]
        default_resources=project.default_resources if project else {},
        task_types={name: kind for host in hosts for name, kind in host.capabilities.task_types.items()},
        max_bytes=settings.MAX_WORKFLOW,
        max_depth=settings.MAX_WORKFLOW_DEPTH,
        max_nodes=settings.MAX_WORKFLOW_NODES,
        max_tasks=settings.MAX_TASKS,
        max_units=settings.MAX_UNITS,
    )


def _check_names(parsed: Workflow) -> None:
    try:
        _storable(parsed.name + parsed.seed)
    except ValueError as error:
        raise Invalid(f"the workflow's name and seed {error}") from None
    if long := next((spec.id for spec in parsed.tasks if len(spec.id) > 200), None):
        raise Invalid(f"the task id {long[:40]}… is longer than 200 characters")


def _recorded(source: Source) -> dict[str, Any]:
    left_out = [{"path": str(item.path), "reason": item.reason} for item in source.left_out]
    return source.model_dump() | {
        "changed_files": list(map(str, source.changed_files or ())),
        "left_out": left_out,
    }


def _survey(
    parsed: Workflow, context: workflow.Context
) -> tuple[dict[str, int | None], dict[str, list[Resources]]]:
    """How many units each task has, where that is known yet, and what they ask for."""

    def read(table: Table) -> bytes:
        assert context.read
        return context.read(table.path)

    uneven = any(spec.unit_resources for spec in parsed.tasks)
    totals: dict[str, int | None] = {}
    examples: dict[str, list[Point]] = {}
    for spec in parsed.tasks:
        if spec.sweep and (spec.sweep.each or spec.sweep.from_task):
            totals[spec.id], examples[spec.id] = (
                totals.get(spec.sweep.each),
                examples.get(spec.sweep.each, []),
            )
        else:
            points = points_of(spec.sweep, read, max_units=context.max_units)
            totals[spec.id], examples[spec.id] = len(points), points.examples() if uneven else []
    return totals, {spec.id: _sizes(spec, parsed.params, examples[spec.id]) for spec in parsed.tasks}


def _sizes(spec: TaskSpec, params: dict[str, str], points: list[Point]) -> list[Resources]:
    if not (spec.unit_resources and points):
        return [spec.resources]
    asked = (workflow.unit_resources(spec, params | point) for point in points)
    distinct = {tuple(dict(resources).values()): resources for resources in asked}
    return sorted(distinct.values(), key=lambda r: (r.nodes, r.gpus, r.cpus, r.memory or 0), reverse=True)


def _create(change: Change, planned: Plan) -> None:
    run, specs = change.track(prepared.create(planned.run)), planned.workflow.tasks
    followed = {spec.sweep.each for spec in specs if spec.sweep}
    kept = {spec.id for spec in specs if spec.work.keep == "host"}
    read = {given.task for spec in specs for given in spec.inputs.values()}
    for spec in specs:
        kind = estimates.task_kind(planned.workflow.name, spec)
        if not prepared.get(History, kind):
            prepared.create(History(kind))
        task = Task(
            run_id=run.id,
            name=spec.id,
            spec_json=spec.model_dump_json(exclude_defaults=True),
            history_id=kind,
        )
        task.depends_on, task.each = spec.depends_on, spec.sweep.each if spec.sweep else ""
        task.followed, task.uneven = spec.id in followed, bool(spec.unit_resources)
        task.bind = spec.split == "single-host" or spec.id in kept & read
        task.bound_host_id = planned.demands[spec.id].bound_host
        task.paths = _paths(spec) or None
        change.track(prepared.create(task))
    sort_index.index_params(run)
    change.note("run.submitted", f"{run.submitter} submitted run {run.id} ({run.name})", run=run.id)
    change.review.add(run.id)
    change.groups.add(notices.RUNS)


def _paths(spec: TaskSpec) -> list[str]:
    return sorted({*spec.requires.paths, *spec.work.data.values()})
