from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser

from runs.core.problems import Invalid
from runs.models import Secret
from runs.operations import backup
from runs.secrets import encryption
from workers.protocol.quantities import format_size


class Command(BaseCommand):
    help = "Write the database, the files and the secret key to one file. The server may be running."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "file", metavar="FILE", type=Path, help="a tar file; compressed if it ends in .gz"
        )

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        if file.exists() and not file.is_file():
            raise CommandError(f"{file} is not a file. Give the name of the file to write.", returncode=2)
        try:
            written, problems = backup.write(file)
        except Invalid as error:
            raise CommandError(str(error), returncode=2) from None
        except OSError as error:
            raise CommandError(f"{file} was not written: {error}", returncode=2) from None
        self.stdout.write(f"Wrote {written} ({format_size(written.stat().st_size)}). It holds secrets.")
        if Secret.objects.current().exists():
            place = "SIMWEB_ENCRYPTION_KEY" if settings.ENCRYPTION_KEY else encryption.key_file()
            self.stdout.write(f"People's secrets are in it encrypted, without their key. Keep {place} too.")
        if written != file:
            self.stdout.write(f"Left {file} as it was, since it may hold what the server has lost.")
        if problems:
            raise CommandError("\n".join(["The server's files have faults; see `verify`.", *problems[:20]]))
