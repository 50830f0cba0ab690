from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from runs.admin.base import Editable, ReadOnly, actor
from runs.core.problems import Invalid
from runs.core.wording import counted
from runs.core.workflow import resources_from
from runs.models import Delivery, Fleet, LicencePool, Profile, Project, WebhookAddress
from runs.scheduling import licences


class ResourcesField(forms.CharField):
    """`cpus: 4, memory: 8GB`, on one line or several."""

    def __init__(self, **kwargs: Any) -> None:
        hint = (
            "As in a workflow, one a line: cpus: 4, memory: 8GB, gpus, vram, scratch, time, idle_time, nodes."
            " Seats are written as licences.abaqus: 5."
        )
        super().__init__(widget=forms.Textarea({"rows": 4}), help_text=hint, **kwargs)

    def prepare_value(self, value: Any) -> Any:
        return (
            "\n".join(f"{name}: {text}" for name, text in value.items()) if isinstance(value, dict) else value
        )

    def has_changed(self, initial: Any, data: Any) -> bool:
        return (self.prepare_value(initial) or "").split() != (data or "").split()

    def clean(self, value: Any) -> dict[str, str]:
        lines = super().clean(value).strip("{}").replace(",", "\n").splitlines()
        written = {
            name.strip(): text.strip()
            for name, _, text in (line.partition(":") for line in lines if line.strip())
        }
        try:
            resources_from(written)
        except Invalid as error:
            raise forms.ValidationError([problem.message for problem in error.problems]) from None
        return written


class ProjectForm(forms.ModelForm):
    default_resources = ResourcesField(required=False)


class ProfileForm(forms.ModelForm):
    resources = ResourcesField()


def _in_words(resources: dict[str, str]) -> str:
    return ", ".join(f"{name}: {text}" for name, text in resources.items())


@admin.register(Fleet)
class FleetAdmin(Editable):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:runs_fleet_change", Fleet.get().id)

    def save_model(self, request: HttpRequest, obj: Fleet, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data)  # the scheduler writes the other fields

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Project)
class ProjectAdmin(Editable):
    form = ProjectForm
    list_display = ["name", "priority", "defaults", "description"]
    list_editable = ["priority"]
    formfield_overrides = {models.ManyToManyField: {"widget": forms.CheckboxSelectMultiple}}

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Runs keep a project, and Django would blame a lack of permission to delete them."""
        doomed, counts, _, protected = super().get_deleted_objects(objs, request)
        if protected:
            protected = [
                f"{counted(len(protected), 'run')} in it. A project can go only once it has no runs."
            ]
        return doomed, counts, set(), protected

    def defaults(self, project: Project) -> str:
        return _in_words(project.default_resources)


@admin.register(Profile)
class ProfileAdmin(Editable):
    form = ProfileForm
    list_display = ["name", "gives"]

    def gives(self, profile: Profile) -> str:
        return _in_words(profile.resources)


@admin.register(LicencePool)
class LicencePoolAdmin(Editable):
    list_display = ["name", "seats", "in_use"]
    list_editable = ["seats"]
    actions = ["release"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["name"] if obj else []  # running units hold their seats under it

    def in_use(self, row: LicencePool) -> int:
        pool = licences.pools().get(row.name)
        return pool.in_use if pool else 0

    @admin.action(description="Free the seats that are kept for silent hosts")
    def release(self, request: HttpRequest, chosen: models.QuerySet[LicencePool]) -> HttpResponse | None:
        question = "Do this if those hosts are down. If they are only cut off, their units are still running."
        if asking := self.confirm(request, chosen, "Free these pools' lost seats?", question):
            return asking
        freed = sum(licences.release(pool.name, actor(request)) for pool in chosen)
        self.message_user(request, f"Freed {counted(freed, 'seat')}.")
        return None


@admin.register(WebhookAddress)
class WebhookAddressAdmin(Editable):
    formfield_overrides = {models.URLField: {"assume_scheme": "https"}}


@admin.register(Delivery)
class DeliveryAdmin(ReadOnly):
    list_display = ["run", "identity", "channel", "state", "tries", "due_at", "error"]
    exclude = ["address"]  # a webhook's is often a secret
    list_filter = ["state", "channel"]
    list_select_related = ["run", "identity"]
