"""Tables, any other text, JSON, documents and archives."""

import gzip
import io
import math
import tarfile
import zipfile

import pypdf
import pytest

from simweb_formats import numbers
from simweb_formats.comparers import archives


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("1.5D+03", 1500),
            ("1.1-120", 1.1e-120),
            ("-.5", -0.5),
            ("0x1.8p1", 3),
            ("1e+05", 1e5),
            ("−2", -2),
        ],
        *[("-Inf", -math.inf), ("+Infinity", math.inf), ("-1.#INF00", -math.inf), ("9" * 20, 10**20 - 1)],
        *[("NA", math.nan), ("-nan(ind)", math.nan), ("NaN", math.nan)],
        *[("1_000", None), ("1.2.3", None), ("2024-100", None), ("****", None), ("", None), ("na", None)],
    ],
)
def test_numbers_are_read_as_c_fortran_and_r_write_them(text, value):
    found = numbers.parse(text)
    assert found == value or (found != found and value != value)


@pytest.mark.parametrize(
    ("before", "after", "expected", "detail"),
    [
        ("t,x\n0,1.0\n1,2\n", "x,t\n1.001,0\n2,1\n", "within_tolerance", "x moved slightly, by up to 0.001"),
        ("t,x\n0,1\n", "t,x\n0,1.5\n", "different", "x moved, by up to 0.5 at row 1"),
        ("t,x\n0,1\n", "t,x\n0,1\n1,1\n", "different", "2 rows, not 1"),
        ("t,x\n0,1\n", "t,y\n0,1\n", "different", "y added; x removed"),
        ("t,x\n0,nan\n", "t,x\r\n0.0,NaN\r\n", "within_tolerance", "the same values, written differently"),
        ("t,x\n0,a\n", "t,x\n0,A\n", "different", 'x moved, from "a" to "A" at row 1'),
        ("t,x\n0,1,2\n", "t,x\n0,1,3\n", "different", "cells beyond the header moved, by up to 1 at row 1"),
        ("1  1.0D+00\n", "1 1.001D+00\n", "within_tolerance", "column 2 moved slightly, by up to 0.001"),
        ("x;x\n1;2\n", "x;x\n1;3\n", "different", "x (column 2) moved, by up to 1 at row 1"),
        ("# a, b\n# t x\n0 1\n", "# a, b\n# t x\n0 2\n", "different", "x moved, by up to 1 at row 1"),
        ("# Run\nt,x\n0,1\n", "# Run\nt,x\n0,2\n", "different", "x moved, by up to 1 at row 1"),
        (
            "# t,x\n0,1\n# e = 1\n",
            "# t,x\n0,1\n# e = 2\n",
            "different",
            'the comments or titles differ, first in "e = 2"',
        ),
        ("", "t,x\n", "different", "t and x added"),
        ("a,1\nb,2\n", "a,3\nb,2\n", "different", "column 2 moved, by up to 2 at row 1"),
    ],
)
def test_tables_compare_by_column(compare, before, after, expected, detail):
    found = compare("t.csv", before, after, rtol=0.01)
    assert (found.status, found.detail) == (expected, detail)


LAYOUTS = {
    "vectors.dat": "# Time\tforce\n1\t(({} 2.0 0.0) (0.1 0.2 0.0))\n2\t((1.6 2.0 0.0) (0.1 0.2 0.0))\n",
    "blocks.dat": "# TimeStep Number-of-rows\n# Row r g\n100 2\n1 0.5 {}\n2 1.5 2.0\n",
    "keyvalue.dat": "energy {}\nforce 2.5\n",
    "exp3.dat": "1 {0}E-80\n2 {0}-120\n",
    "together.out": " 0.1000E+01-{}E+00-0.3000E+01\n",
    "line.xy": "0 \t{} 0\n1 \t2 0\n",
    "energy.xvg": '# Created at {0}0{0}\n@ title "E"\n@ s0 legend "Potential"\n 0.0 {0}\n 1.0 2\n',
    "r.txt": '"x" "y"\n"1" {} NA\n"2" 3 Inf\n',
    "log": "Step 10, took {}s\n",
    "bare.csv": "{},2\n3,4\n",
    "bars.csv": "x|v\n1|{}\n",
    "titled.csv": "My run,,\n\nt,x,y\n1,{},2\n2,3,4\n",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_numbers_agree_as_real_programs_lay_them_out(compare, name):
    old, near, far = (LAYOUTS[name].format(value) for value in ("1.500000000", "1.500000001", "1.600000000"))
    assert compare(name, old, near, rtol=1e-6).status == "within_tolerance"
    found = compare(name, old, far, rtol=1e-6)
    assert found.status == "different" and found.fields[0].relative == pytest.approx(1 / 15)
    assert not any("1.5" in field.name for field in found.fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("layout", ["x;µ\r\n1;{}\r\n", "x\tµ\n1\t{}\n", 'x,µ\n1,"{}"\n', "µ\n{}\n"])
def test_decimal_commas_and_encodings_are_read(compare, layout, encoding):
    found = compare("t.csv", *(layout.format(value).encode(encoding) for value in ("1,5", "1,75")))
    assert found.detail == "µ moved, by up to 0.25 at row 1"


@pytest.mark.parametrize("cell", ['"1,25{}.5"', "1.25{},5", "1\xa025{},5"])
def test_marks_for_thousands_are_read(compare, cell):
    found = compare("t.csv", *(f"t;x;\n1;{cell.format(digit)};\n" for digit in (0, 5)), atol=1)
    assert found.detail == "x moved, by up to 5 at row 1" and len(found.fields) == 2


def test_a_column_that_becomes_nan_or_leaves_zero_has_moved_infinitely(compare):
    found = compare("t.csv", "a,b\n1,0\n1,0\n", "a,b\n1,3\nnan,0\n", rtol=0.5)
    a, b = found.fields
    assert (a.absolute, a.relative, a.first_row, a.values) == (math.inf, math.inf, 2, ["1", "nan"])
    assert (b.absolute, b.relative) == (3, math.inf)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("converged after 5 steps", "diverged after 5 steps"),
        ("commit 12345678abc", "commit 12345679abc"),
        ("version 1.2.3000", "version 1.2.3001"),
        ("x 1,05", "x 1,5"),
        ("x 1e400", "x 2e400"),
        ("x 1e-400", "x 2e-400"),
        ("x 1.0", "x ******"),
        ("x 1\n", "x 1\nx 1\n"),
        (b"x \xff\x81 1", b"x \xff\x8d 1"),
    ],
)
def test_words_must_match_whatever_the_tolerance(compare, old, new):
    assert compare("out.txt", old, new, rtol=0.1).status == "different"


def test_long_whole_numbers_keep_their_last_digit(compare):
    for name, text in [("t.csv", "id\n{}\n"), ("t.txt", "seed = {}"), ("t.json", "[{}]")]:
        assert compare(name, text.format(2**60), text.format(2**60 + 1)).status == "different"


def test_a_number_in_text_is_named_by_the_word_before_it(compare):
    text = "energy = {}\n\nExecutionTime = {} s\n"
    found = compare("log", text.format(1, 5), text.format(2, 7), rules=[("ExecutionTime", None)])
    assert found.detail == "energy moved, by up to 1 at line 1; ExecutionTime ignored"


def test_json_is_compared_by_its_keys(compare):
    old = '{"rows": [{"x": 1}, {"x": 2}], "ok": true, "n": [1]}'
    found = compare("d.json", old, '{"n": [1, 2], "ok": 1, "rows": [{"x": 1.0}, {"x": 4}]}')
    assert found.detail == "n: length 1 → 2; rows.x and ok moved: rows.x by up to 2 at [1]"
    assert "not valid JSON" in compare("d.json", old, old[:-3]).detail


def pdf(date, width=100):
    writer = pypdf.PdfWriter()
    writer.add_blank_page(100, 100)
    writer.add_blank_page(width, 100)
    writer.add_metadata({"/CreationDate": date})
    return writer.write


def test_a_documents_own_dates_are_no_difference(compare):
    assert compare("a.pdf", pdf("D:2020"), pdf("D:20211")).status == "within_tolerance"
    assert compare("a.pdf", pdf("D:2020"), pdf("D:2020", 90)).detail.startswith(
        "1 of 2 pages differ, from page 2"
    )
    svg = '<svg><dc:date>{0}</dc:date>\n<path id="m{0}"/>\n<use href="#m{0}"/></svg>'
    assert compare("a.svg", svg.format("0123456789"), svg.format("abcdef0123")).status == "within_tolerance"


def packed(name, text, year):
    content = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(zipfile.ZipInfo("d/t.csv", (year, 1, 1, 0, 0, 0)), text)
        return content.getvalue()
    if ".tar" not in name:
        return gzip.compress(text.encode(), mtime=year)
    with tarfile.open(fileobj=content, mode="w:" + name.partition(".tar")[2].lstrip(".")) as archive:
        member = tarfile.TarInfo("d/t.csv")
        member.size = len(text)
        member.mtime = year
        archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2", "t.csv.gz"])
def test_archives_are_compared_by_what_they_hold(compare, name):
    old = packed(name, "x\n1\n", 2020)
    assert compare(name, old, packed(name, "x\n1\n", 2021)).status == "within_tolerance"
    assert compare(name, old, packed(name, "x\n1.01\n", 2021), rtol=0.1).status == "within_tolerance"
    assert compare(name, old, packed(name, "x\n2\n", 2021)).detail.endswith("x moved, by up to 1 at row 1")
    assert compare(name, old, old[:-12] if name != "a.tar" else old[:514]).basis == "unreadable"


def test_what_unpacks_beyond_the_limit_is_refused(compare, monkeypatch):
    monkeypatch.setattr(archives, "MOST_UNPACKED", 2**20)
    found = compare("a.gz", gzip.compress(b"0" * 2**21), gzip.compress(b"1"))
    assert found.basis == "unreadable" and "unpacks to more than 1 MiB" in found.detail


@pytest.mark.parametrize(
    "saved",
    [
        'n,e,phase\n"1,000","-1,249.5",me\u0301lange\n500,0.25,solid\n',
        "n;e;phase\n1.000;-1.249,5;mélange\n500;0,25;solid\n",
        "n;e;phase\n1\xa0000;-1\xa0249,5;mélange\n500;0,25;solid\n",
    ],
)
def test_thousands_marks_and_composed_accents_are_no_difference(compare, saved):
    assert (
        compare("t.csv", "n,e,phase\n1000,-1249.5,mélange\n500,0.25,solid\n", saved).status
        == "within_tolerance"
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("a;b\n1,5;0.25\n", "a;b\n1,51;0.25\n", "both decimal commas and points"),
        ("a\tb\n1,500\t2\n", "a\tb\n1,501\t2\n", "may mark thousands or decimals"),
        ("a;b\n0,99;0.25\n", "a;b\n0,100;0.25\n", 'from "0,99" to "0,100"'),
        ("a,b\n1,2\n", "a,b\ns,J\n1,2\n", "a row of units"),
        ("a,b\n1,2\n3,4\n", "a,b\n#N/A,2\n3,4\n", 'from "1" to "#N/A" at row 1'),
    ],
)
def test_a_table_that_is_in_doubt_names_the_cause(compare, old, new, cause):
    finding = compare("t.csv", old, new, rtol=0.1)
    assert finding.status == "different" and cause in finding.detail
