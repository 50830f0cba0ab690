import io
import zipfile

import openpyxl
import pytest
from scipy.stats import qmc

from runs.core.problems import Invalid
from runs.core.spec import Range, Sample, Sweep, Table
from runs.core.sweeps import points as sweeps
from runs.core.sweeps import sobol


def points(data=b"", **sweep):
    return sweeps.points_of(Sweep(**sweep), lambda _: data, max_units=10**7)


def table(data, **options):
    return [point for point, _ in points(data, table=Table(path="t", options=options))]


def workbook(*rows, merged=()):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(saved)
    return saved.getvalue()


def test_the_last_name_varies_fastest_and_repeated_points_become_replicates():
    found = points(grid={"a": ["1e-3", "0.001"], "b": ["x", "y"]}, count=2)
    assert [f"{point['b']}{replicate}" for point, replicate in found] == [
        "x0",
        "x1",
        "y0",
        "y1",
        "x2",
        "x3",
        "y2",
        "y3",
    ]


def test_a_point_is_known_by_its_exact_numbers():
    assert (
        sweeps.unit_seed("0", "a", {"x": "1e-3"}, 0) == sweeps.unit_seed("0", "a", {"x": "0.0010"}, 0) < 2**31
    )
    assert sweeps.point_key({"x": str(2**63)}) != sweeps.point_key({"x": str(2**63 + 1)})
    assert [sweeps.as_number(text) for text in ("3", "1e-3", "nan", "1_0", ".")] == [
        3,
        0.001,
        None,
        None,
        None,
    ]


def test_sobol_agrees_with_scipy():
    ours = [
        [sobol.coordinate(axis, i) / 2**sobol.BITS for axis in range(sobol.MAX_AXES)] for i in range(2048)
    ]
    assert ours == qmc.Sobol(sobol.MAX_AXES, scramble=False).random(2048).tolist()


@pytest.mark.parametrize(("method", "n"), [("lhs", 37), ("sobol", 64)])
def test_a_stratified_sample_has_one_point_in_each_stratum(method, n):
    found = points(sample=Sample(method=method, n=n, ranges=dict.fromkeys("xy", Range(low=0, high=n))))
    for name in "xy":
        assert sorted(int(float(point[name])) for point, _ in found) == list(range(n))


@pytest.mark.parametrize(
    "data",
    [
        "mu,n,s\n0.5,3,é\n1.25,4,b".encode(),
        "mu;n;s\r\n0,5;3;é\r\n;;\r\n1,25;4;b\r\n".encode("cp1252"),
        "mu\tn\ts\r0.5\t3\té\r1.25\t4\tb\r".encode("utf-16"),
        'My study,,\n\nmu, n, s\n0.5, 3, "é"\n1.25 , 4, b\n'.encode("utf-8-sig"),
        ",mu,n,s\n0,0.5,3,é\n1,1.25,4,b\n".encode(),
        workbook(["Study"], [], ["mu", "n", "s"], [0.5, 3.0, "é"], [1.25, 4, "b"]),
        "Author,Ada\nDate,2024-01-01\n\nmu,n,s\n0.5,3,é\n1.25,4,b".encode(),
    ],
    ids=["clean", "european", "tabs", "title", "pandas", "xlsx", "preamble"],
)
def test_a_table_as_people_save_it_gives_the_clean_result(data):
    assert table(data) == [{"mu": "0.5", "n": "3", "s": "é"}, {"mu": "1.25", "n": "4", "s": "b"}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a;b\n1,234;2\n", "t:2: .*more than one way"),
        (b"a,b\n1,2,3\n", "t:2: .*more cells"),
        (b"1,2\n3,4\n", "must name the columns"),
        (b"a,b\n1,2\nTotal,2\n", "t:3: .*total"),
        (b"a,b\n1,2\n(2.5),2\n", "t:3: .*negative"),
        (workbook(["a"], ["=1+1"]), "no saved value"),
        (b"mesh file\ncoarse\nfine\n", 't:1: the header "mesh file"'),
        (b"the mesh,the solver\n\ncoarse,rk4\nfine,euler\n", 't:1: the header "the mesh"'),
        (b'layers\n"64,32"\n"16,8"\n', "t:2: .*more than one way"),
        (b"a,b\n1,2\n#3,4\n", "t:3: .*commented out"),
        (b"```csv\na\n1\n```\n", "t:1: .*code fence"),
        (b"a,b\n1,2\n3,#DIV/0!\n", "t:3: .*error #DIV/0!"),
    ],
    ids=[
        "comma",
        "wide",
        "headless",
        "total",
        "brackets",
        "formula",
        "spaced",
        "apart",
        "list",
        "hash",
        "fence",
        "error",
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(data, message):
    with pytest.raises(Invalid, match=message):
        table(data)


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (b"# made today\n# a b\n1.0e+00 2\n3 4\n", [("1.0e+00", "2"), ("3", "4")]),
        (b"a;b\n0,5;n/a\n1,5;2,5\n", [("0.5", "n/a"), ("1.5", "2.5")]),
        (b"a,b\n#f00,\n#0f0,3\n", [("#f00", ""), ("#0f0", "3")]),
        (b"a,b\nmedian,1\nmean,2\n", [("median", "1"), ("mean", "2")]),
        (b"a,b\ninf,auto\n1,2\n", [("inf", "auto"), ("1", "2")]),
        (workbook(["a", "b"], [1, "x"], [2], [3], merged=["B2:B3"]), [("1", "x"), ("2", "x"), ("3", "")]),
    ],
    ids=["savetxt", "gap", "colours", "statistic", "infinity", "merged"],
)
def test_every_row_becomes_a_unit_with_the_values_that_were_meant(data, rows):
    assert table(data) == [{"a": a, "b": b} for a, b in rows]


def test_examples_of_a_large_sweep_hold_every_value_of_its_small_parts():
    found = points(grid={"a": list(map(str, range(999))), "cpus": ["1", "64"]}).examples()
    assert {point["cpus"] for point in found} == {"1", "64"}


def test_an_option_settles_the_decimal_mark_and_quotes_keep_a_value_whole():
    assert table(b'a;b\n1,234;" x;\n"""\n', decimal="comma") == [{"a": "1.234", "b": ' x;\n"'}]


def test_a_workbook_bomb_is_refused_unopened():
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(51_000_000))
    with pytest.raises(Invalid, match="unpacks to over the limit"):
        table(saved.getvalue())


@pytest.mark.parametrize(
    ("top", "row", "is_quick"),
    [
        ("a,b\n", "{0},{0}\n", True),
        ('My study\n\n"a","b"\r\n', '"{0}","x"\r\n', True),
        ("a,b\n", "{0},1\n# a note\n\n,\na,b\n", True),
        ("a,b\n", '{0},"two\nlines"\n', False),
    ],
)
def test_a_table_one_row_past_the_limit_is_refused_with_few_of_its_rows_read(monkeypatch, top, row, is_quick):
    def read(count):
        data = (top + "".join(map(row.format, range(count)))).encode()
        return sweeps.points_of(Sweep(table=Table(path="t")), lambda _: data, max_units=300)

    assert len(read(300)) == 300
    if is_quick:
        monkeypatch.delattr("runs.core.sweeps.tables.read_delimited")
    with pytest.raises(Invalid, match="over the limit of 300 units"):
        read(301)
