"""Why a file gave no answer."""


class Unreadable(Exception):
    """The file is cut, damaged, or beyond a limit. The message is for the user, and doesn't name the file."""


class Unsupported(Unreadable):
    """The file may be sound, but no reader takes it."""


class OutOfTime(Unreadable):
    """Reading was stopped at its limit of time."""


def reason(error: BaseException) -> str:
    """What a library's exception means to someone who only gave it a file."""
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, MemoryError):
        return "reading it takes more memory than is allowed"
    said = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
    return f"it is cut or damaged ({said or type(error).__name__})"
