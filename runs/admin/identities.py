from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from runs import accounts
from runs.admin.base import Editable, Panel, ReadOnly, actor, filter_by
from runs.core.placement import priorities
from runs.core.problems import Invalid
from runs.errors import Conflict
from runs.models import Host, Identity, SignInLink, Token
from runs.pages import once
from runs.pages.place import server_url
from runs.scheduling import run_priority

_ENABLED = Q(is_active=True) & (Q(person=None) | Q(person__is_active=True))


class IdentityForm(forms.ModelForm):
    def clean(self) -> dict[str, Any] | None:
        data, identity = self.cleaned_data, self.instance
        if identity.is_agent and data.get("is_admin"):
            raise forms.ValidationError({"is_admin": "An agent can't be an admin."})
        others = Identity.objects.filter(is_admin=True, is_active=True).exclude(id=identity.id)
        if identity.id and not (data.get("is_admin") and data.get("is_active")) and not others.exists():
            raise forms.ValidationError("This is the only admin. Make another first.")
        return super().clean()


@admin.register(Identity)
class IdentityAdmin(Editable):
    form = IdentityForm
    list_display = ["name", "role", "in_effect", "max_cpus", "max_gpus", "enabled", "last_login"]
    list_filter = [
        filter_by("role", admins=Q(is_admin=True), people=Q(person=None), agents=~Q(person=None)),
        filter_by("state", active=_ENABLED, disabled=~_ENABLED),
    ]
    list_select_related = ["person"]
    search_fields = ["name", "email"]
    actions = ["invite"]
    fieldsets = [
        (None, {"fields": ["name", "person", "email", "is_admin", "is_active"]}),
        ("Share of the fleet", {"fields": ["priority", "max_cpus", "max_gpus"]}),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["person"] if obj else []  # its past runs are that person's

    def role(self, identity: Identity) -> str:
        return (
            f"agent of {identity.person}" if identity.is_agent else "admin" if identity.is_admin else "person"
        )

    @admin.display(description="active", boolean=True)
    def enabled(self, identity: Identity) -> bool:
        return identity.is_enabled

    @admin.display(description="priority")
    def in_effect(self, identity: Identity) -> int:
        return priorities.entitled(run_priority.standing(identity))

    def save_model(self, request: HttpRequest, obj: Identity, form: Any, change: bool) -> None:
        if not change:
            obj.set_unusable_password()
        super().save_model(request, obj, form, change)
        if change and "is_active" in form.changed_data:
            accounts.end_sign_ins(obj)
            if obj.is_active:
                self._tell_of_tokens(request, obj)
        transaction.on_commit(lambda: accounts.recheck_sockets(obj))

    def _tell_of_tokens(self, request: HttpRequest, identity: Identity) -> None:
        tokens = Token.objects.filter(Q(identity=identity) | Q(identity__person=identity))
        if prefixes := [token.prefix for token in tokens if token.standing == "active"]:
            text = f"These tokens work again, unless you revoke them: {', '.join(prefixes)}."
            self.message_user(request, text, messages.WARNING)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # runs name it; turning off "active" shuts it out

    @admin.action(description="Reset sign-in: make a one-time link")
    def invite(self, request: HttpRequest, chosen: QuerySet[Identity]) -> HttpResponse | None:
        links = []

        def make(person: Identity) -> None:
            links.append(
                (person.name, server_url(request) + accounts.make_sign_in_link(person, by=actor(request)))
            )

        self.apply(request, chosen, make, "Links made")
        hint = (
            "Each link signs its person in once, within 7 days, and replaces any earlier one. "
            "Whoever uses it can choose their password under My account."
        )
        return self.show_once(request, "Sign-in links", links, hint) if links else None


@admin.register(SignInLink)
class SignInLinkAdmin(ReadOnly):
    list_display = ["identity", "expires_at"]
    list_display_links = None
    fields = ["identity", "expires_at"]
    actions = ["revoke"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[SignInLink]:
        return accounts.unused_sign_in_links()

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, chosen: QuerySet[SignInLink]) -> None:
        def revoke_one(link: SignInLink) -> None:
            accounts.revoke_sign_in_link(link.identity, by=actor(request))

        self.apply(request, chosen, revoke_one, "Revoked")


class TokenForm(forms.ModelForm):
    expires_at = forms.DateTimeField(
        required=False,
        widget=forms.DateTimeInput({"type": "datetime-local"}),
        help_text="In UTC. Empty is never.",
    )
    once = forms.CharField(required=False, widget=forms.HiddenInput, initial=once.new_mark)

    def clean(self) -> dict[str, Any] | None:
        data = self.cleaned_data
        if data.get("identity"):
            try:
                accounts.require_enabled(data["identity"])
            except Invalid as error:
                raise forms.ValidationError(str(error)) from None
        if data.get("host") and data.get("read_only"):
            self.add_error("read_only", "A host's token can't be read-only.")
        if data.get("expires_at") and data["expires_at"] <= timezone.now():
            self.add_error("expires_at", "This moment has passed.")
        return super().clean()


@admin.register(Token)
class TokenAdmin(Panel):
    form = TokenForm
    fields = ["identity", "host", "label", "read_only", "expires_at", once.FIELD]
    list_display = ["prefix", "holder", "label", "condition", "may", "last_used_at", "expires_at"]
    list_filter = [filter_by("status", unrevoked=Q(revoked_at=None), revoked=~Q(revoked_at=None))]
    list_select_related = ["identity__person", "host"]
    list_display_links = None
    search_fields = ["prefix", "label", "identity__name", "host__name"]
    actions = ["revoke"]

    def holder(self, token: Token) -> str:
        return str(token.identity or f"host {token.host}")

    @admin.display(description="status")
    def condition(self, token: Token) -> str:
        return token.standing

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        try:
            once.refuse_repeat(request)
        except Conflict as refusal:
            self.message_user(request, str(refusal), messages.WARNING)
            return redirect("admin:runs_token_changelist")
        return super().add_view(request, form_url, extra_context)

    def may(self, token: Token) -> str:
        return "run units" if token.host_id else "read" if token.read_only else "read and submit"

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name == "host":
            kwargs["queryset"] = Host.objects.filter(removed=False)
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def save_model(self, request: HttpRequest, obj: Token, form: Any, change: bool) -> None:
        holder = obj.identity or obj.host
        assert holder
        options: dict[str, Any] = {
            "label": obj.label,
            "read_only": obj.read_only,
            "expires_at": obj.expires_at,
        }
        token, secret = accounts.create_token(holder, by=actor(request), **options)
        vars(obj).update(vars(token), secret=secret)
        once.note_sent(request)

    def response_add(
        self, request: HttpRequest, obj: Any, post_url_continue: str | None = None
    ) -> HttpResponse:
        use = (
            f"simweb worker --url {server_url(request)}" if obj.host else f"SIMWEB_URL={server_url(request)}"
        )
        hint = f"Copy it now: it is not shown again. Give it as SIMWEB_TOKEN, with {use}"
        return self.show_once(request, "New token", [(self.holder(obj), obj.secret)], hint)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    @admin.action(description="Revoke")
    def revoke(self, request: HttpRequest, chosen: QuerySet[Token]) -> None:
        self.apply(request, chosen, lambda token: accounts.revoke_token(token, by=actor(request)), "Revoked")
