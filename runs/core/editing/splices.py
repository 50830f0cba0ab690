"""The least change of text that replaces, adds or removes one entry of a list or a mapping."""

import re
from typing import NamedTuple

from runs.core.editing.places import Entry, Place, Value
from runs.core.editing.spelling import STEP, Spelling

_COMMA = re.compile(r"(?:\s|#[^\n]*+)*+,")
_REST_OF_LINE = re.compile(r"[ \t]*(#[^\n]*)?(?=\n)")
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*")
_AFTER_KEY = re.compile(r"[ \t]*[:-]?([ \t]+[&!]\S*)*")


class Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


def spliced(text: str, splices: list[Splice]) -> str:
    parts = []
    position = 0
    for splice in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join(parts) + text[position:]


class Splicer:
    """`text` ends with a line end."""

    def __init__(self, text: str, spelling: Spelling) -> None:
        self.text = text
        self.spelling = spelling

    def rename(self, key: Place, name: str) -> list[Splice]:
        return [Splice(key.start, key.end, self.spelling.key(name))]

    def replace(self, holder: Place, entry: Entry, value: Value) -> list[Splice]:
        old = entry.item
        gap = " " if old.start == old.end and self.text[old.start - 1] != " " else ""
        style = old.style if old.value else ""  # the quotes of an empty text were no choice
        if holder.style == "flow":
            quote = style if style in ("'", '"') else ""
            return [Splice(old.start, old.end, gap + self.spelling.inline(value, in_flow=True, quote=quote))]
        spelled = self.spelling.in_block(value, self._indent_under(entry), style)
        # A comment after the key's line stays on it, between the new value's first line and its others.
        first, newline, others = spelled.partition("\n")
        others = newline + others
        if old.style in ("|", ">") and (header := _BLOCK_HEADER.match(self.text, old.start)):
            body = Splice(self._line_end(old.start), self._line_end(old.end), others)
            return [Splice(old.start, header.end(), first), body]
        if old.style == "block" and self._starts_line(old.start):
            at = self._after_key(entry)
            body = Splice(self._line_start(old.start) - 1, self._line_end(old.end), others)
            return [Splice(at, at, first and f" {first}"), body]
        line_end = self._line_end(old.end)
        head = Splice(old.start, old.end, gap + first) if first else Splice(self._after_key(entry), old.end)
        return [head, Splice(line_end, line_end, others)]

    def insert(self, holder: Place, index: int, key: str | None, value: Value) -> list[Splice]:
        if holder.style == "flow":
            return self._insert_in_flow(holder, index, self.spelling.flow_entry(key, value))
        entries = holder.entries
        column = self._column(entries[0].start)
        spelled = self.spelling.block_entry(key, value, column)
        new_line = "\n" + " " * column
        if index == 0:
            return [Splice(entries[0].start, entries[0].start, spelled + new_line)]
        at = self._line_end(entries[index - 1].item.end)
        # Comments that are indented further belong to the entry before.
        if comments := re.compile(rf"(\n {{{column + 1},}}#[^\n]*)+").match(self.text, at):
            at = comments.end()
        if key is None and len(entries) > 1 and "\n\n" in self.text[entries[-2].item.end : entries[-1].start]:
            new_line = "\n" + new_line
        return [Splice(at, at, new_line + spelled)]

    def remove(self, holder: Place, index: int) -> list[Splice]:
        """In a block, it must not be the only entry."""
        if holder.style == "flow":
            return self._remove_from_flow(holder, index)
        entry = holder.entries[index]
        end = self._line_end(entry.item.end)
        if self._starts_line(entry.start):
            return [self._whole_lines(entry.start, end)]
        # It shares its line with a dash, which the next entry takes over unless a comment is in the way.
        following = holder.entries[index + 1].start
        return [Splice(entry.start, end if self.text[end:following].strip() else following)]

    def _insert_in_flow(self, holder: Place, index: int, spelled: str) -> list[Splice]:
        entries = holder.entries
        if not entries:
            return [Splice(holder.start + 1, holder.start + 1, spelled)]
        neighbour = entries[min(index, len(entries) - 1)]
        gap = " "
        if self._starts_line(neighbour.start):
            gap = "\n" + self.text[self._line_start(neighbour.start) : neighbour.start]
        if index < len(entries):
            return [Splice(neighbour.start, neighbour.start, f"{spelled},{gap}")]
        end = neighbour.item.end
        comma = _COMMA.match(self.text, end)
        rest = _REST_OF_LINE.match(self.text, comma.end() if comma else end)
        if gap == " " or not rest:
            return [Splice(end, end, f",{gap}{spelled}")]
        if comma:
            return [Splice(rest.end(), rest.end(), f"{gap}{spelled},")]
        return [Splice(end, end, ","), Splice(rest.end(), rest.end(), gap + spelled)]

    def _remove_from_flow(self, holder: Place, index: int) -> list[Splice]:
        entry = holder.entries[index]
        own_comma = _COMMA.match(self.text, entry.item.end)
        end = own_comma.end() if own_comma else entry.item.end
        rest = _REST_OF_LINE.match(self.text, end)
        if self._starts_line(entry.start) and rest:
            removal = self._whole_lines(entry.start, rest.end())
        elif own_comma and not rest:
            removal = Splice(entry.start, self._skip_spaces(end))
        else:
            removal = Splice(self._back_over_spaces(entry.start), end)
        if own_comma or index == 0:
            return [removal]
        comma_before = _COMMA.match(self.text, holder.entries[index - 1].item.end)
        assert comma_before
        return [Splice(comma_before.end() - 1, comma_before.end()), removal]

    def _whole_lines(self, start: int, line_end: int) -> Splice:
        first = self._line_start(start)
        end = line_end + 1
        if self.text.endswith("\n\n", 0, first) and self.text[end : end + 1] in ("\n", ""):
            first -= 1  # or the blank lines on its two sides would add up
        return Splice(first, end)

    def _indent_under(self, entry: Entry) -> int:
        old = entry.item
        if old.style in ("|", ">") and (line := re.search(r"\n( +)\S", self.text[old.start : old.end])):
            return len(line[1])
        return self._column(entry.start) + STEP

    def _after_key(self, entry: Entry) -> int:
        match = _AFTER_KEY.match(self.text, entry.key.end if entry.key else entry.start)
        assert match
        return match.end()

    def _line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def _line_end(self, position: int) -> int:
        return self.text.index("\n", position)

    def _column(self, position: int) -> int:
        return position - self._line_start(position)

    def _starts_line(self, position: int) -> bool:
        return self._back_over_spaces(position) == self._line_start(position)

    def _skip_spaces(self, position: int) -> int:
        while self.text[position] in " \t":
            position += 1
        return position

    def _back_over_spaces(self, position: int) -> int:
        while position and self.text[position - 1] in " \t":
            position -= 1
        return position
