from typing import NamedTuple


class Row(NamedTuple):
    """A row that isn't blank."""

    line: int
    cells: list[str]
    after_blank: bool = False

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class TableError(Exception):
    def __init__(self, messages: str | list[str], line: int | None = None) -> None:
        super().__init__(messages)
        self.messages = [messages] if isinstance(messages, str) else messages
        self.line = line


def too_long(max_rows: int) -> TableError:
    return TableError(f"the table's rows are over the limit of {max_rows:,} units")
