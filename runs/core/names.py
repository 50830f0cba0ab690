"""What parameters, inputs and data may be called."""

import re

from runs.core.wording import quoted

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\Z")
UNIT_PLACEHOLDERS = ("index", "replicate", "out", "unit_seed")
# These two are names only in a workflow with `repeat`.
ROUND = "round"
PREVIOUS = "previous"
BUILT_IN = (*UNIT_PLACEHOLDERS, "inputs", "data", "sources")


def name_problem(name: str) -> str | None:
    if name in BUILT_IN:
        return f'"{name}" is a built-in name'
    if not NAME.match(name):
        return f"{quoted(name)} is not a name (letters, digits and _, with no digit first)"
    return None
