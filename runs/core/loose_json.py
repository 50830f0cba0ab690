"""What can be read of JSON that a program printed by hand. The rest is named, and never guessed."""

import json
import re
from collections.abc import Callable
from typing import Any

from simweb_formats import numbers

_TOKEN = re.compile(
    r"""(?P<comment>(?:\#|//)[^\n]*)|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|[\[\]{}:,]|[^\s\[\]{}:,][^\s\[\]{}:,"]*"""
)
# As JSON, Python, R and Fortran write them.
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE", "T", ".true.", ".TRUE."), True),
    **dict.fromkeys(("false", "False", "FALSE", "F", ".false.", ".FALSE."), False),
    **dict.fromkeys(("null", "None", "NULL"), None),
}
_BARE_KEY = re.compile(r"[^\W\d][\w.-]*")
_END = ""
_CLOSERS = ("}", "]", _END)
_UNREADABLE: Any = object()


class LooseReader:
    """`number` is given a number's text and its value, and `mapping` an object's members."""

    def __init__(
        self,
        text: str,
        number: Callable[[str, float], Any],
        mapping: Callable[[list[tuple[str, Any]]], dict[str, Any]],
    ) -> None:
        self._tokens = [token[0] for token in _TOKEN.finditer(text) if not token["comment"]]
        self._at = 0
        self._number = number
        self._mapping = mapping
        self.left_out: list[str] = []  # in words

    def read(self) -> Any:
        """None if nothing can be read. Objects that were appended to one another are read as one."""
        if self._peek() != "{":
            value = self._value()
            if value is _UNREADABLE or self._peek() != _END:
                return None
            return value
        members = []
        while self._peek() == "{":
            members += self._members()
        if self._peek() != _END:
            self._leave_out("what follows its end", self._at, len(self._tokens))
        return self._mapping(members)

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at] if at < len(self._tokens) else _END

    def _value(self) -> Any:
        token = self._peek()
        if token == "{":
            return self._mapping(self._members())
        if token == "[":
            return self._items()
        if token in (*_CLOSERS, ",", ":"):
            return _UNREADABLE
        self._at += 1
        if token in _WORDS:
            return _WORDS[token]
        number = numbers.parse(token)
        if isinstance(number, float):
            return self._number(token, number)
        return _string(token) if number is None else number

    def _members(self) -> list[tuple[str, Any]]:
        members = []
        self._at += 1
        while not self._ends_member():
            self._skip_to_member("a part", self._at)
        while self._pass_commas() not in _CLOSERS:
            key = _key(self._peek())
            self._at += 2
            start = self._at
            value = _UNREADABLE if self._is_at_key() else self._value()
            # A number that the file ends on may be cut, and one that something follows may be half of "1,5".
            is_whole = isinstance(value, dict | list) or self._ends_value()
            if value is not _UNREADABLE and is_whole:
                members.append((key, value))
                if not self._ends_member():
                    self._skip_to_member("a part", self._at)
            else:
                self._skip_to_member(f'"{key}"', start)
        if self._peek() != "}":
            self.left_out.append("its end is missing")
        self._at += 1
        return members

    def _items(self) -> Any:
        """An array is one value, so it is read whole or not at all."""
        items = []
        self._at += 1
        is_sound = True
        while self._peek() not in _CLOSERS:
            start = self._at
            items.append(self._value())
            is_sound &= items[-1] is not _UNREADABLE and self._peek() in (",", "]")
            if self._peek() == "," or self._at == start:
                self._at += 1
        if self._peek() != "]":
            return _UNREADABLE
        self._at += 1
        return items if is_sound else _UNREADABLE

    def _pass_commas(self) -> str:
        while self._peek() == ",":
            self._at += 1
        return self._peek()

    def _is_at_key(self, ahead: int = 0) -> bool:
        return self._peek(ahead + 1) == ":" and _key(self._peek(ahead)) is not _UNREADABLE

    def _ends_member(self) -> bool:
        if self._peek() != ",":
            return self._peek() in _CLOSERS or self._is_at_key()
        return self._peek(1) in _CLOSERS or self._is_at_key(1)

    def _ends_value(self) -> bool:
        if self._peek() == "," and self._peek(1).startswith('"'):  # the next key, even if it is cut
            return self._peek(2) in (":", _END)
        return self._ends_member() and self._peek() != _END

    def _skip_to_member(self, what: str, start: int) -> None:
        depth = 0
        while self._peek() != _END and (depth or not self._ends_member()):
            depth += (self._peek() in ("{", "[")) - (self._peek() in ("}", "]"))
            self._at += 1
        self._leave_out(what, start, self._at)

    def _leave_out(self, what: str, start: int, end: int) -> None:
        text = " ".join(self._tokens[start : min(end, start + 30)]).replace(" ,", ",")
        if len(text) > 60:
            text = text[:60] + "…"
        self.left_out.append(f"{what[:80]} is {text or 'empty'}")


def _key(token: str) -> Any:
    return token if _BARE_KEY.fullmatch(token) else _string(token)


def _string(token: str) -> Any:
    if len(token) > 1 and token[0] == token[-1] == "'" and "\\" not in token:
        return token[1:-1]
    if not token.startswith('"'):
        return _UNREADABLE
    try:
        return json.loads(token, strict=False)
    except ValueError:
        return _UNREADABLE
