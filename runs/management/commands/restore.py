from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from runs.core.problems import Invalid
from runs.models import Run
from runs.operations import restore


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
        call_command("verify", stdout=self.stdout)
