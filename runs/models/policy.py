"""What admins decide for the whole fleet."""

from django.core.validators import MaxValueValidator
from django.db import models

from runs.models.fields import ExactJSON, valid_name
from runs.models.identity import Identity


class Fleet(models.Model):
    """One row."""

    owner = models.ForeignKey(
        Identity, models.SET_NULL, null=True, blank=True, related_name="+", limit_choices_to={"person": None}
    )
    owner_priority = models.IntegerField(default=1000, help_text="For the owner, and the owner's agents.")
    person_priority = models.IntegerField(default=500, help_text="For other people.")
    agent_priority = models.IntegerField(default=200, help_text="For other people's agents.")
    # The active scheduler, and when it last said so.
    scheduler = models.CharField(max_length=100, blank=True, editable=False)
    scheduler_seen_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        verbose_name = verbose_name_plural = "priorities"
        constraints = [models.CheckConstraint(name="one_fleet", condition=models.Q(id=1))]

    def __str__(self) -> str:
        return "Priorities"

    @classmethod
    def get(cls) -> "Fleet":
        return cls.objects.get_or_create(id=1)[0]


class Project(models.Model):
    name = models.CharField(max_length=100, unique=True, validators=[valid_name])
    description = models.CharField(max_length=300, blank=True)
    priority = models.IntegerField(null=True, blank=True, help_text="Empty leaves each submitter's own.")
    default_resources = ExactJSON(default=dict, blank=True)  # name to text, as in a workflow
    members = models.ManyToManyField(
        Identity, blank=True, related_name="projects", help_text="With none, anyone may submit to it."
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Profile(models.Model):
    name = models.CharField(max_length=100, unique=True, validators=[valid_name])
    resources = ExactJSON(default=dict)  # name to text, as in a workflow

    class Meta:
        ordering = ["name"]
        verbose_name = "resource profile"

    def __str__(self) -> str:
        return self.name


class LicencePool(models.Model):
    name = models.CharField(max_length=100, unique=True, validators=[valid_name])
    seats = models.PositiveIntegerField(
        validators=[MaxValueValidator(10**9)],
        help_text="How many simweb may use at once. Lowering it stops nothing that runs.",
    )
    hold = models.PositiveIntegerField(
        default=3600,
        help_text="Seconds for which a silent host keeps its seats, since its units may still be running.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
