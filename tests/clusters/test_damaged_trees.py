"""Damage on a cluster that no upload could have seen. The contract suite has the rest."""

import hashlib
import os
import subprocess

import pytest

from workers.clusters.login_node import SCRIPTS
from workers.protocol.verification import LARGE


@pytest.fixture
def tree(tmp_path):
    """A tree of one large file, as an upload leaves it."""
    content = bytes(LARGE)
    blob = tmp_path / "blobs" / hashlib.sha256(content).hexdigest()
    blob.parent.mkdir()
    blob.write_bytes(content)
    os.utime(blob, (1, 1))
    tree = tmp_path / "trees/one"
    (tree / "files").mkdir(parents=True)
    (tree / "files/mesh").symlink_to(blob)
    (tree / "blobs").write_text(f"blobs/{blob.name}\n")
    (tree / "names").write_text("files/mesh\0")
    return tree


def require_whole(tree, before=":"):
    argv = ["bash", "-c", f'. {SCRIPTS}/files.sh; {before}; require_whole "$0"', tree]
    return subprocess.run(argv, capture_output=True, text=True)


def test_a_job_refuses_a_tree_that_was_damaged_while_it_was_queued(tree):
    assert require_whole(tree).returncode == 0
    with (tree / "files/mesh").open("r+b") as file:
        file.write(b"x")
    refused = require_whole(tree)
    assert refused.returncode == 1 and "is damaged or incomplete" in refused.stderr
    assert not (tree / "files/mesh").exists()


def test_a_tree_that_a_purge_took_a_link_from_is_not_whole(tree):
    (tree / "files/mesh").unlink()
    assert require_whole(tree).returncode == 1


def test_an_untouched_large_file_is_not_hashed_again_for_another_tree(tree):
    require_whole(tree)
    (tree / "checked").unlink()
    assert require_whole(tree, before=f"timeout() {{ touch {tree}/hashed; }}").returncode == 0
    assert not (tree / "hashed").exists()


def test_a_file_that_the_login_node_has_no_time_for_is_kept_and_left_to_the_job(tree):
    with (tree / "files/mesh").open("r+b") as file:
        file.write(b"x")
    assert require_whole(tree, before="hash_until=0").returncode == 0
    assert require_whole(tree).returncode == 1
