from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser
from django.utils import timezone

from runs import accounts
from runs.core.problems import Invalid
from runs.models import Identity, Token
from runs.operations import migrate
from workers.protocol.quantities import parse_time


class Command(BaseCommand):
    help = "Create, list and revoke tokens and sign-in links."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        create = verbs.add_parser(
            "create", help="print a new token, and make its identity or host if that is new"
        )
        link = verbs.add_parser(
            "link", help="print a link that signs a person in once, and make the person if new"
        )
        for verb in (create, link):
            verb.add_argument("name", metavar="NAME")
        link.add_argument("--admin", action="store_true", help="make the person an admin")
        kind = create.add_mutually_exclusive_group()
        kind.add_argument("--agent-of", metavar="PERSON", help="for an agent that acts for this person")
        kind.add_argument("--host", action="store_true", help="for a host's worker")
        kind.add_argument("--admin", action="store_true", help="make the person an admin")
        create.add_argument("--read-only", action="store_true")
        create.add_argument("--expires", metavar="TIME", help="how long it lasts, such as 90d")
        create.add_argument("--label", default="", help="what it is for")
        verbs.add_parser("list", help="show each token's prefix, holder, state and last use")
        verbs.add_parser("revoke").add_argument("prefix", metavar="PREFIX", help="as `token list` shows it")
        verbs.add_parser("links", help="show whose sign-in links are still unused")
        verbs.add_parser("unlink", help="revoke a person's sign-in link").add_argument("name", metavar="NAME")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            if not migrate.exists():
                migrate.prepare()
            getattr(self, f"_{options['verb']}")(options)
        except (Invalid, ValueError, OverflowError) as error:
            raise CommandError(str(error), returncode=2) from None

    def _create(self, options: dict[str, Any]) -> None:
        name, lasts = options["name"], options["expires"]
        expires_at = timezone.now() + timedelta(seconds=parse_time(lasts)) if lasts else None
        holder = (
            accounts.ensure_host(name)
            if options["host"]
            else accounts.ensure_identity(name, agent_of=options["agent_of"], admin=options["admin"])
        )
        if isinstance(holder, Identity) and holder.is_agent and not options["agent_of"]:
            self.stderr.write(f"Note: {name} is not a person, but an agent of {holder.person}.")
        _, secret = accounts.create_token(
            holder, label=options["label"], read_only=options["read_only"], expires_at=expires_at
        )
        self.stdout.write(secret)

    def _link(self, options: dict[str, Any]) -> None:
        name = options["name"]
        is_known = Identity.objects.filter(name=name).exists()
        path = accounts.make_sign_in_link(accounts.ensure_identity(name, admin=options["admin"]))
        if is_known:
            self.stderr.write(f"Note: {name} exists already. Whoever uses this link gets that account.")
        self.stdout.write(settings.OWN_URL + path)

    def _links(self, options: dict[str, Any]) -> None:
        for link in accounts.unused_sign_in_links():
            self.stdout.write(f"{link.identity.name:24}  expires {link.expires_at:%Y-%m-%d %H:%M}")

    def _unlink(self, options: dict[str, Any]) -> None:
        person = Identity.objects.filter(name=options["name"]).first()
        if not person or not accounts.revoke_sign_in_link(person):
            raise Invalid(f"{options['name']} has no unused link; see `simweb admin token links`")

    def _list(self, options: dict[str, Any]) -> None:
        for token in Token.objects.select_related("identity", "host").order_by("id"):
            used = f"used {token.last_used_at:%Y-%m-%d %H:%M}" if token.last_used_at else "never used"
            holder = str(token.identity or f"host {token.host}")
            self.stdout.write(
                f"{token.prefix}  {holder:24}  {token.standing:8}  {used:21}  {token.label}".rstrip()
            )

    def _revoke(self, options: dict[str, Any]) -> None:
        if not (token := Token.objects.filter(prefix=options["prefix"][: accounts.PREFIX_LENGTH]).first()):
            raise Invalid("there is no token with that prefix; see `simweb admin token list`")
        accounts.revoke_token(token)
