"""Makes one unit's calls, on the host. It is sent with them, and needs only the standard library.

The folder that holds it also holds plan.json, calls.pickles and a copy of cloudpickle.
"""

from __future__ import annotations

import binascii
import importlib.util
import json
import math
import os
import pickle
import shutil
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PICKLES = str(HERE / "calls.pickles")
OFFSET_BYTES = 8
# An array longer than this is a result to fetch, not one to compare.
LONGEST_SUMMARY = 100_000


def main() -> int:
    plan = json.loads((HERE / "plan.json").read_text())
    if "--chosen" not in sys.argv:
        switch_python(plan)
    version = ".".join(map(str, sys.version_info[:2]))
    if version != plan["version"]:
        message = (
            f"The function was pickled by Python {plan['version']}, but this host runs it with {version} "
            f"({sys.executable}). Install python{plan['version']} there, or give an environment that has it."
        )
        Path(os.environ["SIMWEB_OUT"], "refusal.txt").write_text(message)
        print(message, file=sys.stderr)
        return 1
    importlib.import_module("cloudpickle")
    server = load_server()
    del sys.argv[1:]

    # This folder leaves the path, or this file would hide a module of the user's named `runner`.
    sys.path[:1] = [os.path.normpath(os.path.abspath(path)) for path in plan["paths"]]
    if server:
        server.serve(lambda: import_all(plan["modules"]), lambda: make_calls(plan))
    return make_calls(plan)


def load_server() -> Any:
    """A host that keeps processes warm names its `workers/units/call_server.py`."""
    if "--serve" not in sys.argv:
        return None
    path = sys.argv[sys.argv.index("--serve") + 1]
    spec: Any = importlib.util.spec_from_file_location("simweb_call_server", path)
    server = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(server)
    return server


def import_all(modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)


def make_calls(plan: dict[str, Any]) -> int:
    import cloudpickle

    out = os.environ["SIMWEB_OUT"]
    try:
        function, calls = unpack()
        if plan["keep_going"]:
            outcomes = [outcome_of(function, args, kwargs) for args, kwargs in calls]
            if any(traceback_text for _, traceback_text in outcomes):
                save_outcomes(outcomes, f"{out}/outcomes.pickle")
                return 1
            results = [result for result, _ in outcomes]
        else:
            results = [function(*args, **kwargs) for args, kwargs in calls]
        write(f"{out}/results.pickle", cloudpickle.dumps(results))
    except BaseException as error:
        text = traceback.format_exc()
        print(text, file=sys.stderr, end="")
        write(f"{out}/traceback.txt", text.encode(errors="replace"))
        write(f"{out}/error.pickle", cloudpickle.dumps(error))
        return 1
    summarise(results[0] if plan["single"] else {"calls": len(results)}, f"{out}/summary.json")
    return 0


def switch_python(plan: dict[str, Any]) -> None:
    """Prefer the caller's own interpreter, which has the caller's packages, where the host has it too."""
    for candidate in plan["pythons"]:
        found = shutil.which(candidate)
        if not found:
            continue
        # The folder counts, as the Pythons of all virtual environments are links to one file.
        is_beside = os.path.dirname(found) == os.path.dirname(sys.executable)
        if is_beside and os.path.samefile(found, sys.executable):
            return
        os.execv(found, [found, __file__, *sys.argv[1:], "--chosen"])


def unpack() -> tuple[Any, list[Any]]:
    arguments = os.environ.pop("PICKLED_ARGUMENTS", "")
    function = pickle.loads(read_pickle(0))
    if arguments:
        return function, pickle.loads(binascii.a2b_base64(arguments))
    return function, pickle.loads(read_pickle(1 + int(os.environ["SIMWEB_INDEX"])))


def read_pickle(number: int) -> bytes:
    """The file starts with each one's offset and then its own size, so a unit reads only what it needs."""
    with open(PICKLES, "rb") as file:
        file.seek(number * OFFSET_BYTES)
        start = int.from_bytes(file.read(OFFSET_BYTES), "big")
        end = int.from_bytes(file.read(OFFSET_BYTES), "big")
        file.seek(start)
        return file.read(end - start)


def write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def outcome_of(function: Any, args: Any, kwargs: Any) -> tuple[Any, str]:
    """What it returned, with no traceback; or what it raised, with one."""
    try:
        return function(*args, **kwargs), ""
    except Exception as error:
        text = traceback.format_exc()
        print(text, file=sys.stderr, end="")
        return error, text


def save_outcomes(outcomes: list[tuple[Any, str]], file: str) -> None:
    """Each is pickled alone, so that one which can't travel doesn't take the others with it."""
    import cloudpickle

    packed = []
    for value, text in outcomes:
        try:
            packed.append((cloudpickle.dumps(value), text))
        except Exception:
            packed.append((b"", text or traceback.format_exc()))
    write(file, pickle.dumps(packed))


def summarise(result: Any, file: str) -> None:
    values = result if isinstance(result, Mapping) else {"result": result}
    summary = {}
    for name, value in values.items():
        try:
            if len(text := json.dumps(value, default=as_list)) <= LONGEST_SUMMARY:
                summary[str(name)] = json.loads(text)
        except (AttributeError, TypeError, ValueError):
            continue  # not plain data: it is in the pickle only
    if summary and result is not None:
        write(file, json.dumps(summary).encode())


def as_list(array: Any) -> Any:
    """A large array is refused before it is copied, which could take many times its memory."""
    if math.prod(getattr(array, "shape", ())) > LONGEST_SUMMARY:
        raise ValueError
    return array.tolist()


if __name__ == "__main__":
    sys.exit(main())
