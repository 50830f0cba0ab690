from functools import lru_cache

from django.db import models
from django.db.models import Q

from runs.core.reuse.plans import TaskPlan
from runs.core.spec import TaskSpec
from runs.core.states import ACTIVE, QUEUED, RUNNING, STATES, WAITING
from runs.models.fields import ExactJSON, choices
from runs.models.run import Run


# Room for all the tasks of the largest workflow, each of which is read several times in its short life.
@lru_cache(maxsize=1200)
def read_spec(text: str) -> TaskSpec:
    return TaskSpec.model_validate_json(text)


@lru_cache(maxsize=64)
def read_plan(text: str) -> TaskPlan:
    return TaskPlan.model_validate_json(text)


class History(models.Model):
    """The latest measurements of one kind of task, oldest first."""

    kind = models.CharField(max_length=64, primary_key=True)
    peaks = ExactJSON(default=list)
    seconds = ExactJSON(default=list)


class Task(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="tasks", db_index=False)
    name = models.CharField(max_length=200)  # the workflow's `id`
    spec_json = models.TextField()
    depends_on = ExactJSON(default=list)
    each = models.CharField(max_length=200, blank=True)
    history = models.ForeignKey(History, models.PROTECT, related_name="+", db_index=False)

    state = models.CharField(max_length=20, choices=choices(STATES), default=WAITING)
    message = models.TextField(blank=True)
    warning = models.TextField(blank=True)  # the first from a unit that succeeded
    # Its units by state. `leased` counts those, queued or running, that a lease holds.
    waiting = models.PositiveIntegerField(default=0)
    queued = models.PositiveIntegerField(default=0)
    running = models.PositiveIntegerField(default=0)
    succeeded = models.PositiveIntegerField(default=0)
    failed = models.PositiveIntegerField(default=0)
    cancelled = models.PositiveIntegerField(default=0)
    skipped = models.PositiveIntegerField(default=0)
    stopped = models.PositiveIntegerField(default=0)
    leased = models.PositiveIntegerField(default=0)
    total = models.PositiveIntegerField(null=True)  # None until its sweep can be counted
    unwritten = models.PositiveIntegerField(default=0)  # a large sweep's rows are written in parts
    halted = models.BooleanField(default=False)  # it starts no more units
    # It was skipped though nothing went wrong: its `when` was false, or what it reads has no results.
    passed_over = models.BooleanField(default=False)
    has_when = models.BooleanField(default=False)
    uneven = models.BooleanField(default=False)  # its units differ in their resources
    followed = models.BooleanField(default=False)  # another task's `each` names it
    bind = models.BooleanField(default=False)  # all its units go to one host
    bound_host = models.ForeignKey("runs.Host", models.PROTECT, null=True, related_name="+", db_index=False)
    paths = ExactJSON(null=True)  # that a host must have, so hosts are asked about them
    input_trees = ExactJSON(null=True)  # name to tree, from its first lease on

    reused = ExactJSON(null=True)  # how many of its units have each earlier run's results, by that run's id
    plan_json = models.TextField(blank=True, default="")  # for a task of which not every unit is computed
    sifting = models.BooleanField(default=False)  # it has a plan, and units that are ready but still wait
    not_reused = ExactJSON(null=True)  # how many units its plan couldn't take, by the reason

    # What a large task has yet to do, since one change does only so much. See docs/design/scheduler.md.
    behind = models.BooleanField(default=False)  # it has unwritten units, or any of the next three
    moves = ExactJSON(null=True)  # each a `transitions.moves.Move`
    unfollowed = models.PositiveIntegerField(null=True)  # its units from this index on may lag their twins
    errand = models.CharField(max_length=20, blank=True, default="")  # of `transitions.errands`
    errand_since = models.DateTimeField(null=True)  # tells this errand from an earlier one of its kind
    ending = models.CharField(max_length=20, blank=True, default="")  # the state that it then takes

    measured = models.PositiveIntegerField(default=0)  # the units that ran to success
    measured_seconds = models.FloatField(default=0)
    summary = ExactJSON(null=True)  # of its only unit
    stats = ExactJSON(null=True)  # of a sweep that has ended

    ready_at = models.DateTimeField(null=True)
    served_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]
        indexes = [
            models.Index(fields=["state", "unwritten"]),
            models.Index(fields=["state"], condition=Q(paths__isnull=False), name="tasks_with_paths"),
            models.Index(fields=["id"], condition=Q(sifting=True), name="tasks_to_sift"),
            models.Index(fields=["id"], condition=Q(behind=True), name="tasks_behind"),
        ]
        constraints = [models.UniqueConstraint(fields=["run", "name"], name="one_task_a_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def spec(self) -> TaskSpec:
        return read_spec(self.spec_json)

    @property
    def plan(self) -> TaskPlan | None:
        return read_plan(self.plan_json) if self.plan_json else None

    @property
    def swept(self) -> bool:
        return self.spec.sweep is not None

    @property
    def reused_from(self) -> list[dict[str, int]]:
        return [{"run": int(run), "units": units} for run, units in (self.reused or {}).items()]

    @property
    def not_reused_for(self) -> list[dict[str, int | str]]:
        return [{"reason": reason, "units": units} for reason, units in (self.not_reused or {}).items()]

    def params_in(self, run: Run) -> dict[str, str]:
        return self.spec.given(run.params)

    @property
    def counts(self) -> dict[str, int]:
        return {state: getattr(self, state) for state in STATES}


class TaskChange(models.Model):
    """Word for the scheduler that a task's row has changed. It deletes those that it has read."""

    task = models.BigIntegerField()  # an id, which outlives that task


class Unit(models.Model):
    task = models.ForeignKey(Task, models.CASCADE, related_name="units", db_index=False)
    index = models.IntegerField()
    replicate = models.IntegerField(default=0)
    point = ExactJSON(default=dict)  # the swept parameters; the run has the others
    state = models.CharField(max_length=20, choices=choices(STATES), default=WAITING)
    # The one lease whose result will count. Its lookups go through the lease's attempts.
    lease = models.ForeignKey(
        "runs.Lease", models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    attempt = models.IntegerField(null=True)  # the number of the attempt that counts, once one has begun
    next_attempt = models.IntegerField(default=0)

    failures = models.IntegerField(default=0)
    timeouts = models.IntegerField(default=0)
    memory_kills = models.IntegerField(default=0)
    memory = models.BigIntegerField(null=True)  # raised after a kill for memory
    checkpoint = ExactJSON(null=True)
    # Once it is to be ended early: the outcome that this gives it, or `cancelled` if a person asked.
    stop = models.CharField(max_length=20, blank=True, default="")
    stop_reason = models.TextField(blank=True, default="")

    # Of the attempt that ended it.
    summary = ExactJSON(null=True)
    seconds = models.FloatField(null=True)
    peak_memory = models.BigIntegerField(null=True)

    class Meta:
        ordering = ["index"]
        indexes = [models.Index(fields=["task", "state", "lease", "index"])]
        constraints = [
            models.UniqueConstraint(fields=["task", "index"], name="one_unit_an_index"),
            models.CheckConstraint(
                name="a_lease_holds_only_live_units",
                condition=Q(state=QUEUED)
                | Q(state=RUNNING, lease__isnull=False)
                | (~Q(state=RUNNING) & Q(lease=None)),
            ),
        ]

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE
