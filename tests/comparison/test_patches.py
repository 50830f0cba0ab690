"""Real git applies our patches, and gets the second tree exactly."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from runs.core.comparison import line_diff, patch
from tests.comparison.trees import read_tree, write_tree

NAMES = ["a", "d/a", "d/e/f", "with space", 'quo"te\\', "new\nline", "é", "-dash", os.fsdecode(b"latin\xe9")]
LINES = [b"x\n", b"y\n", b"z\r\n", b"\n", b"-- a\n", b"\xe9\n", b"\r", b"end", b"\\ No\n", b"one\n", b"two\n"]
contents = st.lists(st.sampled_from(LINES), max_size=25).map(b"".join) | st.binary(max_size=200).map(
    b"\0".__add__
)
items = st.tuples(contents, st.booleans()) | st.sampled_from(["a", "/nowhere", "../up"])
trees = st.dictionaries(st.sampled_from(NAMES), items, max_size=6)


def changes(before, after):
    store = {}

    def entries(tree):
        for path, item in tree.items():
            if isinstance(item, str):
                yield {"path": path, "link": item}
            else:
                store[sha256 := hashlib.sha256(item[0]).hexdigest()] = item[0]
                yield {"path": path, "sha256": sha256, "size": len(item[0]), "executable": item[1]}

    return patch.changes(entries(before), entries(after), store.__getitem__)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(trees, trees)
@example({"a": (b"x\n", False)}, {"a": (b"x\n", True)})
@example({"a": (b"", False)}, {"with space": (b"", True)})
@example({"a": (b"moved\n", False)}, {"with space": (b"moved\n", True), "é": (b"moved\n", False)})
@example({"d": (b"x\n", False)}, {"d/a": (b"y\n", False)})
@example({"d": (b"x\n", False)}, {"d/a": (b"x\n", False)})
@example({"d/a": (b"x\n", False)}, {"d": (b"x\n", False)})
@example({"d/a": (b"x\n", False)}, {"d": "a"})
@example({"d": "a"}, {"d/a": (b"x\n", False)})
def test_git_applies_the_patch_between_any_two_trees(before, after):
    text = b"".join(map(patch.as_patch, changes(before, after)))
    assert bool(text) == (before != after)
    with tempfile.TemporaryDirectory() as folder:
        root = write_tree(Path(folder), before)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(root.parent),
        }
        done = subprocess.run(["git", "apply"], input=text, cwd=root, env=env, capture_output=True)
        assert not (text and done.returncode), (done.stderr, text)
        assert read_tree(root) == after


def test_far_edits_of_a_long_file_are_small_hunks():
    for rows in ([b"%d\n" % n for n in range(20_000)], [b"0\n"] * 20_000):
        edited = [*rows[:10], b"first\n", *rows[11:-10], b"second\n", *rows[-9:]]
        hunks = line_diff.hunks(b"".join(rows), b"".join(edited))
        assert [hunk.header for hunk in hunks] == ["@@ -8,7 +8,7 @@", "@@ -19988,7 +19988,7 @@"]


def test_a_moved_file_is_one_change_with_no_lines():
    [change] = changes({"a": (b"x\n", False)}, {"b": (b"x\n", False)})
    assert (change.status, change.path, change.hunks) == ("renamed", "b", [])


def test_two_edits_in_a_repetitive_file_are_two_lines():
    rows = [b"%d\n" % (n % 3) for n in range(10_000)]
    edited = [*rows[:10], b"first\n", *rows[10:-10], b"second\n", *rows[-9:]]
    assert line_diff.counts(line_diff.hunks(b"".join(rows), b"".join(edited))) == (2, 1)
