"""A process's descendants and their memory, read from /proc. Keepers import this, so it stays light."""

import os

_OWN_CHILDREN = f"/proc/self/task/{os.getpid()}/children"
_HAS_CHILDREN_FILES = os.path.exists(_OWN_CHILDREN)


def read(path: str) -> bytes:
    """A small file's content, or nothing if it is gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def number_after(label: bytes, text: bytes) -> int:
    _, found, rest = text.partition(label)
    return int(rest.split(None, 1)[0]) if found else 0


def stat_fields(pid: int | str) -> list[bytes]:
    """/proc/PID/stat from its third field on: state, parent, group, session, ..."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        return [other for other, parent in _parents() if parent == pid]
    lists = (read(f"/proc/{pid}/task/{thread}/children") for thread in _threads(pid))
    return [int(child) for text in lists for child in text.split()]


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def own_children() -> list[int]:
    """Quicker than `children`, for a process with one thread."""
    return list(map(int, read(_OWN_CHILDREN).split())) if _HAS_CHILDREN_FILES else children(os.getpid())


def descendants(pid: int) -> list[int]:
    found = [pid]
    if _HAS_CHILDREN_FILES:
        for current in found:
            found += children(current)
    else:
        parents = _parents()
        for current in found:
            found += [child for child, parent in parents if parent == current]
    return found[1:]


def with_descendants(pids: list[int]) -> list[int]:
    return pids + [descendant for pid in pids for descendant in descendants(pid)]


def _parents() -> list[tuple[int, int]]:
    fields = ((int(name), stat_fields(name)) for name in os.listdir("/proc") if name.isdigit())
    return [(pid, int(values[1])) for pid, values in fields if values]


def is_busy(pid: int) -> bool:
    """Whether any of its threads is running, or waiting for a CPU or a disk."""
    return any(stat_fields(f"{pid}/task/{thread}")[:1] in ([b"R"], [b"D"]) for thread in _threads(pid))


def serves_an_image(pid: int) -> bool:
    """Whether it is one of Apptainer's file systems, without which a container's programs can't run on."""
    return read(f"/proc/{pid}/comm").startswith((b"squashfuse", b"fuse-overlayfs", b"fuse2fs", b"gocryptfs"))


def send(pids: list[int], signal: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, signal)
        except OSError:
            continue


def memory(pids: list[int], exact_above: int) -> tuple[int, int]:
    """What these processes hold now, and the most that any one of them has had resident.

    Mapped files aren't held, since the kernel can take those pages back. Pages that forks share would
    count many times, so a total over `exact_above` is measured again the slow way, which shares them out.
    """
    statuses = [read(f"/proc/{pid}/status") for pid in pids]
    sizes = [number_after(b"RssAnon:", text) + number_after(b"RssShmem:", text) for text in statuses]
    if len(pids) > 1 and sum(sizes) * 1024 > exact_above:
        sizes = [_proportional(pid, size) for pid, size in zip(pids, sizes, strict=True)]
    peaks = [number_after(b"VmHWM:", text) for text in statuses]
    return sum(sizes) * 1024, max(peaks, default=0) * 1024


def own_peak_memory() -> int:
    return number_after(b"VmHWM:", read("/proc/self/status")) * 1024


def _proportional(pid: int, resident: int) -> int:
    text = read(f"/proc/{pid}/smaps_rollup")
    if b"Pss_Anon:" in text:
        return number_after(b"Pss_Anon:", text) + number_after(b"Pss_Shmem:", text)
    if text:
        return min(number_after(b"Pss:", text), resident)
    return resident if b"RssAnon:" in read(f"/proc/{pid}/status") else 0


def cpu_seconds(pid: int) -> float:
    return sum(map(int, stat_fields(pid)[11:15])) / os.sysconf("SC_CLK_TCK")
