import os
import tempfile
from contextlib import suppress
from pathlib import Path

from django.core.files import File
from django.core.files.storage import FileSystemStorage


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DurableStorage(FileSystemStorage):
    """A saved file is whole and on the disk, or it is absent. Saving a name again replaces it."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: File) -> str:
        path = Path(self.path(name))
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            sync_folder(path.parent.parent)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".part-")
        try:
            with open(descriptor, "wb") as file:
                file.writelines(content.chunks(1 << 20))
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise
        sync_folder(path.parent)
        return name

    def claim(self, name: str) -> int | None:
        """The file's size, or None if it is absent. Its time is renewed, so that cleanup spares it."""
        path = os.path.join(self.location, name)
        try:
            os.utime(path)
            return os.stat(path).st_size
        except FileNotFoundError:
            return None
