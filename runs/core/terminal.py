"""A log's lines as a terminal shows them: without colours, and with overwritten text gone."""

import re

# None of these takes in a line's end, so lines can be counted with or without them.
_ESCAPE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]"
ESCAPES = re.compile(_ESCAPE)
_CONTROLS = re.compile(rf"({_ESCAPE}|[\x00-\x08\x0b-\x1f\x7f])")


def shown(line: str) -> str:
    text = ""
    column = 0
    for position, part in enumerate(_CONTROLS.split(line)):
        if position % 2 == 0:
            if column == len(text):
                text += part
            elif part:
                text = text[:column].ljust(column) + part + text[column + len(part) :]
            column += len(part)
        elif part in ("\r", "\x1b[G", "\x1b[1G"):
            column = 0
        elif part == "\b":
            column = max(0, column - 1)
        elif part in ("\x1b[K", "\x1b[0K"):
            text = text[:column]
        elif part == "\x1b[2K":
            text = ""
    return text
