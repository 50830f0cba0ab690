import io

import pytest

from simweb_formats.decoding import as_text, decode_text

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", ["", "T (°C);x\n1,5;2\n", "\x1b[1mStep\x1b[0m 1 €\n\x1a"])
def test_a_whole_file_and_a_stream_read_alike(text, encoding):
    data = text.encode(encoding)
    assert decode_text(data).text == text
    assert as_text(io.BytesIO(data)).read() == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("shift", range(5))
def test_a_long_file_is_unicode_wherever_its_sample_ends(encoding, shift):
    text = "ab" + "c" * shift + "µ 東京\n" * 20_000
    assert as_text(io.BytesIO(text.encode(encoding))).read() == text


def test_bytes_of_no_usual_encoding_are_refused_whole_and_kept_apart_in_a_stream():
    with pytest.raises(UnicodeError):
        decode_text(b"e = \x81\x8d")
    assert as_text(io.BytesIO(b"e = \x81")).read() != as_text(io.BytesIO(b"e = \x8d")).read()
