"""The values that a regular expression's one group captures."""

import re
from collections.abc import Iterable

from simweb_formats import numbers
from simweb_formats.errors import excerpt
from simweb_formats.series.lines import GAP
from simweb_formats.series.values import Bad, Series, Value

_NUMBER_GOES_ON = re.compile(r"[0-9]|\.[0-9]|[eEdD][-+]?[0-9]")
# Such as 1,234.5 and 0,5 after their first digits, or Fortran's 1.0-120. A pattern may itself part them.
_MAY_GO_ON = re.compile(r"[-+]?[0-9]+,[0-9]|[-+]?[0-9]*\.[0-9]+[-+][1-3][0-9][0-9](?![0-9.])")
_NUMBER_BEGAN = re.compile(r"(?:[0-9]|(?<![A-Za-z_.])\.|(?<![\w-])[-−]|[0-9][eEdD][-+]?)\Z")
_NO_DIGITS = re.compile(r"(?i)[-+]?\b(?:nan|inf|infinity)\b|\*{3,}")
# One of these fits nearly any pattern that spells out a number.
_STAND_INS = ("1.0", "1", "1.0e+00", "1.0E+00", "1.0e-01", "1.0E-01", "1.0D+00", "-1.0")


def read(lines: Iterable[str], pattern: str) -> Series:
    """A pattern is tried on each line, unless it names a line's end. Then it sees the whole text."""
    compiled = re.compile(pattern, re.MULTILINE)
    if "\n" in pattern or r"\n" in pattern:
        lines = _stretches(lines)
    series = Series()
    for text in lines:
        if text == GAP:
            series.gap_at = len(series.values)
            continue
        found = {}
        if compiled.search(text):
            found = {
                match.start(1): _value(match) for match in compiled.finditer(text) if match[1] is not None
            }
        if _may_lack_digits(text):
            found = _passed_over(compiled, text) | found
        if found:
            series.values += [found[start] for start in sorted(found)]
    return series


def _stretches(lines: Iterable[str]) -> list[str]:
    before, gap, after = "".join(lines).partition(GAP)
    return [before, gap, after]


def _value(match: re.Match[str]) -> Value:
    text = match[1].strip()
    number = numbers.parse(text.rstrip(",;"))
    if number is None:
        if text.strip("*"):
            return text
        return Bad(f"{excerpt(match[0])} has no number in the value's place")
    start = match.start(1)
    goes_on = (
        text[-1] not in ",;"
        and match[1] == match[1].rstrip()
        and _NUMBER_GOES_ON.match(match.string, match.end(1))
    )
    began = match[1][0] not in " \t+-" and _NUMBER_BEGAN.search(match.string, max(start - 3, 0), start)
    longer = _MAY_GO_ON.match(match.string, start)
    may_go_on = longer and match.end() == match.end(1) < longer.end() and text[-1] != ","
    if goes_on or may_go_on or began:
        around = excerpt(match.string[max(start - 12, 0) : match.end(1) + 12])
        return Bad(
            rf"the pattern captures only {excerpt(text)} of the number in {around}; (\S+) takes it whole"
        )
    return number


def _may_lack_digits(text: str) -> bool:
    lower = text.lower()
    return "nan" in lower or "inf" in lower or "***" in text


def _passed_over(compiled: re.Pattern[str], text: str) -> dict[int, Value]:
    """A group such as `([0-9.]+)` can't match `nan`, so the last good value would pass for the last one."""
    found: dict[int, Value] = {}
    for word in _NO_DIGITS.finditer(text):
        before = text[max(word.start() - 1000, 0) : word.start()]
        after = text[word.end() : word.end() + 1000]
        for stand_in in _STAND_INS:
            spans = [match.span(1) for match in compiled.finditer(before + stand_in + after)]
            if (len(before), len(before) + len(stand_in)) in spans:
                number = numbers.parse(word[0])
                if number is None:
                    found[word.start()] = Bad(
                        f"{excerpt(before[-30:] + word[0])} has no number in the value's place"
                    )
                else:
                    found[word.start()] = number
                break
    return found
