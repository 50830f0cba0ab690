"""Pieces of the sentences that refusals and explanations are made of."""

import difflib
from collections.abc import Collection, Iterable, Mapping

# Comparing costs time in proportion to the candidates, and a snapshot can hold a million.
_MOST_CANDIDATES = 2000

STATE_ORDER = ("succeeded", "failed", "stopped", "cancelled", "skipped", "running", "queued", "waiting")


def quoted(text: str, most: int = 80) -> str:
    return f'"{text}"' if len(text) <= most else f'"{text[:most]}…"'


def listed(items: Iterable[str], last: str = "and", most: int = 12) -> str:
    names = list(items)
    if len(names) > most:
        return f"{', '.join(names[:most])} {last} {len(names) - most:,} more"
    return f"{', '.join(names[:-1])} {last} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: float, noun: str) -> str:
    return f"{round(count, 3):,.12g} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, valid: Collection[str]) -> str | None:
    if len(name) > 200 or len(valid) > _MOST_CANDIDATES:
        return None
    lowered = {candidate.lower(): candidate for candidate in valid}
    close = difflib.get_close_matches(name.lower(), lowered, n=1)
    return lowered[close[0]] if close else None


def suggestion(name: str, valid: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    if close := nearest(name, valid):
        return f'; did you mean "{close}"?'
    return f"; expected {listed(valid, 'or', most=30)}" if valid else ""


def tally(counts: Mapping[str, int]) -> str:
    """Units by state: "3 succeeded, 1 failed"."""
    parts = [f"{counts[state]:,} {state}" for state in STATE_ORDER if counts.get(state)]
    return ", ".join(parts) or "no units yet"
