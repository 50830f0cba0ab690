"""A task's `cache`."""

import posixpath
import re
from typing import Any

from runs.core.derivation import Derivation
from runs.core.reuse.parameters import arguments, command_text
from runs.core.wording import quoted, suggestion
from runs.core.workflow import files, schema
from runs.core.workflow.reader import Reader, truth
from runs.core.workflow.scope import Scope
from runs.core.yaml_tree import Node
from workers.protocol.orders import Work


def read_cache(scope: Scope, node: Node | None, work: Work, derivation: Derivation | None) -> dict[str, Any]:
    """The fields of `TaskSpec` that it sets. Call it last, when the scope has seen all the task's text."""
    reader = scope.reader
    if node is None or not isinstance(node.value, dict):
        return {"cache": reader.value(node, "cache", truth, False), "derivation": derivation}
    keys = reader.keys(node, "cache", schema.CACHE)
    found: dict[str, Any] = {"cache": True, "derivation": derivation}
    if "files" in keys:
        found["cache_files"] = reader.texts(keys["files"], "files")
    if "params" in keys:
        counting = _listed(scope, keys["params"]) | _named(scope, work, node.line)
        found["cache_params"] = [name for name in reader.params if name in counting]
        if derivation:
            given = [name for name in derivation.formulas if name in counting]
            found["derivation"] = derivation.model_copy(update={"given": given})
    return found


def _listed(scope: Scope, node: Node) -> set[str]:
    reader = scope.reader
    names = reader.texts(node, "cache.params")
    for name in names:
        if name not in reader.params and name not in scope.swept.names and name not in reader.formulas:
            hint = suggestion(name, reader.params)
            reader.refuse(node.line, f"cache.params: the workflow has no parameter {quoted(name)}{hint}")
    return set(names)


def _named(scope: Scope, work: Work, line: int) -> set[str]:
    named = scope.used | set(re.findall(r"SIMWEB_PARAM_(\w+)", command_text(work)))
    if work.call:
        # Left without its parameter, an argument would silently take the function's own default.
        named |= arguments(work.call, _module(scope.reader, work.call, line)) or set()
    return named


def _module(reader: Reader, call: str, line: int) -> list[str]:
    """The text of each file that the call may mean."""
    module = call.rpartition(":")[0]
    if module.endswith(".py"):
        paths = [files.from_root(reader.context, module)]
    else:
        stem = posixpath.join("/", *module.split("."))
        ends = (f"{stem}.py", f"{stem}/__init__.py")
        paths = [path for path in reader.context.files or () if f"/{path}".endswith(ends)]
    stored = [path for path in paths if path in (reader.context.files or ())]
    return [(files.content(reader, path, line) or b"").decode("latin-1") for path in stored]
