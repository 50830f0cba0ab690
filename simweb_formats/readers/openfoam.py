"""OpenFOAM's field files, in ASCII or binary.

The cells' values are named after the field, such as `U`, and a patch's entries as `U/PATCH/value`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from simweb_formats import numbers
from simweb_formats.arrays import Array, Index
from simweb_formats.errors import Unreadable, Unsupported

_TOKEN = re.compile(
    rb'(?:\s|//[^\n]*|/\*.*?\*/)*+("(?:[^"\\]|\\.)*+"|[{}()\[\];]|[^\s{}()\[\];]+|\Z)', re.DOTALL
)
_COMPONENTS = {
    "List<scalar>": (),
    "List<vector>": ("x", "y", "z"),
    "List<symmTensor>": ("xx", "xy", "xz", "yy", "yz", "zz"),
    "List<tensor>": ("xx", "xy", "xz", "yx", "yy", "yz", "zx", "zy", "zz"),
}
_PLACES = {"vol": "cell", "surface": "face", "point": "point"}


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    yield _Parser(Path(path).read_bytes()).arrays()


class _Parser:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0
        self.header = self._header()

    def arrays(self) -> list[Array]:
        kind = re.fullmatch(r"(vol|surface|point)\w+Field", self.header.get("class", ""))
        if not kind:
            raise Unsupported("it is a file of OpenFOAM's that holds no field")
        field = self.header.get("object", "field")
        found = []
        keys = set()
        while key := self._token():
            keys.add(key)
            if key == "internalField":
                found += self._entry(key, field, _PLACES[kind[1]])
            elif key == "boundaryField":
                found += self._entry(key, field, "face")
            else:
                found += self._entry(key, f"{field}:{key}", "item")
        if "boundaryField" not in keys:
            raise Unreadable("it is cut: it has no boundaryField")
        return found

    def _header(self) -> dict[str, str]:
        self._token()  # FoamFile
        self._token()
        header = {}
        while (key := self._needed_token()) != "}":
            header[key] = " ".join(iter(self._needed_token, ";"))
        return header

    def _entry(self, key: str, name: str, item: str) -> list[Array]:
        """What follows the key: a dictionary, or values up to a semicolon."""
        if key.startswith(("#", "$")):
            raise Unsupported("it holds directives, which are not expanded")
        token = self._needed_token()
        found = []
        if token == "{":
            while (key := self._needed_token()) != "}":
                found += self._entry(key, f"{name}/{key}", item)
            return found
        words = []
        values = []
        while token != ";":
            if token in _COMPONENTS:
                found.append(self._list(name, _COMPONENTS[token], item))
            elif token.startswith("List<") or token == "{":
                raise Unsupported(f"its {name} is of a kind that can't be read")
            elif (number := numbers.parse(token)) is not None:
                values.append(number)
            elif token not in ("uniform", "nonuniform", "(", ")", "[", "]"):
                words.append(token)
            token = self._needed_token()
        if values:
            found.append(Array.of(name, np.array(values, float).squeeze(), is_attribute=":" in name))
        if words:
            own = f"{name}:words" if found else name
            found.append(Array.of(own, " ".join(words), is_attribute=True))
        return found

    def _list(self, name: str, components: tuple[str, ...], item: str) -> Array:
        count = int(self._needed_token())
        shape = (count, len(components)) if components else (count,)
        size = count * max(len(components), 1)
        if not count:
            values = np.empty(0)
        elif self._needed_token() != "(":
            raise Unsupported(f"its {name} is of a kind that can't be read")
        elif self.header.get("format") == "binary":
            values = self._binary(size)
        else:
            end = self.data.index(b";", self.position)
            values = np.array(
                self.data[self.position : end].replace(b"(", b" ").replace(b")", b" ").split(), float
            )
            self.position = end
        if values.size != size:
            raise Unreadable(f"it is damaged: {name} has {values.size:,} of its {size:,} values")

        def locate(index: Index) -> str:
            place = f"{item} {index[0]}"
            return f"{place}, component {components[index[1]]}" if components else place

        return Array.of(name, values.reshape(shape), locate=locate)

    def _binary(self, size: int) -> np.ndarray:
        arch = self.header.get("arch", "")
        order = ">" if "MSB" in arch else "<"
        width = 4 if "scalar=32" in arch else 8
        values = np.frombuffer(self.data, f"{order}f{width}", size, self.position)
        self.position += values.nbytes
        if self._needed_token() != ")":
            raise Unreadable("it is damaged: a list is longer than it says")
        return values

    def _token(self) -> str:
        """Empty at the end."""
        match = _TOKEN.match(self.data, self.position)
        assert match
        self.position = match.end()
        return match[1].decode(errors="backslashreplace")

    def _needed_token(self) -> str:
        token = self._token()
        if not token:
            raise Unreadable("it is cut: it ends within an entry")
        return token
