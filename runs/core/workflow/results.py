"""A task's `results`."""

import posixpath
import re
from typing import Any, get_args

from runs.core.wording import listed, quoted
from runs.core.workflow import schema
from runs.core.workflow.reader import Reader, one_of, truth, whole_number
from runs.core.yaml_tree import Node
from workers.protocol import placeholders
from workers.protocol.results import Rule, Take

MOST_RESULTS = 200
LONGEST_PATTERN = 2000
_SOURCES = ("pattern", "column", "field")
_NAME = re.compile(r"[^\W\d][\w-]{0,99}")
_OUT = re.compile(r"\A\$(?:SIMWEB_OUT|\{SIMWEB_OUT\})/")


def read_results(reader: Reader, node: Node | None) -> dict[str, Rule]:
    written = reader.mapping(node, "results")
    if node and len(written) > MOST_RESULTS:
        reader.refuse(node.key_line, f"a task takes at most {MOST_RESULTS} results")
        return {}
    return {name: _rule(reader, name, child) for name, child in written.items()}


def _rule(reader: Reader, name: str, node: Node) -> Rule:
    if not _NAME.fullmatch(name):
        advice = "use letters, digits, _ and -, and begin with a letter"
        reader.refuse(node.key_line, f"results: {quoted(name)} is not a result's name; {advice}")
    if not isinstance(node.value, dict):
        example = r"seconds: {pattern: 'Loop time of (\S+)'}"
        reader.refuse(node.key_line, f"results: {quoted(name)} must say where its value is, as in {example}")
        return Rule()
    keys = reader.keys(node, "a result", schema.RESULT)
    given = [key for key in _SOURCES if key in keys]
    if len(given) != 1:
        found = f", but has {listed(given)}" if given else ""
        reader.refuse(
            node.key_line, f"the result {quoted(name)} needs one of {listed(_SOURCES, 'or')}{found}"
        )
    if "field" in keys and "file" not in keys:
        reader.refuse(node.key_line, f'the result {quoted(name)} needs the "file" that holds its field')
    settings = reader.settings(keys, take=one_of(*get_args(Take)), required=truth)
    settings |= reader.settings(keys, skip=_skip).get("skip", {})
    for key, convert in (("file", _file), ("pattern", _pattern), ("column", _column), ("field", _name)):
        if key not in keys:
            continue
        text = reader.text(keys[key], key)
        try:
            if key != "pattern" and placeholders.names(text):
                raise ValueError("it takes no placeholders; in a file's name, use * for the part that varies")
            if isinstance(keys[key].value, str):
                settings[key] = convert(text)
        except ValueError as error:
            reader.refuse(keys[key].line, f"{key}: {error}")
    return Rule(**settings)


def _skip(text: str) -> dict[str, Any]:
    if not text.endswith("%"):
        return {"skip": whole_number(text)}
    if not re.fullmatch(r"[0-9]{1,2}(?:\.[0-9]+)? ?%", text):
        raise ValueError(f"expected a share below 100%, not {quoted(text)}")
    return {"skip_percent": float(text[:-1])}


def _file(text: str) -> str:
    path = _OUT.sub("", text)
    if not path or path.startswith("/") or ".." in path.split("/") or posixpath.normpath(path) == ".":
        raise ValueError(f"{quoted(text)} must lie inside the unit's starting folder or $SIMWEB_OUT")
    return posixpath.normpath(path)


def _pattern(text: str) -> str:
    if len(text) > LONGEST_PATTERN:
        raise ValueError(f"it is over the limit of {LONGEST_PATTERN:,} characters")
    try:
        groups = re.compile(text).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{quoted(text)} is no regular expression: {error}") from None
    if not groups:
        raise ValueError(r"it needs a group around the value, as in 'energy = (\S+)'")
    if groups > 1:
        raise ValueError(
            rf"it has {groups} groups, and needs one; write others as (?:...), and a bracket as \("
        )
    return text


def _column(text: str) -> str | int:
    if not re.fullmatch(r"-?[0-9]+", text):
        return _name(text)
    if int(text) < 1:
        raise ValueError("columns are counted from 1")
    return whole_number(text)


def _name(text: str) -> str:
    if not text.strip():
        raise ValueError("expected a name")
    return text.strip()
