from django.db import models

from runs.models.fields import choices
from runs.models.run import Run


class Basis(models.Model):
    """A run takes units from an earlier one."""

    FROM_RUN = "from_run"
    REUSE = "reuse"
    ROUND = "round"  # the earlier run is the round before it
    PART = "part"  # simweb's own choice, as for a bisection's trial

    run = models.ForeignKey(Run, models.CASCADE, related_name="bases", db_index=False)
    earlier = models.BigIntegerField(db_index=True)  # an id, which outlives that run
    kind = models.CharField(max_length=20, choices=choices([FROM_RUN, REUSE, ROUND, PART]))
    lasting = models.BooleanField(default=False)  # otherwise the earlier run is needed only until this ends

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "earlier", "kind"], name="one_basis_a_kind")]
