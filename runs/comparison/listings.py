"""A diff for the page: numbered lines, coloured by language, with the changed words marked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import STANDARD_TYPES

from runs.core.comparison import lines
from runs.core.comparison.lines import Hunk, Line
from runs.core.comparison.patch import FileChange

LONGEST_LINE = 1000
_WORDS = re.compile(r"[\w.]+|\s+|.")
_MODES = {"100755": "executable", "100644": "not executable", "120000": "a link"}


class Row(NamedTuple):
    mark: str  # a line's, or "@" between hunks
    old: int | str
    new: int | str
    html: str


@dataclass
class Listing:
    path: str
    rows: list[Row] = field(default_factory=list)
    counts: tuple[int, int] = (0, 0)
    left_out: int = 0  # lines
    notes: list[str] = field(default_factory=list)


def of_hunks(path: str, hunks: Sequence[Hunk], most: int) -> Listing:
    found = find_lexer_class_for_filename(path) if not path.endswith((".txt", ".log", ".csv")) else None
    lexer = found(stripnl=False) if found else None
    listing = Listing(path, counts=lines.counts(hunks))
    for hunk in hunks:
        shown = hunk.lines[: max(most - len(listing.rows), 0)]
        listing.left_out += len(hunk.lines) - len(shown)
        if shown:
            listing.rows += [Row("@", "", "", hunk.header), *_rows(shown, hunk.lines[len(shown) :], lexer)]
    return listing


def of_change(change: FileChange, readable: bool, most: int) -> Listing:
    listing = of_hunks(change.path, change.hunks if readable else [], most)
    old_mode, new_mode = change.modes
    if change.status != "changed":
        origin = f" from {change.old['path']}" if change.old and change.new else ""
        listing.notes.append(change.status + origin)
    if new_mode and new_mode != (old_mode or "100644"):
        listing.notes.append(("now " if old_mode else "") + _MODES[new_mode])
    if not readable or change.is_binary:
        listing.notes.append("binary" if readable else "too large to show")
    return listing


def _rows(shown: list[Line], rest: list[Line], lexer: Lexer | None) -> Iterator[Row]:
    # An added line's twin may lie beyond the lines shown, but never the other way round.
    twins = _twins([*shown, *rest])
    for line in shown:
        text = _text(line)
        marked = _changed(text, _text(twins[line])) if line in twins else set()
        numbers = ("" if line.mark == "+" else line.old + 1), ("" if line.mark == "-" else line.new + 1)
        yield Row(line.mark, *numbers, _html(text, marked, lexer))


def _twins(hunk: list[Line]) -> dict[Line, Line]:
    """Where as many lines replace as were removed, each is taken for an edit of its opposite."""
    found: dict[Line, Line] = {}
    for is_context, run in groupby(hunk, lambda line: line.mark == " "):
        changed = [] if is_context else list(run)
        removed, added = ([line for line in changed if line.mark == mark] for mark in "-+")
        if len(removed) == len(added):
            found |= dict(zip(removed + added, added + removed, strict=True))
    return found


def _text(line: Line) -> str:
    text = line.text.decode(errors="replace")
    if line.mark == " ":
        text = text.rstrip("\r\n")
    elif text.endswith("\n"):
        text = text[:-1]
    else:  # its ending may be all that changed
        text += " ⊘"
    # Unicode has a picture for each control character.
    text = re.sub(r"[\0-\x08\x0a-\x1f]", lambda found: chr(0x2400 + ord(found[0])), text)
    return text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + "…"


def _changed(text: str, twin: str) -> set[int]:
    """The places of the characters that the twin lacks."""
    words, others = _WORDS.findall(text), _WORDS.findall(twin)
    if len(words) * len(others) > 10_000:
        return set()
    blocks = SequenceMatcher(None, words, others).get_matching_blocks()
    kept = {start + n for start, _, size in blocks for n in range(size)}
    flags = (number not in kept for number, word in enumerate(words) for _ in word)
    return {place for place, flag in enumerate(flags) if flag} if kept else set()


def _html(text: str, marked: set[int], lexer: Lexer | None) -> SafeString:
    styles = [""] * len(text)
    for start, token, word in lexer.get_tokens_unprocessed(f"{text}\n") if lexer else ():
        styles[start : start + len(word)] = [STANDARD_TYPES.get(token, "")] * len(word)
    pieces = []
    for (style, is_marked), run in groupby(range(len(text)), lambda at: (styles[at], at in marked)):
        piece = escape("".join(text[at] for at in run))
        tag = "mark" if is_marked else "span"
        pieces.append(f'<{tag} class="{style}">{piece}</{tag}>' if style or is_marked else piece)
    return SafeString("".join(pieces))
