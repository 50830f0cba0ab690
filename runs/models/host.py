from functools import lru_cache

from django.db import models
from django.utils import timezone

from runs.models.fields import valid_name
from workers.protocol.capabilities import Capabilities


@lru_cache(maxsize=1024)
def read_capabilities(text: str) -> Capabilities:
    return Capabilities.model_validate_json(text or "{}")


class Host(models.Model):
    name = models.CharField(max_length=100, validators=[valid_name])
    instance = models.CharField(max_length=100, blank=True, editable=False)  # empty until a worker registers
    capabilities_json = models.TextField(blank=True, editable=False)
    online = models.BooleanField(default=False, editable=False)
    last_contact = models.DateTimeField(null=True, editable=False)
    trouble = models.TextField(blank=True, editable=False)
    load = models.FloatField(null=True, editable=False)
    memory_used = models.BigIntegerField(null=True, editable=False)
    draining = models.BooleanField(default=False, editable=False)
    reserved_by = models.ForeignKey("runs.Run", models.SET_NULL, null=True, editable=False, related_name="+")
    # A removed host keeps its row, since attempts name it.
    removed = models.BooleanField(default=False, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["name"],
                condition=models.Q(removed=False),
                name="one_host_a_name",
                violation_error_message="A host of this name exists already.",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def capabilities(self) -> Capabilities:
        return read_capabilities(self.capabilities_json)

    @property
    def state(self) -> str:
        return "online" if self.online else "offline" if self.instance else "new"
