"""What a new user does on the first day, by clicking only."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, first_link

DIVIDES = """
name: divides
params: {divisor: 0}
tasks:
  - id: divide
    sweep: {grid: {n: [6, 12, 18]}}
    run: python3 divide.py {{ n }} {{ divisor }}
"""
BOWL = """
name: bowl
tasks:
  - id: solve
    sweep: {grid: {a: [1, 2, 3, 4], b: [10, 20, 30]}}
    shell: |
      a=$SIMWEB_PARAM_a b=$SIMWEB_PARAM_b
      echo "{\\"cost\\": $(( (a-3)*(a-3) + (b-20)*(b-20) + 1 ))}" > $SIMWEB_OUT/summary.json
"""


def run_state(page):
    return page.locator(".page-head .pill")


def test_a_new_user_signs_in_runs_the_example_and_comes_back_with_a_password(new_stack, new_page):
    stack = new_stack()
    page = new_page(stack)
    page.goto("/")
    expect(page.get_by_role("heading", name="Sign in to simweb")).to_be_visible()
    assert_accessible(page)

    page.goto(first_link(stack))
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("link", name="Start your first run").click()
    expect(page.locator("#problems")).to_have_text("The workflow is valid.")
    page.get_by_role("button", name="Submit run").click()
    expect(run_state(page)).to_have_text("Succeeded")
    expect(page.locator("#results")).to_contain_text("settling_time")

    page.get_by_label("Account of").click()
    page.get_by_role("link", name="My account").click()
    page.get_by_label("New password", exact=True).fill("a long way round")
    page.get_by_label("New password again").fill("a long way round")
    page.get_by_role("button", name="Set password").click()
    expect(page.get_by_text("Your password is set.")).to_be_visible()
    other_tab = page.context.new_page()
    other_tab.goto("/hosts/")
    expect(other_tab.locator("#connection")).to_have_text("Live")
    page.get_by_label("Account of").click()
    page.get_by_role("button", name="Sign out").click()
    expect(other_tab.get_by_role("heading", name="Sign in to simweb")).to_be_visible()
    page.goto("/runs/1/")
    page.get_by_label("Name").fill(stack.get("me/")["name"])
    page.get_by_label("Password").fill("a long way round")
    page.get_by_label("Password").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("spring #1")


def test_a_failure_leads_to_its_cause_and_to_a_fixed_rerun(page, stack):
    script = "import sys\nprint(int(sys.argv[1]) / int(sys.argv[2]))\n"
    failed = stack.wait(stack.submit(DIVIDES, files={"divide.py": script}))
    page.goto("/?view=failed")
    page.get_by_role("link", name=f"divides #{failed['id']}").click()

    cause = page.locator(".failure")
    expect(cause.get_by_role("heading")).to_have_text("3 units of divide failed alike: exit code 1")
    expect(cause.locator(".line").last).to_have_text("ZeroDivisionError: division by zero")
    expect(cause).to_contain_text("divisor=0, n=6")

    page.get_by_role("link", name="Rerun with changes").click()
    page.get_by_label("divisor").fill("3")
    page.get_by_role("button", name="Submit run").click()
    expect(run_state(page)).to_have_text("Succeeded")
    fixed = stack.run(re.search(r"/runs/(\d+)/", page.url)[1])
    assert (fixed["rerun_of"], fixed["sources"]) == (failed["id"], failed["sources"])
    assert stack.unit_log(fixed, "divide", 2) == b"6.0\n"


@pytest.mark.slow
def test_a_sweep_leads_to_its_best_point_by_table_and_by_plot(page, stack):
    run = stack.wait(stack.submit(BOWL))
    page.goto(f"/runs/{run['id']}/")
    page.get_by_role("link", name="Units and plots").click()
    page.locator("#units").get_by_role("link", name="cost").click()
    expect(page.locator("#units tbody th").first).to_have_text("Unit 7")

    page.get_by_label("Filter units").fill("b=30 cost<=102")
    expect(page.locator("#units tbody th")).to_have_text(["Unit 8", "Unit 5", "Unit 11"])
    expect(page.locator(".scatterlayer .point")).to_have_count(3)
    page.get_by_label("Filter units").fill("cots<2")
    expect(page.locator("#units")).to_contain_text('did you mean "cost"?')
    page.get_by_label("Filter units").fill("")

    page.get_by_label("Heat map").check()
    expect(page.locator(".heatmaplayer image")).to_have_count(1)
    page.get_by_label("Parallel").check()
    expect(page.locator(".scatterlayer .js-line")).to_have_count(12)
    page.get_by_label("Scatter").check()
    page.get_by_label("Log y").check()
    page.reload()
    expect(page.get_by_label("Log y")).to_be_checked()
    points = page.locator(".scatterlayer .point")
    expect(points).to_have_count(12)
    max(points.all(), key=lambda point: point.bounding_box()["y"]).click(force=True)
    expect(page.get_by_role("heading", level=1)).to_have_text("solve unit 7")
    expect(page.locator("#params dd")).to_have_text(["3", "20"])


def test_two_ticked_runs_lead_to_their_comparison(page, stack):
    workflow = """
    name: pair
    params: {gain: 1}
    tasks:
      - id: amplify
        shell: 'echo "{\\"level\\": $((SIMWEB_PARAM_gain * 111))}" > $SIMWEB_OUT/summary.json'
    """
    ids = [stack.wait(stack.submit(workflow, params={"gain": gain}))["id"] for gain in "27"]
    page.goto("/")
    page.get_by_label("Search runs").fill("pair")
    expect(page.locator("#runs tbody tr")).to_have_count(2)
    page.get_by_text("Columns").click()
    page.get_by_label("params.gain").check()
    page.get_by_label("Another column's key").press_sequentially("amplify.level\n")
    page.get_by_role("link", name="amplify.level").press("Enter")
    expect(page.locator("#runs .value")).to_have_text(["2", "222", "7", "777"])

    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="Compare").click()
    expect(page).to_have_url(f"{stack.url}/compare/?runs={ids[0]},{ids[1]}")
    expect(page.get_by_role("row").filter(has_text="level").filter(has_text="777").first).to_contain_text(
        "222"
    )


@pytest.mark.slow
def test_the_command_shown_for_a_new_host_brings_it_online(new_stack, signed_in_page):
    stack = new_stack("--no-worker")
    page, waiting = signed_in_page(stack), signed_in_page(stack)
    run = stack.submit("tasks: [{id: hello, run: echo hello}]")
    waiting.goto(f"/runs/{run['id']}/")
    expect(waiting.get_by_role("heading", name="Why hello is waiting")).to_be_visible()

    page.goto("/hosts/")
    page.get_by_role("link", name="Add the first host").click()
    page.get_by_label("Name").fill("bench-2")
    page.get_by_role("button", name="Get its command").click()
    expect(page.get_by_text("Waiting for bench-2 to connect")).to_be_visible()
    setting, program, *arguments = shlex.split(page.locator(".command code").inner_text())
    assert program == "simweb"
    stack._spawn(
        [*stack.command, *arguments], stack.plain_env | dict([setting.split("=", 1)]), stack.log_file
    )

    expect(page.get_by_text("bench-2 is online")).to_be_visible()
    expect(run_state(waiting)).to_have_text("Succeeded")
    page.get_by_role("link", name="See it among the hosts").click()
    page.get_by_role("button", name="Drain").click()
    expect(page.get_by_role("region", name="bench-2")).to_contain_text("Draining")
    assert stack.host("bench-2")["draining"]
