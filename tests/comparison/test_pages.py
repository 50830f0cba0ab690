import html
import os
import re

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
