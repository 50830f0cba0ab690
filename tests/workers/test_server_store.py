"""A worker beside its server moves large outputs into the store, and no unit can harm them unnoticed."""

import hashlib
import mmap
from types import SimpleNamespace

import pytest

from workers.link.blob_cache import BlobCache
from workers.link.server_store import ServerStore
from workers.protocol import verification
from workers.units.outputs import Collection

CONTENT = b"field " * 200_000
HASH = hashlib.sha256(CONTENT).hexdigest()
LEASE = SimpleNamespace(id="lease", limits=SimpleNamespace(upload=10**9))


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A unit has left one large output. The cache has no server to fetch from."""
    (tmp_path / "out").mkdir()
    (tmp_path / "out/field").write_bytes(CONTENT)
    cache = BlobCache(tmp_path / "worker", None, tmp_path / "blobs")
    outputs = Collection(cache, LEASE, final=True)
    rehashed = []
    digest = verification._digest
    monkeypatch.setattr(verification, "_digest", lambda file: rehashed.append(file) or digest(file))
    return SimpleNamespace(
        cache=cache,
        collect=lambda: outputs.add_folder(str(tmp_path / "out")),
        release=outputs.remove_large_files,
        output=tmp_path / "out/field",
        stored=tmp_path / "blobs" / HASH[:2] / HASH,
        rehashed=rehashed,
    )


def test_an_output_is_written_once_hashed_once_and_kept_once(host, tmp_path):
    inode = host.output.stat().st_ino
    host.collect()
    host.release()
    assert host.cache.hand_over(HASH)
    host.cache.fetch("next", [HASH])
    assert host.cache.read(HASH) == CONTENT
    assert [path for path in tmp_path.rglob("*") if path.stat().st_size >= len(CONTENT)] == [host.stored]
    assert (host.stored.stat().st_ino, host.rehashed) == (inode, [])


def test_a_file_that_its_unit_can_still_reach_stays_out_of_the_store(host):
    with open(host.output, "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    mapped[:1] = b"f"
    host.collect()
    assert not host.cache.hand_over(HASH)  # it has a name in the unit's folder
    host.release()
    assert not host.cache.hand_over(HASH)  # it is mapped
    mapped[:1] = b"X"  # which changes none of its times
    mapped.close()
    assert not host.cache.hand_over(HASH)
    assert not host.stored.exists()


def test_a_write_after_the_hash_keeps_a_file_out_of_the_store(host):
    host.collect()
    with open(host.output, "r+b") as file:
        file.write(b"X")
    host.release()
    assert not host.cache.hand_over(HASH)


@pytest.mark.parametrize("is_decay", [False, True])
def test_a_damaged_file_of_the_servers_is_never_used(host, tmp_path, is_decay):
    host.collect()
    host.release()
    host.cache.hand_over(HASH)
    store = ServerStore(tmp_path / "blobs")
    if not is_decay:
        assert store.has_sound(HASH)
    with open(host.stored, "r+b") as file:
        file.write(b"X")
    if is_decay:
        verification.Verifier(str(tmp_path / "blobs/checked")).vouch(str(host.stored), HASH)
    assert not store.has_sound(HASH)
