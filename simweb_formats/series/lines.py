"""A log's lines, without its colours, and with a mark where its middle was left out."""

import re
from collections.abc import Iterable, Iterator

GAP = "\0gap\n"
_GAP_NOTICE = re.compile(r"\[simweb: [\d,]+ bytes of the log were left out")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def clean(lines: Iterable[str], growing: bool = False) -> Iterator[str]:
    """Of a file that is still `growing`, the last line counts only once it is whole."""
    held = ""
    follows_gap = False
    for line in lines:
        if line.startswith("[simweb: ") and _GAP_NOTICE.match(line):
            # The lines on both sides of a gap are torn. Blank ones keep the others' numbers right.
            yield "\n"
            held = GAP
            follows_gap = True
            continue
        if held:
            yield held
        held = line
        if follows_gap:
            held = "\n"
            follows_gap = False
        elif "\x1b" in line:
            held = _COLOUR.sub("", line)
    if held and (held.endswith("\n") or not growing):
        yield held
