"""Numbers as C, Fortran and R write them. This needs only the standard library."""

import math
import re

_DIGITS = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
# Fortran marks a double's exponent with D, and drops the letter where the exponent has three digits.
_NO_LETTER = r"[0-9]*\.[0-9]+[-+][1-3][0-9][0-9](?![0-9.])"
_HEXADECIMAL = r"0[xX][0-9a-fA-F]+\.?[0-9a-fA-F]*[pP][-+]?[0-9]+"
_MICROSOFT = r"1\.\#(?:INF|IND|QNAN|SNAN)0*"
_WORDS = r"(?i:nan(?:\(\w*\))?|inf(?:inity)?)|NA"

# For use within other patterns: it has no groups.
PATTERN = rf"[-+−]?(?:{_HEXADECIMAL}|{_MICROSOFT}|{_NO_LETTER}|{_DIGITS}(?:[eEdDqQ][-+]?[0-9]+)?|{_WORDS})"
# It stands in a number's place, and begins as a comment does.
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)")
_NUMBER = re.compile(PATTERN)
_WHOLE = re.compile(r"[-+]?[0-9]{1,300}")
_MISSING_LETTER = re.compile(r"(?<=[0-9])(?=[-+])")
_FORTRAN_LETTERS = str.maketrans("dq", "ee")


def parse(text: str) -> int | float | None:
    """None unless the whole text is one number. R's `NA` is NaN, and a whole number keeps all its digits."""
    text = text.strip()
    if _WHOLE.fullmatch(text):
        return int(text)
    if not _NUMBER.fullmatch(text):
        return None
    try:
        return float(text)
    except ValueError:
        return _unusual(text.lower().replace("−", "-"))


def _unusual(text: str) -> float | None:
    if "na" in text or "ind" in text:
        return math.nan
    if "inf" in text:
        return -math.inf if text.startswith("-") else math.inf
    if "x" in text:
        try:
            return float.fromhex(text)
        except OverflowError:
            return None
    return float(_MISSING_LETTER.sub("e", text.translate(_FORTRAN_LETTERS)))
