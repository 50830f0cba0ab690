from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError

from runs.operations import verify


class Command(BaseCommand):
    help = "Check the database, and that every file and log that it refers to is whole."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--quick", action="store_true", help="check that files exist, but read none")

    def handle(self, *args: Any, quick: bool, **options: Any) -> None:
        count = 0
        try:
            for problem in verify.problems(quick=quick):
                self.stdout.write(problem)
                count += 1
        except DatabaseError as error:
            raise CommandError(f"The database can't be read: {error}") from None
        if count:
            raise CommandError(f"Found {count:,} fault{'s' * (count > 1)}. A backup may hold those files.")
        self.stdout.write("No faults found.")
