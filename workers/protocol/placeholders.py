"""`{{ NAME }}`: plain substitution, checked on the server and filled on the host."""

import re
from collections.abc import Mapping

from workers.protocol import structured

_PLACEHOLDER = re.compile(r'\{\{\s*("\{\{"|[^{}]*?)\s*\}\}')
# Of a parameter that is a list or a map, as in `mesh.nx` or `rates.0`.
_PART = re.compile(r"(?!(?:inputs|data|sources)\.)([A-Za-z_]\w*)((?:\.[\w-]+)+)")
_BRACES = '"{{"'


def spans(text: str) -> list[tuple[int, int, str | None]]:
    """Each placeholder's start, end and name. The escape for two braces has no name."""
    return [(m.start(), m.end(), None if m[1] == _BRACES else m[1]) for m in _PLACEHOLDER.finditer(text)]


def names(text: str) -> list[str]:
    """For a part of a parameter, that parameter's name."""
    return [whole_of(name) for _, _, name in spans(text) if name is not None]


def whole_of(name: str) -> str:
    match = _PART.fullmatch(name)
    return match[1] if match else name


def value_of(name: str, values: Mapping[str, str]) -> str:
    if name in values:
        return values[name]
    whole, *path = name.split(".")
    try:
        return structured.as_text(structured.part(values[whole], path))
    except KeyError:
        raise KeyError(name) from None


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in one pass, so that a value is never read as a placeholder. An unknown name is a KeyError."""
    if "{{" not in text:
        return text
    return _PLACEHOLDER.sub(lambda m: "{{" if m[1] == _BRACES else value_of(m[1], values), text)


def fill_file(content: bytes, values: Mapping[str, str]) -> bytes:
    """Any encoding and line ends pass through as they are."""
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(content[:2], "utf-8")
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    return fill(content.decode(encoding, errors), values).encode(encoding, errors)
