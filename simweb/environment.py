"""Reads settings from `SIMWEB_*` variables, and names the variable when its value is wrong."""

import os
from collections.abc import Callable
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured

from workers.protocol.quantities import parse_size

T = TypeVar("T")


def text(name: str, default: str = "") -> str:
    return os.environ.get(f"SIMWEB_{name}") or default


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def flag(name: str) -> bool:
    return text(name).lower() in ("1", "true", "yes", "on")


def whole(name: str, default: int) -> int:
    return _read(name, str(default), int)


def number(name: str, default: float) -> float:
    return _read(name, str(default), float)


def size(name: str, default: str) -> int:
    return _read(name, default, lambda value: int(value) if value.isdigit() else parse_size(value))


def _read(name: str, default: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text(name, default))
    except ValueError as error:
        raise ImproperlyConfigured(f"SIMWEB_{name}: {error}") from None
