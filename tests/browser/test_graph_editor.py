"""The graph beside the YAML, used as a newcomer would."""

import re
import tomllib

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible
from tests.browser.test_new_run import shown, submitted, write
from tests.stack import ROOT

PLUGIN = ROOT / "examples" / "plugin"
TWO = """\
tasks:
  - id: first   # kept
    run: echo 1
  - id: second
    run: echo 2
"""


def card(page, name):
    return page.locator("#graph").get_by_role("group", name=f"Task {name}", exact=True)


def field(page, label):
    return page.locator("#inspector").get_by_label(label, exact=True)


def settled(page):
    expect(page.locator("#new-run[data-ready]:not([data-checking])")).to_be_visible()


def add(page, kind, name, key, text):
    page.get_by_role("button", name=f"Add a {kind}").click()
    expect(field(page, "id")).to_have_value(kind)
    expect(field(page, key)).to_be_focused()
    page.keyboard.insert_text(text)
    field(page, "id").fill(name)
    page.keyboard.press("Enter")
    expect(card(page, name)).to_be_visible()


def start_drag(page, source, target):
    settled(page)
    card(page, source).locator(".outlet").first.hover()
    page.mouse.down()
    box = card(page, target).locator(".task-head").bounding_box()
    page.mouse.move(box["x"] + 30, box["y"] + 30, steps=3)


def test_a_three_task_sweep_is_drawn_from_nothing_and_runs(page, stack):
    page.goto("/new/")
    settled(page)
    page.get_by_role("button", name="Start empty").click()
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    add(page, "script", "prepare", "shell", 'echo 10 > "$SIMWEB_OUT/base"')
    add(page, "command", "solve", "run", "awk '{print $1 * {{ x }}}' {{ inputs.prepare }}/base")
    expect(card(page, "solve")).to_have_class(re.compile("wrong"))
    expect(field(page, "run")).to_have_attribute("aria-invalid", "true")

    page.locator("#inspector summary", has_text="Sweep").click()
    field(page, "New name in grid").fill("x")
    field(page, "New value in grid").fill("1, 2, 3e0")
    page.keyboard.press("Enter")
    expect(field(page, "Value of x")).to_have_value("1, 2, 3e0")
    start_drag(page, "prepare", "solve")
    page.mouse.up()
    expect(card(page, "solve")).to_contain_text("3 units")

    add(page, "command", "report", "run", "grep -c , {{ inputs.solve }}/units.csv")
    start_drag(page, "solve", "report")
    page.mouse.up()
    expect(page.locator("#problems")).to_have_text("The workflow is valid.")
    drawn = shown(page).input_value()
    start_drag(page, "report", "prepare")
    expect(page.locator("#drawing-status")).to_contain_text("would make a cycle")
    page.mouse.up()
    expect(page.locator("#drawing-status")).to_contain_text("prepare → solve → report → prepare")
    assert "grid: {x: [1, 2, 3e0]}" in drawn
    assert_accessible(page)

    run = submitted(page, stack)
    assert stack.get(f"runs/{run['id']}/workflow/")["text"] == drawn
    assert [stack.unit_log(run, "solve", index) for index in range(3)] == [b"10\n", b"20\n", b"30\n"]
    assert stack.unit_log(run, "report") == b"4\n"


@pytest.mark.slow
def test_the_keyboard_alone_connects_edits_deletes_and_undoes(page):
    page.goto("/new/")
    write(page, TWO)
    expect(field(page, "id")).to_have_count(0)  # the cursor is in no task
    page.keyboard.press("ArrowUp")
    expect(field(page, "id")).to_have_value("second")

    card(page, "first").locator(".task-head").focus()
    for key in ("Tab", "Enter", "ArrowDown", "Shift+Enter"):
        page.keyboard.press(key)
    connected = TWO + "    after: [first]\n"
    expect(shown(page)).to_have_value(connected)
    expect(card(page, "second")).to_contain_text("after")

    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(field(page, "id")).to_be_focused()
    page.keyboard.press("Control+a")
    page.keyboard.type("one")
    page.keyboard.press("Tab")
    page.keyboard.type("echo one\n")
    renamed = connected.replace("first", "one").replace("echo 1", "echo one")
    expect(shown(page)).to_have_value(renamed)
    expect(card(page, "one")).to_contain_text("echo one")

    page.keyboard.press("Escape")
    page.keyboard.press("Delete")
    expect(shown(page)).to_have_value("tasks:\n  - id: second\n    run: echo 2\n")
    page.keyboard.press("Control+z")
    expect(shown(page)).to_have_value(renamed)
    for _ in range(3):
        page.keyboard.press("Control+z")
    expect(shown(page)).to_have_value(TWO)
    page.keyboard.press("Control+Shift+z")
    expect(shown(page)).to_have_value(connected)


@pytest.mark.slow
def test_a_field_that_is_not_yet_in_the_yaml_is_neither_lost_nor_passed_over(page):
    page.excused.append("ERR_INTERNET_DISCONNECTED")
    page.goto("/new/")
    write(page, TWO)
    card(page, "first").locator(".task-head").click()
    expect(field(page, "id")).to_have_value("first")
    field(page, "id").fill("second")
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#notices")).to_contain_text('There is a task "second" already')
    page.get_by_role("button", name="Discard the change").click()
    expect(field(page, "id")).to_have_value("first")

    page.context.set_offline(True)
    field(page, "run").fill("echo offline")
    expect(page.locator("#drawing-status")).to_contain_text("can't be reached")
    page.context.set_offline(False)
    page.reload()
    expect(shown(page)).to_have_value(re.compile("echo offline"))


@pytest.mark.slow
def test_a_plugins_types_are_in_the_palette_with_their_settings_inputs_and_outputs(page, stack, tmp_path):
    record = tmp_path / "walks-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: walks\nVersion: 1\n")
    entries = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = [f"{name} = {target}" for name, target in entries["simweb.task_types"].items()]
    (record / "entry_points.txt").write_text("\n".join(["[simweb.task_types]", *lines]))
    stack.add_worker("plugged", env={"PYTHONPATH": f"{tmp_path}:{PLUGIN}"})
    walk, archive = entries["simweb.task_types"]

    page.goto("/new/")
    settled(page)
    page.get_by_role("button", name="Start empty").click()
    for name in (walk, archive):
        page.locator("#palette summary").click()
        page.locator(f"[data-type='{name}']").click()
        expect(field(page, "type")).to_have_value(name)
    first, second = page.locator("#graph .task").all()
    expect(second).to_contain_text("files is needed")
    first.get_by_role("button", name="Connect the output histogram").click()
    second.locator(".task-head").click()
    expect(shown(page)).to_have_value(re.compile(r"inputs: \{files: \S+\.histogram\}"))

    first.locator(".task-head").click()
    field(page, "steps").fill("many")
    expect(field(page, "steps")).to_have_attribute("aria-invalid", "true")
