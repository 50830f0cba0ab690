"""`simweb up --demo`: the oscillator study twice, with an uncommitted change of solver between."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from simweb.client.api import Client
from simweb.client.errors import NotFound, SimwebError
from simweb.up.folder import DataFolder, read_document, write_private

_PACKAGE = Path(__file__).parent.parent
_EXAMPLE = "examples/oscillator"


def main() -> int:
    client = Client(progress=False)
    record = DataFolder().demo_file
    try:
        if not _still_there(client, read_document(record).get("runs", [])):
            write_private(record, json.dumps({"runs": _run_twice(client)}))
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
        print("Demo: simulating an oscillator with Euler's method, then with Runge-Kutta.", flush=True)
        first = client.submit(study / "workflow.yaml", sources=study, group="demo")
        solver = study / "solver.py"
        solver.write_text(solver.read_text().replace("step = euler", "step = rk4"))
        second = client.submit(study / "workflow.yaml", sources=study, group="demo")
    for run in (first, second):
        error = (client.wait(run, check=True)["tasks"][-1]["summary"] or {})["worst_period_error"]
        print(f"Demo: run {run['id']} succeeded; its periods are off by up to {error:.4%}.", flush=True)
    return [first["id"], second["id"]]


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
