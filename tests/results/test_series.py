"""Values from logs and tables, as programs write them."""

import math
import random
import shutil
import subprocess

import h5py
import numpy as np
import pytest

from simweb_formats.child import Limits
from simweb_formats.errors import Unreadable
from simweb_formats.series import columns, fields, lines, patterns
from simweb_formats.series.values import take_from
from workers.protocol.results import Rule, is_match
from workers.units.results.taking import Places, Taker

THERMO = """\
thermo_style custom step temp press
Step Temp Press
   0    9    90
   5    8    80
Loop time of 0.1 on 1 procs for 5 steps with 256 atoms
WARNING: Press is high
Step Temp Press
   5    3    -1.5
WARNING: Lost atoms: original 256 current 255 (src/thermo.cpp:487)
  10    2     2.5
SHAKE stats (type/ave/delta/count) on step 10
     1 0.97 1e-06 40
12 atoms were deleted
  20    1     5
Loop time of 0.2 on 1 procs for 15 steps with 256 atoms
Histogram: 1 0 0
Step PotEng Volume
  20   -6     300
  30   -7     301
"""
XVG = """\
# gmx energy, for Potential and Pressure
@    title "GROMACS Energies"
@    xaxis  label "Time (ps)"
@    yaxis  label "(kJ/mol), (bar)"
@TYPE xy
@ s0 legend "Potential"
@ s1 legend "Kinetic En."
    0.000000  -100.5  7
    1.000000  -101.5  8
"""
SOLVER_INFO = """\
# Solver information
# Time          \tU_solver \tUx_initial\tU_converged\tp_initial
0.005           \tsmoothSolver\t1.0e+00\tfalse\t1.0e+00
0.01            \tsmoothSolver\t1.6e-01\ttrue\t4.2e-01
"""
FORCES = "# Time forces(pressure viscous)\n1 ((1 2 3) (4 5 6))\n2 ((7 8 9) (1 2 3))\n"


def column(text, name, take="all", **skip):
    return take_from(columns.read(lines.clean(text.splitlines(True)), name), take, **skip)


def matched(text, pattern, take="all", **skip):
    return take_from(patterns.read(lines.clean(text.splitlines(True)), pattern), take, **skip)


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        (THERMO, "Press", [-1.5, 2.5, 5]),
        (THERMO, "Step", [20, 30]),
        (THERMO, "PotEng", [-6, -7]),
        (THERMO, 3, [300, 301]),
        (XVG, "Kinetic En.", [7, 8]),
        (XVG, "Time (ps)", [0, 1]),
        (XVG, 2, [-100.5, -101.5]),
        (SOLVER_INFO, "p_initial", [1, 0.42]),
        (FORCES, 3, [2, 8]),
        ("#! FIELDS time d1\n#! SET min 0\n0 1\n#! FIELDS time d1\n1 2\n", "d1", [1, 2]),
        ('case,"lift, total",ok\nfirst run,1.5,yes\n"a, b",2.5,no\n', "lift, total", [1.5, 2.5]),
        ("name,e\na,1\nb,2\n", 2, [1, 2]),
        ("t;e\r\n0;1\r\n1;2", "e", [1, 2]),
        ("| n | err |\n|---|---|\n| 1 | 0.5 |\n| 2 | 0.25 |\n", "err", [0.5, 0.25]),
        ("iter   total energy\n[-]    [eV]\n1  0.1D+01\n2  1.0000-120\n", "total energy", [1, 1e-120]),
        ("Temp Press\n3 1\n2 2\nWARNING: x\n4 3\nLoop time of 1\n", "Press", [1, 2, 3]),
        ("t e\n0 1\n1 2\n\nt e\n0 3\n1 4\n", "e", [3, 4]),
        ("\x1b[1mt e\x1b[0m\n0 \x1b[31m1\x1b[0m\n", "e", [1]),
        ("e\n1\n2\n", "e", [1, 2]),
        ("t e\n0 1\n1 2\nDone.\nt e\n2 3\n", "e", [3]),
        ('"t" "e"\n0 1\n1 2\n', "e", [1, 2]),
    ],
)
def test_a_column_is_that_of_the_last_table_that_has_it(text, name, expected):
    assert column(text, name) == expected


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        (THERMO, "poteng", 'no table has a column "poteng", but one has "PotEng"'),
        (THERMO, 9, "no table has numbers in column 9"),
        (XVG, "Enthalpy", r"the last has Time \(ps\), Potential, Kinetic En."),
        (FORCES, "Time", "line 1 has . names, but line 2 has 7 values; give the column's number"),
        ("t a b\n0 1 2\n1 3", "a", "line 3 is a cut or damaged row"),
        ("t a b\n0 1 2\n1 3.0-4.0\n2 5 6\n", "a", "line 3 is a cut or damaged row"),
        ("t a b\n0 1 2\n1 3 4.WARNING: x\n5\n2 5 6\n", "b", "line 3 is a cut or damaged row"),
        ("t a b\n0 1 2\n1WARNING: x y z\n0 3 4\n20 5 6\n", "b", "unclear whether line 4"),
        ("t a b\n0 1 2\n1 ****** 4\n", "a", r'line 3 has "\*+" in place of a number'),
        ("t a b\n0 1 2\n1 ************\n2 3 4\n", "a", "line 3 is a cut or damaged row"),
        ("t,a\n0,1\n1,\n2,3\n", "a", 'line 3 has "" in place'),
        ("t;a\n0;1,5\n1;2,5\n", "a", 'line 2 has "1,5"; have it written with a decimal point'),
        ("t\ta\n0,5\t1,5\n1,5\t2,5\n", "a", 'line 2 has "1,5"; have it written'),
        ("0,5;1,5\n1,5;2,5\n", 1, 'line 1 has "0,5"; have it written'),
        ("n;a\n500;1,5\n1.000;2,5\n", "n", "its point may mark thousands"),
        ("n;a\n500;1,5\n1\xa0000;2,5\n", "n", "line 3 has .* no marks for thousands"),
        ("name e\nfoo 1.5\nbar 2.5\n", "e", 'line 1 names "e", but no rows that are mostly numbers'),
        ("t,a\n#DIV/0!,1\n1,2\n", "t", 'line 2 has "#DIV/0!" in place'),
        ("t a b\n0 1 2\n1WARNING: x y\n0 3 4\n20 5 6\n", "b", "unclear whether line 4"),
        ("case,e\na,1\nb,failed\n", "e", 'line 3 has "failed" in place'),
        ("t a b\n0 1 2\n1 failed failed\n", "a", 'line 3 has "failed" in place'),
        ("case,e\na,1\nb,2\nTotal,3\n", "e", "line 4 is a total"),
        ("t,e\n0,1\n1,2\nSum,3\n", "e", "line 4 is a cut or damaged row"),
        ("T,E\n0,1\n1,2\n2,3\n", "e", 'but one has "E"'),
        ("t a a\n0 1 2\n", "a", 'names two columns "a"'),
        ("t a\n0 1\nLoop time of 1\nt a\n", "a", "its last table, at line 4, has no rows"),
        ("T P\n3 1\n2 2\nSomething else follows here\n1 9\n", "P", "unclear whether line 5"),
    ],
)
def test_a_doubtful_table_gives_its_cause_and_no_value(text, name, cause):
    with pytest.raises(Unreadable, match=cause):
        column(text, name)


def test_remarks_between_rows_never_change_a_column():
    chance = random.Random(1)
    remarks = [
        "",
        "# a note",
        "WARNING: T P",
        "WARNING: 3 of 4",
        "--> FOAM Warning : x",
        "Saved 12 of 40 files now",
    ]
    for _ in range(200):
        expected = [chance.uniform(-1, 1) * 10 ** chance.randint(-9, 9) for _ in range(chance.randint(1, 9))]
        text = "Step T P\n"
        for step, value in enumerate(expected):
            text += f"{step} 1.5 {value!r}\n"
            text += "".join(f"{remark}\n" for remark in chance.sample(remarks, chance.randint(0, 2)))
        assert column(text, "P") == expected, text


@pytest.mark.skipif(not shutil.which("ngspice"), reason="ngspice is not installed")
def test_ngspices_table_is_read_across_its_pages(tmp_path):
    deck = "divider\nV1 in 0 1\nR1 in out 1k\nR2 out 0 1k\n.dc V1 0 199 1\n.print dc v(out)\n.end\n"
    log = subprocess.run(["ngspice", "-b"], input=deck, cwd=tmp_path, capture_output=True, text=True).stdout
    assert log.count("Index") > 2
    assert column(log.replace("\f", " "), "v(out)") == [volts / 2 for volts in range(200)]


def test_each_take_and_skip():
    text = "e=4 e=1\ne=2\ne=9\n"
    expected = {"first": 4, "last": 9, "min": 1, "max": 9, "mean": 4, "sum": 16, "count": 4}
    assert {take: matched(text, r"e=(\S+)", take) for take in expected} == expected
    assert matched(text, r"e=(\S+)", skip=1) == [1, 2, 9]
    assert matched(text, r"e=(\S+)", percent=50) == [2, 9]
    with pytest.raises(Unreadable, match="skip leaves none of its 4 values"):
        matched(text, r"e=(\S+)", "mean", skip=4)


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [
        ("e = .5\ne = 0.1D-02\ne = 1.0-120\ne = -Inf\n", r"e = (\S+)", [0.5, 1e-3, 1e-120, -math.inf]),
        ("Final residual = 1e-06, No Iterations 3\n", r"Final residual = (\S+)", [1e-6]),
        ("state: converged\n", r"state: (\w+)", ["converged"]),
        ("It took 1.5s. It took 2.\n", r"took ([\d.]+)", [1.5, 2]),
        ("see step-12 and run.7\n", r"(\d+)", [12, 7]),
        ("ENERGY\n  -3.5\n", r"^ENERGY\n +(\S+)", [-3.5]),
        ("e=1\ne=inf\nno info, nan\n", r"e=([\d.]+)", [1, math.inf]),
    ],
)
def test_a_pattern_gives_numbers_as_solvers_write_them(text, pattern, expected):
    assert matched(text, pattern) == expected


@pytest.mark.parametrize("take", ["last", "min", "max", "mean", "sum"])
@pytest.mark.parametrize("pattern", [r"e=(\S+)", r"e=([-+\d.e]+)$", r"e=(\d\.\d+e[-+]\d+)"])
def test_a_nan_is_never_passed_over(pattern, take):
    assert math.isnan(matched("e=1.0e-01\ne=-nan\n", pattern, take))


@pytest.mark.parametrize(
    ("text", "pattern", "cause"),
    [
        ("e=1\ne=*****\n", r"e=(\S+)", "no number in the value's place"),
        ("e=1\ne=*****\n", r"e=([\d.]+)", "no number in the value's place"),
        ("e=1.5e-3\n", r"e=([\d.]+)", 'captures only "1.5"'),
        ("e = -1.5\n", r"e = .*?([\d.]+)", 'captures only "1.5"'),
        ("steps 120\n", r"steps.*(\d+)", 'captures only "0"'),
        ("e=1\ne=failed\n", r"e=(\S+)", '"failed" is no number'),
    ],
)
def test_a_capture_that_is_no_whole_number_gives_no_mean(text, pattern, cause):
    with pytest.raises(Unreadable, match=cause):
        matched(text, pattern, "mean")


def test_an_overflow_spoils_only_the_results_that_use_it():
    assert matched("e=***\ne=2\ne=4\n", r"e=(\S+)", "mean", skip=1) == 3


def test_a_table_whose_header_is_before_a_gap_in_the_log_gives_nothing():
    with pytest.raises(Unreadable, match="middle was left out"):
        column("t e\n0 1\n1 2\n[simweb: 9,000 bytes of the log were left out: x.]\n3\n8 4\n", "e", "last")


def test_a_field_is_reduced_as_numpy_would(tmp_path):
    u = np.random.default_rng(1).normal(size=(900, 700)).astype("f4")
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("step/u", data=u, chunks=(64, 64))
        file["broken"] = [1, math.nan, 3]
        file["large"] = np.full(4, 2**62)
        file["complex"] = [1j]

    def take(name, how, **skip):
        return fields.take_from(str(tmp_path / "f.h5"), "f.h5", name, how, **skip)

    assert [take("u", how) for how in ("first", "last", "min", "max")] == [
        u[0, 0],
        u[-1, -1],
        u.min(),
        u.max(),
    ]
    assert take("u", "mean", percent=90) == pytest.approx(u[810:].mean(dtype="f8"), rel=1e-12)
    assert math.isnan(take("broken", "max")) and take("large", "sum") == 2**64
    for name, how, cause in [
        ("complex", "max", "not real"),
        ("u", "all", "at most"),
        ("v", "max", "no array"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            take(name, how)


def test_a_runaway_pattern_is_stopped_and_the_next_result_is_still_taken(tmp_path):
    (tmp_path / "log").write_text("a" * 60 + "!\ne=1\n")
    rules = {"slow": Rule(pattern=r"^(a+)+$"), "e": Rule(pattern=r"e=(\S+)")}
    taker = Taker(Limits(seconds=3))
    taken = taker.take(rules, Places(str(tmp_path / "log"))).taken
    taker.close()
    assert taken["slow"].problem == "in the log, reading it took more than 3 s"
    assert taken["e"].value == "1"


@pytest.mark.parametrize(
    ("glob", "path", "expected"),
    [
        ("*.dat", "a/b.dat", False),
        ("**/*.dat", "b.dat", True),
        ("**/*.dat", "a/c/b.dat", True),
        ("*", ".a", False),
    ],
)
def test_globs_match_as_in_a_shell(glob, path, expected):
    assert is_match(glob, path) is expected


@pytest.mark.parametrize("written", ["1,234.5", "0,5", "1.0-120"])
def test_a_pattern_that_stops_at_a_comma_or_a_bare_exponent_gives_no_value(written):
    with pytest.raises(Unreadable, match="captures only"):
        take_from(patterns.read([f"T = {written} K"], r"T = ([\d.]+)"), "last")


def test_a_pattern_may_itself_part_numbers_at_a_comma():
    assert take_from(patterns.read(["grid 64,32"], r"grid (\d+),"), "last") == 64
