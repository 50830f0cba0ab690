"""Makes one unit's calls, on the host. It is sent with them, and needs only the standard library.

The folder that holds it also holds plan.json, calls.zip and a copy of cloudpickle.
"""

from __future__ import annotations

import json
import math
import os
import pickle
import shutil
import sys
import traceback
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
# An array longer than this is a result to fetch, not one to compare.
LONGEST_SUMMARY = 100_000


def main() -> int:
    plan = json.loads((HERE / "plan.json").read_text())
    out = Path(os.environ["SIMWEB_OUT"])
    if "--chosen" not in sys.argv:
        switch_python(plan)
    version = ".".join(map(str, sys.version_info[:2]))
    if version != plan["version"]:
        message = (
            f"The function was pickled by Python {plan['version']}, but this host runs it with {version} "
            f"({sys.executable}). Install python{plan['version']} there, or give an environment that has it."
        )
        (out / "refusal.txt").write_text(message)
        print(message, file=sys.stderr)
        return 1
    import cloudpickle

    # This folder leaves the path, or this file would hide a module of the user's named `runner`.
    sys.path[:1] = [os.path.normpath(os.path.abspath(path)) for path in plan["paths"]]
    try:
        function, calls = unpack()
        if plan["keep_going"]:
            outcomes = [outcome_of(function, args, kwargs) for args, kwargs in calls]
            if any(traceback_text for _, traceback_text in outcomes):
                save_outcomes(outcomes, out / "outcomes.pickle")
                return 1
            results = [result for result, _ in outcomes]
        else:
            results = [function(*args, **kwargs) for args, kwargs in calls]
        (out / "results.pickle").write_bytes(cloudpickle.dumps(results))
    except BaseException as error:
        text = traceback.format_exc()
        print(text, file=sys.stderr, end="")
        (out / "traceback.txt").write_text(text, encoding="utf-8", errors="replace")
        (out / "error.pickle").write_bytes(cloudpickle.dumps(error))
        return 1
    summarise(results[0] if plan["single"] else {"calls": len(results)}, out / "summary.json")
    return 0


def switch_python(plan: dict[str, Any]) -> None:
    """Prefer the caller's own interpreter, which has the caller's packages, where the host has it too."""
    for candidate in plan["pythons"]:
        found = shutil.which(candidate)
        if found:
            os.execv(found, [found, __file__, "--chosen"])


def unpack() -> tuple[Any, list[Any]]:
    with zipfile.ZipFile(HERE / "calls.zip") as archive:
        function = pickle.loads(archive.read("function"))
        calls = pickle.loads(archive.read(os.environ["SIMWEB_INDEX"]))
    return function, calls


def outcome_of(function: Any, args: Any, kwargs: Any) -> tuple[Any, str]:
    """What it returned, with no traceback; or what it raised, with one."""
    try:
        return function(*args, **kwargs), ""
    except Exception as error:
        text = traceback.format_exc()
        print(text, file=sys.stderr, end="")
        return error, text


def save_outcomes(outcomes: list[tuple[Any, str]], file: Path) -> None:
    """Each is pickled alone, so that one which can't travel doesn't take the others with it."""
    import cloudpickle

    packed = []
    for value, text in outcomes:
        try:
            packed.append((cloudpickle.dumps(value), text))
        except Exception:
            packed.append((b"", text or traceback.format_exc()))
    file.write_bytes(pickle.dumps(packed))


def summarise(result: Any, file: Path) -> None:
    values = result if isinstance(result, Mapping) else {"result": result}
    summary = {}
    for name, value in values.items():
        try:
            if len(text := json.dumps(value, default=as_list)) <= LONGEST_SUMMARY:
                summary[str(name)] = json.loads(text)
        except (AttributeError, TypeError, ValueError):
            continue  # not plain data: it is in the pickle only
    if summary and result is not None:
        file.write_text(json.dumps(summary))


def as_list(array: Any) -> Any:
    """A large array is refused before it is copied, which could take many times its memory."""
    if math.prod(getattr(array, "shape", ())) > LONGEST_SUMMARY:
        raise ValueError
    return array.tolist()


if __name__ == "__main__":
    sys.exit(main())
