from pathlib import Path

import pytest

import mlpack
from mlpack.formats.text_files import lines

LINES = "caf\u00e9\n\U0001f600\n\nlast\n"


@pytest.fixture(autouse=True)
def _tiny_blocks(monkeypatch):
    """So that blocks end inside characters and between CR and LF."""
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 3)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_lines_come_as_utf8_with_their_numbers(encoding, line_end):
    saved = "\ufeff" + LINES.rstrip("\n").replace("\n", line_end)
    Path("t").write_bytes(saved.encode(encoding))
    read = b""
    for first_line, block in lines.line_blocks("t"):
        assert first_line == 1 + read.count(b"\n")
        read += block
    assert read.decode() == LINES


@pytest.mark.parametrize(("stop", "expected"), [(0, ""), (6, "caf\u00e9\n"), (99, LINES)])
def test_reading_stops_at_a_byte(stop, expected):
    Path("t").write_bytes(LINES.encode())
    assert b"".join(block for _, block in lines.line_blocks("t", stop)).decode() == expected


def test_json_lines_that_are_not_utf8_are_refused_by_line():
    rows = [b'{"input_ids": [1], "title": "tea"}', b'{"input_ids": [2], "title": "caf\xe9"}']
    Path("t.jsonl").write_bytes(b"\n".join(rows))
    with pytest.raises(mlpack.MlpackError, match="line 2"):
        mlpack.pack("t.jsonl")
