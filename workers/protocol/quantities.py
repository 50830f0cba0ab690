"""Sizes and times, as people write and read them."""

import re
from decimal import Decimal

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TIME_PART = rf"{_NUMBER}\s*(ms|sec|min|s|m|h|d)\s*"


def parse_size(text: str) -> int:
    """Bytes. `GB` is decimal; `GiB`, and a bare `G` as schedulers write it, are binary."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmgtp]?)(i?b|i|)", text.strip().lower())
    if not match or not (match[2] or match[3] == "b"):
        raise ValueError(f'"{text}" is not a size; write a number and a unit, such as 2GB or 512MiB')
    return int(Decimal(match[1]) * (1000 if match[3] == "b" else 1024) ** _POWERS[match[2]])


def parse_time(text: str) -> float:
    """Seconds."""
    written = text.strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", written):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if re.fullmatch(r"\d+:\d\d", written):
        raise ValueError(f'"{text}" could be hours or minutes; write {written}:00 or 0:{written:0>5}')
    if not re.fullmatch(f"(?:{_TIME_PART})+", written):
        raise ValueError(f'"{text}" is not a time; give a unit, as in 90s, 1h30m or 12:30:00')
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TIME_PART, written))


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if abs(size) < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def format_time(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (rest, "s")]
    first = next(i for i, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count} {unit}" for count, unit in parts[first : first + 2] if count)
