"""Encrypts secrets under a key that is in neither the database nor a backup."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings

from runs.errors import Conflict
from runs.store.storage import sync_folder


def key_file() -> Path:
    return settings.DATA / "encryption_key"


def encrypt(value: str) -> str:
    if not settings.ENCRYPTION_KEY and not key_file().exists():
        _make_key_file()
    try:
        return _keys().encrypt(value.encode()).decode()
    except (OSError, ValueError):
        place = "SIMWEB_ENCRYPTION_KEY" if settings.ENCRYPTION_KEY else "file encryption_key"
        raise Conflict(
            f"The server's {place} can't be read as a key, which is 32 bytes in base64. Tell an admin."
        ) from None


def decrypt(encrypted: str) -> str | None:
    """None if the key that it was encrypted under is gone, as after a restore."""
    try:
        return _keys().decrypt(encrypted).decode()
    except (OSError, ValueError, InvalidToken):
        return None


def _keys() -> MultiFernet:
    """The first encrypts, and any decrypts. They are read each time, so a key put back counts at once."""
    text = settings.ENCRYPTION_KEY or key_file().read_text()
    return MultiFernet([Fernet(key) for key in text.replace(",", " ").split()])


def _make_key_file() -> None:
    # Linking is atomic, so processes that come together agree on one key.
    with tempfile.NamedTemporaryFile(dir=settings.DATA) as draft, suppress(FileExistsError):
        draft.write(Fernet.generate_key() + b"\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, key_file())
    sync_folder(settings.DATA)
