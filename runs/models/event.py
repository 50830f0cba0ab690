from django.db import models
from django.utils import timezone


class Event(models.Model):
    """The audit trail. It holds names and ids, not links, so that it outlives what it tells of."""

    at = models.DateTimeField(default=timezone.now)
    kind = models.CharField(max_length=50)  # such as "run.submitted" or "token.revoked"
    actor = models.CharField(max_length=100, blank=True)  # empty for simweb itself
    run = models.BigIntegerField(null=True)
    task = models.CharField(max_length=200, blank=True)
    host = models.CharField(max_length=100, blank=True)
    message = models.TextField()

    class Meta:
        ordering = ["-id"]
        indexes = [models.Index(fields=["run", "id"]), models.Index(fields=["kind", "at"])]

    def __str__(self) -> str:
        return self.message
