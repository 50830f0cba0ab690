"""What a run may be named. Wherever a run's number stands, @NAME may."""

import re

from runs.core.wording import quoted

LONGEST = 100
NAME = rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{LONGEST - 1}}}"
REFERENCE = rf"@{NAME}"


def is_reference(text: str) -> bool:
    return bool(re.fullmatch(REFERENCE, text))


def checked(name: str) -> str:
    """The name, which may come with its @. An empty one takes a run's name away. Raises ValueError."""
    bare = name.removeprefix("@")
    if name and not re.fullmatch(NAME, bare):
        rule = f"up to {LONGEST} letters, digits, dots, dashes and underscores, with a letter or digit first"
        raise ValueError(f"{quoted(name)} can't name a run; a name has {rule}")
    return bare
