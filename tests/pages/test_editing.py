"""The page and the API edit a run by the same rules."""

import pytest

from runs.bodies import LONGEST_NOTE
from runs.errors import Conflict
from runs.models import Event, Run
from runs.transitions.change import Change

ONE = "tasks: [{id: a, run: a}]"


@pytest.fixture(params=["page", "api"])
def edit(request, web, admin):
    """`edit(run, **fields)` says whether the edit was accepted."""

    def by_page(run, **fields):
        if "tags" in fields:
            fields["tags"] = ", ".join(fields["tags"])
        if "note" in fields:
            fields["note"] = fields["note"].replace("\n", "\r\n")  # as browsers send it
        return web.post(f"/runs/{run}/annotate/", fields).status_code == 302

    def by_api(run, **fields):
        return admin.patch(f"/api/v1/runs/{run}/", fields, "application/json").status_code == 200

    return by_page if request.param == "page" else by_api


def test_a_note_may_have_20000_characters_and_no_more(edit, admin):
    run = admin.submit(ONE)
    note = "line\n" * 3999 + "last."
    assert edit(run, note=note)
    assert not edit(run, note=note + "x")
    assert admin.run(run)["note"] == note


def test_the_pages_box_takes_the_longest_note(web, admin):
    assert f'name="note" rows="4" maxlength="{LONGEST_NOTE}"' in web.get(f"/runs/{admin.submit(ONE)}/").text


def test_a_run_may_have_100_tags_of_200_characters(edit, admin):
    run = admin.submit(ONE)
    tags = [f"{number:0200}" for number in range(100)]
    assert edit(run, tags=tags)
    assert not edit(run, tags=[*tags, "more"])
    assert not edit(run, tags=["x" * 201])
    assert admin.run(run)["tags"] == tags


def test_an_edit_leaves_alone_what_it_does_not_name(edit, admin):
    run = admin.submit(ONE, group="study")
    assert edit(run, note="kept", starred=True, priority=7)
    assert edit(run, tags=["a", " a", "b"])
    found = admin.run(run)
    assert (found["note"], found["starred"], found["priority"]) == ("kept", True, 7)
    assert (found["group"], found["tags"]) == ("study", ["a", "b"])


def test_an_edit_that_fails_part_way_changes_nothing(edit, admin, monkeypatch):
    run = admin.submit(ONE)
    before = admin.run(run)["priority"]
    note = Change.note

    def fail_at_the_note(change, kind, *arguments, **named):
        if kind == "run.annotated":
            raise Conflict("The note could not be written.")
        note(change, kind, *arguments, **named)

    monkeypatch.setattr(Change, "note", fail_at_the_note)
    assert not edit(run, note="new", priority=before - 1)
    assert Run.objects.values_list("note", "priority").get(id=run) == ("", before)
    assert not Event.objects.filter(kind="run.moved").exists()
