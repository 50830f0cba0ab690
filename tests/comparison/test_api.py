import math

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from runs.comparison import code, logs, overview, shapes, units


def sweep(values, count=1):
    return f"tasks: [{{id: s, run: solve, sweep: {{grid: {{mu: {values}}}, count: {count}}}}}]"


def doubled(unit):
    return {"y": 2 * float(unit.point["mu"]) + unit.replicate}


def test_rows_come_in_the_order_asked_with_every_promised_column(ran, compare):
    first = ran({"e": 1.5, "fit": {"a.b": [1, 2]}, "x": math.nan, "n": None}, files={"s.py": "1"}, group="g")
    second = ran({"e": 3, "x": "NaN"}, files={"s.py": "1"}, params={"dt": "1e-3"})
    found = compare(second, first)
    shapes.Comparison.model_validate(found)
    assert [row["run"] for row in found["rows"]] == [second, first] and found["baseline"] == second
    promised = {"group": "g", "agent": None, "state": "succeeded", "source.commit": None, "params.dt": "0.1"}
    promised |= {"source.changed_files": 0, "source.diff_sha256": None, r"a.fit.a\.b": [1, 2], "a.x": "NaN"}
    assert promised.items() <= found["rows"][1].items()
    assert [[kinds[key] for key in ("a.x", "a.n")] for kinds in found["kinds"]] == [
        ["text", "missing"],
        ["number", "null"],
    ]
    assert found["deltas"][1]["a.e"] == {"absolute": -1.5, "relative": -0.5}
    assert found["labels"] == ["dt=1e-3", "dt=0.1"]


def test_the_verdict_names_what_went_in_and_what_it_did(ran, compare):
    first = ran({"error": 0.001, "mass": 1.0, "steps": 10, "old": 1}, files={"solver.py": "a\nb\n"})
    second = ran(
        {"error": 0.18, "mass": 1.0001, "steps": 11}, files={"solver.py": "a\nc\nd\n"}, params={"dt": 2}
    )
    assert compare(first, second, rtol="0.1%")["verdict"] == (
        f"Run {second} differs from run {first} in 1 file (solver.py, +2 −1) and 1 parameter (dt). "
        "2 of 3 results moved by more than 0.1%; the largest is a.error, × 180. "
        f"1 result is missing from run {second} (a.old)."
    )


def test_results_that_move_for_no_reason_are_blamed_on_chance_or_the_host(ran, compare, fleet):
    first, again = ran({"x": 1}), ran({"x": 2})
    assert "isn't deterministic" in (verdict := compare(first, again)["verdict"]) and "hosts" not in verdict
    assert "deterministic" not in compare(first, ran({"x": 2}, params={"dt": 1}), ignore="params")["verdict"]
    assert (
        "deterministic"
        not in compare(first, ran({"x": 2}, "seed: 5\ntasks: [{id: a, run: solve}]"))["verdict"]
    )
    assert "failed, so" in compare(first, ran(None, result={"outcome": "failed"}))["verdict"]
    assert f"differs for run {again}," in compare(first, ran({"x": 1}), again)["verdict"]
    elsewhere = ran({"x": 2}, on=fleet.add("far"), reserve="far")
    assert "the hosts differ in a way that matters (host)" in compare(first, elsewhere)["verdict"]


def test_a_parameter_that_is_only_spelled_differently_is_called_that(ran, compare):
    first = ran({"x": 1}, params={"dt": "1e-3"})
    same, moved = (ran({"x": x}, params={"dt": "0.001"}) for x in (1, 2))
    assert compare(first, same)["verdict"].endswith("in the spelling of dt. The one result is identical.")
    assert "Nothing that went in differs but for that spelling, yet" in compare(first, moved)["verdict"]
    assert "in 1 parameter (dt)." in compare(first, same, ran({}, params={"dt": "2"}))["verdict"]


def test_the_verdict_tells_of_outputs_that_differ_behind_equal_summaries(ran, compare):
    runs = [ran({"x": 1, "t": n}, result={"outputs": {"field": str(n), "mesh": "m"}}) for n in (1, 2)]
    verdict = compare(*runs, ignore="a.t")["verdict"]
    assert "1 of 2 outputs differs (a/field" in verdict and "from 1 to 2 at row 1" in verdict
    assert "Nothing that went in differs, yet outputs do" in verdict
    assert (
        "The one output is identical. Ignored: 1 result (a.t) and 1 output (a/field)."
        in compare(*runs, ignore="a.t,a/field")["verdict"]
    )


def test_a_changed_package_is_named_and_equal_ones_stay_out_of_the_way(ran, compare):
    runs = [ran({"x": n}, facts={"python": {"packages": {"numpy": f"{n}.0", "six": "1"}}}) for n in (1, 2)]
    found = compare(*runs)
    assert "in the environment (numpy)." in found["verdict"] and "deterministic" not in found["verdict"]
    assert found["sections"]["environment"] == ["environment:host", "environment:python.packages.numpy"]
    assert compare(*runs, search="six")["columns"] == ["run", "environment:python.packages.six"]
    assert compare(*runs, route="diff/")["environment"] == [
        {"key": "python.packages.numpy", "values": ["1.0", "2.0"], "tasks": ["a"]}
    ]


def test_options_narrow_sort_and_rebase_the_table(ran, compare):
    results = [{"e": 1.0, "t": 5, "c": 0}, {"e": 1.001, "t": 9, "c": 0}, {"e": 1.002, "c": 0}]
    a, b, c = (
        ran(r, params={"dt": dt}, group="g") for r, dt in zip(results, ("10", "9", "1e-3"), strict=True)
    )

    def order(**options):
        return [row["run"] for row in compare(group="g", **options)["rows"]]

    assert (order(), order(sort="params.dt"), order(sort="-a.t")) == ([a, b, c], [c, b, a], [b, a, c])
    assert [row["run"] for row in compare(c, group="g")["rows"]] == [c, a, b]
    assert compare(group="g", differences=True)["sections"]["summaries"] == ["a.e", "a.t"]
    assert compare(group="g", differences=True, rtol=0.01)["sections"]["summaries"] == ["a.t"]
    assert compare(group="g", baseline=b)["deltas"][0]["a.t"]["absolute"] == -4
    assert compare(group="g", rtol=0.01, ignore="*.t")["agree"]
    assert not compare(group="g", rtol=0.01, search="a.e")["agree"]


def test_sweeps_align_by_point_and_replicate_not_by_index(ran, compare):
    first, shuffled = ran(doubled, sweep("[0.001, 2, 3]", 2)), ran(doubled, sweep("[3, 1e-3, 2.0]", 2))
    found = compare(first, shuffled)
    assert found["agree"] and found["rows"][0]["s.y:count"] == 6 and found["rows"][0]["s.y:max"] == 7
    other = ran(lambda unit: {"y": 4.5}, sweep("[2, 4]"))
    assert "In s, 3 points are in only one of runs" in compare(first, other)["verdict"]
    units = compare(first, other, route="compare/units/")
    shapes.UnitComparison.model_validate(units)
    assert units["counts"]["units"] == {
        "identical": 0,
        "within_tolerance": 0,
        "different": 1,
        "added": 1,
        "removed": 5,
    }
    [moved] = [unit for unit in units["units"] if unit["status"] == "different"]
    assert (moved["indexes"], moved["values"][0]["delta"]["absolute"]) == ([2, 0], 0.5)


def test_a_point_that_has_yet_to_run_is_not_said_to_have_moved(admin, ran, compare):
    done, waiting = ran(doubled, sweep("[1, 2]")), admin.submit(sweep("[1, 2]"))
    assert f"2 points of s (unfinished in run {waiting})" in compare(done, waiting)["verdict"]


def test_points_that_swap_results_disagree_though_their_statistics_match(ran, compare, monkeypatch):
    runs = [ran(lambda unit: {"y": unit.index}, sweep(values)) for values in ("[1, 2]", "[2, 1]")]
    found = compare(*runs, differences=True)
    assert not found["sections"]["summaries"] and found["agree"] is False
    assert "2 of 2 points moved" in found["verdict"]
    monkeypatch.setattr(overview, "ALIGNED_UNITS", 3)
    assert compare(*runs)["agree"] is None and compare(*runs, check=True)["agree"] is False


def test_a_sweep_that_only_one_run_has_is_a_difference(ran, compare):
    runs = ran(None, sweep("[1]")), ran(None)
    assert compare(*runs)["agree"] is compare(*reversed(runs))["agree"] is False


def test_outputs_compare_by_hash_and_then_by_their_numbers(ran, compare):
    before = {"same.bin": b"\0", "t.csv": "t,x\n0,1\n", "far.csv": "x,y\n1,1\n", "n.txt": "a", "old": ""}
    after = {"same.bin": b"\0", "t.csv": "t,x\n0,1.001\n", "far.csv": "x,y\n1,2\n", "n.txt": "b", "new": ""}
    runs = [ran({"took": n}, result={"outputs": files}) for n, files in enumerate((before, after))]
    [unit] = compare(*runs, route="compare/units/", rtol=0.01, ignore="a.took")["units"]
    assert {file["path"]: file["status"] for file in unit["outputs"]} == {
        "same.bin": "identical",
        "t.csv": "within_tolerance",
        "summary.json": "within_tolerance",
        "far.csv": "different",
        "n.txt": "different",
        "old": "removed",
        "new": "added",
    }
    assert compare(*runs, route="compare/units/", atol=1, ignore="a/n*,a/old")["agree"]


def test_text_outputs_and_logs_come_as_patches_point_by_point(ran, compare, monkeypatch):
    def run(values, n):
        def outputs(unit):
            return {"a.txt": f"{unit.point['mu']}\n{n}\n", "b.bin": b"\0%d" % n, "t.csv": f"t,x\n0,{n}\n"}

        def log(unit):
            return b"same\n" if unit.point["mu"] == "1" else b"\xff%d\n" % n

        return ran({}, sweep(values), result={"outputs": outputs, "log": log})

    runs = run("[1, 2]", 5), run("[2, 1]", 6)
    found = compare(*runs, route="compare/units/", patches="outputs,logs", unit=1, differences=True)
    shapes.UnitComparison.model_validate(found)
    [unit] = found["units"]
    text, binary, table = unit["outputs"]
    assert (text["patch"], binary["patch"]) == ("@@ -1,2 +1,2 @@\n 2\n-5\n+6\n", None)
    assert [(column["name"], column["first_row"]) for column in table["columns"]] == [("x", 1)]
    assert unit["log"] == {
        "status": "different",
        "patch": "@@ -1 +1 @@\n-\\xff5\n+\\xff6\n",
        "complete": True,
    }
    monkeypatch.setattr(units, "PATCH_BUDGET", 1)
    found = compare(*runs, route="compare/units/", patches="logs", outputs=False, differences=True)
    assert found["agree"] and [(u["point"], u["log"]["patch"]) for u in found["units"]] == [
        ({"mu": "2"}, None)
    ]


def test_long_logs_are_compared_from_where_they_part(ran, compare, browse, monkeypatch):
    monkeypatch.setattr(logs, "STEP", 64)
    monkeypatch.setattr(logs, "WINDOW", 256)
    log = b"".join(b"step %d\n" % n for n in range(1, 1001))
    texts = log, log, log.replace(b"step 700", b"went 700"), log + b"more"
    first, *others = (ran({}, result={"log": text}) for text in texts)
    same, edited, longer = (
        compare(first, other, route="compare/units/", patches="logs")["units"][0]["log"] for other in others
    )
    assert same == {"status": "identical", "patch": "", "complete": True}
    assert edited["patch"].startswith("@@ -697,7 +697,7 @@\n step 697\n") and not edited["complete"]
    assert edited["patch"].endswith("+went 700\n step 701\n step 702\n step 703\n")
    assert "step 1000\n+more" in longer["patch"] and longer["complete"]
    assert "went" in browse(f"/compare/unit/?runs={first},{others[1]}&task=a")


def test_a_diff_has_the_files_of_every_source_and_a_workflow_given_apart(admin, compare, monkeypatch):
    def submit(text, command):
        sources = [{"name": name, "snapshot": admin.snapshot({"x.py": text})} for name in ("source", "lib")]
        return admin.submit(f"tasks:\n- id: a\n  run: {command}\n", sources=sources)

    runs = submit("1\n", "one"), submit("2\n", "two")
    diff = compare(*runs, route="diff/")
    shapes.Diff.model_validate(diff)
    assert [file["path"] for file in diff["files"]] == ["source/x.py", "lib/x.py"] and diff["complete"]
    assert "-  run: one\n+  run: two\n" in diff["workflow"]
    assert compare(*runs, route="diff/", source="lib")["patch"].startswith("diff --git a/x.py b/x.py\n")
    assert compare(runs[0], runs[0], route="diff/")["patch"] == ""
    monkeypatch.setattr(code, "PATCH_BUDGET", 5)
    cut = compare(*runs, route="diff/")
    assert [file["lines_added"] for file in cut["files"]] == [1, None] and not cut["complete"]


def test_markdown_keeps_a_users_text_inside_its_cell(ran, admin):
    runs = ran({"note": "a|b\n<i>*", "max_e": 1}), ran({"note": "", "max_e": 3})
    text = admin.call("GET", f"compare/?runs={runs[0]},{runs[1]}&format=markdown").getvalue().decode()
    assert r'| a.note | "a\|b\\n\<i\>\*" | "" |' in text and "| a.max_e | 1 | 3 (× 3) |" in text


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("compare/", 400, "runs=1,2"),
        ("compare/?runs=RUN,x", 400, '"x" is not a run'),
        ("compare/?runs=RUN,999999", 404, "no run 999999"),
        ("compare/?group=nope", 404, '"nope"'),
        ("compare/?runs=RUN&rtol=nan", 400, "rtol must be"),
        ("compare/?runs=RUN&atol=-1", 400, "atol must be"),
        ("compare/?runs=RUN&baseline=999999", 400, "not among"),
        ("compare/?runs=RUN&sort=params.dy", 400, 'did you mean "params.dt"'),
        ("compare/?runs=RUN&format=cvs", 400, "not a format"),
        ("compare/units/?runs=RUN,RUN&task=b", 404, 'task "b"'),
        ("compare/units/?runs=RUN,RUN&unit=3", 404, "no unit 3"),
        ("compare/units/?runs=RUN,RUN&patches=log", 400, 'did you mean "logs"'),
        ("diff/?runs=RUN", 400, "two runs"),
    ],
)
def test_bad_requests_say_what_is_wrong(ran, admin, query, status, words):
    assert words in admin.call("GET", query.replace("RUN", str(ran({}))), expect=status).json()["detail"]


def test_comparisons_need_a_sign_in(client, server):
    assert {
        client.get(f"/api/v1/{path}/?runs=1,2").status_code for path in ("compare", "compare/units", "diff")
    } == {401}
    pages = [client.get(f"/compare/{tab}?runs=1,2") for tab in ("", "code/", "sweeps/", "outputs/", "unit/")]
    assert all(page.url.startswith("/sign-in/") for page in pages)


def test_the_number_of_queries_does_not_grow_with_the_runs(ran, compare, browse):
    workflow = "tasks: [{id: a, run: solve}, {id: s, run: solve, sweep: {count: 2}}]"
    runs = [ran({"x": n}, workflow, {"f": str(n)}, facts={"os": str(n)}) for n in range(12)]

    def queries(chosen):
        with CaptureQueriesContext(connection) as captured:
            assert len(compare(*chosen)["rows"]) == len(chosen)
            browse(f"/compare/?runs={','.join(map(str, chosen))}")
        return len(captured)

    queries(runs[:2])
    assert queries(runs[:3]) == queries(runs)
