from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from runs.core.problems import Invalid
from runs.errors import Refusal
from runs.operations import restore, verify


class Command(BaseCommand):
    help = "Check the database, and that every file and log that it refers to is whole."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--quick", action="store_true", help="check that files exist, but read none")
        parser.add_argument(
            "--mend-from", metavar="BACKUP", type=Path, help="first replace lost files with this backup's"
        )

    def handle(self, *args: Any, quick: bool, mend_from: Path | None, **options: Any) -> None:
        if mend_from:
            try:
                mended = restore.mend(mend_from)
            except (Invalid, Refusal, OSError) as error:
                raise CommandError(str(error), returncode=2) from None
            self.stdout.write(f"Mended {mended:,} file{'s' * (mended != 1)} from {mend_from}.")
        count = 0
        try:
            for problem in verify.problems(quick=quick):
                self.stdout.write(problem)
                count += 1
        except DatabaseError as error:
            raise CommandError(f"The database can't be read: {error}") from None
        if count:
            raise CommandError(f"Found {count:,} fault{'s' * (count > 1)}. See --mend-from.")
        self.stdout.write("No faults found.")
