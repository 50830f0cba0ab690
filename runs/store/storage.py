import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from django.core.files import File
from django.core.files.storage import FileSystemStorage

from workers.protocol.verification import LARGE, Verifier

DRAFT = ".part-"


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Draft(NamedTuple):
    path: str
    descriptor: int


class DurableStorage(FileSystemStorage):
    """A saved file is whole and on the disk, or it is absent. Saving a name again replaces it."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: File) -> str:
        descriptor, draft = tempfile.mkstemp(dir=self._place(name).parent, prefix=DRAFT)
        try:
            with open(descriptor, "wb") as file:
                file.writelines(content.chunks(1 << 20))
                file.flush()
                os.fsync(descriptor)
            self.move_in(draft, name)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        return name

    def save_small(self, contents: Mapping[str, bytes]) -> None:
        """By name. Each step is taken for all of them before the next, so they share the disk's flushes."""
        with ExitStack() as cleanup:
            drafts = {}
            for name, content in contents.items():
                descriptor, draft = tempfile.mkstemp(dir=self._place(name).parent, prefix=DRAFT)
                cleanup.callback(Path(draft).unlink, missing_ok=True)
                file = cleanup.enter_context(open(descriptor, "wb"))
                file.write(content)
                file.flush()
                drafts[name] = _Draft(draft, descriptor)
            for written in drafts.values():
                os.fsync(written.descriptor)
            for name, written in drafts.items():
                os.replace(written.path, self.path(name))
        for folder in {os.path.dirname(name) for name in contents}:
            sync_folder(Path(self.location, folder))

    def move_in(self, draft: str, name: str) -> None:
        """`draft` is on the disk, and the caller has hashed what it wrote there."""
        path = self._place(name)
        os.replace(draft, path)
        sync_folder(path.parent)
        if path.stat().st_size >= LARGE:
            self.verifier.vouch(str(path), path.name)

    def _place(self, name: str) -> Path:
        path = Path(self.path(name))
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            sync_folder(path.parent.parent)
        return path

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(os.path.join(self.location, "checked"))

    def claim(self, name: str, *, afresh: bool = False) -> int | None:
        """The file's size, or None if it is absent or damaged. Its time is renewed, so cleanup spares it."""
        try:
            descriptor = os.open(os.path.join(self.location, name), os.O_RDONLY)
        except (FileNotFoundError, PermissionError):
            return None
        try:
            # Against `remove_if_older`, which would otherwise delete a file just after it was claimed.
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if not self.verifier.is_sound(descriptor, os.path.basename(name), renew=True, afresh=afresh):
                return None
            status = os.fstat(descriptor)
            return status.st_size if status.st_nlink else None
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            return None
        finally:
            os.close(descriptor)

    def remove_if_older(self, path: str, moment: float) -> bool:
        with suppress(FileNotFoundError), open(path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_mtime < moment:
                os.unlink(path)
                self.verifier.remove_stamp(os.path.basename(path))
                return True
        return False

    def files(self) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
        """Every stored file, and every draft."""
        for folder in Path(self.location).glob("??/"):
            yield from files_in(folder)


def files_in(folder: Path) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """Less any that vanish meanwhile."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                yield entry, entry.stat()
