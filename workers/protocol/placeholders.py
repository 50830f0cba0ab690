"""`{{ NAME }}`: plain substitution, checked on the server and filled on the host."""

import re
from collections.abc import Mapping

_PLACEHOLDER = re.compile(r'\{\{\s*("\{\{"|[^{}]*?)\s*\}\}')
_BRACES = '"{{"'


def spans(text: str) -> list[tuple[int, int, str | None]]:
    """Each placeholder's start, end and name. The escape for two braces has no name."""
    return [(m.start(), m.end(), None if m[1] == _BRACES else m[1]) for m in _PLACEHOLDER.finditer(text)]


def names(text: str) -> list[str]:
    return [name for _, _, name in spans(text) if name is not None]


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in one pass, so that a value is never read as a placeholder. An unknown name is a KeyError."""
    if "{{" not in text:
        return text
    return _PLACEHOLDER.sub(lambda m: "{{" if m[1] == _BRACES else values[m[1]], text)
