from django.db import models

from runs.models.fields import ExactJSON
from runs.models.lease import Lease


class Readings(models.Model):
    """What a host read for one attempt's `results`. Curves are too large for the attempt's row."""

    lease = models.ForeignKey(Lease, models.CASCADE, related_name="+", db_index=False)
    index = models.PositiveIntegerField()
    taken = ExactJSON(null=True)  # each result's `Taken`; while it runs, only for `stop_when`
    curves = ExactJSON(null=True)  # each result's `Curve`
    log_is_whole = models.BooleanField(default=True)  # false if it reused the log of a resumed attempt

    class Meta:
        constraints = [models.UniqueConstraint(fields=["lease", "index"], name="readings_of_an_attempt")]
