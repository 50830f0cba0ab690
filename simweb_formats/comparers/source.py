"""One of the two files that are being compared."""

import io
import os
from dataclasses import dataclass
from functools import cached_property

from simweb_formats import decoding, kinds


@dataclass
class Source:
    path: str
    name: str  # as the user knows it
    scratch: str  # a folder for what is unpacked, which the parent process removes
    depth: int = 0  # of archives around it

    @cached_property
    def kind(self) -> str:
        return kinds.kind_of_file(self.path, self.name)

    @cached_property
    def size(self) -> int:
        return os.path.getsize(self.path)

    def fraction_read(self, text: io.TextIOWrapper) -> float:
        return os.lseek(text.fileno(), 0, os.SEEK_CUR) / max(self.size, 1)

    def open_text(self) -> io.TextIOWrapper:
        return decoding.as_text(open(self.path, "rb"))
