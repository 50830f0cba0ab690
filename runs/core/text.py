"""Text from bytes, however an editor or a spreadsheet saved it."""

import codecs

# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def unicode_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:200]
    if head.count(0) > len(head) // 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return "utf-8"


def decode_text(data: bytes, encoding: str = "") -> str:
    """Bytes that aren't Unicode are read as Windows-1252. Raises UnicodeError or LookupError."""
    chosen = encoding or unicode_encoding(data)
    try:
        text = data.decode(chosen)
    except UnicodeDecodeError:
        if encoding or chosen != "utf-8" or data.startswith(codecs.BOM_UTF8):
            raise
        text = data.decode("cp1252")
    # Ctrl-Z ends the files of some DOS programs.
    return text.lstrip("\ufeff").removesuffix("\x1a")
