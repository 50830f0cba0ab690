"""What units ran on, as flat text: how that differs between two runs, and what wasn't checked."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runs.core.summaries import leaves
from runs.core.wording import listed

HARDWARE = ("host", "cpu", "gpus")
Facts = dict[str, str]
ByTask = Mapping[str, Facts]
NAMED = 3

# The start of a key whose rest says what a host couldn't see.
UNSEEN = "unseen."
NOT_RECORDED = f"{UNSEEN}programs, libraries and packages' contents, which were not recorded"
# The value of what was used but couldn't be read.
UNKNOWN = "unknown"
# Marks a `data` fingerprint by the formula of release 0.1.0's cluster workers.
OLD_LISTING = "listing-0.1.0:"

_FILES = ("executable.", "programs.", "libraries.")
_RECORDED = ("programs.", "libraries.", "python.contents.", "conda.")  # by releases after 0.1.0
_BY_PATH = ("executable", "programs", "libraries", "pythons", "conda", "built_conda", "variables", "unseen")


def flatten(facts: Mapping[str, Any], *, on_cluster: bool = False) -> Facts:
    """A program or a library counts by its name and content, not by where a host keeps it."""
    plain = leaves({key: value for key, value in facts.items() if key not in _BY_PATH})
    flat = merge({key: _text(value)} for key, value in [*plain, *_used(facts)] if value)
    if "programs" not in facts:
        flat[NOT_RECORDED] = UNKNOWN
    is_old_cluster = on_cluster and "variables" not in facts
    for key, text in flat.items():
        if key.startswith("data.") and text.startswith("unchecked:"):
            flat[key] = UNKNOWN
        elif key.startswith("data.") and is_old_cluster:
            flat[key] = text.replace("listing:", OLD_LISTING)
    return flat


def _used(facts: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(program := facts.get("executable"), dict):
        yield f"executable.{posixpath.basename(str(program.get('path')))}", program.get("sha256")
    for kind in ("programs", "libraries"):
        for path, sha256 in facts.get(kind, {}).items():
            yield f"{kind}.{_file_name(path)}", sha256 or UNKNOWN
    for python in facts.get("pythons", {}).values():
        yield "python.version", python["version"]
        yield from ((f"python.packages.{name}", version) for name, version in python["packages"].items())
        yield from (
            (f"python.contents.{name}", hashed or UNKNOWN) for name, hashed in python["contents"].items()
        )
    for packages in [*facts.get("conda", {}).values(), facts.get("built_conda", {})]:
        yield from ((f"conda.{name}", version) for name, version in packages.items())
    yield from ((f"{UNSEEN}{what}", UNKNOWN) for what in facts.get("unseen", ()))


def _file_name(path: str) -> str:
    if path.endswith("/__init__.py"):
        return "/".join(path.split("/")[-2:])
    # Without its version, so that libfoo.so.1 is compared with libfoo.so.2.
    return re.sub(r"(?<=\.so)[.\d]+$", "", posixpath.basename(path))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def merge(many: Iterable[Facts]) -> Facts:
    """Where units ran on several things, all are named."""
    found: dict[str, set[str]] = {}
    for facts in many:
        for key, value in facts.items():
            found.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(texts)) for key, texts in found.items()}


def shown(facts: Facts) -> Facts:
    """For a table. What wasn't seen is for the verdict to tell."""
    return {key: text for key, text in facts.items() if not key.startswith(UNSEEN)}


def _unseen(facts: Facts) -> list[str]:
    return [key.removeprefix(UNSEEN) for key in facts if key.startswith(UNSEEN)]


@dataclass
class Change:
    key: str
    baseline: str | None
    other: str | None
    tasks: list[str]
    # One run used it and the other didn't, which other code or parameters can bring about on the same host.
    is_use: bool = False

    @property
    def is_hardware(self) -> bool:
        return self.key in HARDWARE

    @property
    def name(self) -> str:
        return re.sub(
            r"^(executable|programs|libraries|conda|python\.packages|python\.contents)\.", "", self.key
        )


def changes(baseline: ByTask, other: ByTask) -> list[Change]:
    """Task by task, over the tasks that ran in both. Those with the same change share one."""
    found: dict[tuple[str, str | None, str | None], Change] = {}
    for task, before in baseline.items():
        after = other.get(task, before)
        for key in before | after:
            old = before.get(key)
            new = after.get(key)
            if old != new and _can_compare(key, before, after):
                change = Change(key, old, new, [], _is_use(key, before, after))
                found.setdefault((key, old, new), change).tasks.append(task)
    # A new release of a package changes its libraries too, and its name says more.
    return sorted(found.values(), key=lambda change: (change.is_use, change.key.startswith("libraries.")))


def _can_compare(key: str, before: Facts, after: Facts) -> bool:
    old = before.get(key, "")
    new = after.get(key, "")
    if UNKNOWN in (*old.split(", "), *new.split(", ")) or (OLD_LISTING in old) != (OLD_LISTING in new):
        return False
    if old and new:
        return True
    lacking = after if old else before
    if NOT_RECORDED not in lacking:
        return True
    # Release 0.1.0 saw a Python only if the command named it.
    return not (key.startswith(_RECORDED) or (key.startswith("python.") and "python.version" not in lacking))


def _is_use(key: str, before: Facts, after: Facts) -> bool:
    if key in before and key in after:
        return False
    lacking = after if key in before else before
    if key.startswith("python."):
        return "python.version" not in lacking
    if key.startswith("conda."):
        return not any(name.startswith("conda.") for name in lacking)
    return key.startswith(("programs.", "libraries."))


def differing(baseline: ByTask, others: Iterable[ByTask], *, with_use: bool) -> list[str]:
    """The names of the software and data that differ. `with_use` adds what only one of two runs used."""
    found = (change for other in others for change in changes(baseline, other) if not change.is_hardware)
    return list(dict.fromkeys(change.name for change in found if with_use or not change.is_use))


def unchecked(baseline: ByTask, others: Sequence[ByTask]) -> list[str]:
    """What may differ unnoticed. With any of these, the environment can't be called the same."""
    found = []
    for other in others:
        for task in baseline.keys() & other.keys():
            before = baseline[task]
            after = other[task]
            found += _unseen(before | after)
            for key in before.keys() & after.keys():
                if key.startswith("data.") and not _can_compare(key, before, after):
                    found.append(f"the data {key.removeprefix('data.')}, which was not recorded comparably")
    return sorted(set(found))


def file_sentences(baseline_id: int, baseline: ByTask, others: Mapping[int, ByTask]) -> Iterator[str]:
    """For a verdict: the programs, libraries and packages that differ, or that only one run used."""
    every = [change for other in others.values() for change in changes(baseline, other)]
    files = [change for change in every if change.key.startswith((*_FILES, "python.contents."))]
    if names := _names(change for change in files if change.baseline and change.other):
        yield f"{listed(names, most=NAMED)} {'differs' if len(names) == 1 else 'differ'} in content."
    if len(others) > 1:
        return
    [other_id] = others
    if names := _names(change for change in files if change.is_use and change.baseline):
        yield f"Only run {baseline_id} used {listed(names, most=NAMED)}."
    if names := _names(change for change in files if change.is_use and change.other):
        yield f"Only run {other_id} used {listed(names, most=NAMED)}."


def _names(found: Iterable[Change]) -> list[str]:
    return list(dict.fromkeys(change.name for change in found))
