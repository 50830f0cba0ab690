"""A text's lines for a page, numbered and coloured by language."""

import re
from collections.abc import Iterator

from django.core.paginator import Page, Paginator
from django.http import HttpRequest
from django.utils.html import escape
from django.utils.safestring import SafeString
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import STANDARD_TYPES

from runs.core.query_numbers import whole

PAGE_LINES = 2000
LONGEST_LINE = 2000
COLOURED_CHARACTERS = 150_000


class Lines:
    """The page of lines that the address asks for, by `line` or by `lines`, the page's number."""

    def __init__(self, request: HttpRequest, name: str, text: str) -> None:
        # Lines are counted as git and compilers count them, so a form feed ends none.
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
        self.asked = whole(request.GET.get("line")) or 0
        self.count = len(lines)
        number = whole(request.GET.get("lines")) or max(self.asked - 1, 0) // PAGE_LINES + 1
        self.page: Page = Paginator(lines, PAGE_LINES).get_page(number)
        self._name = name

    def __iter__(self) -> Iterator[tuple[int, SafeString]]:
        shown = [_printable(line) for line in self.page]
        return enumerate(_coloured(shown, self._lexer(shown)), self.page.start_index())

    def _lexer(self, shown: list[str]) -> Lexer | None:
        if self._name.endswith((".txt", ".log", ".csv")) or sum(map(len, shown)) > COLOURED_CHARACTERS:
            return None
        found = find_lexer_class_for_filename(self._name.rpartition("/")[2])
        return found(stripnl=False) if found else None


def _printable(line: str) -> str:
    if len(line) > LONGEST_LINE:
        line = f"{line[:LONGEST_LINE]}… ({len(line) - LONGEST_LINE:,} more characters)"
    return re.sub(r"[\0-\x08\x0a-\x1f]", lambda found: f"^{chr(ord(found[0]) + 64)}", line)


def _coloured(lines: list[str], lexer: Lexer | None) -> list[SafeString]:
    text = "".join(f"{line}\n" for line in lines)
    tokens = list(lexer.get_tokens(text)) if lexer and lines else []
    if "".join(word for _, word in tokens) != text:  # some lexers drop or add characters
        return [escape(line) for line in lines]
    rows = [""]
    for token, word in tokens:
        style = STANDARD_TYPES.get(token, "")
        for position, piece in enumerate(word.split("\n")):
            if position:
                rows.append("")
            if style and piece.strip():
                rows[-1] += f'<span class="{style}">{escape(piece)}</span>'
            else:
                rows[-1] += escape(piece)
    return [SafeString(row) for row in rows[:-1]]
