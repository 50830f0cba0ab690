"""Text from bytes, however an editor or a spreadsheet saved it."""

import json
import re
from typing import NamedTuple

from runs.core.wording import quoted

_ASSUMED = "windows-1252"
_AROUND_FIRST_GUESS = re.compile(r"[^\r\n]{0,20}[^\0-\x7f][^\r\n]{0,20}")


class Decoded(NamedTuple):
    text: str
    assumed: str = ""  # the encoding, if nothing in the bytes proves it

    @property
    def assumption(self) -> str:
        """For a note, which goes on to say what to do."""
        sample = _AROUND_FIRST_GUESS.search(self.text)
        shown = quoted(sample[0] if sample else "")
        return f"is not Unicode, so it was read as {self.assumed}, which gives {shown}"


def decode_text(data: bytes) -> Decoded:
    """Unicode, or else Windows-1252. Raises UnicodeError.

    No encoding is guessed from letter frequencies, which misread short files, even those in UTF-8.
    """
    if data.isascii() and b"\0" not in data:  # spares the command line a slow import
        return Decoded(data.decode())
    from bs4.dammit import UnicodeDammit

    unicode = json.detect_encoding(data)
    found = UnicodeDammit(data, user_encodings=[unicode, _ASSUMED])
    is_guess = not str(found.original_encoding).startswith(("utf-", _ASSUMED))
    if found.unicode_markup is None or found.contains_replacement_characters or is_guess:
        raise UnicodeError("it is not text in UTF-8 or another usual encoding")
    return Decoded(found.unicode_markup, _ASSUMED if found.original_encoding == _ASSUMED else "")
