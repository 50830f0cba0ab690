"""What an attempt ran on, arranged for its Provenance tab."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runs.core.comparison.environments import NOT_RECORDED, UNSEEN
from runs.core.summaries import leaves

_LISTED = ("programs", "libraries", "pythons", "conda", "built_conda", "unseen", "python.packages")


class Row(NamedTuple):
    name: str
    version: str = ""
    sha256: str | None = ""  # None if it couldn't be read


class Listing(NamedTuple):
    title: str
    rows: list[Row]
    place: str = ""
    is_open: bool = False


def overview(facts: Mapping[str, Any]) -> dict[str, Any]:
    shown = {}
    for key, value in leaves(dict(facts)):
        if value and not key.startswith(_LISTED):
            shown[key] = ", ".join(map(str, value)) if isinstance(value, list) else value
    return shown


def unseen(facts: Mapping[str, Any]) -> list[str]:
    if "programs" not in facts:
        return [NOT_RECORDED.removeprefix(UNSEEN)]
    return facts.get("unseen", [])


def listings(facts: Mapping[str, Any]) -> list[Listing]:
    found = [
        Listing("Programs", _files(facts.get("programs", {})), is_open=True),
        Listing("Shared libraries", _files(facts.get("libraries", {}))),
    ]
    for path, python in (facts.get("pythons") or {"": facts.get("python") or {}}).items():
        versions = python.get("packages", {})
        contents = python.get("contents", {})
        rows = [
            Row(name, versions.get(name, ""), contents.get(name, "")) for name in sorted(versions | contents)
        ]
        found.append(Listing(f"Packages of Python {python.get('version')}", rows, path))
    environments = facts.get("conda", {})
    built = facts.get("built_conda")
    if built and built not in environments.values():
        environments = environments | {"environment.conda": built}
    for folder, packages in environments.items():
        found.append(Listing("Conda packages", [Row(*package) for package in packages.items()], folder))
    return [listing for listing in found if listing.rows]


def _files(hashes: Mapping[str, str | None]) -> list[Row]:
    return [Row(path, sha256=sha256) for path, sha256 in hashes.items()]
