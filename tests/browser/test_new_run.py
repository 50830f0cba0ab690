import re
import shutil

import pytest
from playwright.sync_api import expect

DEEP = "a folder with a long name, " * 5 + "é"


def write(page, text):
    page.locator(".ace_content").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def submitted(page, stack):
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")
    return stack.run(re.search(r"/runs/(\d+)/", page.url)[1])


def test_the_editor_shows_problems_at_their_lines_and_then_the_plan(page, stack):
    text = "params: {word: hello, n: 1e-3}\ntasks:\n  - id: say\n    rnu: echo {{ word }} {{ n }}\n"
    page.goto("/new/")
    write(page, text)
    expect(page.locator("#problems")).to_contain_text('Line 4: unknown key "rnu"')
    expect(page.locator(".ace_gutter-cell.ace_error").last).to_have_text("4")
    page.get_by_label("word").fill("two  words")

    text = text.replace("rnu", "run").replace("1e-3", "2e-3") + "    sweep: {count: 3}\n"
    write(page, text)
    expect(page.locator("#problems")).to_have_text("The workflow is valid.")
    expect(page.locator("#preview .node")).to_have_text(re.compile(r"say\s+3 units"))
    expect(page.get_by_label("n", exact=True)).to_have_value("2e-3")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download YAML").click()
    assert download.value.path().read_text() == text

    run = submitted(page, stack)
    assert stack.unit_log(run, "say") == b"two  words 2e-3\n"
    assert stack.get(f"runs/{run['id']}/workflow/")["text"] == text


@pytest.fixture
def study(tmp_path):
    folder = tmp_path / "study"
    (folder / DEEP).mkdir(parents=True)
    (folder / DEEP / "data.txt").write_text("from the upload\n")
    (folder / "show").write_text("#!/bin/sh\ncat */data.txt\n")
    (folder / "show").chmod(0o755)
    (folder / "study.yaml").write_text("tasks: [{id: show, run: ./show}]\n")
    return folder


def test_an_uploaded_folder_runs_without_its_secrets(page, stack, study):
    (study / ".env").write_text("KEY=1")
    (study / "deploy").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn")
    page.goto("/new/")
    page.get_by_label("Upload", exact=True).check()
    with page.expect_response("**/snapshots/") as upload:
        page.get_by_label("Choose a folder").set_input_files(study)
    assert upload.value.json()["left_out"] == []  # they never left the browser
    expect(page.get_by_text("Uploaded 3 files. Left out as secrets: .env, deploy")).to_be_visible()
    run = submitted(page, stack)
    assert (run["name"], stack.unit_log(run, "show")) == ("study", b"from the upload\n")
    assert run["sources"][0]["left_out"] == [
        {"path": name, "reason": "secret"} for name in (".env", "deploy")
    ]


def test_an_uploaded_archive_runs_in_its_workflows_folder(page, stack, study, tmp_path):
    (tmp_path / "broken.zip").write_text("not an archive")
    (study / ".env").write_text("KEY=1")
    page.excused.append("400")
    page.goto("/new/")
    page.get_by_label("Upload", exact=True).check()
    page.get_by_label("Choose a zip or tar").set_input_files(tmp_path / "broken.zip")
    expect(page.get_by_text("The upload failed: the upload is not a whole tar or zip file")).to_be_visible()

    page.get_by_label("Choose a zip or tar").set_input_files(
        shutil.make_archive(study, "zip", tmp_path, "study")
    )
    expect(page.get_by_text("Uploaded 3 files. Left out as secrets: study/.env")).to_be_visible()
    run = submitted(page, stack)
    assert (run["directory"], stack.unit_log(run, "show")) == ("study", b"from the upload\n")


def test_a_workflow_outlasts_going_back_and_signing_in_again(page, stack):
    page.goto("/new/")
    write(page, "{params: {word: mine}, tasks: [{id: say, run: 'echo {{ word }}'}]}")
    expect(page.get_by_label("word")).to_have_value("mine")
    page.get_by_role("link", name="Hosts").first.click()
    expect(page.get_by_role("heading", name="Hosts")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("word")).to_have_value("mine")

    cookies = page.context.cookies()
    page.context.clear_cookies(name=re.compile("^simweb"))
    page.get_by_label("word").fill("ours")
    expect(page.locator("#problems")).to_contain_text("you are signed out")
    # Signing in gives a new token against CSRF.
    page.context.add_cookies([c | {"value": "x" * 32} if c["name"] == "csrftoken" else c for c in cookies])
    assert submitted(page, stack)["params"] == {"word": "ours"}
