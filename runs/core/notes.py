"""Notes: what a submitter should know of a submission that is accepted all the same.

A note says how units will differ from the working tree, or what had to be assumed. Each is kept with its
run. They are read only while they are few, so one note covers all the cases of its kind in one place.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

MOST_NOTES = 30
MOST_NAMES = 5


@dataclass(frozen=True)
class Note:
    kind: str  # a word for programs to go by, such as "lfs_pointer"
    message: str  # what is so, and what to do about it
    file: str = ""
    line: int | None = None


def as_documents(notes: Iterable[Note]) -> list[dict[str, Any]]:
    """As the API gives them: without repeats, and no more than can be read."""
    kept = list(dict.fromkeys(notes))
    if len(kept) > MOST_NOTES:
        rest = Note("more", f"{len(kept) - MOST_NOTES:,} more notes are not listed")
        kept = [*kept[:MOST_NOTES], rest]
    # A file's name that isn't UTF-8 leaves surrogates in a message.
    return [asdict(note) | {"message": note.message.encode(errors="replace").decode()} for note in kept]


def first_few(names: Sequence[str]) -> str:
    text = ", ".join(names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        text += f" and {len(names) - MOST_NAMES:,} more"
    return text
