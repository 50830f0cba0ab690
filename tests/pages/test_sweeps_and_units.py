import csv
import io
import json

import pytest
from django.urls import reverse

from runs.pages import graph, log_search, previews, timeline
from runs.results import failures
from runs.store.logs import Log

ERRORS = [3, float("nan"), -1e-12, None, float("inf")]


@pytest.fixture
def sweep(admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {grid: {dt: [1e-3, 10, 2, auto, 0.5]}}}]")
    host.work(summary=lambda unit: {} if ERRORS[unit.index] is None else {"error": ERRORS[unit.index]})
    return f"/runs/{run}/tasks/s/"


@pytest.fixture
def unit_with(admin, fleet):
    def finish(**result):
        host = fleet.add()
        run = admin.submit("tasks: [{id: t, run: 'true'}]")
        host.work(**result)
        return f"/runs/{run}/tasks/t/units/0/"

    return finish


@pytest.mark.parametrize(
    ("query", "indexes"),
    [
        ({"sort": "params.dt"}, [0, 4, 2, 1, 3]),
        ({"sort": "summary.error"}, [2, 0, 4, 1, 3]),
        ({"sort": "-summary.error"}, [4, 0, 2, 1, 3]),
        ({"sort": "-index"}, [4, 3, 2, 1, 0]),
        ({"where": "dt=0.001"}, [0]),
        ({"where": "dt > 1, error<0"}, [2]),
        ({"where": 'dt="auto"'}, [3]),
        ({"where": "error=NaN"}, [1]),
        ({"where": "summary.error>=3"}, [0, 4]),
        ({"state": "failed"}, []),
    ],
)
def test_units_sort_and_filter_by_value(web, sweep, query, indexes):
    assert [row["index"] for row in web.get(sweep, query).context["rows"]] == indexes


def test_a_filter_that_cannot_be_read_says_how_to_write_one(web, sweep):
    assert "such as dt&gt;1" in web.get(sweep, {"where": "dt>"}).text


def test_plots_leave_out_what_is_not_finite_and_the_export_keeps_it(web, sweep):
    columns = json.loads(web.get(sweep + "points/").text, parse_constant=pytest.fail)["columns"]
    assert columns["summary.error"] == [3, None, -1e-12, None, None]
    rows = csv.DictReader(io.StringIO(web.get(sweep + "export/").getvalue().decode()))
    assert [row["summary.error"] for row in rows] == ["3", "NaN", "-1e-12", "", "Infinity"]


def test_a_result_with_a_word_among_its_numbers_is_plotted_and_filtered_as_numbers(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {count: 3}}]")
    host.work(summary=lambda unit: {"max error": unit.index or "diverged"})
    points = f"/runs/{run}/tasks/s/points/"
    assert web.get(points).json()["columns"]["summary.max error"] == [None, 1, 2]
    assert web.get(points, {"where": '"max error">1'}).json()["columns"]["index"] == [2]


def test_failures_that_differ_only_in_figures_are_alike_and_a_partial_count_says_so(
    web, admin, fleet, monkeypatch
):
    monkeypatch.setattr(failures, "EXAMINED", 3)
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {count: 4}}]")
    host.work("failed", message=lambda unit: f"It used {['990 MB', '1.2 GB'][unit.index % 2]} of memory.")
    shown = web.get(f"/runs/{run}/")
    assert [failure.count for failure in shown.context["failures"]] == [3]
    assert "only the first 3 of the 4 failed units" in shown.text


def test_a_file_with_a_line_end_in_its_name_can_be_downloaded(web, unit_with):
    shown = web.get(unit_with(outputs={"a\nb": "kept"}) + "outputs/", {"path": "a\nb"}).context
    assert web.get(shown["source"]).getvalue() == b"kept"


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("", ["column 1", "column 2"]),
        ("# solver 2.1\n# t,x\n", ["t", "x"]),
        ("# solver 2.1\nt,x\n", ["t", "x"]),
        ("# solver 2.1\n", ["column 1", "column 2"]),
        ("t,0.5\n", ["t", "0.5"]),
    ],
)
def test_a_tables_plot_has_every_row_whatever_stands_above_them(head, names):
    content = f"{head}0,1\n2,3\n".encode()
    assert previews.preview("a.csv", content, len(content)).curves == [[names[0], [0, 2]], [names[1], [1, 3]]]


def test_odd_names_and_values_break_no_page(web, unit_with):
    summary = {"items": "\ud800", "big": 10**400, "none": None, "list": [1, [2]]}
    unit = unit_with(
        summary=summary, outputs={"caf\udce9.txt": "latin"}, warnings=["summary.json repeats a key"]
    )
    assert "summary.json repeats a key" in web.get(unit).text
    assert ">null<" in web.get(unit.partition("tasks")[0]).text
    shown = web.get(unit + "outputs/", {"path": r"caf\udce9.txt"}).context
    assert shown["preview"].text == "latin"
    assert web.get(shown["source"]).getvalue() == b"latin"


def test_a_units_command_is_shown_with_its_own_values(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'go {{ w }} {{ out }}', sweep: {grid: {w: [a, b c]}}}]")
    host.work()
    assert web.get(f"/runs/{run}/tasks/s/units/1/provenance/").context["work"] == "go 'b c' \"$SIMWEB_OUT\""


def test_odd_keys_break_no_sweep(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {grid: {items: [1, 2]}}}]")
    host.work(summary={"\ud800": 1, "": 2, "a.b": {"index": 10**400}})
    for path in ("", "tasks/s/", "tasks/s/?sort=-summary.a\\.b.index", "tasks/s/points/", "tasks/s/units/1/"):
        assert web.get(f"/runs/{run}/{path}").status_code == 200
    assert b"summary.\\ud800" in web.get(f"/runs/{run}/tasks/s/export/").getvalue()


def test_outputs_are_browsed_folder_by_folder(web, unit_with):
    unit = unit_with(outputs={"a.txt": "1", "frames/0.dat": "22", "frames/deep/1.dat": "333"})

    def names(path):
        return [
            (item["name"], item["size"])
            for item in web.get(unit + "outputs/", {"path": path}).context["page"]
        ]

    assert names("") == names("/") == [("frames", 5), ("a.txt", 1)]
    assert names("frames") == names("frames/0.dat") == [("deep", 3), ("0.dat", 2)]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.csv", "t;x\r\n0;1\r\n1;2\r\n".encode("utf-16"), "table"),
        ("empty.csv", b"", "text"),
        ("broken.json", b'{"a": ', "text"),
        ("deep.json", b"[" * 100_000, "text"),
        ("a.bin", b"\x00\x01\x02\x03\x81" * 9, "binary"),
    ],
)
def test_any_file_gets_a_fitting_preview(name, content, kind):
    assert previews.preview(name, content, len(content)).kind == kind


@pytest.mark.parametrize("block", [7, 64, 4096])
def test_a_search_finds_each_line_once_wherever_its_blocks_end(server, monkeypatch, block):
    monkeypatch.setattr(log_search, "BLOCK", block)
    monkeypatch.setattr(log_search, "SCANNED_A_REQUEST", 10 * block)
    lines = [b"\x1b[31mNeedle\x1b[0m %d needle" % n if n % 3 == 0 else b"hay %d" % n for n in range(1, 501)]
    (log := Log(1, "lease", 0)).write(0, b"\n".join(lines))
    matches, start = [], 0
    while start is not None:
        found = log_search.search(log, "NEEDLE", start)
        matches, start = matches + found["matches"], found["next"]
    assert [match["line"] for match in matches] == list(range(3, 501, 3))
    assert matches[0]["parts"] == ["", "Needle", " 3 needle"]


def test_the_graph_has_no_overlap_and_no_edge_that_others_imply():
    needs = {"a": [], "b": ["a"], "c": ["a"], "d": ["a", "b", "c"], "e": []}
    laid = graph.lay_out(list(needs), needs)
    places = {name: (left, top) for name, left, top in laid.nodes}
    assert len(laid.edges) == 4
    assert places["a"][0] < places["b"][0] == places["c"][0] < places["d"][0]
    assert abs(places["b"][1] - places["c"][1]) > graph.HEIGHT < abs(places["a"][1] - places["e"][1])


def test_a_crowded_timeline_shows_batches(web, admin, fleet, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_BARS", 20)
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {count: 60}}]")
    leases = host.work()
    [(name, bars, _)] = web.get(f"/runs/{run}/").context["timeline"]["hosts"]
    assert (name, len(bars)) == ("box", len(leases))


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/nowhere/", 404, "Page not found"),
        ("/runs/99999999999999999999/", 404, "There is no run"),
        ("/groups/none/", 404, "No run is in the group"),
        ("/new/?from=999", 404, "There is no run 999"),
        ("{sweep}units/5/", 404, "its units are 0 to 4"),
        ("{sweep}units/0/?attempt=3", 404, "no attempt 3"),
        ("{sweep}units/0/log/search/?text=a&offset=999999999999999999", 200, "[]"),
        ("/?state=lost", 400, "is not a state"),
        ("/?search=%00", 400, "NUL"),
        ("/?page=x&sort=-&view=odd", 200, "1 run"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(web, sweep, path, status, words):
    response = web.get(path.format(sweep=sweep))
    assert response.status_code == status
    assert words in response.text


def test_a_failed_units_page_says_how_to_replay_it(web, admin, fleet):
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {count: 2}}]")
    page = reverse("unit", args=[run, "s", 1])
    assert "simweb replay" not in web.get(page).text
    host.work("failed")
    assert f"simweb replay {run} s ../debug --unit 1" in web.get(page).text
