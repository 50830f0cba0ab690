"""Takes a bisection one step on: judges the trials that have ended, starts the next, or concludes.

All that it knows is in the database, and each write is one transaction, so it may be stopped anywhere.
Mixing and judging take a while, and happen outside those transactions.
"""

from dataclasses import asdict
from typing import Any

from django.utils import timezone

from runs import submit, working_trees
from runs.bisection import actions, readings, slots, trials
from runs.bisection.case import Case
from runs.comparison import records
from runs.core.bisection.answers import Reporter
from runs.core.bisection.course import Conclusion, Course, Tried
from runs.core.bisection.plan import Order, Sighting
from runs.core.bisection.types import Likeness
from runs.core.comparison import environments
from runs.core.comparison.noise.findings import DEFAULT_ALPHA
from runs.core.problems import Invalid
from runs.core.states import ACTIVE, RUNNING
from runs.core.wording import counted
from runs.errors import Forbidden
from runs.messaging import notices
from runs.models import Attempt, Bisection, Run, Task, Trial
from runs.models.fields import storable
from runs.queries import lookup
from runs.submit import CheckedSubmission
from runs.transitions import changing


def has_news(bisection_id: int) -> bool:
    """Whether a trial has ended that is yet to be judged."""
    unjudged = Trial.objects.filter(bisection=bisection_id, sighting__isnull=True)
    running = [run for run in unjudged.values_list("run", flat=True) if run]
    return not running or Run.objects.filter(id__in=running, state__in=ACTIVE).count() < len(running)


def advance(case: Case) -> None:
    rows = list(Trial.objects.filter(bisection=case.id))
    for row in rows:
        if row.sighting is None:
            _judge(case, row, rows)
    tried = [_tried(row) for row in rows]
    running = [trial for trial in tried if not trial.sighting]
    idle = slots.idle(case.plan, case.b, [trial.run for trial in tried if trial.run])
    course = Course(case.plan, case.changes, tried)
    turn = course.turn(idle)
    if turn.conclusion:
        _conclude(case, turn.conclusion, tried, turn.suspects)
        return
    if course.level in case.plan.serial_levels and running:
        return
    # A trial that is no longer wanted holds its slot to its end, but never keeps the search waiting.
    new = [order for order in turn.orders if not course.find(order)]
    room = max(idle - len(running), 0)
    if new and new[0] == turn.orders[0]:
        room = max(room, 1)
    elif new and not turn.is_certain and _is_about_to_end(course.find(turn.orders[0]), case):
        room = 0
    for number, order in enumerate(new[:room], len(rows) + 1):
        if not _start(case, order, number, tried, len(turn.suspects)):
            return
    _note_progress(case, turn.suspects)


def _is_about_to_end(needed: Tried | None, case: Case) -> bool:
    """Trials that began together end moments apart. A slot is better kept for what the needed one's
    outcome will ask for than spent on a guess."""
    if not (needed and needed.run):
        return False
    began = Run.objects.filter(id=needed.run).values_list("started_at", flat=True).first()
    ended = Run.objects.filter(id__gt=case.b.id, bisection=case.id, ended_at__isnull=False)
    latest = ended.order_by("-ended_at").first()
    if not (began and latest and latest.started_at and latest.ended_at):
        return False
    return timezone.now() - began > (latest.ended_at - latest.started_at) / 2


def _tried(row: Trial) -> Tried:
    sighting = None if row.sighting is None else Sighting.model_validate(row.sighting)
    return Tried(Order.model_validate(row.order), sighting, row.run)


def _judge(case: Case, row: Trial, rows: list[Trial]) -> None:
    run = Run.objects.filter(id=row.run or 0).first()
    if run and run.is_active:
        return
    judge = case.judge
    try:
        if not run:
            raise readings.NoReading("its run was deleted")
        firsts = [one for one in rows if one.run and one.sighting and one.sighting["group"] == one.number]
        groups = {one.number: readings.of_run(lookup.run(one.run or 0), case.plan) for one in firsts}
        sighting = judge.sighting(readings.of_run(run, case.plan), row.number, groups)
    except readings.NoReading as reason:
        sighting = Sighting(likeness=Likeness.UNDECIDED, text=str(reason))
    except readings.StillComparing:
        return
    with changing() as change:
        Trial.objects.filter(id=row.id, sighting__isnull=True).update(sighting=sighting.model_dump())
        change.groups.add(notices.RUNS)
    row.refresh_from_db()


def _start(case: Case, order: Order, number: int, tried: list[Tried], suspects: int) -> bool:
    """False if the bisection has ended or gone on meanwhile."""
    by = Bisection.objects.defer("changes").get(id=case.id).submitter
    if not (by.is_active and by.responsible.is_active):
        raise Forbidden(f"{by} may no longer submit runs.")
    row = Trial(bisection_id=case.id, number=number, order=order.model_dump(), suspects=suspects)
    checked: CheckedSubmission | None = None
    try:
        checked = trials.prepare(case, order, tried, by)
    except Invalid as error:
        refusal = Sighting(likeness=Likeness.UNDECIDED, text=storable(f"it was refused: {error}"[:500]))
        row.sighting = refusal.model_dump()
    with changing(by) as change:
        is_active = Bisection.objects.filter(id=case.id, state__in=ACTIVE).exists()
        if not is_active or Trial.objects.filter(bisection=case.id, number=number).exists():
            return False
        if checked:
            submit.create(change, checked)
            row.run = checked.run.id
        row.save()
    return True


def _note_progress(case: Case, suspects: list[int]) -> None:
    message = f"{len(suspects):,} of {counted(len(case.changes), 'change')} under suspicion."
    active = Bisection.objects.filter(id=case.id, state__in=ACTIVE)
    if active.values_list("message", "suspects").first() != (message, suspects):
        with changing() as change:
            active.update(state=RUNNING, message=message, suspects=suspects)
            change.groups.add(notices.RUNS)


def _conclude(case: Case, conclusion: Conclusion, tried: list[Tried], suspects: list[int]) -> None:
    def moved_again(without: Tried, with_causes: Tried) -> bool:
        before, after = (
            readings.of_run(lookup.run(one.run or 0), case.plan) for one in (without, with_causes)
        )
        return case.judge.moved_again(before, after, DEFAULT_ALPHA)

    tasks = Task.objects.filter(run__in=[case.a.id, case.b.id]).select_related("run")
    reporter = Reporter(
        case.plan,
        case.changes,
        case.a.id,
        case.b.id,
        case.mixer.patch,
        _environment_changes,
        moved_again,
        dated=bool(conclusion.shifted) and any(any(working_trees.reads_of(task.run, task)) for task in tasks),
        hosts=_hosts_of_mixes(case, tried),
    )
    report = reporter.report(conclusion, tried)
    if report.causes:
        suspects = sorted(position for cause in report.causes for position in cause.changes)
    elif conclusion.answer.suspects:
        suspects = sorted(map(int, conclusion.answer.suspects))
    causes = [asdict(cause) for cause in report.causes]
    found: dict[str, Any] = {
        "causes": causes,
        "caveats": report.caveats,
        "cure": report.cure,
        "suspects": suspects,
    }
    actions.end(case.id, report.state, report.message, **found)


def _hosts_of_mixes(case: Case, tried: list[Tried]) -> dict[str, list[str]]:
    """Where each followed task was computed. An end that is repeated as it was keeps its own host."""
    runs = [trial.run for trial in tried if trial.run and trial.order.purpose not in ("a", "b")]
    found = {}
    for task in {probe.task for probe in case.plan.probes}:
        attempts = Attempt.objects.counting().filter(unit__task__run__in=runs, unit__task__name=task)
        names = attempts.order_by().values_list("lease__host__name", flat=True).distinct()
        found[task] = sorted(name for name in names if name)
    return found


def _environment_changes(original: int, trial: int) -> list[environments.Change]:
    """In the tasks that the trial ran itself."""
    runs = [lookup.run(original), lookup.run(trial)]
    tasks = records.tasks_of(runs)
    before, after = records.load(runs, tasks)
    taken = {task.name for task in tasks[trial] if task.reused}
    own = {name: facts for name, facts in after.facts.items() if name not in taken}
    return environments.changes(before.facts, own)
