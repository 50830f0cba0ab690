"""A parameter's value as written in YAML. A list or a map becomes JSON."""

import re
from collections.abc import Callable
from typing import Any

from runs.core.problems import Invalid
from runs.core.wording import quoted
from runs.core.yaml_tree import Node, compose
from workers.protocol.structured import Number, as_json

# A whole number with zeros in front, such as 007, is more likely a label, and stays text.
_NUMBER = re.compile(r"([-+]?)(?=\.?[0-9])(0|[1-9][0-9]*)?(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_TRUTHS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


def text_of(node: Node, fill: Callable[[Node], str] | None = None) -> str:
    """`fill` gives the text of each single value within a list or a map. Raises ValueError."""
    if isinstance(node.value, str):
        return node.value
    return as_json(_typed(node, fill))


def override(written: str, default: Node) -> str:
    """For a parameter whose default is a list or a map, the value is read as YAML. Raises ValueError."""
    if isinstance(default.value, str):
        return written
    kind = "a list, such as [1, 2]" if isinstance(default.value, list) else "a map, such as {a: 1, b: 2}"
    refusal = ValueError(f"expected {kind}, not {quoted(written)}")
    try:
        root, problems = compose(f'{{"value": {written}\n}}')
    except Invalid:
        raise refusal from None
    if problems:
        raise ValueError(problems[0].message)
    if not isinstance(root.value, dict) or list(root.value) != ["value"]:
        raise refusal
    if type(root.value["value"].value) is not type(default.value):
        raise refusal
    return text_of(root.value["value"])


def respelled(written: str) -> str:
    """A list or a map as a run stores it, however it is typed. Other text stays as it is."""
    try:
        return override(written, Node([] if written.startswith("[") else {}, 0))
    except ValueError:
        return written


def _typed(node: Node, fill: Callable[[Node], str] | None) -> Any:
    if isinstance(node.value, list):
        return [_typed(item, fill) for item in node.value]
    if isinstance(node.value, dict):
        for key, item in node.value.items():
            if ":" in key and item.is_null:
                raise ValueError(f"{quoted(key)} has no value; put a space after the colon")
        return {key: _typed(item, fill) for key, item in node.value.items()}
    if node.is_null:
        return None
    text = fill(node) if fill else node.value
    # A placeholder must stand in quotes, so those don't mean that it is text.
    if not node.plain and text == node.value:
        return text
    if match := _NUMBER.fullmatch(text):
        sign, whole, fraction, exponent = match.groups("")
        return Number(f"{sign.strip('+')}{whole or 0}{'.0' if fraction == '.' else fraction}{exponent}")
    return _TRUTHS.get(text, text)
