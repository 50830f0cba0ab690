import csv
import io

import pytest

from runs.core import csv_writer

FORMULAS = ["=1+1", " @x", "-2+3", "+a", "\tx", "\r=1", "-1e9999"]
PLAIN = ["a\rb", 'a,"b"\n', "-1e-3", "+.5", "-Infinity", "é", ""]


def read_back(row, **options):
    data = b"".join(csv_writer.encoded(csv_writer.lines([row], **options)))
    [found] = csv.reader(io.StringIO(data.decode(), newline=""))
    return found


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_only_text_that_a_spreadsheet_would_run_gets_an_apostrophe(end):
    assert read_back([*PLAIN, *FORMULAS], end=end) == [*PLAIN, *(f"'{text}" for text in FORMULAS)]


def test_a_table_for_programs_keeps_all_text_as_it_is():
    assert read_back([*PLAIN, *FORMULAS], for_spreadsheets=False) == [*PLAIN, *FORMULAS]


def test_other_values_are_json_with_all_their_digits():
    row = [None, True, 0.1 + 0.2, float("-inf"), [1, "a"]]
    assert read_back(row) == ["", "true", "0.30000000000000004", "-Infinity", '[1, "a"]']


def test_a_long_table_comes_in_pieces_that_lose_nothing():
    pieces = list(csv_writer.encoded(csv_writer.lines([n, "\ud800"] for n in range(100)), size=64))
    assert len(pieces) > 10
    assert b"".join(pieces).decode() == "".join(f"{n},\\ud800\n" for n in range(100))
