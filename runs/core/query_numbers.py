"""Whole numbers as addresses and forms spell them."""


def whole(text: str | None) -> int | None:
    """The number that a query's value spells, if it is one that a database can hold."""
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 19 else None
