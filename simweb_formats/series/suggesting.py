"""From a number or a column that someone has pointed at, to rules of `results` that read it.

A rule is never trusted for giving an equal value, which another line may hold too. The number is altered
in a copy of the text, and the rule must then read exactly one value differently.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from simweb_formats import decoding, numbers, tables
from simweb_formats.errors import Unreadable, excerpt
from simweb_formats.series import cells, columns, lines, patterns, values
from simweb_formats.series.values import Bad, Series

Rule = dict[str, Any]  # with the keys that a workflow gives it

TAKES = ("last", "first", "min", "max", "mean", "sum", "count")
LONGEST_LINE = 2000
_LABEL_WORDS = 4
_LINES_TO_A_ROW = 4  # below a header, past a rule or a line of units
_NUMBER = re.compile(rf"(?<![\w.]){numbers.PATTERN}(?![0-9])(?:(?<![A-Za-z])|(?![A-Za-z]))")
_WORD = re.compile(r"[^\W\d]\w*")
_ANY_NUMBER = r"[-+]?[\d.]+(?:[eEdD][-+]?\d+)?"
_OVERWRITTEN = "that text was written over, as a progress bar's is, so no rule can be checked against it"


class Spot(NamedTuple):
    """A number in the text."""

    row: int
    start: int
    end: int


class Reading(NamedTuple):
    rule: Rule
    series: Series
    position: int | None  # of the number that was pointed at, if one was


def for_selection(
    path: str, is_log: bool, growing: bool, line: int, before: str, after: str
) -> dict[str, Any]:
    """The selection begins between `before` and `after`, which are that line as it was shown."""
    text, rows = _read(path, is_log, growing, line)
    shown = before + after
    found = list(_NUMBER.finditer(shown))
    for ordinal, number in enumerate(found):
        if number.start() <= len(before) < number.end():
            return _for_number(text, _locate(text, rows, ordinal, number[0]))
    return _for_heading(text, rows, shown, len(before))


def for_column(path: str, name: str, position: int) -> dict[str, Any]:
    """Of a file that is shown as a table. The rule must read the very values of that column."""
    text, _ = _read(path, is_log=False, growing=False, line=0)
    table = tables.Table(text, name)
    if position >= len(table.names):
        raise Unreadable(f"its table has no column {position + 1}")
    heading = table.names[position]
    shown = [numbers.parse(row[position]) if position < len(row) else None for row in table.rows]
    if table.has_units:
        del shown[0]
    problem = ""
    for column in (heading, position + 1):
        try:
            series = _series(text, {"column": column})
            values.take_from(series, "last")
        except Unreadable as error:
            problem = problem or str(error)
            continue
        read = [None if isinstance(value, Bad) else value for value in series.values]
        if repr(read) == repr(shown):
            return _offer(heading, Reading({"column": column}, series, None))
    raise Unreadable(problem or "no rule reads just the values of this column; select a number instead")


def _read(path: str, is_log: bool, growing: bool, line: int) -> tuple[list[str], list[int]]:
    """The lines as a rule sees them, and which of them make up that line as it is shown.

    To a rule a carriage return ends a line. A log's viewer counts only line feeds.
    """
    with open(path, "rb") as file:
        decoded = decoding.as_text(io.BufferedReader(file.raw))
        decoded.reconfigure(newline="")
        raw = list(decoded)
    rows = []
    number = 1
    for row, piece in enumerate(raw):
        if number == line:
            rows.append(row)
        if piece.endswith("\n") or not is_log:
            number += 1
    plain = (piece.rstrip("\r\n") + "\n" if piece.endswith(("\r", "\n")) else piece for piece in raw)
    text = list(lines.clean(plain, growing))
    return text, [row for row in rows if row < len(text)]


def _locate(text: list[str], rows: list[int], ordinal: int, written: str) -> Spot:
    for row in reversed(rows):
        found = list(_NUMBER.finditer(text[row]))
        if ordinal < len(found) and found[ordinal][0] == written:
            if len(text[row]) > LONGEST_LINE:
                raise Unreadable(f"its line has over {LONGEST_LINE:,} characters")
            return Spot(row, *found[ordinal].span())
    raise Unreadable(_OVERWRITTEN)


# Checking


def _series(text: list[str], rule: Rule) -> Series:
    if "pattern" in rule:
        return patterns.read(text, rule["pattern"])
    if isinstance(rule["column"], str) and re.fullmatch(r"-?[0-9]+", rule["column"]):
        raise Unreadable("a workflow would take this name for a column's number")
    return columns.read(text, rule["column"])


def _altered(line: str, spot: Spot) -> str:
    """With another number of the same shape, which differs too little to upset a rising column."""
    written = line[spot.start : spot.end]
    mantissa = re.split(r"[eEdDqQ]", written)[0]
    digits = [found.start() for found in re.finditer(r"[0-9]", mantissa)]
    other = "1"
    if digits:
        significant = [at for at in digits if mantissa[: at + 1].strip("+-−0.")] or digits
        at = significant[:12][-1]
        other = written[:at] + ("8" if written[at] == "9" else str(int(written[at]) + 1)) + written[at + 1 :]
    return line[: spot.start] + other + line[spot.end :]


def _reading(text: list[str], spot: Spot, rule: Rule) -> Reading | None:
    """None unless that number is one of the rule's values. Raises Unreadable if the rule reads nothing."""
    series = _series(text, rule)
    copy = [*text[: spot.row], _altered(text[spot.row], spot), *text[spot.row + 1 :]]
    others = _series(copy, rule).values
    if len(others) != len(series.values):
        return None
    moved = [at for at, value in enumerate(series.values) if repr(value) != repr(others[at])]
    if len(moved) != 1:
        return None
    value = series.values[moved[0]]
    if isinstance(value, Bad):
        raise Unreadable(value.problem)
    is_that_number = repr(value) == repr(numbers.parse(text[spot.row][spot.start : spot.end]))
    return Reading(rule, series, moved[0]) if is_that_number else None


# Columns


def _cell_of(line: str, spot: Spot, separator: str) -> int | None:
    """Its position, if the number is a whole cell."""
    row = cells.split(line, separator)
    other = cells.split(_altered(line, spot), separator)
    for position, (cell, altered) in enumerate(zip(row, other, strict=False)):
        if cell != altered:
            return position if cell == line[spot.start : spot.end] else None
    return None


def _column_of(text: list[str], spot: Spot) -> tuple[str, int] | None:
    """The name, which may be empty, and the position of its column, if its line looks like a row."""
    line = text[spot.row]
    for separator in cells.separators_of(line):
        row = cells.split(line, separator)
        position = _cell_of(line, spot, separator)
        if position is not None and 2 * sum(map(cells.is_value, row)) > len(row):
            return _heading_above(text, spot.row, separator, len(row), position), position
    return None


def _heading_above(text: list[str], row: int, separator: str, width: int, position: int) -> str:
    """The nearest line of as many words. Of two such in a row, the lower is a line of units."""
    name = ""
    for line in reversed(text[:row]):
        if (legend := cells.xvg_name(line)) and legend[0] == position:
            return legend[1]
        if line.startswith("@") or cells.is_rule(line) or cells.is_warning(line):
            continue
        fitting = [
            header.names
            for header in cells.headers(line)
            if header.separator == separator
            and len(header.names) == width
            and not any(map(cells.is_value, header.names))
        ]
        if name and not (fitting and name.startswith(("(", "["))):
            break
        if fitting:
            name = fitting[0][position]
    return name


def _by_column(text: list[str], spot: Spot, name: str, position: int) -> Reading:
    """Raises Unreadable."""
    problem = ""
    for column in filter(None, (name, position + 1)):
        try:
            if reading := _reading(text, spot, {"column": column}):
                return reading
            problem = problem or "a rule reads only the last table that has a column, so select in that one"
        except Unreadable as error:
            problem = problem or str(error)
    raise Unreadable(problem)


def _for_heading(text: list[str], rows: list[int], shown: str, at: int) -> dict[str, Any]:
    for row in reversed(rows):
        for header in cells.headers(text[row]):
            position = _heading_at(shown, at, header.names)
            if position is not None and (spot := _first_below(text, row, header, position)):
                name = header.names[position]
                reading = _by_column(text, spot, name, position)
                return _offer(name, reading._replace(position=None))
    raise Unreadable(f"{excerpt(shown[at:].split(' ')[0])} is neither a number nor the name of a column")


def _heading_at(shown: str, at: int, names: list[str]) -> int | None:
    end = 0
    for position, name in enumerate(names):
        start = shown.find(name, end)
        end = start + len(name)
        if 0 <= start <= at < end:
            return position
    return None


def _first_below(text: list[str], row: int, header: cells.Header, position: int) -> Spot | None:
    for below in range(row + 1, min(row + 1 + _LINES_TO_A_ROW, len(text))):
        line = text[below][:LONGEST_LINE]
        if len(cells.split(line, header.separator)) != len(header.names):
            continue
        for number in _NUMBER.finditer(line):
            spot = Spot(below, *number.span())
            if _cell_of(line, spot, header.separator) == position:
                return spot
    return None


# Patterns


def _literal(text: str) -> str:
    """As `re.escape`, but for a person to read, and with any stretch of spaces standing for another."""
    return re.sub(r"\s+", r"\\s+", re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text))


def _general(text: str) -> str:
    """With any value in the place of each number."""
    return r"\S+".join(map(_literal, _NUMBER.split(text)))


def _with_group(lead: str, after: str) -> str:
    """A number may grow into the spaces before it, as far as a sign such as = or :."""
    lead = re.sub(r"(?<=[=:])(?:\\s\+)?\Z", r"\\s*", lead)
    if re.match(r"[,;]?(?:\s|\Z)", after):
        return rf"{lead}(\S+)"
    return f"{lead}({_ANY_NUMBER})"


def _patterns(text: list[str], spot: Spot) -> Iterator[str]:
    """From the plainest to the one that takes only lines like this one."""
    line = text[spot.row].rstrip()
    before = line[: spot.start].lstrip()
    after = line[spot.end :]
    start = r"^\s*" + _general(before)
    label = _NUMBER.split(before)[-1].lstrip(" \t,;|)]")
    words = list(_WORD.finditer(label))
    if len(words) > 1 or (words and (label == before or label.rstrip().endswith(("=", ":")))):
        yield _with_group(_literal(label[words[-_LABEL_WORDS:][0].start() :]), after)
    if _WORD.search(_NUMBER.sub("", before)):
        yield _with_group(start, after)
    elif unit := _WORD.search(_NUMBER.split(after)[0]):
        yield _with_group(start, after) + _literal(after[: unit.end()].lstrip(",;"))
    elif spot.row and _WORD.search(_NUMBER.sub("", above := text[spot.row - 1].strip()[:200])):
        yield _with_group(rf"^\s*{_general(above)}\s*\n\s*{_general(before)}", after)


def _by_pattern(text: list[str], spot: Spot) -> Reading | None:
    """The plainest will do only if it takes nothing that the strictest doesn't."""
    readings = [_reading(text, spot, {"pattern": pattern}) for pattern in _patterns(text, spot)]
    found = [reading for reading in readings if reading]
    return min(found, key=lambda reading: len(reading.series.values), default=None)


def _by_its_own_line(text: list[str], spot: Spot) -> Reading | None:
    """Such as "probe 2: 0.5", where a whole number before the value tells its line from the others."""
    line = text[spot.row].rstrip()
    before = line[: spot.start].lstrip()
    first = _NUMBER.search(before)
    if not (first and first[0].isdecimal() and _WORD.search(before)):
        return None
    lead = r"^\s*" + _literal(before[: first.end()]) + _general(before[first.end() :])
    reading = _reading(text, spot, {"pattern": _with_group(lead, line[spot.end :])})
    return reading if reading and len(reading.series.values) == 1 else None


def _for_number(text: list[str], spot: Spot) -> dict[str, Any]:
    line = text[spot.row]
    words = _WORD.findall(_NUMBER.sub(" ", line[: spot.start]))
    label = _WORD.findall(_NUMBER.split(line[: spot.start])[-1])[-_LABEL_WORDS:] or words[-1:]
    column = _column_of(text, spot)
    problem = "nothing on its line, or on the one above, tells this number from others"
    # A label on the line itself, or alone above a lone number, says more than a column would.
    is_alone = line.strip() == line[spot.start : spot.end]
    is_labelled = is_alone and spot.row > 0 and text[spot.row - 1].rstrip().endswith((":", "="))
    if column and not is_labelled and (column[0] or not words):
        try:
            return _offer(column[0] or f"column {column[1] + 1}", _by_column(text, spot, *column))
        except Unreadable as error:
            if not (words or is_alone):
                raise
            problem = str(error)
    if re.search(r"[0-9],\Z", line[: spot.start]):
        raise Unreadable("it follows a digit and a comma, so it may be only part of a number")
    reading = _by_pattern(text, spot)
    if not reading:
        raise Unreadable(problem)
    if is_alone:
        label = _WORD.findall(text[spot.row - 1])[-_LABEL_WORDS:]
    own = _by_its_own_line(text, spot) if len(reading.series.values) > 1 else None
    return _offer(" ".join(label), reading, own)


# The answer


def _offer(label: str, reading: Reading, own: Reading | None = None) -> dict[str, Any]:
    """The choices, each with the value that it gives now. The first reads the number that was selected."""
    count = len(reading.series.values)
    takes = list(TAKES) if count > 1 else ["last"]
    choices = [_choice(take, reading.series, reading.rule | {"take": take}) for take in takes]
    if count > 1:
        choices.append(_choice("later mean", reading.series, reading.rule | {"take": "mean", "skip": "50%"}))
    if reading.position == 0:
        choices.sort(key=lambda choice: choice["kind"] != "first")
    elif reading.position is not None and reading.position < count - 1:
        if own:
            choices.insert(0, _choice("selected", own.series, own.rule))
        else:
            rule = reading.rule | {"take": "first", "skip": reading.position}
            choices.insert(0, _choice("selected", reading.series, rule))
    if "problem" in choices[0]:
        raise Unreadable(choices[0]["problem"])
    return {"label": label, "count": count, "choices": [choice for choice in choices if "value" in choice]}


def _choice(kind: str, series: Series, rule: Rule) -> dict[str, Any]:
    take = rule.get("take", "last")
    skip = rule.get("skip", 0)
    if take == "last":
        rule = {key: value for key, value in rule.items() if key != "take"}
    try:
        if skip == "50%":
            value = values.take_from(series, take, percent=50)
        else:
            value = values.take_from(series, take, skip)
    except Unreadable as error:
        return {"kind": kind, "problem": str(error)}
    return {"kind": kind, "rule": rule, "value": str(value)}
