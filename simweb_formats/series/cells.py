"""What one line of a log is: a table's header, a row, or a remark in between."""

import csv
import re
from typing import NamedTuple

from simweb_formats import numbers
from simweb_formats.marks import is_marked_number

SPACES = " "
SEPARATORS = (SPACES, "\t", ",", ";", "|")
_COMMENT_MARK = re.compile(r"\s*(?:#! FIELDS|[#%!]+|//)")
_RULE = re.compile(r"[\s\-=+|_:&]*")
_WARNING = re.compile(r"(?i)\W*(?:\w+\W+){0,2}?warning\b|\W*(?:note|info|error)\s*:")
_NO_VALUE = re.compile(rf"\*+|N/A|{numbers.SPREADSHEET_ERROR.pattern}")
_BRACKETS = str.maketrans("()", "  ")
_XVG_NAME = re.compile(r'@\s*(?:s(?P<set>\d+)\s+legend|(?P<axis>[xy])axis\s+label)\s+"(?P<name>.*)"')


class Header(NamedTuple):
    names: list[str]
    separator: str  # of its rows


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        if "(" in line:  # OpenFOAM's vectors
            line = line.translate(_BRACKETS)
        return line.split()
    line = line.strip(" \r\n\f")
    if separator == "|":
        line = line.strip("|")
    cells = line.split(separator)
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def separators_of(row: str) -> tuple[str, ...]:
    """Those to try on a row with no header. Beside another separator, a comma is part of a number."""
    if ";" in row:
        return (SPACES, "\t", ";", "|")
    if "," in row and len(row.split()) == 1:
        return (",", "|")
    return SEPARATORS


def is_value(cell: str) -> bool:
    """A number, or what a program prints for want of one."""
    return numbers.parse(cell) is not None or bool(_NO_VALUE.fullmatch(cell)) or is_marked_number(cell)


def is_comment(line: str) -> bool:
    if numbers.SPREADSHEET_ERROR.match(line):
        return False
    return bool(_COMMENT_MARK.match(line)) or line.startswith("@")


def is_rule(line: str) -> bool:
    """Or a blank line."""
    return bool(_RULE.fullmatch(line))


def is_warning(line: str) -> bool:
    return bool(_WARNING.match(line))


def headers(line: str) -> list[Header]:
    """Each way in which the line might name columns. The first row decides among them."""
    if mark := _COMMENT_MARK.match(line):
        line = line[mark.end() :]
    found = []
    for separator in SEPARATORS[1:]:
        if separator in line.strip():
            found.append(Header(split(line, separator), separator))
    words = [word.strip('"') for word in line.split()]
    if not any(map(is_value, words)):
        found.append(Header(words, SPACES))
    phrases = re.split(r"\s{2,}|\s*\t\s*", line.strip())  # names with spaces in them
    if phrases != words and not any(map(is_value, phrases)):
        found.append(Header(phrases, SPACES))
    return found


def xvg_name(line: str) -> tuple[int, str] | None:
    """The position and name of a column, from a line of a GROMACS file's preamble."""
    match = _XVG_NAME.match(line)
    if not match:
        return None
    if match["set"]:
        return int(match["set"]) + 1, match["name"]
    return "xy".index(match["axis"]), match["name"]
