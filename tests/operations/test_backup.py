"""What can befall a backup while it is written. tests/e2e/test_operations.py has the whole round trip."""

import errno
import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command

from runs import actions
from runs.operations import backup, table_dump
from runs.store import blobs, logs, trees
from tests.stack import SIMWEB, isolated_env


@pytest.fixture
def runs(admin, fleet, settings, tmp_path):
    settings.DATA = tmp_path
    made = [admin.submit("tasks: [{id: a, run: 'true'}]") for _ in range(2)]
    fleet.add().work(log=b"said\n", outputs={"out": "result"})
    return made


def test_a_run_that_is_deleted_meanwhile_is_left_out_whole(
    admin, runs, tmp_path, monkeypatch, django_capture_on_commit_callbacks
):
    def files_in(folder, real=backup.files_in):
        if folder == logs.run_folder(runs[0]):
            with django_capture_on_commit_callbacks(execute=True):
                actions.delete(runs[0], admin.identity)
        return real(folder)

    monkeypatch.setattr(backup, "files_in", files_in)
    call_command("backup", tmp_path / "backup.tar")
    argv = [*SIMWEB, "admin", "--data", tmp_path / "new", "restore", tmp_path / "backup.tar"]
    done = subprocess.run(argv, env=isolated_env(tmp_path), capture_output=True, text=True)
    assert done.stdout == f"Restored 1 run into {tmp_path / 'new'}.\nNo faults found.\n", done.stderr


def test_a_backup_that_fails_leaves_the_last_one_as_it_was(runs, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (folder := tmp_path / "backups").mkdir()
    call_command("backup", folder / "backup.tar")
    last = (folder / "backup.tar").read_bytes()
    monkeypatch.setattr(table_dump, "dump", full_disk)
    with pytest.raises(CommandError, match=r"was not written.*No space left"):
        call_command("backup", folder / "backup.tar")
    assert [path.read_bytes() for path in folder.iterdir()] == [last]


def test_a_damaged_file_is_told_and_the_rest_is_still_saved(runs, tmp_path):
    name = blobs.name_of(hashlib.sha256(b"result").hexdigest())
    Path(blobs.storage().path(name)).write_text("rotten")
    with pytest.raises(CommandError, match=f"{name} is damaged"):
        call_command("backup", tmp_path / "backup.tar")
    assert b"said\n" in (tmp_path / "backup.tar").read_bytes()


@pytest.mark.parametrize("name", ["backup.tar", "backup.tar.gz"])
def test_a_backup_of_damaged_files_never_replaces_a_sound_one(runs, tmp_path, name):
    for _ in range(2):
        call_command("backup", tmp_path / name)
    sound = (tmp_path / name).read_bytes()
    blobs.storage().delete(blobs.name_of(hashlib.sha256(b"result").hexdigest()))
    with pytest.raises(CommandError, match="is missing"):
        call_command("backup", tmp_path / name)
    assert (tmp_path / name).read_bytes() == sound
    assert (tmp_path / f"faulty-{name}").exists()


def test_a_backup_replaces_no_other_kind_of_file(runs, tmp_path):
    (other := tmp_path / "simweb.sqlite3").write_text("SQLite format 3")
    with pytest.raises(CommandError, match="is not a simweb backup"):
        call_command("backup", other)
    assert other.read_text() == "SQLite format 3"


def test_a_killed_backups_draft_is_cleared_by_the_next_but_a_running_ones_is_not(runs, tmp_path, monkeypatch):
    (folder := tmp_path / "backups").mkdir()
    left = folder / f".monday.tar.k1ll3d{backup.DRAFT}"
    left.write_bytes(b"half a backup")
    fill = backup._fill

    def fill_then_back_up_again(writer, migration):
        monkeypatch.setattr(backup, "_fill", fill)
        (draft,) = folder.glob(f".*{backup.DRAFT}")
        os.utime(draft, (0, 0))
        call_command("backup", folder / "wednesday.tar")
        assert draft.exists()
        return fill(writer, migration)

    monkeypatch.setattr(backup, "_fill", fill_then_back_up_again)
    call_command("backup", folder / "tuesday.tar")
    assert sorted(path.name for path in folder.iterdir()) == ["tuesday.tar", "wednesday.tar"]


def test_lost_files_are_mended_from_a_backup_even_behind_a_lost_manifest(runs, tmp_path, capsys):
    code, _ = blobs.put([b"the code"])
    manifest = trees.make_snapshot([{"path": "code", "sha256": code}]).id
    call_command("backup", tmp_path / "backup.tar.gz")
    blobs.verified_path(code).unlink()
    blobs.verified_path(manifest).write_bytes(b"")
    blobs.verified_path(hashlib.sha256(b"result").hexdigest()).write_bytes(b"resolt")
    call_command("verify", mend_from=tmp_path / "backup.tar.gz")
    assert f"Mended 3 files from {tmp_path / 'backup.tar.gz'}.\nNo faults found." in capsys.readouterr().out
