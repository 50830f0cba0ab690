"""Fields on a real server: the pages, the background, the command line and `reproduce`."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits

SOLVER = """
import json, os, sys, time
import h5py, meshio, numpy as np

out, bump = os.environ["SIMWEB_OUT"], float(sys.argv[1])
x, y = np.meshgrid(np.linspace(0, 1, 400), np.linspace(0, 1, 300))
u = 2 + np.sin(6 * x) * np.cos(4 * y) + bump * np.exp(-200 * ((x - 0.7) ** 2 + (y - 0.3) ** 2))
with h5py.File(f"{out}/field.h5", "w") as file:
    file.create_dataset("u", data=[u / 3, u, u / 2], track_times=True)
    file["profile"] = u[90]
    file["u"].attrs["units"] = "K"
points = np.column_stack([one[::15, ::20].ravel() for one in (x, y, 0 * x)])
values = {"u": u[::15, ::20].ravel()}
meshio.Mesh(points, [("vertex", np.arange(len(points))[:, None])], values).write(f"{out}/mesh.vtu")
probe = np.column_stack([x[0], u[90], u[0]])
probe[100, 2] = np.nan if bump else probe[100, 2]
np.savetxt(f"{out}/probe.csv", probe, delimiter=",", header="x,middle,edge")
with open(os.environ["SIMWEB_PROGRESS"], "a") as file:
    file.writelines(json.dumps({"step": n, "residual": 10.0**-n}) + "\\n" for n in range(5))
"""


@pytest.fixture(scope="module")
def runs(stack):
    task = {"id": "solve", "run": [sys.executable, "solver.py", "{{ bump }}"]}
    workflow = {"params": {"bump": 0}, "tasks": [task]}
    submitted = [stack.submit(workflow, {"solver.py": SOLVER}, params={"bump": n}) for n in ("0", "0.5")]
    return [stack.wait(run)["id"] for run in submitted]


@pytest.mark.slow
def test_a_points_page_shows_where_each_field_moved(page, runs):
    page.goto(f"/compare/unit/?runs={runs[0]},{runs[1]}&task=solve&unit=0")
    card = page.locator("section", has=page.get_by_role("heading", name="field.h5"))
    expect(card.get_by_role("row", name="u different")).to_contain_text("[1, 90, 279]", timeout=60_000)
    card.get_by_label("Array").select_option("u")
    expect(card.get_by_label("Part")).to_have_value("1,:,:")
    expect(card.locator(".hm image")).to_have_count(3)
    expect(page.locator(".overlays .legend").get_by_text("not finite")).to_be_visible()
    assert_accessible(page)
    assert_fits(page)
    card.get_by_label("Part").fill("1,90,:")
    card.get_by_role("button", name="Show").click()
    expect(card.locator(".scatterlayer .js-line")).to_have_count(3)
    page.locator("#progress").get_by_label("Log y").check()
    page.wait_for_function("document.querySelector('#progress .plot').layout.yaxis.type === 'log'")


def test_a_files_arrays_can_be_browsed(page, runs):
    page.goto(f"/runs/{runs[1]}/tasks/solve/units/0/outputs/?path=field.h5")
    expect(page.get_by_role("row", name="u:units")).to_contain_text("K")
    expect(page.locator(".hm image")).to_have_count(1)
    page.locator("select[name=array]").select_option("profile")
    expect(page.locator(".scatterlayer .js-line")).to_have_count(1)


def test_the_command_line_prints_part_of_an_array(stack, runs):
    asked = ["arrays", runs[1], "solve", "field.h5"]
    assert "3 × 300 × 400" in stack.cli(*asked, check=True).stdout
    lines = stack.cli(
        *asked, "u", "--at", "1,90,279:281", "--baseline", runs[0], check=True
    ).stdout.splitlines()
    assert lines[0] == "axis 2,baseline,value,difference"
    assert float(lines[1].split(",")[3]) == pytest.approx(0.5, rel=0.01)


def test_a_run_is_reproduced_though_its_files_carry_their_times(stack):
    script = """
import os, time, h5py, pypdf
out = os.environ["SIMWEB_OUT"]
with h5py.File(f"{out}/f.h5", "w") as file:
    file.create_dataset("u", data=[1.0], track_times=True)
document = pypdf.PdfWriter()
document.add_blank_page(9, 9)
document.add_metadata({"/CreationDate": f"D:{time.time_ns()}"})
document.write(f"{out}/plot.pdf")
"""
    run = stack.wait(
        stack.submit({"tasks": [{"id": "a", "run": [sys.executable, "s.py"]}]}, {"s.py": script})
    )
    assert json.loads(stack.cli("reproduce", run["id"], "--json", check=True).stdout)["reproduced"]
