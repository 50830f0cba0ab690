import re
import shutil

import pytest
from playwright.sync_api import expect

DEEP = "a folder with a long name, " * 5 + "é"


def write(page, text):
    expect(page.locator("#new-run[data-ready]")).to_be_visible()
    page.locator(".ace_content").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def open_for_upload(page, address="/new/"):
    page.goto(address)
    expect(page.locator("#new-run[data-ready]")).to_be_visible()
    page.get_by_label("Upload", exact=True).check()


def shown(page):
    return page.locator("[name=workflow]")


def submitted(page, stack, button="Submit run"):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")
    return stack.run(re.search(r"/runs/(\d+)/", page.url)[1])


def test_the_editor_shows_problems_at_their_lines_and_then_the_plan(page, stack):
    text = "params: {word: hello, n: 1e-3}\ntasks:\n  - id: say\n    rnu: echo {{ word }} {{ n }}\n"
    page.goto("/new/")
    write(page, text)
    expect(page.locator("#problems")).to_contain_text('Line 4: unknown key "rnu"')
    expect(page.locator(".ace_gutter-cell.ace_error").last).to_have_text("4")
    page.get_by_label("word", exact=True).fill("two  words")

    text = text.replace("rnu", "run").replace("1e-3", "2e-3") + "    sweep: {count: 3}\n"
    write(page, text)
    expect(page.locator("#problems")).to_contain_text("The workflow is valid.")
    expect(page.locator("#graph .task")).to_contain_text("3 units")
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
    open_for_upload(page)
    with page.expect_response("**/snapshots/") as upload:
        page.get_by_label("Choose a folder").set_input_files(study)
    assert upload.value.json()["left_out"] == []  # they never left the browser
    expect(page.get_by_text("uploaded 3 files. Left out as secrets: .env, deploy")).to_be_visible()
    run = submitted(page, stack)
    assert (run["name"], stack.unit_log(run, "show")) == ("study", b"from the upload\n")
    assert run["sources"][0]["left_out"] == [
        {"path": name, "reason": "secret"} for name in (".env", "deploy")
    ]


def test_an_uploaded_archive_runs_in_its_workflows_folder(page, stack, study, tmp_path):
    (tmp_path / "broken.zip").write_text("not an archive")
    (study / ".env").write_text("KEY=1")
    page.excused.append("400")
    open_for_upload(page)
    page.get_by_label("Choose a zip or tar").set_input_files(tmp_path / "broken.zip")
    expect(page.get_by_text("The upload failed: the upload is not a whole tar or zip file")).to_be_visible()

    page.get_by_label("Choose a zip or tar").set_input_files(
        shutil.make_archive(study, "zip", tmp_path, "study")
    )
    expect(page.get_by_text("uploaded 3 files. Left out as secrets: study/.env")).to_be_visible()
    run = submitted(page, stack)
    assert (run["directory"], stack.unit_log(run, "show")) == ("study", b"from the upload\n")


@pytest.mark.slow
def test_a_workflow_outlasts_going_back_and_signing_in_again(page, stack):
    page.goto("/new/")
    write(page, "{params: {word: mine}, tasks: [{id: say, run: 'echo {{ word }}'}]}")
    expect(page.get_by_label("word", exact=True)).to_have_value("mine")
    page.get_by_role("link", name="Hosts").first.click()
    expect(page.get_by_role("heading", name="Hosts")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("word", exact=True)).to_have_value("mine")

    cookies = page.context.cookies()
    page.context.clear_cookies(name=re.compile("^simweb"))
    page.get_by_label("word", exact=True).fill("ours")
    expect(page.locator("#problems")).to_contain_text("you are signed out")
    # Signing in gives a new token against CSRF.
    page.context.add_cookies([c | {"value": "x" * 32} if c["name"] == "csrftoken" else c for c in cookies])
    assert submitted(page, stack)["params"] == {"word": "ours"}


STUDY = "tasks: [{id: show, run: ./show}]\n"
CONDA = "name: lab\ndependencies: [python]\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [("workflow.yaml", STUDY), ("workflow.json", '{"tasks": [{"id": "show", "run": "./show"}]}')],
)
@pytest.mark.slow
def test_an_uploads_workflow_is_found_among_its_other_files(page, stack, study, name, text):
    (study / "environment.yml").write_text(CONDA)
    (study / name).write_text(text)
    open_for_upload(page)
    page.get_by_label("Choose a folder").set_input_files(study)
    expect(shown(page)).to_have_value(text)
    expect(page.get_by_label("The workflow from it").locator("option")).to_have_text(
        ["None: the editor's own text", name, "study.yaml"]
    )
    assert stack.unit_log(submitted(page, stack), "show") == b"from the upload\n"


@pytest.mark.slow
def test_an_upload_with_no_workflow_leaves_nothing_to_run(page, study):
    (study / "study.yaml").unlink()
    (study / "environment.yml").write_text(CONDA)
    open_for_upload(page)
    page.get_by_label("Choose a folder").set_input_files(study)
    expect(page.locator("#notices")).to_contain_text("The upload holds no workflow")
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#notices")).to_contain_text("Nothing was submitted")


def test_a_mended_default_runs_and_an_override_is_marked_and_reset(page, stack):
    text = "params: {shift: 1}\ntasks: [{id: say, run: 'echo {{ shift }}'}]\n"
    first = stack.submit(text, params={"shift": "0"})["id"]
    page.goto(f"/new/?from={first}")
    expect(page.locator("#problems")).to_contain_text("shift is overridden: it runs as 0, not 1")
    write(page, text.replace("1", "2"))
    expect(page.get_by_label("shift", exact=True)).to_have_value("2")

    page.get_by_role("button", name="Use 0 again").click()
    expect(page.get_by_text("Overridden", exact=True)).to_be_visible()
    expect(page.locator("#problems")).to_contain_text("it runs as 0, not 2")
    page.get_by_role("button", name="Reset to 2").click()
    expect(page.get_by_text("Overridden", exact=True)).to_be_hidden()
    assert stack.unit_log(submitted(page, stack), "say") == b"2\n"


def test_a_rerun_from_a_mended_zip_starts_in_the_same_folder(page, stack, study, tmp_path):
    (study / "study.yaml").unlink()
    first = stack.submit(STUDY, {"show": "#!/bin/sh\nexit 1\n"})["id"]
    open_for_upload(page, f"/new/?from={first}")
    archive = shutil.make_archive(study, "zip", tmp_path, "study")
    page.get_by_label("Choose a zip or tar").set_input_files(archive)
    expect(page.get_by_label("Units start in")).to_have_value("study")
    assert stack.unit_log(submitted(page, stack), "show") == b"from the upload\n"


def test_text_upload_and_fields_outlast_a_reload_a_failed_upload_an_outage_and_back(page, stack, study):
    text = "params: {word: a}\n" + STUDY

    def assert_all_there():
        expect(shown(page)).to_have_value(text)
        expect(page.get_by_label("word", exact=True)).to_have_value("b")
        expect(page.get_by_label("Group")).to_have_value("kept")
        expect(page.get_by_text("study/: uploaded 3 files.")).to_be_visible()

    page.excused += ["400", "ERR_INTERNET_DISCONNECTED"]
    open_for_upload(page)
    page.get_by_label("Choose a folder").set_input_files(study)
    expect(shown(page)).to_have_value(STUDY)
    write(page, text)
    page.get_by_label("word", exact=True).fill("b")
    page.get_by_label("Group").fill("kept")
    page.reload()
    assert_all_there()

    page.get_by_label("Choose a zip or tar").set_input_files(study / "show")
    expect(page.locator("#notices")).to_contain_text("The earlier upload is still the source.")
    page.context.set_offline(True)
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#notices")).to_contain_text("the server can't be reached")
    page.context.set_offline(False)
    first = submitted(page, stack)
    assert (first["params"], first["group"]) == ({"word": "b"}, "kept")

    page.go_back()
    assert_all_there()
    assert submitted(page, stack)["id"] != first["id"]
    page.get_by_role("link", name="New run").click()
    expect(page.locator("#new-run[data-ready]")).to_be_visible()
    expect(shown(page)).to_have_value(re.compile("A damped spring"))


@pytest.mark.slow
def test_a_new_tab_finds_the_draft_and_two_tabs_keep_their_own(page):
    page.goto("/new/")
    write(page, "name: first")
    other = page.context.new_page()
    other.goto("/new/")
    expect(shown(other)).to_have_value("name: first")
    write(other, "name: second")
    page.reload()
    expect(shown(page)).to_have_value("name: first")
    other.reload()
    expect(shown(other)).to_have_value("name: second")
