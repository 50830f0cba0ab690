"""What a secret may be called, and what it may hold. No message here repeats a value.

A value is in no message of this package. A worker asks for those of a lease that it holds with
`POST host/leases/ID/secrets/`, which answers `{"secrets": {NAME: VALUE}}`.
"""

import re

LONGEST_NAME = 100
# A unit's variables have to fit in what the kernel allows a new process.
LARGEST_BYTES = 16 * 1024
MOST_FOR_A_TASK = 32
# Anything shorter would turn up by chance among a program's results, and masking it would change them.
SHORTEST = 6
SHORTEST_NUMBER = 16

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# simweb sets these itself, or records them with a unit's environment.
_RESERVED = re.compile(r"(SIMWEB_|LD_|PYTHON).*|PATH|HOME|PWD|TMPDIR|VIRTUAL_ENV|CUDA_VISIBLE_DEVICES")
_NUMBER = re.compile(r"[-+]?\d*\.?\d*([eE][-+]?\d+)?")


def name_problem(name: str) -> str:
    """What isn't a name may be a value that was typed in its place, so it is not quoted."""
    if not _NAME.fullmatch(name) or len(name) > LONGEST_NAME:
        return (
            f"a secret's name is a variable's: up to {LONGEST_NAME} letters, digits and _, "
            "with no digit first. Its value is given separately, to `simweb secret set NAME`"
        )
    if _RESERVED.fullmatch(name):
        return f"{name} can't be a secret, as simweb sets or records that variable; choose another name"
    return ""


def value_problem(value: str) -> str:
    if not value.strip():
        return "the secret's value is empty"
    if "\0" in value or value != value.encode(errors="replace").decode():
        return "a secret must be text, with no NUL character; encode a binary file with base64"
    if len(value.encode()) > LARGEST_BYTES:
        return f"a secret may have at most {LARGEST_BYTES:,} bytes"
    if not is_distinctive(value):
        return (
            f"a secret needs at least {SHORTEST} characters, or {SHORTEST_NUMBER} if it is a number, or "
            "masking it could change results that only look like it; add a prefix that your script takes off"
        )
    return ""


def is_distinctive(text: str) -> bool:
    text = text.strip()
    if len(text) >= SHORTEST_NUMBER:
        return True
    return len(text) >= SHORTEST and not _NUMBER.fullmatch(text)
