"""The rules that are offered for a number, a heading or a column that someone points at."""

import json

import pytest

from simweb_formats.errors import Unreadable
from simweb_formats.series import suggesting
from workers.protocol.results import Rule
from workers.units.results import reading
from workers.units.results.taking import Places

THERMO = "Step Temp Press\n0 1.5 -3.7\n50 1.5 5.8\n100 1.25 5.9\nLoop time of 0.25 on 4 procs\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def point(file):
    """At the ^ in a text. Every choice is held to what a worker reads by its rule."""

    def offer(marked):
        above, _, below = marked.partition("^")
        file.write_bytes((above + below).encode())
        before = above.rpartition("\n")[2].rpartition("\r")[2].replace("\x1b[1m", "")
        found = suggesting.for_selection(
            file, True, False, above.count("\n") + 1, before, below.splitlines()[0].replace("\x1b[0m", "")
        )
        for choice in found["choices"]:
            assert str(as_a_worker_reads(choice["rule"], file)) == choice["value"]
        return found["choices"][0]

    return offer


def as_a_worker_reads(rule, file):
    if rule.get("skip") == "50%":
        rule = rule | {"skip": 0, "skip_percent": 50}
    return json.loads(reading.read(Rule(**rule).model_dump(), vars(Places(log=str(file))), False)["value"])


@pytest.mark.parametrize(
    ("marked", "rule", "value"),
    [
        (THERMO.replace("0.25", "0.^25"), {"pattern": r"Loop time of (\S+)"}, "0.25"),
        (THERMO.replace("on 4", "on ^4"), {"pattern": r"^\s*Loop time of \S+ on (\S+)"}, "4"),
        (THERMO.replace("5.9", "^5.9"), {"column": "Press"}, "5.9"),
        (THERMO.replace("-3.7", "-^3.7"), {"column": "Press", "take": "first"}, "-3.7"),
        (THERMO.replace("50 1.5", "50 ^1.5"), {"column": "Temp", "take": "first", "skip": 1}, "1.5"),
        (THERMO.replace("Temp", "T^emp"), {"column": "Temp"}, "1.25"),
        ("t,u\r\n0,1\r\n1,^2e-3\r\n", {"column": "u"}, "0.002"),
        ("1 2\n3 ^4\n", {"column": 2}, "4"),
        ("t v\n[s] [m/s]\n0 1\n1 ^2\n", {"column": "v"}, "2"),
        ("energy = ^7\nkinetic energy = 7\n", {"pattern": r"^\s*energy =\s*(\S+)"}, "7"),
        ("E = 1\nE = 2\nE = ^nan\n", {"pattern": r"E =\s*(\S+)"}, "nan"),
        ("probe 1: 5\nprobe 2: ^5\nprobe 3: 5\n", {"pattern": r"^\s*probe 2:\s*(\S+)"}, "5"),
        ("took (^1.5s)\n", {"pattern": r"took \(([-+]?[\d.]+(?:[eEdD][-+]?\d+)?)"}, "1.5"),
        ("a=1, größe=^0.1D-02, c=3\n", {"pattern": r"größe=\s*(\S+)"}, "0.001"),
        ("^12 atoms lost\n3 steps\n", {"pattern": r"^\s*(\S+) atoms"}, "12"),
        ("Total energy:\n  ^-1.5\nSpin:\n 0\n", {"pattern": r"^\s*Total energy:\s*\n\s*(\S+)"}, "-1.5"),
        ("loss: \x1b[1m^0.5\x1b[0m\n", {"pattern": r"loss:\s*(\S+)"}, "0.5"),
        ("start\ndone 10\rdone ^20\n", {"pattern": r"done (\S+)"}, "20"),
        ("pi = ^3.14159265358979323846\n", {"pattern": r"pi =\s*(\S+)"}, "3.141592653589793"),
    ],
)
def test_the_first_choice_reads_the_number_that_was_selected(point, marked, rule, value):
    choice = point(marked)
    if "pattern" in choice["rule"]:
        choice["rule"]["pattern"] = choice["rule"]["pattern"].replace(r"\s+", " ")
    assert (choice["rule"], choice["value"]) == (rule, value)


@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        (THERMO.replace("5.9", "^5.9") + THERMO, "only the last table"),
        (THERMO.replace("Loop", "^Loop"), "neither a number nor"),
        ("mass = 1,^234.5\n", "only|tells"),
        ("mass = ^1,5\n", "only|tells"),
    ],
)
def test_what_no_rule_would_read_is_refused_though_an_equal_value_is_near(point, marked, reason):
    with pytest.raises(Unreadable, match=reason):
        point(marked)


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        ("\ufefft,drag force\r\n0,1\r\n1,3\r\n", {"column": "drag force"}),
        ("0,1\n1,3\n", {"column": 2}),
        ("x,x\n0,1\n1,3\n", {"column": 2}),
        ("t,300\n0,1\n1,3\n", None),
    ],
)
def test_a_column_is_offered_only_by_a_rule_that_reads_its_very_values(file, content, rule):
    file.write_bytes(content.encode())
    if not rule:
        with pytest.raises(Unreadable):
            suggesting.for_column(file, "t.csv", 1)
        return
    choices = {choice["kind"]: choice for choice in suggesting.for_column(file, "t.csv", 1)["choices"]}
    assert choices["last"]["rule"] == rule
    assert as_a_worker_reads(choices["mean"]["rule"], file) == 2
