"""YAML as a tree of text with line numbers. No value is converted, so `1e-3` stays `1e-3`.

This module is light to import, for clients that only need `includes`.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import yaml

from runs.core.problems import Invalid, Problem
from runs.core.wording import quoted
from simweb_formats.decoding import decode_text

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NULLS = ("", "~", "null", "Null", "NULL")
_LOOKS_TYPED = re.compile(r"(?i)([-+.]?\d.*|[-+]?\.(inf|nan)|true|false|yes|no|on|off|null|~|<<|)\Z")
_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f]\w\w|\\.", re.IGNORECASE)
MAX_BYTES, MAX_DEPTH, MAX_NODES = 1_000_000, 40, 500_000
# Aliases may repeat text, but only up to this many times the limit on the file's size.
_EXPANSION = 16


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int
    plain: bool = False  # written without quotes
    block: bool = False  # written after `|`, so its lines are the file's next lines
    key_line: int = 0
    wrapped: bool = False  # written over several lines

    @property
    def is_null(self) -> bool:
        return self.plain and self.value in _NULLS


def decode(data: bytes, file: str = "") -> str:
    try:
        return decode_text(data).text.removesuffix("\x1a")  # Ctrl-Z ends the files of some DOS programs
    except UnicodeError:
        raise Invalid([Problem("this is not a text file; save it as UTF-8", file)]) from None


def compose(
    text: str,
    file: str = "",
    max_bytes: int = MAX_BYTES,
    max_depth: int = MAX_DEPTH,
    max_nodes: int = MAX_NODES,
) -> tuple[Node, list[Problem]]:
    """The tree, and the problems that didn't stop its reading. Raises Invalid for those that did."""
    if len(text.encode(errors="replace")) > max_bytes:
        advice = "put long lists of values in a table"
        raise Invalid([Problem(f"the workflow is over the limit of {max_bytes:,} bytes; {advice}", file)])
    text = _joined_surrogates(text.lstrip("\ufeff"))
    composer = _Composer(text, file, max_depth, max_nodes, max_bytes * _EXPANSION)
    try:
        return composer.document(), composer.problems
    except yaml.MarkedYAMLError as error:
        raise Invalid([*composer.problems, _syntax_problem(error, text, file)]) from None
    except (yaml.YAMLError, UnicodeError):
        odd = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, odd.start()) + 1 if odd else None
        character = f"the character U+{ord(odd[0]):04X}" if odd else "a character"
        raise Invalid([Problem(f"{character} can't stand in YAML; remove it", file, line)]) from None


def includes(text: str) -> list[str]:
    """The workflow's `include`, as far as it can be read."""
    try:
        root, _ = compose(text) if "include" in text else (Node({}, 1), [])
    except Invalid:
        return []
    node = root.value.get("include") if isinstance(root.value, dict) else None
    items = [] if node is None else node.value if isinstance(node.value, list) else [node]
    return [item.value for item in items if isinstance(item.value, str) and not item.is_null]


def dump(mapping: Mapping[str, Any]) -> str:
    """YAML text for a workflow given as an object."""
    events = [
        yaml.StreamStartEvent(),
        yaml.DocumentStartEvent(),
        *_events(mapping, 0),
        yaml.DocumentEndEvent(),
        yaml.StreamEndEvent(),
    ]
    try:
        return yaml.emit(events, Dumper=_Dumper, allow_unicode=True, width=2**30)
    except UnicodeError:
        raise Invalid("the workflow holds text that is not valid Unicode") from None


def _events(value: object, depth: int) -> Iterator[yaml.Event]:
    if depth > 5 * MAX_DEPTH:
        raise Invalid("the workflow is nested too deeply")
    if isinstance(value, Mapping):
        yield yaml.MappingStartEvent(None, None, True)
        for pair in value.items():
            for part in pair:
                yield from _events(part, depth + 1)
        yield yaml.MappingEndEvent()
    elif isinstance(value, list | tuple | range):
        flat = not any(isinstance(item, Mapping | list | tuple) for item in value)
        yield yaml.SequenceStartEvent(None, None, True, flow_style=flat)
        for item in value:
            yield from _events(item, depth + 1)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, str):
        plain = not _LOOKS_TYPED.match(value)
        yield yaml.ScalarEvent(None, None, (plain, True), str(value), style="|" if "\n" in value else None)
    else:
        text = json.dumps(value) if value is None or isinstance(value, bool) else str(value)
        yield yaml.ScalarEvent(None, None, (True, True), text)


def _joined_surrogates(text: str) -> str:
    """JSON spells a character beyond U+FFFF as two escapes, which YAML doesn't take."""
    if not text.lstrip().startswith("{") or "\\ud" not in text.lower():
        return text
    try:
        json.loads(text)
        return _ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"') if len(m[0]) > 2 else m[0], text)
    except (ValueError, RecursionError):
        return text


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    unclosed = "end of stream" in str(error.problem) or "simple key" in str(error.context)
    mark = (unclosed and error.context_mark) or error.problem_mark
    lines = text.splitlines() or [""]
    number = min(mark.line if mark else 0, len(lines) - 1)
    line = lines[number]
    message = " ".join(filter(None, ["not valid YAML:", error.problem, error.context]))
    if re.match(r" *\t", line):
        message = "this line is indented with a tab; YAML needs spaces"
    elif spaced := re.search(r"(?m)(^ *|[:-])[\xa0\u3000]", text):
        message = "this line is laid out with a no-break space; YAML needs ordinary ones"
        number = text.count("\n", 0, spaced.start())
    elif comment := re.search(r"(?m)\A\s*//|^[ \t]*(//|/\*) ", text):
        message = "YAML and JSON have no // or /* comments; remove this one, or start it with #"
        number = text.count("\n", 0, comment.end())
    elif line.startswith("```"):
        message = "this line is a Markdown code fence; remove it, and the closing one"
    elif "nesting depth" in message:
        message = "the workflow is nested deeper than the limit of the YAML reader"
    elif "{{" in line:
        message += "; put a value that holds {{ }} in quotes"
    elif "unknown escape" in message:
        message += "; write a backslash between double quotes twice"
    elif "unexpected ':'" in message:
        message += "; put a space after the colon"
    elif "alias" in message:
        message += "; put a value that starts with * in quotes"
    elif "mapping values" in message:
        message += '; check the indentation, and put a value that holds ": " in quotes'
    elif error.context_mark and error.context_mark.line < number:
        message += f" that starts on line {error.context_mark.line + 1}"
    return Problem(message, file, number + 1)


class _Composer:
    def __init__(self, text: str, file: str, max_depth: int, max_nodes: int, max_text: int) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self.file = file
        self.max_depth, self.max_nodes, self.max_text = max_depth, max_nodes, max_text
        self.nodes = self.text = self.deepest = 0
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}  # with its nodes, text and height
        self.problems: list[Problem] = []

    def document(self) -> Node:
        root = Node("", 1, plain=True)
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self.events), 1)
                if root.is_null:
                    root = node
                elif not node.is_null:
                    self._refuse("a second document starts here; a file holds one workflow", node.line)
        return root

    def _refuse(self, message: str, line: int) -> NoReturn:
        raise Invalid([Problem(message, self.file, line)])

    def _grow(self, nodes: int, text: int, depth: int, line: int) -> None:
        self.nodes += nodes
        self.text += text
        self.deepest = max(self.deepest, depth)
        if depth > self.max_depth:
            self._refuse(f"the workflow is nested deeper than the limit of {self.max_depth} levels", line)
        if self.nodes > self.max_nodes or self.text > self.max_text:
            limit = f"{self.max_nodes:,} values or {self.max_text:,} characters"
            self._refuse(f"with its aliases written out, the workflow is over the limit of {limit}", line)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                advice = "put a value that starts with * in quotes"
                self._refuse(f"no anchor &{event.anchor} is complete before this alias; {advice}", line)
            node, nodes, text, height = self.anchors[event.anchor]
            self._grow(nodes, text, depth + height, line)
            return replace(node)
        if event.anchor is None:
            return self._content(event, depth, line)
        nodes, text, deepest, self.deepest = self.nodes, self.text, self.deepest, 0
        node = self._content(event, depth, line)
        self.anchors[event.anchor] = (node, self.nodes - nodes, self.text - text, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return node

    def _content(self, event: Any, depth: int, line: int) -> Node:
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|null|map|seq)", event.tag):
            message = f"the YAML tag {quoted(event.tag)} means nothing here; put the value in quotes"
            self.problems.append(Problem(message, self.file, line))
        if isinstance(event, yaml.ScalarEvent):
            self._grow(1, len(event.value), depth, line)
            if "\0" in event.value:
                self.problems.append(Problem("a value can't hold a NUL character", self.file, line))
            plain = not event.style and event.tag != "tag:yaml.org,2002:str"
            wrapped = event.end_mark is not None and event.end_mark.line >= line
            return Node(event.value, line, plain, event.style == "|", wrapped=wrapped)
        self._grow(1, 0, depth, line)
        children = []
        while not isinstance(child := next(self.events), yaml.CollectionEndEvent):
            children.append(self._node(child, depth + 1))
        if isinstance(event, yaml.SequenceStartEvent):
            return Node(children, line)
        return self._mapping(children, line)

    def _mapping(self, children: list[Node], line: int) -> Node:
        # YAML reads an unquoted {{ name }} as a mapping whose one key is a mapping.
        if len(children) == 2 and isinstance(inner := children[0].value, dict) and len(inner) == 1:
            return Node(f"{{{{ {next(iter(inner))} }}}}", line)
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            problem = ""
            if not isinstance(key.value, str):
                problem = "a key must be a plain name"
            elif key.value == "<<" and key.plain:
                for source in reversed(node.value) if isinstance(node.value, list) else [node]:
                    if isinstance(source.value, dict):
                        merged |= source.value
                    else:
                        problem = "<< merges only mappings"
            elif key.value in own:
                problem = f"repeated key {quoted(key.value)}; it is also on line {own[key.value].key_line}"
            else:
                node.key_line = key.line
                own[key.value] = node
            if problem:
                self.problems.append(Problem(problem, self.file, key.line))
        return Node(merged | own, line)
