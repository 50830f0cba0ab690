from django.db import models
from django.utils import timezone

from runs.models.fields import choices
from runs.models.run import Run


class WebhookAddress(models.Model):
    """Webhooks go only to addresses that an admin has listed here."""

    prefix = models.URLField(
        max_length=500,
        unique=True,
        help_text="A webhook must have this scheme, host and port, and lie under this path.",
    )

    class Meta:
        verbose_name = "allowed webhook address"
        verbose_name_plural = "allowed webhook addresses"

    def __str__(self) -> str:
        return self.prefix


class Delivery(models.Model):
    """A notice that a run has ended. It is written with that ending, so none is lost."""

    EMAIL, WEBHOOK = "email", "webhook"
    PENDING, SENT, ABANDONED = "pending", "sent", "abandoned"

    run = models.ForeignKey(Run, models.CASCADE, related_name="deliveries")
    identity = models.ForeignKey("runs.Identity", models.CASCADE, related_name="+")
    channel = models.CharField(max_length=10, choices=choices([EMAIL, WEBHOOK]))
    address = models.CharField(max_length=500)
    state = models.CharField(max_length=10, choices=choices([PENDING, SENT, ABANDONED]), default=PENDING)
    tries = models.IntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["-id"]
        verbose_name_plural = "deliveries"
        indexes = [models.Index(fields=["state", "due_at"])]
