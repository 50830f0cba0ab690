"""A lease's secrets, and the ways in which a program is likely to write them."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote, quote_plus

from workers.local.keeper import masking
from workers.protocol.secrets import is_distinctive

READ_BYTES = 1024**2
ELLIPSIS = "…".encode()


class Secrets:
    """It is false if there are none."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        self._names = {text.encode(): name for name, value in values.items() for text in _spellings(value)}
        self.spellings = list(self._names)
        self._longest = max(map(len, self.spellings), default=0)

    def __bool__(self) -> bool:
        return bool(self.values)

    def name_in(self, data: bytes | str) -> str:
        """The name of a secret that it holds, if there is one."""
        data = os.fsencode(data)
        return next((name for spelling, name in self._names.items() if spelling in data), "")

    def name_in_file(self, file: IO[bytes]) -> str:
        offset = 0
        while data := os.pread(file.fileno(), READ_BYTES + self._longest, offset):
            if name := self.name_in(data):
                return name
            offset += READ_BYTES
        return ""

    def masked(self, data: bytes, cut_short: bool = False) -> bytes:
        return masking.masked(data, self.spellings, cut_short)

    def masked_text(self, text: str) -> str:
        """A message may quote only the start of a line, and a pattern may take only a secret's first word."""
        pieces = self.masked(os.fsencode(text)).split(ELLIPSIS)
        return os.fsdecode(ELLIPSIS.join(self.masked(piece, cut_short=True) for piece in pieces))

    def masked_document(self, value: Any) -> Any:
        """JSON's values. A number that spells a secret becomes text."""
        if isinstance(value, dict):
            return {self.masked_text(key): self.masked_document(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.masked_document(item) for item in value]
        if isinstance(value, str):
            return self.masked_text(value)
        if self.name_in(json.dumps(value)):
            return masking.MASK.decode()
        return value

    def masked_blocks(self, file: IO[bytes]) -> Iterator[bytes]:
        masker = masking.Masker(self.spellings)
        while block := file.read(READ_BYTES):
            yield masker.feed(block)
        yield masker.finish()

    def read_blanked(self, descriptor: int, offset: int, length: int, growing: bool) -> bytes:
        """Part of a file, with stars for secrets. It stops short of one that may be only half written."""
        start = max(offset - self._longest, 0)
        data = os.pread(descriptor, offset - start + length + self._longest, start)
        end = offset - start + length
        if growing:
            end = min(end, masking.unfinished_at(data, self.spellings))
        return masking.blanked(data, self.spellings)[offset - start : end]

    def blank_in_place(self, descriptor: int, offset: int) -> None:
        while data := os.pread(descriptor, READ_BYTES + self._longest, offset):
            for start, end in masking.spans(data, self.spellings):
                os.pwrite(descriptor, b"*" * (end - start), offset + start)
            offset += READ_BYTES


NO_SECRETS = Secrets({})


def _spellings(value: str) -> set[str]:
    whole = value.strip()
    texts = {
        whole,
        whole.replace("\n", "\r\n"),  # as a terminal gives it
        " ".join(whole.split()),  # as `echo $KEY` does
        whole.replace("'", "'\\''"),  # as `set -x` does
        json.dumps(whole)[1:-1],
        json.dumps(whole, ensure_ascii=False)[1:-1],
        repr(whole)[1:-1],
        repr(whole.encode())[2:-1],
        quote(whole),
        quote(whole, safe=""),
        quote_plus(whole),
    }
    # A program may print one line of several, or put something before each.
    texts.update(line.strip() for line in whole.splitlines() if is_distinctive(line))
    return texts
