"""`simweb open`, as a real process beside a real working tree."""

import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible
from tests.browser.test_graph_editor import card, field, settled
from tests.browser.test_new_run import shown, submitted, write
from tests.stack import SIMWEB, until

BY_HAND = """\
\ufeff# Étude, saved on Windows\r
params: {dt: 1e-3,   steps: 007}\r
\r
tasks:\r
- id: solve\r
  run: cat   notes.txt    # the solver\r
  resources:\r
      cpus: 1    # for now\r
      time: '5m'\r
""".encode()


def git(folder, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def file(tmp_path):
    (tmp_path / "case").mkdir()
    (tmp_path / "case" / "study.yaml").write_bytes(BY_HAND)
    (tmp_path / "case" / "notes.txt").write_text("old\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        git(tmp_path, *words)
    return tmp_path / "case" / "study.yaml"


@contextmanager
def opened(stack, file):
    """Gives the link that it prints."""
    with subprocess.Popen(
        [*SIMWEB, "open", file], env=stack.env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


def save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def test_one_value_is_changed_and_only_its_line_changes_on_disk(page, stack, file, tmp_path):
    with opened(stack, file) as link:
        page.goto(link)
        expect(card(page, "solve")).to_contain_text("1 unit")
        settled(page)
        field(page, "cpus").fill("0.5")
        save(page)
        until(lambda: file.read_bytes() != BY_HAND)
        expect(page.locator("#file-state")).to_have_text("Saved")
        assert file.read_bytes() == BY_HAND.replace(b"cpus: 1 ", b"cpus: 0.5 ")
        assert git(tmp_path, "status", "--porcelain") == "M case/study.yaml"

        file.with_name("notes.txt").write_text("new\n")
        git(tmp_path, "commit", "-am", "Go on")
        run = submitted(page, stack, "Run")
    assert stack.unit_log(run, "solve") == b"new\n"
    assert (run["sources"][0]["commit"], run["directory"]) == (git(tmp_path, "rev-parse", "HEAD"), "case")


@pytest.mark.slow
def test_a_change_on_disk_shows_up_or_is_a_conflict_and_the_draft_outlasts_the_command(page, stack, file):
    with opened(stack, file) as link:
        page.goto(link)
        settled(page)
        file.write_text("name: first\n")
        expect(shown(page)).to_have_value("name: first\n")

        write(page, "name: mine\n")
        file.write_text("name: theirs\n")
        save(page)
        expect(page.locator("#notice-save")).to_contain_text("has changed on disk")
        expect(page.locator("#notice-conflict")).to_contain_text("+name: theirs")
        assert_accessible(page)
        assert file.read_text() == "name: theirs\n"
        page.reload()
        page.get_by_role("button", name="Keep mine").click()
        save(page)
        until(lambda: file.read_text() == "name: mine\n")
        write(page, "name: unsaved\n")

    expect(page.locator("#notices")).to_contain_text("simweb open has stopped")
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the draft").click()
    assert download.value.path().read_text() == "name: unsaved\n"
    page.get_by_role("button", name="Run", exact=True).click()
    expect(page.locator("#notice-submit")).to_contain_text("has stopped")

    with opened(stack, file) as again:
        assert again == link
        assert "open already" in stack.cli("open", file).stderr
        expect(page.locator("#file-state")).to_have_text("Not saved")
        save(page)
        until(lambda: file.read_text() == "name: unsaved\n")


@pytest.mark.slow
def test_a_file_that_is_not_there_yet_is_made_by_save(page, stack, tmp_path):
    with opened(stack, tmp_path / "new.yaml") as link:
        page.goto(link)
        write(page, "name: new\n")
        page.keyboard.press("Control+s")
        expect(page.locator("#file-state")).to_have_text("Saved")
    assert (tmp_path / "new.yaml").read_text() == "name: new\n"
