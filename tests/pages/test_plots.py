"""What a sweep's table and plots, and a unit's progress, are given."""

import csv
import html
import io
import re

import pytest

from runs.pages import previews, progress_curves, sweep_points
from runs.store.logs import Log


@pytest.fixture
def sweep(admin, fleet):
    """Unit 3 has failed. `x` is a parameter and a result."""
    host = fleet.add()
    run = admin.submit("tasks: [{id: s, run: 'true', sweep: {grid: {x: [1, 2], version: ['1.1', '1.10']}}}]")
    for indexes, outcome in (((0, 1, 2), "succeeded"), ((3,), "failed")):
        results = {
            "summary": lambda unit: {"x": -unit.index, "cost": [5, 9, 1, 0][unit.index]},
            "peak_memory": lambda unit: unit.index * 10**6,
        }
        for _ in indexes:
            lease = host.lease()
            host.finish(lease, outcome, indexes=[lease.units[0].index], **results)
    return f"/runs/{run}/tasks/s/"


def indexes(response):
    return [row["index"] for row in response.context["rows"]]


def test_a_filter_reads_sizes_times_and_quoted_versions(web, sweep):
    for where, expected in {
        "peak_memory>1MB state=succeeded": [2],
        "seconds<1m state=succeeded": [0, 1, 2],
        "seconds>1h": [],
        'version="1.10"': [1, 3],
        "params.x=1": [0, 1],
        "summary.x=-1": [1],
    }.items():
        assert indexes(web.get(sweep, {"where": where})) == expected, where


def test_a_filter_that_is_ambiguous_or_could_match_nothing_is_refused(web, sweep):
    for where, words in {
        "x>1": "params.x or summary.x",
        "cost<1ms": "needs a number",
        "peak_memory>lots": "is not a size",
        "seconds<1:30": "hours or minutes",
        "state=faild": 'did you mean "failed"',
    }.items():
        assert words in web.get(sweep, {"where": where}).context["problem"]


def test_a_parameter_and_a_result_of_one_name_get_different_headings(web, sweep):
    headings = [label for _, label in web.get(sweep).context["headings"]]
    assert headings == ["params.x", "version", "summary.x", "cost"]


def test_the_minimum_leads_to_a_successful_unit_and_keeps_the_view(web, sweep):
    text = web.get(sweep, {"where": "cost<9", "plot": "heat"}).text
    link = html.unescape(re.search(r'href="([^"]*sort=summary\.cost[^"]*)#units"', text)[1])
    assert "plot=heat" in link
    assert indexes(web.get(sweep + link)) == [2, 0]


def test_a_table_with_no_header_keeps_its_first_row():
    shown = previews.preview("t.csv", b"1,2\n3,4\n", 8)
    assert (shown.header, shown.rows) == (["column 1", "column 2"], [["1", "2"], ["3", "4"]])


def test_the_export_is_in_the_tables_order(web, sweep):
    body = web.get(sweep + "export/", {"sort": "-summary.cost"}).getvalue().decode()
    assert [row["index"] for row in csv.DictReader(io.StringIO(body))] == ["1", "0", "2", "3"]


def test_a_plot_is_told_what_is_left_out_and_the_levels_that_its_axes_follow(web, sweep):
    points = web.get(sweep + "points/", {"where": "params.x=2"}).json()
    assert (points["units"], points["succeeded"], points["total"]) == (4, 3, 1)
    assert points["levels"] == {"params.x": 2, "params.version": 2}


def test_long_values_that_begin_alike_stay_apart_in_a_plot(web, admin, fleet):
    host = fleet.add()
    meshes = [f"{'deep/' * 30}{name}/{'fine/' * 30}mesh" for name in "ab"]
    run = admin.submit(f"tasks: [{{id: s, run: 'true', sweep: {{grid: {{mesh: {meshes}}}}}}}]")
    for _ in meshes:
        lease = host.lease()
        host.finish(lease, "succeeded", indexes=[lease.units[0].index])
    shown = web.get(f"/runs/{run}/tasks/s/points/").json()["columns"]["params.mesh"]
    assert len(set(shown)) == 2 and max(map(len, shown)) <= 100


def test_a_sample_keeps_each_results_extremes(web, sweep, monkeypatch):
    monkeypatch.setattr(sweep_points, "PLOTTED_UNITS", 1)
    points = web.get(sweep + "points/").json()
    assert points["columns"]["summary.cost"] == [5, 9, 1]
    assert points["beyond_sample"] == [1, 2]


def test_long_progress_keeps_its_spikes_and_nans_however_it_arrives(server, monkeypatch):
    monkeypatch.setattr(progress_curves, "BLOCK", 50_000)
    monkeypatch.setattr(progress_curves, "READ_A_REQUEST", 400_000)
    odd = {777: "1e9", 12_345: "-4", 20_001: "NaN"}
    lines = [f'{{"step": {n}, "loss": {odd.get(n, 1)}}}' for n in range(1, 30_001)]
    lines[99] = "step 100"
    content = "\n".join(lines).encode()
    stream = Log(1, "lease", 0)
    stream.write(0, content[:1000])
    assert not progress_curves.of(stream)["sampled"]
    stream.write(1000, content[1000:])
    assert progress_curves.of(stream)["partial"]
    while (found := progress_curves.of(stream))["partial"]:
        pass

    curves = dict(found["curves"])
    losses = dict(zip(curves["step"], curves["loss"], strict=True))
    assert [losses[step] for step in (777, 12_345, 20_001, 30_000)] == [1e9, -4, "NaN", 1]
    assert found["lines"] == curves["step"] and len(losses) < 3000
    assert found["notes"] == [
        "30,000 lines are thinned to the extremes of each stretch.",
        "Left out: 1 line with no JSON object of numbers.",
    ]
