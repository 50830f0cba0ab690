from typing import Any

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import Q
from django.utils import timezone

from runs.models.fields import valid_name


class Identity(AbstractBaseUser):
    """A person, or an agent that acts for one."""

    name = models.CharField(max_length=100, unique=True, validators=[valid_name])
    person = models.ForeignKey(
        "self",
        models.PROTECT,
        null=True,
        blank=True,
        related_name="agents",
        limit_choices_to={"person": None},
        verbose_name="agent of",
        help_text="Empty for a person. For an agent, the person who answers for it.",
    )
    email = models.EmailField(blank=True)
    is_admin = models.BooleanField("admin", default=False)
    is_active = models.BooleanField("active", default=True, help_text="Off shuts out its agents too.")
    priority = models.IntegerField(null=True, blank=True, help_text="Overrides its role's and any project's.")
    max_cpus = models.PositiveIntegerField(
        "CPU cap", null=True, blank=True, help_text="In use at once. A person's cap covers their agents."
    )
    max_gpus = models.PositiveIntegerField("GPU cap", null=True, blank=True)
    notify_by_email = models.BooleanField("e-mail when a run ends", default=False)
    webhook_url = models.URLField("webhook when a run ends", max_length=500, blank=True)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    USERNAME_FIELD = "name"
    objects = BaseUserManager()

    class Meta:
        ordering = ["name"]
        verbose_name_plural = "identities"
        constraints = [
            models.CheckConstraint(
                name="agents_are_not_admins",
                condition=Q(person=None) | Q(is_admin=False),
                violation_error_message="An agent can't be an admin.",
            )
        ]

    def save(self, *args: Any, **options: Any) -> None:
        has_new_password = self._password is not None  # type: ignore[attr-defined]
        super().save(*args, **options)
        if has_new_password:  # whoever holds an unused link could otherwise replace it
            SignInLink.objects.filter(identity=self).delete()

    def clean(self) -> None:
        super().clean()
        names = dict(Identity.objects.values_list("id", "name"))
        if names.get(self.id) == self.name:  # twins from before this rule can still be edited
            return
        for key, name in names.items():
            if key != self.id and name != self.name and name.casefold() == self.name.casefold():
                raise ValidationError(
                    {"name": f'"{name}" exists already, and names must differ in more than case.'}
                )

    @property
    def is_agent(self) -> bool:
        return self.person_id is not None

    @property
    def responsible(self) -> "Identity":
        return self.person or self

    @property
    def is_enabled(self) -> bool:
        return self.is_active and self.responsible.is_active

    # Django's admin asks these. Admins may do everything there, and nobody else anything.
    @property
    def is_staff(self) -> bool:
        return self.is_admin

    def has_perm(self, perm: str, obj: Any = None) -> bool:
        return self.is_active and self.is_admin

    def has_module_perms(self, app_label: str) -> bool:
        return self.is_active and self.is_admin


class Token(models.Model):
    """A bearer token of an identity or of a host. Only its hash is kept."""

    identity = models.ForeignKey(Identity, models.CASCADE, null=True, blank=True, related_name="tokens")
    host = models.ForeignKey("runs.Host", models.CASCADE, null=True, blank=True, related_name="tokens")
    label = models.CharField(max_length=100, blank=True)
    prefix = models.CharField(max_length=20, unique=True, editable=False)
    digest = models.CharField(max_length=64, editable=False)
    read_only = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, editable=False)
    last_used_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.CheckConstraint(
                name="a_token_has_one_holder",
                condition=Q(identity=None, host__isnull=False) | Q(identity__isnull=False, host=None),
                violation_error_message="Choose either an identity or a host.",
            )
        ]

    def __str__(self) -> str:
        return f"{self.prefix} of {self.identity or self.host}"

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"

    @property
    def standing(self) -> str:
        """Its status, or "disabled" while that of its holder keeps it from working."""
        if self.status == "active" and self.identity and not self.identity.is_enabled:
            return "disabled"
        return self.status


class SignInLink(models.Model):
    """Signs a person in once."""

    identity = models.ForeignKey(Identity, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"The sign-in link of {self.identity}"
