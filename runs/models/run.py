import posixpath
from typing import ClassVar

from django.db import models
from django.db.models import Q
from django.utils import timezone

from runs.core.names import ROUND
from runs.core.spec import TaskSpec
from runs.core.states import ACTIVE, QUEUED, RUN_STATES
from runs.core.sweeps.points import canonical
from runs.models.fields import ExactJSON, choices
from runs.models.identity import Identity
from runs.models.policy import Project


class Snapshot(models.Model):
    """A tree that a client has uploaded whole. Its manifest is the blob of the same name."""

    id = models.CharField(max_length=64, primary_key=True)
    file_count = models.IntegerField()
    size = models.BigIntegerField()
    used_at = models.DateTimeField(default=timezone.now)  # cleanup spares one that a submission may be near


class _UndeletedRuns(models.Manager["Run"]):
    def get_queryset(self) -> models.QuerySet["Run"]:
        return super().get_queryset().exclude(state=Run.DELETED)


class Run(models.Model):
    # In place of a state, while the rows of a large run are being removed. Nobody sees such a run.
    DELETED = "deleted"

    # Where a round of a loop stands once all its tasks have succeeded.
    DUE = "due"  # it stays active until `runs.looping` has judged it
    FOLLOWED = "followed"  # by the next round
    LAST = "last"  # the loop has succeeded
    STUCK = "stuck"  # the loop has failed

    name = models.CharField(max_length=200)
    state = models.CharField(max_length=20, choices=choices(RUN_STATES), default=QUEUED)
    message = models.TextField(blank=True)
    cancel_requested = models.BooleanField(default=False)

    owner = models.ForeignKey(Identity, models.PROTECT, related_name="runs")
    agent = models.ForeignKey(Identity, models.PROTECT, null=True, related_name="agent_runs")
    group = models.CharField(max_length=200, blank=True)
    project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="runs")
    priority = models.IntegerField()  # in effect; `runs.ranking` keeps it current
    requested_priority = models.IntegerField(null=True)
    moved_priority = models.IntegerField(null=True)
    lowered_priority = models.IntegerField(null=True)  # the submitter's wish, made since an admin moved it
    reserve = models.ForeignKey("runs.Host", models.PROTECT, null=True, related_name="+")

    file = models.CharField(max_length=500)
    text = models.TextField()  # the workflow as submitted; its tasks hold it as resolved
    overrides = ExactJSON(default=dict)
    params = ExactJSON(default=dict)
    seed = models.TextField(default="0")  # in effect
    seed_override = models.TextField(null=True)  # noqa: DJ001 (the submitter's, which a rerun keeps)
    tolerances = ExactJSON(default=list)  # each a `spec.ToleranceRule`
    # Each has the fields of `runs.bodies.Source`, or those that its release knew.
    sources = ExactJSON(default=list)
    directory = models.TextField(blank=True)
    submission_notes = ExactJSON(default=list)  # see `runs.core.notes`; `note` is its owner's own text
    use_cache = models.BooleanField(default=True)
    rerun_of = models.BigIntegerField(null=True)  # an id, which outlives that run
    bisection = models.BigIntegerField(null=True)  # of which it is a trial
    repeat = ExactJSON(null=True)  # a `spec.Repeat`
    round = models.IntegerField(null=True)  # None without `repeat`
    previous_round = models.BigIntegerField(null=True)  # the run that `previous.TASK` means
    loop = models.BigIntegerField(null=True)  # its loop's first run; None for a round that runs alone
    round_state = models.CharField(max_length=20, blank=True, default="")
    idempotency_key = models.CharField(max_length=64, blank=True)  # a hash of the submitter and their key
    request_digest = models.CharField(max_length=64, blank=True)

    note = models.TextField(blank=True)
    tags = ExactJSON(default=list)
    starred = models.BooleanField(default=False)
    alias = models.CharField(max_length=100, blank=True, default="")  # @ALIAS stands for its number

    submitted_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    objects = _UndeletedRuns()
    with_deleted: ClassVar[models.Manager["Run"]] = models.Manager()

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["state", "id"]),
            models.Index(fields=["group", "id"]),
            models.Index(fields=["id"], condition=Q(starred=True), name="starred_runs"),
            models.Index(fields=["round_state"], condition=Q(round_state__gt=""), name="judged_rounds"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["idempotency_key"], condition=Q(idempotency_key__gt=""), name="one_run_a_key"
            ),
            models.UniqueConstraint(fields=["alias"], condition=Q(alias__gt=""), name="one_run_an_alias"),
            models.UniqueConstraint(
                fields=["loop", "round"], condition=Q(loop__isnull=False), name="one_run_a_round"
            ),
            models.CheckConstraint(
                name="a_run_has_an_end_once_final",
                condition=Q(state__in=ACTIVE, ended_at=None)
                | (~Q(state__in=ACTIVE) & Q(ended_at__isnull=False)),
            ),
        ]

    def __str__(self) -> str:
        return f"run {self.id}"

    def get_absolute_url(self) -> str:
        # Not reversed: lists ask for this in every row, and the scheduler would have to load every view.
        return f"/runs/{self.id}/"

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def code(self) -> tuple[str, ...]:
        """Its sources' snapshots."""
        return tuple(source["snapshot"] for source in self.sources)

    @property
    def workflow_path(self) -> str:
        """Where its workflow's file would lie in the first source."""
        return posixpath.join(self.directory, posixpath.basename(self.file))

    @property
    def submitter(self) -> Identity:
        return self.agent or self.owner

    def seed_for(self, spec: TaskSpec) -> str:
        """What the seeds of a task's units come from. Rounds with equal seeds would draw the same samples.

        A task that is given neither the round nor the one before is the same in each, and can be cached.
        """
        if self.round and (spec.previous or ROUND in spec.given(self.params)):
            return f"{canonical(self.seed)}, round {self.round}"
        return self.seed

    def can_be_changed_by(self, identity: Identity) -> bool:
        return identity.is_admin or identity.id in (self.owner_id, self.agent_id)


class RunValue(models.Model):
    """An index of parameters and results, to sort runs by. The exact values are on the run and its tasks.

    Keys are those of the comparison: `params.dt`, `merge.error`, `simulate.error:mean`.
    """

    run = models.ForeignKey(Run, models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=300)
    number = models.FloatField(null=True)  # None unless it is a number, and not NaN
    text = models.CharField(max_length=200)  # a parameter as written, a result as JSON; cut to fit

    class Meta:
        indexes = [models.Index(fields=["key", "number"])]
        constraints = [models.UniqueConstraint(fields=["run", "key"], name="one_value_a_key")]
