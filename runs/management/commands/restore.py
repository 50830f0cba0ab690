from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from runs.core.problems import Invalid
from runs.core.wording import counted
from runs.models import Run, Secret
from runs.operations import restore
from runs.secrets import encryption, keeping


class Command(BaseCommand):
    help = "Fill an empty data folder and database from a backup, and verify them."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        try:
            restore.read(file)
        except (Invalid, OSError) as error:
            raise CommandError(str(error), returncode=2) from None
        count = Run.objects.count()
        self.stdout.write(f"Restored {count:,} run{'s' * (count != 1)} into {settings.DATA}.")
        if locked := sum(not keeping.is_usable(secret) for secret in Secret.objects.current()):
            self.stdout.write(
                f"{counted(locked, 'secret')} can't be decrypted, as a backup doesn't hold the key. Copy the "
                f"old server's encryption_key to {encryption.key_file()}, or have people set theirs again."
            )
        call_command("verify", stdout=self.stdout)
