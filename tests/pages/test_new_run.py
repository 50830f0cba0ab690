import pytest
from django.template.loader import render_to_string

from runs.models import Run

WORKFLOW = "params: {a: 1, b: two}\r\ntasks: [{id: t, run: 'echo {{ a }} {{ b }}'}]\r\n"
FORM = {
    "workflow": WORKFLOW,
    "key": "k",
    "default.a": "1",
    "param.a": "1",
    "default.b": "two",
    "param.b": "two",
}
FORM_OF_B = {"default.b": "two", "param.b": "mine"}


def test_only_changed_fields_override_and_an_empty_one_counts(web):
    web.post("/new/", FORM | {"workflow": WORKFLOW.replace("a: 1", "a: 5"), "param.b": "", "param.gone": "x"})
    run = Run.objects.get()
    assert (run.overrides, run.params) == ({"b": ""}, {"a": "5", "b": ""})
    assert "\r" not in run.text


def test_a_double_click_makes_one_run(web):
    assert (
        web.post("/new/", FORM).url
        == web.post("/new/", FORM).url
        != web.post("/new/", FORM | {"key": "l"}).url
    )


def test_a_refused_form_comes_back_as_it_was_typed(web):
    response = web.post("/new/", FORM | {"workflow": "tasks: [oops", "param.b": "kept", "group": "my study"})
    assert response.status_code == 400
    assert all(text in response.text for text in ("tasks: [oops", 'value="kept"', "my study", "data-line"))
    assert not Run.objects.exists()


def test_a_request_that_no_host_could_meet_is_told_while_typing(web, fleet):
    fleet.add(cpus=4)
    shown = web.post(
        "/new/check/", {"workflow": "tasks:\n- id: t\n  run: x\n  resources: {cpus: 64}"}
    ).context
    assert [problem.line for problem in shown["problems"]] == [2]


def test_a_source_that_is_not_there_is_named(web):
    for source, words in (
        ({"source": "upload"}, "Choose a folder"),
        ({"source": "run", "source_run": "7"}, "no run 7"),
    ):
        assert words in web.post("/new/", FORM | source).text
    assert not Run.objects.exists()


def test_a_rerun_keeps_the_overrides_and_the_reserved_host(web, admin, fleet):
    fleet.add()
    first = admin.submit(WORKFLOW, params={"a": "1e-3"}, reserve="box")
    shown = web.get("/new/", {"from": first}).context
    fields = {f"param.{field.name}": field.text for field in shown["params"]}
    web.post("/new/", FORM | shown["form"] | fields | {"param.b": "three"})
    run = Run.objects.get(rerun_of=first)
    assert (run.params, run.reserve.name) == ({"a": "1e-3", "b": "three"}, "box")


def test_the_page_for_a_crash_needs_no_request():
    assert "Something went wrong" in render_to_string("500.html")


def test_an_override_holds_only_against_the_default_that_it_was_made_against(web):
    def shown(text, fields):
        field = web.post("/new/check/", {"workflow": text} | fields).context["params"][-1]
        return field.text, field.set_aside

    aside = {"aside.b": "mine", "aside_against.b": "two"}
    assert shown(WORKFLOW.replace("two", "3"), FORM_OF_B) == ("3", ("mine", "two"))
    assert shown(WORKFLOW.replace(", b: two", ""), FORM_OF_B) == ("", ("mine", "two"))
    assert shown(WORKFLOW, aside) == ("mine", None)


@pytest.mark.parametrize(
    ("files", "query", "workflows", "directory"),
    [
        ({"environment.yml": "name: tasks", "a.json": '{"tasks": []}'}, "", ["a.json"], ""),
        ({"a.yaml": "tasks: [", "b/workflow.yml": "tasks: []"}, "", ["b/workflow.yml", "a.yaml"], ""),
        ({"a.yaml": "\ufefftasks: []\r\n", ".ci/b.yaml": "tasks: []"}, "", ["a.yaml"], ""),
        ({"proj/solve": "", "__MACOSX/proj/._solve": ""}, "archive", [], "proj"),
        ({"proj/case/solve": ""}, "archive&directory=case", [], "proj/case"),
        ({"case/solve": ""}, "directory=proj/case", [], "case"),
        ({"src/solve": ""}, "", [], ""),
    ],
)
def test_an_upload_is_searched_for_workflows_and_its_starting_folder(
    web, admin, files, query, workflows, directory
):
    snapshot = admin.run(admin.submit(WORKFLOW, files))["sources"][0]["snapshot"]
    found = web.get(f"/new/upload/{snapshot}/?{query}").json()
    assert ([each["path"] for each in found["workflows"]], found["directory"]) == (workflows, directory)


def test_the_graph_shows_a_cycle_a_plugins_needs_and_markup_as_text(web, fleet):
    kind = {"inputs": ["mesh"], "settings_schema": {"properties": {"steps": {"type": "integer"}}}}
    fleet.add(task_types={"walk": kind})
    text = (
        "tasks:\n- {id: <b class=leak>, type: walk}\n- {id: a, run: a, after: b}\n- {id: b, run: b, after: a}"
    )
    response = web.post("/new/check/", {"workflow": text})
    assert "<b class=leak>" not in response.text
    assert all(words in response.text for words in ('data-type="walk"', "is needed", "key-settings--steps"))
    assert [wire.closes_cycle for wire in response.context["canvas"].wires] == [True, False]


def test_a_setting_that_is_missing_is_told_on_its_own_field(web, fleet):
    rule = {"properties": {"steps": {"type": "integer"}, "walkers": {}}, "required": ["walkers"]}
    fleet.add(task_types={"walk": {"settings_schema": rule}})
    text = "tasks:\n- id: a\n  type: walk\n  settings: {steps: 1}"
    settings = web.post("/new/check/", {"workflow": text}).context["sections"][0].fields[-1]
    assert [bool(member.problems) for member in settings.members] == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[",
        "- 1",
        "tasks: 3",
        "tasks: [1, {}, {id: a}, {id: a}, {id: [x], inputs: 3, sweep: [], after: [[a]], when: {}}]",
        "x-all: &all [{id: a, run: a}]\ntasks: *all",
        "tasks: [{{ a }}, {id: a, type: [x], settings: 1, results: {r: 2}}]",
    ],
)
def test_any_text_is_drawn_or_said_not_to_be_and_any_edit_of_it_is_answered(web, text):
    shown = web.post("/new/check/", {"workflow": text, "selected": "a"}).context
    assert "undrawn" in shown or "cards" in shown
    for edit in ('{"do": "add", "command": "run"}', '{"do": "delete", "task": "a"}', '{"do": "what"}'):
        assert web.post("/new/edit/", {"workflow": text, "edit": edit}).json().keys() & {"text", "refusal"}
