import os

import pytest

from simweb.client import text_file
from simweb.client.errors import Invalid


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        ("a: é\nb: 1\nc: 2\n", "utf-8"),
        ("\ufeffa: é\r\nb: 1\r\nc: 2", "utf-8"),
        ("a: é\r\nb: 1\nc: 2\n\r\n\n", "utf-8"),
        ("a: é\r\nb: 1\r\n\x1a", "cp1252"),
        ("\ufeffa: é\r\nb: 1\r\n", "utf-16-be"),
        ("\ufeffa: é\rb: 1\r", "utf-16-le"),
    ],
)
def test_a_save_changes_only_the_bytes_of_what_was_edited(tmp_path, saved, encoding):
    path = tmp_path / "w.yaml"
    path.write_bytes(saved.encode(encoding))
    path.chmod(0o640)
    content = text_file.read(path)
    assert content.text.startswith("a: é\nb: 1\n")
    text_file.write(path, content.encoded(content.text.replace("b: 1", "b: 7")))
    assert path.read_bytes() == saved.replace("b: 1", "b: 7").encode(encoding)
    assert (path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o640, [path])


def test_what_can_not_be_kept_is_refused_with_its_cause(tmp_path):
    path = tmp_path / "w.yaml"
    path.write_bytes("a: é\n".encode("cp1252"))
    with pytest.raises(Invalid, match='windows-1252, which has no "μ"'):
        text_file.read(path).encoded("a: μ\n")
    with pytest.raises(Invalid, match="limit of 3 bytes"):
        text_file.read(path, 3)
    with pytest.raises(Invalid, match="not a file"):
        text_file.read(tmp_path)
    path.write_bytes(b"\x89PNG\0\x81\x8d")
    with pytest.raises(Invalid, match="not a text file"):
        text_file.read(path)


def test_a_colleagues_file_keeps_its_group_though_its_owner_can_not_be_kept(tmp_path, monkeypatch):
    groups = []

    def chown_as_a_user(_, owner, group):
        if owner != -1:
            raise PermissionError
        groups.append(group)

    path = tmp_path / "w.yaml"
    path.touch()
    monkeypatch.setattr(os, "chown", chown_as_a_user)
    text_file.write(path, b"a: 1\n")
    assert groups == [path.stat().st_gid]
