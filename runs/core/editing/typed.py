"""A value as the text of a form's field, and back."""

import re
from typing import Literal

from runs.core.editing.document import Document
from runs.core.editing.places import Value, is_null
from runs.core.editing.spelling import Spelling
from runs.core.problems import Invalid

# "text" is taken as it is. So is "any", unless it starts as a list or a mapping does.
# A "list" needs no brackets.
Kind = Literal["text", "any", "list"]

_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}")
_OPENS = re.compile(r"\[|\{(?!\{)")
# An item of a list that isn't YAML as a whole. Quotes count only at its start.
_ITEM = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^']|'')*+'|[^,\s])[^,]*""")


def shown(value: Value, kind: Kind) -> str:
    if is_null(value):
        return ""
    if isinstance(value, str) and (kind != "list" or _PLACEHOLDER.fullmatch(value)):
        return value.removesuffix("\n")
    spelled = Spelling().inline(value, in_flow=True)
    if kind == "list" and isinstance(value, list) and value and not isinstance(value[0], list | dict):
        return spelled[1:-1]
    return spelled


def meant(text: str, kind: Kind, old: Value) -> Value:
    """`old` is the value that the field showed."""
    if kind == "list" and not _PLACEHOLDER.fullmatch(text.strip()):
        return _list(text.strip(), old)
    was_text = isinstance(old, str) and not is_null(old)
    takes_yaml = isinstance(old, list | dict) or (kind == "any" and not (was_text and _OPENS.match(old)))
    if takes_yaml and _OPENS.match(text):
        return _parsed(text)
    ends_line = old.endswith("\n") if was_text and old else "\n" in text
    return text + "\n" if ends_line else text


def _list(text: str, old: Value) -> Value:
    try:
        found = _parsed(f"[{text}]")
    except Invalid:
        if _OPENS.match(text):
            raise
        items = [item.strip() for item in _ITEM.findall(text)]  # such as *.csv
        found = [_parsed(item) if item[0] in "\"'" else item for item in items]
    was_single = isinstance(old, str) and not is_null(old)
    if len(found) == 1 and (was_single or _OPENS.match(text)):
        return found[0] if not (isinstance(found[0], dict) and isinstance(old, list)) else found
    return found


def _parsed(text: str) -> Value:
    try:
        found = Document(f'{{"value": {text}\n}}').values()
    except Invalid:
        found = {}
    if list(found) != ["value"]:
        raise Invalid("Write a list as [1, 2] and a mapping as {a: 1}, with odd text in quotes.")
    return found["value"]
