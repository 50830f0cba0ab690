"""A diff for the page: numbered lines, coloured by language, with the changed words marked."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby, islice
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import STANDARD_TYPES

from runs.core.comparison import line_diff
from runs.core.comparison.line_diff import Hunk, Line
from runs.core.comparison.patch import FileChange

LONGEST_LINE = 1000
_WORDS = re.compile(r"[\w.]+|\s+|.")
_MODES = {"100755": "executable", "100644": "not executable", "120000": "a link"}


class DiffRow(NamedTuple):
    mark: str  # a line's, or "@" between hunks
    old: int | str
    new: int | str
    html: str


@dataclass
class Listing:
    path: str
    rows: list[DiffRow] = field(default_factory=list)
    counts: tuple[int, int] = (0, 0)
    left_out: int = 0  # lines
    notes: list[str] = field(default_factory=list)
    # Where each side's whole file can be read, if anywhere. See `runs.pages.code.files.address`.
    old_address: str = ""
    new_address: str = ""


def of_hunks(path: str, hunks: Sequence[Hunk], most: int) -> Listing:
    found = find_lexer_class_for_filename(path) if not path.endswith((".txt", ".log", ".csv")) else None
    lexer = found(stripnl=False) if found else None
    listing = Listing(path, counts=line_diff.counts(hunks))
    for hunk in hunks:
        shown = list(islice(_with_twins(hunk.lines), max(most - len(listing.rows), 0)))
        listing.left_out += len(hunk.lines) - len(shown)
        if shown:
            listing.rows += [DiffRow("@", "", "", hunk.header), *(_row(*pair, lexer) for pair in shown)]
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


def _with_twins(hunk: list[Line]) -> Iterator[tuple[Line, Line | None]]:
    """Where as many lines replace as were removed, each is taken for an edit, and stands by its twin."""
    for _, run in groupby(hunk, lambda line: line.mark == " "):
        block = list(run)
        removed, added = ([line for line in block if line.mark == mark] for mark in "-+")
        if removed and len(removed) == len(added):
            for old, new in zip(removed, added, strict=True):
                yield from ((old, new), (new, old))
        else:
            yield from ((line, None) for line in block)


def _row(line: Line, twin: Line | None, lexer: Lexer | None) -> DiffRow:
    text, marked = _text(line), set()
    if twin:
        other = _text(twin)
        if (ending := _ending(line)) != _ending(twin):
            text, other = text + ending, other + _ending(twin)
        marked = _changed(text, other)
    numbers = ("" if line.mark == "+" else line.old + 1), ("" if line.mark == "-" else line.new + 1)
    return DiffRow(line.mark, *numbers, _html(text, marked, lexer))


def _ending(line: Line) -> str:
    return " [CRLF]" if line.text.endswith(b"\r\n") else "" if line.text.endswith(b"\n") else " [no newline]"


def _text(line: Line) -> str:
    text = line.text.decode(errors="replace").removesuffix("\n").removesuffix("\r")
    cut = text if len(text) <= LONGEST_LINE else text[:LONGEST_LINE] + "…"
    return re.sub(r"[\0-\x08\x0a-\x1f]", lambda found: f"^{chr(ord(found[0]) + 64)}", cut)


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
