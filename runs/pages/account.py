"""My account: password, tokens, secrets, notifications, and for admins, invitations."""

import time
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters

from runs import accounts
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.errors import Forbidden, NotFound
from runs.models import Identity, Token
from runs.models.fields import valid_name
from runs.operations.notifications import webhooks
from runs.pages import once
from runs.pages.place import server_url
from runs.pages.responses import page, paged, viewer
from runs.pages.secret_form import SecretForm
from runs.pages.sign_in import RESET_UNTIL
from runs.secrets import keeping

Shown = dict[str, Any]


class TokenForm(forms.Form):
    label = forms.CharField(max_length=100, required=False, help_text="Where you will use it.")
    agent = forms.CharField(
        label="For an agent",
        max_length=100,
        required=False,
        validators=[valid_name],
        help_text="Its name. Empty is for yourself.",
    )
    days = forms.TypedChoiceField(
        label="Expires",
        coerce=int,
        required=False,
        choices=[("", "Never"), (7, "In a week"), (30, "In 30 days"), (365, "In a year")],
    )
    read_only = forms.BooleanField(label="Read-only", required=False)


class NotificationForm(forms.Form):
    email = forms.EmailField(label="E-mail address", max_length=254, required=False)
    notify_by_email = forms.BooleanField(
        label="E-mail me when a run of mine or of my agents ends", required=False
    )
    webhook_url = forms.CharField(
        label="Webhook address",
        max_length=500,
        required=False,
        help_text="Gets a signed POST when a run ends.",
    )

    def clean_notify_by_email(self) -> bool:
        if self.cleaned_data["notify_by_email"] and self.cleaned_data.get("email") == "":
            raise forms.ValidationError("Give an e-mail address too.")
        return self.cleaned_data["notify_by_email"]

    def clean_webhook_url(self) -> str:
        if address := self.cleaned_data["webhook_url"]:
            try:
                webhooks.check_address(address)
            except Invalid as error:
                raise forms.ValidationError(str(error)) from None
        return address


@sensitive_post_parameters()
def account(request: HttpRequest) -> HttpResponse:
    shown: Shown | None = {}
    if request.method == "POST":
        if not (action := _ACTIONS.get(request.POST.get("action", ""))):
            raise Invalid("This form names no action.")
        once.refuse_repeat(request)
        shown = action(request, viewer(request))
        if shown and ("secret" in shown or "link" in shown):
            once.note_sent(request)
    if shown is None:
        return HttpResponseRedirect(reverse("account"))
    person = Identity.objects.get(id=viewer(request).id)
    tokens = Token.objects.filter(Q(identity=person) | Q(identity__person=person), revoked_at=None)
    context: Shown = {
        "page": paged(request, tokens.select_related("identity__person"), 20),
        "token_form": TokenForm(),
        "secret_form": SecretForm(),
        "own_secrets": [keeping.describe(secret) for secret in keeping.secrets_of(person)],
        "password_form": _password_form(request, person),
        "notification_form": NotificationForm(initial=vars(person)),
        "sends_email": bool(settings.EMAIL_HOST),
        "webhook_secret": person.webhook_url and webhooks.secret_of(person),
        "server": server_url(request),
        "once": once.new_mark(),
    }
    if person.is_admin:
        context["people"] = Identity.objects.filter(person=None, is_active=True)
        context["unused_links"] = accounts.unused_sign_in_links()
    return page(request, "account/account.html", context | shown)


def _password_form(request: HttpRequest, person: Identity, data: Any = None) -> SetPasswordForm:
    needs_old = person.has_usable_password() and request.session.get(RESET_UNTIL, 0) < time.time()
    form = (PasswordChangeForm if needs_old else SetPasswordForm)(person, data)
    for field in form.fields.values():
        field.help_text = ""
        field.widget.attrs.pop("autofocus", None)
    form.fields["new_password2"].label = "New password again"
    return form


# Each action gives what the page must show once, such as errors or a secret, or None if there is nothing.
def _set_password(request: HttpRequest, person: Identity) -> Shown | None:
    if not (form := _password_form(request, person, request.POST)).is_valid():
        return {"password_form": form}
    form.save(commit=False).save(update_fields=["password"])
    request.session.pop(RESET_UNTIL, None)
    update_session_auth_hash(request, person)
    accounts.recheck_sockets(person)
    messages.success(request, "Your password is set. Your other browsers are signed out.")
    return None


def _create_token(request: HttpRequest, person: Identity) -> Shown | None:
    if not (form := TokenForm(request.POST)).is_valid():
        return {"token_form": form}
    given = form.cleaned_data
    expires_at = timezone.now() + timedelta(days=given["days"]) if given["days"] else None
    try:
        holder = person
        if given["agent"]:
            name = accounts.agent_name(given["agent"], person)
            holder = accounts.ensure_identity(name, agent_of=person.name, by=person)
        _, secret = accounts.create_token(
            holder, label=given["label"], read_only=given["read_only"], expires_at=expires_at, by=person
        )
    except Invalid as error:
        form.add_error("agent", str(error))
        return {"token_form": form}
    return {"secret": secret, "holder": holder}


def _revoke_token(request: HttpRequest, person: Identity) -> Shown | None:
    if not (token := Token.objects.filter(id=whole(request.POST.get("token")) or 0).first()):
        raise NotFound("There is no such token.")
    accounts.revoke_token(token, by=person)
    messages.success(request, f"Token {token.prefix} is revoked.")
    return None


def _set_secret(request: HttpRequest, person: Identity) -> Shown | None:
    if not (form := SecretForm(request.POST)).is_valid():
        return {"secret_form": form}
    secret = keeping.set_secret(form.cleaned_data["secret_name"], form.cleaned_data["secret_value"], person)
    messages.success(request, f"The secret {secret.name} is set.")
    return None


def _delete_secret(request: HttpRequest, person: Identity) -> Shown | None:
    name = request.POST.get("secret_name", "")
    keeping.delete_secret(name, person)
    messages.success(request, f"The secret {name} is deleted.")
    return None


def _set_notifications(request: HttpRequest, person: Identity) -> Shown | None:
    if not (form := NotificationForm(request.POST)).is_valid():
        return {"notification_form": form}
    Identity.objects.filter(id=person.id).update(**form.cleaned_data)
    messages.success(request, "Your notifications are saved.")
    return None


def _invite(request: HttpRequest, person: Identity) -> Shown | None:
    if not person.is_admin:
        raise Forbidden("Only an admin can invite a person.")
    guest, path = accounts.invite(request.POST.get("name", "").strip(), by=person)
    return {"guest": guest, "link": f"{server_url(request)}{path}?next=/account/"}


def _reset_sign_in(request: HttpRequest, person: Identity) -> Shown | None:
    guest = _chosen_person(request, person)
    path = accounts.make_sign_in_link(guest, by=person)
    return {"guest": guest, "link": f"{server_url(request)}{path}?next=/account/", "is_reset": True}


def _revoke_link(request: HttpRequest, person: Identity) -> Shown | None:
    holder = _chosen_person(request, person)
    accounts.revoke_sign_in_link(holder, by=person)
    messages.success(request, f"The link of {holder} no longer works.")
    return None


def _chosen_person(request: HttpRequest, by: Identity) -> Identity:
    if not by.is_admin:
        raise Forbidden("Only an admin can make or revoke a sign-in link.")
    if not (chosen := Identity.objects.filter(id=whole(request.POST.get("person")) or 0).first()):
        raise NotFound("There is no such person.")
    return chosen


_ACTIONS = {
    "password": _set_password,
    "token": _create_token,
    "revoke": _revoke_token,
    "secret": _set_secret,
    "delete_secret": _delete_secret,
    "notifications": _set_notifications,
    "invite": _invite,
    "reset": _reset_sign_in,
    "revoke_link": _revoke_link,
}
