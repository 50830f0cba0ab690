"""Finds secrets among bytes, and hides them. The keeper uses it, so it imports nothing, not even `re`."""

# Stars alone are how Fortran prints a number that overflows its field, and are read as that.
MASK = b"***secret***"
# Less of a secret's start than this is as likely to be any other text.
TELLING_BYTES = 6


class Masker:
    """For one stream, whose result doesn't depend on where it is cut into chunks."""

    def __init__(self, secrets: list[bytes]) -> None:
        self._secrets = secrets
        self._held = b""  # the stream's end, while it may be the start of a secret
        self._covered = 0  # how much of that the last mask already stands for

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        return self._release(data, unfinished_at(data, self._secrets))

    def finish(self, cut_short: bool = False) -> bytes:
        """With `cut_short`, the stream may have ended in the middle of a secret."""
        if cut_short and len(self._held) >= TELLING_BYTES:
            self._secrets = [*self._secrets, self._held]
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, until: int) -> bytes:
        pieces = []
        position = self._covered
        for start, end in spans(data, self._secrets):
            if start >= until:
                break
            if start >= position:  # secrets that overlap share one mask
                pieces += [data[position:start], MASK]
            position = max(position, end)
        pieces.append(data[position:until])
        self._held = data[until:]
        self._covered = max(position - until, 0)
        return b"".join(pieces)


def masked(data: bytes, secrets: list[bytes], cut_short: bool = False) -> bytes:
    masker = Masker(secrets)
    return masker.feed(data) + masker.finish(cut_short)


def blanked(data: bytes, secrets: list[bytes]) -> bytes:
    """With a star for each byte of a secret, for a file in which offsets must stay as they are."""
    result = bytearray(data)
    for start, end in spans(data, secrets):
        result[start:end] = b"*" * (end - start)
    return bytes(result)


def spans(data: bytes, secrets: list[bytes]) -> list[tuple[int, int]]:
    """Where each whole secret starts and ends, in order. They may overlap."""
    found = []
    for secret in secrets:
        start = data.find(secret)
        while start >= 0:
            found.append((start, start + len(secret)))
            start = data.find(secret, start + 1)
    return sorted(found)


def unfinished_at(data: bytes, secrets: list[bytes]) -> int:
    """From where on `data` is the start of a secret, which more bytes could finish. Else its length."""
    earliest = len(data)
    view = memoryview(data)
    for secret in secrets:
        start = data.find(secret[0], max(len(data) - len(secret) + 1, 0), earliest)
        while start >= 0 and not secret.startswith(view[start:]):
            start = data.find(secret[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest
