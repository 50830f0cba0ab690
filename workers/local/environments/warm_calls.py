"""Which calls of `map` and `executor` may be forks of one process."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workers.local.workspace.layout import Workspace
from workers.protocol import pickled_calls
from workers.protocol.orders import Lease, Work
from workers.units.variables import UnitView


class Sharing(NamedTuple):
    key: str  # equal for the units that may share
    spans_runs: bool


def can_be_warm(work: Work) -> bool:
    """Setup lines and templates are each call's own, and what they make would be gone after the first."""
    if work.environment.has_image or work.environment.setup or work.templates:
        return False
    scopes = (pickled_calls.WITHIN_RUN, pickled_calls.WITHIN_GROUP)
    return any(work.run == [*pickled_calls.COMMAND, scope] for scope in scopes)


def python_for(view: UnitView, search_path: str | None) -> str:
    """The one that the runner would switch to. Started at once, it is the only Python to be recorded."""
    named = pickled_calls.COMMAND[0]
    folder = view.layout.sources.get(pickled_calls.SOURCE)
    # The runner may be of any release, and it has the last word.
    with suppress(OSError, ValueError, KeyError, TypeError):
        for candidate in json.loads(Path(f"{folder}/plan.json").read_bytes())["pythons"]:
            if found := shutil.which(candidate, path=search_path):
                return found if _can_replace(shutil.which(named, path=search_path), found) else named
    return named


def _can_replace(named: str | None, found: str) -> bool:
    """Not if it is the same, or is a script, such as pyenv's, whose choice of Python can't be remembered."""
    if not os.path.isabs(found):
        return False
    # The folder counts, as the Pythons of all virtual environments are links to one file.
    if named and os.path.dirname(found) == os.path.dirname(named) and os.path.samefile(found, named):
        return False
    with open(found, "rb") as file:
        return file.read(2) != b"#!"


def sharing(view: UnitView, workspace: Workspace) -> Sharing:
    lease = view.lease
    chosen = view.env()
    chosen.pop(pickled_calls.ARGUMENTS, None)
    variables = f"{chosen} {hash(tuple(view.secrets.items()))}"
    # A result that others may reuse is checked against a survey of its own run.
    if pickled_calls.WITHIN_GROUP not in (lease.work.run or ()) or lease.cached or lease.inputs:
        return Sharing(f"{lease.run} {lease.task} {variables}", spans_runs=False)
    submitter = [lease.provenance.get(key) for key in ("owner", "agent", "group")]
    task = [lease.task, lease.work.data, lease.work.environment]
    return Sharing(f"{submitter} {task} {_code(lease, workspace)} {variables}", spans_runs=True)


def _code(lease: Lease, workspace: Workspace) -> str:
    """All that an import can find in the unit's folder. The pickles are opened only by a fork."""
    sources: dict[str, object] = dict(lease.sources)
    entries = workspace.entries_of_source(lease, pickled_calls.SOURCE)
    sources[pickled_calls.SOURCE] = [
        entry for path, entry in entries.items() if path != pickled_calls.PICKLES
    ]
    return f"{sources} {lease.directory}"
