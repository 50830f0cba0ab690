from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser

from runs.core.wording import counted, suggestion
from runs.core.workflow.resources import seconds
from runs.messaging import notices
from runs.models import LicencePool
from runs.scheduling import licences
from runs.transitions import changing
from runs.transitions.change import Change


class Command(BaseCommand):
    help = "Define the pools of licence seats that tasks can ask for."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        define = verbs.add_parser("set", help="make a pool, or change its size")
        delete = verbs.add_parser("delete", help="remove a pool; tasks that need it wait")
        release = verbs.add_parser("release", help="free the seats that are kept for silent hosts")
        for verb in (define, delete, release):
            verb.add_argument("name", metavar="NAME")
        define.add_argument("seats", metavar="SEATS", type=int)
        define.add_argument("--hold", metavar="TIME", help="how long a silent host keeps its seats (1h)")
        verbs.add_parser("list", help="show each pool, and how many of its seats are in use")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            getattr(self, f"_{options['verb']}")(options)
        except ValidationError as error:
            problems = (f"{field}: {' '.join(texts)}" for field, texts in error.message_dict.items())
            raise CommandError(" ".join(problems), returncode=2) from None
        except ValueError as error:
            raise CommandError(str(error), returncode=2) from None

    def _set(self, options: dict[str, Any]) -> None:
        name = options["name"]
        with changing() as change:
            pool = LicencePool.objects.filter(name=name).first() or LicencePool(name=name)
            pool.seats = options["seats"]
            if options["hold"] is not None:
                pool.hold = round(seconds(options["hold"]))
            pool.full_clean()
            pool.save()
            message = f'The licence pool "{name}" has {counted(pool.seats, "seat")}'
            _announce(change, "admin.changed", message)
        self.stdout.write(f"{message}.")

    def _delete(self, options: dict[str, Any]) -> None:
        with changing() as change:
            _pool(options["name"]).delete()
            _announce(change, "admin.deleted", f'The licence pool "{options["name"]}" was deleted')

    def _release(self, options: dict[str, Any]) -> None:
        freed = licences.release(_pool(options["name"]).name)
        self.stdout.write(f"Freed {counted(freed, 'seat')}.")

    def _list(self, options: dict[str, Any]) -> None:
        for pool in licences.pools().values():
            self.stdout.write(f"{pool.name:24}  {pool.in_use} of {counted(pool.seats, 'seat')} in use")


def _pool(name: str) -> LicencePool:
    pool = LicencePool.objects.filter(name=name).first()
    if not pool:
        hint = suggestion(name, list(LicencePool.objects.values_list("name", flat=True)))
        raise ValueError(f'there is no licence pool "{name}"{hint}')
    return pool


def _announce(change: Change, kind: str, message: str) -> None:
    change.note(kind, message)
    change.groups.add(notices.HOSTS)
    change.wake = True
