"""`check` reads a submission, `refuse_impossible` tries it on the hosts, `create` saves its run."""

import hashlib
import json
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from django.conf import settings

from runs.bodies import Rerun, Source, Submission, require_storable
from runs.core import decisions, notes, workflow
from runs.core.placement import estimates, explain, explain_seats, priorities, same_host
from runs.core.placement.types import Claimant, Demand, HostView
from runs.core.problems import Invalid, Problem
from runs.core.reuse import plans
from runs.core.reuse.plans import Part, TaskPlan
from runs.core.source_notes import Suspects, find_suspects, source_notes
from runs.core.spec import Resources, Table, TaskSpec, Workflow
from runs.core.states import SUCCEEDED
from runs.core.sweeps import stages
from runs.core.sweeps.points import Point
from runs.core.wording import listed, suggestion
from runs.errors import Conflict, Forbidden, NotFound
from runs.messaging import notices
from runs.models import Basis, History, Identity, Lease, Profile, Project, Run, Task, prepared
from runs.results import sort_index
from runs.reuse import lineage, requests, rounds
from runs.reuse.forecast import Forecast, forecast
from runs.reuse.notes import reuse_notes, withheld_notes
from runs.scheduling import licences, run_priority, situation
from runs.secrets import giving
from runs.store import blobs, trees
from runs.transitions import changing
from runs.transitions.change import Change
from workers.protocol.files import is_inside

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


_by_key = prepared.Fetch(
    Run, lambda runs, key: runs.filter(idempotency_key=key, idempotency_key__gt="").order_by(), str
)


def submit(
    submission: Submission,
    by: Identity,
    *,
    key: str = "",
    rerun_of: int | None = None,
    part: Part | None = None,
) -> Run:
    """With a `key`, a repeat of the same submission gives the same run.

    With a `part`, the run takes units from earlier runs, or runs only some tasks or points.
    """
    digest = ""
    if key:
        key = _digest([by.id, key])  # so that two submitters may choose the same key
        digest = _digest([submission.model_dump(), rerun_of])
        if earlier := _repeated(key, digest):
            return earlier
    checked = check(submission, by, part)
    run = checked.run
    run.rerun_of = rerun_of
    refuse_impossible(checked)
    _note_whose_secrets(checked)
    run.idempotency_key = key
    run.request_digest = digest
    with changing(by) as change:
        # Again under the lock, as a repeat may have overtaken this request while it was being checked.
        if key and (earlier := _repeated(key, digest)):
            return earlier
        create(change, checked)
    return run


def rerun(run_id: int, changes: Rerun, by: Identity, *, key: str = "") -> Run:
    return submit(resubmission(run_id, changes, by), by, key=key, rerun_of=run_id)


def resubmission(run_id: int, changes: Rerun, by: Identity) -> Submission:
    """The run's own submission, with changes. Anyone may rerun a run, as a run of their own."""
    if not (run := Run.objects.filter(id=run_id).first()):
        raise NotFound(f"There is no run {run_id}.")
    project = changes.project
    if project is None and run.project and _is_member(by, run.project):
        project = run.project.name
    reserve = None
    if run.reserve and not run.reserve.removed and not changes.workflow:  # a new workflow names its own
        reserve = run.reserve.name
    reuse = changes.reuse
    if reuse is None and changes.from_task:
        reuse = run.id
    group = changes.group
    if group is None and not (run.loop and run.group == rounds.own_group(run)):
        group = run.group
    return Submission(
        workflow=changes.workflow or run.text,
        file=run.file,
        params=run.overrides | (changes.params or {}),
        sources=[Source.model_validate(source) for source in run.sources],
        directory=run.directory,
        group=group,
        project=project,
        priority=changes.priority,
        reserve=reserve,
        cache=changes.cache,
        seed=run.seed_override if changes.seed is None else changes.seed,
        reuse=reuse,
        from_task=changes.from_task,
        once=changes.once,
        previous_round=run.previous_round,
        aliases=_aliases_as_they_were(run, changes),
    )


def _aliases_as_they_were(run: Run, changes: Rerun) -> dict[str, int]:
    """A rerun stands on the same runs, though their names have moved, unless it is given a name anew."""
    if changes.workflow:
        return {}
    stood_for = filter(None, (task.spec.from_run for task in run.tasks.all()))
    given = set((changes.params or {}).values())
    return {place.named: place.run for place in stood_for if place.named not in given}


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
    context = replace(_context(submission, project, hosts), round=rounds.number_after(before))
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
        sources=[_recorded(source) for source in submission.sources or ()],
        directory=context.directory,
        use_cache=submission.cache,
    )
    rounds.place(run, parsed, before)
    sizes = _sizes(parsed, context)
    checked = CheckedSubmission(
        run, parsed, hosts, sizes, _demands(run, parsed, sizes, by), partial(_read_table, context)
    )
    found = [*_source_notes(submission.sources or []), *parsed.notes, *withheld_notes(run, parsed.tasks)]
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


def refuse_impossible(checked: CheckedSubmission) -> None:
    """Refuse a workflow with a task that no host could ever run, however long it waited."""
    problems = _missing_secrets(checked)
    for demand in checked.demands.values():
        refusal = _refusal(demand, checked)
        if refusal and _needs_a_host(demand.spec, checked):
            problems.append(Problem(refusal, checked.run.file, demand.spec.line))
        elif refusal:
            checked.hostless.add(demand.spec.id)
    if problems:
        raise Invalid(problems)
    if not checked.hosts:
        return
    for group in same_host.groups(checked.workflow.tasks):
        demands = [demand for name, demand in checked.demands.items() if name in group]
        if any(_needs_a_host(demand.spec, checked) for demand in demands):
            _choose_host(checked, demands)


def _missing_secrets(checked: CheckedSubmission) -> list[Problem]:
    run = checked.run
    problems: dict[str, Problem] = {}  # each at the first task that has it
    for spec in checked.workflow.tasks:
        if spec.work.secrets and _needs_a_host(spec, checked):
            repeated = Run.objects.filter(id=run.rerun_of or 0)
            for message in giving.lacks(run.owner, spec.work.secrets, repeated):
                problems.setdefault(message, Problem(message, run.file, spec.line))
    return list(problems.values())


def _note_whose_secrets(checked: CheckedSubmission) -> None:
    run = checked.run
    specs = [spec for spec in checked.workflow.tasks if spec.work.secrets and _needs_a_host(spec, checked)]
    if specs and (repeated := Run.objects.filter(id=run.rerun_of or 0).first()):
        run.submission_notes += notes.as_documents(giving.notes_on_repeat(run.owner, specs, repeated))


def _needs_a_host(spec: TaskSpec, checked: CheckedSubmission) -> bool:
    """Not so if an earlier run has all of its results, whose host may be long gone, or if it is skipped."""
    if spec.id in decisions.ruled_out(checked.workflow.tasks, checked.run.params):
        return False
    plan = checked.plans.get(spec.id)
    if not plan:
        return True
    if plan.left_out or plan.never_compute:
        return False
    if expected := checked.forecasts.get(spec.id):
        return expected.places is None or bool(expected.not_taken) or not expected.taken
    return not Task.objects.filter(run__in=plan.runs, name=spec.id, state=SUCCEEDED).exists()


def _refusal(demand: Demand, checked: CheckedSubmission) -> str | None:
    for request in checked.sizes[demand.spec.id].requests:
        asking = replace(demand, resources=request)
        if reason := explain_seats.impossible(asking) or explain.impossible(asking, checked.hosts):
            return reason
    return None


def _choose_host(checked: CheckedSubmission, group: list[Demand]) -> None:
    """For tasks that must share a host.

    The first of them usually takes whichever host is free. If that could be one which doesn't suit the
    others, the host is chosen now.
    """
    common = same_host.hosts_for(group, checked.hosts)
    if not common:
        names = listed(demand.spec.id for demand in group)
        message = f"{names} must share a host, because of `keep: host`, and no one host suits them all"
        raise Invalid([Problem(message, checked.run.file, group[0].spec.line)])
    if any(len(same_host.hosts_for([demand], checked.hosts)) > len(common) for demand in group):
        holders = _hosts_of_earlier_units(checked, group)
        best = max(common, key=lambda host: (host.id in holders, _preference(host)))
        for demand in group:
            checked.demands[demand.spec.id] = replace(demand, bound_host=best.id)


def _hosts_of_earlier_units(checked: CheckedSubmission, group: list[Demand]) -> set[int]:
    hosts: set[int] = set()
    for spec in (demand.spec for demand in group):
        if plan := checked.plans.get(spec.id):
            name = spec.from_run.task if spec.from_run else spec.id
            leases = Lease.objects.filter(run__in=plan.runs, task__name=name)
            hosts.update(leases.values_list("host", flat=True).distinct())
    return hosts


def _preference(host: HostView) -> tuple[bool, float]:
    takes_work = host.online and not host.draining and not host.trouble
    return takes_work, host.capabilities.cpus


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _repeated(key: str, digest: str) -> Run | None:
    earlier: Run | None = next(iter(_by_key(key)), None)
    if earlier and earlier.request_digest != digest:
        raise Conflict(f"This Idempotency-Key made run {earlier.id}, from a different request.")
    return earlier


def _is_member(identity: Identity, project: Project) -> bool:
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
    if not _is_member(by, project):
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


@lru_cache(maxsize=4)
def _listing(snapshot: str) -> Mapping[str, str]:
    """Each path's hash; a link has none."""
    return {entry["path"]: entry.get("sha256", "") for entry in trees.entries(snapshot)}


def _source_notes(sources: list[Source]) -> Iterator[notes.Note]:
    for source in sources:
        left_out = {str(item.path): item.reason for item in source.left_out}
        prefix = "" if source is sources[0] else f"{source.name}/"
        yield from source_notes(_suspects(source.snapshot), left_out, prefix)


@lru_cache(maxsize=16)
def _suspects(snapshot: str) -> Suspects:
    return find_suspects(list(trees.entries(snapshot)), lambda entry: blobs.read(entry["sha256"], 1024**2))


def _check_times(name: str, snapshot: str, times: str) -> None:
    if blobs.claim(times) is None:
        raise Invalid(f'the source "{name}" names file times that the server lacks; upload them first')
    if problem := _problem_with_times(snapshot, times):
        raise Invalid(f'the file times of the source "{name}" can\'t be used: {problem}')


@lru_cache(maxsize=64)
def _problem_with_times(snapshot: str, times: str) -> str:
    try:
        trees.file_times(times, [{"path": path} for path in _listing(snapshot)])
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


def _context(submission: Submission, project: Project | None, hosts: list[HostView]) -> workflow.Context:
    sources = submission.sources or []
    names = [source.name for source in sources]
    if len(set(names)) < len(names):
        raise Invalid("two sources have the same name")
    for source in sources:
        snapshots = [source.snapshot]
        if source.edited_from:
            snapshots.append(source.edited_from.snapshot)
        if not all(map(trees.claim_snapshot, snapshots)):
            raise Invalid(
                f'the source "{source.name}" names a snapshot that the server lacks; upload it first'
            )
        if source.times:
            _check_times(source.name, source.snapshot, source.times)
    files = _listing(sources[0].snapshot) if sources else {}
    directory = posixpath.normpath(submission.directory or ".")
    if directory == ".":
        directory = ""
    elif not is_inside(directory) or not any(path.startswith(f"{directory}/") for path in files):
        raise Invalid(f'the directory "{directory}" is not a folder of the first source')

    def read(path: str) -> bytes:
        if not files.get(path):
            raise Invalid(f"{path} is a link, or is missing; name the file itself")
        blobs.require_sound([{"path": path, "sha256": files[path]}])
        return blobs.read(files[path])

    return workflow.Context(
        sources=tuple(names),
        directory=directory,
        folder=(sources[0].folder or "") if sources else "",
        has_times=not sources or bool(sources[0].times),
        files=files,
        read=read,
        left_out={str(item.path): item.reason for item in sources[0].left_out} if sources else {},
        profiles=dict(Profile.objects.values_list("name", "resources")),
        default_resources=project.default_resources if project else {},
        task_types={name: kind for host in hosts for name, kind in host.capabilities.task_types.items()},
        earlier_task=partial(requests.earlier_task, aliases=submission.aliases),
        max_bytes=settings.MAX_WORKFLOW,
        max_depth=settings.MAX_WORKFLOW_DEPTH,
        max_nodes=settings.MAX_WORKFLOW_NODES,
        max_tasks=settings.MAX_TASKS,
        max_units=settings.MAX_UNITS,
    )


def _check_names(parsed: Workflow) -> None:
    try:
        require_storable(parsed.name + parsed.seed)
    except ValueError as error:
        raise Invalid(f"the workflow's name and seed {error}") from None
    for spec in parsed.tasks:
        if len(spec.id) > LONGEST_NAME:
            raise Invalid(f"the task id {spec.id[:40]}… is longer than {LONGEST_NAME} characters")


def _recorded(source: Source) -> dict[str, Any]:
    left_out = [{"path": str(item.path), "reason": item.reason} for item in source.left_out]
    return source.model_dump() | {
        "changed_files": list(map(str, source.changed_files or ())),
        "left_out": left_out,
    }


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


def create(change: Change, checked: CheckedSubmission) -> None:
    """Call `refuse_impossible` first."""
    run = change.track(prepared.create(checked.run))
    if checked.starts_loop:
        rounds.start_loop(run)
    specs = checked.workflow.tasks
    followed = {plans.followed(spec) for spec in specs}
    read_by_others = {given.task for spec in specs for given in spec.inputs.values()}
    kinds = [estimates.task_kind(checked.workflow.name, spec) for spec in specs]
    known = {history.kind for history in prepared.get_each(History, kinds)}
    prepared.insert(History, ("kind",), [(kind,) for kind in set(kinds) - known])
    for spec, kind in zip(specs, kinds, strict=True):
        # Outputs that stay on their host must all be on one, for a later task to read them there.
        read_on_host = spec.work.keep == "host" and spec.id in read_by_others
        plan = checked.plans.get(spec.id)
        task = Task(
            run_id=run.id,
            name=spec.id,
            spec_json=spec.model_dump_json(exclude_defaults=True),
            history_id=kind,
            depends_on=spec.depends_on,
            has_when=bool(spec.when),
            each=plans.followed(spec),
            followed=spec.id in followed,
            # The scheduler fails an uneven task's unit that no host suits. Another would wait for ever.
            uneven=bool(spec.unit_resources) or spec.id in checked.hostless,
            bind=spec.split == "single-host" or read_on_host,
            bound_host_id=checked.demands[spec.id].bound_host,
            paths=_paths(spec) or None,
            plan_json=plan.model_dump_json(exclude_defaults=True) if plan else "",
        )
        change.track(prepared.create(task))
        change.totals[task.id] = checked.sizes[spec.id].units
    lineage.record(run, _bases(checked))
    sort_index.index_params(run)
    change.note("run.submitted", f"{run.submitter} submitted run {run.id} ({run.name})", run=run.id)
    change.review.add(run.id)
    change.groups.add(notices.RUNS)


def _bases(checked: CheckedSubmission) -> dict[str, set[int]]:
    """The earlier runs that it names, by `Basis.kind`."""
    stood_for = {spec.from_run.run for spec in checked.workflow.tasks if spec.from_run}
    before = {checked.run.previous_round} if checked.run.previous_round else set()
    if checked.reused:
        return {Basis.FROM_RUN: stood_for, Basis.ROUND: before, Basis.REUSE: {checked.reused}}
    taken = {earlier for plan in checked.plans.values() for earlier in plan.runs}
    if checked.is_part:
        return {Basis.PART: taken | before}
    return {Basis.FROM_RUN: stood_for, Basis.ROUND: before}


def _paths(spec: TaskSpec) -> list[str]:
    return sorted({*spec.requires.paths, *spec.work.data.values()})
