"""What a result depended on outside its snapshot. The server stores it, and a host checks it before reuse.

These are stored. A later release that checks more must not take one that lacks its new field.
"""

from workers.protocol.message import Message


class PythonDependency(Message):
    """A Python as it was started, and a hash of all that it could import."""

    path: str
    options: list[str]
    variables: dict[str, str]
    first_folder: str
    own: list[str]  # the names that came from the unit's own folder, which `digest` leaves out
    digest: str


class Dependencies(Message):
    fingerprint: str  # of what was known before it ran
    variables: dict[str, str] = {}  # the search paths that it started with
    # A hash by path. None is a place that was searched and had no file, and "" a file that can't be read.
    files: dict[str, str | None] = {}
    system_libraries: dict[str, list[str]] = {}  # the paths that /etc/ld.so.cache gave for each name
    pythons: list[PythonDependency] = []
