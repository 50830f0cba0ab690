from django.db import models
from django.db.models import Q

from runs.models.identity import Identity


class SecretQuerySet(models.QuerySet["Secret"]):
    def current(self) -> "SecretQuerySet":
        return self.filter(retired_at=None)


class Secret(models.Model):
    """One value of a person's secret. A new value is a new row."""

    person = models.ForeignKey(Identity, models.CASCADE, related_name="secrets")
    name = models.CharField(max_length=100)
    encrypted = models.TextField()  # a Fernet token
    set_by = models.ForeignKey(Identity, models.SET_NULL, null=True, related_name="+")
    set_at = models.DateTimeField()
    # Replaced or deleted. It stays for the leases from before then, whose workers need it to mask it.
    retired_at = models.DateTimeField(null=True)

    objects = SecretQuerySet.as_manager()

    class Meta:
        ordering = ["name", "id"]
        constraints = [
            models.UniqueConstraint(
                fields=["person", "name"], condition=Q(retired_at=None), name="one_value_a_secret"
            )
        ]

    def __str__(self) -> str:
        return self.name
