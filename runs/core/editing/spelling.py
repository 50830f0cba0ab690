"""How a new value is written: as plainly as will read back the same."""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml

from runs.core.editing import places
from runs.core.editing.places import Plain, Quoted, Value, is_null

STEP = 2  # of indentation
_JSON_WORD = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false")
_LOOKS_TYPED = re.compile(r"(?i)[-+.]*[0-9].*|true|false|null|~|")


def same(one: Value, other: Value) -> bool:
    """Quotes count only where they change the meaning, as between 1 and "1"."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    if is_null(one) or is_null(other):
        return is_null(one) and is_null(other)
    if {type(one), type(other)} == {Plain, Quoted} and _JSON_WORD.fullmatch(one):
        return False
    return bool(one == other)


@dataclass(frozen=True)
class Spelling:
    as_json: bool = False  # the file is JSON, and must stay so
    with_blocks: bool = True  # text of several lines may follow a |

    def inline(self, value: Value, *, in_flow: bool, quote: str = "") -> str:
        """On one line. `quote` is that of the text that it replaces."""
        if isinstance(value, list):
            return f"[{', '.join(self.inline(item, in_flow=True) for item in value)}]"
        if isinstance(value, dict):
            return f"{{{', '.join(self.flow_entry(key, item) for key, item in value.items())}}}"
        if is_null(value):
            return "null" if self.as_json else value or "null"
        if self.as_json:
            is_bare = _JSON_WORD.fullmatch(value) and not isinstance(value, Quoted)
            return value if is_bare and (isinstance(value, Plain) or not quote) else _double_quoted(value)
        return _scalar(value, in_flow, quote)

    def key(self, name: str) -> str:
        if self.as_json or name == "<<":
            return _double_quoted(name)
        return _scalar(name, in_flow=True, quote="")

    def flow_entry(self, key: str | None, value: Value) -> str:
        spelled = self.inline(value, in_flow=True)
        return spelled if key is None else f"{self.key(key)}: {spelled}"

    def block_entry(self, key: str | None, value: Value, column: int) -> str:
        """With its key or its dash, which stands in `column`."""
        if key is None and isinstance(value, dict) and value:
            return "- " + self._block(value, column + 2).lstrip()
        spelled = self.in_block(value, column + STEP)
        gap = "" if spelled.startswith("\n") else " "
        lead = "-" if key is None else f"{self.key(key)}:"
        return lead + gap + spelled

    def in_block(self, value: Value, indent: int, style: str = "") -> str:
        """What follows a key or a dash. Any further lines have this `indent`."""
        if isinstance(value, list | dict) and _is_deep(value):
            return self._block(value, indent)
        wants_lines = isinstance(value, str) and ("\n" in value or style in ("|", ">"))
        if wants_lines and self.with_blocks and (lines := _block_scalar(value, indent, style)):
            return lines
        return self.inline(value, in_flow=False, quote=style if style in ("'", '"') else "")

    def _block(self, value: Any, column: int) -> str:
        pairs = value.items() if isinstance(value, dict) else [(None, item) for item in value]
        return "".join("\n" + " " * column + self.block_entry(key, item, column) for key, item in pairs)


def _is_deep(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value
    for item in items:
        if isinstance(item, dict) or (isinstance(item, str) and "\n" in item):
            return True
        if isinstance(item, list) and _is_deep(item):
            return True
    return False


def _scalar(text: str, in_flow: bool, quote: str) -> str:
    single = "'" + text.replace("'", "''") + "'"
    candidates = [single] if quote == "'" or (not quote and re.search(r'["\\]', text)) else []
    keeps_quotes = quote and not isinstance(text, Plain)
    if not keeps_quotes and not (isinstance(text, Quoted) and _LOOKS_TYPED.fullmatch(text)):
        candidates.insert(0, text)
    for candidate in candidates:
        trial = f"{{a: {candidate}, b: 0}}" if in_flow else f"a: {candidate}\nb: 0"
        # An unquoted {{ name }} reads back here, but no other program would take it for text.
        if candidate.isprintable() and not candidate.startswith("{") and _reads_back(trial, text):
            return str(candidate)
    return _double_quoted(text)


def _double_quoted(text: str) -> str:
    spelled = json.dumps(text, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda odd: f"\\u{ord(odd[0]):04x}", spelled)


def _block_scalar(text: str, indent: int, style: str) -> str | None:
    lines = text.removesuffix("\n").split("\n")
    header = ">" if style == ">" and len(lines) == 1 else "|"
    if not text.endswith("\n"):
        header += "-"
    spelled = header + "".join(f"\n{' ' * indent}{line}" if line else "\n" for line in lines)
    return spelled if text and _reads_back(f"a: {spelled}\nb: 0", text) else None


def _reads_back(trial: str, text: str) -> bool:
    try:
        found = places.read(trial).value
    except (yaml.YAMLError, UnicodeError, RecursionError):
        return False
    return bool(found == {"a": text, "b": "0"}) and not is_null(found["a"])
