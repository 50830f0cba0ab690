"""Places for a unit's files where they are copies in the blob cache: a cluster's, or an earlier result's."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from workers.link.blob_cache import BlobCache


@contextmanager
def on_disk(cache: BlobCache, hashes: list[str]) -> Iterator[dict[str, str]]:
    """A path for each. The cache holds some small files only in memory."""
    paths = {}
    with tempfile.TemporaryDirectory(prefix="simweb-results-") as folder:
        for sha256 in hashes:
            with cache.open(sha256) as file:
                paths[sha256] = getattr(file, "name", "")
                if not paths[sha256]:
                    paths[sha256] = f"{folder}/{sha256}"
                    with open(paths[sha256], "wb") as copy:
                        shutil.copyfileobj(file, copy)
        yield paths
