"""Fields through the server: findings, readers, arrays and plots."""

import html
import io
import json
import os
import re
import subprocess

import numpy as np
import pytest
from django.conf import settings

from runs.comparison import file_jobs
from runs.messaging import notices
from runs.operations import long_comparisons
from runs.store import findings
from simweb_formats.child import Child
from tests.redis_server import redis_client

__all__ = ["redis_client"]

U = np.arange(1.0, 151.0).reshape(5, 5, 6)


def npz(**arrays):
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()


@pytest.fixture
def pair(ran):
    """`pair(old, new)` gives two runs with those outputs."""
    return lambda *sides: [ran(result={"outputs": outputs}) for outputs in sides]


@pytest.fixture
def outputs(compare):
    return lambda runs, **options: compare(*runs, route="compare/units/", **options)["units"][0]["outputs"]


def test_a_finding_is_kept_for_its_hashes_and_tolerance(pair, outputs, monkeypatch):
    runs = pair({"f.npz": npz(u=U), "x.bin": b"\0a"}, {"f.npz": npz(u=U * 1.001), "x.bin": b"\0b"})
    field, blob = outputs(runs, rtol=0.01)
    assert (field["status"], field["columns"][0]["index"]) == ("within_tolerance", [4, 4, 5])
    assert "compared only by hash" in blob["detail"]
    assert outputs(runs)[0]["status"] == "different"
    monkeypatch.setattr(Child, "call", lambda *_, **__: pytest.fail("read again"))
    assert outputs(runs, rtol=0.01) == [field, blob]


def test_many_files_share_one_reader(pair, outputs, monkeypatch):
    runs = pair(*({f"{n}.txt": f"many {n} {side}" for n in range(50)} for side in (1, 2)))
    started = []
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **more: started.append(1) or start(*args, **more))
    assert {file["basis"] for file in outputs(runs)} == {"compared"}
    assert len(started) <= 1


def test_cleanup_takes_only_the_findings_of_files_that_are_gone():
    kept, gone = (findings.name_of("a" * 64, other * 64, "x") for other in "bc")
    for name in (kept, gone):
        findings.keep(name, findings.Finding("different"))
        os.utime(settings.DATA / "findings/aa" / name, (0, 0))
    assert [os.path.basename(path) for path, _ in findings.unneeded({"a" * 64, "b" * 64}, 1)] == [gone]


def test_a_long_comparison_is_pending_until_the_background_has_done_it(
    pair, browse, redis_client, monkeypatch
):
    monkeypatch.setattr(notices, "client", lambda: redis_client)
    monkeypatch.setattr(file_jobs, "QUICK_BYTES", 0)
    monkeypatch.setattr("runs.comparison.outputs.PAGE_SECONDS", 0)
    runs = pair({"long.npz": npz(u=U)}, {"long.npz": npz(u=U + 2)})
    page = f"/compare/outputs/?runs={runs[0]},{runs[1]}"
    file_jobs.offer_service()
    assert "being compared (0%)" in browse(page)
    long_comparisons.compare_listed()
    assert "u moved, by up to 2" in browse(page)
    assert not list(file_jobs.listed())


def test_an_array_is_drawn_for_each_run_with_the_difference(pair, admin):
    spiked = U.copy()
    spiked[3, 1, 2] = np.nan
    old, new = pair({"f.npz": npz(u=U)}, {"f.npz": npz(u=spiked)})

    def get(**query):
        return admin.get(f"/api/v1/runs/{new}/tasks/a/units/0/arrays/", {"path": "f.npz", **query})

    assert [(one["name"], one["shape"]) for one in get().json()["arrays"]] == [("u", [5, 5, 6])]
    view = get(array="u", baseline=old, near="3,1,2").json()["view"]
    assert (view["kind"], view["at"], view["values"][0]) == ("slice", "3,:,:", U[3].tolist())
    assert view["difference"][1] == [0, 0, "Infinity", 0, 0, 0]
    curve = get(array="u", at="-1,0,2:4").json()["view"]
    assert (curve["x"], curve["values"]) == ([2, 3], [U[-1, 0, 2:4].tolist()])
    for query, message in [
        ({"array": "v"}, 'no array "v"'),
        ({"array": "u", "at": "9,:,:"}, "outside axis 0"),
        ({"array": "u", "at": ":"}, "each of its 3 axes"),
        ({"path": "g.npz"}, "no output"),
    ]:
        assert message in get(**query).json()["detail"]


def table(changes):
    rows = np.column_stack([np.arange(20_000), np.ones((20_000, 9))])
    for index, value in changes.items():
        rows[index] = value
    text = io.StringIO()
    np.savetxt(text, rows, "%g", ",", header="t,a,b,c,d,e,f,g,h,tenth", comments="")
    return text.getvalue()


def test_plots_reach_late_rows_late_columns_and_nans(pair, browse):
    runs = pair({"t.csv": table({})}, {"t.csv": table({(15_002, 9): 7, (17_001, 1): np.nan})})
    page = browse(f"/compare/unit/?runs={runs[0]},{runs[1]}&task=a&unit=0")
    old, new = map(dict, json.loads(html.unescape(re.search('data-curves="(.*?)"', page)[1])))
    assert new["tenth"][new["t"].index(15_002)] == 7 and set(old["tenth"]) == {1}
    assert new["a"][new["t"].index(17_001)] == "NaN"
    assert "All 20,000 rows are covered" in page and "Not plotted: 3 more columns" in page
    page = browse(f"/runs/{runs[1]}/tasks/a/units/0/outputs/?path=t.csv")
    quick = dict(json.loads(re.search(r'application/json">(\[\["t".*?)</script>', page)[1]))
    assert quick["tenth"][quick["t"].index(15_002)] == 7


def test_the_verdict_names_the_atol_that_would_cover_values_near_zero(pair, compare):
    def run(p, error):
        return {"f.npz": npz(p=np.array(p)), "sum.txt": f"error {error}\n"}

    base, close, moved, lost = pair(
        run([1e-9, 4.0], 1e-18), run([3.5e-8, 4.001], 5e-12), run([3.5e-8, 5.0], 0), run([np.nan, 4.0], 0)
    )
    found = compare(base, close, rtol=1e-3, check=True, outputs=True)
    assert found["check"]["result"] == "failed"
    assert "only values near zero moved" in found["verdict"] and "an atol of 4e-08 " in found["verdict"]
    assert compare(base, close, rtol=1e-3, atol=4e-8, check=True, outputs=True)["check"]["result"] == "passed"
    for other in (moved, lost):
        assert "near zero" not in compare(base, other, rtol=1e-3)["verdict"]


def test_only_a_field_that_was_left_out_is_called_ignored(pair, compare):
    runs = pair({"f.npz": npz(u=U, time=1)}, {"f.npz": npz(u=U, time=2)})
    assert "Ignored: 1 field (a/f.npz:time)." in compare(*runs, ignore="*:t*")["verdict"]
    assert "Ignored" not in compare(*runs, ignore="a/f.npz:tmie")["verdict"]
