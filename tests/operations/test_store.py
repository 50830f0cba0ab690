"""What the store remembers of its checks, and damage that no file's times show."""

import io
import random
import tarfile

import pytest

from runs.errors import Damaged
from runs.store import archives, blobs
from simweb.client import downloads
from workers.protocol import verification


@pytest.fixture
def large(admin, request):
    """Its hash and content."""
    content = random.Random(request.node.name).randbytes(3 * verification.LARGE)
    return blobs.put([content])[0], content


@pytest.fixture
def decayed(large):
    """Changed as a failing disk would change it: with no trace in its size or times."""
    path = blobs.verified_path(large[0])
    with path.open("r+b") as file:
        file.write(b"decay")
    blobs.storage().verifier.vouch(str(path), large[0])
    return large


def test_an_untouched_large_file_is_hashed_by_no_later_look_in_any_process(large, monkeypatch):
    sha256, content = large
    monkeypatch.setattr(verification, "_digest", lambda _: pytest.fail("it was hashed again"))
    assert blobs.claim(sha256) == len(content)
    another = verification.Verifier(blobs.storage().verifier.folder)
    with blobs.verified_path(sha256).open("rb") as file:
        assert another.is_sound(file.fileno(), sha256)


def test_a_small_file_is_not_opened_again_until_it_is_touched(admin, monkeypatch):
    monkeypatch.setattr(verification, "SETTLED_SECONDS", -1)
    sha256, size = blobs.put([b"a small file, asked about twice"])
    files = [{"path": "small", "sha256": sha256, "size": size}]
    blobs.require_sound(files)
    path = blobs.verified_path(sha256)
    with monkeypatch.context() as patch:
        patch.setattr(blobs, "open_blob", lambda *_, **__: pytest.fail("it was opened again"))
        blobs.require_sound(files)
    path.write_bytes(b"other content")
    assert [error.fault for error in blobs.faults(files)] == ["damaged"]
    path.unlink()
    assert [error.fault for error in blobs.faults(files)] == ["missing"]


def test_decay_breaks_a_stream_off_before_its_end_and_is_known_from_then_on(decayed):
    sha256, content = decayed
    arrived = []
    with pytest.raises(Damaged):
        arrived.extend(blobs.stream(sha256))
    assert len(b"".join(arrived)) < len(content)
    assert blobs.missing([sha256]) == [sha256]


def test_a_good_copy_replaces_a_decayed_one_that_nobody_has_noticed(decayed):
    sha256, content = decayed
    blobs.put([content])
    assert blobs.read(sha256) == content


def test_the_client_notices_a_file_that_changed_on_its_way(admin):
    entries = [{"path": name, "sha256": blobs.put([name.encode() * 9])[0]} for name in ("a", "b")]
    sent = b"".join(archives.stream_tar(entries, annotated=True)).replace(b"b" * 9, b"c" * 9)
    with tarfile.open(fileobj=io.BytesIO(sent)) as archive:
        assert [member.name for member in downloads._faults(archive)] == ["b"]
