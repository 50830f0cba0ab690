import hashlib
from collections.abc import Callable, Iterable
from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.admin.utils import flatten_fieldsets, unquote
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Model, Q, QuerySet
from django.forms import Form, model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.text import capfirst

from runs.core.problems import Invalid
from runs.errors import Refusal
from runs.models import Identity
from runs.scheduling import run_priority
from runs.transitions import changing


def actor(request: HttpRequest) -> Identity:
    return cast(Identity, request.user)


@login_not_required
def admins_only(request: HttpRequest) -> HttpResponse:
    if not request.user.is_authenticated:
        return redirect_to_login(request.GET.get("next", reverse("admin:index")))
    if not actor(request).is_admin:
        raise PermissionDenied("The admin panel is for admins.")
    return redirect("admin:index")


class Panel(admin.ModelAdmin):
    show_facets = admin.ShowFacets.NEVER

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": capfirst(self.opts.verbose_name_plural)})

    def apply(
        self, request: HttpRequest, chosen: Iterable[Any], action: Callable[[Any], object], done: str
    ) -> None:
        """An action on each chosen row. One refusal doesn't stop the others."""
        count = 0
        for row in chosen:
            try:
                action(row)
                count += 1
            except (Refusal, Invalid) as refusal:
                self.message_user(request, str(refusal), messages.WARNING)
        if count:
            self.message_user(request, f"{done}: {count}.", messages.SUCCESS)

    def confirm(
        self, request: HttpRequest, chosen: Iterable[Model], title: str, text: str, form: Form | None = None
    ) -> TemplateResponse | None:
        """The page that asks, or None once it has been answered."""
        if "confirmed" in request.POST and (form is None or form.is_valid()):
            return None
        context = {"title": title, "text": text, "chosen": chosen, "form": form, "opts": self.opts}
        return TemplateResponse(
            request, "admin/runs/confirm.html", self.admin_site.each_context(request) | context
        )

    def show_once(
        self, request: HttpRequest, title: str, secrets: list[tuple[str, str]], hint: str
    ) -> TemplateResponse:
        """In the reply itself: a message would pass through a cookie or the session's row."""
        context = self.admin_site.each_context(request) | {"title": title, "secrets": secrets, "hint": hint}
        response = TemplateResponse(request, "admin/runs/secrets.html", context | {"opts": self.opts})
        add_never_cache_headers(response)
        return response


def filter_by(title: str, **choices: Q) -> type[admin.SimpleListFilter]:
    class Filter(admin.SimpleListFilter):
        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(name, name.capitalize()) for name in choices]

        def queryset(self, request: HttpRequest, queryset: QuerySet) -> QuerySet:
            return queryset.filter(choices.get(self.value() or "", Q()))

    Filter.title = Filter.parameter_name = title
    return Filter


class Editable(Panel):
    """Its changes are recorded, and take effect on the queue at once."""

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> HttpResponse:
        """A form's address says what it showed, so that saving it can't undo a change made since."""
        if request.method != "POST":
            form_url = f"?shown={self._state(request, object_id)}"
            return super().changeform_view(request, object_id, form_url, extra_context)
        with transaction.atomic():
            # Takes its turn before it reads or locks any row, and keeps it until the commit.
            with changing():
                state = self._state(request, object_id)
            if request.GET.get("shown", state) != state:
                text = "Nothing was saved: this was changed after you opened it. Here it is as it is now."
                self.message_user(request, text, messages.ERROR)
                return redirect(request.path)
            return super().changeform_view(request, object_id, f"?shown={state}", extra_context)

    def get_changelist_formset(self, request: HttpRequest, **options: Any) -> Any:
        """An editable list saves only the cells that were edited, and so undoes no change made since."""
        formset = super().get_changelist_formset(request, **options)
        for field in formset.form.base_fields.values():
            field.show_hidden_initial = True
        return formset

    def _state(self, request: HttpRequest, object_id: str | None) -> str:
        """A hash of all that the form can change."""
        row = self.get_object(request, unquote(object_id)) if object_id else None
        if not row:
            return ""
        values = model_to_dict(row, flatten_fieldsets(self.get_fieldsets(request, row)))
        for name in self.get_readonly_fields(request, row):
            values.pop(name, None)
        return hashlib.sha256(repr(values).encode()).hexdigest()[:16]

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        changes = []
        for name in form.changed_data:
            before = f"{_plain(form.initial.get(name))} → " if change else ""
            changes.append(f"{form[name].label}: {before}{_plain(form.cleaned_data[name])}")
        self._record(request, "changed" if change else "added", form.instance, "; ".join(changes))
        run_priority.refresh()

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in queryset:
            self._record(request, "deleted", row, "")
        return super().log_deletions(request, queryset)  # type: ignore[misc, unused-ignore]

    def _record(self, request: HttpRequest, verb: str, row: Model, detail: str) -> None:
        what = str(row) if str(row).lower() == self.opts.verbose_name else f'{self.opts.verbose_name} "{row}"'
        with changing(actor(request)) as change:
            change.note(f"admin.{verb}", f"{request.user} {verb} {what}" + (f" ({detail})" if detail else ""))


class ReadOnly(Panel):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def _plain(value: Any) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ", ".join(map(str, value)) or "none"
    return "none" if value in (None, "") else str(value)
