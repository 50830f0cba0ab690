from functools import lru_cache
from typing import Any

from django.db import models
from django.db.models import Q

from runs.core.states import OUTCOMES, SUCCEEDED
from runs.models.fields import ExactJSON, choices
from runs.models.host import Host
from runs.models.run import Run
from runs.models.task import Task, Unit
from workers.protocol.orders import Grant


@lru_cache(maxsize=1024)
def read_grant(text: str) -> Grant:
    return Grant.model_validate_json(text)


class Platform(models.Model):
    """What units ran on, as a `Described` told it, stored once however many share it."""

    id = models.CharField(max_length=64, primary_key=True)  # the hash of the rest
    facts = ExactJSON()
    dependencies = ExactJSON(null=True)  # a result is reused only if its platform has them


class Lease(models.Model):
    """One slot of a host, and the units that it runs one after another."""

    OPEN, LOST, CLOSED = "open", "lost", "closed"

    id = models.CharField(max_length=32, primary_key=True)
    host = models.ForeignKey(Host, models.PROTECT, related_name="leases", db_index=False)
    run = models.ForeignKey(Run, models.CASCADE, related_name="leases")
    task = models.ForeignKey(Task, models.CASCADE, related_name="leases")
    state = models.CharField(max_length=10, choices=choices([OPEN, LOST, CLOSED]), default=OPEN)
    grant_json = models.TextField()
    order = models.TextField()  # as sent; emptied when it closes
    pending = models.PositiveIntegerField()  # its attempts that have no outcome
    slot = models.CharField(max_length=32, blank=True, default="")  # see `orders.Lease.slot`

    leased_at = models.DateTimeField()
    confirmed_at = models.FloatField(null=True)  # by the host's clock, to order its reports
    running_since = models.DateTimeField(null=True)
    checkpointed_at = models.DateTimeField(null=True)

    # What the host has yet to do. The scheduler repeats each order until a report shows it done.
    stop = models.CharField(max_length=20, blank=True)  # an outcome
    stop_reason = models.TextField(blank=True)
    drop = ExactJSON(default=list)  # indexes that another lease has taken over, or that are to be stopped
    keep = models.IntegerField(null=True)  # a recall

    platform = models.ForeignKey(Platform, models.PROTECT, null=True, related_name="+", db_index=False)
    fingerprint = models.CharField(max_length=64, blank=True)
    job = ExactJSON(null=True)  # a batch scheduler's id, state and reason

    class Meta:
        indexes = [models.Index(fields=["state", "host"])]

    @property
    def grant(self) -> Grant:
        return read_grant(self.grant_json)


class AttemptQuerySet(models.QuerySet["Attempt"]):
    def begun(self) -> "AttemptQuerySet":
        """A row is written with its lease, and deleted again if the unit is given back unstarted."""
        return self.filter(Q(started_at__isnull=False) | ~Q(outcome=""))

    def counting(self) -> "AttemptQuerySet":
        return self.filter(number=models.F("unit__attempt"))


class Attempt(models.Model):
    unit = models.ForeignKey(Unit, models.CASCADE, related_name="attempts", db_index=False)
    number = models.IntegerField()
    lease = models.ForeignKey(Lease, models.CASCADE, related_name="attempts", db_index=False)
    index = models.IntegerField()  # its unit's, which is how reports name it

    outcome = models.CharField(max_length=20, choices=choices(OUTCOMES), blank=True)
    presumed = models.BooleanField(default=False)  # lost by its host's silence, so it may yet come back
    exit_code = models.IntegerField(null=True)
    message = models.TextField(blank=True)
    warnings = ExactJSON(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    peak_memory = models.BigIntegerField(null=True)
    cpu_seconds = models.FloatField(null=True)
    log_size = models.BigIntegerField(default=0)  # set when it ends
    folder = models.TextField(blank=True)
    outputs = ExactJSON(null=True)  # entries; None if it had none
    inputs = ExactJSON(null=True)  # name to tree, for its inputs from `each`; the task has the others

    # Until it has ended, and in what release 0.1.0 stored, its lease's platform stands for this.
    platform = models.ForeignKey(Platform, models.PROTECT, null=True, related_name="+", db_index=False)
    cache_key = models.CharField(max_length=64, blank=True)
    cached_from = models.BigIntegerField(null=True)  # a run's id, which outlives that run

    objects = AttemptQuerySet.as_manager()

    class Meta:
        ordering = ["number"]
        indexes = [models.Index(fields=["cache_key"], condition=Q(cache_key__gt=""), name="cached_attempts")]
        constraints = [
            models.UniqueConstraint(fields=["unit", "number"], name="one_attempt_a_number"),
            models.UniqueConstraint(fields=["lease", "index"], name="one_attempt_a_lease"),
            models.UniqueConstraint(
                fields=["unit"], condition=Q(outcome=SUCCEEDED), name="one_result_a_unit"
            ),
        ]

    @property
    def facts(self) -> dict[str, Any]:
        platform = self.platform or self.lease.platform
        return platform.facts if platform else {}
