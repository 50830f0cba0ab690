"""Listing the changes between two runs, and making any mix of them."""

import hashlib
import itertools
import random

from runs.core.bisection import changes, edits
from runs.core.bisection.changes import Ingredients, Tree
from runs.core.bisection.mixing import Mixer
from workers.protocol.file_times import FileTimes, folders_of

WORKFLOW = "params:\n  dt: 1\ntasks: [{id: a, run: make}]\n"
STORE = {}


def tree(files, times=None, empty=()):
    """Content that starts with #! is executable, and text that starts with -> is a link."""
    entries = []
    for path, content in sorted(files.items()):
        if isinstance(content, str) and content.startswith("->"):
            entries.append({"path": path, "link": content[2:]})
            continue
        data = content.encode() if isinstance(content, str) else content
        sha256 = hashlib.sha256(data).hexdigest()
        STORE[sha256] = data
        entries.append({"path": path, "sha256": sha256, "size": len(data), "executable": data[:2] == b"#!"})
    dated = None
    if times:
        folders = dict.fromkeys([*folders_of(list(files)), *empty], 0)
        dated = FileTimes([times[entry["path"]] for entry in entries], folders)
    return Tree({}, entries, dated)


def mixer(a, b):
    return Mixer(a, b, changes.between(a, b, STORE.get), STORE.get)


def of_trees(before, after):
    return mixer(*(Ingredients(WORKFLOW, trees=trees) for trees in (before, after)))


def test_every_kind_of_change_to_a_file_is_listed_and_all_of_them_lead_to_the_second_run():
    before = {"gone": "g", "old": "moved", "link": "->a", "mesh": b"\0a", "run": "x\n\ny\n", "same": "s"}
    after = {"come": "c", "new": "moved", "link": "->b", "mesh": b"\0b", "run": "#!\n\nz\n", "same": "s"}
    mixing = of_trees({"source": tree(before)}, {"source": tree(after), "lib": tree({"l": "l"})})
    assert [change.label for change in mixing.changes] == [
        "source/come (added)",
        "source/gone (removed)",
        "source/link (changed)",
        "source/mesh (changed)",
        "source/new (renamed from old)",
        "source/run (now executable)",
        "source/run:1",
        "source/run:3",
        "the source lib (added)",
    ]
    for positions, side in (([], mixing.a), (range(9), mixing.b)):
        mixed = mixing.mix(positions).trees
        assert {name: one.entries for name, one in mixed.items()} == {
            name: one.entries for name, one in side.trees.items()
        }
    [script] = [entry for entry in mixing.mix([7]).trees["source"].entries if entry["path"] == "run"]
    assert (mixing.read(script["sha256"]), script["executable"]) == (b"x\n\nz\n", False)


def test_any_edits_can_be_made_without_the_others_and_all_give_the_second_text():
    chance = random.Random(0)
    for _ in range(300):
        before, after = (b"".join(chance.choices([b"a", b"b = 1\n", b"b = 2\r\n", b"\n"], k=9)) for _ in "ab")
        found = edits.between(before, after)
        assert edits.applied(before, after, []) == before
        assert edits.applied(before, after, found) == after
        assert all(one.old_end <= other.old_start for one, other in itertools.pairwise(found))


def test_neighbouring_lines_that_were_retouched_are_changes_of_their_own():
    assert len(edits.between(b"nu = 0.01\ndt = 0.1\n", b"nu = 0.02\ndt = 0.2\n")) == 2
    assert len(edits.between(b"if (x) {\n}\n", b"while (true)\n    step();\n")) == 1


def test_make_rebuilds_whichever_version_of_a_source_and_of_its_build_a_mix_has():
    before = tree(
        {"sim": b"\0a", "sim.c": "a\n", "util.c": "u"}, {"sim": 20, "sim.c": 10, "util.c": 5}, ["out"]
    )
    after = tree(
        {"sim": b"\0b", "sim.c": "b\n", "util.c": "u"}, {"sim": 40, "sim.c": 30, "util.c": 5}, ["log"]
    )
    mixing = of_trees({"source": before}, {"source": after})
    for positions in ([], [0], [1], [0, 1]):
        mixed = mixing.mix(positions).trees["source"]
        times = mixed.times.by_path(mixed.entries)
        assert times["sim.c"] > times["sim"] > times["util.c"] == 5
        assert set(mixed.times.folders) == {"", "out", "log"}


def test_the_workflow_and_its_file_change_as_one_and_a_new_parameter_comes_with_its_line():
    edited = "params:\n  dt: 2\ntasks: [{id: a, run: make}]\nname: b\n"
    a = Ingredients(WORKFLOW, params={"dt": "1"}, trees={"source": tree({"workflow.yaml": WORKFLOW})})
    b = Ingredients(edited, params={"dt": "2"}, trees={"source": tree({"workflow.yaml": edited})})
    mixing = mixer(a, b)
    assert [change.label for change in mixing.changes] == ["dt (1 → 2)", "workflow.yaml:4"]
    mixed = mixing.mix([0])
    assert (mixed.params, mixed.text) == ({"dt": "2"}, WORKFLOW.replace("1", "2"))
    assert mixing.read(mixed.trees["source"].entries[0]["sha256"]).decode() == mixed.text
    assert mixing.patch([0]).count("-  dt: 1\n+  dt: 2\n") == 1

    longer = Ingredients(WORKFLOW.replace("tasks", "  n: 1\ntasks"), params={"dt": "1", "n": "5"})
    mixing = mixer(Ingredients(WORKFLOW, params={"dt": "1"}), longer)
    assert [mixing.mix(positions).params for positions in ([], [0])] == [{"dt": "1"}, longer.params]


def test_starting_in_another_source_is_a_change():
    sources = {"main": tree({"m": "m"}), "lib": tree({"l": "l"})}
    mixing = of_trees(sources, dict(reversed(sources.items())))
    assert [change.label for change in mixing.changes] == ["the starting folder (main/ → lib/)"]
    assert [list(mixing.mix(positions).trees) for positions in ([], [0])] == [
        ["main", "lib"],
        ["lib", "main"],
    ]
