"""A workflow's text, and the rewriting of just those parts whose values are to differ.

The result is read again and held against what was wanted. So a layout that the splices don't foresee
gives a refusal, and never a wrong workflow.
"""

import json
from bisect import bisect
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import yaml

from runs.core import yaml_tree
from runs.core.editing import places
from runs.core.editing.places import Entry, Place, Value, copied, is_null
from runs.core.editing.spelling import Spelling, same
from runs.core.editing.splices import Splice, Splicer, spliced
from runs.core.problems import Invalid

# Each entry that is added or removed takes a pass. A list that differs by more is written anew.
_MOST_ITEM_CHANGES = 20
_MOST_PASSES = 100


class Document:
    """`text` has LF line ends. Raises Invalid if it is no mapping in YAML, nor empty."""

    def __init__(self, text: str, max_bytes: int = yaml_tree.MAX_BYTES) -> None:
        _, problems = yaml_tree.compose(text, max_bytes=max_bytes)
        if problems:
            raise Invalid(problems)
        self.text = text
        self._max_bytes = max_bytes
        self._lines = text.removeprefix("\ufeff").removesuffix("\n") + "\n"
        try:
            self.root = places.read(self._lines)
        except yaml.YAMLError:
            raise Invalid("This text can't be drawn as a graph.") from None
        if not (isinstance(self.root.value, dict) or is_null(self.root.value)):
            raise Invalid('A workflow is a mapping, written as "name: value".')

    def values(self) -> dict[str, Value]:
        """A copy, to change and give to `rewritten`."""
        return {} if is_null(self.root.value) else copied(self.root.value)

    def line_of(self, position: int) -> int:
        return bisect(self._line_starts, position)

    def rewritten(self, wanted: dict[str, Value]) -> "Document":
        as_json = _is_json(self._lines)
        for with_blocks in (True, False):  # the lines after a | can swallow a comment
            lines = _rewrite(self._lines, wanted, Spelling(as_json, with_blocks))
            if lines == self._lines:
                return self
            if lines:
                return Document(self._with_same_ends(lines), self._max_bytes)
        raise Invalid("This change would alter other parts of the text too, so make it in the YAML.")

    def _with_same_ends(self, lines: str) -> str:
        if self.text and not self.text.endswith("\n"):
            lines = lines.removesuffix("\n")
        return "\ufeff" + lines if self.text.startswith("\ufeff") else lines

    @cached_property
    def _line_starts(self) -> list[int]:
        starts = [0]
        for line in self._lines.split("\n"):
            starts.append(starts[-1] + len(line) + 1)
        return starts


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _rewrite(text: str, wanted: dict[str, Value], spelling: Spelling) -> str | None:
    for _ in range(_MOST_PASSES):
        try:
            root = places.read(text)
        except (yaml.YAMLError, UnicodeError):
            return None
        if same(root.value, wanted) or (is_null(root.value) and not wanted):
            return text
        if is_null(root.value):
            entries = [spelling.block_entry(key, value, 0) + "\n" for key, value in wanted.items()]
            text = text.lstrip("\n") + "".join(entries)
        elif root.style == "block" and not wanted:
            text = spliced(text, [Splice(root.start, root.end)])
        elif isinstance(root.value, dict):
            text = spliced(text, _in_mapping(Splicer(text, spelling), root, wanted))
        else:
            return None
    return None


def _towards(splicer: Splicer, holder: Place, entry: Entry, wanted: Value) -> list[Splice]:
    place = entry.item
    if same(place.value, wanted):
        return []
    _refuse_shared(place, within=False)
    if place.entries and wanted:
        if isinstance(wanted, dict) and isinstance(place.value, dict):
            return _in_mapping(splicer, place, wanted)
        both_lists = isinstance(wanted, list) and isinstance(place.value, list)
        if both_lists and (found := _in_list(splicer, place, wanted)):
            return found
    _refuse_shared(place)
    return splicer.replace(holder, entry, wanted)


def _in_mapping(splicer: Splicer, place: Place, wanted: dict[str, Value]) -> list[Splice]:
    gone = [key for key in place.value if key not in wanted]
    new = [key for key in wanted if key not in place.value]
    for key in gone:
        entry = place.entry(key)
        if not (entry and entry.key):
            raise Invalid(f'"{key}" comes from a << merge, so take it out in the YAML.')
        for name in new:
            if same(entry.item.value, wanted[name]):
                return splicer.rename(entry.key, name)
        if not new:
            _refuse_shared(entry.item)
            return splicer.remove(place, place.entries.index(entry))
    own = {str(entry.key.value): entry for entry in place.entries if entry.key}
    for key, value in wanted.items():
        if key in new or (key not in own and not same(place.value[key], value)):
            return splicer.insert(place, len(place.entries), key, value)
    changed = [key for key in own if key in wanted]
    return [splice for key in changed for splice in _towards(splicer, place, own[key], wanted[key])]


def _in_list(splicer: Splicer, place: Place, wanted: list[Value]) -> list[Splice]:
    """Nothing, if too little of the list would stay."""
    matcher = SequenceMatcher(None, list(map(repr, place.value)), list(map(repr, wanted)))
    uneven = [
        (end, start_wanted + end - start, (end_wanted - start_wanted) - (end - start))
        for _, start, end, start_wanted, end_wanted in matcher.get_opcodes()
        if end - start != end_wanted - start_wanted
    ]
    if sum(abs(growth) for _, _, growth in uneven) > _MOST_ITEM_CHANGES:
        return []
    if len(wanted) == len(place.entries):
        pairs = zip(place.entries, wanted, strict=True)
        return [splice for entry, value in pairs for splice in _towards(splicer, place, entry, value)]
    must_grow = len(wanted) > len(place.entries)
    end, index_wanted, _ = next(change for change in uneven if (change[2] > 0) == must_grow)
    if must_grow:
        return splicer.insert(place, end, None, wanted[index_wanted])
    _refuse_shared(place.entries[end - 1].item)
    return splicer.remove(place, end - 1)


def _refuse_shared(place: Any, within: bool = True) -> None:
    if place.shared_as:
        raise Invalid(
            f"Other parts of the workflow use this, as *{place.shared_as}, so change it in the YAML."
        )
    for entry in place.entries if within else ():
        _refuse_shared(entry.item)
