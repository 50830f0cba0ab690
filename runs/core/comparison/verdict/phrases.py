"""Pieces that the verdict's parts share."""

from collections.abc import Iterable

NAMED = 3


def some(names: Iterable[str]) -> str:
    """The first few, each once."""
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:NAMED])
    if len(distinct) > NAMED:
        text += f" and {len(distinct) - NAMED:,} more"
    return text


def is_or_are(count: int) -> str:
    return "is" if count == 1 else "are"


def was_or_were(count: int) -> str:
    return "was" if count == 1 else "were"


def every(count: int, noun: str) -> str:
    return f"the one {noun}" if count == 1 else f"all {count:,} {noun}s"


def at_point(point: str) -> str:
    return f" at {point}" if point else ""


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
