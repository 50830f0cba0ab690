"""Why a file gave no answer."""

from collections.abc import Iterator
from contextlib import contextmanager

BASELINE, OTHER = "the baseline's file", "the other run's file"


class Unreadable(Exception):
    """The file is cut, damaged, or beyond a limit. The message is for the user, and doesn't name the file."""


class Unsupported(Unreadable):
    """The file may be sound, but no reader takes it."""


class OutOfTime(Unreadable):
    """Reading was stopped at its limit of time."""


def excerpt(text: str) -> str:
    text = " ".join(text.split())
    if len(text) > 60:
        text = text[:60] + "…"
    return f'"{text}"'


def reason(error: BaseException) -> str:
    """What a library's exception means to someone who only gave it a file."""
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, MemoryError):
        return "reading it takes more memory than is allowed"
    if isinstance(error, ImportError):
        return f"simweb's installation lacks a reader for it ({error})"
    said = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
    return f"it is cut or damaged ({said or type(error).__name__})"


@contextmanager
def blaming(which: str) -> Iterator[None]:
    """Makes a failure say which of two files it is about."""
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        raise Unreadable(f"{which} can't be read: {reason(error)}") from error
