import json
import math
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest
from helpers import read_rows, round_trip
from hypothesis import given, settings, strategies as st
from stored_files import json_lines, stored_batches, stored_rows

import mlpack
from mlpack import MlpackError
from mlpack.formats.batches import BATCH_CELLS
from mlpack.formats.containers import parquet
from mlpack.formats.containers.json import jsonl, values as json_values
from mlpack.formats.text_files import lines
from mlpack.sequences import casting

ROWS = [
    {"input_ids": [4, 5, 6], "title": 'a "}], {" \\', "turns": [{"by": "caf\u00e9"}]},
    {"input_ids": [7], "title": "\\", "turns": []},
    {"input_ids": [8, 9], "title": "two\nlines", "turns": None},
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=4, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(ROWS, indent="\t").encode("utf-16"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=["one line", "from Windows", "UTF-16", "as jq prints"],
)
@pytest.mark.parametrize("block_bytes", [5, 1 << 20])
def test_rows_in_an_array_or_indented(content, block_bytes, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK_BYTES", block_bytes)
    Path("in.json").write_bytes(content)
    assert stored_rows("in.json") == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('[{"a": 1}, {"a": 2}', "object 3: .*cut off"),
        ('[{"a": 1} {"a": 2}]', "object 2: .*not the next"),
        ('[{"a": 1},]', "object 2: .*not the next"),
        ('[{"a": 1}, 5]', "object 2: .*not the next"),
        ("[[1, 2], [3]]", "object 1: .*not the next"),
        ('[{"a": 1}, {"a": 1 2}]', "object 2: not valid JSON"),
        ('{"a": 1}\n\n{"a": 18446744073709551616}', "line 3: .*'a' do not fit 64 bits"),
        ('{"a": -1}\n{"a": 9223372036854775808}', "line 2: .*do not fit 64 bits"),
        ('{"a": {"b": 9007199254740993}}\n{"a": {"b": 0.5}}', "line 2: 'a.b' .*rounded"),
        ('{"a": 1e999}', "line 1: .*too large"),
        ('{"a": 1.5}\n{"a": true}', "line 2: 'a' holds both numbers and true or false"),
        ('{"a": 1}\n{"a": 1, "a": 2}', "line 2: the key 'a' stands twice"),
        ('{"a": "x"}\n{"a": "\\ud800"}', "line 2: .*surrogate"),
        ('{"a": 1}\n[1]', "line 2: .*not a JSON object"),
        ('{"a": [1]}\n{"a": [1, 2', "line 2: not valid JSON.*cut off, copy it again"),
    ],
)
def test_what_cannot_be_kept_as_written_is_refused_by_its_place(content, expected):
    Path("in").write_text(content)
    with pytest.raises(MlpackError, match=f"^in, {expected}"):
        stored_rows("in")


def test_odd_values_survive_packing():
    rows = [
        {"input_ids": [1], "id": 2**64 - 1, "tags": [None], "loss": math.inf, "meta": {}},
        {"input_ids": [2, 3], "id": 2**53 + 1, "tags": [None] * 3, "loss": math.nan, "meta": {}},
    ]
    Path("in").write_bytes(json_lines(rows))
    back = round_trip("in")
    assert [row["id"] for row in back] == [2**64 - 1, 2**53 + 1]
    assert [row["tags"] for row in back] == [[None], [None] * 3]
    assert back[0]["loss"] == math.inf and math.isnan(back[1]["loss"])
    assert back[0]["meta"] is None
    assert mlpack.audit("packed", source="in").verdict == "pass"


def test_lists_of_nothing_can_be_cast_and_stored():
    calls = [{"arguments": {}, "notes": [None] * 3, "name": "f"}] * 4
    Path("in").write_bytes(json_lines([{"calls": calls}, {"calls": None}]))
    (batch,) = stored_batches("in")
    parquet.write(Path("out"), [batch])
    expected = [{"arguments": None, "notes": [None] * 3, "name": "f"}] * 4
    assert read_rows("out") == [{"calls": expected}, {"calls": None}]

    wider = pa.struct([pa.field("id", pa.int8()), *batch["calls"].type.value_type])
    widened = casting.cast(batch, pa.schema({"calls": pa.large_list(wider)}))
    widened.validate(full=True)
    assert widened["calls"].to_pylist() == [[call | {"id": None} for call in expected], None]


def optional(values):
    return st.none() | values


@pytest.mark.slow
@given(
    st.lists(
        st.fixed_dictionaries(
            {"whole": optional(st.integers(-(2**63), 2**63 - 1))},
            optional={
                "real": optional(st.floats(-1e9, 1e9) | st.integers(-99, 99)),
                "words": optional(st.lists(optional(st.text(max_size=4)), max_size=3)),
                "inner": optional(st.fixed_dictionaries({"is": optional(st.booleans())})),
            },
        ),
        min_size=1,
        max_size=6,
    )
)
@settings(max_examples=60)
def test_the_exact_parser_agrees_with_arrows_inference(rows):
    ours = json_values._parse_exactly(json_lines(rows))
    names = dict.fromkeys(name for row in rows for name in row)
    assert ours.equals(pa.record_batch({name: [row.get(name) for row in rows] for name in names}))


@pytest.mark.slow
def test_a_line_may_be_as_long_as_the_stated_limit():
    frame = b'{"input_ids": [1], "text": "%s"}'
    longest = lines.MAX_LINE_BYTES - len(frame % b"")
    Path("in").write_bytes(frame % b"" + b"\n" + frame % (b"x" * longest) + b"\n")
    assert [len(row["text"]) for row in stored_rows("in")] == [0, longest]
    Path("in").write_bytes(frame % (b"x" * (longest + 9)))
    with pytest.raises(MlpackError, match=r"line 1: .*over the limit"):
        stored_rows("in")


def test_keys_that_vary_are_read_in_bounded_batches_up_to_a_limit():
    Path("in").write_bytes(json_lines({"m": {f"k{row % 500}": row}} for row in range(5000)))
    batches = stored_batches("in")
    assert sum(batch.num_rows for batch in batches) == 5000
    assert max(batch.num_rows for batch in batches) * 500 <= BATCH_CELLS

    # The same key under another parent is another column.
    Path("in").write_bytes(json_lines({f"a{row // 50}": {row % 50: 1}} for row in range(1000)))
    with pytest.raises(MlpackError, match="over 1,000 different keys"):
        stored_rows("in")


@pytest.mark.parametrize(
    ("content", "holds_no_rows"),
    [
        ({"avg_seq_per_sample": 2.0, "top_8_strategies": [3, 1, 4]}, True),
        ({"input_ids": 7, "the": 8}, True),
        ({"features": {"input_ids": {"shape": [100, 512]}}, "columns": ["input_ids"]}, True),
        ({"added_tokens": [{"id": 0, "content": "[PAD]"}]}, True),
        ({"text": "word " * 30_000, "input_ids": [1]}, False),
        ({"data": [{"input_ids": [1]}]}, False),
        ({"input_ids": {"0": [1, 2]}}, False),
        ({"columns": ["input_ids"], "index": [0], "data": [[[1, 2]]]}, False),
        ([{"text": "no tokens"}], False),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("indent", [None, 2])
def test_only_one_whole_object_without_tokens_is_metadata(content, holds_no_rows, indent):
    path = Path("a.json")
    saved = json.dumps(content, indent=indent)
    path.write_text(saved)
    assert jsonl.is_metadata(path, "input_ids") == holds_no_rows
    for rows_or_damage in (f"{saved}\n{saved}", saved[:-1]):
        path.write_text(rows_or_damage)
        assert not jsonl.is_metadata(path, "input_ids")


_NUMBERS = st.lists(st.integers(-(2**63), 2**63) | st.integers(-9, 99_999), max_size=30)
_VALUES = st.one_of(
    _NUMBERS,
    _NUMBERS,
    st.none(),
    st.sampled_from([{}, {"\0": 1_000_000_000}, {"a": [1]}, [[1, 2]], [1, 0.5], '[1, "2]', "\\"]),
)
_PLAIN_ROW = {"input_ids": list(range(1000, 1100))}


def parsed(block, *, lists_apart):
    limit = 0 if lists_apart else len(block) + 1
    with mock.patch.object(json_values, "_MIN_BYTES_WORTH_COMPILING", limit):
        try:
            return [(batch.schema, batch.to_pylist()) for batch in json_values.parse_lines(block)]
        except json_values.BadLine as bad:
            return bad.cause, bad.line


@settings(max_examples=400)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), _VALUES), min_size=1, max_size=3),
    st.sampled_from([", ", ",", " ,  "]),
    st.just(b"") | st.sampled_from([b"0", b"-", b",", b"]", b"[", b".", b'"', b" ", b"e"]),
    st.integers(0, 10_000),
)
def test_lists_that_are_parsed_apart_read_as_arrow_reads_them(rows, comma, damage, place):
    lines = [json.dumps(row | _PLAIN_ROW, separators=(comma, ": ")) for row in rows]
    block = "\n".join([*lines, ""]).encode()
    place %= len(block)
    block = block[:place] + damage + block[place:]
    assert parsed(block, lists_apart=True) == parsed(block, lists_apart=False)


def test_a_large_block_of_tokens_is_parsed_apart():
    rows = [_PLAIN_ROW | {"labels": [-100, row], "none": [], "text": "[1]"} for row in range(2000)]
    del rows[7]["labels"]
    block = "".join(json.dumps(row) + "\n" for row in rows).encode()
    rows[7]["labels"] = None
    assert json_values._parse_lists_apart(block).to_pylist() == rows
