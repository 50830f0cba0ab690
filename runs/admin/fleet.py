from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from runs.admin.base import Editable, actor
from runs.core.wording import counted
from runs.hosts import lifecycle
from runs.models import Host
from runs.scheduling import host_removal
from workers.protocol.quantities import format_size


class HostForm(forms.ModelForm):
    def clean_name(self) -> str:
        name = self.cleaned_data["name"]
        if Host.objects.filter(name=name, removed=False).exclude(id=self.instance.id).exists():
            raise forms.ValidationError("A host of this name exists already.")
        return name


@admin.register(Host)
class HostAdmin(Editable):
    form = HostForm
    list_display = ["name", "condition", "offers", "reserved_by", "last_contact", "version"]
    search_fields = ["name"]
    actions = ["drain", "resume", "remove"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Host]:
        return Host.objects.filter(removed=False).select_related("reserved_by")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["condition", "offers", "tags", "last_contact", "version"] if obj else []

    def save_model(self, request: HttpRequest, obj: Host, form: Any, change: bool) -> None:
        obj.save(update_fields=["name"] if change else None)  # its worker writes the other fields

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.display(description="state")
    def condition(self, host: Host) -> str:
        return ", ".join(filter(None, [host.state, "draining" * host.draining, host.trouble]))

    def offers(self, host: Host) -> str:
        has = host.capabilities
        parts = [
            counted(has.cpus, "CPU"),
            has.memory and format_size(has.memory),
            has.gpus and counted(len(has.gpus), "GPU"),
        ]
        return ", ".join(str(part) for part in parts if part) if host.instance else ""

    def tags(self, host: Host) -> str:
        return ", ".join(host.capabilities.tags)

    def version(self, host: Host) -> str:
        return host.capabilities.version

    @admin.action(description="Drain: finish running units, take no more")
    def drain(self, request: HttpRequest, chosen: QuerySet[Host]) -> None:
        self.apply(
            request, chosen, lambda host: lifecycle.set_draining(host.id, True, actor(request)), "Draining"
        )

    @admin.action(description="Resume: take work again")
    def resume(self, request: HttpRequest, chosen: QuerySet[Host]) -> None:
        self.apply(
            request, chosen, lambda host: lifecycle.set_draining(host.id, False, actor(request)), "Resumed"
        )

    @admin.action(description="Remove")
    def remove(self, request: HttpRequest, chosen: QuerySet[Host]) -> HttpResponse | None:
        question = (
            "Their tokens are revoked, and their running units are lost and go to other hosts. "
            "Tasks that fit no other host fail."
        )
        if asking := self.confirm(request, chosen, "Remove these hosts?", question):
            return asking

        def remove_one(host: Host) -> None:
            if stranded := host_removal.remove(host, actor(request)):
                self.message_user(request, stranded, messages.WARNING)

        self.apply(request, chosen, remove_one, "Removed")
        return None
