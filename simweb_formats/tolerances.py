"""How far each field of one file may move. This needs only the standard library."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

SEPARATORS = ".:/"


def covers(pattern: str, name: str) -> bool:
    """A pattern covers what it matches and all that lies under that, such as a swept key's statistics."""
    # First as plain text, since a name may itself hold the brackets or stars of a pattern.
    if name == pattern or (name.startswith(pattern) and name[len(pattern)] in SEPARATORS):
        return True
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}[{SEPARATORS}]*")


class Allowance(NamedTuple):
    """A value agrees if it is within `atol + rtol * |baseline|` of the baseline's."""

    rtol: float = 0
    atol: float = 0


EXACT = Allowance()


@dataclass(frozen=True)
class FieldTolerances:
    """The last rule that covers a field counts. Where an allowance is None, the field is ignored."""

    default: Allowance | None = EXACT
    rules: tuple[tuple[str, Allowance | None], ...] = ()
    prefix: str = ""  # of the fields' names, within an archive

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        rules = tuple((pattern, given and Allowance(*given)) for pattern, given in data["rules"])
        return cls(data["default"] and Allowance(*data["default"]), rules)

    def of(self, field: str) -> Allowance | None:
        for pattern, allowance in reversed(self.rules):
            if covers(pattern.removeprefix("/"), self.prefix + field):
                return allowance
        return self.default

    @property
    def reach_into_members(self) -> bool:
        """Whether a rule may bring back a field of an archive's member that is itself ignored."""
        return any(":" in pattern and allowance is not None for pattern, allowance in self.rules)

    def within(self, member: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{member}:")
