from django.db import models
from django.utils import timezone

from runs.core.states import ACTIVE, QUEUED, RUN_STATES
from runs.models.fields import ExactJSON, choices
from runs.models.identity import Identity


class Bisection(models.Model):
    """A search for the changes that moved a result from one run to another. Its runs are named by ids,
    which outlive them."""

    state = models.CharField(max_length=20, choices=choices(RUN_STATES), default=QUEUED)
    message = models.TextField(blank=True)  # what it is doing, and at the end the answer
    owner = models.ForeignKey(Identity, models.PROTECT, related_name="+")
    agent = models.ForeignKey(Identity, models.PROTECT, null=True, related_name="+")
    baseline = models.BigIntegerField()
    other = models.BigIntegerField()
    idempotency_key = models.CharField(max_length=64, blank=True)

    # Settled when it is asked for.
    plan = ExactJSON()  # a `runs.core.bisection.plan.Plan`
    changes = ExactJSON(default=list)  # each a `runs.core.bisection.changes.Change`

    # What it has found so far.
    suspects = ExactJSON(default=list)  # positions in `changes`
    causes = ExactJSON(default=list)  # each a `runs.core.bisection.answers.Cause`
    caveats = ExactJSON(default=list)  # sentences: what the answer assumes, or leaves out
    cure = ExactJSON(null=True)  # the changes to keep, if a trial without the causes gave the first result

    submitted_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["state"]), models.Index(fields=["other", "baseline"])]

    def __str__(self) -> str:
        return f"bisection {self.id}"

    def get_absolute_url(self) -> str:
        return f"/bisections/{self.id}/"

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE

    @property
    def submitter(self) -> Identity:
        return self.agent or self.owner

    def can_be_changed_by(self, identity: Identity) -> bool:
        return identity.is_admin or identity.id in (self.owner_id, self.agent_id)


class Trial(models.Model):
    """One mix of the two runs, and what it gave."""

    bisection = models.ForeignKey(Bisection, models.CASCADE, related_name="trials", db_index=False)
    number = models.IntegerField()  # from 1
    order = ExactJSON()  # a `runs.core.bisection.plan.Order`
    run = models.BigIntegerField(null=True)  # None for a mix that couldn't be submitted
    sighting = ExactJSON(null=True)  # a `runs.core.bisection.plan.Sighting`, once it has one
    suspects = models.IntegerField()  # how many changes were under suspicion when it began

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["bisection", "number"], name="one_trial_a_number")]
