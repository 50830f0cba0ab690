"""Notes: what a submitter should know of a submission that is accepted all the same.

A note says how units will differ from the working tree, or what had to be assumed. Each is kept with its
run. They are read only while they are few, so one note covers all the cases of its kind in one place.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from runs.core.wording import quoted
from simweb_formats.decoding import Decoded

MOST_NOTES = 30
MOST_NAMES = 5
_AROUND_FIRST_GUESS = re.compile(r"[^\r\n]{0,20}[^\0-\x7f][^\r\n]{0,20}")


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


def assumed_encoding(decoded: Decoded) -> str:
    """For a note that names the file before this, and goes on to say what to do."""
    sample = _AROUND_FIRST_GUESS.search(decoded.text)
    shown = quoted(sample[0] if sample else "")
    return f"is not Unicode, so it was read as {decoded.assumed}, which gives {shown}"
