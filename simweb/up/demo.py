"""`simweb up --demo`: the oscillator study twice, with edits between, and the search for the guilty one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from simweb.client.api import Client
from simweb.client.errors import NotFound, SimwebError
from simweb.up.folder import DataFolder, read_document, write_private

_PACKAGE = Path(__file__).parent.parent
_EXAMPLE = "examples/oscillator"
# A result of the sweep, so that each trial needs only one of its points.
_FOLLOWED = "simulate.period"


class Edit(NamedTuple):
    file: str
    old: str
    new: str


# An afternoon's uncommitted work. Only the last edit moves a result.
EDITS = [
    Edit("plot.py", 'stroke="#1f6feb"', 'stroke="#d9480f"'),
    Edit(
        "simulate.py",
        "return [y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]]",
        "x, v = y\n        return [v, mu * (1 - x * x) * v - x]",
    ),
    Edit("simulate.py", "steps // 10,", "steps // 20,"),
    Edit("simulate.py", "round(t, 9)", "round(t, 6)"),
    Edit("solver.py", "dt * change for value, change in", "dt * rate for value, rate in"),
    Edit("solver.py", "step = euler", "step = rk4"),
]


def main() -> int:
    client = Client(progress=False)
    record = DataFolder().demo_file
    try:
        if not _still_there(client, read_document(record).get("runs", [])):
            runs = _run_twice(client)
            write_private(record, json.dumps({"runs": runs}))
            _find_cause(client, *runs)
    except SimwebError as error:
        print(f"The demo did not finish: {error}", file=sys.stderr)
        return 1
    return 0


def _still_there(client: Client, runs: list[int]) -> bool:
    try:
        return bool(runs) and all(client.status(run)["group"] == "demo" for run in runs)
    except NotFound:
        return False


def _run_twice(client: Client) -> list[int]:
    bundled = _PACKAGE / "bundled" / _EXAMPLE
    with tempfile.TemporaryDirectory(prefix="simweb-demo-") as scratch:
        study = Path(scratch, "oscillator")
        source = bundled if bundled.is_dir() else _PACKAGE.parent / _EXAMPLE
        shutil.copytree(
            source, study, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile
        )
        study.chmod(0o700)
        _commit(study)
        print(f"Demo: simulating an oscillator, before and after {len(EDITS)} edits to its code.", flush=True)
        first = client.submit(study / "workflow.yaml", sources=study, group="demo")
        for edit in EDITS:
            file = study / edit.file
            file.write_text(file.read_text().replace(edit.old, edit.new))
        second = client.submit(study / "workflow.yaml", sources=study, group="demo")
    for run in (first, second):
        error = (client.wait(run, check=True)["tasks"][-1]["summary"] or {})["worst_period_error"]
        print(f"Demo: run {run['id']} succeeded; its periods are off by up to {error:.4%}.", flush=True)
    return [first["id"], second["id"]]


def _find_cause(client: Client, first: int, second: int) -> None:
    print("Demo: finding which of the edits did that.", flush=True)
    found = client.wait_for_bisection(client.bisect(first, second, _FOLLOWED))
    print(f"Demo: {found['message']}", flush=True)


def _commit(study: Path) -> None:
    if not shutil.which("git"):
        return
    # The user's own settings could ask for a signature, or run hooks.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=simweb", "-c", "user.email=demo@localhost"]
    steps = [["init", "-q"], ["symbolic-ref", "HEAD", "refs/heads/main"], ["add", "."]]
    for step in [*steps, [*author, "commit", "-qm", "Simulate the Van der Pol oscillator"]]:
        subprocess.run(["git", *step], cwd=study, env=env, check=True, capture_output=True)


if __name__ == "__main__":
    sys.exit(main())
