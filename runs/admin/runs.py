from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from runs import actions
from runs.admin.base import ReadOnly, actor
from runs.models import Event, Run
from runs.pages.actions import cancel_once
from runs.scheduling import run_priority


class MoveForm(forms.Form):
    priority = forms.IntegerField(
        required=False,
        min_value=-1_000_000,
        max_value=1_000_000,
        help_text="Higher goes first. Empty gives a run its usual priority again.",
    )


@admin.register(Run)
class RunAdmin(ReadOnly):
    list_display = ["id", "name", "state", "priority", "owner", "agent", "group", "project", "submitted_at"]
    list_display_links = ["id", "name"]
    fields = ["name", "state", "message", "priority", "moved_priority", "owner", "agent", "group", "project"]
    list_filter = ["state", "project"]
    list_select_related = ["owner", "agent", "project"]
    search_fields = ["name", "group", "owner__name", "agent__name"]
    actions = ["move", "cancel", "retry", "delete"]

    @admin.action(description="Move in the queue")
    def move(self, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse | None:
        form = MoveForm(request.POST if "confirmed" in request.POST else None)
        if asking := self.confirm(
            request, chosen, "Move these runs", "This overrides every other priority.", form
        ):
            return asking
        priority = form.cleaned_data["priority"]
        self.apply(
            request, chosen, lambda run: run_priority.set_priority(run.id, priority, actor(request)), "Moved"
        )
        return None

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, chosen: QuerySet[Run]) -> None:
        self.apply(request, chosen, lambda run: cancel_once(run.id, actor(request)), "Cancelled")

    @admin.action(description="Retry what did not succeed")
    def retry(self, request: HttpRequest, chosen: QuerySet[Run]) -> None:
        self.apply(request, chosen, lambda run: actions.retry(run.id, actor(request)), "Retried")

    @admin.action(description="Delete")
    def delete(self, request: HttpRequest, chosen: QuerySet[Run]) -> HttpResponse | None:
        if asking := self.confirm(
            request, chosen, "Delete these runs?", "Their results and logs can't be brought back."
        ):
            return asking
        self.apply(request, chosen, lambda run: actions.delete(run.id, actor(request)), "Deleted")
        return None


@admin.register(Event)
class EventAdmin(ReadOnly):
    list_display = ["at", "actor", "kind", "message"]
    list_display_links = None
    search_fields = ["message", "=actor", "^kind"]
