import html
import os
import re

import pytest

from tests.comparison.test_api import sweep

TABS = ("", "code/", "sweeps/", "outputs/")
MARKUP = "<img src=x>"


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page)).split())


def test_every_view_shows_odd_names_and_values_as_text(ran, browse):
    def run(n):
        tasks = [{"id": "s", "run": "x", "sweep": {"grid": {"mu": [MARKUP, n]}}}]
        workflow = {"params": {"p": f"{MARKUP}{n}"}, "tasks": tasks}
        odd = os.fsdecode(b"latin\xe9.txt")
        files = {f"{MARKUP}.py": f"'{MARKUP}{n}'\n", odd: b"\xe9%d" % n, "blob": b"\0%d" % n}
        outputs = files | {
            "t.csv": f"{MARKUP},x\n1,{n}\n2,{10**400}\n",
            "bad.csv": b"\xff%d" % n,
            "i.png": str(n),
        }
        summary = {MARKUP: MARKUP * n, "big": 10**400 * n, "half": "\ud800", "x": n}
        return ran(
            summary,
            workflow,
            files,
            facts={MARKUP: str(n)},
            result={"outputs": outputs, "log": b"\x1b<img%d" % n},
        )

    query = f"?runs={run(1)},{run(2)}"
    pages = [browse(f"/compare/{tab}{query}") for tab in TABS]
    links = set(re.findall(r'href="(/compare/unit/[^"]*)"', pages[2]))
    assert len(links) == 3
    for page in pages + [browse(html.unescape(link)) for link in links]:
        assert MARKUP not in page and MARKUP in html.unescape(page)


def test_one_run_and_runs_that_have_not_started_have_pages(admin, host, browse):
    runs = [admin.submit("tasks: [{id: a, run: x, sweep: {count: 2}}]") for _ in range(2)]
    for tab in TABS:
        browse(f"/compare/{tab}?runs={runs[0]}")
        assert f'data-topics="run.{runs[0]},run.{runs[1]}"' in browse(
            f"/compare/{tab}?runs={runs[0]},{runs[1]}"
        )
    assert "is still queued" in browse(f"/compare/?runs={runs[0]},{runs[1]}")
    assert "no run 999999" in browse("/compare/?runs=999999", 404)


def test_a_half_typed_tolerance_keeps_the_page_and_says_so(ran, browse):
    page = words(browse(f"/compare/?runs={ran({'x': 1})},{ran({'x': 2})}&rtol=1e-"))
    assert "rtol must be a number" in page and "a.x, × 2" in page


def test_a_points_page_stays_on_that_point_when_the_baseline_changes(ran, browse):
    workflow = "tasks: [{id: s, run: x, sweep: {grid: {mu: %s}}}]"
    a, b = (ran({}, workflow % values) for values in ("[1, 2]", "[2, 1]"))
    for baseline in (a, b):
        assert "s at mu=1" in words(
            browse(f"/compare/unit/?runs={a},{b}&baseline={baseline}&task=s&unit=0&of={a}")
        )


def test_a_change_of_line_endings_alone_is_visible(ran, browse):
    runs = ran({}, files={"deck": "a\n"}), ran({}, files={"deck": "a\r\n"})
    assert "a [CRLF]" in words(browse(f"/compare/code/?runs={runs[0]},{runs[1]}"))


def exports(page):
    return [
        html.unescape(link) for link in re.findall(r'(?:href|data-source)="(/api/v1/compare/[^"]*)"', page)
    ]


@pytest.mark.parametrize(
    ("setting", "problem"),
    [
        ("sort=a.t", ""),
        ("sort=a.tt", 'did you mean "a.t"? The page'),
        ("atol=1e-", "atol must be a number"),
        ("baseline=999999", "is not among the runs"),
        ("baseline=@gone", "No run is named @gone"),
        ("runs=999999", "There is no run 999999, so it is left out."),
    ],
)
def test_one_bad_setting_leaves_the_others_and_the_exports_working(ran, browse, admin, setting, problem):
    for x in (1.0, 1.01):
        ran({"x": x, "t": x * x * x}, group="g")
    page = browse(f"/compare/?group=g&rtol=2%25&ignore=a.t&{setting}")
    assert (
        "The one result is within 2%." in words(page) and problem in words(page) and "?." not in words(page)
    )
    assert ("errorlist" in page) == bool(problem)
    assert [admin.get(link).status_code for link in exports(page)] == [200] * 3


def test_each_tab_exports_what_it_shows(ran, browse, admin):
    def run(n):
        return ran({"y": n}, sweep("[1, 2]"), result={"outputs": {"f.bin": b"\0%d" % n}})

    first, second = run(1), run(3)

    def exported(tab):
        links = exports(browse(f"/compare/{tab}?runs={first},{second}"))
        return [admin.get(link).getvalue().decode("utf-8-sig") for link in links]

    assert f"run {first} (baseline)" in exported("")[0]
    markdown, table, _ = exported("sweeps/")
    assert "| different | s.y | mu=2 | 1 | 3 | × 3 |" in markdown and "f.bin" not in markdown
    assert table.splitlines()[:2] == [
        f"task,params.mu,replicate,key,status,run {first},run {second},absolute,relative,detail",
        "s,1,0,s.y,different,1,3,2,2.0,",
    ]
    assert all("f.bin" in text and "s.y" not in text for text in exported("outputs/"))


def test_failed_and_unfinished_points_are_called_that_on_every_page(admin, ran, browse):
    left_behind = {"outcome": "failed", "outputs": {"f": "1"}}
    first, second = (ran({"y": 1}, sweep("[1]"), result=left_behind) for _ in range(2))
    for tab in ("sweeps/", "outputs/"):
        page = words(browse(f"/compare/{tab}?runs={first},{second}"))
        assert "failed in both runs" in page and "identical" not in page
    assert "failed in both runs" in browse(f"/compare/unit/?runs={first},{second}&task=s")
    queued = admin.submit(sweep("[1]"))
    assert f"failed in run {first}, unfinished in run {queued}" in browse(
        f"/compare/sweeps/?runs={first},{queued}"
    )


def test_the_overview_says_how_a_check_would_end(ran, browse):
    runs = [ran({"x": 1}, result={"outputs": {"u": str(n)}}) for n in (1, -1)]
    page = words(browse(f"/compare/?runs={runs[0]},{runs[1]}"))
    assert "Check of results passed" in page and "With outputs failed" in page


def test_points_without_results_are_not_called_identical(ran, browse):
    runs = [ran(None, sweep("[1, 2]"), result={"outputs": {"u": str(n)}}) for n in (1, -1)]
    page = words(browse(f"/compare/sweeps/?runs={runs[0]},{runs[1]}"))
    assert "2 points without results" in page and "identical" not in page


def test_differences_only_leaves_out_files_within_tolerance(ran, browse):
    runs = [
        ran(None, result={"outputs": {"near.csv": f"t,x\n0,1.00{n}\n", "far.csv": f"t,x\n0,{n}\n"}})
        for n in (1, 2)
    ]
    page = browse(f"/compare/outputs/?runs={runs[0]},{runs[1]}&differences=true&rtol=0.01")
    assert "a/far.csv" in page and "a/near.csv" not in page
