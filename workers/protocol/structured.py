"""Parameters that are lists or maps. Like any other they are text: JSON, with numbers as written."""

import json
from functools import lru_cache
from typing import Any


class Number(str):
    """As it was written, since a program may tell 1.10 from 1.1."""


def as_json(value: Any) -> str:
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, dict):
        pairs = (f"{as_json(key)}: {as_json(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    # The API's reader leaves a number's spelling in `text`.
    return getattr(value, "text", None) or json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    """What a unit gets for it: text without quotes, and anything else as JSON."""
    return str(value) if isinstance(value, str) else as_json(value)


def part(text: str, path: list[str]) -> Any:
    """What lies within a parameter under these keys and positions. Raises KeyError."""
    value = _load(text)
    for step in path:
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        if not isinstance(value, dict):
            raise KeyError(step)
        value = value[step]
    return value


def single_values(text: str) -> list[str]:
    """The text itself, and that of each single value within it."""
    found = [text]
    unopened = [_load(text)]
    while unopened:
        value = unopened.pop()
        if isinstance(value, dict):
            unopened += value.values()
        elif isinstance(value, list):
            unopened += value
        else:
            found.append(as_text(value))
    return found


@lru_cache(maxsize=64)
def _load(text: str) -> Any:
    try:
        return json.loads(text, parse_int=Number, parse_float=Number, parse_constant=Number)
    except (ValueError, RecursionError):
        return text
