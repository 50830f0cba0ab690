"""Where each value of a YAML text stands. Positions count characters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_GAP = r"(?:\s|#[^\n]*+)*+"
_ANCHOR_AND_TAG = re.compile(rf"(?:[&!][^\s,\[\]{{}}]*+{_GAP})*")
_DASH = re.compile(rf"{_GAP}-")
_NULLS = ("", "~", "null", "Null", "NULL")

# Text, or a list or a mapping of values. A bare `str` is text whose quoting is left to the writer.
Value = Any


class Plain(str):
    """Written without quotes, so it may be a number or a truth."""


class Quoted(str):
    """Written so that it can only be text."""


def is_null(value: Value) -> bool:
    return value is None or (isinstance(value, Plain) and value in _NULLS)


def copied(value: Value) -> Value:
    """Unlike `deepcopy`, this gives each alias a value of its own."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value


@dataclass
class Place:
    value: Value  # with aliases and merges written out
    start: int  # after its anchor and tag
    end: int
    style: str = ""  # a scalar's quote, | or >; or "flow", "block" or "alias"
    entries: list["Entry"] = field(default_factory=list)  # those that are written here
    shared_as: str = ""  # its anchor, if an alias uses that

    def entry(self, key: str) -> "Entry | None":
        return next((entry for entry in self.entries if entry.key and entry.key.value == key), None)


@dataclass
class Entry:
    start: int  # of its key, or its dash
    key: Place | None
    item: Place


def read(text: str) -> Place:
    """Raises yaml.YAMLError. Hold the text to `yaml_tree.compose`'s limits first."""
    reader = _Reader(text)
    for event in reader.events:
        if isinstance(event, yaml.DocumentStartEvent):
            root = reader.place(next(reader.events))
            for _ in reader.events:  # for the mistakes that follow it
                pass
            return root
    return Place(Plain(""), len(text), len(text))


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self.anchors: dict[str, Place] = {}

    def place(self, event: Any) -> Place:
        start = event.start_mark.index
        end = event.end_mark.index
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise yaml.YAMLError(f"no anchor &{event.anchor}")
            self.anchors[event.anchor].shared_as = event.anchor
            return Place(self.anchors[event.anchor].value, start, end, "alias")
        if (event.anchor or event.tag) and (prefix := _ANCHOR_AND_TAG.match(self.text, start)):
            start = min(prefix.end(), end)
        if isinstance(event, yaml.ScalarEvent):
            place = self._scalar(event, start)
        else:
            place = self._collection(event, start)
        if event.anchor:
            self.anchors[event.anchor] = place
        return place

    def _scalar(self, event: Any, start: int) -> Place:
        style = event.style or ""
        end = event.end_mark.index
        if style in ("|", ">"):
            written = self.text[start:end]
            # The blank lines after it belong to it only under "+".
            keeps_them = re.match(r".\d?\+", written)
            end = start + len(written.removesuffix("\n") if keeps_them else written.rstrip())
        is_plain = not style and event.tag != "tag:yaml.org,2002:str"
        return Place(Plain(event.value) if is_plain else Quoted(event.value), start, end, style)

    def _collection(self, opening: Any, start: int) -> Place:
        children = []
        event: Any = next(self.events)
        while not isinstance(event, yaml.CollectionEndEvent):
            children.append((event.start_mark.index, self.place(event)))
            event = next(self.events)
        closing: Any = event
        style = "flow" if opening.flow_style else "block"
        end = closing.end_mark.index if opening.flow_style else children[-1][1].end
        if isinstance(opening, yaml.SequenceStartEvent):
            items = self._items(children, start, style)
            return Place([entry.item.value for entry in items], start, end, style, items)
        pairs = zip(children[::2], children[1::2], strict=True)
        entries = [Entry(at, key, item) for (at, key), (_, item) in pairs]
        # YAML reads an unquoted {{ name }} as a mapping whose one key is a mapping.
        if len(entries) == 1 and isinstance(inner := children[0][1].value, dict) and len(inner) == 1:
            return Place(Quoted(f"{{{{ {next(iter(inner))} }}}}"), start, end)
        return Place(_merged(entries), start, end, style, entries)

    def _items(self, children: list[tuple[int, Place]], position: int, style: str) -> list[Entry]:
        entries = []
        for start, item in children:
            if style == "block" and (dash := _DASH.match(self.text, position)):
                start = dash.end() - 1
            entries.append(Entry(start, None, item))
            position = item.end
        return entries


def _merged(entries: list[Entry]) -> dict[str, Value]:
    own: dict[str, Value] = {}
    merged: dict[str, Value] = {}
    for entry in entries:
        key = entry.key.value if entry.key else None
        value = entry.item.value
        if not isinstance(key, str) or key in own:
            raise yaml.YAMLError("a key is repeated, or is not a name")
        if isinstance(key, Plain) and key == "<<":
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise yaml.YAMLError("<< merges only mappings")
                merged |= source
        else:
            own[str(key)] = value
    return merged | own
