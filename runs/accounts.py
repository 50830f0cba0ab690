"""Identities, their tokens, and signing in."""

import hashlib
import hmac
import secrets
from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.backends import BaseBackend
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from runs import token_use
from runs.core.problems import Invalid
from runs.errors import Forbidden
from runs.messaging import broker, notices
from runs.models import Event, Fleet, Host, Identity, SignInLink, Token, prepared
from runs.transitions import changing

PREFIX_LENGTH = 15  # "sw_" and 12 hex digits: the part that is shown, and looked up
LAST_USE_PRECISION = timedelta(seconds=30)
SIGN_IN_WINDOW = timedelta(minutes=10)
FAILURES_A_NAME, FAILURES_AN_ADDRESS = 8, 40

_by_prefix = prepared.Fetch(Token, lambda tokens, prefix: tokens.filter(prefix=prefix).order_by(), str)


def _digest(secret: str) -> str:
    # Secrets are 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def validated(row: Identity | Host) -> None:
    try:
        row.full_clean()
    except ValidationError as error:
        raise Invalid(f'"{row.name}": {" ".join(error.messages)}') from None
    row.save()


def ensure_identity(
    name: str, *, agent_of: str | None = None, admin: bool = False, by: Identity | None = None
) -> Identity:
    """The identity of this name, made if it is new. The first admin becomes the fleet's owner."""
    with changing(by) as change:
        person = ensure_identity(agent_of, by=by) if agent_of else None
        if person and person.is_agent:
            raise Invalid(f"{person} is an agent; an agent acts for a person")
        if identity := Identity.objects.filter(name=name).first():
            if person and identity.person_id != person.id:
                role = f"an agent of {identity.person}" if identity.is_agent else "a person"
                raise Invalid(f"{name} exists already, as {role}")
            if not admin or identity.is_admin:
                return identity
        else:
            identity = Identity(name=name, person=person)
            identity.set_unusable_password()
        identity.is_admin = admin
        validated(identity)
        if admin and Fleet.get().owner_id is None:
            Fleet.objects.update(owner=identity)
        role = f"an agent of {person}" if person else "an admin" if admin else "a person"
        change.note("identity.created", f"{name} was added as {role}")
        return identity


def ensure_host(name: str, *, by: Identity | None = None) -> Host:
    with changing(by) as change:
        if not (host := Host.objects.filter(name=name, removed=False).first()):
            validated(host := Host(name=name))
            change.note("host.added", f"Host {name} was added", host=name)
            change.groups.add(notices.HOSTS)
        return host


def agent_name(wanted: str, person: Identity) -> str:
    """Names are shared by all, so a second person's "assistant" becomes "assistant@PERSON"."""
    taken = Identity.objects.filter(name__iexact=wanted, person__isnull=False).exclude(person=person)
    return f"{wanted}@{person}" if taken.exists() else wanted


def require_enabled(identity: Identity) -> None:
    for each in (identity.responsible, identity):
        if not each.is_active:
            raise Invalid(f"{each} is disabled. An admin can make them active again, in the admin panel.")


def create_token(
    holder: Identity | Host,
    *,
    label: str = "",
    read_only: bool = False,
    expires_at: datetime | None = None,
    by: Identity | None = None,
) -> tuple[Token, str]:
    """The token and its secret, which can't be had again."""
    if by and not (by.is_admin or (isinstance(holder, Identity) and by.id in (holder.id, holder.person_id))):
        raise Forbidden("You can make tokens only for yourself and your agents.")
    if isinstance(holder, Identity):
        require_enabled(holder)
    if read_only and isinstance(holder, Host):
        raise Invalid("a host's token can't be read-only")
    secret = f"sw_{secrets.token_hex(6)}_{secrets.token_urlsafe(32)}"
    token = Token(label=label[:100], prefix=secret[:PREFIX_LENGTH], digest=_digest(secret))
    token.read_only, token.expires_at = read_only, expires_at
    if isinstance(holder, Host):
        token.host = holder
    else:
        token.identity = holder
    with changing(by) as change:
        token.save()
        change.note("token.created", f"Token {token} was created")
    return token, secret


def revoke_token(token: Token, *, by: Identity | None = None) -> None:
    """It takes effect at once, on open sockets and on the broker too."""
    holder = token.identity
    if by and not (by.is_admin or (holder and by.id in (holder.id, holder.person_id))):
        raise Forbidden("You can revoke only your own and your agents' tokens.")
    with changing(by) as change:
        if not Token.objects.filter(id=token.id, revoked_at=None).update(revoked_at=change.now):
            return
        token.revoked_at = change.now
        change.note("token.revoked", f"Token {token} was revoked")
        if holder:
            change.groups.add(notices.identity_group(holder.id))
        elif host_id := token.host_id:
            change.afterwards.append(lambda: broker.expel(host_id))


def recheck_sockets(identity: Identity) -> None:
    """Call this after disabling an identity, changing its password, or signing it out."""
    notices.publish(map(notices.identity_group, [identity.id, *identity.agents.values_list("id", flat=True)]))


def authenticate_token(secret: str) -> Token | None:
    """The token, with its holder loaded, if both may be used."""
    found = _by_prefix(secret[:PREFIX_LENGTH]) if secret.isascii() and secret.isprintable() else []
    token: Token | None = next(iter(found), None)
    if not token or not hmac.compare_digest(token.digest, _digest(secret)) or token.status != "active":
        return None
    if token.host_id:
        token.host = prepared.get(Host, token.host_id)
    elif token.identity_id:
        token.identity = prepared.get(Identity, token.identity_id)
    if not ((token.host and not token.host.removed) or (token.identity and token.identity.is_enabled)):
        return None
    now = timezone.now()
    if not token.last_used_at or now - token.last_used_at > LAST_USE_PRECISION:
        token_use.note(token, now)
    return token


def make_sign_in_link(
    person: Identity, *, lasts: timedelta = timedelta(days=7), by: Identity | None = None
) -> str:
    """The path of a link that signs the person in once. It replaces any earlier one."""
    if person.is_agent:
        raise Invalid(f"{person} is an agent, and agents use tokens")
    secret = secrets.token_urlsafe(32)
    with changing(by) as change:
        if not Identity.objects.filter(id=person.id, is_active=True).exists():
            raise Invalid(f"{person} is disabled. Make them active first, in the admin panel.")
        SignInLink.objects.filter(Q(expires_at__lt=change.now) | Q(identity=person)).delete()
        SignInLink.objects.create(identity=person, digest=_digest(secret), expires_at=change.now + lasts)
        change.note("identity.invited", f"A sign-in link was made for {person}")
    return f"/sign-in/{secret}/"


def invite(name: str, *, by: Identity) -> tuple[Identity, str]:
    """A new person, and their link. A link for a known name would hand over that person's account."""
    with changing(by):
        if known := Identity.objects.filter(name__iexact=name).first():
            require_enabled(known)
            raise Invalid(
                f'"{known}" exists already. Give a new person another name. '
                f"If this is {known}, and they can't sign in, reset their sign-in."
            )
        person = ensure_identity(name, by=by)
        return person, make_sign_in_link(person, by=by)


def unused_sign_in_links() -> QuerySet[SignInLink]:
    usable = SignInLink.objects.filter(expires_at__gt=timezone.now(), identity__is_active=True)
    return usable.select_related("identity").order_by("identity__name")


def revoke_sign_in_link(person: Identity, *, by: Identity | None = None) -> bool:
    """Whether they had one."""
    with changing(by) as change:
        count, _ = SignInLink.objects.filter(identity=person).delete()
        if count:
            change.note("identity.link_revoked", f"The sign-in link of {person} was revoked")
    return bool(count)


def end_sign_ins(person: Identity) -> None:
    """Their sessions and link end for good, so that enabling them again brings none back."""
    SignInLink.objects.filter(identity=person).delete()
    live = Session.objects.filter(expire_date__gt=timezone.now())
    own = [session.pk for session in live if session.get_decoded().get(SESSION_KEY) == str(person.id)]
    Session.objects.filter(pk__in=own).delete()


def find_sign_in_link(secret: str) -> SignInLink | None:
    return unused_sign_in_links().filter(digest=_digest(secret)).first()


def use_sign_in_link(secret: str) -> Identity | None:
    link = find_sign_in_link(secret)
    # Of two requests that race, only the one that deletes the row signs in.
    return link.identity if link and SignInLink.objects.filter(id=link.id).delete()[0] else None


def is_throttled(request: HttpRequest, name: str) -> bool:
    """Failures are counted in the audit trail, so that a restart forgets none."""
    recent = Event.objects.filter(kind="sign_in.failed", at__gt=timezone.now() - SIGN_IN_WINDOW)
    return (
        recent.filter(actor=name[:100]).count() >= FAILURES_A_NAME
        or recent.filter(host=_address(request)).count() >= FAILURES_AN_ADDRESS
    )


def _address(request: HttpRequest) -> str:
    return request.META.get("REMOTE_ADDR", "")[:100]


class PasswordBackend(BaseBackend):
    def authenticate(
        self, request: HttpRequest | None, username: str | None = None, password: str | None = None, **_: Any
    ) -> Identity | None:
        if not username or not password or (request and is_throttled(request, username)):
            return None
        person = Identity.objects.filter(name=username, person=None, is_active=True).first()
        if person and person.check_password(password):
            return person
        if not person:
            Identity().set_password(password)  # takes as long as a wrong password does
        # An unknown name isn't recorded: it is often a password, typed in the wrong box.
        name, address = person.name if person else "", _address(request) if request else ""
        message = f"A sign-in as {name or 'an unknown name'} failed"
        Event.objects.create(kind="sign_in.failed", actor=name, host=address, message=message)
        return None

    def get_user(self, user_id: Any) -> Identity | None:
        person = Identity.objects.filter(id=user_id).first()
        return person if person and person.is_active and not person.is_agent else None
