"""Whatever a unit does to its copy of a tree, the next one finds it as new."""

import io
import mmap
import os
import random
import shutil
from contextlib import suppress

import pytest

from workers.link.blob_cache import BlobCache
from workers.local.workspace.mirror import Mirror

FILES = {"a": "1", "d/b": "22", "d/e/c": "333", "run": "#!"}
OTHER = {"a/now_a_folder": "1", "d": "now a file", "run": "#!", "new": "4"}


def state(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(root))] = (path.lstat().st_mode, content)
    return found


@pytest.fixture
def lay_out(tmp_path):
    cache, mirrors = BlobCache(tmp_path, server=None), []

    def make(files, mirror=None, watch=True, owner=None):
        entries = [{"path": "link", "link": "d/b"}]
        for path, text in files.items():
            sha256, size = cache.add("lease", io.BytesIO(text.encode()))
            entries.append({"path": path, "sha256": sha256, "size": size, "executable": text == "#!"})
        mirror = mirror or Mirror(str(tmp_path / f"copy{len(mirrors)}"), cache, owner, watch)
        mirrors.append(mirror)
        mirror.restore(list, entries)
        return mirror, tmp_path / os.path.basename(mirror.root)

    yield make
    for mirror in mirrors:
        mirror.close()


def write_through_mmap(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0:1] = b"X"


def spoil(root, outside, chance):
    path = root / chance.choice(["a", "d", "d/b", "d/e", "d/e/c", "link", "run", "x", "d/x", ""])
    elsewhere = outside / str(chance.random())
    if path.resolve().is_relative_to(outside):
        return
    harms = [
        lambda: path.write_text("9"),
        lambda: path.unlink(),
        lambda: shutil.rmtree(path),
        lambda: (shutil.rmtree(path), path.mkdir()),
        lambda: (path / "deep/er").mkdir(parents=True),
        lambda: path.chmod(0o700),
        lambda: path.rename(elsewhere),
        lambda: path.rename(root / chance.choice(["a", "x", "d/e"])),
        lambda: (path.rename(elsewhere), path.symlink_to(elsewhere)),
        lambda: (os.link(path, elsewhere), elsewhere.is_symlink() or elsewhere.write_text("7")),
        lambda: write_through_mmap(path),
    ]
    with suppress(OSError, ValueError):
        chance.choice(harms)()


@pytest.mark.parametrize("watch", [True, False])
def test_any_harm_is_undone_and_nothing_outside_is_touched(lay_out, tmp_path, watch):
    chance, trees = random.Random(0), [FILES, OTHER]
    fresh = [state(lay_out(files)[1]) for files in trees]
    mirror, root = lay_out(FILES, watch=watch)
    current = 0
    for turn in range(400):
        (outside := tmp_path / f"outside{turn}").mkdir()
        for _ in range(chance.randrange(5)):
            spoil(root, outside, chance)
        before = {path: kept[1] for path, kept in state(outside).items()}
        if chance.random() < (0.5 if current else 0.1):
            current = 1 - current
            lay_out(trees[current], mirror)
        else:
            mirror.restore(list)
        assert state(root) == fresh[current]
        assert {path: kept[1] for path, kept in state(outside).items()} == before


def test_a_link_swapped_in_while_root_mends_another_users_copy_leads_nowhere(lay_out, tmp_path):
    mirror, root = lay_out(FILES, owner=(os.getuid(), os.getgid()))
    (outside := tmp_path / "outside").mkdir()
    (outside / "b").write_text("not the unit's")
    (root / "d/b").write_text("changed")

    def swap(hashes):
        shutil.rmtree(root / "d")
        (root / "d").symlink_to(outside)

    with suppress(NotADirectoryError):
        mirror.restore(swap)
    assert (outside / "b").read_text() == "not the unit's"


def test_an_untouched_copy_is_checked_without_looking_at_its_files(lay_out, monkeypatch):
    mirror, root = lay_out({f"f{n}": "x" for n in range(200)})
    looks, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looks.append(path) or lstat(path))
    (root / "f1").read_text()
    mirror.restore(list)
    assert looks == []
    (root / "f1").write_text("y")
    mirror.restore(list)
    assert looks == [str(root / "f1")]


def test_changes_lost_in_an_overflow_are_found_by_a_scan(lay_out):
    mirror, root = lay_out(FILES)
    fresh = state(root)
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        for _ in range(int(limit.read())):
            os.utime(root / "a")
    (root / "d/e/c").write_text("444")
    mirror.restore(list)
    assert state(root) == fresh
